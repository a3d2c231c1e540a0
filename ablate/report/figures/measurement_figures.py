"""Figures of one number per run, and of the curves that probes measure."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from ablate.analysis.scores import final_scores, finished_runs
from ablate.analysis.study import Analysis
from ablate.config.plan import Plan, ProbeDisplay
from ablate.report.document import Picture, file_name
from ablate.report.drawing.axes import Scale, row_axis, value_axis
from ablate.report.drawing.style import (
    MOST_LINES,
    ROW_HEIGHT,
    featured,
    looks,
    only_some,
    rows_that_fit,
)
from ablate.report.figures.chart import INK, Band, Chart, Dots, Mark, Panel
from ablate.report.figures.curve_figures import curve
from ablate.report.wording import names
from ablate.report.wording.phrases import sentences, task_label, when
from ablate.report.wording.scales import heading, score_scales

MOST_BANDS = 4  # variants whose ranges can overlap and still be told apart


def final_value_pictures(analysis: Analysis) -> Iterator[Picture]:
    plan, finals, units = analysis.plan, [], score_scales(analysis)
    distinct = analysis.distinct(analysis.results.runs)
    for task, goal in plan.tasks.items():
        if not goal.by_steps:
            runs = finished_runs(distinct, task)
            name = heading(names.score(plan, task), units[task])
            values = units[task].factor * final_scores(runs, goal)
            finals.append(runs.assign(name=name, value=values))
    if finals and len(rows := pd.concat(finals).dropna(subset="value")):
        yield _strips(plan, "final", ProbeDisplay(title="Scores of every seed"), rows)


def strip_picture(
    analysis: Analysis, probe: str, display: ProbeDisplay, rows: pd.DataFrame
) -> Picture:
    return _strips(analysis.plan, file_name("measurements", probe), display, rows)


def _by_panel(rows: pd.DataFrame) -> tuple[dict[tuple[str, str], pd.DataFrame], int]:
    """Return the rows of each (task, name) panel in drawing order, and the panels in a row."""
    groups = rows.groupby(["task", "name"], sort=False)
    panels = {(str(task), str(name)): group for (task, name), group in groups}
    measured, tasks = list(rows["name"].unique()), list(rows["task"].unique())
    if len(panels) == len(measured) * len(tasks) and 1 < len(tasks) <= 4:
        return {(task, name): panels[task, name] for name in measured for task in tasks}, len(tasks)
    most_names = int(rows.groupby("task")["name"].nunique().max())
    return panels, 4 if most_names in (2, 4) else 3


def _title(plan: Plan, task: str, name: str) -> list[str]:
    return [*filter(None, [task_label(plan, task)]), name]


def _scales(rows: pd.DataFrame, display: ProbeDisplay) -> dict[str, Scale]:
    """A task's panels share one scale, so that they can be compared by eye."""
    return {str(task): Scale(group["value"], display.log_y) for task, group in rows.groupby("task")}


def _strips(plan: Plan, file: str, display: ProbeDisplay, rows: pd.DataFrame) -> Picture:
    (groups, columns), look, present = _by_panel(rows), looks(plan), set(rows["variant"])
    drawn = featured(plan, present, rows_that_fit(len(groups)))
    scales = _scales(rows[rows["variant"].isin(drawn)], display)
    up = row_axis({y: names.variant(plan, v) for y, v in enumerate(drawn)})
    panels = []
    for (task, name), group in groups.items():
        if (scale := scales.get(task)) is None:
            continue
        variants, seeds, values = (group[each].to_numpy() for each in ("variant", "seed", "value"))
        marks, means = list[Mark](), {}
        for y, variant in enumerate(drawn):
            if (own := variants == variant).any():
                spread = y + np.linspace(-0.25, 0.25, own.sum() + 2)[1:-1]
                runs = tuple((variant, task, seed) for seed in seeds[own].tolist())
                x, colour = scale.place(values[own]), look[variant].colour
                marks.append(Dots(x, spread, colour, size=4, opacity=0.8, runs=runs))
                means[y] = values[own].mean()
        marks.append(Dots(scale.place(list(means.values())), list(means), INK, "|", 10))
        panels.append(Panel(_title(plan, task, name), scale.axis(display.y_label), up, marks))
    note = sentences(
        "A dot for each seed, and a bar at their mean.", only_some(len(drawn), len(present))
    )
    chart = Chart(panels, columns, ROW_HEIGHT * (len(drawn) + 0.4), has_rows=True)
    return Picture(file, display.title, note, chart)


def _middle_seeds(rows: pd.DataFrame) -> pd.DataFrame:
    """The one or two that make each median. Seeds that are not drawn must not stretch the scale."""
    values = rows.groupby(["task", "name", "variant", "x"])["value"]
    middle = (values.transform("count") + 1) / 2
    return rows[(values.rank(method="first") - middle).abs() <= 0.5]


def curve_picture(
    analysis: Analysis, probe: str, display: ProbeDisplay, rows: pd.DataFrame
) -> Picture:
    plan, look, present = analysis.plan, looks(analysis.plan), set(rows["variant"])
    drawn = {v: names.variant(plan, v) for v in featured(plan, present, MOST_LINES)}
    rows = rows[rows["variant"].isin(list(drawn))]
    has_bands, panels = len(drawn) <= MOST_BANDS, []
    rows = rows if has_bands else _middle_seeds(rows)
    (groups, columns), scales = _by_panel(rows), _scales(rows, display)
    for (task, name), group in groups.items():
        # Placed first: zeros and infinities then have a finite height to take a median of.
        placed = group.assign(value=scales[task].place(group["value"]))
        summary = placed.groupby(["variant", "x"])["value"].agg(["min", "median", "max"])
        variants, numbers = summary.index.get_level_values(0), summary.reset_index("x").to_numpy()
        marks: list[Mark] = []
        for place, variant in enumerate(drawn):
            x, low, median, high = numbers[variants == variant].T
            marks += [Band(x, low, high, look[variant].colour)] * (has_bands and len(x) > 0)
            marks += curve(x, median, look[variant], drawn[variant], place / len(drawn))
        is_whole = bool((group["x"] % 1 == 0).all())
        across = value_axis(group["x"].min(), group["x"].max(), display.x_label, whole=is_whole)
        up = scales[task].axis(display.y_label)
        panels.append(Panel(_title(plan, task, name), across, up, marks))
    note = sentences(
        f"The median over seeds{when(has_bands, ', shaded from the lowest to the highest')}.",
        when(
            display.log_y and (rows["value"] == 0).any(),
            "The scale is logarithmic, and exact zeros have a line of their own at the bottom.",
        ),
        only_some(len(drawn), len(present)),
    )
    legend = tuple((name, look[variant]) for variant, name in drawn.items())
    chart = Chart(panels, columns, 1.9 if len(panels) <= 3 else 1.4, legend)
    return Picture(file_name("probe", probe), display.title, note, chart)
