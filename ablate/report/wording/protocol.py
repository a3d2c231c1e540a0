"""Phrases for how a study's runs are trained, scored and tested."""

from collections.abc import Iterable, Mapping

from ablate.analysis.effects import Effect
from ablate.analysis.study import Analysis
from ablate.config.goal import EVALUATIONS_TO_SOLVE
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
TESTS = {"exact": "an exact sign-flip test", "t": "a paired t-test"}
IN_THE_BUDGET = ("train.steps", "train.epochs")


def solved_rule(plan: Plan) -> str:
    sides = {"min": "at most", "max": "at least"}
    marks = {
        task: f"{names.metric(plan, goal.metric)} {sides[goal.direction]} {goal.threshold:g}"
        for task, goal in plan.tasks.items()
        if goal.threshold is not None
    }
    if not marks:
        return ""
    return (
        f"Solved means {phrases.by_task(plan, marks)}{when(len({*marks.values()}) > 1, ',')} "
        f"at {EVALUATIONS_TO_SOLVE} evaluations in a row."
    )


def scored_at(analysis: Analysis, task: str) -> str:
    """Say where a task's runs are scored, such as "at epoch 4"; "" if they logged no step."""
    goal, ends = analysis.plan.tasks[task], analysis.ends(task)
    if goal.select:
        evaluation = "epoch" if goal.unit == "epoch" else "evaluation"
        return f"at the {evaluation} with the best {names.metric(analysis.plan, goal.select)}"
    if len(ends) > 1:
        return "where each run ended"
    return f"at {goal.unit} {ends[0]:,}" if any(ends) else ""


def score(analysis: Analysis, task: str) -> str:
    """Describe a task's score, such as "accuracy at epoch 4 (higher is better)"."""
    goal, name = analysis.plan.tasks[task], names.score(analysis.plan, task)
    if goal.by_steps:
        return name
    where = scored_at(analysis, task) if goal.scored_by == "last" else "over a run's evaluations"
    better = "lower" if goal.direction == "min" else "higher"
    return phrases.sentences(name, where, f"({better} is better)")


def scores(analysis: Analysis) -> str:
    plan = analysis.plan
    return phrases.by_task(plan, {task: score(analysis, task) for task in plan.tasks})


def without_score(plan: Plan, tasks: Iterable[str]) -> str:
    """Say what becomes of a run with no score on these tasks, such as "is left out"."""
    rules = {}
    for task in tasks:
        goal = plan.tasks[task]
        by_value = "is left out" if goal.worst is None else f"counts as {goal.worst:g}"
        rules[task] = "counts as unsolved" if goal.by_steps else by_value
    return phrases.by_task(plan, rules)


def one_run_note(analysis: Analysis) -> str:
    return when(
        any(summary.is_one_run and summary.final_seeds for summary in analysis.summaries),
        f"{ONE_RUN_MARK} All seeds gave the same result, and count as one run.",
    )


def untested(effects: list[Effect]) -> str:
    """Say how many open comparisons have no valid test, if others among `effects` have one."""
    left = sum(effect.verdict.ruling == "open" and not effect.is_tested for effect in effects)
    text = f"With these seeds, {count(left, 'comparison')} cannot be tested."
    return when(left and any(effect.is_tested for effect in effects), text)


def tests(plan: Plan, effects: Iterable[Effect]) -> str:
    """Name the tests that rule on these effects, with their correction and level."""
    tested = [effect for effect in effects if effect.is_tested]
    if not tested:
        return ""
    kinds = {TESTS[str(e.basis)] if e.is_paired else "Welch's unpaired t-test" for e in tested}
    used = listed(sorted(kinds, reverse=True), " or ")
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
    """Word each task's length of training, such as "up to 500 steps", where it is known."""
    found = {}
    for task, goal in analysis.plan.tasks.items():
        if not goal.open_ended:
            can_stop = goal.patience or (goal.threshold is not None and goal.stop_when_solved)
            found[task] = when(can_stop, "up to ") + count(goal.budget, goal.unit)
        elif any(ends := analysis.ends(task)):
            last = ends[-1] + (goal.unit == "epoch" and analysis.starts_at_zero(task))
            found[task] = f"{when(len(ends) > 1, 'up to ')}{count(last, goal.unit)}"
    return found
