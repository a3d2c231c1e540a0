"""Values that remember how they were typed, so that a script gets `1e-3` and `no` as written."""

import math
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any, Self

SECTIONS = ("args", "resume_args", "env")  # whose values reach a script as text
_VARIED = ("switches", "factors", "tune")  # where a list under a bare name is for `args`
_DECIMAL = re.compile(r"[-+]?(\d*|\d{1,3}(_\d{3})+)(\.\d*)?([eE][-+]?\d+)?")
_LIKE_A_VERSION = re.compile(r"\d+\.\d+0")
_YES = ("true", "yes", "on")


class Typed:
    """A value that Python would write otherwise than its user did."""

    text: str

    def spelt(self, text: str) -> Self:
        self.text = text
        return self


class TypedInt(int, Typed):
    """Such as 50_000."""


class TypedFloat(float, Typed):
    """Such as 1e-3 or 0.10."""


class Word(str, Typed):
    """Such as `no`, which YAML reads as false, and a script may take as a word."""


def typed(value: Any, text: str) -> Any:
    """Return what a parser read as `value` from `text`, as a script should get it.

    What only looks like a number, such as 0011, 8:1:1 or 2_2_6, stays text.
    """
    if isinstance(value, bool):
        return value if text in ("true", "false") else Word(text).spelt(text)
    if not isinstance(value, int | float) or text == str(value):
        return value
    if re.fullmatch(r"[-+]?\.(inf|nan)", text.lower()):  # No script reads YAML's spelling.
        return value
    with suppress(ValueError):
        number = float(text) if _DECIMAL.fullmatch(text) else int(text.replace("_", " "), 0)
        if math.isfinite(number) and number == value:
            return (TypedInt if isinstance(value, int) else TypedFloat)(value).spelt(text)
    return text


def with_spelling(value: Any, texts: Any, path: tuple[str, ...] = ()) -> Any:
    """Return nested settings with those for a script as typed. `texts` has each one's text."""
    if isinstance(value, dict | list):
        if type(texts) is not type(value) or len(texts) != len(value):
            return value
        if isinstance(value, list):
            pairs = zip(value, texts, strict=True)
            return [with_spelling(item, text, (*path, "[]")) for item, text in pairs]
        return {
            key: with_spelling(item, text, (*path, *str(key).split(".")))
            for (key, item), text in zip(value.items(), dict(texts).values(), strict=True)
        }
    is_level = len(path) > 2 and path[0] in _VARIED and path[2] == "[]"
    if not isinstance(texts, str) or not (is_level or set(SECTIONS).intersection(path[:-1])):
        return value
    is_boolean = texts.lower() in ("true", "false") and "env" not in path
    return value if is_boolean else typed(value, texts)


def with_versions_apart(study: Any) -> Any:
    """Return a study in which 1.10 is text if the same setting is 1.1 elsewhere."""
    spellings: dict[tuple[str, float], set[str]] = defaultdict(set)
    for name, value in _leaves(study):
        if isinstance(value, float):
            spellings[name, value].add(getattr(value, "text", ""))

    def apart(value: Any, name: str) -> Any:
        if isinstance(value, dict):
            return {key: apart(item, str(key).rpartition(".")[2]) for key, item in value.items()}
        if isinstance(value, list):
            return [apart(item, name) for item in value]
        is_version = isinstance(value, TypedFloat) and _LIKE_A_VERSION.fullmatch(value.text)
        return value.text if is_version and len(spellings[name, value]) > 1 else value

    return apart(study, "")


def _leaves(value: Any, name: str = "") -> Iterator[tuple[str, Any]]:
    if isinstance(value, dict):
        for key, item in value.items():
            yield from _leaves(item, str(key).rpartition(".")[2])
    elif isinstance(value, list):
        for item in value:
            yield from _leaves(item, name)
    else:
        yield name, value


def meaning(value: Any) -> Any:
    """Return nested settings with plain numbers and booleans, as a run's id has them."""
    if isinstance(value, dict):
        return {key: meaning(item) for key, item in value.items()}
    if isinstance(value, list):
        return [meaning(item) for item in value]
    if isinstance(value, Word):
        return value.lower() in _YES
    return value.real if isinstance(value, TypedInt | TypedFloat) else value


def spellings(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Return the text of each argument and variable that has one, by keys such as `args.lr`."""

    def text(value: Any) -> Any:
        return value.text if isinstance(value, Typed) else meaning(value)

    return {
        f"{section}.{name}": list(map(text, value)) if isinstance(value, list) else text(value)
        for section in SECTIONS
        if isinstance(settings.get(section), dict)
        for name, value in settings[section].items()
        if any(isinstance(each, Typed) for each in (value if isinstance(value, list) else [value]))
    }
