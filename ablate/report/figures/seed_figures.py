"""A figure for each task, with a line for each run."""

import math
from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from ablate.analysis.convergence import RunCurves, scored_point, thinned
from ablate.analysis.results.tables import CellKey
from ablate.analysis.study import Analysis
from ablate.config.goal import Goal
from ablate.report.document import Picture, file_name
from ablate.report.drawing.style import featured, looks, only_some
from ablate.report.figures.chart import DASHED, INK, MUTED, Chart, Dots, Line, Mark
from ablate.report.figures.curve_frames import Frame, frame, tasks_with_curves
from ablate.report.wording import names
from ablate.report.wording.phrases import sentences, task_label, when

MOST_PANELS, MOST_COLUMNS = 20, 5
MOST_SEEDS = 40  # in one panel; more would only be a blot
POINTS_IN_ALL = 250_000  # of all tasks' lines, which the page has to hold
LEAST_POINTS, MOST_POINTS = 40, 400  # of one line
HEIGHT = 1.25

# What befell a run: its marker, its size, and the caption's sentence.
_EVENTS = {
    "solved": ("o", 3.2, "A dot marks where a run was solved."),
    "scored": ("o", 4.5, "A ring marks the evaluation that is scored."),
    "ended": ("|", 6.0, "A bar marks where a run ended early."),
    "diverged": ("x", 5.0, "A cross marks the last finite value of a run that diverged."),
}


def seed_pictures(analysis: Analysis) -> Iterator[Picture]:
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
    runs = {v: started[v][:MOST_SEEDS] for v in featured(plan, started, MOST_PANELS)}
    every = [run for seeds in runs.values() for run in seeds]
    if not (axes := frame(analysis, task, goal.metric, (r.trace(goal.metric) for r in every))):
        return None
    each = min(MOST_POINTS, max(LEAST_POINTS, points // len(every)))
    panels, befell = [], set[str]()
    for variant, seeds in runs.items():
        cells = {(variant, task, run.seed): run for run in seeds}
        marks = [*_lines(cells, goal, axes, look[variant].colour, each)]
        for event, found in _events(cells, goal).items():
            (marker, size, _), (x, y) = _EVENTS[event], np.transpose(list(found.values()))
            style = INK, marker, size, event == "scored"
            marks.append(Dots(x, axes.scale.place(y), *style, runs=tuple(found)))
            befell.add(event)
        panels.append(axes.panel([names.variant(plan, variant)], marks))
    unscored = "short or unfinished" if goal.open_ended else "unfinished"
    is_cut = any(len(started[variant]) > MOST_SEEDS for variant in runs)
    note = sentences(
        f"One line for each {f'of the first {MOST_SEEDS} seeds' if is_cut else 'seed'}.",
        when(analysis.repeats[task].one_run, "Seeds with identical curves are drawn once."),
        when(goal.threshold is not None, "The level dotted line is the threshold."),
        *(sentence for event, (*_, sentence) in _EVENTS.items() if event in befell),
        when(
            any(run.outcome == "missing" for run in every),
            f"Grey dashes are {unscored} runs, which are not scored.",
        ),
        only_some(len(runs), len(started)),
    )
    heading, columns = task_label(plan, task), len(runs) / math.ceil(len(runs) / MOST_COLUMNS)
    title = f"{heading}: every seed" if heading else "Every seed"
    chart = Chart(panels, math.ceil(columns), HEIGHT, heading=heading)
    return Picture(file_name("curves", task), title, note, chart)


def _lines(
    runs: dict[CellKey, RunCurves], goal: Goal, axes: Frame, colour: str, points: int
) -> Iterator[Mark]:
    opacity = min(0.85, 2.5 / math.sqrt(len(runs) + 1))
    for cell, run in runs.items():
        steps, values = thinned(run.trace(goal.metric), points)
        heights, is_scored = axes.scale.place(values), run.outcome != "missing"
        if len(steps) == 1:  # One evaluation makes no line.
            yield Dots(steps, heights, colour if is_scored else MUTED, runs=(cell,))
        elif len(steps) and is_scored:
            yield Line(steps, heights, colour, 0.9, opacity=opacity, run=cell)
        elif len(steps):
            yield Line(steps, heights, MUTED, 0.7, DASHED, run=cell)


def _events(
    runs: dict[CellKey, RunCurves], goal: Goal
) -> dict[str, dict[CellKey, tuple[float, float]]]:
    events: dict[str, dict[CellKey, tuple[float, float]]] = defaultdict(dict)
    for cell, run in runs.items():
        steps, values = run.trace(goal.metric)
        if run.outcome == "missing" or not (known := np.isfinite(values)).any():
            continue
        steps, values = steps[known], values[known]
        if point := scored_point(run, goal):
            events["scored"][cell] = point
        if run.outcome == "solved":
            events["solved"][cell] = run.solved_step, np.interp(run.solved_step, steps, values)
        if run.outcome == "diverged":
            events["diverged"][cell] = steps[-1], values[-1]
        elif run.steps < goal.budget and not (run.outcome == "solved" and goal.stop_when_solved):
            events["ended"][cell] = steps[-1], values[-1]
    return events
