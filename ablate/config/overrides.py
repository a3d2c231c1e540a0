"""Parsing overrides in Hydra's grammar, and applying them to nested settings."""

import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from copy import deepcopy
from fractions import Fraction
from math import ceil, prod
from pathlib import Path
from typing import Any, TypeGuard

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override, Quote, QuotedString, RangeSweep
from hydra.errors import HydraException

from ablate.config.run import GROUPS
from ablate.config.schema import MAX_DEPTH, MAX_RUNS, TOO_DEEP, bracket_depth, format_count
from ablate.config.secrets import Names, hide, hide_override
from ablate.config.typed import SECTIONS, with_spelling
from ablate.errors import InputError, suggest

CONFIG_DIR = ("--config-dir", "-cd")
MAX_MULTIRUN = 10_000  # Hydra composes each run several times before the first one starts.

# These take a list, so `a,b` and `range(5)` mean one, as they would under `-m`.
LISTS = ("only.tasks", "only.variants", "only.seeds", "source", "run", "what")
# These are text even where they look like a number or a call: `results_dir=2027`, `run=1e5`.
TEXTS = ("results_dir", "study", "source", "out", "run", "only.tasks", "only.variants")
# These are one text each, brackets and all: `metric=mAP50(B)`, `base=1e-3`, `pattern=[0-9]+ (.*)`.
VERBATIM = (
    *("metric", "base", "pattern", "experiment"),
    *("columns.variant", "columns.task", "columns.seed", "columns.step"),
)
# What is in quotes, or else a whole value that Hydra may read as a number or as true or false.
_BARE = re.compile(r"""('[^']*'|"[^"]*")|(?<![^\[,:\s])[\w.+-]+(?=\s*(?:[,\]}]|$))""")
# A path or an address, or a list of them, with a sign that Hydra's grammar has no place for.
_PATH = r"""(~|[\w.:~-]*/[^,\[\]{}'"\\]*)"""
_ODD_PATHS = re.compile(rf"(?=.*[~=()#&!^;])({_PATH}|\[{_PATH}(, *{_PATH})*\])")
_HOME = re.compile(r"(?:^|(?<=[\[,])|(?<=, ))~(?=[/,\]]|$)")
KeyPath = tuple[str, ...]
_SECTIONS = (*GROUPS, "train", "task.hints", "edits", "args", "env", "changes", "constants")


def take_flag(arguments: Iterable[str], *names: str) -> tuple[str | None, list[str]]:
    """Return the value of `--flag value` or `--flag=value`, if given, and the other arguments."""
    values, others, remaining = set(), [], iter(arguments)
    for argument in remaining:
        name, equals, value = argument.partition("=")
        if name in names:
            values.add(value if equals else next(remaining, ""))
        else:
            others.append(argument)
    if len(values) > 1 or "" in values:
        raise InputError(f"{names[0]} takes one value. Write it once, after the flag.")
    return next(iter(values), None), others


def parse_overrides(arguments: Iterable[str]) -> dict[str, Any]:
    """Parse `key=value` arguments into a dict. Keys keep Hydra's `~` prefix and lose its `+`."""
    values: dict[str, Any] = {}
    for argument in arguments:
        key, value = _parse(argument)
        old = values.pop(key, None)
        if merges(old, value) and any(each.lstrip("~").startswith(f"{key}.") for each in values):
            raise InputError(f"{key} is given twice, and also in part. Write it as one mapping.")
        values[key] = merged(old, value)
    return values


def _parse(argument: str) -> tuple[str, Any]:
    shown = hide_override(argument, Names())
    if not re.match(r"\+{0,2}[\w./-]+=|~[\w./-]+(=|$)", argument):
        raise InputError(f"Cannot read {shown!r}. Write settings as key=value.")
    check_depth(argument)
    try:
        override = OverridesParser.create().parse_override(with_quotes(argument))
    except (HydraException, ValueError) as error:
        cause = f": {str(error).splitlines()[0]}" * (shown == argument)
        raise InputError(f"Cannot read {shown!r}{cause}. Try quotes.") from None
    key = "~" * override.is_delete() + override.key_or_group
    if not override.is_sweep_override():
        value = _as_typed(key, override.value(), argument.partition("=")[2])
        return key, [value] if key in LISTS and not isinstance(value, list) else value
    if key not in (*LISTS, "study.seeds", "devices") or not override.is_discrete_sweep():
        raise InputError(
            f"{shown} gives several values, which only `ablate train -m` takes. "
            "In a study, make it one of the `factors`."
        )
    if (size := _size(override)) > MAX_RUNS:
        raise InputError(
            f"{argument} gives {format_count(size)} values, and the limit is {MAX_RUNS:,}. "
            "Use fewer."
        )
    items = override.sweep_iterator()
    return key, [item.text if isinstance(item, QuotedString) else item for item in items]


