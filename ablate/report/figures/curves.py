"""Figures of training curves: the variants' medians, and the solved fraction."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes

from ablate.analysis.results.tables import Floats, Trace
from ablate.analysis.study import Analysis
from ablate.analysis.summary import (
    RunCurves,
    finished,
    median_curve,
    scored_point,
    solved_fraction,
)
from ablate.config.goal import Goal
from ablate.config.plan import Plan
from ablate.report.document import Picture
from ablate.report.figures.axes import (
    DOTTED,
    INK,
    MOST_LINES,
    MUTED,
    Appearance,
    Axis,
    AxisScale,
    looks,
    only_some,
    scaled,
    step_axis,
    tooltip,
)
from ablate.report.figures.facets import Facet, Facets, columns_for
from ablate.report.wording import names
from ablate.report.wording.phrases import AS_LOGGED, listed, sentences, task_label, unit, when
from ablate.report.wording.scales import heading, score_scales

HEIGHT = 173  # of a panel, in points
WIDE_RANGE = 100  # the factor between values that calls for a log scale
FEW_POINTS = 12  # so few that each gets a marker
MARKERS_ON_A_LINE = 5
UNKNOWN = Appearance(MUTED, "o")  # a published variant that this study lacks


class CurveAxes(NamedTuple):
    """The axes and the threshold that the curves of one metric on one task share."""

    x: Axis
    y: Axis
    scale: AxisScale
    threshold: float | None
    at: float | None

    def panel(self, title: str, draw: Callable[[Axes, AxisScale], None]) -> Facet:
        def with_threshold(ax: Axes) -> None:
            if self.threshold is not None:
                height = float(self.scale.place(self.threshold))
                ax.axhline(height, color=INK, linewidth=0.7, linestyle=DOTTED)
            if self.at:
                ax.axvline(self.at, color=INK, linewidth=0.7, linestyle=DOTTED)
            draw(ax, self.scale)

        return Facet([title], self.x, self.y, with_threshold)


def curve_axes(
    analysis: Analysis, task: str, metric: str, traces: Iterable[Trace]
) -> CurveAxes | None:
    """Return axes whose limits cover all of `traces`, or None if none has a finite value."""
    goal, drawn = analysis.plan.tasks[task], [trace for trace in traces if len(trace.steps)]
    values = np.concatenate([np.empty(0), *(trace.values for trace in drawn)])
    if not len(values := values[np.isfinite(values)]):
        return None
    threshold = goal.threshold if metric == goal.metric else None
    if threshold is None:
        scale = AxisScale(values, log=bool(0 < WIDE_RANGE * values.min() < values.max()))
    elif goal.direction == "min" and threshold > 0 and values.min() >= 0:
        scale = AxisScale(np.append(values, threshold), log=True, floor=threshold / 10)
    else:
        scale = AxisScale(np.append(values, threshold), log=False)
    # Epochs that count from 1 leave no gap at 0, which among a few would be a wide one.
    first = int(goal.units == "epochs" and all(trace.steps[0] for trace in drawn))
    last = max(goal.extent, *(trace.steps[-1] for trace in drawn))
    units = score_scales(analysis)[task] if metric == goal.metric else AS_LOGGED
    y = scaled(scale.axis(heading(names.metric(analysis.plan, metric), units)), units.factor)
    return CurveAxes(_cost_axis(first, last, goal), y, scale, threshold, goal.at)


def tasks_with_curves(analysis: Analysis) -> list[str]:
    """Return the tasks that have training curves, rather than one result for each run."""
    goals = analysis.plan.tasks
    return [t for t in goals if not goals[t].open_ended or analysis.most_evaluations(t) > 1]


def _cost_axis(first: int, last: float, goal: Goal) -> Axis:
    label = goal.x or ("training step" if goal.unit == "step" else goal.unit)
    return step_axis(first, last, label, whole=not goal.x)


def plot_curve(
    ax: Axes, x: Floats, y: Floats, look: Appearance, name: str, stagger: float = 0
) -> None:
    """Plot a line with a few markers, offset by `stagger` (0 to 1) of the gap between two."""
    stride = 1 if len(x) <= FEW_POINTS else len(x) // MARKERS_ON_A_LINE
    ax.plot(x, y, markevery=(int(stride * stagger), stride), gid=tooltip(name), **look.line)


class _PublishedCurve(NamedTuple):
    name: str
    source: str
    look: Appearance
    trace: Trace


def median_pictures(analysis: Analysis) -> Iterator[Picture]:
    """Yield the figure of each variant's median curve, with a panel for each task and metric."""
    plan, look = analysis.plan, looks(analysis.plan)
    tasks = tasks_with_curves(analysis)
    drawn, started = _variants(analysis, tasks)
    panels, remarks, legend = [], [], {names.variant(plan, v): look[v] for v in drawn}
    for task in tasks:
        goal = plan.tasks[task]
        runs = {v: finished(analysis.runs[task].get(v, [])) for v in drawn}
        for metric, theirs in _published(plan, task, look).items():
            medians = {v: median_curve(seeds, goal, metric) for v, seeds in runs.items()}
            scored = {v: _typical_score(seeds, goal) for v, seeds in runs.items()}
            scored = scored if metric == goal.metric else {}
            traces = [*medians.values(), *scored.values(), *(each.trace for each in theirs)]
            if not any(runs.values()) or not (frame := curve_axes(analysis, task, metric, traces)):
                continue
            draw = partial(_draw_medians, plan, look, goal, medians, scored, theirs)
            panels.append(frame.panel(task_label(plan, task), draw))
            legend |= {each.name: each.look for each in theirs}
            remarks += _remarks(goal, [run for seeds in runs.values() for run in seeds])
    if not panels:
        return
    sources = dict.fromkeys(entry.source for entry in plan.published if entry.curves)
    note = sentences(
        "The median over finished runs.",
        *dict.fromkeys(remarks),
        f"Dotted curves are from {listed(sources)}." if sources else "",
        only_some(len(drawn), started),
    )
    figure = Facets(panels, columns_for(len(panels)), HEIGHT, list(legend.items()))
    yield Picture("curves", "Median curves", note, figure)


