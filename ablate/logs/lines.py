"""Parsing one printed line into its counters (epoch, step, fold) and its named values."""

import re
from collections.abc import Iterator, Mapping
from functools import lru_cache
from typing import Literal, NamedTuple

from ablate.logs.libraries import keras, meters, mmengine
from ablate.logs.names import HELD_OUT, SPLITS, fold, splits_of

UNCLEAR, RATIO, COMMA = "unclear", "/", ","  # in place of a unit, as for 9850/10000 and 1,234
NUMBER = r"[-+]?(?:(?:\d+\.\d+|\d+\.(?!\.|[^\We])|\.?\d+)(?:e[-+]?\d+)?|(?:nan|inf(?:inity)?)\b)"
HAS_NUMBER = re.compile(r"\d|\b(?:nan|inf|Na[Nn]|NAN|Inf|INF)")
_UNITS = frozenset(("%", "ns", "us", "ms", "s", "sec", "min", "h", "MB", "GB", "MiB", "GiB", "dB"))
_NOISE = re.compile(
    r"(?:\b[A-Z][a-z]{2},? +){1,2}\d\d? \d\d:\d\d:\d\d(?: \d{4})?|\d{4}[-/]\d\d[-/]\d\d[ T]?"
    r"|(?<![.@])\b\d+:\d\d(?::\d\d)?(?:[.,]\d+)?(?: [AP]M)?\b(?=[\s\]<,|]|$)"
    r"|\b(?:INFO|DEBUG|WARNING)\b|(?<![\w./-])[\w./-]+\.py[: ]\d+|\brank ?\d+(?=\])"
)
_WRAPPER = re.compile(
    r"\b(?:tensor|tf\.Tensor|[aA]rray|(?:np|numpy)\.(?:float|int)\d+)\(\[?"
    r"|(?<==)\[(?=[-\d.e]+\])|(?<= )\[(?=-?\d+\.[-\de]*\])"
)
_TQDM = re.compile(
    r"(?:\d+%\|[^|]*\| *(?P<done>[\d.]+\w?)/(?P<total>[\d.]+\w?)|\b\d+it) \[(?P<inside>[^]]*)\]"
)
_COUNTER = re.compile(
    r"""(?<![\w/-])(?<!per\ )(?<!max\ )(?<!last\ )(?P<aside>(?:best|from|at|after|in|for|on)\ )?
    (?: (?P<epoch>epoch) | (?P<batch>batch(?:_idx)?)
      | (?P<fold>fold_?|split|trial|(?<![a-z]\ )run(?=\ \d\d?\b(?!\.\d)))
      | (?P<step>(?:global[_ ])?step|iter(?:ation)?|episode|update|round|^s(?=:\d)
        |(?:total_|num_)timesteps) )
    ['"]?\s*+[:=\#]?\s*+['"[(]?\s*+
    (?P<count>\d{1,3}(?:,\d{3})+(?![\d.])|\d{1,15}+(?:\.\d+)?)(?P<scale>k\b)?(?![\w%])
    (?:\s*(?:/|of)\s*(?P<total>\d+(?:,\d{3})*))?\]?
    | \[\s*(?P<done>\d+)\s*/\s*(?P<of>\d+)[^]]{0,12}\]
    | ^\[?(?P<tree>\d+)[]:](?=\t)  # XGBoost, LightGBM and CatBoost
    | ^\[(?P<first>\d+),\s*(?P<second>\d+)\]""",
    re.IGNORECASE | re.VERBOSE,
)
# A word may end in `(B)`, `'s`, `@ 10`, or the `:0.95` of `mAP@0.5:0.95`.
_WORD = (
    r"(?:top\ \d+(?=\ [^\W\d])|[^\W\d][\w@/.-]{0,80}+)(?:(?<=\.\d):0?\.\d\d(?=[:=\ ]+\d))?"
    r"(?:\ ?\((?:[^\W\d]\w{0,11}|%)\)|'s\b|\ @\ ?\d++(?=[:=]))?"
)
_PAIR = re.compile(
    rf"""(?<![\w@/.])(?P<name>{_WORD}(?:\ (?!(?:nan|inf)\b){_WORD}){{0,7}}+
      (?:\ \.?\d[\d.]*(?=\s*[:=]\s*{NUMBER}))?+)  # as in `AP .75: 0.68`
    (?:['"]?\s*[:=]\s*['"]?|\s+)(?P<number>{NUMBER})
    (?P<rest>(?:,\d+)+(?:\.\d+)?|\ ?/\ ?[\d.]+|\ ?%|[.:-]\d|\ ?(?:min|h)\ \d+\ ?[ms]|\w+
      |\ \d{{3}}\b|\ -+>|\ to\ \d|\ [x*]\ \d\d\^
      |\ (?-i:{"|".join(_UNITS)}|[KMB])(?=\ ?(?:$|[,;|()\t])|\ [\ -]\D|(?<=s)\ [^\W\d]))?
    (?:\s*\((?P<split>{"|".join(SPLITS)})\)|\s*\(\s*(?P<mean>{NUMBER})%?\s*\)
      |,?\ (?P<second>-?\d+\.\d+)(?![\w/:.]))?""",
    re.IGNORECASE | re.VERBOSE,
)
# These make another metric of the name that follows: `class 3 acc`, `Top-5: acc`, `IoU 0.5 AP`.
_QUALIFIER = re.compile(
    r"""(?<![\w/.-])(?P<words>(?:class|label|category)[ _:=\#-]{0,2}\d++
      | top[ _-]?\d++(?=\ ?[:,|\])])
      | IoU[ :=@]{0,3}0?\.\d\d?(?::0?\.\d\d)?(?=\W{1,3}m?A[PR]\b))
    (?:(?P<stop>\ ?[:,|\])]|\ -)\ *|\ +)(?=[^\W\d])(?!(?:nan|inf|is|was)\b)""",
    re.IGNORECASE | re.VERBOSE,
)
_BEST = re.compile(r"(?<![\w/.-])best(?![\w/-]|\.\w)", re.IGNORECASE)
NEW_BEST = re.compile(
    r"(?<!no )(?<!not a )\b(?:new|sav(?:ed|ing)(?: the)?) best\b|\bbest (?:\w+ )?saved\b", re.I
)
# A name begins after the last of these words of a sentence, and ends before a closing one.
_SENTENCE = re.compile(r"^(?:.*_)?(?:with|and|the|final|done|finished|got)_(?=.)|_(?:is|was|of)$")
_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2}(?:(?:,\d{3}){2,}(?:\.\d+)?|,\d{3}\.\d+)")
_SPLIT = re.compile(rf"(?<![\w/.-])({'|'.join(SPLITS)})(?:_?set)?(?![\w/.'-])", re.IGNORECASE)
_HEADING = re.compile(rf"\W{{0,40}}({'|'.join(SPLITS)})(?: set| results| metrics)?[^\w.]*", re.I)
_FREE_WORD = re.compile(r"(?<![\w/.])[^\W\d_]{2,}(?![\w/]|\.\w)")
_VAGUE = re.compile(r"\bround\W*\d|\bcv\b|\bcross.valid", re.IGNORECASE)
_MEASURED = re.compile(r"\d\.\d")
_ZEROS = str.maketrans("123456789\N{MINUS SIGN}", "000000000-")

