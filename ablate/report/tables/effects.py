"""Tables with a row for each comparison: its size, interval, test and verdict."""

import re
from collections.abc import Callable, Iterator
from typing import get_args

import pandas as pd

from ablate.analysis.answers import overall_frame
from ablate.analysis.contrasts import Family
from ablate.analysis.effects import Effect, effects_frame
from ablate.analysis.sensitivity import SIZE_MARGIN
from ablate.analysis.study import Analysis
from ablate.analysis.verdict import Reason, Verdict
from ablate.config.goal import Goal
from ablate.config.plan import Plan
from ablate.console import count
from ablate.report.document import (
    LOST,
    NO_VALUE,
    Column,
    Ruling,
    Strong,
    Table,
    breaks_between,
    crosstab,
)
from ablate.report.wording import names, phrases, protocol, reasons
from ablate.report.wording.phrases import ONE_RUN_MARK, Scale, sentences, some, when
from ablate.report.wording.reasons import MOST_SEEDS_TO_NAME
from ablate.report.wording.scales import score_scales

MOST_ROWS = 100


def headline_effects(analysis: Analysis) -> list[Effect]:
    """Return the effects for the main table: all with data, except the conditional effects."""
    return [e for e in analysis.effects if e.seeds and e.contrast.family != "conditional"]


def reading_guide(plan: Plan, effects: list[Effect]) -> str:
    """Return the paragraph that explains how to read these effects."""
    goals = [effect.goal for effect in effects if effect.is_ratio]
    steps = phrases.units(goals)
    families = {effect.contrast.family for effect in effects}
    is_paired = all(effect.is_paired for effect in effects)
    pairing = "then averaged over seeds" if is_paired else "unless its sides have different seeds"
    return sentences(
        protocol.screen(plan) or f"A comparison is made within each seed, {pairing}.",
        when(
            goals,
            f"A ratio compares {steps} to solve, with unsolved runs counted as "
            f"{names.cap(goals)}: below 1 means fewer {steps}.",
        ),
        when(
            "main" in families and len(plan.factors) > 1,
            "A switch's effect is on against off, averaged over the other switches.",
        ),
        when(
            "interaction" in families,
            f"An interaction ({names.TIMES}) is how far one switch's effect changes with another.",
        ),
        when(
            protocol.at_each_look(plan), "Each comparison stays at the first look that settled it."
        ),
    )


def effect_table(analysis: Analysis) -> Table:
    """Return the table of the headline effects, each with its verdict, size and test."""
    plan, scales, effects = analysis.plan, score_scales(analysis), headline_effects(analysis)
    varied = {
        label
        for label, read in (("Seeds", lambda e: e.seeds), ("Test", _test), ("Level", _level))
        if len({read(effect) for effect in effects} - {NO_VALUE}) > 1
    }

    def cells(effect: Effect) -> dict[str, str]:
        size, scale = analysis.size_of(effect), scales[effect.task]
        confounded = [names.interaction(plan, each) for each in effect.contrast.confounded]
        remarks = [
            reasons.wording(effect.verdict).in_effects,
            when(effect.seeds_left_out, f"without {phrases.named_seeds(effect.seeds_left_out)}"),
        ]
        optional = {"Level": _level(effect), "Seeds": str(effect.seeds), "Test": _test(effect)}
        return {
            "Verdict": Ruling(effect.verdict.ruling),
            **_size_and_interval(effect, scale),
            **{label: text for label, text in optional.items() if label in varied},
            "Adjusted p": phrases.p_value(effect.p_adjusted) if effect.is_tested else NO_VALUE,
            "Seeds needed": _seeds_needed(effect.verdict),
            "Parameters": phrases.size_change(size) if size else NO_VALUE,
            "Confounded with": some(confounded, 2) if confounded else NO_VALUE,
            "Note": "; ".join(filter(None, remarks)) or NO_VALUE,
        }

    hidden = [
        f"{names.effect(plan, effect.contrast)}{phrases.on_task(plan, effect.task)} "
        f"{phrases.conditions(plan, effect)}."
        for effect in effects
        if effect.where
    ]
    tests = protocol.tests(plan, effects)
    with_intervals = [effect for effect in effects if effect.verdict.interval]
    note = sentences(
        *hidden[: phrases.MOST_NAMES],
        when(len(hidden) > phrases.MOST_NAMES, "The CSV's `where` has more such conditions."),
        when(tests, f"Verdicts are by {tests}."),
        when(any(effect.share < 1 for effect in effects), protocol.SHARED_LEVEL),
        when(any(e.basis == "t" for e in effects), "The t-test assumes roughly normal noise."),
        f"Intervals are at {phrases.confidence(with_intervals)}"
        f"{when(not plan.looks, ', and are not adjusted for the number of comparisons')}."
        if with_intervals
        else "",
        when(
            any(_seeds_needed(effect.verdict) != NO_VALUE for effect in effects),
            "Seeds needed would settle it four times in five, if it is as it seems.",
        ),
        when(
            any(analysis.size_of(effect) for effect in effects),
            f"Parameters gives a change in size of over {SIZE_MARGIN:.0%}.",
        ),
        when(
            any(effect.seeds_left_out for effect in effects),
            "A seed is left out if it lacks a score for any variant compared.",
        ),
        _marks(effects),
    )
    return comparison_table(plan, "effects", "Effects", note, effects, cells)


