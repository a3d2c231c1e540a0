"""Sentences about a whole study: how its runs are scored and tested, and how far it has got."""

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from ablate.analysis.answers import ClaimResult
from ablate.analysis.effects import Effect
from ablate.analysis.results.curves import are_cut_off
from ablate.analysis.results.states import run_states
from ablate.analysis.results.tables import run_keys
from ablate.analysis.study import Analysis, once_for_each
from ablate.analysis.summary import Summary
from ablate.config.adaptive import SCREEN_LEVEL
from ablate.config.goal import EVALUATIONS_TO_SOLVE, Goal
from ablate.config.plan import Plan
from ablate.console import count
from ablate.report.wording import names, phrases
from ablate.report.wording.phrases import ONE_RUN_MARK, listed, sentences, some, when
from ablate.report.wording.scales import score_scales
from ablate.study.allocation import SeedAllocator

TESTS = {  # by basis, and whether it is paired
    ("exact", True): "an exact sign-flip test",
    ("exact", False): "an exact permutation test",
    ("t", True): "a paired t-test",
    ("t", False): "Welch's unpaired t-test",
}
SHARED_LEVEL = "The kinds of comparison, and any tasks, share that one error rate."
TROUBLES = {
    "no score": "with no score",
    "diverged": "diverged",
    "failed": "failed",
    "crashed": "crashed",
    "short": "ended short",
    "stopped": "stopped by hand",
}
LEFT = {
    "failed": "that failed",
    "stopped": "stopped by hand",
    "stale": "stale",
    "to come": "to come",
}


def solved_rule(plan: Plan) -> str:
    """Say when a run counts as solved, or return "" if no task has a threshold."""
    sides = {"min": "at most", "max": "at least"}
    marks = {
        task: f"{names.metric(plan, goal.metric)} {sides[goal.direction]} {goal.threshold:g}"
        for task, goal in plan.tasks.items()
        if goal.threshold is not None
    }
    if not marks:
        return ""
    can_stop = any(plan.tasks[task].open_ended for task in marks)
    own_end = when(can_stop, ", or from the first time until the run ends")
    return (
        f"Solved means {phrases.by_task(plan, marks)}{when(len({*marks.values()}) > 1, ',')} "
        f"at {EVALUATIONS_TO_SOLVE} evaluations in a row{own_end}."
    )


def is_late(goal: Goal, run: Mapping[Any, Any]) -> bool:
    """Whether an unsolved run ends past the threshold, with too few evaluations to confirm it."""
    return run["outcome"] == "unsolved" and not goal.select and goal.is_met(run["final"])


def unsolved_rule(plan: Plan) -> str:
    """Say how many steps an unsolved run counts as, if any task is scored by steps."""
    goals = [goal for goal in plan.tasks.values() if goal.by_steps]
    return when(goals, f"An unsolved run counts as {names.cap(goals)}.")


def scored_at(analysis: Analysis, task: str) -> str:
    """Say where a task's runs are scored, such as "at epoch 4"; "" if they logged no step."""
    goal, ends = analysis.plan.tasks[task], analysis.ends(task)
    if goal.select:
        evaluation = "epoch" if goal.unit == "epoch" else "evaluation"
        best = f"at the {evaluation} with the best {names.metric(analysis.plan, goal.select)}"
        return best + _up_to(goal)
    ends = [goal.at] if goal.at else ends
    end = "where each run ended" if len(ends) > 1 else goal.place(ends[0]) if any(ends) else ""
    if not (window := goal.window):
        return when(any(ends) and len(ends) == 1, "at ") + end
    last = f"{100 * window:g}% of {goal.units}" if window < 1 else count(int(window), "evaluation")
    return f"averaged over the last {last}{when(end, f' up to {end}')}"


def _up_to(goal: Goal) -> str:
    return f" up to {goal.place(goal.at)}" if goal.at else ""


def score(analysis: Analysis, task: str) -> str:
    """Describe a task's score, such as "accuracy at epoch 4 (higher is better)"."""
    goal, name = analysis.plan.tasks[task], names.score(analysis.plan, task)
    if goal.by_steps:
        return name
    whole = f"over a run's {goal.x if goal.x and goal.scored_by == 'area' else 'evaluations'}"
    where = scored_at(analysis, task) if goal.scored_by == "last" else whole + _up_to(goal)
    better = "lower" if goal.direction == "min" else "higher"
    return sentences(name, where, f"({better} is better)")


def scores(analysis: Analysis) -> str:
    plan = analysis.plan
    return phrases.by_task(plan, {task: score(analysis, task) for task in plan.tasks})