# What a line says of being the best: `Best: acc 0.9`, `New best! acc 0.9` or `acc 0.9 (new best)`.
Best = Literal["", "best", "new", "remark"]


class Label(NamedTuple):
    """All that a line says about which metric a number is."""

    name: str
    heading: str = ""  # the split that the line named before it, such as `test`
    kind: str = ""  # the line's other words before it, such as `ema-epoch`

    @property
    def short_name(self) -> str:
        return _SENTENCE.sub("", self.name)


class Value(NamedTuple):
    label: Label
    text: str  # of the number
    number: float
    unit: str = ""


class ParsedLine(NamedTuple):
    values: list[Value]
    counts: dict[str, float]  # of those of `epoch`, `step` and `fold` that it gives
    words: str = ""  # its first ones that are neither a name nor a counter
    progress: tuple[float, float] | None = None  # of a bar or an evaluation: done, and of how many
    is_bar: bool = False
    is_meter: bool = False  # whether its values are running means
    totals: Mapping[str, float] = {}  # of the counts, or NaN
    is_vague: bool = False  # whether its step does not say what it counts, as `[1/3]`
    best: Best = ""


def read_line(text: str) -> Iterator[ParsedLine]:
    """Parse a printed line. A progress bar and the text after it are two."""
    if "it" in text and (bar := _TQDM.search(text)):
        inside = bar["inside"].partition(",")[2].partition(",")[2]  # after the time and the rate
        progress = (bool(bar["total"]) and bar["done"] == bar["total"], 1)
        line = _read(f"{text[: bar.start()]} | bar | {inside}")
        yield line._replace(progress=progress, is_bar=True)
        yield _read(text[bar.end() :])
    elif bar := keras.BAR.match(text):
        progress = (keras.is_full(bar, text), 1)
        yield _read(f"keras | {text[bar.end() :]}")._replace(progress=progress, is_bar=True)
    else:
        plain = mmengine.in_plain_words(text)
        line = _read(meters.in_plain_words(plain))
        yield line._replace(is_meter=True) if line.progress and plain != text else line


