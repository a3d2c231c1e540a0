"""`scan` on a GPU: whole cells and models, and what can go wrong only there."""

import pytest
import torch
from torch import nn
from torch.nn import functional as F
from torch.utils.checkpoint import checkpoint

import ablate
from ablate import scan
from ablate.errors import InputError
from ablate.models.compiler.cuda.driver import card
from ablate.models.compiler.loop import ScanRequest
from ablate.models.compiler.notices import backends_used
from ablate.models.compiler.program import Program
from examples.cells.gru import GRUCell
from examples.cells.ntm import NTMCell
from tests.gpu import stand_in
from tests.gpu.comparing import assert_like_the_loop, in_both_orders, on
from tests.models.compiler import comparing
from tests.models.compiler.comparing import Cell, assert_same, weights

pytestmark = [pytest.mark.gpu, pytest.mark.usefixtures("cuda")]


def sequences(*sizes, device="cuda", **named):
    return on(device, comparing.sequences(*sizes, **named))


def plain_cell(device="cuda", width=4):
    def step(self, x, h):
        h = (x + h @ self.w).tanh()
        return h, h

    return Cell(step, w=weights(width, width)).to(device)


def backend_of(*arguments):
    backends_used.clear()
    scan(*arguments)
    return backends_used.pop()


@pytest.mark.parametrize(("batch", "bias"), [(1, True), (3, False), (3, True)])
def test_the_fused_cells_of_torch(batch, bias):
    def step(self, x, state):
        hidden, cell = self.lstm(x, state[:2])
        gated = self.gru(self.norm(hidden), state[2])
        return gated, (hidden, cell, gated)

    layers = {"lstm": nn.LSTMCell(4, 4, bias), "gru": nn.GRUCell(4, 4, bias), "norm": nn.RMSNorm(4)}
    inputs, h = sequences(batch)
    assert_like_the_loop(Cell(step, **layers).cuda(), inputs, (h, -h, h), [4, 0, 5][:batch])


def test_one_step_of_torchs_whole_lstm():
    def step(self, x, state):
        self.lstm.flatten_parameters()
        y, state = self.lstm(x[None], state)
        return y[0], state

    state = tuple(torch.randn(2, 2, 3, 4, device="cuda"))
    assert_like_the_loop(Cell(step, lstm=nn.LSTM(4, 4, 2)).cuda(), sequences()[0], state)


@pytest.mark.parametrize("is_training", [False, True])
def test_the_check_uses_cudnn_only_to_see_its_dropout(is_training, monkeypatch):
    """It has no backward pass for an LSTM in eval mode, which a caller need not ask for."""

    def step(self, x, h):
        return self.drop(self.lstm(x[None])[0][0]), h

    def looped(request, looped=ScanRequest.looped):
        had_cudnn.append(torch.backends.cudnn.enabled)
        return looped(request)

    had_cudnn, cell = [], Cell(step, lstm=nn.LSTM(4, 4), drop=nn.Dropout()).train(is_training)
    monkeypatch.setattr(ScanRequest, "looped", looped)
    scan(cell.cuda(), *sequences(), backend="compiled")
    assert set(had_cudnn) == {is_training}


def test_the_gpu_may_be_the_default_device():
    with torch.device("cuda"):
        arguments = plain_cell(), *sequences(), [5, 0, 2]
        assert_same(scan(*arguments, "compiled"), scan(*arguments, "reference"))


def test_the_example_cells():
    inputs, h = sequences()
    assert_like_the_loop(GRUCell(4, 4).cuda(), inputs, h)
    ntm = NTMCell(4, 8).cuda()
    assert_like_the_loop(ntm, inputs, ntm.first_state(inputs), [5, 1, 3])


@pytest.mark.parametrize("kind", [ablate.DNC, ablate.SwitchedLSTM])
def test_a_built_in_model_compiles_by_itself(kind):
    model, (inputs, _) = kind(4, 3, hidden_size=8).cuda(), sequences()

    def run():
        outputs = model(inputs, torch.tensor([5, 2, 4]))
        return outputs, torch.autograd.grad(outputs.square().sum(), list(model.parameters()))

    assert model.use_backend("auto") == "compiled"
    backends_used.clear()
    found = in_both_orders(run)
    assert backends_used == {"compiled"}
    model.use_backend("reference")
    assert_same(found, run())


