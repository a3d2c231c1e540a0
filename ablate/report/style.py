"""What the figures share: a look, a colour for each variant, and panels laid out in inches.

Matplotlib's own layout engines draw a figure several times over, which would double the time
that a report takes.
"""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from io import BytesIO
from itertools import cycle
from typing import Any, NamedTuple

import matplotlib as mpl
import numpy as np
import seaborn as sns
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter, MaxNLocator
from numpy.typing import ArrayLike

from ablate.report.document import Picture, one_line
from ablate.results.tables import Floats
from ablate.spec.plan import Plan

WIDTH = 9.0
CHARACTER = 0.072  # the width of a label's average character
DPI = 170
INK, MUTED, GRID = "#1c2330", "#5b6472", "#e4e7ec"
# Petroff's ten colours for colour-blind readers (arXiv:2107.02270), with the greys last.
COLOURS = [
    *("#3f90da", "#ffa90e", "#bd1f01", "#832db6", "#92dadd"),
    *("#a96b59", "#e76300", "#b9ac70", "#94a4a2", "#717581"),
]
MARKERS = "os^vDP<>XhH"  # one more than the colours, so that no pairing repeats soon


class Look(NamedTuple):
    colour: str
    marker: str
    line: str

    def style(self) -> dict[str, Any]:
        return {"color": self.colour, "marker": self.marker, "linestyle": self.line}


def looks(plan: Plan) -> dict[str, Look]:
    return {
        variant.name: Look(colour, marker, "--" if variant.role == "baseline" else "-")
        for variant, colour, marker in zip(plan.variants, cycle(COLOURS), cycle(MARKERS))
    }


@contextmanager
def house_style() -> Iterator[None]:
    settings = {
        "font.family": "DejaVu Sans",  # ships with Matplotlib, so figures match on any machine
        "font.size": 8.5,
        "text.parse_math": False,  # a $ in a name is a dollar sign
        "text.usetex": False,
        "text.color": INK,
        "pdf.fonttype": 42,  # journals refuse Type 3 fonts
        "axes.titlesize": 9,
        "axes.titlelocation": "left",
        "axes.titley": 1.0,
        "axes.labelcolor": MUTED,
        "axes.edgecolor": GRID,
        "axes.formatter.useoffset": False,
        "grid.color": GRID,
        "grid.linewidth": 0.6,
        "xtick.color": MUTED,
        "ytick.color": MUTED,
        "xtick.major.pad": 0,
        "ytick.major.pad": 0,
        "xtick.labelsize": 8,
        "ytick.labelsize": 8,
        "lines.markersize": 4,
        "lines.linewidth": 1.4,
        "figure.autolayout": False,
        "figure.constrained_layout.use": False,
        "savefig.bbox": None,
    }
    with mpl.rc_context(sns.axes_style("whitegrid") | settings):
        yield


def label(text: str, inches: float = 2.6) -> str:
    """Shorten text in its middle to fit, since names tend to differ at their ends."""
    text, room = one_line(text), int(inches / CHARACTER)
    return text if len(text) <= room else f"{text[: room // 2]}…{text[1 - (room + 1) // 2 :]}"


def label_margin(texts: Sequence[str]) -> float:
    return 0.3 + CHARACTER * max(len(label(text)) for text in texts)