def heading_of(text: str) -> str:
    """Return the split that a line such as `Validation results:` puts over the next ones, or ""."""
    if not _SPLIT.search(text):
        return ""
    text = _COUNTER.sub(lambda count: count["fold"] or " ", _NOISE.sub(" ", text))
    found = _HEADING.fullmatch(" ".join(text.split()))
    return found[1].lower() if found else ""


def splits_in(text: str) -> set[str]:
    """Return the splits that stand in a line as words of their own."""
    return {*_SPLIT.findall(text.lower())}


def names_in(text: str) -> list[str]:
    """Return the names of the metrics in a printed line."""
    labels = [
        each.label for line in read_line(text) for each in line.values if each.unit != UNCLEAR
    ]
    return list(dict.fromkeys("_".join(filter(None, (x.heading, x.name))) for x in labels))


class Form(NamedTuple):
    """The lines that read as a given one does, but for their counts and values."""

    regex: re.Pattern[str]  # Where a line differs, it takes all the rest, with no group.
    order: list[int]  # of its groups: the counts, and then the values


def form_of(text: str) -> Form | None:
    """Return the form of a line of plain counts and numbers, or None if it is another kind."""
    layout = _layout(text.translate(_ZEROS))
    counts = [count for count, _, factor in layout.counters.values() if factor == 1]
    groups = [*counts, *(number for _, _, _, _, number, _ in layout.values)]
    is_plain = all(text[at].isdecimal() for at in counts) and len(counts) == len(layout.counters)
    if not is_plain or meters.in_plain_words(mmengine.in_plain_words(text)) != text:
        return None
    kept = [total for _, total, _ in layout.counters.values()]
    kept += [at for value in layout.values for at in value[:2]]
    parts = ["[0-9]" if "0" <= char <= "9" else re.escape(char) for char in text]
    for at in kept:
        parts[at] = map(re.escape, text[at])
    for at in groups:
        number = re.sub(r"(?<=\\\.)(?:\[0-9\])+$", "[0-9]+", "".join(parts[at]))
        parts[at] = [f"({number})", *[""] * (at.stop - at.start - 1)]
    order = [sum(other.start < at.start for other in groups) for at in groups]
    return Form(re.compile("".join(parts) + "\n|(?s:.+)"), order)