@pytest.mark.parametrize("time", [1, 5])
def test_without_gradients_two_frames_take_turns(time):
    arguments = plain_cell(), *sequences(time=time), [time, 0, time - 1]
    with torch.inference_mode():
        found = in_both_orders(lambda: scan(*arguments, "compiled"))
        assert_same(found, scan(*arguments, "reference"))


def noisy(x, h):
    h = F.dropout(x, 0.5) + F.dropout(h, 0.25) + F.dropout((h * x).T, 0.1).T
    h = h + F.dropout((2 * h).repeat(1, 2)[:, ::2], 0.5) + torch.randn_like(h)
    return h, h.tanh() + torch.rand(h.shape).to(h.device)  # which the CPU's generator draws


@pytest.mark.parametrize(
    ("batch", "lengths", "is_time_first"),
    [(3, None, False), (3, None, True), (3, [2, 0, 4], False), (1, None, False)],
)
def test_random_numbers_are_the_loops(batch, lengths, is_time_first):
    inputs, h = sequences(batch)
    inputs = inputs.transpose(0, 1).contiguous().transpose(0, 1) if is_time_first else inputs
    assert_like_the_loop(noisy, inputs, h, lengths)


def test_scalars_and_indices_may_stay_on_the_cpu():
    def step(self, x, memory):
        row = memory[torch.arange(len(x)), x.argmax(1)] * self.scale + self.table.to(x.device)
        return row[:, self.order], memory * self.rate + row[:, None]

    tensors = {"scale": torch.tensor(0.5), "order": torch.tensor([2, 0, 2])}
    cell = Cell(step, rate=nn.Parameter(torch.tensor(0.9)), table=torch.rand(4, 3)[:, 1], **tensors)
    assert_like_the_loop(cell, sequences()[0], torch.randn(3, 4, 4, device="cuda"))


@pytest.mark.parametrize(
    ("step", "state_device", "cause"),
    [
        (lambda x, h: (x.cpu(), h), "cuda", "returns a tensor that is not on cuda:0"),
        (lambda x, h: (x, h + x.cpu()), "cpu", "given tensors on both cuda:0 and cpu"),
    ],
)
def test_a_step_that_leaves_the_gpu_takes_the_loop(step, state_device, cause):
    arguments = step, sequences()[0], torch.zeros(3, 4, device=state_device)
    with pytest.raises(InputError, match=cause):
        scan(*arguments, backend="compiled")
    assert_like_the_loop(*arguments, backend="auto")


def test_a_step_on_the_cpu_does_not_read_a_gpus_memory():
    cell = Cell(lambda self, x, h: ((x.cuda() * self.w).cpu(), h), w=torch.rand(4, device="cuda"))
    with pytest.raises(InputError, match="a tensor that is not on cpu"):
        scan(cell, *sequences(device="cpu"), backend="compiled")


def test_a_model_that_moves_runs_where_it_is():
    cell = plain_cell()
    for device in ("cuda:0", "cpu", f"cuda:{torch.cuda.device_count() - 1}"):
        assert_like_the_loop(cell.to(device), *sequences(device=device))


def test_repeated_indices_are_added_in_order_and_the_last_is_kept():
    def step(x, state):
        index, values = x
        blank = values.new_zeros(len(values), 2)
        return (blank.scatter_add(1, index, values), blank.scatter(1, index, values)), state

    inputs = torch.randint(2, (3, 2, 300)), torch.randn(3, 2, 300) * torch.logspace(-4, 4, 300)
    found = in_both_orders(lambda: scan(step, on("cuda", inputs), (), backend="compiled")[0])
    expected = scan(step, inputs, (), backend="reference")[0]  # The CPU goes through them in order.
    torch.testing.assert_close(on("cpu", found), expected, rtol=0, atol=0)


