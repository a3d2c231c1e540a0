"""What could change the answer, in order of weight."""

import math
import re
from collections import defaultdict
from collections.abc import Iterator
from itertools import permutations

from ablate.analysis.costs import Size
from ablate.analysis.effects import Effect
from ablate.analysis.study import Analysis
from ablate.config.plan import Plan
from ablate.report.document import Statement
from ablate.report.prose import answer
from ablate.report.prose.cost_notes import size_change, time_note
from ablate.report.prose.provenance import notices
from ablate.report.tuning import tuning_warnings
from ablate.report.wording import names, outlook, phrases, scoring
from ablate.report.wording.phrases import Scale, capitalised, sentences, some, when
from ablate.report.wording.scales import score_scales

MOST_EXAMPLES = 4
MANY_TASKS = 5
NOTABLY_LARGER = 1.25
LONGEST_WHOLE_NOTE = 40  # words
Named = list[tuple[str, Effect]]  # such as ("M", its effect on one task)
# Stored reports hold remarks as bare sentences. One that is not known here counts as a doubt.
_DESCRIBES = re.compile(
    r"\S+ was read from |Read [\d,]+ runs? as |In the study's names, |The others are compared with "
    r"|On .*, (an epoch is [\d,]+ steps\.$|a run stops after |a run's final .* is the one where )"
)


def caveats(analysis: Analysis) -> list[Statement]:
    plan, scales = analysis.plan, score_scales(analysis)
    rows = answer.rows(analysis)
    named = [(row.name, e) for row in rows for e in row.effects.values() if e.seeds]
    return [
        *notices(analysis),
        *map(Statement, doubts(plan)),
        *_other_goals(analysis, named, scales),
        *_may_cancel(analysis, scales),
        *map(Statement, tuning_warnings(analysis)),
        *_flattered(plan),
        *outlook.more_seeds(plan, named),
        *_assumptions(plan, named),
        *_many_tasks(plan, named),
        *_confounded(plan, rows),
        *_unsolved(analysis, named),
        *_costs(analysis, named, scales),
    ]


def _other_goals(analysis: Analysis, named: Named, scales: dict[str, Scale]) -> Iterator[Statement]:
    """Say where another threshold or budget turns a sign, or shows an effect that is open here."""
    flips, shown = defaultdict(list), defaultdict(list)
    for name, effect in named:
        for goal, other in analysis.rechecks_of(effect).items():
            if other.contrast.weights != effect.contrast.weights:
                other = other.reversed()
            place, scale = name + phrases.on_task(analysis.plan, effect.task), scales[effect.task]
            size, planned = (phrases.short_size(each, scale) for each in (other, effect))
            there, here = other.t_test.mean, effect.t_test.mean
            is_turned = other.has_size and effect.has_size and there * here < 0
            is_larger = abs(there) > NOTABLY_LARGER * abs(here)
            if is_turned and (effect.is_significant or other.is_significant):
                flips[goal].append(f"{place} ({size} there, against {planned})")
            elif is_larger and other.is_significant and not effect.is_significant:
                shown[goal].append(f"{place} ({size})")
    for goal, examples in flips.items():
        yield Statement(f"{some(examples, MOST_EXAMPLES)}.", f"The sign flips at {goal}:")
    for goal, examples in shown.items():
        text = f"It would show a larger, settled effect of {some(examples, MOST_EXAMPLES)}."
        yield Statement(text, f"{capitalised(goal)}.")


def _may_cancel(analysis: Analysis, scales: dict[str, Scale]) -> Iterator[Statement]:
    """Say where a negligible average may be a gain in one setting and a loss in another."""
    plan, examples = analysis.plan, []
    negligible = {
        (e.task, e.contrast.subject)
        for e in analysis.effects
        if e.contrast.family == "main" and e.verdict == "negligible" and not e.where
    }
    for interaction in filter(_is_hinted, analysis.effects if plan.design == "factorial" else ()):
        task = interaction.task
        for switch, other in permutations(interaction.contrast.switches):
            if (task, switch) not in negligible:
                continue
            by_level = analysis.simple_effects(interaction, switch)
            if any(e.has_size and not e.seems_small for e in by_level.values()):
                beside = names.switch(plan, other)
                sizes = ", ".join(
                    f"{phrases.short_size(e, scales[task])} with {beside} {level}"
                    for level, e in by_level.items()
                )
                place = names.switch(plan, switch) + phrases.on_task(plan, task)
                examples.append(f"{place} ({sizes})")
    if examples:
        text = f"The seeds hint at a split, and do not settle it: {some(examples, MOST_EXAMPLES)}."
        yield Statement(text, "Negligible only on average.")


def _is_hinted(effect: Effect) -> bool:
    """Whether it is an open two-way interaction whose own interval lies to one side."""
    is_open = len(effect.contrast.switches) == 2 and effect.verdict == "open"
    return is_open and (effect.estimate.low > 0 or effect.estimate.high < 0)


def _flattered(plan: Plan) -> Iterator[Statement]:
    best = {
        names.metric(plan, g.metric): None for g in plan.tasks.values() if g.scored_by == "best"
    }
    if best:
        yield Statement(
            f"Each run counts at its best {some(best)}, so noise flatters it, and a noisy variant "
            "most. If that is a test metric, choose the evaluation by another, with task.select.",
            "Best values flatter.",
        )


