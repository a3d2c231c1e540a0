"""Figures that set the variants side by side as they train: medians, and the solved fraction."""

from collections.abc import Iterator, Mapping

import numpy as np

from ablate.analysis.convergence import (
    RunCurves,
    finished,
    median_curve,
    scored_point,
    solved_fraction,
)
from ablate.analysis.results.tables import Floats, Trace
from ablate.analysis.study import Analysis
from ablate.config.goal import Goal
from ablate.config.plan import Plan
from ablate.report.document import Picture
from ablate.report.drawing.axes import step_axis
from ablate.report.drawing.style import MOST_LINES, columns_for, featured, looks, only_some
from ablate.report.figures.chart import DOTTED, MUTED, Axis, Chart, Dots, Line, Look, Mark, Panel
from ablate.report.figures.curve_frames import (
    FEW_POINTS,
    Frame,
    frame,
    step_label,
    tasks_with_curves,
)
from ablate.report.wording import names
from ablate.report.wording.phrases import listed, sentences, task_label, unit, when

HEIGHT = 2.4
MARKERS_ON_A_LINE = 5
UNKNOWN = Look(MUTED, "o")  # a published variant that this study lacks


def median_pictures(analysis: Analysis) -> Iterator[Picture]:
    plan, look = analysis.plan, looks(analysis.plan)
    tasks = tasks_with_curves(analysis)
    drawn, started = _variants(analysis, tasks)
    panels, remarks, legend = [], [], _legend(plan, drawn, look)
    for task in tasks:
        goal = plan.tasks[task]
        runs = {v: finished(analysis.runs[task].get(v, [])) for v in drawn}
        for metric, theirs in _published(plan, task).items():
            medians = {v: median_curve(seeds, goal, metric) for v, seeds in runs.items()}
            scored = {v: _typical_score(seeds, goal) for v, seeds in runs.items()}
            scored = scored if metric == goal.metric else {}
            traces = [*medians.values(), *scored.values(), *(trace for *_, trace in theirs)]
            if not any(runs.values()) or not (axes := frame(analysis, task, metric, traces)):
                continue
            marks = [*_medians(plan, goal, medians, axes, look)]
            for variant, (steps, values) in scored.items():
                name = f"{names.variant(plan, variant)}: the median of the scored evaluations"
                style = look[variant].colour, "o", 7.5, True
                marks += [Dots(steps, axes.scale.place(values), *style, name=name)] * len(steps)
            for source, variant, (steps, values) in theirs:
                own = look.get(variant, UNKNOWN)._replace(dashes=DOTTED, is_hollow=True)
                name = f"{names.variant(plan, variant)}, published"
                legend[name] = own
                marks += curve(
                    steps.astype(float), axes.scale.place(values), own, f"{name}: {source}"
                )
            panels.append(axes.panel([task_label(plan, task)], marks))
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
    chart = Chart(panels, columns_for(len(panels)), HEIGHT, tuple(legend.items()))
    yield Picture("curves", "Median curves", note, chart)


def curve(x: Floats, y: Floats, look: Look, name: str, stagger: float = 0.0) -> list[Mark]:
    """Markers are staggered, so that those of lines that coincide do not hide each other."""
    stride = 1 if len(x) <= FEW_POINTS else len(x) // MARKERS_ON_A_LINE
    some = slice(int(stride * stagger), None, stride)
    return [
        Line(x, y, look.colour, dashes=look.dashes, name=name),
        Dots(x[some], y[some], look.colour, look.marker, is_hollow=look.is_hollow, name=name),
    ]


def _medians(
    plan: Plan, goal: Goal, medians: Mapping[str, Trace], axes: Frame, look: Mapping[str, Look]
) -> Iterator[Mark]:
    for place, (variant, (steps, values)) in enumerate(medians.items()):
        if not (known := np.isfinite(values)).any():
            continue
        x, y, name = (
            steps[known].astype(float),
            axes.scale.place(values[known]),
            names.variant(plan, variant),
        )
        yield from curve(x, y, look[variant], name, place / len(medians))
        if not known[-1]:
            yield Dots(x[-1:], y[-1:], look[variant].colour, "x", 7, name=name)
        elif x[-1] < goal.budget:
            yield Dots(x[-1:], y[-1:], look[variant].colour, look[variant].marker, 8, name=name)


