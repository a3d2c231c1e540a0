"""A figure as plain data. `svg` lays it out for a screen of any width, and `sheet` for print."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from ablate.analysis.results.tables import CellKey, Floats

INK, MUTED, GRID, PAPER = "#1c2330", "#5b6472", "#e4e7ec", "#ffffff"
DASHED, DOTTED = (4.0, 2.0), (1.0, 2.0)


class Axis(NamedTuple):
    """`start` is at the left or the bottom, and may be the greater end."""

    start: float
    end: float
    ticks: dict[float, str]
    label: str = ""

    def share(self, values: ArrayLike) -> Floats:
        """Return how far along the axis each value lies, from 0 to 1."""
        return np.asarray(np.subtract(values, self.start) / (self.end - self.start))

    def spaced_ticks(self, characters: float) -> dict[float, str]:
        """Return as many of the ticks as fit side by side in a length of `characters`."""
        places = sorted(self.ticks)
        if len(places) < 2:
            return self.ticks
        gap = characters * float(np.abs(np.diff(self.share(places))).min())
        stride = math.ceil((1 + max(map(len, self.ticks.values()))) / gap)
        origin = places.index(0) if 0 in places else 0
        kept = places[origin % stride :: stride]
        if len(kept) < 2:  # One tick gives no scale.
            kept = [places[0], places[-1]]
        return {place: self.ticks[place] for place in kept}


class Line(NamedTuple):
    x: ArrayLike
    y: ArrayLike
    colour: str = INK
    width: float = 1.4  # in points
    dashes: tuple[float, ...] = ()
    opacity: float = 1.0
    name: str = ""  # what a reader is told who points at it
    run: CellKey | None = None


class Dots(NamedTuple):
    x: ArrayLike
    y: ArrayLike
    colour: str = INK
    marker: str = "o"  # as Matplotlib names them
    size: float = 4.5  # in points
    is_hollow: bool = False
    opacity: float = 1.0
    name: str = ""
    runs: tuple[CellKey, ...] = ()  # one for each dot


class Band(NamedTuple):
    x: ArrayLike
    low: ArrayLike
    high: ArrayLike
    colour: str


class Remark(NamedTuple):
    """Words across the middle of a panel, in place of a mark."""

    y: float
    text: str


Mark = Line | Dots | Band | Remark


class Panel(NamedTuple):
    title: list[str]  # its lines
    x: Axis
    y: Axis
    marks: list[Mark]


class Look(NamedTuple):
    colour: str
    marker: str
    dashes: tuple[float, ...] = ()
    is_hollow: bool = False


class Chart(NamedTuple):
    panels: list[Panel]
    columns: int  # where there is room; many panels take more
    height: float  # of a panel in inches, likewise
    legend: tuple[tuple[str, Look], ...] = ()
    heading: str = ""  # printed above the panels; the page has the caption for that
    has_rows: bool = False  # the y axis names rows, and measures nothing

    @property
    def shares_y(self) -> bool:
        """Whether the first panel of each row can label the y axis for the rest."""
        return all(panel.y == self.panels[0].y for panel in self.panels)


def outline(band: Band) -> tuple[Floats, Floats]:
    x = np.asarray(band.x, dtype=float)
    return np.concatenate([x, x[::-1]]), np.concatenate([band.low, np.asarray(band.high)[::-1]])


def shares(panel: Panel, x: ArrayLike, y: ArrayLike) -> Floats:
    """Return a row for each point: how far right and up the panel it lies."""
    return np.column_stack([panel.x.share(x), panel.y.share(y)])