def _assumptions(plan: Plan, named: Named) -> Iterator[Statement]:
    if unpaired := [(name, effect) for name, effect in named if not effect.is_paired]:
        yield Statement(
            f"The sides of {phrases.places(plan, unpaired)} have different seeds, so they are "
            "compared unpaired, by Welch's t-test. It assumes roughly normal noise.",
            "Unpaired.",
        )
    tested = [(name, effect) for name, effect in named if effect.is_testable and effect.is_paired]
    ruled = [(name, effect) for name, effect in tested if effect.verdict != "open"]
    if by_t := [(name, effect) for name, effect in ruled if effect.basis == "t"]:
        which = when(1 < len(by_t) == len(ruled), "The verdicts rest")
        which = which or f"The verdict on {phrases.places(plan, by_t)} rests"
        yield Statement(
            f"{which} on a t-test, which assumes roughly normal noise. The exact test needs more "
            "seeds.",
            "Few seeds.",
        )


def _many_tasks(plan: Plan, named: Named) -> Iterator[Statement]:
    if len(plan.tasks) >= MANY_TASKS and any(effect.is_significant for _, effect in named):
        yield Statement(
            "Each is tested on its own, so chance alone can put a false verdict on one task in 20. "
            "Trust what holds overall, or on several tasks.",
            f"{len(plan.tasks):,} tasks.",
        )


def _confounded(plan: Plan, rows: list[answer.Row]) -> Iterator[Statement]:
    if plan.design != "fractional":
        return
    example = next((row for row in rows if row.question.contrast.confounded), None)
    text = "Each switch is clear of two-way interactions, and those are confounded with each other."
    if example:
        others = (names.interaction(plan, each) for each in example.question.contrast.confounded)
        text += (
            f" A switch cannot be told from some three-way interactions: {example.name} from "
            f"{some(others, 2)}. Effects lists them."
        )
    if len([each for each in plan.variants if each.levels]) < 2 ** len(plan.factors):
        yield Statement(text, "A fraction of the combinations.")


def _unsolved(analysis: Analysis, named: Named) -> Iterator[Statement]:
    plan = analysis.plan
    shaped = [effect for _, effect in named if effect.is_mostly_capped and effect.has_size]
    compared = {(variant, e.task) for e in shaped for variant in e.contrast.weights}
    capped: dict[str, list[str]] = defaultdict(list)
    for each in analysis.summaries:
        if (each.variant, each.task) in compared and (each.solved or 0) < each.finished / 2:
            capped[each.task].append(names.variant(plan, each.variant))
    if capped:
        places = [some(variants, 3) + phrases.on_task(plan, t) for t, variants in capped.items()]
        if len(places) > 3:
            variants = dict.fromkeys(variant for each in capped.values() for variant in each)
            places = [f"{some(variants, MOST_EXAMPLES)}, on some of {len(places)} tasks"]
        yield Statement(
            f"Most runs are unsolved for {'; '.join(places)}. They count as "
            f"{scoring.cap(e.goal for e in shaped)}, which shapes the ratios that include them.",
            "Unsolved runs.",
        )


def _costs(analysis: Analysis, named: Named, scales: dict[str, Scale]) -> Iterator[Statement]:
    """Switches come first, and of those the settled ones, which a cost might explain."""
    ordered = sorted(
        named, key=lambda each: (each[1].contrast.family == "pair", not each[1].is_significant)
    )
    sizes: dict[str, list[Size]] = defaultdict(list)
    for name, effect in ordered:
        if size := analysis.size_of(effect):
            sizes[name].append(size)
    if sizes:
        kind = when(all(size.is_trainable for own in sizes.values() for size in own), "trainable ")
        changes = some((f"{name} ({_span(own)})" for name, own in sizes.items()), MOST_EXAMPLES)
        text = f"The number of {kind}parameters changes with {changes}, as part of the effect."
        yield Statement(text, "Size.")
    plan = analysis.plan
    times = [
        f"For {name}{phrases.on_task(plan, e.task)}, {time_note(plan, e, time, scales[e.task])}"
        for name, e in ordered
        if (time := analysis.time_of(e))
    ]
    if times:
        rest = when(len(times) > 2, f"Effects has {len(times) - 2:,} more.")
        yield Statement(sentences(*times[:2], rest), "Speed.")


def _span(sizes: list[Size]) -> str:
    """Only changes of over a margin are known, so several are given by the largest."""
    largest = max(sizes, key=lambda size: abs(size.own - size.rival) / (size.rival or 1))
    return when(len({size_change(size) for size in sizes}) > 1, "up to ") + size_change(largest)


def authors_notes(plan: Plan) -> Iterator[Statement]:
    """Give a short note whole, and a long one by its first sentence."""
    for heading, text in plan.notes.items():
        words = text.split()
        ends = (place for place, word in enumerate(words, start=1) if word[-1] in ".?!")
        kept = len(words) if len(words) <= LONGEST_WHOLE_NOTE else next(ends, math.inf)
        opening = " ".join(words[: int(kept)]) if kept <= LONGEST_WHOLE_NOTE else ""
        more = when(kept < len(words) or not opening, "\N{HORIZONTAL ELLIPSIS}")
        yield Statement(sentences(opening, more), heading + when(heading[-1:] not in ".?!:", "."))


def descriptions(plan: Plan) -> list[str]:
    return [remark for remark in plan.remarks if _DESCRIBES.match(remark)]


def doubts(plan: Plan) -> list[str]:
    return [remark for remark in plan.remarks if not _DESCRIBES.match(remark)]