def _draw_medians(
    plan: Plan,
    look: Mapping[str, Appearance],
    goal: Goal,
    medians: Mapping[str, Trace],
    scored: Mapping[str, Trace],
    theirs: list[_PublishedCurve],
    ax: Axes,
    scale: AxisScale,
) -> None:
    for place, (variant, (steps, values)) in enumerate(medians.items()):
        if not (known := np.isfinite(values)).any():
            continue
        x, y = steps[known].astype(float), scale.place(values[known])
        own, name = look[variant], names.variant(plan, variant)
        plot_curve(ax, x, y, own, name, place / len(medians))
        if not known[-1]:
            ax.plot(x[-1], y[-1], "x", color=own.colour, markersize=7, gid=tooltip(name))
        elif x[-1] < goal.extent:
            ax.plot(x[-1], y[-1], markersize=8, gid=tooltip(name), **own.dots)
    for variant, (steps, values) in scored.items():
        if len(steps):
            ring = Appearance(look[variant].colour, "o", is_hollow=True)
            name = f"{names.variant(plan, variant)}: the median of the scored evaluations"
            ax.plot(steps, scale.place(values), markersize=7.5, gid=tooltip(name), **ring.dots)
    for name, source, own, (steps, values) in theirs:
        plot_curve(ax, steps.astype(float), scale.place(values), own, f"{name}: {source}")


def _typical_score(runs: list[RunCurves], goal: Goal) -> Trace:
    """Return one point, the median step and value of the checkpoints that the runs are scored at.

    It is empty unless they are scored at their best checkpoint, or one chosen by `goal.select`.
    """
    points = [point for run in runs if (point := scored_point(run, goal))]
    middle = np.median(points, axis=0, keepdims=True) if points else np.empty((0, 2))
    return Trace(middle[:, 0] if goal.x else np.rint(middle[:, 0]), middle[:, 1])


