"""Figures of results: the forest plot of effects, each run's score, and what probes measured."""

import math
from collections.abc import Iterator, Mapping
from functools import partial
from itertools import repeat
from typing import get_args

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from ablate.analysis.contrasts import Contrast, Family
from ablate.analysis.effects import Effect
from ablate.analysis.scores import final_scores, finished_runs
from ablate.analysis.study import Analysis
from ablate.config.plan import Plan, ProbeDisplay
from ablate.report.document import Picture
from ablate.report.figures.axes import (
    INK,
    MOST_LINES,
    MUTED,
    PAPER,
    Appearance,
    Axis,
    AxisScale,
    links,
    looks,
    only_some,
    round_ticks,
    row_axis,
    scaled,
    tooltip,
    value_axis,
)
from ablate.report.figures.curves import plot_curve
from ablate.report.figures.facets import ROW_HEIGHT, Facet, Facets, columns_for, rows_that_fit
from ablate.report.tables.effects import headline_effects
from ablate.report.wording import names, phrases
from ablate.report.wording.phrases import Scale, sentences, task_label, when
from ablate.report.wording.scales import heading, score_scales

MOST_BANDS = 4  # variants whose ranges can overlap and still be told apart
FAMILY_GAP = 0.6  # in rows
FURTHEST_INTERVAL = 3  # times the largest estimate, or one wild interval would flatten the rest


def forest_pictures(analysis: Analysis) -> Iterator[Picture]:
    """Yield the figure of each effect with its interval, with a panel for each task."""
    plan, every = analysis.plan, headline_effects(analysis)
    rows = _rows(analysis, every)
    effects = [effect for effect in every if effect.contrast.name in rows]
    if not (sized := [effect for effect in effects if effect.has_size]):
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
        axis = effect_axis(plan, shown, scales[task])
        draw = partial(_draw_effects, shown, heights, look, scales[task])
        panels.append(Facet([task_label(plan, task)], axis, up, draw))
    planned = len({effect.contrast.name for effect in every})
    note = sentences(
        when(any(effect.is_significant for effect in sized), "A filled mark is a settled effect."),
        when(any(effect.bound for effect in sized), "A triangle is a bound, and points beyond it."),
        phrases.intervals_note(effects, "Lines are intervals at"),
        when(any(e.survivors for e in sized), "Sizes leave out the seeds that lost a run."),
        when(
            len(rows) < planned,
            f"Of {planned:,} comparisons, {len(rows)} are drawn; effects.csv has them all.",
        ),
    )
    height = ROW_HEIGHT * max(3, up.start - up.end)
    yield Picture("effects", "Effects", note, Facets(panels, columns_for(len(panels)), height))


def _rows(analysis: Analysis, effects: list[Effect]) -> dict[str, Contrast]:
    """Return the comparisons that get a row in the forest plot, by name.

    If a page cannot hold all, the switches come first, then significant interactions, and then
    comparisons of two variants, if they all fit.
    """
    contrasts = {effect.contrast.name: effect.contrast for effect in effects}
    planned = sorted(analysis.effects, key=lambda e: get_args(Family).index(e.contrast.family))
    rows = {name: contrasts[name] for e in planned if (name := e.contrast.name) in contrasts}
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
    look: Mapping[str, Appearance],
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
            text = effect.verdict.ruling + when(
                effect.losses, f", {phrases.lost_cell(effect)} lost"
            )
            ax.text(middle, y, text, color=MUTED, ha="center", va="center", bbox=backing)
            continue
        colour = look[effect.contrast.subject].colour if effect.contrast.family == "pair" else INK
        bounds = when(effect.verdict.interval, f" ({phrases.interval(effect, scale)})")
        name = tooltip(f"{phrases.short_size(effect, scale)}{bounds}: {effect.verdict.ruling}")
        if effect.verdict.interval:
            ends = interval_ends(effect)
            inside = np.clip(ends, *limits)
            ax.plot(inside, [y, y], color=colour, linewidth=1.8, gid=name)
            for end, drawn, arrow in zip(ends, inside, "34", strict=True):  # It goes on.
                if end != drawn:
                    ax.plot(drawn, y, marker=arrow, markersize=9, color=colour)
        marker = {"lower": ">", "upper": "<", None: "o"}[effect.bound]
        dot = Appearance(colour, marker, is_hollow=not effect.is_significant)
        ax.plot(effect.estimate.mean, y, markersize=6, gid=name, **dot.dots)


