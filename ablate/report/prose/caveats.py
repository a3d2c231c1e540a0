"""The caveats under a report's verdicts ("What could change it"), and the authors' notes."""

import math
import re
from collections import defaultdict
from collections.abc import Iterator

from ablate.analysis.scores import has_idle_margin
from ablate.analysis.sensitivity import SizeChange
from ablate.analysis.stats import missed_rate
from ablate.analysis.study import Analysis
from ablate.analysis.verdict import Reason
from ablate.config.plan import Plan
from ablate.report.document import Statement
from ablate.report.prose import answer
from ablate.report.prose.provenance import notices
from ablate.report.tuning import tuning_warnings
from ablate.report.wording import names, phrases, protocol, reasons
from ablate.report.wording.phrases import (
    capitalised,
    sentences,
    size_change,
    some,
    time_change,
    when,
)
from ablate.report.wording.scales import score_scales
from ablate.report.wording.steps import MOST_TO_NAME, Named

MOST_EXAMPLES = 4
NOTABLY_LARGER = 1.25
LONGEST_WHOLE_NOTE = 40  # words
# Stored reports hold remarks as bare sentences. One that is not known here counts as a doubt.
_DESCRIBES = re.compile(
    r".+ was read from |Read [\d,]+ runs? as |In the study's names, |The others are compared with "
    r"|On .*, (an epoch is [\d,]+ steps\.$|a run stops after |a run's final .* is the one where )"
    r"|(Higher|Lower) .* is taken as better, from its name"
)


def caveats(analysis: Analysis) -> list[Statement]:
    """Return the caveats that could change a study's verdicts, the most important first."""
    plan, rows = analysis.plan, answer.rows(analysis)
    named = [(row.name, e) for row in rows for e in row.effects.values() if e.seeds]
    return [
        *notices(analysis),
        *(Statement(remark) for remark in plan.remarks if not _DESCRIBES.match(remark)),
        *_other_goals(analysis, named),
        *_may_cancel(analysis),
        *tuning_warnings(analysis),
        *_flattered(plan),
        *_idle_margins(analysis),
        *_screened_out(analysis, named),
        *_why_open(plan, named),
        *_assumptions(plan, named),
        *_coverage(plan, named),
        *_confounded(plan, rows),
        *_unsolved(analysis, named),
        *_costs(analysis, named),
    ]


def _other_goals(analysis: Analysis, named: Named) -> Iterator[Statement]:
    """Warn of effects that flip sign or become significant under another threshold or budget."""
    flips, shown, scales = defaultdict(list), defaultdict(list), score_scales(analysis)
    for name, effect in named:
        for goal, other in analysis.rechecks_of(effect).items():
            if other.contrast.weights != effect.contrast.weights:
                other = other.reversed()
            place, scale = name + phrases.on_task(analysis.plan, effect.task), scales[effect.task]
            size, planned = (phrases.short_size(each, scale) for each in (other, effect))
            there, here = other.measured.mean, effect.measured.mean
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


def _may_cancel(analysis: Analysis) -> Iterator[Statement]:
    """Warn of switches, negligible on average, that may help or hurt depending on another."""
    plan, scales, examples = analysis.plan, score_scales(analysis), []
    for task, switch, other, by_level in analysis.may_cancel():
        sizes = ", ".join(phrases.sizes_by_level(by_level, scales[task], names.switch(plan, other)))
        examples.append(f"{names.switch(plan, switch)}{phrases.on_task(plan, task)} ({sizes})")
    if examples:
        text = f"The seeds hint at a split, and do not settle it: {some(examples, MOST_EXAMPLES)}."
        yield Statement(text, "Negligible only on average.")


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


def _idle_margins(analysis: Analysis) -> Iterator[Statement]:
    plan = analysis.plan
    for task in plan.within:
        if has_idle_margin(plan, task, analysis.results.runs):
            yield Statement(
                f"`within` is {plan.within[task]:g}{phrases.on_task(plan, task)}, and every "
                f"{plan.tasks[task].metric} lies between 0 and 1, so it is not used. For a point, "
                "give 0.01."
            )


