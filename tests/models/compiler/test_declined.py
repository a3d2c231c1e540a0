"""Steps that must not compile. Each is refused with its line, or run as the loop would run it."""

import gc
import itertools
import logging
import os
import random
import time

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional as F

from ablate import scan
from ablate.errors import InputError
from tests.models.compiler.comparing import (
    Cell,
    assert_like_the_loop,
    assert_same,
    sequences,
    weights,
)


class WithGradient(torch.autograd.Function):
    @staticmethod
    def forward(context, x, change):
        context.change = change
        return x.clone()

    @staticmethod
    def backward(context, gradient):
        return context.change(gradient), None


def cell_of(function):
    def step(self, x, h):
        y = function(self, x + h)
        return y, 0.5 * h + y.flatten(1).mean(1, keepdim=True).float()

    return Cell(step, w=weights(4), norm=nn.BatchNorm1d(4), count=nn.Buffer(torch.zeros(())))


def forgiving(x):
    try:
        return x * x.max().item()
    except Exception:
        return x


# The reason, and steps whose own line the refusal must name. Batch and width are both 4.
WITH_A_LINE = {
    "mixes the samples": [
        lambda self, x: x - x.mean(0),
        lambda self, x: x + 1e-12 * x.sum(),
        lambda self, x: x / x.max(),
        lambda self, x: x / x.min(),
        lambda self, x: x + x.T,
        lambda self, x: x @ x,
        lambda self, x: x + x[0],
        lambda self, x: x.flip(0),
        lambda self, x: x.roll(1, 0),
        lambda self, x: x.roll(1),
        lambda self, x: x.softmax(0),
        lambda self, x: x.cumsum(0),
        lambda self, x: x.sort(0).values,
        lambda self, x: x[x.argmax(1)],
        lambda self, x: x[[1, 0, 2, 3]],
        lambda self, x: x.gather(0, x.argsort(1)),
        lambda self, x: x + x.T.reshape(2, 8).reshape(4, 4),
        lambda self, x: x + torch.zeros(4, 4).index_add(0, x.argmax(1), x),
        lambda self, x: F.batch_norm(x, None, None, training=True),
        lambda self, x: F.layer_norm(x, [4, 4]),
        lambda self, x: WithGradient.apply(x, lambda d: d - 1e-9 * d.mean(0)),
        lambda self, x: WithGradient.apply(x, lambda d: d / d.norm().clamp(min=1e9)),
    ],
    "branches on data": [
        lambda self, x: x if x.sum() < 1e9 else -x,
        lambda self, x: x * float(self.count),
        lambda self, x: x * torch.equal(x, x),
        lambda self, x: x + torch.full([4], self.count),
        lambda self, x: x + x[:, self.count.long(), None],
        lambda self, x: x + torch.Tensor([self.count]),
    ],
    "values into Python": [
        lambda self, x: x * self.count.tolist(),
        lambda self, x: torch.from_numpy(x.detach().numpy()),
        lambda self, x: x + torch.tensor([self.count]),
        lambda self, x: x[:, [self.count.long()] * 4],
        lambda self, x: x.tensor_split(self.count.long()[None], 1)[1],
        lambda self, x: x + x.new_tensor([[self.count]]),
    ],
    "picks elements by their values": [
        lambda self, x: x[x < 1e9].view(4, 4),
        lambda self, x: x[:, self.w < 1e9],
        lambda self, x: x * len(self.w.nonzero()),
        lambda self, x: x.index_put([x > 0], self.count),
    ],
    "number of classes": [lambda self, x: F.one_hot(x.argsort(1)).float()],
    "random numbers": [
        lambda self, x: x + torch.randn(()),
        lambda self, x: x.sigmoid().bernoulli(),
        lambda self, x: x + x.softmax(1).multinomial(1),
        lambda self, x: x + torch.zeros(4, 8)[:, ::2].normal_(),
        lambda self, x: x + torch.rand(4, 4, generator=torch.Generator().manual_seed(0)),
        lambda self, x: WithGradient.apply(x, lambda d: d + torch.randn_like(d)),
    ],
    "differs from call to call": [
        lambda self, x: x + 0 * random.random(),
        lambda self, x: x + 0 * np.random.rand(),
        lambda self, x: x + 0 * time.time(),
    ],
    "in place": [
        lambda self, x: x + self.count.add_(1),
        lambda self, x: x + self.count.unsqueeze_(0).squeeze_(0),
        lambda self, x: self.norm(x),
    ],
    "can differ from step to step": [
        lambda self, x: x * x.requires_grad,
        lambda self, x: x * x.is_contiguous(),
        lambda self, x: x * (self.w.grad is None),
    ],
    "reaches outside the step": [
        lambda self, x: x * os.getpid(),
        lambda self, x: x * torch.is_inference_mode_enabled(),
    ],
    "16,777,216": [lambda self, x: x.long().masked_fill(x > 0, 2**31 - 1).float()],
    "hook on a tensor": [lambda self, x: (x.register_hook(torch.neg), x)[1]],
    "prints": [lambda self, x: (print("a step"), x)[1]],
    "only float32": [lambda self, x: x.double().tanh().float(), lambda self, x: x.half().float()],
    "no rule": [
        lambda self, x: x.lgamma(),
        lambda self, x: (x.long() & 3).float(),
        lambda self, x: x.round(decimals=1),
    ],
}
CASES = [
    pytest.param(reason, function, id=f"{reason} {number}")
    for reason, functions in WITH_A_LINE.items()
    for number, function in enumerate(functions)
]


