"""RMSprop, Adam and SGD for float32 on the CPU: clip and update in one pass over each tensor.

On a small model `torch.optim` takes a tenth of a step, and over a second to import on first use.
The arithmetic and state dicts match torch's, so checkpoints are interchangeable.
"""

import inspect
import math
import zlib
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numba
import numpy as np
import torch
from numba.core.registry import cpu_target
from numpy import float32
from numpy.typing import NDArray
from torch import Tensor

from ablate.models.simd.runtime import loading

Floats = NDArray[np.float32]
Group = dict[str, Any]

_CLIP_EPSILON = 1e-6  # as in `clip_grad_norm_`


def _compiled(**options: Any) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    def decorate(function: Callable[..., Any]) -> Any:
        # Cache files are named after the function. Different CPUs that share a disk must not
        # race for one name.
        target = repr(cpu_target.target_context.codegen().magic_tuple())
        function.__qualname__ += f"_{zlib.crc32(target.encode()):08x}"
        dispatcher = numba.njit(function, error_model="numpy", **options)
        with suppress(RuntimeError):  # no folder is writable
            dispatcher.enable_caching()
        return dispatcher

    return decorate


@_compiled(fastmath={"reassoc"})
def _sum_of_squares(values: Floats) -> float32:
    total = float32(0)
    for i in range(len(values)):
        total += values[i] * values[i]
    return total


@_compiled()
def _rmsprop(
    weights: Floats, grads: Floats, squares: Floats, velocity: Floats, settings: tuple[float, ...]
) -> None:
    clip, decay, rate, alpha, eps, momentum = settings
    for i in range(len(weights)):
        grad = float32(clip) * grads[i] + float32(decay) * weights[i]
        square = float32(alpha) * squares[i] + float32(1 - alpha) * grad * grad
        change = float32(momentum) * velocity[i] + grad / (np.sqrt(square) + float32(eps))
        squares[i], velocity[i] = square, change
        weights[i] -= float32(rate) * change


@_compiled()
def _adam(
    weights: Floats, grads: Floats, means: Floats, squares: Floats, settings: tuple[float, ...]
) -> None:
    clip, decay, rate, beta1, beta2, eps, step = settings
    rate, unbias = rate / (1 - beta1**step), 1 / math.sqrt(1 - beta2**step)
    for i in range(len(weights)):
        grad = float32(clip) * grads[i] + float32(decay) * weights[i]
        mean = means[i] + float32(1 - beta1) * (grad - means[i])
        square = float32(beta2) * squares[i] + float32(1 - beta2) * grad * grad
        means[i], squares[i] = mean, square
        weights[i] -= float32(rate) * mean / (np.sqrt(square) * float32(unbias) + float32(eps))


@_compiled()
def _sgd(weights: Floats, grads: Floats, velocity: Floats, settings: tuple[float, ...]) -> None:
    clip, decay, rate, momentum, nesterov = settings
    for i in range(len(weights)):
        grad = float32(clip) * grads[i] + float32(decay) * weights[i]
        change = float32(momentum) * velocity[i] + grad
        velocity[i] = change
        weights[i] -= float32(rate) * (grad + float32(momentum) * change if nesterov else change)


class _Rule(NamedTuple):
    update: Callable[..., None]
    buffers: tuple[str, ...]  # torch's names for the state that `update` takes
    options: set[str]  # those it implements, besides lr and weight_decay
    settings: Callable[[Group, int], tuple[float, ...]]  # what follows clip, decay and rate


_RULES: dict[Any, _Rule] = {
    torch.optim.RMSprop: _Rule(
        _rmsprop,
        ("square_avg", "momentum_buffer"),
        {"alpha", "eps", "momentum"},
        lambda group, step: (group["alpha"], group["eps"], group["momentum"]),
    ),
    torch.optim.Adam: _Rule(
        _adam,
        ("exp_avg", "exp_avg_sq"),
        {"betas", "eps"},
        lambda group, step: (*group["betas"], group["eps"], step),
    ),
    torch.optim.SGD: _Rule(
        _sgd,
        ("momentum_buffer",),
        {"momentum", "nesterov"},
        lambda group, step: (group["momentum"], group["nesterov"]),
    ),
}