def interval_ends(effect: Effect) -> tuple[float, ...]:
    """Return the ends of the verdict's interval on the axis of effects, if it has one."""
    verdict = effect.verdict
    return effect.measured.interval(1 - verdict.confidence) if verdict.interval else ()


def effect_axis(plan: Plan, effects: list[Effect], scale: Scale) -> Axis:
    """Return an axis for effects. Ratios get a log scale, so that 1/2 mirrors 2."""
    is_ratio, goal = effects[0].is_ratio, effects[0].goal
    sized = [effect for effect in effects if effect.has_size]
    least = math.log(2) if is_ratio else 0.0
    largest = max([least, *(abs(effect.measured.mean) for effect in sized)])
    ends = [
        end for e in sized for end in (e.measured.mean, *interval_ends(e)) if math.isfinite(end)
    ]
    reach = FURTHEST_INTERVAL * largest or math.inf
    axis = value_axis(max(min([*ends, -least]), -reach), min(max([*ends, least]), reach))
    if is_ratio:
        powers = round_ticks(axis.start / least, axis.end / least, 6, whole=True)
        ticks = {p * least: f"1/{2**-p:g}" if p < 0 else f"{2**p:g}" for p in powers}
        return axis._replace(ticks=ticks, label=f"← better · ratio of {goal.units}")
    name = f"Δ {names.score(plan, effects[0].task)}{when(scale.is_percent, ' (points)')}"
    label = f"← better · {name}" if effects[0].lower_is_better else f"{name} · better →"
    return scaled(axis._replace(label=label), scale.factor)


def final_value_pictures(analysis: Analysis) -> Iterator[Picture]:
    """Yield the figure of every run's score, for the tasks that are not scored by steps."""
    plan, finals, units = analysis.plan, [], score_scales(analysis)
    distinct = analysis.distinct(analysis.results.runs)
    for task, goal in plan.tasks.items():
        if not goal.by_steps:
            runs = finished_runs(distinct, task)
            name = heading(names.score(plan, task), units[task])
            values = units[task].factor * final_scores(runs, goal)
            finals.append(runs.assign(name=name, value=values))
    if finals and len(rows := pd.concat(finals).dropna(subset="value")):
        yield strip_picture(plan, "final", ProbeDisplay(title="Scores of every seed"), rows)


def _by_panel(rows: pd.DataFrame) -> tuple[dict[tuple[str, str], pd.DataFrame], int]:
    """Split a probe's measurements into one panel per (task, name), and pick the column count."""
    groups = rows.groupby(["task", "name"], sort=False)
    panels = {(str(task), str(name)): group for (task, name), group in groups}
    measured, tasks = list(rows["name"].unique()), list(rows["task"].unique())
    if len(panels) == len(measured) * len(tasks) and 1 < len(tasks) <= 4:
        return {(task, name): panels[task, name] for name in measured for task in tasks}, len(tasks)
    most_names = int(rows.groupby("task")["name"].nunique().max())
    return panels, 4 if most_names in (2, 4) else 3


def _title(plan: Plan, task: str, name: str) -> list[str]:
    return [*filter(None, [task_label(plan, task)]), name]


def _scales(rows: pd.DataFrame, display: ProbeDisplay) -> dict[str, AxisScale]:
    """Return one axis scale per task for a probe's values, so that its panels are comparable."""
    return {
        str(task): AxisScale(group["value"], display.log_y) for task, group in rows.groupby("task")
    }


