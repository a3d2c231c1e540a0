"""Numbers and lists as the report words them."""

import math
from collections.abc import Iterable, Mapping
from itertools import groupby

from ablate.analysis.effects import SMALLEST_RATIO_THAT_MATTERS, Effect
from ablate.analysis.stats import MOST_SEEDS_TO_SUGGEST, Median
from ablate.console import count
from ablate.report.document import NO_VALUE
from ablate.spec.goal import Goal

HIDDEN_BY_BUDGET = "Most of these runs are unsolved, so the budget hides how far they differ."


def number(value: float, decimals: int | None = None) -> str:
    """Round to `decimals`, or else to three significant digits."""
    if math.isnan(value):
        return NO_VALUE
    if decimals is not None:
        return f"{value:z,.{decimals}f}"
    if 99.95 <= abs(value) < 1e7:
        return f"{value:,.0f}"
    return f"{value:#.3g}" if value else "0"


def decimals_for(scale: float) -> int | None:
    """Return the decimals that give `scale` three digits, unless it calls for an exponent."""
    return max(0, 2 - math.floor(math.log10(abs(scale)))) if 1e-4 <= abs(scale) < 1e7 else None


def mean_and_sd(mean: float, sd: float, decimals: int | None = None) -> str:
    if math.isnan(sd):
        return number(mean, decimals)
    decimals = decimals_for(max(abs(mean), sd)) if decimals is None else decimals
    return f"{number(mean, decimals)} ± {number(sd, decimals)}"


def median_steps(median: Median) -> str:
    return when(median.is_lower_bound, "> ") + number(median.value, 0)


def p_value(p: float) -> str:
    return "< 0.001" if p < 0.001 else number(p, 3)


def p_equals(p: float) -> str:
    return f"p {when(p >= 0.001, '= ')}{p_value(p)}"


def size(effect: Effect, value: float | None = None) -> str:
    """Word the effect's size, or another value on its scale."""
    value = effect.size if value is None else value
    if effect.is_ratio:
        return number(value, 2) if 0.1 <= value < 10 else number(value)
    return when(value > 0, "+") + number(value)


def interval(effect: Effect) -> str:
    low, high = effect.interval
    return NO_VALUE if math.isnan(low) else f"{size(effect, low)} to {size(effect, high)}"


def size_in(effect: Effect, quantity: str) -> str:
    if effect.is_ratio:
        return f"{size(effect)} times the steps"
    return size(effect) + when(quantity, f" in {quantity}")


def amount(effect: Effect, quantity: str, *details: str) -> str:
    """Such as "0.55 times the steps (95% interval 0.41 to 0.73)"."""
    remarks = [f"95% interval {interval(effect)}"] if effect.estimate.sd > 0 else []
    if effect.estimate.sd == 0:
        remarks.append("the same in every seed")
    if effect.seeds_left_out or effect.seeds == 1:
        remarks.append(count(effect.seeds, "seed"))
    return f"{size_in(effect, quantity)} ({', '.join([*remarks, *details])})"


def seeds_needed(seeds: float) -> str:
    return f"> {MOST_SEEDS_TO_SUGGEST:,}" if math.isinf(seeds) else number(seeds, 0)


def would_settle(seeds: float, question: str = "settle it") -> str:
    if math.isnan(seeds):
        return ""
    if math.isinf(seeds):
        return f"It would take over {MOST_SEEDS_TO_SUGGEST:,} seeds to {question}."
    return f"About {seeds:,.0f} seeds would {question}."


def outlook(effect: Effect) -> str:
    """Say what it would take to settle an effect that is open."""
    if effect.seems_small and effect.is_hidden_by_budget:
        return HIDDEN_BY_BUDGET
    if effect.is_narrow:
        return f"The interval is within a factor of {SMALLEST_RATIO_THAT_MATTERS}."
    if effect.seems_small:
        question = f"settle whether it reaches a factor of {SMALLEST_RATIO_THAT_MATTERS}"
        return would_settle(effect.seeds_needed, question)
    return would_settle(effect.seeds_needed, "settle an effect of this size")


def by_task(values: Mapping[str, str]) -> str:
    """Such as "500 on copy and sort, and 900 on recall", or "500" if they agree."""
    tasks: dict[str, list[str]] = {}
    for task, value in values.items():
        tasks.setdefault(value, []).append(task)
    *others, last = (f"{value} on {listed(names)}" for value, names in tasks.items())
    return f"{', '.join(others)}, and {last}" if others else next(iter(tasks))


def pass_mark(goal: Goal) -> str:
    return f"{goal.metric} at {'most' if goal.direction == 'min' else 'least'} {goal.threshold:g}"


def listed(items: Iterable[str]) -> str:
    *others, last = items
    return f"{', '.join(others)} and {last}" if others else last


def when(condition: object, text: str) -> str:
    return text if condition else ""


def sentences(*parts: str) -> str:
    return " ".join(part for part in parts if part)


def seed_list(seeds: Iterable[int]) -> str:
    """Such as "0, 4 to 9"."""
    spans = []
    for _, run in groupby(enumerate(sorted(seeds)), lambda pair: pair[1] - pair[0]):
        span = [str(seed) for _, seed in run]
        spans += span if len(span) < 3 else [f"{span[0]} to {span[-1]}"]
    return ", ".join(spans)