def without_score(plan: Plan, tasks: Iterable[str]) -> str:
    """Say what becomes of a lost run on these tasks, such as "counts as unsolved"."""
    rules = {}
    for task in tasks:
        goal = plan.tasks[task]
        by_value = "is left out of means" if goal.worst is None else f"counts as {goal.worst:g}"
        rules[task] = "counts as unsolved" if goal.by_steps else by_value
    return phrases.by_task(plan, rules)


def lost_rule(plan: Plan, summaries: Iterable[Summary]) -> str:
    """Say which runs are lost and how they count, if any of these variants has lost one."""
    tasks = [summary.task for summary in summaries if summary.lost]
    return when(tasks, f"{phrases.LOST_NOTE} It {without_score(plan, tasks)}.")


def one_run_note(analysis: Analysis) -> str:
    return when(
        any(summary.is_one_run and summary.final_seeds for summary in analysis.summaries),
        f"{ONE_RUN_MARK} All seeds gave the same result, and count as one run.",
    )


def untested(effects: list[Effect]) -> str:
    """Say how many undecided effects have no valid test; "" if none, or if no effect is tested."""
    left = sum(e.verdict.ruling == "open" and not (e.is_tested or e.is_screening) for e in effects)
    text = f"With these seeds, {count(left, 'comparison')} cannot be tested."
    return when(left and any(effect.is_tested for effect in effects), text)


def tests(plan: Plan, effects: Iterable[Effect]) -> str:
    """Name the tests that rule on these effects, with their correction and level."""
    tested = [effect for effect in effects if effect.is_tested]
    if not tested:
        return ""
    kinds = {TESTS[str(effect.basis), effect.is_paired] for effect in tested}
    used = listed(sorted(kinds, reverse=True), " or ")
    method = "Bonferroni" if plan.looks else "Holm"
    corrected = when(
        any(e.family_size > 1 or e.share < 1 for e in tested), f" with {method}'s correction"
    )
    if plan.looks and plan.looks.is_screen:
        used += " of the fresh seeds" + when(
            any(effect.is_one_sided for effect in tested), ", in the screen's direction"
        )
        corrected = when(corrected, f",{corrected}")
    return f"{used}{corrected}, p ≤ {tested[0].level:g}{at_each_look(plan)}"


def at_each_look(plan: Plan) -> str:
    return when(plan.looks and not plan.looks.is_screen, " at each look")


def screen(plan: Plan) -> str:
    """Say how `seeds: screen` chooses its runs, or return "" for another plan."""
    if not (plan.looks and plan.looks.is_screen):
        return ""
    first, fresh, *exact = (n - plan.looks.at[0] * bool(at) for at, n in enumerate(plan.looks.at))
    rungs = {plan.screened_on(task) for task in plan.tasks if plan.screened_on(task) != task}
    base = names.variant(plan, plan.reference) + "".join(phrases.on_task(plan, t) for t in rungs)
    more = "".join(f" ({seeds} for an exact test)" for seeds in exact)
    return (
        f"We screened one run of each variant against {first} of {base}, on the noise of those. "
        f"Comparisons at p < {SCREEN_LEVEL:g} went on to {fresh} fresh seeds{more}"
        f"{when(rungs, ' on every rung')}, and their verdicts and sizes are from those alone."
    )


def what_it_sets(settings: Mapping[str, str]) -> str:
    return ", ".join(f"{key}={value}" for key, value in settings.items())


def is_open_ended(analysis: Analysis) -> bool:
    return all(goal.open_ended for goal in analysis.plan.tasks.values())


@once_for_each
def runs_with_states(analysis: Analysis) -> pd.DataFrame:
    """Return the runs that the study expects, each with its `state` and `is_cut_off`."""
    runs = analysis.results.runs
    runs = runs.assign(state=run_states(analysis.plan, runs), is_cut_off=are_cut_off(runs))
    return _without_others_seeds(analysis, runs)


def _without_others_seeds(analysis: Analysis, runs: pd.DataFrame) -> pd.DataFrame:
    """Drop runs that only seem missing because the variants were trained on different seeds."""
    unpaired = [effect for effect in analysis.effects if effect.lacks_shared_seeds]
    if not unpaired:
        return runs
    apart = {(name, effect.task) for effect in unpaired for name in effect.contrast.weights}
    taken = {(task, seed) for _, task, seed in run_keys(runs[runs["outcome"] != "missing"])}
    is_others = [(v, t) in apart and (t, seed) in taken for v, t, seed in run_keys(runs)]
    return runs[~(runs["state"].eq("missing") & np.array(is_others))]


def seed_span(analysis: Analysis) -> str:
    """Say how many seeds each variant is given, such as "3 to 12 seeds"."""
    counts = Counter(key[:2] for key in run_keys(runs_with_states(analysis))).values()
    fewest, most = min(counts, default=0), max(counts, default=0)
    return when(fewest < most, f"{fewest:,} to ") + count(most, "seed")


