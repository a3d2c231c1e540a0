"""The one next step for each undecided comparison, with the command that takes it."""

import math
import re
import statistics
from collections import defaultdict
from collections.abc import Callable, Iterator
from enum import Enum, auto
from itertools import count as counting
from itertools import islice

import pandas as pd

from ablate.analysis.effects import Effect
from ablate.analysis.stats import FEWEST_SEEDS
from ablate.analysis.study import Analysis, once_for_each
from ablate.analysis.verdict import NextStep, Reason
from ablate.config.adaptive import MOST_SEEDS
from ablate.config.plan import Plan
from ablate.report.document import Statement
from ablate.report.wording import commands, names, phrases, protocol
from ablate.report.wording.phrases import sentences, when
from ablate.report.wording.reasons import MOST_SEEDS_TO_NAME

MOST_NUMBERS = 3  # of seeds needed
MOST_TO_NAME = 12  # open comparisons
_LENGTH = re.compile(r"train\.(steps|epochs)|args\.-*(\w+[_-])?(epochs|steps|iters|iterations)")
# The reasons for "not estimable" that more training can remove.
_CAN_PASS = (Reason.NO_SEEDS, Reason.BOTH_UNSOLVED, Reason.STOPPED_RUNS)
Named = list[tuple[str, Effect]]  # such as ("M", its effect on one task)


class Step(Enum):
    """What to do about an undecided comparison. A report lists the steps in this order."""

    RETRY = auto()
    FINISH = auto()
    STOP_LOSSES = auto()
    BUDGET = auto()
    SEEDS = auto()
    MANY_SEEDS = auto()


def step_for(analysis: Analysis, effect: Effect) -> Step | None:
    """Return a comparison's next step. It has none if it is decided, or an alert names its fix."""
    verdict = effect.verdict
    if verdict.ruling != "open" and verdict.reason not in _CAN_PASS:
        return None
    states = {state for pair in _compared(analysis, effect) for state in _states(analysis)[pair]}
    if not effect.is_closed or verdict.reason is Reason.STOPPED_RUNS:
        if "failed" in states:
            return Step.RETRY
        if states & {"to come", "stopped"} or _gets_seeds(analysis, effect):
            return Step.FINISH
    if NextStep.LARGER_BUDGET in verdict.next_step:
        return Step.BUDGET
    if verdict.reason is Reason.LOST_RUNS or effect.favours_loser or effect.survivors:
        return Step.STOP_LOSSES
    if verdict.ruling != "open":
        return None
    return Step.MANY_SEEDS if _seeds_needed(effect) > MOST_SEEDS_TO_NAME else Step.SEEDS


def _seeds_needed(effect: Effect) -> float:
    """Return the verdict's estimate, unless a screen made it, whose test is not repeated."""
    return math.nan if effect.screen else effect.verdict.seeds_needed


def _compared(analysis: Analysis, effect: Effect) -> list[tuple[str, str]]:
    """Return each task and variant whose runs an effect rests on."""
    if effect.task:
        return [(effect.task, variant) for variant in effect.contrast.weights]
    answers = (each for answers in analysis.answers.values() for each in answers)
    pooled = (own for question, own in answers if question.name == effect.contrast.name)
    return [pair for own in pooled for pair in _compared(analysis, own)]


@once_for_each
def _states(analysis: Analysis) -> dict[tuple[str, str], set[str]]:
    """Return the states that each variant's runs are in, by task and variant."""
    runs, states = protocol.runs_with_states(analysis), defaultdict(set)
    for task, variant, state in zip(runs["task"], runs["variant"], runs["state"], strict=True):
        states[task, variant].add(state)
    return states


def _gets_seeds(analysis: Analysis, effect: Effect) -> bool:
    """Whether `seeds: auto` or a screen is yet to add seeds for the comparison."""
    waiting = (each for each in protocol.awaiting_seeds(analysis) if isinstance(each, Effect))
    return any((e.task, e.contrast.name) == (effect.task, effect.contrast.name) for e in waiting)


