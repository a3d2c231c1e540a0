"""Parsing one printed line into its counters (epoch, step, batch) and its metric values."""

import re
from collections.abc import Iterator
from functools import lru_cache
from typing import Literal, NamedTuple

from ablate.logs.curves import SPLITS

# "ratio" is a count over a total, such as 9850/10000. "unclear" is never used as a value.
Form = Literal["plain", "percent", "ratio", "unclear"]

_NUMBER = r"[-+]?(?:(?:\d+\.\d+|\d+\.(?![.\w])|\.?\d+)(?:e[-+]?\d+)?|(?:nan|inf(?:inity)?)\b)"
HAS_NUMBER = re.compile(r"\d|\b(?:nan|inf|Na[Nn]|NAN|Inf|INF)")
_ESCAPES = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]|\x08")
_NOISE = re.compile(
    r"\d{4}-\d\d-\d\d[ T]?|\b\d+:\d\d(?::\d\d)?(?:[.,]\d+)?\b(?<![.]\d)(?=[\s\]<,|]|$)"
    r"|\b(?:INFO|DEBUG|WARNING)\b|(?<![\w./-])[\w./-]+\.py:\d+"
)
_WRAPPER = re.compile(r"\b(?:tensor|tf\.Tensor|[aA]rray|(?:np|numpy)\.(?:float|int)\d+)\(\[?")
_TQDM = re.compile(r"\d+%\|[^|]*\| *(?P<done>[\d.]+\w?)/(?P<total>[\d.]+\w?) \[(?P<inside>[^]]*)\]")
_KERAS = re.compile(r"\s*(?P<done>\d+)/(?P<total>\d+) (?:\[[=>.]+\]|━+|- \d+m?s)")
_COUNTER = re.compile(
    r"""(?<![\w/-])(?<!per\ )(?<!best\ )(?<!at\ )(?<!from\ )(?<!max\ )(?<!last\ )
    (?: (?P<epoch>epoch) | (?P<step>(?:global[_ ])?step|iter(?:ation)?|episode|update|round)
      | (?P<batch>batch(?:_idx)?) )
    ['"]?\s*[:=\#]?\s*['"[(]?\s*
    (?P<count>\d{1,3}(?:,\d{3})+(?![\d.])|\d+(?:\.\d+)?)(?P<scale>k\b)?(?![\w%])
    (?:\s*(?:/|of)\s*\d[\d,]*)?\]?
    (?:\s*\[\s*(?P<within>\d+)\s*/\s*\d+[^]]*\])?""",
    re.IGNORECASE | re.VERBOSE,
)
_WORD = r"[^\W\d][\w@/.-]{0,80}+(?:\([\w%]{1,12}\))?"
_PAIR = re.compile(
    rf"""(?<![\w@/.])(?P<name>{_WORD}(?:\ (?!(?:nan|inf)\b){_WORD}){{0,5}}+)
    (?:['"]?\s*[:=]\s*['"]?|\s+)(?P<number>{_NUMBER})
    (?P<rest>(?:,\d+)+(?:\.\d+)?|\ ?/\ ?[\d.]+|\ ?%|[.:-]\d|\w+|\ \d{{3}}\b|\ ->|\ to\ \d)?""",
    re.IGNORECASE | re.VERBOSE,
)
_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2}(?:(?:,\d{3}){2,}(?:\.\d+)?|,\d{3}\.\d+)")
_SPLIT = re.compile(rf"(?<![\w/.-])({'|'.join(SPLITS)})(?![\w/.-])", re.IGNORECASE)
_ZEROS = str.maketrans("123456789", "0" * 9)


class ParsedLine(NamedTuple):
    values: list[tuple[str, float, Form]]  # each with its name
    epoch: float | None = None
    step: float | None = None
    is_batch: bool = False  # whether `step` counts only within the epoch
    is_bar: bool = False


def without_colours(text: str) -> str:
    return _ESCAPES.sub("", text) if "\x1b" in text or "\x08" in text else text