def _as_typed(key: str, value: Any, text: str) -> Any:
    """Give the values that are meant for a script their spelling, by parsing them again as text."""
    if not re.search(rf"\b({'|'.join(SECTIONS)})\b", f"{key} {text}"):
        return value
    quoted = _BARE.sub(lambda found: found[1] or f"'{found[0]}'", text)
    with suppress(HydraException, ValueError):
        texts = OverridesParser.create().parse_override(f"key={quoted}").value()
        return with_spelling(value, texts, tuple(key.removeprefix("study.").split(".")))
    return value


def check_depth(argument: str) -> None:
    """Refuse an argument that is nested so deeply that parsing it would overflow the stack."""
    key, _, value = argument.partition("=")
    if key.count(".") + bracket_depth(value) >= MAX_DEPTH:
        raise InputError(f"Cannot read {hide_override(argument, Names()):.60}...: {TOO_DEEP}")


def check_multirun(overrides: Iterable[Override]) -> None:
    """Refuse an `ablate train -m` that has too many runs, without listing them."""
    last = {override.get_key_element(): override for override in overrides}
    sizes = [_size(each) for each in last.values() if each.is_discrete_sweep()]
    # Hydra lists each sweep's values even where another has none.
    if (size := max(prod(sizes), *sizes, 0)) > MAX_MULTIRUN:
        raise InputError(
            f"The multirun has {format_count(size)} runs, and the limit is {MAX_MULTIRUN:,}. "
            f"Use fewer values, or a study, which may have {MAX_RUNS:,}."
        )


def _size(override: Override) -> int:
    sweep: Any = override.value()
    try:
        if not isinstance(sweep, RangeSweep):
            return sum(1 for _ in override.sweep_iterator())
        bounds: list[Any] = [sweep.start, sweep.stop, sweep.step]
        start, stop, step = map(Fraction, bounds)
        return max(0, ceil((stop - start) / step))
    except (ArithmeticError, ValueError, HydraException):  # a step of 0, inf or nan; or a glob
        raise InputError(
            f"Cannot list the values of {override.input_line}. Give a list, or a range that ends."
        ) from None


def with_quotes(argument: str) -> str:
    """Return a `key=value` argument with quotes around text that Hydra's grammar would misread."""
    key, equals, value = argument.partition("=")
    if not equals or key.startswith("-") or "${" in value:
        return argument
    # Hydra's grammar refuses `HEAD~1`, and reads the commit `12e4567` as a number.
    is_revision = re.fullmatch(r"\+*(commit|changes\..+)", key) and not re.match(r"null$|\{", value)
    if key in VERBATIM or is_revision:
        return argument if re.fullmatch("'[^']*'|\"[^\"]*\"", value) else f"{key}={_quoted(value)}"
    if re.match(r"\[?['\"]", value) or (value.startswith("{") and key != "source"):
        return argument
    if key not in TEXTS and _ODD_PATHS.fullmatch(value):
        # A shell expands the `~` of `data=~/a`, but not that of `args.data=~/a`.
        if not key.lstrip("+").startswith("launcher."):  # whose `~` is another machine's home
            value = _HOME.sub(lambda _: str(Path.home()), value)
    elif key not in TEXTS and value.isascii():
        return argument
    if key.startswith("only.") or (value.startswith("[") and value.endswith("]")):
        listed = value.removeprefix("[").removesuffix("]")
        items = filter(None, (item.strip() for item in listed.split(",")))
        return f"{key}=[{','.join(map(_quoted, items))}]"
    return f"{key}={_quoted(value)}"


def _quoted(text: str) -> str:
    return QuotedString(text, Quote.single).with_quotes()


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
    """Return whether both are dicts and `new` sets no other `_target_`, so that they merge."""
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
        old, value = hide([old, value], Names(), name=name)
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