def need(analysis: Analysis, effect: Effect) -> str:
    """Word a comparison's next step briefly, as in "about 12 seeds"; "" if it has none."""
    step, seeds = step_for(analysis, effect), _seeds_needed(effect)
    if step is Step.SEEDS and not math.isnan(seeds):
        return f"about {seeds:.0f} seeds"
    return _NEEDS[step] if step else ""


_NEEDS = {
    Step.RETRY: "a retry",
    Step.FINISH: "its remaining runs",
    Step.STOP_LOSSES: "fewer lost runs",
    Step.BUDGET: "a larger budget",
    Step.SEEDS: "more seeds",
    Step.MANY_SEEDS: f"over {MOST_SEEDS_TO_NAME} seeds",
}


def next_steps(analysis: Analysis) -> list[Statement]:
    """Return a statement and a command for each step that some row of the answer needs."""
    by_step: dict[Step | None, Named] = defaultdict(list)
    asked = [each for answers in analysis.answers.values() for each in answers]
    for question, effect in [*asked, *((each.question, each.effect) for each in analysis.overall)]:
        by_step[step_for(analysis, effect)].append(
            (names.question(analysis.plan, question), effect)
        )
    return [_STATEMENTS[step](analysis, by_step[step]) for step in Step if step in by_step]


def _retry(analysis: Analysis, named: Named) -> Statement:
    text = (
        f"{_waits(analysis.plan, named)} runs that failed. Fix what their logs show, and sweep "
        "again, which trains all that is missing."
    )
    return Statement(text, "Retry.", commands.sweep(analysis))


def _finish(analysis: Analysis, named: Named) -> Statement:
    text = f"{_waits(analysis.plan, named)} runs that are still to be trained."
    return Statement(text, "Finish the study.", commands.sweep(analysis))


def _waits(plan: Plan, named: Named) -> str:
    return f"A verdict on {phrases.places(plan, named)} waits for"


def _stop_losses(analysis: Analysis, named: Named) -> Statement:
    runs = protocol.runs_with_states(analysis)
    compared = {pair for _, effect in named for pair in _compared(analysis, effect)}
    is_compared = pd.MultiIndex.from_frame(runs[["task", "variant"]]).isin(compared)
    lost = runs[is_compared & (runs["state"].isin(["diverged", "no score"]) | runs["is_cut_off"])]
    text = f"Lost runs keep {phrases.places(analysis.plan, named)} open. Find out what loses them."
    command = commands.log(analysis, next(iter(lost["run_id"]), ""))
    return Statement(text, "Fewer lost runs.", command)


def _budget(analysis: Analysis, named: Named) -> Statement:
    plan, goals = analysis.plan, [effect.goal for _, effect in named]
    text = sentences(
        f"Too few runs solve the task to settle {phrases.places(plan, named)}.",
        when(any(goal.at for goal in goals), "Raise task.at, and train up to it."),
    )
    longer = None if any(goal.at for goal in goals) else _longer(plan, {e.task for _, e in named})
    return Statement(text, "A larger budget.", commands.sweep(analysis, longer) if longer else "")


def _longer(plan: Plan, tasks: set[str]) -> str | None:
    """Return the override that doubles these tasks' training, if one setting holds every task's."""
    lengths = [
        (task, key, int(value))
        for task, settings in plan.setup.tasks.items()
        for key, value in settings.items()
        if _LENGTH.fullmatch(key) and value.isdecimal() and not re.search("warm|eval|log|save", key)
    ]
    keys = {key for _, key, _ in lengths}
    if len(keys) != 1 or len(lengths) != len(plan.tasks):
        return None
    return f"{keys.pop()}={max(length * (1 + (task in tasks)) for task, _, length in lengths)}"


