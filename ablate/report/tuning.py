"""The report's section on hyperparameter tuning: its table, its figure and its warnings."""

import math
from collections import defaultdict
from collections.abc import Iterator

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from ablate.analysis.study import Analysis
from ablate.config.adaptive import TunedTask, Tuning, mean_of
from ablate.config.plan import Plan
from ablate.console import count
from ablate.report.document import NO_VALUE, Block, Picture, Statement, Table, crosstab
from ablate.report.figures.axes import (
    MOST_LINES,
    Axis,
    AxisScale,
    looks,
    only_some,
    tooltip,
    value_axis,
)
from ablate.report.figures.facets import Facet, Facets
from ablate.report.wording import commands, names, phrases
from ablate.report.wording.phrases import sentences, some, when

EDGE_MARK = "\N{SECTION SIGN}"
MOST_PANELS = 36
LOG_SPAN = 10  # A setting whose values span this factor is drawn on a log scale.
MOST_TICKS = 7


def tuning_blocks(analysis: Analysis) -> Iterator[Block]:
    """Yield the table of tuned settings and the figure of the trials, once a trial has ended."""
    plan = analysis.plan
    if plan.tuning and any(tuned.outcomes for tuned in plan.tuning.tasks.values()):
        yield _choices(plan, plan.tuning)
        yield from _pictures(plan, plan.tuning)


def tuning_warnings(analysis: Analysis) -> Iterator[Statement]:
    """Yield a sentence for each way in which tuning may have been unfair to a variant."""
    plan = analysis.plan
    if (tuning := plan.tuning) is None:
        return
    at_edge: dict[str, list[str]] = defaultdict(list)
    hopeless, tied = [], []
    for task, tuned in tuning.tasks.items():
        for variant, outcomes in tuned.outcomes.items():
            where = names.variant(plan, variant) + phrases.on_task(plan, task)
            if all(math.isnan(mean_of(each)) for each in outcomes):
                hopeless.append(where)
            elif len(tuned.best(variant)) == len(outcomes):
                tied.append(where)
            for setting in tuning.edges(variant, task):
                at_edge[setting].append(where)
    for setting, places in at_edge.items():
        yield Statement(
            f"The best {setting} is the lowest or the highest tried for {some(places, 3)}. "
            "A wider range may do better."
        )
    if hopeless:
        yield Statement(
            f"Every trial of {some(hopeless, 3)} diverged, so the first one's settings are used."
        )
    if tied:
        yield Statement(
            f"Every trial of {some(tied, 3)} scored alike, so the first one's settings are used. "
            "Check that they reach the code that should use them."
        )
    if tuning.stale_runs:
        yield Statement(
            f"The code has changed since {count(tuning.stale_runs, 'run')} of the trials, so the "
            "tuned settings may no longer be the best. stale=rerun tunes them again.",
            command=commands.on_study(analysis, "sweep", "stale=rerun"),
        )
    waiting = [
        names.variant(plan, each.variant) + phrases.on_task(plan, each.task)
        for each in analysis.summaries
        if each.missing and not each.finished and not tuning.chosen(each.variant, each.task)
    ]
    if waiting:
        yield Statement(
            f"Tuning has not finished for {some(waiting, 3)}, and no run starts before it has. "
            "The study's status shows the trials.",
            command=commands.on_study(analysis, "status"),
        )


def _choices(plan: Plan, tuning: Tuning) -> Table:
    def cells(variant: str, task: str) -> dict[str, str]:
        tuned, edges = tuning.tasks[task], tuning.edges(variant, task)
        choice = tuned.choice(variant)
        chosen = {
            setting: _shown(value) + when(setting in edges, EDGE_MARK)
            for setting, value in tuning.trials[choice].items()
        }
        diverged = sum(outcomes.count(None) for outcomes in tuned.outcomes[variant])
        outcome = phrases.number(mean_of(tuned.outcomes[variant][choice]))
        return chosen | {
            _measure(plan, tuned): outcome,
            "Diverged trials": str(diverged or NO_VALUE),
        }

    pairs = [(variant, task) for task, tuned in tuning.tasks.items() for variant in tuned.outcomes]
    entries = ((names.variant(plan, v), phrases.task_label(plan, t), cells(v, t)) for v, t in pairs)
    layout = crosstab("Variant", entries, [names.variant(plan, v.name) for v in plan.variants])
    safer = some(
        names.variant(plan, variant) + phrases.on_task(plan, task)
        for task, tuned in tuning.tasks.items()
        for variant in tuned.safer
    )
    is_reported = any(tuned.by == plan.tasks[task].metric for task, tuned in tuning.tasks.items())
    note = sentences(
        f"Each variant tried the same {len(tuning.trials)} settings on "
        f"{count(len(tuning.seeds), 'seed')} that the study does not use. It took the one with the "
        "fewest diverged runs, and then the best mean.",
        when(
            safer,
            f"Where the trials could not tell the best from a safer one, it took that: {safer}.",
        ),
        when(
            is_reported,
            "The study reports the metric that it was tuned by, from the same data, so its scores "
            "may be a little high.",
        ),
        when(
            any(tuning.edges(*pair) for pair in pairs),
            f"{EDGE_MARK} The lowest or the highest value tried.",
        ),
    )
    return Table("tuning", "Tuned settings", note, *layout, _trials_frame(tuning))