class _Layout(NamedTuple):
    """Where the counters and values stand in lines that differ only in their digits."""

    counters: dict[str, tuple[slice, slice, int]]  # the count, its total, and a factor
    # The qualifier, the name, the heading, the kind, the number and what follows it.
    values: list[tuple[slice, slice, str, str, slice, slice]]
    words: str
    is_meter: bool
    is_vague: bool
    best: Best


def _read(text: str) -> ParsedLine:
    lay_out = _layout if len(text) < 1000 else _layout.__wrapped__
    counters, places, words, is_meter, is_vague, best = lay_out(text.translate(_ZEROS))
    counts, totals, progress = {}, {}, None
    for counter, (count, total, factor) in counters.items():
        number, end = (float(text[at].replace(",", "") or "nan") for at in (count, total))
        if counter == "progress":
            progress = number, end
        elif counter != "step" or (number * factor).is_integer():
            counts[counter], totals[counter] = number * factor, end
    values = [
        Value(
            label_of(text[name], heading, kind, text[qualifier]),
            *read_number(text[number], text[rest]),
        )
        for qualifier, name, heading, kind, number, rest in places
    ]
    return ParsedLine(values, counts, words, progress, False, is_meter, totals, is_vague, best)


@lru_cache(maxsize=1024)
def _layout(text: str) -> _Layout:
    text = _NOISE.sub(lambda noise: "|" * len(noise[0]), text)
    text = _WRAPPER.sub(lambda wrapper: " " * len(wrapper[0]), text)
    is_vague = bool(_VAGUE.search(text)) or any(each["done"] for each in _COUNTER.finditer(text))
    counters, has_batches, text = _counters(text)
    values, heading, end, is_meter = [], "", 0, False
    words: list[str] = []
    qualifiers = [each for each in _QUALIFIER.finditer(text) if _PAIR.match(text, each.end())]
    for each in qualifiers:
        text = text[: each.start()] + "|".ljust(len(each[0])) + text[each.end() :]
    pairs = list(_PAIR.finditer(text))
    for pair in pairs:
        named = _qualifier(pair, qualifiers), slice(*pair.span("name"))
        is_split = pair["name"].lower() in SPLITS  # `Test: 0.9` heads nothing.
        if splits := _SPLIT.findall(text, end, pair.start() if is_split else pair.end("name")):
            heading = splits[-1].lower()
        heading = (pair["split"] or heading).lower()
        words += _free_words(text[end : pair.start()])
        end = pair.end()
        number, rest, mean = (slice(*pair.span(at)) for at in ("number", "rest", "mean"))
        kind = "-".join([*words[:3], *(each for each in counters if each != "fold")])
        if pair["mean"] and not (pair["rest"] or "").strip().startswith("/"):
            if has_batches:
                is_meter, number = True, mean
            else:
                values.append((*named, heading, f"brackets-{kind}".strip("-"), mean, slice(0)))
        values.append((*named, heading, kind, number, rest))
        if pair["second"]:
            second = slice(*pair.span("second"))
            values.append((*named, heading, f"second-{kind}", second, slice(0)))
    words += [] if values else _free_words(text)
    return _Layout(counters, values, "-".join(words[:3]), is_meter, is_vague, _best(text, pairs))


def _qualifier(pair: re.Match[str], qualifiers: list[re.Match[str]]) -> slice:
    """Return where a name's qualifier stands. One like `class 3:` heads all one-word names."""
    last = next((each for each in reversed(qualifiers) if each.end() <= pair.start()), None)
    if last and (last.end() == pair.start() or (last["stop"] and pair["name"].isalnum())):
        return slice(*last.span("words"))
    return slice(0)


def _best(text: str, pairs: list[re.Match[str]]) -> Best:
    if not pairs or not _BEST.search(text):
        return ""
    first, *others = (fold(pair["name"]) for pair in pairs)
    # `best acc 0.9, acc 0.8` gives the present value too.
    has_present = any(n.endswith(first.replace("best", "")) for n in others)
    leads = _BEST.search(text, 0, pairs[0].end("name")) and not has_present and first != "best"
    if NEW_BEST.search(text):
        return "new" if leads else "remark"
    is_last_word = fold(text[pairs[-1].end() :]) == "best"
    return "best" if leads else "remark" if is_last_word else ""


