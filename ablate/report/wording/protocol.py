"""How runs are trained, scored and compared, in words."""

from collections.abc import Iterable, Mapping

from ablate.analysis.effects import Effect
from ablate.analysis.study import Analysis
from ablate.config.goal import EVALUATIONS_TO_SOLVE, Goal
from ablate.config.plan import Plan
from ablate.console import count
from ablate.report.wording import names, phrases
from ablate.report.wording.phrases import ONE_RUN_MARK, listed, when

TUNED = "tuned for each variant"
TRAINING_SETTINGS = {
    **dict.fromkeys(["optimizer", "args.optimizer"], "Optimiser"),
    **dict.fromkeys(["optimizer.lr", "args.lr", "args.learning_rate"], "Learning rate"),
    **dict.fromkeys(["optimizer.weight_decay", "args.weight_decay"], "Weight decay"),
    **dict.fromkeys(["train.batch_size", "args.batch_size"], "Batch size"),
    "optimizer.momentum": "Momentum",
    "schedule": "Schedule",
}
IN_THE_BUDGET = ("train.steps", "train.epochs")


def pass_mark(plan: Plan, goal: Goal) -> str:
    side = "most" if goal.direction == "min" else "least"
    return f"{names.metric(plan, goal.metric)} at {side} {goal.threshold:g}"


def solved_rule(plan: Plan) -> str:
    marks = {t: pass_mark(plan, g) for t, g in plan.tasks.items() if g.threshold is not None}
    if not marks:
        return ""
    return (
        f"Solved means {phrases.by_task(plan, marks)}{when(len({*marks.values()}) > 1, ',')} "
        f"at {EVALUATIONS_TO_SOLVE} evaluations in a row."
    )


def moment(analysis: Analysis, task: str) -> str:
    """Say where a run's final value is taken; nothing, if it logged one value and no step."""
    goal, ends = analysis.plan.tasks[task], analysis.ends(task)
    if goal.select:
        evaluation = "epoch" if goal.unit == "epoch" else "evaluation"
        return f"at the {evaluation} with the best {names.metric(analysis.plan, goal.select)}"
    if len(ends) > 1:
        return "where each run ended"
    return f"at {goal.unit} {ends[0]:,}" if any(ends) else ""


def score(analysis: Analysis, task: str) -> str:
    """Such as "accuracy at epoch 4 (higher is better)"."""
    goal, name = analysis.plan.tasks[task], names.score(analysis.plan, task)
    if goal.by_steps:
        return name
    where = moment(analysis, task) if goal.scored_by == "last" else "over a run's evaluations"
    better = "lower" if goal.direction == "min" else "higher"
    return phrases.sentences(name, where, f"({better} is better)")


def scores(analysis: Analysis) -> str:
    plan = analysis.plan
    return phrases.by_task(plan, {task: score(analysis, task) for task in plan.tasks})


def budget(goal: Goal) -> str:
    """Of runs that declare none, it is the length of the longest."""
    can_stop = goal.patience or (goal.threshold is not None and goal.stop_when_solved)
    return when(can_stop, "up to ") + count(goal.budget, goal.unit)


def diverged_rule(analysis: Analysis) -> str:
    plan = analysis.plan
    goals = {s.task: plan.tasks[s.task] for s in analysis.summaries if s.diverged}
    rules = {task: without_score(goal) for task, goal in goals.items()}
    return f"A diverged run {phrases.by_task(plan, rules)}." if rules else ""


def without_score(goal: Goal) -> str:
    if goal.by_steps:
        return "counts as unsolved"
    return "is left out" if goal.worst is None else f"counts as {goal.worst:g}"


def one_run_note(analysis: Analysis) -> str:
    return when(
        any(summary.is_one_run and summary.final_seeds for summary in analysis.summaries),
        f"{ONE_RUN_MARK} All seeds gave the same result, and count as one run.",
    )


def test_name(effect: Effect) -> str:
    if not effect.is_paired:
        return "Welch's unpaired t-test"
    return "a paired t-test" if effect.basis == "t" else "an exact sign-flip test"


def untested(effects: list[Effect]) -> str:
    """Where the others have a test, say that some comparisons have none."""
    left = sum(effect.verdict.ruling == "open" and not effect.is_tested for effect in effects)
    text = f"With these seeds, {count(left, 'comparison')} cannot be tested."
    return when(left and any(effect.is_tested for effect in effects), text)


def tests(plan: Plan, effects: Iterable[Effect]) -> str:
    """Name the tests that rule on these effects, with their correction and level."""
    tested = [effect for effect in effects if effect.is_tested]
    if not tested:
        return ""
    used = listed(sorted({test_name(effect) for effect in tested}, reverse=True), "or")
    method = "Bonferroni" if plan.looks else "Holm"
    corrected = when(any(e.family_size > 1 for e in tested), f" with {method}'s correction")
    return f"{used}{corrected}, p ≤ {tested[0].level:g}{when(plan.looks, ' at each look')}"


def what_it_sets(settings: Mapping[str, str]) -> str:
    return ", ".join(f"{key}={value}" for key, value in settings.items())


def settings(plan: Plan) -> dict[str, dict[str, str]]:
    """Return the reference's settings, by dotted key and then by task."""
    found: dict[str, dict[str, str]] = {}
    for task, own in plan.setup.tasks.items():
        for key, value in own.items():
            if key not in IN_THE_BUDGET:
                found.setdefault(key, {})[task] = value
    if plan.tuning:
        found |= {key: dict.fromkeys(plan.tuning.tasks, TUNED) for key in plan.tuning.trials[0]}
    return found


def budgets(analysis: Analysis) -> dict[str, str]:
    """By task. Runs that declare none have their lengths, and single values have nothing."""
    found = {}
    for task, goal in analysis.plan.tasks.items():
        if not goal.open_ended:
            found[task] = budget(goal)
        elif any(ends := analysis.ends(task)):
            last = ends[-1] + (goal.unit == "epoch" and analysis.starts_at_zero(task))
            found[task] = f"{when(len(ends) > 1, 'up to ')}{count(last, goal.unit)}"
    return found