def _screened_out(analysis: Analysis, named: Named) -> Iterator[Statement]:
    """Name what a screen gave no more seeds, and the size of effect that it would have caught."""
    plan, scales, sizes = analysis.plan, score_scales(analysis), {}
    out = [(name, e) for name, e in named if e.verdict.reason is Reason.SCREENED_OUT]
    for effect in sorted((e for _, e in out), key=lambda e: e.screen.catches if e.screen else 0):
        if effect.screen and not math.isnan(size := effect.screen.catches):
            scale = scales[effect.task]
            sizes[effect.task] = (
                f"a factor of {phrases.number(math.exp(size))}"
                if effect.is_ratio
                else f"±{scale.fitting(size).show(size)}{phrases.points(scale)}"
            )
    if out := [(name, e) for name, e in out if plan.screened_on(e.task) == e.task]:
        is_ladder = any(plan.screened_on(task) != task for task in plan.tasks)
        caught = f"The screen catches an effect of {phrases.where_known(plan, sizes)}"
        text = sentences(
            f"One run did not stand out for {phrases.places(plan, out, MOST_TO_NAME)}.",
            when(sizes, f"{caught} four times in five, and may well miss a smaller one."),
            when(is_ladder, "It cannot see an effect that shows only on a higher rung."),
        )
        yield Statement(text, "Screened out.")


def _why_open(plan: Plan, named: Named) -> Iterator[Statement]:
    """Yield statements of why comparisons are undecided, for each reason other than noise."""
    if plan.looks and plan.looks.is_out_of_hours:
        yield Statement(
            f"The cap of {plan.looks.hours:g} hours stopped the study before it had settled every "
            "comparison. The command for more seeds lifts it.",
            "Out of hours.",
        )
    by_reason, told_apart = defaultdict(list), (Reason.NOISE, Reason.SCREENED_OUT)
    for name, effect in named:
        if effect.verdict.ruling == "open" and effect.verdict.reason not in told_apart:
            by_reason[reasons.why(effect)].append((name, effect))
    told = []
    for reason, which in by_reason.items():
        where = when(len(which) < len(named), f" That leaves open {phrases.places(plan, which)}.")
        told.append(f"{capitalised(reason)}.{where}")
    if told:
        yield Statement(sentences(*told), "Open for now.")


def _assumptions(plan: Plan, named: Named) -> Iterator[Statement]:
    if unpaired := [(name, effect) for name, effect in named if effect.lacks_shared_seeds]:
        is_by_t = any(effect.basis != "exact" for _, effect in unpaired)
        welch = when(is_by_t, ", by Welch's t-test. It assumes roughly normal noise")
        yield Statement(
            f"The sides of {phrases.places(plan, unpaired)} share no seeds, so they are "
            f"compared unpaired{welch}.",
            "Unpaired.",
        )
    tested = [(name, e) for name, e in named if e.is_tested and not e.lacks_shared_seeds]
    ruled = [(name, effect) for name, effect in tested if effect.verdict.ruling != "open"]
    if by_t := [(name, effect) for name, effect in ruled if effect.basis == "t"]:
        are_all = 1 < len(by_t) == len(ruled)
        which = "verdicts rest" if are_all else f"verdict on {phrases.places(plan, by_t)} rests"
        yield Statement(
            f"The {which} on a t-test, which assumes roughly normal noise. The exact test needs "
            "more seeds.",
            "Few seeds.",
        )


def _coverage(plan: Plan, named: Named) -> Iterator[Statement]:
    """Say that verdicts are about the typical run, and how rare a failure their seeds can miss."""
    tailed = {
        names.variant(plan, variant) + phrases.on_task(plan, effect.task): None
        for _, effect in named
        for variant in effect.tails
    }
    seeds = [e.seeds for _, e in named if e.is_tested and e.verdict.ruling != "open"]
    fewest = min(seeds, default=1)
    covered = (
        f"Verdicts cover the typical run: {fewest} seeds can miss a failure that strikes up to "
        f"{missed_rate(fewest):.0%} of runs."
    )
    seen = f"A run ends far from the others for {some(tailed, 3)}."
    if text := sentences(when(tailed, seen), when(seeds, covered)):
        yield Statement(text, "Rare failures.")


