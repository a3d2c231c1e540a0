"""Training on an accelerator: its random generator, mixed precision, and a task's own tensors.

Nothing tells class weights from data but their use. So the task stays on the CPU, and a tensor is
copied only when torch refuses to combine it with one on the device.
"""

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
    """Have `seed_accelerators` reach this device from now on, even before it has started."""
    kind = name.partition(":")[0]
    if kind in _LAZY or not will_fork:  # Seeding mps starts it, which a fork would not survive.
        _in_use.add(kind)


def seed_accelerators(seed: int) -> None:
    """`torch.manual_seed` visits every kind of device, which costs a tenth of a small step."""
    for kind in _LAZY:
        module = getattr(torch, kind)
        if kind in _in_use or module.is_initialized():
            module.manual_seed_all(seed)
    if "mps" in _in_use:
        torch.mps.manual_seed(seed)


def device_of(network: nn.Module) -> torch.device:
    tensors = (*network.parameters(), *network.buffers())
    return tensors[0].device if tensors else torch.device("cpu")


def rewinding_generators(device: torch.device) -> AbstractContextManager[object]:
    """After the block, the CPU's generator and the device's are as they were before it."""
    if device.type == "cpu":
        return torch.random.fork_rng(devices=[])
    return torch.random.fork_rng(devices=[device], device_type=device.type)


@contextmanager
def visiting(network: nn.Module, device: torch.device) -> Iterator[torch.device]:
    """Move a probe's network from the CPU to `device` for the block. Yield where it then is."""
    home = device_of(network)
    # A probe's hooks were written for the CPU, and may hand what they see to NumPy.
    has_hooks = any(each._forward_hooks or each._forward_pre_hooks for each in network.modules())
    if home.type != "cpu" or device.type == "cpu" or has_hooks:
        yield home
        return
    try:
        network.to(device)
        with borrowing(device):  # for the tensors that the probe has put in it
            yield device
    finally:
        network.to(home)


class Precision:
    def __init__(self, name: str = "float32", device: str = "cpu") -> None:
        self._dtype: torch.dtype = getattr(torch, name)
        self._device = torch.device(device).type
        is_narrow = self._dtype == torch.float16
        self.scaler = torch.GradScaler(self._device) if is_narrow else None

    def casting(self) -> AbstractContextManager[object]:
        if self._dtype == torch.float32:
            return nullcontext()
        return torch.autocast(self._device, self._dtype)


def scoring_on(device: torch.device, score: Callable[..., Score]) -> Callable[..., Score]:
    """Return a task's `loss` or `metrics`, able to use its tensors with outputs on `device`."""
    if device.type == "cpu" or str(getattr(score, "__module__", "")).startswith("ablate."):
        return score

    def borrowing_score(*arguments: Any) -> Score:
        with borrowing(device):
            return score(*arguments)

    return borrowing_score


def borrowing(device: torch.device) -> AbstractContextManager[object]:
    return nullcontext() if device.type == "cpu" else _Borrowing()


class _Borrowing(TorchFunctionMode):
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
            device = _meeting_place(function, args, kwargs)
            if device is None or isinstance(error, torch.OutOfMemoryError):
                raise
        args, kwargs = tree_map_only(Tensor, lambda each: _copy(each, device), (args, kwargs))
        return function(*args, **kwargs)


def _meeting_place(
    function: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]
) -> torch.device | None:
    """Return where to bring a call's tensors together, or None if they are together."""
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
