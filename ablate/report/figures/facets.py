"""A figure of several panels, laid out for print, for a wide page and for a phone.

Matplotlib's layout engines and tick objects would take longer than the rest of a report, so the
panels and their labels are placed here. Lengths are in points.
"""

import math
import warnings
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache
from itertools import pairwise
from typing import Any, NamedTuple
from urllib.parse import quote

import matplotlib.style
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.transforms import Affine2D, ScaledTranslation, Transform

from ablate.report.document import Rendering
from ablate.report.figures.axes import (
    GRID,
    INK,
    MOST_LINES,
    MUTED,
    Appearance,
    Axis,
    tooltip,
)
from ablate.report.figures.saving import INCH, inline_svg, saved
from ablate.report.figures.text import fitted, font_families, pdf_font_type, text_width, wrapped

DPI = 170
PAGE_WIDTH, PAGE_HEIGHT = 9 * INCH, 12 * INCH
PHONE_WIDTH = 232  # so that text is 11 pixels high on a screen of 360
LONE_WIDTH = 4.4 * INCH  # of a figure with one column, apart from its y axis
MOST_COLUMNS = 6
AROUND_PANEL = 52  # the height of its title and its x axis
ROW_HEIGHT, LEAST_ROW_HEIGHT, LEAST_HEIGHT = 14.4, 10.08, 86
TEXT, TITLE, HEADING = 8, 9, 11  # sizes of type
LINE, DIGIT = 11, 5.1  # the height of a line of text, and the width of a digit
EDGE, GAP, LABEL_GAP = 4, 16, 3
CLOSE_LINE = 9.4  # between the lines of one label
WIDEST_NAME = 170

STYLE = {
    "font.size": TEXT,
    "text.color": INK,
    "text.parse_math": False,
    "text.hinting": "none",
    "lines.linewidth": 1.4,
    "lines.markersize": 4.5,
    "lines.markeredgewidth": 1.1,
    "lines.solid_capstyle": "butt",
    "legend.frameon": False,
    "legend.borderpad": 0,
    "legend.borderaxespad": 0.8,
    "legend.handlelength": 3,
    "legend.handletextpad": 0.6,
    "legend.columnspacing": 1.4,
    "svg.fonttype": "none",
}


class _Box(NamedTuple):
    left: float
    top: float  # below the top of the figure
    width: float
    height: float


class Facet(NamedTuple):
    """One panel of a figure. `draw` plots its data on the axes that it is given."""

    title: list[str]  # its lines
    x: Axis
    y: Axis
    draw: Callable[[Axes], None]


