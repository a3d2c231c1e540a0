"""The forest plot of effects."""

import math
from collections.abc import Iterator, Mapping

import numpy as np

from ablate.analysis.contrasts import Contrast
from ablate.analysis.effects import Effect
from ablate.analysis.study import Analysis
from ablate.config.plan import Plan
from ablate.report.document import Picture
from ablate.report.drawing.axes import round_ticks, row_axis, scaled, value_axis
from ablate.report.drawing.style import (
    MOST_LINES,
    ROW_HEIGHT,
    columns_for,
    featured,
    looks,
    rows_that_fit,
)
from ablate.report.figures.chart import (
    INK,
    MUTED,
    Axis,
    Chart,
    Dots,
    Line,
    Look,
    Mark,
    Panel,
    Remark,
)
from ablate.report.tables.effects import effect_order, headline_effects
from ablate.report.wording import names
from ablate.report.wording.phrases import (
    NOT_ESTIMABLE,
    Scale,
    confidence,
    has_interval,
    interval,
    sentences,
    short_size,
    task_label,
    when,
)
from ablate.report.wording.scales import score_scales

FAMILY_GAP = 0.6  # in rows
FURTHEST_INTERVAL = 3  # times the largest estimate, or one wild interval would flatten the rest


def forest_pictures(analysis: Analysis) -> Iterator[Picture]:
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
        marks: list[Mark] = [Line([0, 0], [up.start, up.end], MUTED, 0.9)]
        for effect in shown:
            marks += _marks(effect, heights[effect.contrast.name], axis, look, scales[task])
        panels.append(Panel([task_label(plan, task)], axis, up, marks))
    planned = len({effect.contrast.name for effect in every})
    note = sentences(
        f"Estimates with {confidence(effects)} intervals.",
        when(any(effect.seeds == 1 for effect in effects), "One seed gives no interval."),
        when(
            any(e.seeds > 1 and e.estimate.sd == 0 and not e.obstacle for e in effects),
            "A difference that is the same in every seed gives no interval.",
        ),
        when(
            any(effect.obstacle == "one run" for effect in effects),
            "A variant whose seeds are all one run gives no interval.",
        ),
        when(any(effect.is_significant for effect in effects), "A filled dot is a settled effect."),
        when(
            len(rows) < planned,
            f"Of {planned:,} comparisons, {len(rows)} are drawn; effects.csv has them all.",
        ),
    )
    height = max(0.6, ROW_HEIGHT * (up.start - up.end))
    chart = Chart(panels, columns_for(len(panels)), height, has_rows=True)
    yield Picture("effects", "Effects", note, chart)


def _rows(analysis: Analysis, effects: list[Effect]) -> dict[str, Contrast]:
    """Return the comparisons to draw, by name. Where a page cannot hold all, the switches come
    first, then the interactions that are settled, and then pairs, if they all fit."""
    contrasts = {effect.contrast.name: effect.contrast for effect in effects}
    rows = {name: contrasts[name] for name in effect_order(analysis) if name in contrasts}
    room = rows_that_fit(max(1, len({effect.task for effect in effects})))
    if len(rows) <= room:
        return rows
    settled = {effect.contrast.name for effect in effects if effect.is_significant}
    kept = [name for name, each in rows.items() if each.family not in ("interaction", "pair")]
    pairs = {each.subject: name for name, each in rows.items() if each.family == "pair"}
    near = [pairs[v] for v in featured(analysis.plan, pairs, MOST_LINES - 1 if kept else room)]
    kept += [name for name in rows if rows[name].family == "interaction" and name in settled]
    kept += near if len(kept) + len(near) <= room else []
    return {name: each for name, each in rows.items() if name in kept[:room]}


def _marks(
    effect: Effect, y: float, axis: Axis, look: Mapping[str, Look], scale: Scale
) -> Iterator[Mark]:
    if not effect.has_size:
        yield Remark(y, NOT_ESTIMABLE)
        return
    colour = look[effect.contrast.subject].colour if effect.contrast.family == "pair" else INK
    ends = np.array([effect.estimate.low, effect.estimate.high])
    bounds = when(has_interval(effect), f" ({interval(effect, scale)})")
    name = f"{short_size(effect, scale)}{bounds}: {effect.verdict}"
    if not np.isnan(ends).any():
        inside = np.clip(ends, axis.start, axis.end)
        yield Line(inside, [y, y], colour, 1.8, name=name)
        for end, drawn, arrow in zip(ends, inside, "<>", strict=True):
            if end != drawn:
                yield Dots([drawn], [y], colour, arrow)
    yield Dots([effect.estimate.mean], [y], colour, "o", 6, not effect.is_significant, name=name)


def _effect_axis(plan: Plan, effects: list[Effect], scale: Scale) -> Axis:
    """Ratios are drawn by their logs, so that halving and doubling are equally far from 1."""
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
