"""Parsing command-line overrides, which are in Hydra's grammar."""

import re
from collections.abc import Iterable
from fractions import Fraction
from math import ceil, prod
from typing import Any

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override, Quote, QuotedString, RangeSweep
from hydra.errors import HydraException

from ablate.config.merging import merged, merges
from ablate.config.yaml_file import MAX_CELLS, MAX_DEPTH, TOO_DEEP, bracket_depth, in_figures
from ablate.errors import InputError

CONFIG_DIR = ("--config-dir", "-cd")
MAX_MULTIRUN = 10_000  # Hydra composes each run several times before the first one starts.

# These take a list, so `a,b` and `range(5)` mean one, as they would under `-m`.
LISTS = ("only.tasks", "only.variants", "only.seeds", "source", "run")
# These are text even where they look like a number or a call: `results_dir=2027`, `run=1e5`.
TEXTS = ("results_dir", "study", "source", "out", "run", "only.tasks", "only.variants")
# These are one text each, brackets and all: `metric=mAP50(B)`, `base=1e-3`, `pattern=[0-9]+ (.*)`.
VERBATIM = (
    *("metric", "base", "pattern", "experiment"),
    *("columns.variant", "columns.task", "columns.seed", "columns.step"),
)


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
    """Parse `key=value` arguments into values by dotted key, which keeps a `~` and drops a `+`."""
    values: dict[str, Any] = {}
    for argument in arguments:
        key, value = _parse(argument)
        old = values.pop(key, None)
        if merges(old, value) and any(each.lstrip("~").startswith(f"{key}.") for each in values):
            raise InputError(f"{key} is given twice, and also in part. Write it as one mapping.")
        values[key] = merged(old, value)
    return values


def _parse(argument: str) -> tuple[str, Any]:
    if not re.match(r"\+{0,2}[\w./-]+=|~[\w./-]+(=|$)", argument):
        raise InputError(f"Cannot read {argument!r}. Write settings as key=value.")
    check_depth(argument)
    try:
        override = OverridesParser.create().parse_override(with_quotes(argument))
    except (HydraException, ValueError) as error:
        cause = str(error).splitlines()[0]
        raise InputError(f"Cannot read {argument!r}: {cause}. Try quotes.") from None
    key = "~" * override.is_delete() + override.key_or_group
    if not override.is_sweep_override():
        value = override.value()
        return key, [value] if key in LISTS and not isinstance(value, list) else value
    if key not in (*LISTS, "study.seeds", "devices") or not override.is_discrete_sweep():
        raise InputError(
            f"{argument} gives several values, which only `ablate train -m` takes. "
            "In a study, make it one of the `factors`."
        )
    if (size := _size(override)) > MAX_CELLS:
        raise InputError(
            f"{argument} gives {in_figures(size)} values, and the limit is {MAX_CELLS:,}. "
            "Use fewer."
        )
    items = override.sweep_iterator()
    return key, [item.text if isinstance(item, QuotedString) else item for item in items]


def check_depth(argument: str) -> None:
    """Refuse an argument that is nested so deeply that parsing it would overflow the stack."""
    key, _, value = argument.partition("=")
    if key.count(".") + bracket_depth(value) >= MAX_DEPTH:
        raise InputError(f"Cannot read {argument:.60}...: {TOO_DEEP}")


def check_multirun(overrides: Iterable[Override]) -> None:
    """Refuse an `ablate train -m` that has too many runs, without listing them."""
    last = {override.get_key_element(): override for override in overrides}
    sizes = [_size(each) for each in last.values() if each.is_discrete_sweep()]
    # Hydra lists each sweep's values even where another has none.
    if (size := max(prod(sizes), *sizes, 0)) > MAX_MULTIRUN:
        raise InputError(
            f"The multirun has {in_figures(size)} runs, and the limit is {MAX_MULTIRUN:,}. "
            f"Use fewer values, or a study, which may have {MAX_CELLS:,}."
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
    if key in VERBATIM:
        return argument if re.fullmatch("'[^']*'|\"[^\"]*\"", value) else f"{key}={_quoted(value)}"
    if re.match(r"\[?['\"]", value) or (value.startswith("{") and key != "source"):
        return argument
    if key not in TEXTS and value.isascii():
        return argument
    if key.startswith("only.") or (value.startswith("[") and value.endswith("]")):
        listed = value.removeprefix("[").removesuffix("]")
        items = filter(None, (item.strip() for item in listed.split(",")))
        return f"{key}=[{','.join(map(_quoted, items))}]"
    return f"{key}={_quoted(value)}"


def _quoted(text: str) -> str:
    return QuotedString(text, Quote.single).with_quotes()