def _confounded(plan: Plan, rows: list[answer.AnswerRow]) -> Iterator[Statement]:
    combinations = sum(bool(variant.levels) for variant in plan.variants)
    if plan.design != "fractional" or combinations >= 2 ** len(plan.factors):
        return
    example = next((row for row in rows if row.question.contrast.confounded), None)
    text = "Each switch is clear of two-way interactions, and those are confounded with each other."
    if example:
        others = (names.interaction(plan, each) for each in example.question.contrast.confounded)
        text += (
            f" A switch cannot be told from some three-way interactions: {example.name} from "
            f"{some(others, 2)}. Effects lists them."
        )
    yield Statement(text, "A fraction of the combinations.")


def _unsolved(analysis: Analysis, named: Named) -> Iterator[Statement]:
    plan = analysis.plan
    shaped = [effect for _, effect in named if effect.is_mostly_capped and effect.has_size]
    compared = {(variant, e.task) for e in shaped for variant in e.contrast.weights}
    capped: dict[str, list[str]] = defaultdict(list)
    for each in analysis.summaries:
        if (each.variant, each.task) in compared and (each.solved or 0) < each.ended / 2:
            capped[each.task].append(names.variant(plan, each.variant))
    if capped:
        runs = analysis.results.runs.to_dict("records")
        named_runs = (
            r for r in runs if names.variant(plan, r["variant"]) in capped.get(r["task"], ())
        )
        late = sum(protocol.is_late(plan.tasks[run["task"]], run) for run in named_runs)
        places = [some(variants, 3) + phrases.on_task(plan, t) for t, variants in capped.items()]
        if len(places) > 3:
            variants = dict.fromkeys(variant for each in capped.values() for variant in each)
            places = [f"{some(variants, MOST_EXAMPLES)}, on some of {len(places)} tasks"]
        yield Statement(
            f"Most runs are unsolved for {'; '.join(places)}. They count as "
            f"{names.cap(e.goal for e in shaped)}, which shapes the ratios that include them."
            + when(late, f" Of those runs, {late:,} met the threshold too late to be confirmed."),
            "Unsolved runs.",
        )


def _costs(analysis: Analysis, named: Named) -> Iterator[Statement]:
    """Say which comparisons are between variants that differ in parameter count or speed."""
    ordered = sorted(
        named, key=lambda each: (each[1].contrast.family == "pair", not each[1].is_significant)
    )
    sizes: dict[str, list[SizeChange]] = defaultdict(list)
    for name, effect in ordered:
        if size := analysis.size_of(effect):
            sizes[name].append(size)
    if sizes:
        kind = when(all(size.is_trainable for own in sizes.values() for size in own), "trainable ")
        changes = some((f"{name} ({_span(own)})" for name, own in sizes.items()), MOST_EXAMPLES)
        text = f"The number of {kind}parameters changes with {changes}, as part of the effect."
        yield Statement(text, "Size.")
    plan, scales = analysis.plan, score_scales(analysis)
    times = [
        f"For {name}{phrases.on_task(plan, e.task)}, {time_change(plan, e, time, scales[e.task])}"
        for name, e in ordered
        if (time := analysis.time_of(e))
    ]
    if times:
        rest = when(len(times) > 2, f"Effects has {len(times) - 2:,} more.")
        yield Statement(sentences(*times[:2], rest), "Speed.")


def _span(sizes: list[SizeChange]) -> str:
    """Format the largest of a switch's changes in parameter count, such as "up to +14%"."""
    largest = max(sizes, key=lambda size: abs(size.own - size.rival) / (size.rival or 1))
    return when(len({size_change(size) for size in sizes}) > 1, "up to ") + size_change(largest)


def authors_notes(plan: Plan) -> Iterator[Statement]:
    """Yield each of the study's notes: a short one whole, and a long one's first sentence."""
    for heading, text in plan.notes.items():
        words = text.split()
        ends = (place for place, word in enumerate(words, start=1) if word[-1] in ".?!")
        kept = len(words) if len(words) <= LONGEST_WHOLE_NOTE else next(ends, math.inf)
        opening = " ".join(words[: int(kept)]) if kept <= LONGEST_WHOLE_NOTE else ""
        more = when(kept < len(words) or not opening, "\N{HORIZONTAL ELLIPSIS}")
        yield Statement(sentences(opening, more), heading + when(heading[-1:] not in ".?!:", "."))


def descriptions(plan: Plan) -> list[str]:
    """Return the plan's remarks that describe how the data was read, as opposed to warnings."""
    return [remark for remark in plan.remarks if _DESCRIBES.match(remark)]