def _seeds(analysis: Analysis, named: Named) -> Statement:
    plan, by_seeds = analysis.plan, defaultdict(list)
    unknown = [each for each in named if math.isnan(_seeds_needed(each[1]))]
    for name, effect in named:
        if not math.isnan(seeds := _seeds_needed(effect)):
            by_seeds[int(seeds)].append((name, effect))
    opening = "It is too early to say how many for"
    if plan.looks and plan.looks.is_screen:
        opening = "A screen adds no more. Let the study add as many as it takes to settle"
    text = sentences(
        when(by_seeds, f"If the effects are as they seem, {_estimates(plan, by_seeds)}."),
        when(unknown, f"{opening} {phrases.places(plan, unknown)}."),
        _margin(named),
    )
    most = max(_seeds_to_plan(effect) for _, effect in named)
    return Statement(text, "More seeds.", commands.sweep(analysis, *_more_seeds(plan, most)))


def _estimates(plan: Plan, by_seeds: dict[int, Named]) -> str:
    numbers = sorted(by_seeds)
    if len(needed := [seeds for seeds in numbers for _ in by_seeds[seeds]]) > MOST_TO_NAME:
        half = statistics.median_low(needed)
        more = when(needed[-1] > half, f", and {needed[-1]} would settle {len(needed):,}")
        return f"about {half} seeds would settle {sum(n <= half for n in needed):,} of them{more}"
    each = [
        f"{n}{when(n == numbers[0], ' seeds')} for {phrases.places(plan, by_seeds[n], 2)}"
        for n in numbers
    ]
    if len(each) > MOST_NUMBERS + 1:
        rest = sum(len(by_seeds[seeds]) for seeds in numbers[MOST_NUMBERS:])
        each[MOST_NUMBERS:] = [f"up to {numbers[-1]} for {rest:,} more"]
    return f"a verdict takes about {'; '.join(each)}"


def _many_seeds(analysis: Analysis, named: Named) -> Statement:
    plan = analysis.plan
    text = sentences(
        f"It would take over {MOST_SEEDS_TO_NAME} seeds for {phrases.places(plan, named, 3)}.",
        when(_margin(named), "So small an effect may be negligible, once you set study.within."),
    )
    seeds = 2 * max(MOST_SEEDS_TO_NAME, len(plan.seeds))
    return Statement(text, "Far more seeds.", commands.sweep(analysis, *_more_seeds(plan, seeds)))


def _margin(named: Named) -> str:
    return when(
        # No margin applies to the effect over all tasks.
        any(NextStep.SET_MARGIN in e.verdict.next_step and e.task for _, e in named),
        "To let an effect be called negligible, set study.within to the largest difference "
        "that would not matter.",
    )


def _seeds_to_plan(effect: Effect) -> int:
    """Return the seeds to ask for. Where no number is known, that is twice as many as it has."""
    if math.isnan(seeds := _seeds_needed(effect)):
        seeds = max(FEWEST_SEEDS, 2 * effect.seeds)
    return int(seeds) + len(effect.seeds_left_out)


def _more_seeds(plan: Plan, seeds: int) -> Iterator[str]:
    """Yield the overrides that give a study this many seeds, or at least more than it has."""
    if not (looks := plan.looks):
        taken = {*plan.seeds, *(plan.tuning.seeds if plan.tuning else ())}
        unused = (seed for seed in counting(min(plan.seeds)) if seed not in taken)
        every = [*plan.seeds, *islice(unused, max(1, seeds - len(plan.seeds)))]
        is_count = sorted(every) == list(range(len(every)))
        yield f"study.seeds={len(every) if is_count else every}".replace(" ", "")
    elif looks.is_screen:  # It tests each comparison once.
        yield "study.seeds=auto"
    else:
        if seeds > looks.at[-1]:
            yield f"study.seeds.max={min(seeds, MOST_SEEDS)}"
        if looks.is_out_of_hours:
            yield "study.seeds.hours=null"
        if looks.compare:
            yield "study.seeds.compare={}"


_STATEMENTS: dict[Step, Callable[[Analysis, Named], Statement]] = {
    Step.RETRY: _retry,
    Step.FINISH: _finish,
    Step.STOP_LOSSES: _stop_losses,
    Step.BUDGET: _budget,
    Step.SEEDS: _seeds,
    Step.MANY_SEEDS: _many_seeds,
}
