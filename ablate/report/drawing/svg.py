"""A chart's panels as SVG that stretches to any width, while its text and dots keep their size."""

from collections.abc import Iterator, Mapping

import numpy as np
from markupsafe import Markup, escape

from ablate.analysis.results.tables import CellKey, Floats
from ablate.report.drawing.canvas import fitted, is_solid, marker_path, text_width
from ablate.report.drawing.style import arrange
from ablate.report.figures.chart import (
    GRID,
    INK,
    MUTED,
    Band,
    Chart,
    Dots,
    Line,
    Look,
    Panel,
    Remark,
    outline,
    shares,
)

PIXELS_PER_POINT, PIXELS_PER_INCH = 1.4, 108
# In pixels. Text is measured in the print's font, which is wider than a browser's.
TEXT, CHARACTER, WIDEST_NAME = 12, 7.3, 170
NARROWEST_PAGE, WIDEST_PAGE = 350, 900  # in each of the page's two layouts
RESOLUTION = 1000  # of a line's coordinates
_THEMED = {INK: "var(--ink)", MUTED: "var(--muted)", GRID: "var(--rule)"}


class WebChart:
    """What the template needs to lay a chart out."""

    def __init__(self, chart: Chart, anchors: Mapping[CellKey, str]) -> None:
        self.chart, self._anchors = chart, anchors
        self.columns, inches = arrange(chart)
        self.height = round(PIXELS_PER_INCH * inches)
        self.margin = max(_margin(panel) for panel in chart.panels)
        self.shares_y = chart.shares_y
        self.phone_columns = 2 if self.columns > 3 and self.shares_y and self.margin < 80 else 1
        if not self.shares_y:
            self.columns = min(self.columns, 4)
        widths = [(NARROWEST_PAGE, self.phone_columns), (WIDEST_PAGE, self.columns)]
        self._least_width = min(
            (page - self.margin * (1 if self.shares_y else columns)) / columns - 16
            for page, columns in widths
        )

    @property
    def has_runs(self) -> bool:
        marks = (mark for panel in self.chart.panels for mark in panel.marks)
        return any(getattr(mark, "run", None) or getattr(mark, "runs", ()) for mark in marks)

    def y_label(self, panel: Panel) -> str:
        return fitted(panel.y.label, self.height + 40, TEXT)

    def y_ticks(self, panel: Panel) -> Iterator[tuple[str, str, str]]:
        """Yield each tick's distance from the top, its label, and that label in full."""
        for place, text in panel.y.ticks.items():
            yield _percent(1 - panel.y.share(place)), fitted(text, WIDEST_NAME, TEXT), text

    def x_ticks(self, panel: Panel) -> Iterator[tuple[str, str]]:
        for place, text in panel.x.spaced_ticks(self._least_width / CHARACTER).items():
            yield _percent(panel.x.share(place)), text

    def drawing(self, panel: Panel) -> Markup:
        """Return the lines, stretched with the panel, and above them the dots and remarks."""
        across = RESOLUTION * panel.x.share(list(panel.x.ticks))
        down = RESOLUTION * (1 - panel.y.share(list(panel.y.ticks)))
        grid = [f"M{x:.0f} 0v{RESOLUTION}" for x in across]
        grid += [f"M0 {y:.0f}h{RESOLUTION}" for y in down]
        stretched, fixed = [f'<path class="grid" d="{"".join(grid)}"/>'], []
        for mark in panel.marks:
            match mark:
                case Line():
                    line = _line(mark, shares(panel, mark.x, mark.y))
                    stretched.append(self._linked(line, mark.run))
                case Band():
                    points = _points(shares(panel, *outline(mark)))
                    stretched.append(f'<polygon {_colour(mark.colour)} points="{points}"/>')
                case Dots():
                    fixed.append(self._dots(mark, shares(panel, mark.x, mark.y)))
                case Remark():
                    y = _percent(1 - panel.y.share(mark.y))
                    fixed.append(f'<text x="50%" y="{y}">{escape(mark.text)}</text>')
        box = f'viewBox="0 0 {RESOLUTION} {RESOLUTION}" preserveAspectRatio="none"'
        return Markup(f"<svg {box}>{''.join(stretched)}</svg><svg>{''.join(fixed)}</svg>")

    def _dots(self, dots: Dots, points: Floats) -> str:
        shape = _shape_id(dots.marker, dots.size)
        uses = [
            self._linked(f'<use href="#{shape}" x="{_percent(x)}" y="{_percent(1 - y)}"/>', run)
            for (x, y), run in zip(points, dots.runs or [None] * len(points), strict=True)
            if np.isfinite(x + y)
        ]
        style = f"{_colour(dots.colour)}{_common(dots)}"
        return f'<g class="{_kind(dots.marker, dots.is_hollow)}" {style}>{"".join(uses)}</g>'

    def _linked(self, element: str, run: CellKey | None) -> str:
        if run is None:
            return element
        title = f"<title>seed {run[2]}</title>"
        return f'<a href="#{self._anchors[run]}" tabindex="-1">{title}{element}</a>'


