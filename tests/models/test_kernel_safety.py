"""What raw pointers, reused buffers and hand-written functions could get wrong."""

import copy
import math
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

from ablate import DNC, InputError
from ablate.models.simd import runtime
from tests.models.parity import MSD, disagreements, random_case, results


@pytest.fixture
def model():
    return DNC(5, 4, hidden_size=12, cells=11, word_size=7, read_heads=2, backend="fused", **MSD)


def gradients(model, outputs, **options):
    return torch.autograd.grad(outputs.square().sum(), list(model.parameters()), **options)


def same(first, second):
    return all(torch.equal(a, b) for a, b in zip(first, second, strict=True))


def test_two_forward_passes_do_not_share_a_tape(model):
    first, second = torch.randn(2, 3, 12, 5)
    wanted = [gradients(model, model(inputs)) for inputs in (first, second)]
    pending = [model(first), model(second)]
    assert all(map(same, (gradients(model, outputs) for outputs in pending), wanted))


def test_a_retained_graph_gives_the_same_gradients_again(model):
    outputs = model(torch.randn(3, 12, 5))
    first = gradients(model, outputs, retain_graph=True)
    model(torch.randn(3, 12, 5))
    assert same(gradients(model, outputs), first)


def test_gradients_are_not_overwritten_by_the_next_pass(model):
    first = gradients(model, model(torch.randn(3, 12, 5)))
    kept = copy.deepcopy(first)
    gradients(model, model(torch.randn(3, 12, 5)))
    assert same(first, kept)


@pytest.mark.parametrize("seed", range(24))
def test_nothing_is_read_before_it_is_written(seed, monkeypatch):
    model, inputs, lengths = random_case(seed)
    lend = runtime.BufferPool.lend

    def run_on_buffers_full_of(byte):
        monkeypatch.setattr(runtime.BufferPool, "lend", lambda *given: lend(*given).fill_(byte))
        return results(model, "fused", inputs, lengths).values()

    assert same(run_on_buffers_full_of(0xFF), run_on_buffers_full_of(0))  # four of 0xFF are a NaN


@pytest.mark.parametrize("seed", range(24))
def test_nothing_is_written_outside_a_buffer(seed, monkeypatch):
    model, inputs, lengths = random_case(seed)
    lend, margin, margins = runtime.BufferPool.lend, 4096, []

    def lend_with_margins(recycler, size):
        whole = lend(recycler, size + 2 * margin).fill_(7)
        margins.extend([whole[:margin], whole[-margin:]])
        return whole[margin:-margin]

    monkeypatch.setattr(runtime.BufferPool, "lend", lend_with_margins)
    results(model, "fused", inputs, lengths)
    assert margins and all((bytes_ == 7).all() for bytes_ in margins)


def test_strided_inputs_and_gradients(model):
    inputs = torch.randn(5, 9, 3).permute(2, 1, 0)
    assert same(*(results(model, "fused", x).values() for x in (inputs, inputs.contiguous())))
    outputs, parameters = model(inputs), list(model.parameters())
    broadcast = torch.autograd.grad(outputs.sum(), parameters, retain_graph=True)
    assert same(broadcast, torch.autograd.grad(outputs, parameters, torch.ones_like(outputs)))


def test_a_nan_input_spoils_the_rest_of_its_own_sequence_only(model):
    inputs = torch.randn(5, 6, 5)
    inputs[1, 2, 0] = math.nan
    spoiled = torch.zeros(5, 6, 4, dtype=torch.bool)
    spoiled[1, 2:] = True
    assert torch.equal(model(inputs).isnan(), spoiled)


def test_a_nan_in_any_interface_field_reaches_the_outputs(model):
    for name in model.interface.fields:
        broken = copy.deepcopy(model)
        broken.interface.split(broken.interface.linear.bias.data, 0)[name][0] = math.nan
        assert broken(torch.randn(2, 3, 5))[:, -1].isnan().all(), name


def test_the_callers_denormals_survive(model):
    model(torch.randn(2, 3, 5)).sum().backward()
    assert (np.float32(1e-30) * np.float32(1e-10)).view(np.int32) != 0


def test_python_threads_can_share_a_model(model):
    batches = torch.randn(12, 4, 30, 5)

    def work(inputs):
        return gradients(model, model(inputs))

    with ThreadPoolExecutor(3) as pool:
        assert all(map(same, list(pool.map(work, batches)), map(work, batches)))


def test_a_model_that_has_run_can_be_pickled(model):
    inputs = torch.randn(2, 3, 5)
    before = results(model, "fused", inputs)
    assert not disagreements(results(pickle.loads(pickle.dumps(model)), "fused", inputs), before, 0)


def test_too_large_a_tape_is_refused_before_it_is_allocated(monkeypatch):
    monkeypatch.setattr(runtime.BufferPool, "lend", lambda *given: pytest.fail("allocated"))
    with pytest.raises(InputError, match=r"GiB.*fewer cells"):
        DNC(1, 1, cells=20_000)(torch.zeros(16, 100, 1))


def test_padding_and_evaluation_take_no_tape(model, monkeypatch):
    lend, sizes = runtime.BufferPool.lend, []
    monkeypatch.setattr(runtime.BufferPool, "lend", lambda r, n: sizes.append(n) or lend(r, n))

    def bytes_for(time, lengths=None):
        sizes.clear()
        model(torch.zeros(2, time, 5), lengths)
        return sum(sizes)

    assert bytes_for(4000, torch.tensor([200, 200])) == bytes_for(200) < bytes_for(400)
    with torch.no_grad():
        assert bytes_for(4000) == bytes_for(200)


def test_weights_that_no_longer_fit_are_refused(model):
    model.word_size += 1
    with pytest.raises(InputError, match="no longer fit"):
        model(torch.randn(2, 3, 5))


def test_inputs_of_another_type_are_refused(model):
    with pytest.raises(InputError, match="float32"):
        model(torch.randn(2, 3, 5).double())