def read_line(text: str) -> Iterator[ParsedLine]:
    """Parse a printed line's step, epoch and metrics. An unfinished progress bar has no metrics."""
    if "%|" in text and (bar := _TQDM.search(text)):
        inside = bar["inside"].partition(",")[2].partition(",")[2]  # after the time and the rate
        line = _read(f"{text[: bar.start()]} | {inside}")
        is_full = bar["done"] == bar["total"]
        yield line._replace(values=line.values if is_full else [], is_bar=True)
        yield _read(text[bar.end() :])
    elif bar := _KERAS.match(text):
        if bar["done"] == bar["total"]:
            yield _read(text[bar.end() :])._replace(is_bar=True)
    else:
        yield _read(text)


class _LineLayout(NamedTuple):
    """The character positions of the step, epoch and metric values in a printed line."""

    counters: dict[str, tuple[slice, int]]  # by kind: the count, and what to multiply it by
    values: list[tuple[slice, str, slice, slice]]  # the name, its split, the number, what follows


def _read(text: str) -> ParsedLine:
    """Parse a printed line's step, epoch and metrics, reusing the layout of similar lines."""
    text = text.replace("\N{MINUS SIGN}", "-")
    counters, places = _layout(text.translate(_ZEROS))
    counts = {kind: float(text[at].replace(",", "")) * by for kind, (at, by) in counters.items()}
    values: list[tuple[str, float, Form]] = [
        (_name(text[name], split), *read_number(text[number], tail))
        if (tail := text[rest])
        else (_name(text[name], split), float(text[number]), "plain")
        for name, split, number, rest in places
    ]
    is_batch = "batch" in counts and "step" not in counts
    return ParsedLine(
        values, counts.get("epoch"), counts.get("step", counts.get("batch")), is_batch
    )


@lru_cache(maxsize=1024)
def _layout(text: str) -> _LineLayout:
    """Return the character positions of the step, epoch and metric values in `text`."""
    text = _NOISE.sub(lambda noise: "|" * len(noise[0]), text)
    text = _WRAPPER.sub(lambda wrapper: " " * len(wrapper[0]), text)
    layout = _LineLayout({}, [])

    def take(counter: re.Match[str]) -> str:
        kind = next(kind for kind in ("epoch", "step", "batch") if counter[kind])
        scale = 1000 if counter["scale"] else 1
        layout.counters.setdefault(kind, (slice(*counter.span("count")), scale))
        if counter["within"]:
            layout.counters.setdefault("batch", (slice(*counter.span("within")), 1))
        return f" {'|' * (len(counter[0]) - 2)} "

    text = _COUNTER.sub(take, text)
    split, end = "", 0
    for pair in _PAIR.finditer(text):
        if splits := _SPLIT.findall(text, end, pair.end("name")):
            split = splits[-1].lower()
        end = pair.end()
        name, number, rest = (slice(*pair.span(part)) for part in ("name", "number", "rest"))
        layout.values.append((name, split, number, rest))
    return layout


@lru_cache(maxsize=4096)
def _name(words: str, split: str) -> str:
    """Return a metric's name in snake case, after its data split: `Acc`, `val` give `val_acc`."""
    name = words.lower().replace(" ", "_").rstrip(".-")
    return f"{split}_{name}" if split and SPLITS.isdisjoint(re.split(r"[_/.-]", name)) else name


def read_number(digits: str, rest: str = "") -> tuple[float, Form]:
    """Parse `digits` and a suffix such as `%` or `/100`. Return the value and its notation."""
    rest = rest.strip()
    if not rest or rest == "%":
        return float(digits), "percent" if rest else "plain"
    if _THOUSANDS.fullmatch(digits + rest):
        return float((digits + rest).replace(",", "")), "plain"
    total = rest.removeprefix("/").strip()
    is_ratio = rest[0] == "/" and digits.isdecimal() and total.isdecimal()
    if is_ratio and float(total) >= max(float(digits), 1):
        return float(digits) / float(total), "ratio"
    return float("nan"), "unclear"


def read_captured(text: str) -> tuple[float, Form]:
    """Parse text that the user's regex captured. Return the value (or NaN) and its notation."""
    found = re.fullmatch(f"({_NUMBER})(.*)", text.strip(), re.IGNORECASE | re.DOTALL)
    return read_number(*found.groups()) if found else (float("nan"), "unclear")


def names_in(text: str) -> list[str]:
    """Return the names of the metrics in a printed line."""
    return [name for line in read_line(text) for name, _, form in line.values if form != "unclear"]