def _trials_frame(tuning: Tuning) -> pd.DataFrame:
    return pd.DataFrame(
        {"variant": variant, "task": task, "trial": place, "seed": seed}
        | tuning.trials[place]
        | {"by": tuned.by, "value": value, "chosen": place == tuned.choice(variant)}
        for task, tuned in tuning.tasks.items()
        for variant, by_trial in tuned.outcomes.items()
        for place, outcomes in enumerate(by_trial)
        for seed, value in zip(tuning.seeds, outcomes, strict=True)
    )


def _shown(value: object) -> str:
    return f"{value:g}" if isinstance(value, float) else str(value)


def _measure(plan: Plan, tuned: TunedTask) -> str:
    return names.reading(plan, tuned.by, tuned.reading, tuned.direction)


def _pictures(plan: Plan, tuning: Tuning) -> Iterator[Picture]:
    present = {variant for tuned in tuning.tasks.values() for variant in tuned.outcomes}
    drawn, look = names.featured(plan, present, MOST_LINES), looks(plan)
    wanted = [(task, setting) for task in tuning.tasks for setting in tuning.trials[0]]
    every = (_panel(plan, tuning, drawn, *each) for each in wanted[:MOST_PANELS])
    if not (panels := list(filter(None, every))):
        return
    note = sentences(
        "The mean over the trials' seeds, with each variant's choice filled in.",
        when(len(tuning.trials[0]) > 1, "The other settings vary from one dot to the next."),
        "A trial that diverged on every seed has no dot.",
        only_some(len(drawn), len(present)),
        when(len(wanted) > MOST_PANELS, "tables/tuning.csv has the tasks that do not fit."),
    )
    legend = [(names.variant(plan, variant), look[variant]) for variant in drawn]
    yield Picture("tuning", "The score of each trial", note, Facets(panels, 3, 137, legend))


def _panel(plan: Plan, tuning: Tuning, drawn: list[str], task: str, setting: str) -> Facet | None:
    tuned, look = tuning.tasks[task], looks(plan)
    means = {v: np.array([*map(mean_of, tuned.outcomes[v])]) for v in drawn if v in tuned.outcomes}
    if not any(np.isfinite(each).any() for each in means.values()):
        return None
    (x, across), scale = _setting_axis(tuning, setting), AxisScale([*means.values()], log=False)
    is_joined = len(tuning.trials[0]) == 1 and tuning.numbers(setting)

    def draw(ax: Axes) -> None:
        for variant, y in means.items():
            known = np.array([place for place in np.argsort(x) if np.isfinite(y[place])], dtype=int)
            chosen = known[known == tuned.choice(variant)]
            tried = look[variant]._replace(is_hollow=True)
            name = tooltip(names.variant(plan, variant))
            ax.plot(x[known], y[known], gid=name, **(tried.line if is_joined else tried.dots))
            ax.plot(x[chosen], y[chosen], markersize=6.5, gid=name, **look[variant].dots)

    return Facet([phrases.task_label(plan, task)], across, scale.axis(_measure(plan, tuned)), draw)


def _setting_axis(tuning: Tuning, setting: str) -> tuple[np.ndarray, Axis]:
    """Return the x position of each tuning trial's value of a hyperparameter, and that x axis."""
    values, numbers = [trial[setting] for trial in tuning.trials], tuning.numbers(setting)
    if not numbers:
        labels = list(dict.fromkeys(map(_shown, values)))
        places = np.array([labels.index(_shown(value)) for value in values], dtype=float)
    elif 0 < LOG_SPAN * numbers[0] <= numbers[-1]:
        if len(numbers) > MOST_TICKS:
            scale = AxisScale(numbers, log=True)
            return scale.place(np.array(values)), scale.axis(setting)
        places = np.log10(np.array(values, dtype=float))
    else:
        places = np.array(values, dtype=float)
    axis = value_axis(places.min(), places.max(), setting)
    if len(numbers) > MOST_TICKS:
        return places, axis
    return places, axis._replace(ticks=dict(zip(places.tolist(), map(_shown, values), strict=True)))
