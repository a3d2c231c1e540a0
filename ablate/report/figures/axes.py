"""What all figures share: axes with round ticks, and a colour and marker for each variant."""

import math
import re
from collections.abc import Iterable, Mapping
from itertools import cycle
from typing import Any, NamedTuple
from urllib.parse import quote

import numpy as np
from matplotlib.ticker import MaxNLocator
from numpy.typing import ArrayLike

from ablate.analysis.results.tables import Floats, RunKey
from ablate.config.plan import Plan
from ablate.report.document import run_anchor
from ablate.report.wording import names

INK, MUTED, GRID, PAPER = "#1c2330", "#5b6472", "#e4e7ec", "#ffffff"
# Petroff's ten colours for colour-blind readers (arXiv:2107.02270), with the greys last, and two
# more for a design of ten switches.
COLOURS = [
    *("#3f90da", "#ffa90e", "#bd1f01", "#832db6", "#92dadd", "#a96b59"),
    *("#e76300", "#b9ac70", "#94a4a2", "#717581", "#009e73", "#cc79a7"),
]
# The page's name for each colour, which its dark scheme redefines.
PAGE_COLOURS = {INK: "ink", MUTED: "muted", GRID: "rule", PAPER: "paper"}
PAGE_COLOURS |= {colour: f"c{place}" for place, colour in enumerate(COLOURS)}
MARKERS = "os^vDP<>XhHp*"  # one more than the colours, so that no pairing repeats soon
DASHED, DOTTED = (0, (4, 2)), (0, (1, 2))
MOST_LINES = len(COLOURS)  # in one panel


class Appearance(NamedTuple):
    """The colour, marker and line style of one variant, the same in every figure."""

    colour: str
    marker: str
    linestyle: Any = "-"
    is_hollow: bool = False

    @property
    def line(self) -> dict[str, Any]:
        """The arguments of `Axes.plot` for a line with markers."""
        fill = {"markerfacecolor": PAPER} if self.is_hollow else {"markeredgewidth": 0}
        return {"color": self.colour, "marker": self.marker, "linestyle": self.linestyle} | fill

    @property
    def dots(self) -> dict[str, Any]:
        """The arguments of `Axes.plot` for the markers alone."""
        return self.line | {"linestyle": "none"}


def looks(plan: Plan) -> dict[str, Appearance]:
    """Return each variant's colour, marker and line style. Those drawn together all differ."""
    kept = names.featured(plan, (variant.name for variant in plan.variants), MOST_LINES)
    variants = sorted(plan.variants, key=lambda variant: variant.name not in kept)
    return {
        variant.name: Appearance(colour, marker, DASHED if variant.role == "baseline" else "-")
        for variant, colour, marker in zip(variants, cycle(COLOURS), cycle(MARKERS))
    }


def only_some(drawn: int, variants: int) -> str:
    """Return a caption sentence that says how many variants are drawn, or "" if all are."""
    if drawn >= variants:
        return ""
    return f"Of {variants:,} variants, {drawn} are drawn, chosen by the design and not by results."


def tooltip(name: str) -> str:
    """Return a Matplotlib `gid` that gives an artist the tooltip `name` in the HTML report."""
    return f"name:{quote(name)}"


def links(runs: Iterable[RunKey]) -> list[str]:
    """Return Matplotlib `urls` that link each run's line or dot to its entry in the HTML report."""
    return [f"#{run_anchor(run)}" for run in runs]


class Axis(NamedTuple):
    """An axis's limits, ticks and label. `start` is at the left or the bottom."""

    start: float
    end: float
    ticks: dict[float, str]
    label: str = ""

    @property
    def has_rows(self) -> bool:
        """Whether this is an axis of named rows, which count downwards, and not of values."""
        return self.start > self.end

    def share(self, value: float) -> float:
        """Return how far along the axis a value lies, from 0 to 1."""
        return (value - self.start) / (self.end - self.start)

    def spaced_ticks(self, characters: float) -> dict[float, str]:
        """Thin out the ticks so that their labels do not overlap on an axis `characters` wide."""
        places = sorted(self.ticks)
        if len(places) < 2:
            return self.ticks
        gap = characters * float(np.diff(places).min()) / (self.end - self.start)
        stride = math.ceil((1 + max(map(len, self.ticks.values()))) / gap)
        origin = places.index(0) if 0 in places else 0
        kept = places[origin % stride :: stride]
        if len(kept) < 2:  # One tick gives no scale.
            kept = [places[0], places[-1]]
        return {place: self.ticks[place] for place in kept}


