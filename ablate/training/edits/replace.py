"""Building what takes a module's place."""

import inspect
import re
from typing import Any

import torch
from torch import nn

from ablate.config.edits import Edit
from ablate.errors import InputError, suggest, summarise
from ablate.training.edits.matching import EditRefused
from ablate.training.targets import locate, prepare

_GIVEN_THE_MODULE = ("old", "module")
_REFERENCE = re.compile(r"old(\.\w+)+")


def replacement(edit: Edit, path: str, old: nn.Module) -> nn.Module:
    target = edit.replacement["_target_"]
    try:
        named = inspect.signature(locate(target)).parameters
        options = {key: _read(v, old) for key, v in edit.replacement.items() if key != "_target_"}
        given = {name: old for name in _GIVEN_THE_MODULE if name in named and name not in options}
        make, options = prepare(target, options | given, f"{edit.key}.with.")
    except InputError as error:
        raise EditRefused(f"{edit.key}, at {path}: {error}") from None
    dtypes = {each.dtype for each in old.parameters() if each.is_floating_point()}
    try:
        new = make(**options | given)
    except Exception as error:
        raise EditRefused(
            f"{edit.key} cannot build {target} in place of {path}: "
            f"{summarise(error).removesuffix('.')}. Check {edit.key}.with."
        ) from None
    if not isinstance(new, nn.Module):
        raise EditRefused(f"{edit.key}: {target} gives no torch.nn.Module. Make it return one.")
    is_special = len(dtypes) == 1 and torch.get_default_dtype() not in dtypes
    return new.to(dtypes.pop()) if is_special else new


def _read(value: Any, old: nn.Module) -> Any:
    """Fill in references such as `old.num_features`."""
    if isinstance(value, dict):
        return {key: item if key == "_target_" else _read(item, old) for key, item in value.items()}
    if isinstance(value, list):
        return [_read(item, old) for item in value]
    if not (isinstance(value, str) and _REFERENCE.fullmatch(value)):
        return value
    found: Any = old
    for name in value.split(".")[1:]:
        if not hasattr(found, name):
            known = [each for each in getattr(found, "__dict__", ()) if not each.startswith("_")]
            raise InputError(f"{type(found).__name__} has no {name}. {suggest(name, known)}")
        found = getattr(found, name)
    return found
