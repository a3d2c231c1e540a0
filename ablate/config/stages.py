"""The settings `before` and `after`: taking them out of a run's overrides, as runs of their own."""

import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from ablate.config.code import CODE_KEYS
from ablate.config.compose import Layer
from ablate.config.overrides import assign, dotted, value_at
from ablate.config.run import BEFORE_DIR, STAGES
from ablate.config.typed import Typed
from ablate.errors import InputError

RUN_DIR = "${run_dir}"  # stays as it is until a script starts, and so out of its run's id
# Where a script finds what earlier stages wrote, in its working folder.
BEFORE_FOLDER, RUN_FOLDER = ".before", ".run"
_REFERENCE = re.compile(r"(?<!\\)\$\{\s*([\w-][\w.-]*)\s*\}")
_NEEDS_CONTEXT = re.compile(r"\$\{\s*(\.|(?!oc\.env\b)[\w.]+\s*:)")  # relative, or a resolver
_CYCLE = "so the stages form a cycle."


def take_stages(layers: Sequence[Layer]) -> tuple[list[Layer], dict[str, list[Layer]]]:
    """Return a run's own overrides, and by name those of each stage that it has."""
    own, stages = [], dict[str, list[Layer]]()
    for layer in layers:
        kept, given = {}, dict[str, dict[str, Any]]()
        for key, value in layer.overrides.items():
            name, _, rest = key.removeprefix("~").partition(".")
            if name not in STAGES:
                kept[key] = value
            elif rest:
                given.setdefault(name, {}).update(_overrides({"~" * (key[0] == "~") + rest: value}))
            elif value is None or key[0] == "~":
                stages.pop(name, None)
            elif isinstance(value, dict):
                given[name] = _overrides(value) | given.get(name, {})
            elif _REFERENCE.fullmatch(str(value)) and str(value)[2:-1] in (*STAGES, "base"):
                raise InputError(f"{name} is {value}, {_CYCLE} Write its settings out.")
            else:
                raise InputError(
                    f"{name} holds a run's settings, as in `{name}: {{script: python x.py}}`, and "
                    f"not {value!r:.40}. If it is a value of your own, rename it."
                )
        own.append(layer._replace(overrides=kept))
        for name, overrides in given.items():
            stages.setdefault(name, []).append(layer._replace(overrides=overrides))
    return own, stages


def _overrides(given: Mapping[str, Any]) -> dict[str, Any]:
    """Return a stage's overrides by dotted key. `changes: {}` undoes what it would inherit."""
    return dotted({k: None if k in CODE_KEYS and v == {} else v for k, v in given.items()})


def nested(layers: Sequence[Layer]) -> dict[str, Any]:
    """Return what the overrides of a stage add up to, for references to read."""
    own, stages = take_stages(layers)
    settings = {name: nested(each) for name, each in stages.items()}
    for key, value in (item for layer in own for item in layer.overrides.items()):
        if not isinstance(value_at(settings, tuple(key.split(".")[:1])), str) and key[0] != "~":
            assign(settings, key, value)
    return settings


def rewritten(layers: Sequence[Layer], lookup: Callable[[str], Any]) -> list[Layer]:
    """Replace each `${key}` in the overrides by `lookup(key)`."""
    return [layer._replace(overrides=_filled(dict(layer.overrides), lookup)) for layer in layers]


def _filled(value: Any, lookup: Callable[[str], Any]) -> Any:
    if isinstance(value, dict):
        return {key: _filled(item, lookup) for key, item in value.items()}
    if isinstance(value, list):
        return [_filled(item, lookup) for item in value]
    if not isinstance(value, str) or "${" not in value:
        return value
    if whole := _REFERENCE.fullmatch(value):
        return lookup(whole[1])

    def as_text(found: re.Match[str]) -> str:
        item = lookup(found[1])
        return item.text if isinstance(item, Typed) else str(item)

    return _REFERENCE.sub(as_text, value)


def from_the_top(
    settings: Mapping[str, Any], resolved: Mapping[str, Any] = {}
) -> Callable[[str], Any]:
    """Return a lookup in a run's unresolved `settings`, which leaves other keys as references.

    So `${seed}` and secrets are filled in later, by the stage. What cannot be is `resolved`'s.
    """

    def lookup(key: str, way: tuple[str, ...] = ()) -> Any:
        if key in way:
            raise InputError(f"${{{key}}} leads back to itself, {_CYCLE} Give it a value.")
        *above, last = path = tuple(key.split("."))
        if key == "seed" or path[0] not in settings:
            return f"${{{key}}}"
        parent = value_at(settings, tuple(above))
        if not isinstance(parent, Mapping) or last not in parent:
            raise InputError(f"There is no setting {key}. In a stage, ${{...}} starts at the top.")
        if _NEEDS_CONTEXT.search(repr(parent[last])) and path[0] in resolved:
            return value_at(resolved, path)
        return _filled(parent[last], lambda inner: lookup(inner, (*way, key)))

    return lookup


def folders(stage: str, *, is_script: bool, has_before: bool) -> Callable[[str], str]:
    """Return a lookup that gives `${before_dir}` and `${run_dir}` their meaning in a stage."""

    def lookup(key: str) -> str:
        if key == "after_dir":
            raise InputError(f"${{after_dir}} is not there yet, {_CYCLE} Remove it.")
        if key == "before_dir" and has_before:
            return f"{RUN_DIR}/{BEFORE_FOLDER}" if is_script else f"\\{BEFORE_DIR}"
        if key == "before_dir" and (stage or is_script):
            raise InputError(f"{BEFORE_DIR} needs a `before`, and there is none. Add one.")
        return f"{RUN_DIR}/{RUN_FOLDER}" if (key, stage) == ("run_dir", "after") else f"${{{key}}}"

    return lookup