def scope(analysis: Analysis) -> str:
    """Say how many variants, tasks and seeds the study has, and how many runs finished."""
    plan, runs = analysis.plan, runs_with_states(analysis)
    finished = int(runs["outcome"].ne("missing").sum())
    sizes = [count(len(plan.variants), "variant"), seed_span(analysis)]
    if any(phrases.task_label(plan, task) for task in plan.tasks):
        sizes.insert(1, count(len(plan.tasks), "task"))
    told = troubles(analysis)
    ended = [told.pop(state) for state in ("no score", "diverged") if state in told]
    aside = when(ended, f" ({', '.join(ended)})") + when(told, f", and {listed(told.values())}")
    return f"{listed(sizes)}. {finished:,} of {count(len(runs), 'run')} finished{aside}."


def troubles(analysis: Analysis) -> dict[str, str]:
    """Count the runs that went wrong, by their state, as in {"failed": "1 failed"}."""
    states = Counter(runs_with_states(analysis)["state"])
    return {
        state: f"{states[state]:,} {words}" for state, words in TROUBLES.items() if states[state]
    }


@once_for_each
def left_to_train(analysis: Analysis) -> pd.DataFrame:
    """Return the runs that the next sweep trains, if the study has yet to get to its end."""
    runs = runs_with_states(analysis)
    is_due = runs["state"].isin(["to come", "stopped"])
    if not (is_due.any() or awaiting_seeds(analysis)):
        return runs[:0]
    is_due |= runs["state"].eq("failed")
    return runs.assign(state=runs["state"].where(is_due, "stale"))[is_due | runs["outdated"].ne("")]


@once_for_each
def awaiting_seeds(analysis: Analysis) -> list[Effect | ClaimResult]:
    """Return the comparisons and claims for which the study will yet add seeds."""
    if not (looks := analysis.plan.looks) or looks.is_out_of_hours:
        return []
    return [finding for _, finding, _ in SeedAllocator(analysis.plan, looks).unsettled(analysis)]


def unfinished(analysis: Analysis) -> str:
    """Return the sentence that a caption needs while the study is unfinished, and otherwise ""."""
    left, planned = len(left_to_train(analysis)), len(runs_with_states(analysis))
    runs = when(left, f", with {left:,} of {count(planned, 'run')} left to train")
    return when(left or awaiting_seeds(analysis), f"The study is unfinished{runs}.")


def progress(analysis: Analysis) -> str:
    """Say what a sweep has still to do, if anything."""
    if not unfinished(analysis):
        return ""
    plan, left = analysis.plan, left_to_train(analysis)
    kinds = Counter(left["state"])
    parts = [f"{kinds[state]:,} {words}" for state, words in LEFT.items() if kinds[state]]
    if kinds.keys() <= {"to come"}:
        parts = [f"{n:,} on {names.task(plan, t)}" for t, n in Counter(left["task"]).items()]
        parts *= len(plan.tasks) > 1
    runs = f"{count(len(left), 'run')} {'is' if len(left) == 1 else 'are'} left to train"
    return sentences(
        "This is what is known so far.",
        when(len(left), f"{runs}{when(parts, f': {some(parts, 3)}')}."),
        _next_looks(analysis),
        when(not plan.looks, "Verdicts hold only for the finished study, so do not stop on one."),
    )


def _next_looks(analysis: Analysis) -> str:
    plan, findings = analysis.plan, awaiting_seeds(analysis)
    if not (plan.looks and findings):
        return ""
    effects = [_as_answer(analysis, each) for each in findings if isinstance(each, Effect)]
    claims = [each.label for each in findings if isinstance(each, ClaimResult)]
    parts = [phrases.places(plan, effects)] if effects else []
    parts += [f"claim{when(len(claims) > 1, 's')} {some(claims)}"] if claims else []
    limit = when(not plan.looks.is_screen, f", up to {plan.looks.at[-1]:,},")
    return f"Seeds are added{limit} to settle {'; and '.join(parts)}."


def describe_finding(analysis: Analysis, finding: Effect | ClaimResult) -> str:
    """Return one sentence with the verdict on an effect or a claim."""
    if isinstance(finding, ClaimResult):
        return f"Claim {finding.label} is {finding.ruling}: {finding.claim.text}"
    name, effect = _as_answer(analysis, finding)
    return phrases.ruling(analysis.plan, effect, score_scales(analysis)[effect.task], name)


def _as_answer(analysis: Analysis, effect: Effect) -> tuple[str, Effect]:
    """Return an effect's display name, and the effect, reversed if it turns a switch off."""
    for question, answer in analysis.answers[effect.task]:
        if question.contrast.name == effect.contrast.name:
            return names.question(analysis.plan, question), answer
    return names.effect(analysis.plan, effect.contrast), effect
