"""The gradient plot, on the page's time axis and on one scale for all runs."""

import math
from collections.abc import Iterable, Iterator

import torch
from matplotlib.ticker import MaxNLocator

from ablate.panels import BLUE, Chart, Line, Panel
from ablate.report.inspection.example import Observation

_COLOURS = ("#9aa5b1", BLUE)  # before and after training


def shared_ticks(observations: Iterable[Observation]) -> list[int]:
    """Return powers of ten that enclose every run's gradient norms."""
    norms = [values.flatten() for each in observations for values in each.gradients.values()]
    powers = torch.cat([torch.ones(1), *norms]).log10()
    powers = powers[powers.isfinite()]
    low, high = math.floor(powers.min()), math.floor(powers.max()) + 1
    return [round(tick) for tick in MaxNLocator(5, integer=True).tick_values(low, high)]


def gradient_panels(observation: Observation, ticks: list[int]) -> Iterator[Panel]:
    if not observation.gradients:
        return
    top, span = ticks[-1], ticks[-1] - ticks[0]
    lines = []
    for (stage, norms), colour in zip(observation.gradients.items(), _COLOURS, strict=True):
        heights = ((top - norms[0].log10()) / span).clamp(0, 1).tolist()
        points = (f"{step + 0.5},{y:.4f}" for step, y in enumerate(heights) if not math.isnan(y))
        lines.append(Line(stage, colour, " ".join(points)))
    yield Panel(
        "Gradient",
        "How much the last answer changes with each earlier input, on a log scale. A line that "
        "falls steadily to the left is a vanishing gradient; one that climbs is exploding.",
        chart=Chart(lines, [((top - tick) / span, tick) for tick in ticks]),
    )
