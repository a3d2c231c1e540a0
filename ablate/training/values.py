"""Plain values, which a checkpoint can hold: telling when one changes, and putting it back."""

import copy
import zlib
from collections import Counter, OrderedDict, deque
from typing import Any

import numpy as np
import torch
from torch import Tensor

_SCALARS = (bool, int, float, str, type(None))
_PLAIN_CONTAINERS = (list, tuple, set, dict, OrderedDict, Counter)  # `weights_only` loads these
# Anything larger is taken for data. It counts as changed only if it is replaced.
_MOST_ITEMS = 10_000
_MOST_BYTES = 16 * 2**20


def is_scalar(value: object) -> bool:
    return type(value) in _SCALARS or isinstance(value, np.number | np.bool_)


def is_plain(value: object) -> bool:
    parts = _parts(value)
    return parts is not None and all(
        is_scalar(part) or _is_array(part) or type(part) in _PLAIN_CONTAINERS for part in parts
    )


def mark(value: object) -> object:
    """Return something small that changes when `value` does."""
    parts = _parts(value)
    return id(value) if parts is None else list(map(_part_mark, parts))


def copied(value: Any) -> Any:
    """Return a deep copy of a plain value, cut loose from autograd."""
    if isinstance(value, Tensor):
        return value.detach().clone()
    if isinstance(value, dict):
        return type(value)({key: copied(item) for key, item in value.items()})
    if isinstance(value, list | tuple | set):
        return type(value)(map(copied, value))
    return copy.copy(value)


def can_refill(value: object) -> bool:
    is_mutable = isinstance(value, list | set | deque | dict) or _is_array(value)
    return is_mutable and _parts(value) is not None


def contents(value: Any) -> Any:
    """Return what `refill` needs: of a `defaultdict` or a `deque`, only what is in it."""
    if isinstance(value, dict):
        return dict(value)
    return value if _is_array(value) else list(value)


def refill(value: Any, saved: Any) -> None:
    """Change `value` in place, so that whatever shares it sees the change."""
    if isinstance(value, Tensor) and value.shape == saved.shape:
        value.detach().copy_(saved)
    elif isinstance(value, Tensor):
        value.data = saved.to(value.device)
    elif isinstance(value, np.ndarray):
        value[...] = saved
    else:
        value.clear()
        (value.extend if isinstance(value, list | deque) else value.update)(saved)


def _parts(value: object) -> list[Any] | None:
    """Return `value` and all that containers in it hold, or None if that is too much."""
    parts: list[Any] = [value]
    for part in parts:  # It grows as it is read.
        if _is_container(part):
            if len(parts) + len(part) > _MOST_ITEMS:
                return None
            parts += [*part, *part.values()] if isinstance(part, dict) else part
    size = sum(part.nbytes for part in parts if _is_array(part))
    return parts if size <= _MOST_BYTES else None


def _is_container(value: object) -> bool:
    return isinstance(value, list | tuple | set | deque | dict)


def _is_array(value: object) -> bool:
    if type(value) is Tensor:
        return value.layout == torch.strided and not (value.is_meta or value.is_quantized)
    return type(value) is np.ndarray and value.dtype.kind in "biufc"


def _part_mark(part: Any) -> object:
    if _is_container(part):
        return type(part), len(part)
    if not _is_array(part):
        return repr(part) if is_scalar(part) else id(part)
    if isinstance(part, np.ndarray):
        return part.shape, zlib.crc32(part.tobytes())
    flat = part.detach().cpu().flatten().clone(memory_format=torch.contiguous_format)
    return part.shape, zlib.crc32(flat.view(torch.uint8).numpy().tobytes())