@pytest.mark.parametrize(("reason", "function"), CASES)
def test_the_refusal_names_the_reason_and_the_line(reason, function):
    cell, generator = cell_of(function), torch.get_rng_state()
    line = f"test_declined.py, line {function.__code__.co_firstlineno}"
    with pytest.raises(InputError, match=f"{reason}.*{line}"):
        scan(cell, torch.ones(4, 2, 4).cumsum(2), torch.eye(4), backend="compiled")
    assert cell.count == 0 and cell.norm.num_batches_tracked == 0
    assert torch.equal(torch.get_rng_state(), generator)


def test_a_step_cannot_swallow_the_refusal():
    with pytest.raises(InputError, match="turns a tensor into a number"):
        scan(cell_of(lambda self, x: forgiving(x)), *sequences(), backend="compiled")


@pytest.mark.parametrize("change", [torch.sign, lambda d: d.clamp(-1e3, 1e3), lambda d: d + 1e-3])
def test_a_gradient_of_a_weight_that_is_changed_at_each_step(change):
    cell = cell_of(lambda self, x: x * WithGradient.apply(self.w, change))
    with pytest.raises(InputError, match="not linear"):
        scan(cell, *sequences(), backend="compiled")


@pytest.mark.parametrize(
    "source", [random.Random(0).random, np.random.default_rng(0).random, itertools.count().__next__]
)
def test_a_source_of_numbers_outside_torch(source):
    with pytest.raises(InputError, match="differs from call to call"):
        scan(cell_of(lambda self, x: x + source()), *sequences(), backend="compiled")


def test_auto_says_why_once_and_runs_the_loop(caplog):
    cell = cell_of(lambda self, x: x - x.mean(0))
    with caplog.at_level(logging.WARNING, "ablate"):
        for batch in (3, 3, 5):
            assert_like_the_loop(cell, *sequences(batch), backend="auto")
    (message,) = caplog.messages
    assert message.startswith("Cell cannot be compiled") and "aten.mean.dim at" in message


def test_buffers_end_as_the_loop_alone_leaves_them():
    cells = [cell_of(lambda self, x: self.norm(x)) for _ in range(2)]
    arguments = sequences()
    for cell, backend in zip(cells, ["auto", "reference"], strict=True):
        scan(cell, *arguments, backend=backend)
    assert_same(*(cell.norm.state_dict() for cell in cells))


steps_taken = 0


def counts_globally(self, x):
    global steps_taken
    steps_taken += 1
    return x * steps_taken


def counts(self, x):
    self.calls = getattr(self, "calls", 0) + 1
    return x * self.calls


def logs(self, x):
    self.history.append(x)
    return x


def keeps_its_first_input(self, x):
    return x + self.notes.setdefault("first", x)


def keeps_its_first_mask(self, x):
    if "mask" not in self.notes:
        self.notes["mask"] = torch.rand(x.shape)
    return x * self.notes["mask"]


def starts_differently(self, x):
    scale = torch.tensor(2.0 if self.notes else 0.0)
    self.notes["has started"] = True
    return x * scale


def counts_on_a_tensor(self, x):
    self.w.calls = getattr(self.w, "calls", 0) + 1
    return x * self.w.calls


def counts_in_an_array(self, x):
    self.array[0] += 1
    return x


