"""The forest plot of effects."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from ablate.analysis.effects import Effect
from ablate.analysis.study import Analysis
from ablate.report.document import Picture
from ablate.report.effect_tables import effect_order, headline_effects
from ablate.report.phrases import NOT_ESTIMABLE, sentences, task_label, when
from ablate.report.style import INK, MUTED, Look, Panels, label, label_margin, looks

ROW_HEIGHT = 0.2
FAMILY_GAP = 0.6  # in rows
FURTHEST_INTERVAL = 3  # times the largest estimate, or one wild interval would flatten the rest


def forest_pictures(analysis: Analysis) -> Iterator[Picture]:
    effects = headline_effects(analysis)
    if not any(effect.has_size for effect in effects):
        return
    tasks = list(dict.fromkeys(effect.task for effect in effects))
    heights = _row_heights(effects, effect_order(analysis))
    depth = max(heights.values())
    panels = Panels(
        [[task_label(analysis.plan, task)] for task in tasks],
        2 if len(tasks) == 4 else 3,
        max(0.6, ROW_HEIGHT * (depth + 1.4)),
        left=label_margin(list(heights)),
        gap=0.3,
    )
    look = looks(analysis.plan)
    is_tested = any(effect.is_testable for effect in effects)
    for axes, task in zip(panels.axes, tasks, strict=True):
        shown = [effect for effect in effects if effect.task == task]
        for effect in shown:
            _draw(axes, effect, heights[effect.contrast.name], look)
        _effect_axis(axes, shown, panels.width)
        axes.set_ylim(depth + 0.7, -0.7)
        if panels.starts_row(axes):
            axes.set_yticks(list(heights.values()), [label(name) for name in heights], color=INK)
        else:
            axes.set_yticks([])
        axes.yaxis.grid(False)
        axes.hlines(
            list(heights.values()), *axes.get_xlim(), colors="#f1f3f6", linewidth=0.6, zorder=0
        )
    note = sentences(
        "Estimates with 95% intervals.",
        when(any(effect.seeds == 1 for effect in effects), "One seed gives no interval."),
        when(
            any(effect.obstacle == "one run" for effect in effects),
            "A variant whose seeds are all one run gives no interval.",
        ),
        when(
            is_tested,
            "A filled dot is settled by the exact test after Holm's correction.",
        ),
    )
    yield panels.picture("effects", "Effects", note)


def _row_heights(effects: list[Effect], order: list[str]) -> dict[str, float]:
    family = {effect.contrast.name: effect.contrast.family for effect in effects}
    names = [name for name in order if name in family]
    families = list(dict.fromkeys(family[name] for name in names))
    return {name: row + FAMILY_GAP * families.index(family[name]) for row, name in enumerate(names)}


def _draw(axes: Axes, effect: Effect, y: float, look: dict[str, Look]) -> None:
    if not effect.has_size:
        across = axes.get_yaxis_transform()
        backing = {"facecolor": "white", "edgecolor": "none", "pad": 1}
        style: dict[str, Any] = {"color": MUTED, "size": 7.5, "style": "italic", "bbox": backing}
        axes.text(0.5, y, NOT_ESTIMABLE, transform=across, ha="center", va="center", **style)
        return
    colour = look[effect.contrast.subject].colour if effect.contrast.family == "pair" else INK
    _, mean, _, low, high = effect.estimate
    axes.plot(
        [low, mean, high],
        [y] * 3,
        color=colour,
        linewidth=1.8,
        marker="o",
        markevery=[1],
        markersize=5.5,
        markeredgewidth=1.3,
        markerfacecolor=colour if effect.is_significant else "white",
    )


def _effect_axis(axes: Axes, effects: list[Effect], width: float) -> None:
    """Ratios are drawn by their logs, so that halving and doubling are equally far from 1."""
    is_ratio, goal = effects[0].is_ratio, effects[0].goal
    estimates = [effect.estimate for effect in effects if effect.has_size]
    least = math.log(2) if is_ratio else 0.0
    largest = max([least, *(abs(estimate.mean) for estimate in estimates)])
    ends = [end for e in estimates for end in (e.mean, e.low, e.high)]
    reach = FURTHEST_INTERVAL * largest or math.inf
    low = max(float(np.nanmin([*ends, -least])), -reach)
    high = min(float(np.nanmax([*ends, least])), reach)
    margin = 0.07 * (high - low) or 1.0
    axes.axvline(0, color=MUTED, linewidth=0.9, zorder=1)
    if is_ratio:
        locator = MaxNLocator(5, integer=True)
        powers = locator.tick_values(low / math.log(2), high / math.log(2))
        labels = [f"1/{2**-p:g}" if p < 0 else f"{2**p:g}" for p in powers]
        axes.set_xticks([power * math.log(2) for power in powers], labels)
        axes.set_xlabel(f"← fewer   ratio of {goal.unit}s   more →")
    else:
        axes.xaxis.set_major_locator(MaxNLocator(4))
        axes.xaxis.set_major_formatter("{x:g}")
        name = f"difference in {label(goal.metric, max(1.0, width - 1.8))}"
        axes.set_xlabel(
            f"← better   {name}" if effects[0].lower_is_better else f"{name}   better →"
        )
    axes.set_xlim(low - margin, high + margin)
