"""The comparisons that a design allows, each as a weighted sum of variants."""

import math
from collections.abc import Iterator, Mapping
from itertools import combinations
from typing import Literal, NamedTuple

from ablate.spec.plan import SWITCH_LEVELS, Plan

Family = Literal["main", "interaction", "pair", "conditional"]


class Contrast(NamedTuple):
    name: str
    family: Family
    subject: str  # the variant or switches that it is about
    weights: Mapping[str, float]
    switches: tuple[str, ...] = ()  # of an interaction


def planned_contrasts(plan: Plan, task: str) -> list[Contrast]:
    pairs = []
    if plan.reference in (variants := plan.variants_of(task)):
        pairs = [pair_contrast(name, plan.reference) for name in variants if name != plan.reference]
    if not _is_complete_factorial(plan, task):
        return pairs
    main = [switch_contrast(plan, task, switch, {}) for switch in plan.factors]
    if len(main) == 1:
        return main + [pair for pair in pairs if pair.weights != main[0].weights]
    return [*main, *_interactions(plan, task), *pairs, *_conditionals(plan, task)]


def pair_contrast(variant: str, rival: str) -> Contrast:
    return Contrast(f"{variant} vs {rival}", "pair", variant, {variant: 1, rival: -1})


def switch_contrast(plan: Plan, task: str, switch: str, given: Mapping[str, str]) -> Contrast:
    """Return on against off, averaged over the settings of the others that agree with `given`."""
    return _over_pairs(plan, switch, given, plan.switch_pairs(task, switch, given))


def _over_pairs(
    plan: Plan, switch: str, given: Mapping[str, str], pairs: list[tuple[str, str]]
) -> Contrast:
    weights = {on: 1 / len(pairs) for on, _ in pairs} | {off: -1 / len(pairs) for _, off in pairs}
    name = _factor_name(plan, switch)
    if not given:
        return Contrast(name, "main", switch, weights)
    settings = ", ".join(f"{factor} {level}" for factor, level in given.items())
    return Contrast(f"{name} with {settings}", "conditional", switch, weights)


def _is_complete_factorial(plan: Plan, task: str) -> bool:
    return (
        plan.design == "factorial"
        and {len(levels) for levels in plan.factors.values()} == {2}
        and len(plan.design_of(task)) == 2 ** len(plan.factors)
    )


def _factor_name(plan: Plan, factor: str) -> str:
    base, other = levels = plan.factors[factor]
    return factor if levels == SWITCH_LEVELS else f"{factor} ({other} vs {base})"


def _interactions(plan: Plan, task: str) -> Iterator[Contrast]:
    codes = {
        variant: {
            factor: -1 if level == levels[0] else 1
            for (factor, levels), level in zip(plan.factors.items(), key, strict=True)
        }
        for key, variant in plan.design_of(task).items()
    }
    for order in range(2, len(plan.factors) + 1):
        divisor = 2 ** (len(plan.factors) - order)
        for factors in combinations(plan.factors, order):
            weights = {
                variant: math.prod(code[factor] for factor in factors) / divisor
                for variant, code in codes.items()
            }
            name = " x ".join(factors)
            yield Contrast(name, "interaction", name, weights, factors)


def _conditionals(plan: Plan, task: str) -> Iterator[Contrast]:
    design = plan.design_of(task)
    for place, (switch, (off, on)) in enumerate(plan.factors.items()):
        for key, variant in design.items():
            others = dict(zip(plan.factors, key, strict=True))
            if others.pop(switch) == off:
                twin = design[*key[:place], on, *key[place + 1 :]]
                yield _over_pairs(plan, switch, others, [(twin, variant)])
