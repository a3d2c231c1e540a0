"""The alerts that last values are no fair score, each with the setting that makes them one."""

from collections.abc import Iterator

from ablate.analysis.costs import UnequalEnds, jitter, unequal_ends
from ablate.analysis.study import Analysis
from ablate.config.axis import setting
from ablate.report.document import Statement
from ablate.report.wording import commands, names
from ablate.report.wording.phrases import number, on_task, sentences, some, when


def cost_alerts(analysis: Analysis) -> Iterator[Statement]:
    """Yield an alert where variants end at different points, and where last values jitter."""
    plan = analysis.plan
    for task, goal in plan.tasks.items():
        if ends := unequal_ends(analysis.runs[task], goal):
            yield _unequal(analysis, task, ends)
    found = {task: jitter(analysis.runs[task], goal) for task, goal in plan.tasks.items()}
    if noisy := {task: each for task, each in found.items() if each}:
        task, first = next(iter(noisy.items()))
        metric = names.metric(plan, plan.tasks[task].metric)
        where = when(len(plan.tasks) > 1, f" on {some(names.task(plan, each) for each in noisy)}")
        yield Statement(
            f"From one evaluation to the next, {metric}{when(len(noisy) > 1, on_task(plan, task))} "
            f"has noise of {number(first.sd)}, and the seeds' scores spread by "
            f"{number(first.between_seeds)} (standard deviations). To score a mean of the last "
            f"values, add task.window={first.window:g}. That trains nothing.",
            f"The last value is mostly jitter{where}.",
            _rescoring(analysis, f"task.window={first.window:g}"),
        )


def _unequal(analysis: Analysis, task: str, ends: UnequalEnds) -> Statement:
    plan = analysis.plan
    goal, (shortest, *_, longest) = plan.tasks[task], ends.typical
    one, other = (
        f"{names.variant(plan, name)} at {goal.place(ends.typical[name])}"
        for name in (shortest, longest)
    )
    text = sentences(
        f"They end between {one} and {other}, so the scores mix the effects with the length of "
        "training.",
        when(
            ends.shared,
            f"To score every run at the same point, add {setting(ends.shared)}"
            f"{when(len(plan.tasks) > 1, ' to that task')}. That trains nothing.",
        ),
        when(
            not goal.x,
            f"If their {goal.units} differ in cost, first name a logged cost as the axis, as in "
            "task.x=tokens.",
        ),
    )
    command = _rescoring(analysis, setting(ends.shared)) if ends.shared else ""
    return Statement(text, f"The variants end at different points{on_task(plan, task)}.", command)


def _rescoring(analysis: Analysis, override: str) -> str:
    """Return the command that adds an override, unless it would change other tasks as well."""
    return when(len(analysis.plan.tasks) == 1, commands.on_study(analysis, "report", override))