@pytest.mark.parametrize("bad", [6, -1, 10**6])
def test_an_index_out_of_range_is_reported(bad):
    cell = Cell(lambda self, x, h: (self.table(x) + h,) * 2, table=nn.Embedding(6, 4)).cuda()
    tokens, h = torch.randint(6, (3, 5), device="cuda"), sequences()[1]
    scan(cell, tokens, h, backend="compiled")
    tokens[1, 4] = bad
    with pytest.raises(InputError, match="an index out of range"):
        scan(cell, tokens, h, backend="compiled")
    assert_like_the_loop(cell, tokens, h, [5, 4, 5])  # where it is padding


def test_a_tie_goes_to_the_loop_unless_the_sort_is_stable():
    inputs = torch.tensor([2.0, 1, 2, 0], device="cuda").repeat(3, 2, 1)
    assert_like_the_loop(lambda x, h: (x.argsort(dim=1, stable=True), h), inputs, ())
    with pytest.raises(InputError, match="a tie in a sort"):
        scan(lambda x, h: (x.argsort(1), h), inputs, (), backend="compiled")


def test_a_batch_beyond_the_memory_limit_takes_the_loop(monkeypatch):
    monkeypatch.setattr(Program, "memory_limit", 2000)
    assert backend_of(plain_cell(), *sequences()) == "compiled"
    assert backend_of(plain_cell(), *sequences(time=50)) == "reference"
    with pytest.raises(InputError, match="for 3 sequences of up to 50 steps"):
        scan(plain_cell(), *sequences(time=50), backend="compiled")


@pytest.mark.parametrize("share", [0.6, 1.5])
def test_a_state_that_fills_or_outgrows_shared_memory(share):
    width = int(share * card(0).chip_bytes / 4 / 3)  # a gradient twice, and the output's
    assert_like_the_loop(lambda x, h: (x * h, (x + h).tanh()), *sequences(2, 2, width))


def test_auto_takes_the_loop_for_wide_layers():
    assert backend_of(plain_cell(width=2048), *sequences(time=1, width=2048)) == "reference"


def test_a_changed_number_is_not_compiled_again(tmp_path, monkeypatch):
    monkeypatch.setenv("ABLATE_CACHE", str(tmp_path))
    cell = Cell(lambda self, x, h: (x / self.heat + h,) * 2, heat=0.3)
    for cell.heat in (0.3, 0.7):
        assert_like_the_loop(cell, *sequences())
    assert len(list(tmp_path.rglob("*.step"))) == 1


def test_a_second_derivative_and_a_checkpoint_run_in_autograds_thread():
    cell = Cell(lambda s, x, h: (F.dropout(h @ s.w + x, 0.2).tanh(),) * 2, w=weights(4, 4)).cuda()
    inputs, h = sequences()

    def run(backend):
        torch.manual_seed(0)
        outputs = scan(cell, inputs, h, backend=backend)[0]
        (slope,) = torch.autograd.grad(outputs.square().sum(), cell.w, create_graph=True)
        again = checkpoint(scan, cell, inputs, h, None, backend, use_reentrant=False)[0]
        return torch.autograd.grad(slope.square().sum() + again.sum(), cell.w)

    assert_same(run("compiled"), run("reference"))


def test_autocast_takes_the_loop():
    with torch.autocast("cuda"), pytest.raises(InputError, match="autocast"):
        scan(plain_cell(), *sequences(), backend="compiled")


def test_a_side_stream_and_a_captured_graph_give_the_same():
    if stand_in.installed:
        pytest.skip("needs a real NVIDIA GPU")
    arguments, stream, graph = (
        (plain_cell(), *sequences()),
        torch.cuda.Stream(),
        torch.cuda.CUDAGraph(),
    )
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        assert_like_the_loop(*arguments)
    with torch.no_grad(), torch.cuda.graph(graph, stream=stream):
        captured = scan(*arguments)
    graph.replay()
    assert_same(captured, scan(*arguments))
