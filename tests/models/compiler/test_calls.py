"""The ways to call `scan`: random numbers, padding, autograd's modes, threads and mistakes."""

import gc
import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch import nn
from torch.nn import functional as F
from torch.utils.checkpoint import checkpoint

from ablate import scan
from ablate.errors import InputError
from tests.models.compiler.comparing import (
    Cell,
    as_leaves,
    assert_like_the_loop,
    assert_same,
    both_ways,
    gradients,
    outcome,
    sequences,
    weights,
)


def recurrent(self, x, h):
    h = (self.drop(x) + self.layer(h)).tanh()
    return h, h


def new_cell(dropout=0.0):
    return Cell(recurrent, layer=nn.Linear(4, 4), drop=nn.Dropout(dropout))


@pytest.mark.parametrize("lengths", [None, [0, 3, 1, 2, 3] * 4, [0] * 20])
def test_random_numbers_are_those_of_the_loop(lengths):
    def step(x, h):
        square = x[:, :, None] * h[:, None]
        dropped = (
            F.dropout(square.mT, 0.3) + F.dropout1d(square) + F.alpha_dropout(square, 0.2, True)
        )
        zoneout = torch.rand(h.shape) < 0.3
        noise = torch.randn_like(h) + torch.empty_like(h).uniform_(-1, 1) + torch.randn(4, len(h)).T
        kept = torch.bernoulli(torch.full_like(h, 0.7))
        return (dropped, F.gumbel_softmax(x, hard=True)), torch.where(zoneout, h, x * kept + noise)

    assert_like_the_loop(step, *sequences(batch=20), lengths)


def test_a_generator_of_the_cell():
    cell = Cell(lambda self, x, h: (x + torch.rand(h.shape, generator=self.source), h))

    def run(backend):
        cell.source = source.manual_seed(5)
        return scan(cell, *sequences(), backend=backend), source.get_state()

    source = torch.Generator()
    assert_same(*both_ways(run))


@pytest.mark.parametrize("lengths", [[5, 2, 0], [0, 0, 0], [1, 1, 4]])
@pytest.mark.parametrize("padding", [torch.nan, torch.inf])
def test_padding_may_hold_anything(lengths, padding):
    cell, (inputs, state) = new_cell(), sequences()
    is_padding = (torch.arange(5) >= torch.tensor(lengths)[:, None])[..., None]
    expected = outcome("reference", cell, inputs, state, lengths)
    for backend in ("compiled", "reference"):
        found = outcome(backend, cell, inputs.masked_fill(is_padding, padding), state, lengths)
        assert_same(found, expected)


def test_nan_stays_in_its_own_sequence():
    inputs, state = sequences()
    inputs[1, 2, 0] = torch.nan
    outputs, _ = scan(new_cell(), inputs, state, backend="compiled")
    assert outputs.isnan().any(2).tolist() == [[False] * 5, [False] * 2 + [True] * 3, [False] * 5]


def test_strided_and_expanded_arguments():
    inputs, state = torch.randn(4, 5, 3).permute(2, 1, 0), torch.randn(4).expand(3, 4)
    assert_same(*both_ways(lambda backend: scan(new_cell(), inputs, state, backend=backend)))


@pytest.mark.parametrize("step", [0, 2, 4])
@pytest.mark.parametrize("token", [-1, 6, 2**24 + 1])
def test_an_index_out_of_range_fails_as_in_the_loop_and_spoils_no_later_call(token, step):
    cell = Cell(lambda self, x, h: (self.table(x), h), table=nn.Embedding(6, 2 + step))
    tokens = torch.randint(6, (3, 5))
    bad = tokens.index_put((torch.tensor(1), torch.tensor(step)), torch.tensor(token))
    for _ in range(2):
        with pytest.raises(IndexError):
            scan(cell, bad, ())
        with pytest.raises((IndexError, InputError), match="index out of range"):
            scan(cell, bad, (), backend="compiled")
        assert_like_the_loop(cell, tokens, ())


def test_an_operation_whose_result_is_not_used_fails_as_in_the_loop():
    def step(x, h):
        torch.zeros(4)[x.long()]
        return x @ torch.linalg.cholesky(variances.diag()), h

    variances, inputs = torch.ones(4), torch.ones(3, 5, 4)
    assert_like_the_loop(step, inputs, ())
    with pytest.raises(IndexError):
        scan(step, 4 * inputs, ())
    variances.neg_()
    with pytest.raises(torch.linalg.LinAlgError):
        scan(step, inputs, ())


