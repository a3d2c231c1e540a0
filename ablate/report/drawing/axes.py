"""Axes with round ticks: of steps, of a metric's values, and of named rows."""

import math
import re
from collections.abc import Mapping

import numpy as np
from matplotlib.ticker import MaxNLocator
from numpy.typing import ArrayLike

from ablate.analysis.results.tables import Floats
from ablate.report.figures.chart import Axis


def round_ticks(low: float, high: float, most: int = 5, *, whole: bool = False) -> dict[float, str]:
    steps = [1, 2, 5, 10] if whole else [1, 2, 2.5, 5, 10]
    found = MaxNLocator(most, steps=steps, integer=whole).tick_values(low, high)
    places = [float(f"{place:.12g}") for place in found if low <= place <= high]
    places = [0.0 if abs(place) < 1e-9 * (high - low) else place for place in places]
    digits = next(n for n in range(6, 18) if len({f"{p:.{n}g}" for p in places}) == len(places))
    return {place: f"{place:.{digits}g}" for place in places}


def value_axis(low: float, high: float, label: str = "", *, whole: bool = False) -> Axis:
    margin = 0.06 * ((high - low) or abs(high) or 1)
    start, end = low - margin, high + margin
    return Axis(start, end, round_ticks(start, end, whole=whole), label)


def step_axis(first: int, last: int, label: str) -> Axis:
    margin = 0.025 * max(1, last - first)
    places = round_ticks(first, max(last, first + 1), whole=True)
    ticks = {place: _abbreviated(place) for place in places if place <= last}
    return Axis(first - margin, last + margin, ticks, label)


def _abbreviated(steps: float) -> str:
    power = min(4, int(math.log10(max(1.0, steps))) // 3)
    return f"{steps / 1000**power:g}{['', 'k', 'M', 'G', 'T'][power]}"


def scaled(axis: Axis, factor: int) -> Axis:
    """Label the ticks in another unit, such as a share in percent."""
    if factor == 1:
        return axis

    def times(number: re.Match[str]) -> str:
        return f"{float(number[0]) * factor:.12g}"

    ticks = {place: re.sub(r"\d[\d.e+-]*", times, text) for place, text in axis.ticks.items()}
    return axis._replace(ticks=ticks)


def row_axis(rows: Mapping[float, str]) -> Axis:
    """Rows count downwards from 0."""
    return Axis(max(rows) + 0.7, -0.7, dict(rows))


class Scale:
    """An axis that has a place for every value. On a log scale, zeros sit on a line of their own
    below the rest, or values under `floor` on that floor; infinities sit on a line above."""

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
        data = np.asarray(values, dtype=float)
        if self.log:
            with np.errstate(divide="ignore"):
                data = np.log10(np.maximum(data, 0))
        return np.asarray(np.clip(data, self.bottom, self.top))

    def axis(self, label: str = "") -> Axis:
        plain = value_axis(self.bottom, self.top, label)
        return plain._replace(ticks=self.ticks) if self.log else plain


def _power_of_ten(power: int) -> str:
    return f"{10.0**power:g}" if abs(power) <= 3 else f"1e{power}"