def sample(look: Look) -> Markup:
    """Return a legend's piece of line."""
    line = _line(Line([], [], look.colour, dashes=look.dashes), np.array([[0, 1], [0.03, 1]]))
    dot = f'<use href="#{_shape_id(look.marker, Dots._field_defaults["size"])}" x="15"/>'
    dots = f'<g class="{_kind(look.marker, look.is_hollow)}" {_colour(look.colour)}>{dot}</g>'
    return Markup(f'<svg viewBox="0 -6 30 12" width="30" height="12">{line}{dots}</svg>')


def shapes(charts: list[Chart]) -> Markup:
    """Define each marker that the charts use, once for the page."""
    marks = (mark for chart in charts for panel in chart.panels for mark in panel.marks)
    used = {(mark.marker, mark.size) for mark in marks if isinstance(mark, Dots)}
    usual = Dots._field_defaults["size"]
    used |= {(look.marker, usual) for chart in charts for _, look in chart.legend}
    return Markup("".join(_shape(marker, size) for marker, size in sorted(used)))


def _shape(marker: str, size: float) -> str:
    zoom = 20  # Matplotlib cuts curves into pieces of about one unit.
    path = marker_path(marker, zoom * size * PIXELS_PER_POINT)
    strokes = [
        "M" + " ".join(f"{x / zoom:z.1f},{-y / zoom:z.1f}" for x, y in points)
        for points in np.asarray(path.to_polygons(closed_only=False), dtype=float)
    ]
    return f'<path id="{_shape_id(marker, size)}" d="{"".join(strokes)}"/>'


def _shape_id(marker: str, size: float) -> str:
    return f"dot-{ord(marker)}-{size:g}"


def _kind(marker: str, is_hollow: bool) -> str:
    return "hollow" if is_hollow or not is_solid(marker) else "solid"


def _margin(panel: Panel) -> int:
    widest = max((text_width(text, TEXT) for text in panel.y.ticks.values()), default=0)
    return round(9 + min(widest, WIDEST_NAME) + 18 * bool(panel.y.label))


def _line(line: Line, points: Floats) -> str:
    width = line.width * PIXELS_PER_POINT
    dashes = " ".join(f"{width * length:.1f}" for length in line.dashes)
    style = f'stroke-width="{width:.1f}"' + f' stroke-dasharray="{dashes}"' * bool(dashes)
    return f'<polyline {_colour(line.colour)}{_common(line)} {style} points="{_points(points)}"/>'


def _common(mark: Line | Dots) -> str:
    opacity = f' opacity="{mark.opacity:.2f}"' * (mark.opacity < 1)
    return opacity + f' data-name="{escape(mark.name)}"' * bool(mark.name)


def _colour(colour: str) -> str:
    return f'style="color:{_THEMED[colour]}"' if colour in _THEMED else f'style="--c:{colour}"'


def _points(points: Floats) -> str:
    known = points[np.isfinite(points).all(axis=1)]
    whole = np.rint(RESOLUTION * (known * [1, -1] + [0, 1])).astype(int)
    return " ".join(map(str, whole.ravel().tolist()))


def _percent(share: float | Floats) -> str:
    return f"{100 * float(share):.1f}%"