def test_whole_numbers_beyond_float32_are_left_to_the_loop():
    def step(x, n):
        return n, n * 101 + x + offset

    ones, offset = torch.ones(3, 6, dtype=torch.long), torch.tensor(0)
    assert_like_the_loop(step, ones[:, :3], ones[:, 0])
    for time, value in [(6, 0), (1, 2**24 + 1)]:
        offset.fill_(value)
        with pytest.raises(InputError, match="16,777,216"):
            scan(step, ones[:, :time], ones[:, 0], backend="compiled")
        assert_like_the_loop(step, ones[:, :time], ones[:, 0], backend="auto")


def test_second_derivatives_across_two_calls_with_a_context_and_dropout():
    def step(self, x, h):
        return recurrent(self, x * self.context, h)

    def run(backend):
        cell = Cell(step, layer=nn.Linear(4, 4), drop=nn.Dropout(0.25))
        cell.layer.bias.register_hook(lambda gradient: 2 * gradient)
        inputs, state = as_leaves(sequences())
        cell.context = cell.layer(state)
        outputs, last = scan(cell, cell.layer(inputs), state, [5, 0, 3], backend)
        outputs, last = scan(cell, outputs, last, backend=backend)
        sources = [inputs, state, *cell.parameters()]
        first = gradients((outputs**2).sum() + last.sum(), sources, create_graph=True)
        return first, gradients(sum((each**2).sum() for each in first), sources), torch.rand(2)

    assert_same(*both_ways(run))


def test_a_second_derivative_through_weights_that_were_swapped_in():
    class Model(nn.Module):
        def forward(self, backend):
            return scan(self.cell, *sequences(), backend=backend)[0].square().sum()

    def run(backend):
        model = Model()
        model.cell = new_cell()
        adapted = dict(model.named_parameters())
        for _ in range(3):
            loss = torch.func.functional_call(model, adapted, backend)
            found = gradients(loss, list(adapted.values()), create_graph=True)
            adapted = {n: w - 0.01 * d for (n, w), d in zip(adapted.items(), found, strict=True)}
        return gradients(loss, list(model.parameters()))

    assert_same(*both_ways(run))


def test_a_second_derivative_is_refused_once_the_cell_has_changed():
    cell = new_cell()
    outputs, _ = scan(cell, *sequences(), backend="compiled")
    cell.drop.p = 0.5
    with pytest.raises(InputError, match="has changed since"):
        gradients(outputs.sum(), [cell.layer.bias], create_graph=True)


def test_a_second_derivative_is_refused_where_it_would_miss_a_weight():
    class Copy(torch.autograd.Function):
        forward = backward = staticmethod(lambda _, x: x.clone())

    cell = Cell(lambda self, x, h: (x * Copy.apply(self.w) * self.w, h), w=weights(4))
    outputs, _ = scan(cell, *sequences(), backend="compiled")
    with pytest.raises(InputError, match=r"autograd\.Function"):
        gradients(outputs.sum(), [cell.w], create_graph=True)


def test_backward_twice_with_other_calls_between():
    cell = new_cell()
    loss = scan(cell, *sequences(), backend="compiled")[0].sum()
    first = gradients(loss, list(cell.parameters()), retain_graph=True)
    scan(cell, *sequences(), backend="compiled")[0].sum().backward()
    assert all(map(torch.equal, first, gradients(loss, list(cell.parameters()))))
    with pytest.raises(RuntimeError, match="a second time"):
        loss.backward()


def test_a_weight_that_changes_before_the_backward_pass_is_noticed():
    cell = new_cell()
    outputs, _ = scan(cell, *sequences(), backend="compiled")
    nn.init.zeros_(cell.layer.weight)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        outputs.sum().backward()


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_without_gradients_and_then_with_them(mode):
    cell = Cell(lambda self, x, h: recurrent(self, x @ self.context @ self.context.T, h))
    cell.layer, cell.drop = nn.Linear(4, 4), nn.Tanh() if mode is torch.no_grad else nn.ReLU()
    with mode():
        cell.context, arguments = torch.randn(4, 2), sequences()
        found, expected = both_ways(lambda backend: scan(cell, *arguments, backend=backend))
    assert_same(found, expected)
    assert not found[0].requires_grad
    cell.context = torch.randn(4, 2)
    assert_like_the_loop(cell, *sequences())


@pytest.mark.slow
@pytest.mark.parametrize("is_reentrant", [True, False])
def test_inside_a_checkpoint(is_reentrant):
    def run(backend):
        cell, (inputs, state) = new_cell(0.25), as_leaves(sequences(batch=6 + is_reentrant))
        outputs, _ = checkpoint(
            scan, cell, inputs, state, None, backend, use_reentrant=is_reentrant
        )
        outputs.sum().backward()
        return inputs.grad, cell.layer.weight.grad

    assert_same(*both_ways(run))


