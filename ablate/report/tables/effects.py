"""Tables with a row for each comparison: its size, interval, test and verdict."""

import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import get_args

import pandas as pd

from ablate.analysis.answers import Overall, overall_frame
from ablate.analysis.contrasts import Family
from ablate.analysis.effects import Effect, effects_frame
from ablate.analysis.sensitivity import SIZE_MARGIN
from ablate.analysis.study import Analysis
from ablate.analysis.verdict import Reason
from ablate.config.goal import Goal
from ablate.config.plan import Plan
from ablate.console import count
from ablate.report.document import (
    LOST,
    NO_VALUE,
    Ruling,
    Strong,
    Table,
    breaks_between,
    crosstab,
)
from ablate.report.wording import names, phrases, protocol, reasons, steps
from ablate.report.wording.phrases import ONE_RUN_MARK, Scale, sentences, some, when
from ablate.report.wording.scales import score_scales

MOST_ROWS = 100
AS_PLANNED, NEEDS = "as planned", "Needs"


def headline_effects(analysis: Analysis) -> list[Effect]:
    """Return the effects for the main table: all with data, except the conditional effects."""
    return [e for e in analysis.effects if e.seeds and e.contrast.family != "conditional"]


def reading_guide(plan: Plan, effects: list[Effect]) -> str:
    """Return the paragraph that explains how to read these effects."""
    goals = [effect.goal for effect in effects if effect.is_ratio]
    units = phrases.units(goals)
    families = {effect.contrast.family for effect in effects}
    is_paired = all(effect.is_paired for effect in effects)
    pairing = "then averaged over seeds" if is_paired else "unless its sides have different seeds"
    return sentences(
        protocol.screen(plan) or f"A comparison is made within each seed, {pairing}.",
        when(
            goals,
            f"A ratio compares {units} to solve, with unsolved runs counted as "
            f"{names.cap(goals)}: below 1 means fewer {units}.",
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
    plan, scales, every = analysis.plan, score_scales(analysis), headline_effects(analysis)
    effects = _that_fit(every)
    varied = {
        label
        for label, read in (("Seeds", lambda e: e.seeds), ("Test", _test), ("Level", _level))
        if len({read(effect) for effect in effects} - {NO_VALUE}) > 1
    }

    def cells(effect: Effect) -> dict[str, str]:
        size, scale = analysis.size_of(effect), scales[effect.task]
        confounded = [names.interaction(plan, each) for each in effect.contrast.confounded]
        remarks = [
            reasons.label(effect),
            when(effect.seeds_left_out, f"without {phrases.named_seeds(effect.seeds_left_out)}"),
        ]
        optional = {"Level": _level(effect), "Seeds": str(effect.seeds), "Test": _test(effect)}
        return {
            "Verdict": Ruling(effect.verdict.ruling),
            **_size_and_interval(effect, scale),
            **{label: text for label, text in optional.items() if label in varied},
            "Adjusted p": phrases.adjusted_p(effect),
            NEEDS: steps.need(analysis, effect) or NO_VALUE,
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
    labels = {reasons.label(effect): reasons.why(effect) for effect in effects}
    note = sentences(
        *hidden[: phrases.MOST_NAMES],
        when(len(hidden) > phrases.MOST_NAMES, "The CSV's `where` has more such conditions."),
        when(tests, f"Verdicts are by {tests}."),
        when(tests and any(effect.share < 1 for effect in effects), protocol.SHARED_LEVEL),
        when(any(e.basis == "t" for e in effects), "The t-test assumes roughly normal noise."),
        phrases.intervals_note(effects),
        *(f"{phrases.capitalised(label)}: {why}." for label, why in labels.items() if label),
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
    return _advising(comparison_table(plan, "effects", "Effects", note, every, cells))


def _advising(table: Table) -> Table:
    """Explain a table's column of next steps, and leave that out of its copy for a paper."""
    plain = table.with_columns([n for n, each in enumerate(table.columns) if each.label != NEEDS])
    advice = when(
        any(re.fullmatch(r"about \d+ seeds", cell) for row in table.rows for cell in row),
        "The seeds under Needs would settle an effect four times in five, if it is as it seems.",
    )
    return replace(table, note=sentences(table.note, advice), in_paper=plain)


def _test(effect: Effect) -> str:
    if not effect.is_tested:
        return NO_VALUE
    return "Welch" if effect.basis == "t" and not effect.is_paired else str(effect.basis)


def _level(effect: Effect) -> str:
    is_usual = effect.verdict.interval and not phrases.is_widened(effect)
    return phrases.confidence([effect]) if is_usual else NO_VALUE


def overall_tables(analysis: Analysis) -> Iterator[Table]:
    if not (overall := analysis.overall):
        return
    plan, effects = analysis.plan, [each.effect for each in overall[:MOST_ROWS]]

    def cells(each: Overall) -> dict[str, str]:
        chance, interval = phrases.chances(each)
        return {
            "Verdict": Ruling(each.effect.verdict.ruling),
            "Chance": chance or NO_VALUE,
            "Interval": interval or NO_VALUE,
            "Tasks": str(len(each.tasks)),
            "Seeds": str(each.effect.seeds),
            NEEDS: steps.need(analysis, each.effect) or NO_VALUE,
            LOST: phrases.lost_cell(each.effect),
        }

    tests = protocol.tests(plan, effects)
    note = sentences(
        "The chance that a run with the change beats a run without it, averaged over the tasks. "
        "A tie counts as a half, and 50% means no effect.",
        when(tests, f"Verdicts are by {tests}."),
        phrases.intervals_note(effects),
        when(any(effect.losses for effect in effects), phrases.LOST_NOTE),
        phrases.rows_shown(MOST_ROWS, len(overall)),
    )
    entries = ((names.question(plan, e.question), "", cells(e)) for e in overall[:MOST_ROWS])
    layout = crosstab("Effect", entries)
    yield _advising(Table("overall", "Over all tasks", note, *layout, overall_frame(overall)))


def conditional_tables(analysis: Analysis) -> Iterator[Table]:
    """Yield the table of each switch's effect at every setting of the others, if there are any."""
    effects = [e for e in analysis.effects if e.contrast.family == "conditional" and e.seeds]
    if not effects:
        return
    scales = score_scales(analysis)

    def as_ruled(effect: Effect) -> Effect:
        """Where Effects has the same two variants as a pair, its ruling stands here too."""
        return effect if effect.contrast.at else analysis.as_pair(effect) or effect

    def cells(effect: Effect) -> dict[str, str]:
        ruled = as_ruled(effect)
        verdict = {"Verdict": Ruling(ruled.verdict.ruling)}
        return verdict | _size_and_interval(ruled, scales[effect.task])

    shown = [*map(as_ruled, _that_fit(effects))]
    note = sentences(
        when(all(len(e.contrast.weights) == 2 for e in shown), "Each row compares two variants."),
        "These describe an interaction, and do not test it.",
        phrases.intervals_note(shown),
        _marks(shown),
    )
    title = "Each switch at every setting of the others"
    yield comparison_table(analysis.plan, "conditional_effects", title, note, effects, cells)


def robustness_tables(analysis: Analysis) -> Iterator[Table]:
    """Yield the table of the effects under another threshold or budget, if any gives a size."""
    effects = [effect for effect in headline_effects(analysis) if analysis.rechecks_of(effect)]
    plan, scales, shown = analysis.plan, score_scales(analysis), _that_fit(effects)
    sized = {name for e in shown for name, each in analysis.rechecks_of(e).items() if each.has_size}
    if not sized:
        return

    def view(effect: Effect) -> dict[str, Effect]:
        return {AS_PLANNED: effect} | analysis.rechecks_of(effect)

    def columns(effect: Effect) -> dict[str, Effect]:
        return {name: e for name, e in view(effect).items() if name in (AS_PLANNED, *sized)}

    def cells(effect: Effect) -> dict[str, str]:
        scale, views = scales[effect.task], columns(effect).items()
        return {re.sub("^(a|the) ", "", name).capitalize(): _starred(e, scale) for name, e in views}

    changes, tasks = [], {effect.task for effect in shown}
    for name, goals, _ in analysis.rechecks:
        settings = {t: _setting(goal, plan.tasks[t]) for t, goal in goals.items() if t in tasks}
        if name in sized:
            changes.append(f"{name.capitalize()} is {phrases.by_task(plan, settings)}.")
    visible = [each for effect in shown for each in columns(effect).values()]
    stars = when(any(each.is_significant for each in visible), "* Settled under that goal.")
    note, title = sentences(*changes, stars, _marks(visible)), "The same effects under other goals"
    data = pd.DataFrame({"judged": [name for effect in effects for name in view(effect)]})
    data = data.join(effects_frame(each for effect in effects for each in view(effect).values()))
    yield comparison_table(plan, "robustness", title, note, effects, cells, data)


def _setting(goal: Goal, planned: Goal) -> str:
    """Word what sets another goal apart from the planned one, such as "750 steps"."""
    if goal.threshold != planned.threshold:
        return f"{goal.threshold:g}"
    if goal.at:
        return goal.place(goal.at)
    if goal.open_ended:
        return f"{goal.unit} {goal.budget:,}" if goal.by_steps else "half of each run's own length"
    if 2 * goal.budget == planned.budget:
        return count(goal.budget, goal.unit)
    half = f"{planned.budget / 2:,.9g}"
    return f"read at {goal.unit} {goal.budget:,} (the last evaluation before {half})"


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
        when(any(map(phrases.bound, effects)), phrases.BOUND_NOTE),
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
        _that_fit(effects),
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


def _that_fit(effects: list[Effect]) -> list[Effect]:
    """Return the effects that a table has room for."""
    return sorted(effects, key=_rank)[:MOST_ROWS] if len(effects) > MOST_ROWS else effects


def _rank(effect: Effect) -> tuple[bool, bool, bool, int]:
    """Return a sort key for effects: switches, then significant interactions, then the rest."""
    family, is_open = effect.contrast.family, not effect.is_significant
    is_settled_interaction = family == "interaction" and not is_open
    order = len(effect.contrast.switches)
    return family not in ("main", "step"), not is_settled_interaction, is_open, order
