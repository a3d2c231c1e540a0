"""A chart on a sheet of paper, as PDF and PNG. Lengths are in points."""

import math
from typing import NamedTuple

import numpy as np

from ablate.report.drawing.canvas import Canvas, fitted, text_width
from ablate.report.drawing.style import PAGE_WIDTH, arrange
from ablate.report.figures.chart import (
    GRID,
    INK,
    MUTED,
    Band,
    Chart,
    Dots,
    Line,
    Panel,
    Remark,
    outline,
    shares,
)

POINTS = 72  # in an inch
LONE_WIDTH = 4.4 * POINTS  # of a chart with one panel, apart from its y axis
TEXT, TITLE, HEADING = 8.0, 9.0, 11.0  # sizes of type
LINE, DIGIT = 11.0, 5.1  # the height of a line of text, and the width of a digit
EDGE, GAP, LABEL = 8.0, 16.0, 14.0
WIDEST_NAME = 170.0
SAMPLE = 24.0  # of a line, in the legend


class _Box(NamedTuple):
    left: float
    bottom: float
    width: float
    height: float


def lay_out(chart: Chart) -> Canvas:
    """The sheet grows downwards from a height of 0."""
    columns, inches = arrange(chart)
    margin = max(_tick_margin(panel) + LABEL * bool(panel.y.label) for panel in chart.panels)
    whole = PAGE_WIDTH * POINTS if columns > 1 else LONE_WIDTH + margin
    canvas, top = Canvas(whole), -EDGE
    if chart.heading:
        canvas.text(EDGE, top - 6, fitted(chart.heading, whole - 2 * EDGE, HEADING), HEADING, INK)
        top -= 18
    top = _legend(canvas, chart, top)

    shares_y, shares_label = chart.shares_y, len({panel.y.label for panel in chart.panels}) == 1
    inner_margin = max(map(_tick_margin, chart.panels)) if shares_label else margin
    gap = GAP if shares_y else GAP / 2 + inner_margin
    width = (whole - 2 * EDGE - GAP / 2 - margin - gap * (columns - 1)) / columns
    above = 4 + LINE * max(len(panel.title) for panel in chart.panels)
    for first in range(0, len(chart.panels), columns):
        row = chart.panels[first : first + columns]
        bottom, is_labelled = top - above - inches * POINTS, False
        for column, panel in enumerate(row):
            box = _Box(EDGE + margin + column * (width + gap), bottom, width, inches * POINTS)
            under = chart.panels[first + column + columns :][:1]
            has_label = bool(panel.x.label) and [each.x.label for each in under] != [panel.x.label]
            is_labelled |= has_label
            _frame(canvas, panel, box, has_label)
            if column == 0 or not shares_y:
                _y_ticks(canvas, panel, box, INK if chart.has_rows else MUTED)
            if column == 0 or not shares_label:
                label, middle = (
                    fitted(panel.y.label, box.height + 24, TEXT),
                    bottom + box.height / 2,
                )
                canvas.text(box.left - margin + 5, middle, label, TEXT, MUTED, 0.5, is_upright=True)
            _marks(canvas, panel, box)
        top = bottom - 8 - LINE * (1 + is_labelled)
    canvas.height = EDGE / 2 - top
    return canvas


def _tick_margin(panel: Panel) -> float:
    names = (text_width(fitted(name, WIDEST_NAME, TEXT), TEXT) for name in panel.y.ticks.values())
    return 4 + max(names, default=0)


def _legend(canvas: Canvas, chart: Chart, top: float) -> float:
    """Return the height at which it ends."""
    if not chart.legend:
        return top
    names = [fitted(name, 1.6 * WIDEST_NAME, TEXT) for name, _ in chart.legend]
    step = SAMPLE + 20 + max(text_width(name, TEXT) for name in names)
    rows = math.ceil(len(names) / max(1, (canvas.width - 2 * EDGE) // step))
    across = math.ceil(len(names) / rows)
    for place, (name, (_, look)) in enumerate(zip(names, chart.legend, strict=True)):
        row, column = divmod(place, across)
        x, y = (canvas.width - across * step + 15) / 2 + column * step, top - 5 - 13 * row
        canvas.line(np.array([[x, y], [x + SAMPLE, y]]), look.colour, 1.4, look.dashes)
        canvas.dots(np.array([[x + SAMPLE / 2, y]]), look.colour, look.marker, 4.5, look.is_hollow)
        canvas.text(x + SAMPLE + 5, y, name, TEXT, INK)
    return top - 13 * rows - 5


def _frame(canvas: Canvas, panel: Panel, box: _Box, has_label: bool) -> None:
    left, bottom, width, height = box
    right, top = left + width, bottom + height
    for place, line in enumerate(reversed(panel.title)):
        canvas.text(left, top + 8 + LINE * place, fitted(line, width + 10, TITLE), TITLE, INK)
    ys = bottom + height * np.append([0, 1], panel.y.share(list(panel.y.ticks)))
    xs = left + width * np.append([0, 1], panel.x.share(list(panel.x.ticks)))
    rules = [(left, y, right, y) for y in ys] + [(x, bottom, x, top) for x in xs]
    canvas.rules(np.array(rules), GRID, 0.6)
    for tick, text in panel.x.spaced_ticks(width / DIGIT).items():
        canvas.text(left + width * float(panel.x.share(tick)), bottom - 7, text, TEXT, MUTED, 0.5)
    if has_label:
        label = fitted(panel.x.label, width + GAP - 2, TEXT)
        canvas.text(left + width / 2, bottom - 8 - LINE, label, TEXT, MUTED, 0.5)


def _y_ticks(canvas: Canvas, panel: Panel, box: _Box, colour: str) -> None:
    for place, text in panel.y.ticks.items():
        y = box.bottom + box.height * float(panel.y.share(place))
        canvas.text(box.left - 4, y, fitted(text, WIDEST_NAME, TEXT), TEXT, colour, 1)


def _marks(canvas: Canvas, panel: Panel, box: _Box) -> None:
    corner, size = np.array(box[:2]), np.array(box[2:])
    for mark in panel.marks:
        match mark:
            case Line():
                points = corner + size * shares(panel, mark.x, mark.y)
                canvas.line(points, mark.colour, mark.width, mark.dashes, mark.opacity)
            case Dots():
                points = corner + size * shares(panel, mark.x, mark.y)
                style = mark.colour, mark.marker, mark.size, mark.is_hollow, mark.opacity
                canvas.dots(points, *style)
            case Band():
                canvas.area(corner + size * shares(panel, *outline(mark)), mark.colour, 0.15)
            case Remark():
                x, y = corner + size * [0.5, float(panel.y.share(mark.y))]
                canvas.text(
                    x, y, fitted(mark.text, box.width, TEXT), TEXT, MUTED, 0.5, is_backed=True
                )