def _remarks(goal: Goal, runs: list[RunCurves]) -> list[str]:
    outcomes = {run.outcome for run in runs}
    ends = {run.steps for run in runs if run.outcome == "unsolved"}
    return [
        when(
            goal.stop_when_solved and "solved" in outcomes,
            "A run that stopped when solved ranks first from then on, and a large marker ends the "
            "line when half have stopped.",
        ),
        when(
            ends - {goal.extent},
            "The runs differ in length, and a large marker ends each median with its shortest.",
        ),
        when(
            "diverged" in outcomes,
            "A run that diverged ranks last from then on, and a cross ends the line if half do.",
        ),
        when(
            any(scored_point(run, goal) for run in runs),
            f"A ring marks the median {goal.x or goal.unit} and value at which runs are scored.",
        ),
        dotted_lines(goal),
    ]


def dotted_lines(goal: Goal) -> str:
    return sentences(
        when(goal.threshold is not None, "The level dotted line is the threshold."),
        when(goal.at, "Runs count up to the upright dotted line."),
    )


def _published(
    plan: Plan, task: str, look: Mapping[str, Appearance]
) -> dict[str, list[_PublishedCurve]]:
    """Return the curves from papers to draw beside ours, by metric, the scored metric first."""
    own = plan.tasks[task].metric
    found: dict[str, list[_PublishedCurve]] = {own: []}
    for entry in plan.published:
        for variant, points in entry.curves.items() if entry.task == task else ():
            steps, name = sorted(points), f"{names.variant(plan, variant)}, published"
            trace = Trace(np.array(steps, dtype=np.int64), np.array([points[n] for n in steps]))
            dotted = look.get(variant, UNKNOWN)._replace(linestyle=DOTTED, is_hollow=True)
            curve = _PublishedCurve(name, entry.source, dotted, trace)
            found.setdefault(entry.metric or own, []).append(curve)
    return found


def _variants(analysis: Analysis, tasks: list[str]) -> tuple[list[str], int]:
    """Return the variants to draw, and how many have a finished run."""
    started = {v for task in tasks for v, runs in analysis.runs[task].items() if finished(runs)}
    return names.featured(analysis.plan, started, MOST_LINES), len(started)


def solved_pictures(analysis: Analysis) -> Iterator[Picture]:
    """Yield the figure of the share of runs solved by each step, for tasks with a threshold."""
    plan, look = analysis.plan, looks(analysis.plan)
    goals = {
        task: plan.tasks[task]
        for task in tasks_with_curves(analysis)
        if plan.tasks[task].threshold is not None
        and any(map(finished, analysis.runs[task].values()))
    }
    if not goals:
        return
    drawn, started = _variants(analysis, list(goals))

    def draw(task: str, ax: Axes) -> None:
        for place, variant in enumerate(drawn):
            steps, shares = solved_fraction(analysis.runs[task].get(variant, []), goals[task])
            ax.plot(
                steps,
                shares - 0.06 * ((place + 0.5) / len(drawn) - 0.5),
                drawstyle="steps-post",
                linewidth=1.2,
                markevery=(1, max(1, len(steps) // MARKERS_ON_A_LINE)),
                gid=tooltip(names.variant(plan, variant)),
                **look[variant].line,
            )

    share, panels = Axis(-0.06, 1.06, {0: "0%", 0.5: "50%", 1: "100%"}, "runs solved"), []
    for task, goal in goals.items():
        x = _cost_axis(0, goal.cap, goal)
        panels.append(Facet([task_label(plan, task)], x, share, partial(draw, task)))
    note = sentences(
        "The share of finished runs. Lines are nudged apart so that none hides another.",
        only_some(len(drawn), started),
    )
    legend = [(names.variant(plan, variant), look[variant]) for variant in drawn]
    figure = Facets(panels, columns_for(len(panels)), HEIGHT, legend)
    yield Picture("solved", f"Solved fraction by {unit(goals.values())}", note, figure)