def takes(optimizer: object, options: Mapping[str, Any]) -> bool:
    """Return whether `FusedOptimizer` implements `optimizer` with these options and values."""
    rule = _RULES.get(optimizer)
    if rule is None or not options.keys() <= rule.options | {"lr", "weight_decay"}:
        return False
    numbers = [value for name, value in options.items() if name != "betas"]
    betas = options.get("betas", (0.0, 0.0))
    return (
        all(isinstance(number, int | float) and number >= 0 for number in numbers)
        and isinstance(betas, list | tuple)
        and len(betas) == 2
        and all(isinstance(beta, float) and 0 <= beta < 1 for beta in betas)
        and (not options.get("nesterov") or options.get("momentum", 0) > 0)
    )


def preload() -> None:
    """Load or compile the fused updates, by taking a step on one number with each."""
    weight = torch.zeros(1)
    weight.grad = torch.ones(1)
    with loading("the optimisers"):
        for optimizer in _RULES:
            FusedOptimizer(optimizer, [{"params": [weight]}], {}).clip_and_step(1.0)


def _flat(tensor: Tensor) -> Floats:
    """Return a tensor as a flat NumPy array: a view if it is dense and contiguous, else a copy."""
    if tensor.requires_grad or tensor.layout != torch.strided:
        tensor = tensor.detach().to_dense()
    return tensor.numpy().ravel()


class FusedOptimizer:
    """A compiled stand-in for torch's RMSprop, Adam or SGD, with the same state dict."""

    def __init__(
        self, optimizer: Callable[..., Any], groups: Sequence[Group], options: Mapping[str, Any]
    ) -> None:
        self.name = optimizer.__name__
        self._rule = _RULES[optimizer]
        declared = list(inspect.signature(optimizer).parameters.values())[1:]
        self.defaults = {option.name: option.default for option in declared} | dict(options)
        self.param_groups = [self.defaults | group for group in groups]
        self._members = [(p, group) for group in self.param_groups for p in group["params"]]
        self._steps = [0] * len(self._members)
        self._views: dict[int, tuple[int, Floats]] = {}
        self._buffers = [
            [np.zeros(parameter.numel(), float32) for _ in self._rule.buffers]
            for parameter, _ in self._members
        ]

    def clip_and_step(self, clip_norm: float | None) -> None:
        """Update the parameters, with gradients clipped to `clip_norm`. `.grad` is unchanged."""
        grads = {
            index: _flat(grad)
            for index, (parameter, _) in enumerate(self._members)
            if (grad := parameter.grad) is not None
        }
        clip = 1.0
        if clip_norm is not None:
            norm = math.sqrt(sum(map(_sum_of_squares, grads.values())))
            clip = min(clip_norm / (norm + _CLIP_EPSILON), 1.0)  # in this order, NaN survives
        for index, grad in grads.items():
            _, group = self._members[index]
            self._steps[index] += 1
            own = self._rule.settings(group, self._steps[index])
            settings = tuple(map(float, (clip, group["weight_decay"], group["lr"], *own)))
            self._rule.update(self._weights(index), grad, *self._buffers[index], settings)

    def _weights(self, index: int) -> Floats:
        """Return a flat view of a parameter, which is cached until its storage changes."""
        parameter, _ = self._members[index]
        if index not in self._views or self._views[index][0] != parameter.data_ptr():
            self._views[index] = parameter.data_ptr(), _flat(parameter)
        return self._views[index][1]

    def state_dict(self) -> dict[str, Any]:
        state = {}
        for index, (parameter, _) in enumerate(self._members):
            if self._steps[index]:
                buffers = (torch.tensor(b).view_as(parameter) for b in self._buffers[index])
                state[index] = dict(zip(self._rule.buffers, buffers, strict=True))
                state[index]["step"] = torch.tensor(float(self._steps[index]))
        numbers = iter(range(len(self._members)))
        groups = [g | {"params": [next(numbers) for _ in g["params"]]} for g in self.param_groups]
        return {"state": state, "param_groups": groups}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for index, buffers in enumerate(self._buffers):
            saved = state["state"].get(index, {})
            self._steps[index] = int(saved.get("step", bool(saved)))  # torch's SGD counts none
            for name, buffer in zip(self._rule.buffers, buffers, strict=True):
                buffer[:] = _flat(saved[name].cpu()) if saved.get(name) is not None else 0