def _free_words(text: str) -> list[str]:
    return [word for word in _FREE_WORD.findall(text.lower()) if word not in SPLITS]


def _counters(text: str) -> tuple[dict[str, tuple[slice, slice, int]], bool, str]:
    """Return where a line's counters stand, whether one counts batches, and the line without."""
    counters: dict[str, tuple[slice, slice, int]] = {}
    pieces, end, has_batches, has_value, is_held_out = [], 0, False, False, False
    for found in _COUNTER.finditer(text):
        before, end = text[end : found.start()], found.end()
        splits = _SPLIT.findall(before)
        is_held_out = splits[-1].lower() in HELD_OUT if splits else is_held_out
        has_value = has_value or bool(_MEASURED.search(before))
        count, total = ("done", "of") if found["done"] else ("count", "total")
        where = slice(*found.span(count)), slice(*found.span(total)), 1000 if found["scale"] else 1
        aside = (found["aside"] or "").strip().lower()
        if found["first"]:
            counters["epoch"] = slice(*found.span("first")), slice(0), 1
            counters["step"] = slice(*found.span("second")), slice(0), 1
        elif found["tree"]:
            counters["step"] = slice(*found.span("tree")), slice(0), 1
        elif found["done"] or found["batch"]:
            has_batches = True
            counters.setdefault("progress" if is_held_out and not has_value else "step", where)
        elif not (aside and has_value):  # as in `acc 0.8, best at epoch 3`
            counters.setdefault(next(k for k in ("epoch", "step", "fold") if found[k]), where)
        # `val acc at epoch 3: 0.9` names its number, and `best epoch 3` tells of the past.
        stand_in = f"{aside} |" if aside in ("best", "from") else "" if aside else " |"
        pieces += [before, stand_in.ljust(len(found[0]))]
    return counters, has_batches, "".join([*pieces, text[end:]])


@lru_cache(maxsize=4096)
def label_of(words: str, heading: str = "", kind: str = "", qualifier: str = "") -> Label:
    """Return a number's label, with its name in snake case. A name may say its split itself."""
    name = words.lower().replace(" ", "_").rstrip(".-")
    if qualifier:
        name = re.sub("[ :=#]+", "_", f"{qualifier.lower()} {_SENTENCE.sub('', name)}")
    return Label(name, "" if splits_of(name) else heading, kind)


def read_number(digits: str, rest: str = "") -> tuple[str, float, str]:
    """Parse `digits` and a suffix such as `%`, `ms` or `/100`. Return the text, value and unit."""
    digits, rest = digits.replace("\N{MINUS SIGN}", "-"), rest.strip()
    if not rest or rest in _UNITS:
        return digits, float(digits), rest
    if _THOUSANDS.fullmatch(digits + rest):
        return digits + rest, float((digits + rest).replace(",", "")), ""
    if digits.lstrip("+-").isdecimal() and rest[0] == "," and rest[1:].isdecimal():
        return digits + rest, float(f"{digits}.{rest[1:]}"), COMMA
    total = rest.removeprefix("/").strip()
    is_ratio = rest[0] == "/" and digits.isdecimal() and total.isdecimal()
    if is_ratio and float(total) >= max(float(digits), 1):
        return "", float(digits) / float(total), RATIO
    return "", float("nan"), UNCLEAR


def read_cell(text: str) -> tuple[str, float, str]:
    """Parse text that holds just a number, such as a table's cell or a pattern's group."""
    found = re.fullmatch(f"({NUMBER})(.*)", text.strip(), re.IGNORECASE | re.DOTALL)
    return read_number(*found.groups()) if found else ("", float("nan"), UNCLEAR)
