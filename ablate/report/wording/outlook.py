"""What it would take to settle a comparison that is open."""

import math
import statistics
from collections import defaultdict
from collections.abc import Iterator

from ablate.analysis.effects import Effect
from ablate.analysis.stats import FEWEST_SEEDS
from ablate.config.plan import Plan
from ablate.report.document import NO_VALUE, Statement
from ablate.report.wording import phrases, scoring
from ablate.report.wording.phrases import sentences, when

MOST_SEEDS_TO_NAME = 50  # Beyond this, the number is more noise than advice.
MOST_NUMBERS = 3
MOST_TO_NAME = 12  # open comparisons
DOUBTS = {
    "too few seeds": f"a verdict takes at least {FEWEST_SEEDS} seeds",
    "irregular runs": "the t-test is not trusted with {}, and the exact test needs more seeds",
    "no spread": "the t-test needs some spread, and the exact test more seeds",
    "lopsided noise": "one side is far noisier than the other, which calls for stronger evidence",
}


def seeds_needed(effect: Effect) -> str:
    if not can_count_from(effect) or math.isnan(seeds := effect.seeds_needed):
        return NO_VALUE
    return f"{seeds:.0f}" if seeds <= MOST_SEEDS_TO_NAME else f"> {MOST_SEEDS_TO_NAME}"


def can_count_from(effect: Effect) -> bool:
    """Two seeds say too little of the noise to give a number of seeds."""
    return effect.seeds >= FEWEST_SEEDS and not effect.obstacle


def would_settle(effect: Effect, seeds: float) -> str:
    if math.isnan(seeds) or not can_count_from(effect):
        return ""
    if seeds > MOST_SEEDS_TO_NAME:
        return f"It would take over {MOST_SEEDS_TO_NAME} seeds to settle."
    return f"About {seeds:.0f} seeds would settle it."


def doubt(effect: Effect) -> str:
    """Say why an effect is open whatever its interval says, if it is."""
    if effect.doubt is None:
        return when(_is_hidden(effect), hidden_by_cap(effect))
    runs = "unsolved runs" if effect.is_ratio else "runs that diverged or have no score"
    return DOUBTS[effect.doubt].format(runs)


def hidden_by_cap(effect: Effect) -> str:
    return f"most runs are unsolved, so {scoring.cap([effect.goal])} hides how far they differ"


def _is_hidden(effect: Effect) -> bool:
    return effect.verdict == "open" and effect.seems_small and effect.is_hidden_by_budget


def more_seeds(plan: Plan, named: list[tuple[str, Effect]]) -> Iterator[Statement]:
    unsettled = [(name, effect) for name, effect in named if effect.verdict == "open"]
    if plan.looks and plan.looks.is_out_of_hours:
        yield Statement(
            f"The cap of {plan.looks.hours:g} hours stopped the study before it had settled every "
            "comparison.",
            "Out of hours.",
        )
    reasons = defaultdict(list)
    for name, effect in unsettled:
        if reason := doubt(effect):
            reasons[reason].append((name, effect))
    told = []
    for reason, which in reasons.items():
        where = when(len(which) < len(named), f" That leaves open {phrases.places(plan, which)}.")
        told.append(f"{phrases.capitalised(reason)}.{where}")
    if told:
        yield Statement(sentences(*told), "Open for now.")
    if text := sentences(_seeds_to_settle(plan, unsettled), _margin(unsettled)):
        most = plan.looks.at[-1] if plan.looks else math.inf
        is_past_most = any(most < e.seeds_needed <= MOST_SEEDS_TO_NAME for _, e in unsettled)
        limit = when(is_past_most, f"This study stops at seeds.max={most}.")
        yield Statement(sentences(text, limit), "More seeds.")


def _seeds_to_settle(plan: Plan, unsettled: list[tuple[str, Effect]]) -> str:
    by_seeds = defaultdict(list)
    for name, effect in unsettled:
        if can_count_from(effect) and not math.isnan(seeds := effect.seeds_needed):
            by_seeds[seeds if seeds <= MOST_SEEDS_TO_NAME else math.inf].append((name, effect))
    far, near = by_seeds.pop(math.inf, []), sorted(by_seeds)
    if len(unsettled) > MOST_TO_NAME:
        return _tally([seeds for seeds in near for _ in by_seeds[seeds]], len(unsettled))
    numbers = [f"{seeds:.0f}{when(seeds == near[0], ' seeds')}" for seeds in near]
    places = [phrases.places(plan, by_seeds[seeds], 2) for seeds in near]
    each = [f"{number} for {place}" for number, place in zip(numbers, places, strict=True)]
    if len(each) > MOST_NUMBERS + 1:
        rest = sum(len(by_seeds[seeds]) for seeds in near[MOST_NUMBERS:])
        each[MOST_NUMBERS:] = [f"up to {near[-1]:.0f} for {rest:,} more"]
    return sentences(
        when(each, f"If the effects are as they seem, a verdict takes about {'; '.join(each)}."),
        f"It would take over {MOST_SEEDS_TO_NAME} seeds for {phrases.places(plan, far, 3)}."
        if far
        else "",
    )


def _tally(needed: list[float], comparisons: int) -> str:
    if not needed:
        return ""
    half = statistics.median_low(needed)
    settled = sum(seeds <= half for seeds in needed)
    more = when(needed[-1] > half, f", and {needed[-1]:.0f} would settle {len(needed):,}")
    return (
        f"If the effects are as they seem, about {half:.0f} seeds would settle {settled:,} of the "
        f"{comparisons:,} open comparisons{more}."
    )


def _margin(unsettled: list[tuple[str, Effect]]) -> str:
    return when(
        any(effect.within is None and effect.is_testable for _, effect in unsettled),
        "To let an effect be called negligible, set the study's key within to the largest "
        "difference that would not matter.",
    )