def _seeds_needed(verdict: Verdict) -> str:
    seeds = verdict.seeds_needed
    return f"> {MOST_SEEDS_TO_NAME}" if seeds > MOST_SEEDS_TO_NAME else phrases.number(seeds, 0)


def _test(effect: Effect) -> str:
    if not effect.is_tested:
        return NO_VALUE
    return "Welch" if effect.basis == "t" and not effect.is_paired else str(effect.basis)


def _level(effect: Effect) -> str:
    return phrases.confidence([effect]) if effect.verdict.interval else NO_VALUE


def overall_tables(analysis: Analysis) -> Iterator[Table]:
    if not (overall := analysis.overall):
        return
    has_lost = any(each.effect.losses for each in overall)
    rows = [
        [
            names.question(analysis.plan, each.question),
            Ruling(each.effect.verdict.ruling),
            f"{each.probability:.0%}" if each.effect.has_size else NO_VALUE,
            " to ".join(f"{end:.0%}" for end in each.interval)
            if each.effect.verdict.interval
            else NO_VALUE,
            str(len(each.tasks)),
            str(each.effect.seeds),
            *[phrases.lost_cell(each.effect)] * has_lost,
        ]
        for each in overall[:MOST_ROWS]
    ]
    tests = protocol.tests(analysis.plan, [each.effect for each in overall])
    note = sentences(
        "The chance that a run with the change beats a run without it, averaged over the tasks. "
        "A tie counts as a half, and 50% means no effect.",
        when(tests, f"Verdicts are by {tests}."),
        when(has_lost, phrases.LOST_NOTE),
    )
    labels = ["Effect", "Verdict", "Chance", "Interval", "Tasks", "Seeds", *[LOST] * has_lost]
    columns = [*map(Column, labels)]
    yield Table("overall", "Over all tasks", note, columns, rows, overall_frame(overall))


def conditional_tables(analysis: Analysis) -> Iterator[Table]:
    effects = [e for e in analysis.effects if e.contrast.family == "conditional" and e.seeds]
    if effects:
        scales = score_scales(analysis)
        note = "These describe an interaction, and do not test it."
        note = (
            when(
                all(len(e.contrast.weights) == 2 for e in effects),
                "Each row compares two variants. ",
            )
            + note
        )
        yield comparison_table(
            analysis.plan,
            "conditional_effects",
            "Each switch at every setting of the others",
            sentences(note, _marks(effects)),
            effects,
            lambda effect: _size_and_interval(effect, scales[effect.task]),
        )


