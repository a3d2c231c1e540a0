"""Figures of one number per run, and of the curves that probes measure."""

from collections.abc import Iterable, Iterator

import numpy as np
import pandas as pd

from ablate.analysis.scores import final_scores, finished_runs
from ablate.analysis.study import Analysis
from ablate.report.document import Picture, file_name
from ablate.report.phrases import sentences, task_label, when
from ablate.report.style import INK, Look, Panels, Scale, label, label_margin, looks
from ablate.spec.plan import ProbeDisplay

MOST_BANDS = 4  # variants whose ranges can overlap and still be told apart
MOST_MARKERS = 12
STRIP_NOTE = "A dot for each seed, and a bar at their mean."


def final_value_pictures(analysis: Analysis) -> Iterator[Picture]:
    finals = []
    for task, goal in analysis.plan.tasks.items():
        if goal.threshold is None:
            runs = finished_runs(analysis.distinct(analysis.results.runs), task)
            finals.append(runs.assign(name=f"final {goal.metric}", value=final_scores(runs, goal)))
    if finals and len(rows := pd.concat(finals).dropna(subset="value")):
        yield _strips(analysis, rows, ProbeDisplay()).picture("final", "Final values", STRIP_NOTE)


def strip_picture(
    analysis: Analysis, probe: str, display: ProbeDisplay, rows: pd.DataFrame
) -> Picture:
    panels = _strips(analysis, rows, display)
    return panels.picture(file_name("measurements", probe), display.title, STRIP_NOTE)


def _by_panel(rows: pd.DataFrame) -> tuple[dict[tuple[str, str], pd.DataFrame], int]:
    """Return the rows of each (task, name) panel in drawing order, and the panels in a row."""
    groups = rows.groupby(["task", "name"], sort=False)
    panels = {(str(task), str(name)): group for (task, name), group in groups}
    names, tasks = list(rows["name"].unique()), list(rows["task"].unique())
    if len(panels) == len(names) * len(tasks) and 1 < len(tasks) <= 4:
        return {(task, name): panels[task, name] for name in names for task in tasks}, len(tasks)
    most_names = int(rows.groupby("task")["name"].nunique().max())
    return panels, 4 if most_names in (2, 4) else 3


def _titles(analysis: Analysis, panels: Iterable[tuple[str, str]]) -> list[list[str]]:
    return [[task, name] if task_label(analysis.plan, task) else [name] for task, name in panels]


def _present(analysis: Analysis, rows: pd.DataFrame) -> dict[str, Look]:
    present = set(rows["variant"])
    return {variant: look for variant, look in looks(analysis.plan).items() if variant in present}


def _scales(rows: pd.DataFrame, display: ProbeDisplay) -> dict[str, Scale]:
    """A task's panels share one scale, so that they can be compared by eye."""
    return {str(task): Scale(group["value"], display.log_y) for task, group in rows.groupby("task")}


def _strips(analysis: Analysis, rows: pd.DataFrame, display: ProbeDisplay) -> Panels:
    groups, columns = _by_panel(rows)
    look = _present(analysis, rows)
    height = max(0.5, 0.19 * len(look))
    left = label_margin(list(look))
    panels = Panels(_titles(analysis, groups), columns, height, left=left, gap=0.3, below=0.3)
    scales = _scales(rows, display)
    for axes, ((task, _), group) in zip(panels.axes, groups.items(), strict=True):
        scale = scales[task]
        for variant, values in group.groupby("variant")["value"]:
            y, colour = list(look).index(str(variant)), look[str(variant)].colour
            spread = np.linspace(-0.25, 0.25, len(values) + 2)[1:-1]
            axes.plot(scale.place(values), y + spread, "o", color=colour, alpha=0.8, mew=0)
            axes.plot(scale.place([values.mean()]), [y], "|", color=INK, markersize=10, mew=1.3)
        scale.apply(axes.xaxis, ticks=4)
        names = [label(variant) for variant in look] if panels.starts_row(axes) else []
        axes.set_yticks(range(len(names)), names, color=INK)
        axes.set_ylim(len(look) - 0.4, -0.6)
        axes.yaxis.grid(False)
        if panels.ends_column(axes):
            axes.set_xlabel(label(display.y_label, panels.width + 0.2))
    return panels


def curve_picture(
    analysis: Analysis, probe: str, display: ProbeDisplay, rows: pd.DataFrame
) -> Picture:
    groups, columns = _by_panel(rows)
    look = _present(analysis, rows)
    height = 1.9 if len(groups) <= 3 else 1.4
    panels = Panels(_titles(analysis, groups), columns, height, left=0.75, gap=0.55, legend=look)
    scales = _scales(rows, display)
    has_bands = len(look) <= MOST_BANDS
    for axes, ((task, _), group) in zip(panels.axes, groups.items(), strict=True):
        scale = scales[task]
        # Placed first: zeros and infinities then have a finite height to take a median of.
        placed = group.assign(value=scale.place(group["value"]))
        for variant, points in placed.groupby("variant", sort=False):
            curve = points.groupby("x")["value"].agg(["min", "median", "max"])
            style = look[str(variant)].style()
            every = 1 if len(curve) <= MOST_MARKERS else max(1, len(curve) // 4)
            axes.plot(curve.index, curve["median"], markevery=every, ms=3.5, mew=0, **style)
            if has_bands:
                band = curve.index, curve["min"], curve["max"]
                axes.fill_between(*band, color=style["color"], alpha=0.15, linewidth=0)
        scale.apply(axes.yaxis)
        axes.locator_params(axis="x", nbins=4, integer=bool((group["x"] % 1 == 0).all()))
        axes.set_xlabel(label(display.x_label))
        if panels.starts_row(axes):
            axes.set_ylabel(label(display.y_label, height + 0.7))
    note = sentences(
        f"The median over seeds{when(has_bands, ', shaded from the lowest to the highest')}.",
        when(
            display.log_y and (rows["value"] == 0).any(),
            "The scale is logarithmic, and exact zeros have a line of their own at the bottom.",
        ),
    )
    return panels.picture(file_name("probe", probe), display.title, note)