def round_ticks(low: float, high: float, most: int = 5, *, whole: bool = False) -> dict[float, str]:
    """Return round numbers from `low` to `high`, each with a label that tells it from the rest."""
    steps = [1, 2, 5, 10] if whole else [1, 2, 2.5, 5, 10]
    found = MaxNLocator(most, steps=steps, integer=whole).tick_values(low, high)
    places = [float(f"{place:.12g}") for place in found if low <= place <= high]
    places = [0.0 if abs(place) < 1e-9 * (high - low) else place for place in places]
    digits = next(n for n in range(6, 13) if len({f"{p:.{n}g}" for p in places}) == len(places))
    return {place: f"{place:.{digits}g}" for place in places}


def value_axis(low: float, high: float, label: str = "", *, whole: bool = False) -> Axis:
    """Return a linear axis with a margin around the values."""
    are_alike = math.isclose(low, high, rel_tol=1e-10)  # Ticks could not tell them apart.
    margin = 0.06 * ((abs(high) or 1) if are_alike else high - low)
    start, end = low - margin, high + margin
    return Axis(start, end, round_ticks(start, end, whole=whole), label)


def step_axis(first: int, last: float, label: str, *, whole: bool = True) -> Axis:
    """Return an axis of training steps, or of another cost, with ticks such as 5k."""
    length = max(1, last - first) if whole else last - first
    margin, places = 0.025 * length, round_ticks(first, first + length, whole=whole)
    ticks = {place: _abbreviated(place) for place in places if place <= last}
    return Axis(first - margin, last + margin, ticks, label)


def _abbreviated(steps: float) -> str:
    if (power := int(math.log10(max(1.0, steps))) // 3) > 4:
        return f"{steps:g}".replace("+", "")
    return f"{steps / 1000**power:g}{['', 'k', 'M', 'G', 'T'][power]}"


def scaled(axis: Axis, factor: int) -> Axis:
    """Return the axis with its tick labels multiplied by `factor`, such as 100 for percent."""
    if factor == 1:
        return axis

    def times(number: re.Match[str]) -> str:
        return f"{float(number[0]) * factor:.12g}"

    ticks = {place: re.sub(r"\d[\d.e+-]*", times, text) for place, text in axis.ticks.items()}
    return axis._replace(ticks=ticks)


def row_axis(rows: Mapping[float, str]) -> Axis:
    """Return an axis of named rows, which count downwards from 0."""
    return Axis(max(rows) + 0.7, -0.7, dict(rows))


class AxisScale:
    """A linear or log scale, which maps data values to coordinates on an axis.

    A log scale draws zeros at an extra tick below the rest and infinities at one above. Values
    under `floor`, if it is given, are drawn at `floor`.
    """

    def __init__(self, values: ArrayLike, log: bool, floor: float | None = None) -> None:
        data = np.asarray(values, dtype=float)
        usable = data[np.isfinite(data) & ((data > 0) | (not log))]
        self.log, self.ticks = log, dict[float, str]()
        if not log:
            low, high = (usable.min(), usable.max()) if len(usable) else (0.0, 1.0)
            self.bottom, self.top = float(low), float(high)
            return
        powers = np.log10(usable) if len(usable) else np.zeros(1)
        if floor is not None and not (data < floor).any():
            floor = None
        low = math.floor(powers.min() if floor is None else math.log10(floor))
        high = max(math.ceil(powers.max()), low + 1)
        self.ticks = {p: _power_of_ten(int(p)) for p in round_ticks(low, high, whole=True)}
        self.bottom, self.top = low, high
        if floor is not None:
            self.ticks[low] = f"≤{_power_of_ten(low)}"
        elif (data <= 0).any():
            self.bottom = low - 0.15 * (high - low)
            self.ticks[self.bottom] = "≤0" if (data < 0).any() else "0"
        elif sum(place > powers.min() for place in self.ticks) > 1:
            self.bottom = float(powers.min())
            self.ticks = {p: text for p, text in self.ticks.items() if p >= self.bottom}
        if np.isposinf(data).any():
            self.top = high + 0.15 * (high - low)
            self.ticks[self.top] = "∞"

    def place(self, values: ArrayLike) -> Floats:
        """Return the coordinates at which the values are drawn."""
        data = np.asarray(values, dtype=float)
        if self.log:
            with np.errstate(divide="ignore"):
                data = np.log10(np.maximum(data, 0))
        return np.asarray(np.clip(data, self.bottom, self.top))

    def axis(self, label: str = "") -> Axis:
        """Return the axis that shows this scale."""
        plain = value_axis(self.bottom, self.top, label)
        return plain._replace(ticks=self.ticks) if self.log else plain


def _power_of_ten(power: int) -> str:
    return f"{10.0**power:g}" if abs(power) <= 3 else f"1e{power}"