@dataclass
class Facets:
    """A figure of panels in a grid. Nothing is drawn until it is asked for."""

    panels: list[Facet]
    columns: int  # where there is room; many panels take more
    height: float  # of a panel, likewise
    legend: Sequence[tuple[str, Appearance]] = ()
    heading: str = ""

    def __post_init__(self) -> None:
        texts = [self.heading, *(name for name, _ in self.legend)]
        for title, x, y, _ in self.panels:
            texts += [*title, x.label, *x.ticks.values(), y.label, *y.ticks.values()]
        # The salt makes the ids in an SVG repeatable, and unlike those of other figures.
        words = "".join(texts)
        fonts = font_families(words)
        self._rc = STYLE | {"font.family": fonts, "svg.hashsalt": words}
        self._rc["pdf.fonttype"] = pdf_font_type(fonts)

    def __len__(self) -> int:
        return len(self.panels)

    def render(self) -> Rendering:
        """Draw the figure once, and return it as SVG, PDF and PNG."""
        with self._style():
            figure = self.draw()
            wide = inline_svg(figure, "wide lone" if self._grid()[0] == 1 else "wide")
            png = saved(figure, "png", dpi=DPI, pil_kwargs={"compress_type": zlib.Z_RLE})
            pdf = saved(figure, "pdf", metadata={"CreationDate": None})
            self._arrange(figure, is_for_phone=True)
            return Rendering(wide + inline_svg(figure, "narrow"), pdf, png)

    def draw(self) -> Figure:
        """Return the figure, laid out for print."""
        with self._style():
            figure = Figure(dpi=INCH)
            for panel in self.panels:
                ax = figure.add_axes((0, 0, 1, 1))
                ax.set_axis_off()
                ax.set_xlim(panel.x.start, panel.x.end)
                ax.set_ylim(panel.y.start, panel.y.end)
                _draw_grid(ax, panel.x, panel.y)
                panel.draw(ax)
                for artist in ax.get_children():
                    artist.set_clip_on(False)
            self._arrange(figure, is_for_phone=False)
        return figure

    @contextmanager
    def _style(self) -> Iterator[None]:
        """Apply the report's Matplotlib style in place of the user's."""
        with matplotlib.style.context(self._rc, after_reset=True), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not")
            yield

    def _grid(self) -> tuple[int, float]:
        """Return the number of columns and the panels' height that best fit one page."""
        count, has_rows = len(self.panels), self.panels[0].y.has_rows
        least = self.height * LEAST_ROW_HEIGHT / ROW_HEIGHT if has_rows else LEAST_HEIGHT
        least = min(least, self.height)
        for columns in range(min(self.columns, count), MOST_COLUMNS + 1):
            room = PAGE_HEIGHT / math.ceil(count / columns) - AROUND_PANEL
            if room >= least:
                break
        return columns, max(least, min(self.height, room))

    def _arrange(self, figure: Figure, *, is_for_phone: bool) -> None:
        """Size the figure, place its panels, and write the text that fits."""
        panels, (columns, height) = self.panels, self._grid()
        shares_y = all(panel.y == panels[0].y for panel in panels)
        shares_label = all(panel.y.label == panels[0].y.label for panel in panels)
        widest = PHONE_WIDTH / 2 if is_for_phone else WIDEST_NAME
        names = (name for panel in panels for name in panel.y.ticks.values())
        ticks = 4 + min(widest, max((text_width(name, TEXT) for name in names), default=0))
        height = max(height, *(_height_of_rows(panel.y, ticks) for panel in panels))
        label_lines = max(len(_y_label(panel.y, height)) for panel in panels)
        margin = ticks + label_lines * LINE + LABEL_GAP * bool(label_lines)
        whole = PAGE_WIDTH if columns > 1 else LONE_WIDTH + margin
        if is_for_phone:
            whole, columns = PHONE_WIDTH, 2 if columns > 3 and shares_y and margin < 56 else 1
        gap = GAP if shares_y else GAP / 2 + (ticks if shares_label else margin)
        width = (whole - 2 * EDGE - GAP / 2 - margin - gap * (columns - 1)) / columns

        figure.texts.clear()
        depth, corners = self._write_header(figure, whole), []
        for first in range(0, len(panels), columns):
            row = panels[first : first + columns]
            titles = [wrapped(panel.title, width + GAP / 2, TITLE) for panel in row]
            top = depth + 6 + LINE * max(map(len, titles))
            for column, (title, x, y, _) in enumerate(row):
                box = _Box(EDGE + margin + column * (width + gap), top, width, height)
                _write(figure, box.left, top - 5, titles[column], " ".join(title), size=TITLE)
                under = [each.x.label for each in panels[first + column + columns :][:1]]
                x = x._replace(label="") if under == [x.label] and not is_for_phone else x
                depth = max(depth, _write_x_axis(figure, x, box))
                if column == 0 or not shares_y:
                    y = y._replace(label="") if column and shares_label else y
                    _write_y_axis(figure, y, box, ticks)
                corners.append((box.left, top + height))

        figure.set_size_inches(whole / INCH, depth / INCH)
        for ax, (left, bottom) in zip(figure.axes, corners, strict=True):
            ax.set_position((left / whole, 1 - bottom / depth, width / whole, height / depth))

    def _write_header(self, figure: Figure, width: float) -> float:
        """Write the heading or the legend at the top, and return the height that it takes."""
        if lines := wrapped([self.heading], width - 2 * EDGE, HEADING):
            _write(figure, EDGE, 14 * len(lines), lines, self.heading, size=HEADING)
            return 8 + 14 * len(lines)
        if not self.legend:
            return EDGE
        room = min(width - 40, 1.6 * WIDEST_NAME)
        names = [wrapped([name], room, TEXT) or [""] for name, _ in self.legend]
        step = 40 + max(text_width(line, TEXT) for name in names for line in name)
        rows = math.ceil(len(names) / max(1, width // step))
        across = math.ceil(len(names) / rows)
        order = sorted(range(len(names)), key=lambda place: place % across)  # It fills by column.
        samples = [Line2D([], [], **self.legend[place][1].line) for place in order]
        figure.legends.clear()
        # The names follow, since one that starts with an underscore would be left out here.
        legend = figure.legend(samples, ["name"] * len(samples), ncols=across, loc="upper center")
        for place, text in zip(order, legend.get_texts(), strict=True):
            text.set(text="\n".join(names[place]), gid=tooltip(self.legend[place][0]))
        further = (sum(len(name) - 1 for name in names[n::across]) for n in range(across))
        return 10 + 12.5 * rows + LINE * max(further)


def columns_for(panels: int) -> int:
    """Return the number of grid columns for a figure with this many panels."""
    return 2 if panels == 4 else 3


def rows_that_fit(panels: int) -> int:
    """Return how many labelled rows fit in each panel, if `panels` panels share one page."""
    height = PAGE_HEIGHT / math.ceil(panels / MOST_COLUMNS) - AROUND_PANEL
    return min(32, max(MOST_LINES, int(height / LEAST_ROW_HEIGHT)))


def _draw_grid(ax: Axes, x: Axis, y: Axis) -> None:
    """Draw the frame and the grid as one line, which is far cheaper than a line for each tick."""
    gap = (math.nan, math.nan)
    rules = [[(at, y.start), (at, y.end), gap] for at in (x.start, x.end, *x.ticks)]
    rules += [[(x.start, at), (x.end, at), gap] for at in (y.start, y.end, *y.ticks)]
    ax.plot(*np.concatenate(rules).T, color=GRID, linewidth=0.6, zorder=0)


def _write_x_axis(figure: Figure, x: Axis, box: _Box) -> float:
    """Draw a panel's x ticks and label, and return where they end, in points from the top."""
    bottom, style = box.top + box.height, {"color": MUTED, "ha": "center"}
    for at, text in x.spaced_ticks(box.width / DIGIT).items():
        short = fitted(text, box.width / 2, TEXT)
        _write(figure, box.left + box.width * x.share(at), bottom + 10, [short], text, **style)
    for line in wrapped([x.label], box.width + GAP - 2, TEXT):
        bottom += LINE
        _write(figure, box.left + box.width / 2, bottom + 11, [line], x.label, **style)
    return bottom + 18


def _write_y_axis(figure: Figure, y: Axis, box: _Box, room: float) -> None:
    """Draw a panel's y ticks, in a margin `room` points wide, and its y label left of them."""
    for at, text in y.ticks.items():
        lines, colour = _tick_label(text, room), INK if y.has_rows else MUTED
        top = box.top + box.height * (1 - y.share(at)) + 2.8 - CLOSE_LINE * (len(lines) - 1) / 2
        for place, line in enumerate(lines):
            depth = top + CLOSE_LINE * place
            _write(figure, box.left - 4, depth, [line], text, color=colour, ha="right")
    upright = {"color": MUTED, "ha": "center", "rotation": 90, "rotation_mode": "anchor"}
    for place, line in enumerate(reversed(_y_label(y, box.height))):
        left = box.left - room - 6 - LINE * place
        _write(figure, left, box.top + box.height / 2, [line], y.label, **upright)


def _tick_label(text: str, room: float) -> list[str]:
    return wrapped([text], room - 3, TEXT)


def _y_label(y: Axis, height: float) -> list[str]:
    return wrapped([y.label], height + 24, TEXT)


def _height_of_rows(y: Axis, room: float) -> float:
    """Return the height that keeps a panel's named rows apart, if their names are wrapped."""
    lines = [len(_tick_label(text, room)) for text in y.ticks.values()] if y.has_rows else []
    closest = max(
        (sum(pair) / 2 for pair in pairwise([*lines[:1], *lines, *lines[-1:]])), default=1
    )
    return (CLOSE_LINE * closest + 5) * (y.start - y.end) if closest > 1 else 0


def _write(
    figure: Figure, left: float, depth: float, lines: list[str], whole: str, **style: Any
) -> None:
    """Draw text `left` points from the figure's left edge and `depth` points below its top.

    `depth` is that of the last line's baseline. Shortened text gets `whole` as its tooltip.
    """
    if text := "\n".join(lines):
        gid = f"whole:{quote(whole)}" if "…" in text else None
        figure.text(left, depth, text, transform=_from_top_left(figure), gid=gid, **style)


@lru_cache(1)
def _from_top_left(figure: Figure) -> Transform:
    inches = Affine2D().scale(1 / INCH, -1 / INCH)
    return inches + figure.dpi_scale_trans + ScaledTranslation(0, 1, figure.transFigure)  # type: ignore[arg-type]