@pytest.mark.parametrize(
    "function",
    [
        counts_globally,
        counts,
        logs,
        keeps_its_first_input,
        keeps_its_first_mask,
        starts_differently,
        counts_on_a_tensor,
        counts_in_an_array,
    ],
)
def test_python_state_ends_as_the_loop_alone_leaves_it(function, caplog):
    def run(backend):
        global steps_taken
        steps_taken = 0
        torch.default_generator.manual_seed(0)
        cell = cell_of(function)
        cell.history, cell.notes, cell.array = [], {}, np.zeros(1)
        results = scan(cell, *sequences(), backend=backend)
        return results, cell.history, cell.notes, cell.array, getattr(cell, "calls", 0), steps_taken

    assert_same(run("auto"), run("reference"))
    assert "Pass that in the state instead" in caplog.text


def test_a_step_may_fill_a_cache_of_its_own():
    def step(self, x):
        self.is_started = True
        return x * self.w

    assert_like_the_loop(cell_of(step), *sequences())


@pytest.mark.parametrize("kind", ["forward_hook", "forward_pre_hook", "full_backward_hook"])
def test_a_hook_that_comes_and_goes(kind):
    cell = Cell(lambda self, x, h: (self.layer(x + h),) * 2, layer=nn.Tanh())
    assert_like_the_loop(cell, *sequences())
    seen = []
    for register in (
        getattr(cell.layer, f"register_{kind}"),
        getattr(cell, f"register_{kind}"),
        getattr(nn.modules.module, f"register_module_{kind}"),
    ):
        with register(lambda *_: seen.append(1)), pytest.raises(InputError, match="hook"):
            scan(cell, *sequences(), backend="compiled")
    assert not seen
    nn.modules.module._global_is_full_backward_hook = None  # torch never forgets the kind
    assert_like_the_loop(cell, *sequences())


def test_a_hook_on_a_weight_runs_once_with_the_whole_gradient():
    cell, seen = cell_of(lambda self, x: x.tanh() * self.w), []
    cell.w.register_hook(seen.append)
    arguments = sequences()
    for backend in ("compiled", "reference"):
        scan(cell, *arguments, backend=backend)[0].sum().backward()
    assert len(seen) == 2
    assert_same(*seen)


class Doubling(torch.overrides.TorchFunctionMode):
    def __torch_function__(self, function, types, args=(), kwargs=None):
        return (
            function(*args, **kwargs or {}) * 2
            if function is torch.tanh
            else function(*args, **kwargs or {})
        )


@pytest.mark.parametrize(
    ("context", "reason"),
    [
        (lambda: torch.autocast("cpu"), "autocast"),
        (torch.autograd.forward_ad.dual_level, "forward-mode"),
        (lambda: torch.autograd.set_detect_anomaly(True), "anomaly"),
        (Doubling, "mode of torch"),
    ],
)
def test_whatever_wraps_the_operations_of_torch(context, reason):
    cell, arguments = cell_of(lambda self, x: x), sequences()
    with context(), pytest.raises(InputError, match=reason):
        scan(cell, *arguments, backend="compiled")


@pytest.mark.filterwarnings("ignore:`torch.jit.script`")
def test_a_scripted_module():
    cell = cell_of(lambda self, x: self.drop(x))
    cell.drop = torch.jit.script(nn.Dropout())
    with pytest.raises(InputError, match="TorchScript"):
        scan(cell, *sequences(), backend="compiled")


def test_scan_within_scan_runs_the_inner_loop():
    def outer(x, h):
        return scan(lambda x, h: (h, (h + x[:, None]).tanh()), x, h)

    assert_like_the_loop(outer, *sequences(), backend="auto")


def test_a_crash_of_the_cell_keeps_its_own_traceback():
    cell = cell_of(lambda self, x: x @ torch.ones(7))
    with pytest.raises(RuntimeError, match="size mismatch") as crash:
        scan(cell, *sequences(), backend="compiled")
    assert crash.traceback[-1].name == "<lambda>"


def test_a_garbage_collection_neither_counts_as_the_steps_code_nor_ends_the_watch():
    def step(self, x):
        litter = [[] for _ in range(count)]
        print(len(litter))
        return x

    count = 2 * gc.get_threshold()[0]
    gc.callbacks.append(lambda *_: time.time())
    try:
        with pytest.raises(InputError, match="its step prints"):
            scan(cell_of(step), *sequences(), backend="compiled")
    finally:
        gc.callbacks.pop()
    assert gc.isenabled()
