"""The figures of every seed: a panel for each variant, and a line for each run."""

import math
from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection

from ablate.analysis.results.tables import Floats, RunKey
from ablate.analysis.study import Analysis
from ablate.analysis.summary import (
    RunCurves,
    scored_point,
    thinned,
)
from ablate.config.goal import Goal
from ablate.report.document import Picture, file_name
from ablate.report.figures.axes import (
    DASHED,
    INK,
    MUTED,
    PAPER,
    AxisScale,
    links,
    looks,
    only_some,
)
from ablate.report.figures.curves import curve_axes, dotted_lines, tasks_with_curves
from ablate.report.figures.facets import Facets
from ablate.report.wording import names
from ablate.report.wording.phrases import sentences, task_label, when

HEIGHT = 90  # of a panel, in points
MOST_PANELS, MOST_COLUMNS = 20, 5
MOST_SEEDS = 40  # in one panel; more would only be a blot
POINTS_IN_ALL = 250_000  # of all tasks' lines, which the page has to hold
LEAST_POINTS, MOST_POINTS = 40, 400  # of one line

# What can happen to a run: the caption's sentence, and the arguments of `Axes.scatter`.
_EVENTS: dict[str, tuple[str, dict[str, Any]]] = {
    "solved": ("A dot marks where a run was solved.", {"s": 5}),
    "scored": ("A ring marks the evaluation that is scored.", {"s": 20, "facecolor": PAPER}),
    "ended": ("A bar marks where a run ended early.", {"s": 36, "marker": "|"}),
    "diverged": (
        "A cross marks the last finite value of a run that diverged.",
        {"s": 25, "marker": "x"},
    ),
}


def seed_pictures(analysis: Analysis) -> Iterator[Picture]:
    """Yield a figure for each task, with a panel for each variant and a line for each run."""
    tasks = tasks_with_curves(analysis)
    for task in tasks:
        if picture := _every_seed(analysis, task, POINTS_IN_ALL // len(tasks)):
            yield picture


def _every_seed(analysis: Analysis, task: str, points: int) -> Picture | None:
    plan, goal, look = analysis.plan, analysis.plan.tasks[task], looks(analysis.plan)
    started = {
        variant: begun
        for variant, seeds in analysis.runs[task].items()
        if (begun := [run for run in seeds if run.traces])
    }
    runs = {v: started[v][:MOST_SEEDS] for v in names.featured(plan, started, MOST_PANELS)}
    every = [run for seeds in runs.values() for run in seeds]
    if not (
        frame := curve_axes(analysis, task, goal.metric, (r.trace(goal.metric) for r in every))
    ):
        return None
    each = min(MOST_POINTS, max(LEAST_POINTS, points // len(every)))
    panels, happened = [], set[str]()
    for variant, seeds in runs.items():
        by_key = {(variant, task, run.seed): run for run in seeds}
        events = _events(by_key, goal)
        draw = partial(_draw_seeds, by_key, goal, events, look[variant].colour, each)
        panels.append(frame.panel(names.variant(plan, variant), draw))
        happened.update(events)
    is_cut = any(len(started[variant]) > MOST_SEEDS for variant in runs)
    note = sentences(
        f"One line for each {f'of the first {MOST_SEEDS} seeds' if is_cut else 'seed'}.",
        when(analysis.repeats[task].one_run, "Seeds with identical curves are drawn once."),
        dotted_lines(goal),
        *(sentence for event, (sentence, _) in _EVENTS.items() if event in happened),
        when(
            any(run.outcome == "missing" for run in every),
            "Grey dashes are runs that still run, or never got to their end. They have no score.",
        ),
        only_some(len(runs), len(started)),
    )
    label, columns = task_label(plan, task), len(runs) / math.ceil(len(runs) / MOST_COLUMNS)
    title = f"{label}: every seed" if label else "Every seed"
    figure = Facets(panels, math.ceil(columns), HEIGHT, heading=label)
    return Picture(file_name("curves", task), title, note, figure)


_Events = dict[str, dict[RunKey, tuple[float, float]]]


def _draw_seeds(
    runs: dict[RunKey, RunCurves],
    goal: Goal,
    events: _Events,
    colour: str,
    points: int,
    ax: Axes,
    scale: AxisScale,
) -> None:
    scored: dict[RunKey, Floats] = {}
    unscored: dict[RunKey, Floats] = {}
    for key, run in runs.items():
        steps, values = thinned(run.trace(goal.metric), points)
        heights, is_scored = scale.place(values), run.outcome != "missing"
        if len(steps) == 1:  # One evaluation makes no line.
            ax.scatter(steps, heights, 10, colour if is_scored else MUTED, urls=links([key]))
        elif len(steps):
            (scored if is_scored else unscored)[key] = np.column_stack([steps, heights])
    opacity = min(0.85, 2.5 / math.sqrt(len(runs) + 1))
    solid: dict[str, Any] = {"color": colour, "linewidth": 0.9, "alpha": opacity}
    dashed: dict[str, Any] = {"color": MUTED, "linewidth": 0.7, "linestyle": DASHED}
    for lines, style in ((scored, solid), (unscored, dashed)):
        if lines:
            collection = LineCollection(list(lines.values()), urls=links(lines), **style)
            ax.add_collection(collection, autolim=False)
    for event, found in events.items():
        (x, y), style = np.transpose(list(found.values())), _EVENTS[event][1]
        ax.scatter(x, scale.place(y), color=INK, zorder=3, urls=links(found), **style)


def _events(runs: dict[RunKey, RunCurves], goal: Goal) -> _Events:
    """Return the step and value at which each run was solved, scored, ended or diverged."""
    events: _Events = defaultdict(dict)
    for key, run in runs.items():
        steps, values = run.trace(goal.metric)
        if run.outcome == "missing" or not (known := np.isfinite(values)).any():
            continue
        steps, values = steps[known], values[known]
        if point := scored_point(run, goal):
            events["scored"][key] = point
        if run.outcome == "solved":
            events["solved"][key] = run.solved_step, np.interp(run.solved_step, steps, values)
        if run.outcome == "diverged":
            events["diverged"][key] = steps[-1], values[-1]
        elif run.steps < goal.extent and not (run.outcome == "solved" and goal.stop_when_solved):
            events["ended"][key] = steps[-1], values[-1]
    return events