class Panels:
    """A grid of titled axes. Sizes are in inches; `gap` is across, and `below` under each row."""

    def __init__(
        self,
        titles: Sequence[Sequence[str]],
        columns: int,
        height: float,
        *,
        left: float = 0.7,
        gap: float = 0.65,
        below: float = 0.5,
        legend: dict[str, Look] | None = None,
        heading: str = "",
    ) -> None:
        self.columns = min(columns, len(titles))
        rows = math.ceil(len(titles) / self.columns)
        width = self.width = (WIDTH - left - 0.2 - gap * (self.columns - 1)) / self.columns
        above = 0.12 + 0.15 * max(map(len, titles))
        names = list(legend or {})
        across = max(1, int(WIDTH / (0.5 + label_margin(names)))) if names else 1
        legend_rows = math.ceil(len(names) / across)
        top = 0.2 * legend_rows + 0.1 * bool(names) + 0.25 * bool(heading)
        total = top + rows * (above + height + below) + max(0.0, 0.5 - below)
        self.figure = Figure(figsize=(WIDTH, total))
        self.axes: list[Axes] = []
        for place, lines in enumerate(titles):
            row, column = divmod(place, self.columns)
            x = left + column * (width + gap)
            y = total - top - row * (above + height + below) - above - height
            axes = self.figure.add_axes((x / WIDTH, y / total, width / WIDTH, height / total))
            axes.set_title("\n".join(label(line, width + gap - 0.1) for line in lines))
            self.axes.append(axes)
        if heading:
            self.figure.text(left / WIDTH, 1 - 0.2 / total, label(heading, 6), size=11)
        if legend:
            self.figure.legend(
                [Line2D([], [], **look.style()) for look in legend.values()],
                [label(name) for name in names],
                loc="upper center",
                ncols=math.ceil(len(names) / legend_rows),
                frameon=False,
                handlelength=3,
                borderaxespad=0.2,
            )

    def starts_row(self, axes: Axes) -> bool:
        return self.axes.index(axes) % self.columns == 0

    def ends_column(self, axes: Axes) -> bool:
        return self.axes.index(axes) + self.columns >= len(self.axes)

    def picture(self, name: str, title: str, note: str) -> Picture:
        png, pdf = BytesIO(), BytesIO()
        self.figure.savefig(png, format="png", dpi=DPI)
        self.figure.savefig(pdf, format="pdf", dpi=DPI, metadata={"CreationDate": None})
        return Picture(name, title, note, png.getvalue(), pdf.getvalue())


def step_axis(axes: Axes, budget: int, ticks: int = 4, start: int = 0) -> None:
    margin = 0.02 * (budget - start)
    axes.set_xlim(max(0, start - margin), budget + margin)
    axes.xaxis.set_major_locator(MaxNLocator(ticks, steps=[1, 2, 2.5, 5, 10], integer=True))
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))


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
        low = math.floor(powers.min() if floor is None else math.log10(floor))
        high = max(math.ceil(powers.max()), low + 1)
        locator = MaxNLocator(5, integer=True, steps=[1, 2, 5, 10])
        powers = np.asarray(locator.tick_values(low, high))
        self.ticks = {p: _power_of_ten(int(p)) for p in powers.tolist() if low <= p <= high}
        self.bottom, self.top = low, high
        if floor is not None:
            self.ticks[low] = f"≤{_power_of_ten(low)}"
        elif (data <= 0).any():
            self.bottom = low - 0.15 * (high - low)
            self.ticks[self.bottom] = "≤0" if (data < 0).any() else "0"
        if np.isposinf(data).any():
            self.top = high + 0.15 * (high - low)
            self.ticks[self.top] = "∞"

    def place(self, values: ArrayLike) -> Floats:
        data = np.asarray(values, dtype=float)
        if self.log:
            with np.errstate(divide="ignore"):
                data = np.log10(np.maximum(data, 0))
        return np.asarray(np.clip(data, self.bottom, self.top))

    def apply(self, axis: Axis, ticks: int = 4) -> None:
        if self.log:
            axis.set_ticks(list(self.ticks), list(self.ticks.values()))
        else:
            axis.set_major_locator(MaxNLocator(ticks, steps=[1, 2, 2.5, 5, 10]))
            axis.set_major_formatter("{x:g}")
        margin = 0.06 * ((self.top - self.bottom) or abs(self.top) or 1)
        set_limits = axis.axes.set_xlim if axis is axis.axes.xaxis else axis.axes.set_ylim
        set_limits(self.bottom - margin, self.top + margin)


def _power_of_ten(power: int) -> str:
    return f"{10.0**power:g}" if abs(power) <= 3 else f"1e{power}"