@pytest.fixture
def default_to_float64():
    yield lambda: torch.set_default_dtype(torch.float64)
    torch.set_default_dtype(torch.float32)


def test_float32_under_a_default_of_float64(default_to_float64):
    def promoted(x, h):
        return x + torch.ones(4), h

    cell, arguments = new_cell(0.25), sequences(batch=7)
    assert_like_the_loop(promoted, *arguments)
    default_to_float64()
    assert_like_the_loop(cell, *arguments, [1, 2, 3, 4, 5, 0, 1])
    assert scan(promoted, *arguments)[0].dtype == torch.float64
    with pytest.raises(InputError, match="only float32 compiles"):
        scan(new_cell(), *sequences(), backend="compiled")


def test_the_number_of_threads_changes_no_output():
    cell, arguments, before = new_cell(), sequences(batch=50), torch.get_num_threads()
    lengths, outcomes = torch.randint(6, (50,)), []
    try:
        for threads in (1, 3):
            torch.set_num_threads(threads)
            outcomes.append(outcome("compiled", cell, *arguments, lengths))
    finally:
        torch.set_num_threads(before)
    assert torch.equal(*(each["output 0"] for each in outcomes))
    assert_same(outcomes[1], outcome("reference", cell, *arguments, lengths))


def test_python_threads_that_trace_and_run_together():
    calls = [(new_cell(), *sequences(batch=11 + number % 3)) for number in range(24)]
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(lambda call: outcome("compiled", *call), calls))
    assert_same(found, [outcome("reference", *call) for call in calls])


def test_the_memory_limit_is_of_the_tape_and_of_this_call_alone():
    cell = new_cell()
    endless = torch.zeros(1, 1, 4).expand(3, 10**8, 4)
    with pytest.raises(InputError, match=r"needs \d+\.\d GiB for 3 sequences.*limit is 4 GiB"):
        scan(cell, endless, torch.zeros(3, 4), backend="compiled")
    assert_like_the_loop(cell, *sequences())


@pytest.mark.parametrize("is_declined", [False, True])
def test_nothing_keeps_a_dropped_model_or_its_results(is_declined):
    cell = new_cell()
    cell.drop = nn.Softmax(0 if is_declined else 1)
    for _ in range(2):
        outputs, state = scan(cell, *sequences())
        outputs.sum().backward()
    weight, result = weakref.ref(cell.layer.weight), weakref.ref(outputs)
    del outputs, state
    assert result() is None  # at once, since it holds the tape
    del cell
    gc.collect()
    assert weight() is None


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"backend": "compile"}, "compiled"),
        ({"inputs": torch.ones(3)}, r"\[batch, time, ...\].*not \[3\]"),
        ({"inputs": torch.ones(3, 0, 4)}, "at least one step"),
        ({"inputs": (torch.ones(3, 5), torch.ones(3, 6))}, r"\[3, 5\], \[3, 6\]"),
        ({"inputs": [[1.0]]}, "not float"),
        ({"inputs": ()}, "not none"),
        ({"lengths": [1, 2]}, "3 whole numbers"),
        ({"lengths": [1.0, 2.0, 3.0]}, "3 whole numbers"),
        ({"lengths": "123"}, "3 whole numbers"),
        ({"lengths": [1, 2, 6]}, "between 0 and 5"),
        ({"lengths": [1, 2, -1]}, "between 0 and 5"),
        ({"cell": nn.GRUCell(4, 4)}, r"must return \(output, state\)"),
        ({"cell": lambda x, h: (x.sum(), h)}, r"tensor of shape \[3, ...\]"),
        ({"cell": lambda x, h: (x, h[:, :1]), "lengths": [1, 2, 3]}, "keep their shapes"),
        ({"cell": lambda x, h: (x, h), "state": 0, "lengths": [1, 2, 3]}, "must be tensors"),
        ({"cell": lambda x, h: (x, h[:, :1]), "backend": "compiled"}, "other parts, shapes"),
        ({"cell": lambda x, h: (x, h), "state": 0, "backend": "compiled"}, "not a plain tensor"),
        ({"state": torch.ones(4), "backend": "compiled"}, "without a batch axis"),
    ],
)
def test_mistakes(change, message):
    arguments = {"cell": new_cell(), "inputs": torch.ones(3, 5, 4), "state": torch.ones(3, 4)}
    with pytest.raises(InputError, match=message):
        scan(**arguments | change)
