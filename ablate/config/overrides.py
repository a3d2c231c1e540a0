"""Command-line overrides, in Hydra's grammar."""

import re
from collections.abc import Iterable
from typing import Any

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Quote, QuotedString
from hydra.errors import HydraException

from ablate.errors import InputError

# These take a list, so `a,b` and `range(5)` mean one, as they would under `-m`.
LISTS = ("only.tasks", "only.variants", "only.seeds", "source", "run")
# These are text even where they look like a number or a call: `results_dir=2027`, `run=1e5`.
TEXTS = ("results_dir", "study", "source", "out", "run", "only.tasks", "only.variants")


def parse_overrides(arguments: Iterable[str]) -> dict[str, Any]:
    """Return `key=value` arguments by dotted key. A leading `+` makes no difference."""
    values: dict[str, Any] = {}
    for argument in arguments:
        if not re.match(r"\+{0,2}[\w./-]+=", argument):
            raise InputError(f"Cannot read {argument!r}. Write settings as key=value.")
        try:
            override = OverridesParser.create().parse_override(with_quotes(argument))
        except HydraException as error:
            cause = str(error).splitlines()[0]
            raise InputError(f"Cannot read {argument!r}: {cause}. Try quotes.") from None
        key = override.key_or_group
        if not override.is_sweep_override():
            value = override.value()
        elif key in (*LISTS, "study.seeds") and override.is_discrete_sweep():
            items = override.sweep_iterator()
            value = [item.text if isinstance(item, QuotedString) else item for item in items]
        else:
            raise InputError(
                f"{argument} gives several values, which only `ablate train -m` takes. "
                "In a study, make it one of the `factors`."
            )
        values[key] = [value] if key in LISTS and not isinstance(value, list) else value
    return values


def with_quotes(argument: str) -> str:
    """Quote the names and paths that Hydra's grammar would refuse or misread."""
    key, equals, value = argument.partition("=")
    if not equals or key.startswith("-") or "${" in value or re.match(r"\[?['\"]|\{", value):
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
