"""Training on an accelerator: seeding it, mixed precision, and moving a task's tensors to it.

A task's tensors may be class weights or a whole data set, so they stay on the CPU. One is copied
only when torch refuses to combine it with a tensor on the device.
"""

import os
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any, TypeVar

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves, tree_map_only
from torch.utils.weak import WeakIdKeyDictionary

_LAZY = ("cuda", "xpu")  # Until these start, torch keeps their latest seed for them.
_in_use: set[str] = set()
Score = TypeVar("Score")

# Smaller tensors are copied at each use, which also sees a change made through NumPy.
_KEPT_FROM_BYTES = 2**18
_IN_PLACE = re.compile(r".*[^_]_|__(setitem|i(add|sub|mul|truediv|floordiv|mod|pow|and|x?or))__")
_kept = WeakIdKeyDictionary()  # tensor -> its copy, and the versions of both when it was made


def expect_device(name: str, *, will_fork: bool = False) -> None:
    """Prepare for the device `name`, such as `cuda:0`, which `seed_accelerators` then seeds."""
    kind = name.partition(":")[0]
    if kind == "cuda":  # cuBLAS is deterministic only with this, and reads it once, as it starts.
        os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
    if kind in _LAZY or not will_fork:  # Seeding mps starts it, which a fork would not survive.
        _in_use.add(kind)


def seed_accelerators(seed: int) -> None:
    """Seed the accelerators in use. `torch.manual_seed` visits all kinds, and slows small steps."""
    for kind in _LAZY:
        module = getattr(torch, kind)
        if kind in _in_use or module.is_initialized():
            module.manual_seed_all(seed)
    if "mps" in _in_use:
        torch.mps.manual_seed(seed)


def device_of(network: nn.Module) -> torch.device:
    tensors = (*network.parameters(), *network.buffers())
    return tensors[0].device if tensors else torch.device("cpu")


def fork_rng(device: torch.device) -> AbstractContextManager[object]:
    """Return a context that restores the CPU's and the device's random generators as it exits."""
    if device.type == "cpu":
        return torch.random.fork_rng(devices=[])
    return torch.random.fork_rng(devices=[device], device_type=device.type)


@contextmanager
def moved_to(network: nn.Module, device: torch.device) -> Iterator[torch.device]:
    """Move a network from the CPU to `device` for the block, and yield the device that it is on.

    A network that has hooks, or is not on the CPU, stays where it is.
    """
    home = device_of(network)
    # A probe's hooks were written for the CPU, and may hand what they see to NumPy.
    has_hooks = any(each._forward_hooks or each._forward_pre_hooks for each in network.modules())
    if home.type != "cpu" or device.type == "cpu" or has_hooks:
        yield home
        return
    try:
        network.to(device)
        with _MoveOnMismatch():  # for the tensors that the probe has put in it
            yield device
    finally:
        network.to(home)


class Precision:
    """The autocast context, and for float16 the gradient scaler, of a `train.precision`."""

    def __init__(self, name: str = "float32", device: str = "cpu") -> None:
        self._dtype: torch.dtype = getattr(torch, name)
        self._device = torch.device(device).type
        is_narrow = self._dtype == torch.float16
        self.scaler = torch.GradScaler(self._device) if is_narrow else None

    def casting(self) -> AbstractContextManager[object]:
        if self._dtype == torch.float32:
            return nullcontext()
        return torch.autocast(self._device, self._dtype)


def with_tensors_on(device: torch.device, score: Callable[..., Score]) -> Callable[..., Score]:
    """Wrap a task's `loss` or `metrics`, so that its CPU tensors move to `device` when needed."""
    if device.type == "cpu" or str(getattr(score, "__module__", "")).startswith("ablate."):
        return score

    def score_on_device(*arguments: Any) -> Score:
        with _MoveOnMismatch():
            return score(*arguments)

    return score_on_device


class _MoveOnMismatch(TorchFunctionMode):
    """Retries a torch call whose tensors are on different devices, with all of them on one."""

    def __torch_function__(
        self,
        function: Callable[..., Any],
        types: object,
        args: Sequence[Any] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        kwargs = kwargs or {}
        try:  # First as it is, since some arguments must stay on the CPU, as lengths must.
            return function(*args, **kwargs)
        except RuntimeError as error:
            device = _common_device(function, args, kwargs)
            if device is None or isinstance(error, torch.OutOfMemoryError):
                raise
        args, kwargs = tree_map_only(Tensor, lambda each: _copy(each, device), (args, kwargs))
        return function(*args, **kwargs)


def _common_device(
    function: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]
) -> torch.device | None:
    """Return the device to move a call's tensors to, or None if they are all on one already."""
    tensors = [each for each in tree_leaves((args, kwargs)) if isinstance(each, Tensor)]
    devices = [each.device for each in tensors]
    if len(set(devices)) < 2:
        return None
    # What is written to must not be a copy: a running total would never grow.
    if isinstance(out := kwargs.get("out"), Tensor):
        return out.device
    if _IN_PLACE.fullmatch(getattr(function, "__name__", "")):
        return devices[0]
    return next(each for each in devices if each.type != "cpu")


def _copy(tensor: Tensor, device: torch.device) -> Tensor:
    is_constant = tensor.is_cpu and not (tensor.requires_grad or tensor.is_inference())
    is_large = tensor.layout == torch.strided and tensor.nbytes >= _KEPT_FROM_BYTES
    if device.type == "cpu" or not (is_constant and is_large) or torch.is_inference_mode_enabled():
        return tensor.to(device)
    copy, versions = _kept.get(tensor, (None, None))
    if copy is None or copy.device != device or versions != (tensor._version, copy._version):
        copy = tensor.to(device)
        _kept[tensor] = copy, (tensor._version, copy._version)
    assert isinstance(copy, Tensor)
    return copy
