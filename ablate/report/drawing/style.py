"""What the figures share: a look for each variant, and how many of them a page can hold."""

import math
from collections.abc import Iterable
from itertools import cycle

from ablate.config.plan import Plan, Variant
from ablate.report.figures.chart import DASHED, Chart, Look

# Petroff's ten colours for colour-blind readers (arXiv:2107.02270), with the greys last, and two
# more for a design of ten switches.
COLOURS = [
    *("#3f90da", "#ffa90e", "#bd1f01", "#832db6", "#92dadd", "#a96b59"),
    *("#e76300", "#b9ac70", "#94a4a2", "#717581", "#009e73", "#cc79a7"),
]
MARKERS = "os^vDP<>XhHp*"  # one more than the colours, so that no pairing repeats soon
MOST_LINES = len(COLOURS)  # in one panel
MOST_COLUMNS = 6

# In inches.
PAGE_WIDTH, PAGE_HEIGHT = 9.0, 12.0
AROUND_PANEL = 0.72  # its title, and its x axis
ROW_HEIGHT, LEAST_ROW_HEIGHT = 0.2, 0.14
LEAST_HEIGHT = 1.2


def looks(plan: Plan) -> dict[str, Look]:
    """The variants that a crowded figure keeps get their colours first, so that those differ."""
    kept = featured(plan, (variant.name for variant in plan.variants), MOST_LINES)
    variants = sorted(plan.variants, key=lambda variant: variant.name not in kept)
    return {
        variant.name: Look(colour, marker, DASHED if variant.role == "baseline" else ())
        for variant, colour, marker in zip(variants, cycle(COLOURS), cycle(MARKERS))
    }


def featured(plan: Plan, names: Iterable[str], most: int) -> list[str]:
    """Return up to `most` of the variants, in the plan's order.

    The design chooses them, never the results: first the reference and the variant furthest
    from it, then those outside the design, then those that differ in the fewest switches.
    """
    wanted = set(names)
    variants = [variant for variant in plan.variants if variant.name in wanted]
    origin = next((each.levels for each in plan.variants if each.name == plan.reference), {})

    def distance(variant: Variant) -> int:
        if variant.name == plan.reference:
            return -2
        changes = sum(level != origin.get(factor) for factor, level in variant.levels.items())
        return -1 if changes == len(plan.factors) > 0 else changes

    chosen = {variant.name for variant in sorted(variants, key=distance)[:most]}
    return [variant.name for variant in variants if variant.name in chosen]


def only_some(drawn: int, variants: int) -> str:
    """Return the sentence of a figure that had no room for every variant."""
    if drawn >= variants:
        return ""
    return f"Of {variants:,} variants, {drawn} are drawn, chosen by the design and not by results."


def columns_for(panels: int) -> int:
    return 2 if panels == 4 else 3


def rows_that_fit(panels: int) -> int:
    """Return how many named rows each of so many panels can have on one page."""
    height = PAGE_HEIGHT / math.ceil(panels / MOST_COLUMNS) - AROUND_PANEL
    return min(32, max(MOST_LINES, int(height / LEAST_ROW_HEIGHT)))


def arrange(chart: Chart) -> tuple[int, float]:
    """Return the columns, and a panel's height, with which the chart comes nearest to a page."""
    count = len(chart.panels)
    least = chart.height * LEAST_ROW_HEIGHT / ROW_HEIGHT if chart.has_rows else LEAST_HEIGHT
    least = min(least, chart.height)
    for columns in range(min(chart.columns, count), MOST_COLUMNS + 1):
        room = PAGE_HEIGHT / math.ceil(count / columns) - AROUND_PANEL
        if room >= least:
            break
    return columns, max(least, min(chart.height, room))