def robustness_tables(analysis: Analysis) -> Iterator[Table]:
    """Yield the table of the effects under another threshold or budget, if any was tried."""
    effects = [effect for effect in headline_effects(analysis) if analysis.rechecks_of(effect)]
    if not effects:
        return
    plan, scales = analysis.plan, score_scales(analysis)

    def view(effect: Effect) -> dict[str, Effect]:
        return {"as planned": effect} | analysis.rechecks_of(effect)

    def cells(effect: Effect) -> dict[str, str]:
        scale, views = scales[effect.task], view(effect).items()
        return {re.sub("^(a|the) ", "", name).capitalize(): _starred(e, scale) for name, e in views}

    changes, shown = [], {effect.task for effect in effects}
    for name, goals, _ in analysis.rechecks:
        settings = {
            task: _length(goal)
            if goal.threshold == plan.tasks[task].threshold
            else f"{goal.threshold:g}"
            for task, goal in goals.items()
            if task in shown
        }
        if settings:
            changes.append(f"{name.capitalize()} is {phrases.by_task(plan, settings)}.")
    every = [each for effect in effects for each in view(effect).values()]
    data = pd.DataFrame({"judged": [name for effect in effects for name in view(effect)]})
    stars = when(any(each.is_significant for each in every), "* Settled under that goal.")
    note, title = sentences(*changes, stars, _marks(every)), "The same effects under other goals"
    yield comparison_table(
        plan, "robustness", title, note, effects, cells, data.join(effects_frame(every))
    )


def _length(goal: Goal) -> str:
    if goal.at:
        return goal.place(goal.at)
    if not goal.open_ended:
        return count(goal.budget, goal.unit)
    return f"{goal.unit} {goal.budget:,}" if goal.by_steps else "half of each run's own length"


def _size(effect: Effect, scale: Scale) -> str:
    size = phrases.short_size(effect, scale) or NO_VALUE
    return size + when(effect.verdict.reason is Reason.ONE_RUN, ONE_RUN_MARK)


def _size_and_interval(effect: Effect, scale: Scale) -> dict[str, str]:
    return {"Size": _size(effect, scale), "Interval": phrases.interval(effect, scale)}


def _starred(effect: Effect, scale: Scale) -> str:
    return Strong(f"{_size(effect, scale)}*") if effect.is_significant else _size(effect, scale)


def _marks(effects: list[Effect]) -> str:
    """Return an effect table's footnotes: on seeds with identical runs, and on missing sizes."""
    causes = sorted({reasons.why_no_size(effect) for effect in effects if not effect.has_size})
    return sentences(
        when(
            any(effect.verdict.reason is Reason.ONE_RUN for effect in effects),
            f"{ONE_RUN_MARK} Includes a variant whose seeds are all one run: no interval or test.",
        ),
        when(causes, f"There is no size where {', or '.join(causes)}."),
    )


def comparison_table(
    plan: Plan,
    name: str,
    title: str,
    note: str,
    effects: list[Effect],
    cells: Callable[[Effect], dict[str, str]],
    data: pd.DataFrame | None = None,
) -> Table:
    """Return a table with a row for each effect. `cells(effect)` maps column labels to text.

    Its CSV file holds `data`, or else the effects' rows of `effects.csv`.
    """
    tasks, families = list(plan.tasks), get_args(Family)
    shown = sorted(
        sorted(effects, key=_rank)[:MOST_ROWS] if len(effects) > MOST_ROWS else effects,
        key=lambda effect: (tasks.index(effect.task), families.index(effect.contrast.family)),
    )
    prefix = {task: when(len(tasks) > 1, f"{names.task(plan, task)}: ") for task in tasks}
    entries = (
        (
            prefix[e.task] + names.effect(plan, e.contrast),
            "",
            cells(e) | {LOST: phrases.lost_cell(e)},
        )
        for e in shown
    )
    breaks = breaks_between([e.task if len(tasks) > 1 else e.contrast.family for e in shown])
    lost = sentences(
        when(any(effect.losses for effect in shown), phrases.LOST_NOTE),
        when(any(e.survivors for e in shown), "Sizes leave out the seeds that lost a run."),
    )
    note = sentences(note, lost, phrases.rows_shown(MOST_ROWS, len(effects)))
    data = effects_frame(effects) if data is None else data
    return Table(name, title, note, *crosstab("Effect", entries), data, breaks)


def _rank(effect: Effect) -> tuple[bool, bool, bool, int]:
    """Return a sort key for effects: switches, then significant interactions, then the rest."""
    family, is_open = effect.contrast.family, not effect.is_significant
    is_settled_interaction = family == "interaction" and not is_open
    order = len(effect.contrast.switches)
    return family not in ("main", "step"), not is_settled_interaction, is_open, order
