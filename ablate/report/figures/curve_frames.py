"""What the figures of one task's training have in common: their axes and their threshold."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from ablate.analysis.results.tables import Trace
from ablate.analysis.study import Analysis
from ablate.config.goal import Goal
from ablate.report.drawing.axes import Scale, scaled, step_axis
from ablate.report.figures.chart import DOTTED, INK, Axis, Line, Mark, Panel
from ablate.report.wording import names
from ablate.report.wording.phrases import AS_LOGGED
from ablate.report.wording.scales import heading, score_scales

WIDE_RANGE = 100  # the factor between values that calls for a log scale
FEW_POINTS = 12  # so few that each gets a marker


class Frame(NamedTuple):
    x: Axis
    y: Axis
    scale: Scale
    threshold: float | None

    def panel(self, title: list[str], marks: list[Mark]) -> Panel:
        if self.threshold is not None:
            height = self.scale.place([self.threshold] * 2)
            marks = [Line([self.x.start, self.x.end], height, INK, 0.7, DOTTED), *marks]
        return Panel(title, self.x, self.y, marks)


def frame(analysis: Analysis, task: str, metric: str, traces: Iterable[Trace]) -> Frame | None:
    """Return axes with room for the traces, if they have a value to draw."""
    goal, drawn = analysis.plan.tasks[task], [trace for trace in traces if len(trace.steps)]
    values = np.concatenate([np.empty(0), *(trace.values for trace in drawn)])
    if not len(values := values[np.isfinite(values)]):
        return None
    threshold = goal.threshold if metric == goal.metric else None
    if threshold is None:
        scale = Scale(values, log=bool(0 < WIDE_RANGE * values.min() < values.max()))
    elif goal.direction == "min" and threshold > 0 and values.min() >= 0:
        scale = Scale(np.append(values, threshold), log=True, floor=threshold / 10)
    else:
        scale = Scale(np.append(values, threshold), log=False)
    # Epochs that count from 1 leave no gap at 0, which among a few would be a wide one.
    first = int(goal.unit == "epoch" and all(trace.steps[0] for trace in drawn))
    last = max(goal.budget, *(int(trace.steps[-1]) for trace in drawn))
    units = score_scales(analysis)[task] if metric == goal.metric else AS_LOGGED
    y = scaled(scale.axis(heading(names.metric(analysis.plan, metric), units)), units.factor)
    return Frame(step_axis(first, last, step_label(goal)), y, scale, threshold)


def tasks_with_curves(analysis: Analysis) -> list[str]:
    """A function's result, or a row in a table of scores, is a single value."""
    goals = analysis.plan.tasks
    return [t for t in goals if not goals[t].open_ended or analysis.most_evaluations(t) > 1]


def step_label(goal: Goal) -> str:
    return "training step" if goal.unit == "step" else goal.unit