def _typical_score(runs: list[RunCurves], goal: Goal) -> Trace:
    """Return one point, if runs are scored at an evaluation other than their last."""
    points = [point for run in runs if (point := scored_point(run, goal))]
    middle = np.median(points, axis=0, keepdims=True) if points else np.empty((0, 2))
    return Trace(np.rint(middle[:, 0]).astype(np.int64), middle[:, 1])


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
            ends - {goal.budget},
            "The runs differ in length, and a large marker ends each median with its shortest.",
        ),
        when(
            "diverged" in outcomes,
            "A run that diverged ranks last from then on, and a cross ends the line if half do.",
        ),
        when(
            any(scored_point(run, goal) for run in runs),
            f"A ring marks the median {goal.unit} and value at which runs are scored.",
        ),
        when(goal.threshold is not None, "The level dotted line is the threshold."),
    ]


def _published(plan: Plan, task: str) -> dict[str, list[tuple[str, str, Trace]]]:
    """Return each curve's source and variant, by metric. The task's own metric comes first."""
    own = plan.tasks[task].metric
    found: dict[str, list[tuple[str, str, Trace]]] = {own: []}
    for entry in plan.published:
        for variant, points in entry.curves.items() if entry.task == task else ():
            steps = sorted(points)
            trace = Trace(np.array(steps, dtype=np.int64), np.array([points[n] for n in steps]))
            found.setdefault(entry.metric or own, []).append((entry.source, variant, trace))
    return found


def _variants(analysis: Analysis, tasks: list[str]) -> tuple[list[str], int]:
    """Return the variants to draw, and how many have a finished run."""
    started = {v for task in tasks for v, runs in analysis.runs[task].items() if finished(runs)}
    return featured(analysis.plan, started, MOST_LINES), len(started)


def _legend(plan: Plan, variants: list[str], look: Mapping[str, Look]) -> dict[str, Look]:
    return {names.variant(plan, variant): look[variant] for variant in variants}


def solved_pictures(analysis: Analysis) -> Iterator[Picture]:
    plan, look = analysis.plan, looks(analysis.plan)
    tasks = [
        task
        for task in tasks_with_curves(analysis)
        if plan.tasks[task].threshold is not None
        and any(map(finished, analysis.runs[task].values()))
    ]
    if not tasks:
        return
    (drawn, started), panels = _variants(analysis, tasks), []
    share = Axis(-0.06, 1.06, {0: "0%", 0.5: "50%", 1: "100%"}, "runs solved")
    for task in tasks:
        goal, marks = plan.tasks[task], list[Mark]()
        for place, variant in enumerate(drawn):
            steps, shares = solved_fraction(analysis.runs[task].get(variant, []), goal)
            heights = shares - 0.06 * ((place + 0.5) / len(drawn) - 0.5)
            (colour, marker, dashes, _), name = look[variant], names.variant(plan, variant)
            stairs = np.repeat(steps, 2)[1:], np.repeat(heights, 2)[:-1]
            some = slice(1, None, max(1, len(steps) // MARKERS_ON_A_LINE))
            marks.append(Line(*stairs, colour, 1.2, dashes, name=name))
            marks.append(Dots(steps[some], heights[some], colour, marker, name=name))
        x = step_axis(0, goal.budget, step_label(goal))
        panels.append(Panel([task_label(plan, task)], x, share, marks))
    note = sentences(
        "The share of finished runs. Lines are nudged apart so that none hides another.",
        only_some(len(drawn), started),
    )
    legend = tuple(_legend(plan, drawn, look).items())
    title = f"Solved fraction by {unit(plan.tasks[task] for task in tasks)}"
    yield Picture("solved", title, note, Chart(panels, columns_for(len(panels)), HEIGHT, legend))
