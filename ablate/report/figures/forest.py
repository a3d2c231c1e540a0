"""The forest plot of effects."""

import math
from collections.abc import Iterator, Mapping
from functools import partial

import numpy as np
from matplotlib.axes import Axes

from ablate.analysis.contrasts import Contrast
from ablate.analysis.effects import Effect
from ablate.analysis.study import Analysis
from ablate.config.plan import Plan
from ablate.report.document import Picture
from ablate.report.figures.axes import (
    INK,
    MOST_LINES,
    MUTED,
    PAPER,
    Axis,
    Look,
    looks,
    round_ticks,
    row_axis,
    scaled,
    tooltip,
    value_axis,
)
from ablate.report.figures.facets import ROW_HEIGHT, Facet, Facets, columns_for, rows_that_fit
from ablate.report.tables.effects import effect_order, headline_effects
from ablate.report.wording import names
from ablate.report.wording.phrases import (
    NOT_ESTIMABLE,
    Scale,
    confidence,
    has_interval,
    interval,
    missing_intervals,
    sentences,
    short_size,
    task_label,
    when,
)
from ablate.report.wording.scales import score_scales

FAMILY_GAP = 0.6  # in rows
FURTHEST_INTERVAL = 3  # times the largest estimate, or one wild interval would flatten the rest


def forest_pictures(analysis: Analysis) -> Iterator[Picture]:
    """Yield the figure of each effect with its interval, with a panel for each task."""
    plan, every = analysis.plan, headline_effects(analysis)
    rows = _rows(analysis, every)
    effects = [effect for effect in every if effect.contrast.name in rows]
    if not any(effect.has_size for effect in effects):
        return
    families = list(dict.fromkeys(contrast.family for contrast in rows.values()))
    heights = {
        name: row + FAMILY_GAP * families.index(contrast.family)
        for row, (name, contrast) in enumerate(rows.items())
    }
    up = row_axis({heights[name]: names.effect(plan, each) for name, each in rows.items()})
    look, scales, panels = looks(plan), score_scales(analysis), []
    for task in dict.fromkeys(effect.task for effect in effects):
        shown = [effect for effect in effects if effect.task == task]
        axis = _effect_axis(plan, shown, scales[task])
        draw = partial(_draw_effects, shown, heights, look, scales[task])
        panels.append(Facet([task_label(plan, task)], axis, up, draw))
    planned = len({effect.contrast.name for effect in every})
    note = sentences(
        f"Estimates with {confidence(effects)} intervals.",
        missing_intervals(effects),
        when(any(effect.is_significant for effect in effects), "A filled dot is a settled effect."),
        when(
            len(rows) < planned,
            f"Of {planned:,} comparisons, {len(rows)} are drawn; effects.csv has them all.",
        ),
    )
    height = ROW_HEIGHT * max(3, up.start - up.end)
    yield Picture("effects", "Effects", note, Facets(panels, columns_for(len(panels)), height))


def _rows(analysis: Analysis, effects: list[Effect]) -> dict[str, Contrast]:
    """Return the comparisons to draw, by name.

    Where a page cannot hold all, the switches come first, then the interactions that are settled,
    and then pairs, if they all fit.
    """
    contrasts = {effect.contrast.name: effect.contrast for effect in effects}
    rows = {name: contrasts[name] for name in effect_order(analysis) if name in contrasts}
    room = rows_that_fit(max(1, len({effect.task for effect in effects})))
    if len(rows) <= room:
        return rows
    settled = {effect.contrast.name for effect in effects if effect.is_significant}
    kept = [name for name, each in rows.items() if each.family not in ("interaction", "pair")]
    pairs = {each.subject: name for name, each in rows.items() if each.family == "pair"}
    near = [
        pairs[v] for v in names.featured(analysis.plan, pairs, MOST_LINES - 1 if kept else room)
    ]
    kept += [name for name in rows if rows[name].family == "interaction" and name in settled]
    kept += near if len(kept) + len(near) <= room else []
    return {name: each for name, each in rows.items() if name in kept[:room]}


def _draw_effects(
    effects: list[Effect],
    heights: Mapping[str, float],
    look: Mapping[str, Look],
    scale: Scale,
    ax: Axes,
) -> None:
    ax.axvline(0, color=MUTED, linewidth=0.9)
    limits = ax.get_xlim()
    for effect in effects:
        y = heights[effect.contrast.name]
        if not effect.has_size:
            backing = {"facecolor": PAPER, "linewidth": 0, "edgecolor": "none", "pad": 1}
            middle = sum(limits) / 2
            ax.text(middle, y, NOT_ESTIMABLE, color=MUTED, ha="center", va="center", bbox=backing)
            continue
        colour = look[effect.contrast.subject].colour if effect.contrast.family == "pair" else INK
        bounds = when(has_interval(effect), f" ({interval(effect, scale)})")
        name = tooltip(f"{short_size(effect, scale)}{bounds}: {effect.verdict.ruling}")
        if has_interval(effect):
            ends = [effect.estimate.low, effect.estimate.high]
            inside = np.clip(ends, *limits)
            ax.plot(inside, [y, y], color=colour, linewidth=1.8, gid=name)
            for end, drawn, arrow in zip(ends, inside, "<>", strict=True):
                if end != drawn:
                    ax.plot(drawn, y, **Look(colour, arrow).dots)
        dot = Look(colour, "o", is_hollow=not effect.is_significant)
        ax.plot(effect.estimate.mean, y, markersize=6, gid=name, **dot.dots)


def _effect_axis(plan: Plan, effects: list[Effect], scale: Scale) -> Axis:
    """Return the x axis. Ratios go by their logs, so that 1/2 and 2 are equally far from 1."""
    is_ratio, goal = effects[0].is_ratio, effects[0].goal
    estimates = [effect.estimate for effect in effects if effect.has_size]
    least = math.log(2) if is_ratio else 0.0
    largest = max([least, *(abs(estimate.mean) for estimate in estimates)])
    ends = [end for e in estimates for end in (e.mean, e.low, e.high) if math.isfinite(end)]
    reach = FURTHEST_INTERVAL * largest or math.inf
    axis = value_axis(max(min([*ends, -least]), -reach), min(max([*ends, least]), reach))
    if is_ratio:
        powers = round_ticks(axis.start / least, axis.end / least, 6, whole=True)
        ticks = {p * least: f"1/{2**-p:g}" if p < 0 else f"{2**p:g}" for p in powers}
        return axis._replace(ticks=ticks, label=f"← better · ratio of {goal.unit}s")
    name = f"Δ {names.score(plan, effects[0].task)}{when(scale.is_percent, ' (points)')}"
    label = f"← better · {name}" if effects[0].lower_is_better else f"{name} · better →"
    return scaled(axis._replace(label=label), scale.factor)