def strip_picture(plan: Plan, file: str, display: ProbeDisplay, rows: pd.DataFrame) -> Picture:
    """Return a strip plot of a probe's values: a row for each variant, and a dot for each seed."""
    (groups, columns), look, present = _by_panel(rows), looks(plan), set(rows["variant"])
    drawn = names.featured(plan, present, rows_that_fit(len(groups)))
    scales = _scales(rows[rows["variant"].isin(drawn)], display)
    up = row_axis({y: names.variant(plan, v) for y, v in enumerate(drawn)})

    def draw(task: str, group: pd.DataFrame, ax: Axes) -> None:
        variants, seeds, values = (group[each].to_numpy() for each in ("variant", "seed", "value"))
        spread, means = np.full(len(group), np.nan), {}
        for y, variant in enumerate(drawn):
            if (own := (variants == variant) & ~np.isnan(values)).any():
                spread[own] = y + np.linspace(-0.25, 0.25, own.sum() + 2)[1:-1]
                means[y] = values[own].mean()
        scale = scales[task]
        x = scale.place(values)
        shown = np.isfinite(x + spread)
        runs = zip(variants[shown], repeat(task), seeds[shown].tolist())
        colours = [look[variant].colour for variant in variants[shown]]
        ax.scatter(x[shown], spread[shown], 16, colours, alpha=0.8, linewidths=0, urls=links(runs))
        ax.plot(scale.place(list(means.values())), list(means), "|", color=INK, markersize=10)

    panels = [
        Facet(
            _title(plan, task, name),
            scales[task].axis(display.y_label),
            up,
            partial(draw, task, group),
        )
        for (task, name), group in groups.items()
        if task in scales
    ]
    note = sentences(
        "A dot for each seed, and a bar at their mean.", only_some(len(drawn), len(present))
    )
    figure = Facets(panels, columns, ROW_HEIGHT * (len(drawn) + 0.4))
    return Picture(file, display.title, note, figure)


def _middle_seeds(rows: pd.DataFrame) -> pd.DataFrame:
    """Keep only each variant's one or two middle values at each x, which fix its median curve."""
    values = rows.groupby(["task", "name", "variant", "x"])["value"]
    middle = (values.transform("count") + 1) / 2
    return rows[(values.rank(method="first") - middle).abs() <= 0.5]


def curve_picture(plan: Plan, file: str, display: ProbeDisplay, rows: pd.DataFrame) -> Picture:
    """Return a figure of the curves that a probe measured, as each variant's median."""
    look, present = looks(plan), set(rows["variant"])
    drawn = {v: names.variant(plan, v) for v in names.featured(plan, present, MOST_LINES)}
    rows = rows[rows["variant"].isin(list(drawn))]
    has_bands, panels = len(drawn) <= MOST_BANDS, []
    rows = rows if has_bands else _middle_seeds(rows)
    (groups, columns), scales = _by_panel(rows), _scales(rows, display)

    def draw(task: str, group: pd.DataFrame, ax: Axes) -> None:
        # Placed first: zeros and infinities then have a finite height to take a median of.
        placed = group.assign(value=scales[task].place(group["value"]))
        summary = placed.groupby(["variant", "x"])["value"].agg(["min", "median", "max"])
        variants, numbers = summary.index.get_level_values(0), summary.reset_index("x").to_numpy()
        for place, variant in enumerate(drawn):
            x, low, median, high = numbers[variants == variant].T
            if has_bands and len(x):
                ax.fill_between(x, low, high, facecolor=look[variant].colour, alpha=0.15)
            plot_curve(ax, x, median, look[variant], drawn[variant], place / len(drawn))

    for (task, name), group in groups.items():
        is_whole = bool((group["x"] % 1 == 0).all())
        across = value_axis(group["x"].min(), group["x"].max(), display.x_label, whole=is_whole)
        up = scales[task].axis(display.y_label)
        panels.append(Facet(_title(plan, task, name), across, up, partial(draw, task, group)))
    note = sentences(
        f"The median over seeds{when(has_bands, ', shaded from the lowest to the highest')}.",
        when(
            display.log_y and (rows["value"] == 0).any(),
            "The scale is logarithmic, and exact zeros have a line of their own at the bottom.",
        ),
        only_some(len(drawn), len(present)),
    )
    legend = [(name, look[variant]) for variant, name in drawn.items()]
    figure = Facets(panels, columns, 137 if len(panels) <= 3 else 101, legend)
    return Picture(file, display.title, note, figure)
