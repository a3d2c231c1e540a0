"""Applying an override to nested settings. docs/settings.md gives the rules."""

from collections.abc import Mapping
from copy import deepcopy
from typing import Any, TypeGuard

from ablate.config.run import GROUPS
from ablate.config.yaml_file import MAX_DEPTH, TOO_DEEP
from ablate.errors import InputError, suggest

KeyPath = tuple[str, ...]
_SECTIONS = (*GROUPS, "train", "task.hints", "edits", "args", "env")


def is_section(value: object) -> TypeGuard[dict[Any, Any]]:
    """Return whether `value` is a mapping without a `_target_`."""
    return isinstance(value, dict) and "_target_" not in value


def dotted(overrides: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Rewrite `model: {cells: 8}` as `model.cells: 8`. A mapping with a `_target_` stays whole."""
    flat: dict[str, Any] = {}
    for key, value in overrides.items():
        # In `args`, a `+` is for the script's own Hydra.
        name = prefix + (str(key) if prefix == "args." else str(key).lstrip("+"))
        opened = is_section(value) and name in _SECTIONS
        entries = dotted(value, f"{name}.") if opened else {name: value}
        if repeated := entries.keys() & flat.keys():
            raise InputError(f"{min(repeated)} is set twice in one place. Remove one.")
        flat |= entries
    return flat


def merges(old: object, new: object) -> bool:
    """Return whether `new` is merged into `old`: both are mappings, of no different `_target_`."""
    if not isinstance(old, dict) or not isinstance(new, dict):
        return False
    return "_target_" not in new or new["_target_"] == old.get("_target_")


def merged(old: Any, new: Any) -> Any:
    """Return `old` with `new` merged into it at every depth, or else replaced by `new`."""
    if not merges(old, new):
        return deepcopy(new)
    return old | {key: merged(old.get(key), value) for key, value in new.items()}


def assign(settings: dict[str, Any], key: str, value: Any) -> None:
    """Merge `value` into the dotted `key`, or remove the setting if the key starts with `~`."""
    name = key.removeprefix("~")
    *sections, last = name.split(".")
    if len(sections) + _depth(value) >= MAX_DEPTH:
        raise InputError(f"Cannot set {name:.60}: {TOO_DEEP}")
    parent: Any = settings
    for section in sections:
        place, child = _entry(parent, section, name)
        if child is None:
            child = parent[place] = {}
        if not isinstance(child, dict | list):
            raise InputError(f"There is no setting {name}: {section} is a single value.")
        parent = child

    place, old = _entry(parent, last, name)
    if key == name:
        parent[place] = merged(old, value)
    elif isinstance(parent, dict) and place not in parent:
        raise InputError(f"There is no setting {name} to remove. {suggest(last, parent)}")
    elif value not in (None, old):
        raise InputError(f"{name} is {old!r:.60} and not {value!r:.60}. To remove it, write {key}.")
    else:
        del parent[place]


def value_at(settings: Any, path: KeyPath) -> Any:
    """Return what nested mappings hold at `path`, or else None."""
    for part in path:
        settings = settings.get(part) if isinstance(settings, dict) else None
    return settings


def _entry(parent: dict[Any, Any] | list[Any], part: str, key: str) -> tuple[Any, Any]:
    """Return the index or key that `part` of a dotted key stands for, and what is there."""
    if isinstance(parent, dict):
        place = next((each for each in parent if str(each) == part), part)  # YAML has number keys
        return place, parent.get(place)
    if part not in map(str, range(-len(parent), len(parent))):
        raise InputError(
            f"There is no setting {key}: that list has {len(parent)} items, counted from 0."
        )
    return int(part), parent[int(part)]


def _depth(value: object) -> int:
    if not isinstance(value, dict | list):
        return 0
    return 1 + max(map(_depth, value.values() if isinstance(value, dict) else value), default=0)
