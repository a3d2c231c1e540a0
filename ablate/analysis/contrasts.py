"""The comparisons that a design allows, each as a weighted sum of variants."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from itertools import combinations, pairwise, product
from typing import Literal, NamedTuple

import numpy as np

from ablate.config.plan import SWITCH_LEVELS, Claim, Plan

Family = Literal["main", "step", "interaction", "pair", "conditional"]


class Contrast(NamedTuple):
    """One comparison, as a weight for the score of each variant in it."""

    name: str
    family: Family
    subject: str  # the variant or switches that it is about
    weights: Mapping[str, float]
    switches: tuple[str, ...] = ()  # of an interaction
    confounded: tuple[str, ...] = ()  # the interactions that a fraction cannot tell it from
    at: tuple[str, str] | None = None  # one level of a factor that has three or more

    @property
    def rival(self) -> str:
        """The variant with the negative weight, in a comparison of two variants."""
        return next(name for name, weight in self.weights.items() if weight < 0)


class Question(NamedTuple):
    """A switch or variant that gets a headline verdict, with the comparison that decides it."""

    name: str  # such as "M" or "norm (layer vs batch)"; outside the design, the variant's
    factor: str | None  # None for a variant outside the design, against the reference
    contrast: Contrast
    is_reversed: bool = False  # The comparison takes the switch away.


def planned_contrasts(plan: Plan, task: str) -> list[Contrast]:
    """Return every comparison that the study's design allows on a task."""
    pairs = []
    if plan.reference in (variants := plan.variants_of(task)):
        pairs = [pair_contrast(name, plan.reference) for name in variants if name != plan.reference]
    if plan.design == "cumulative":
        steps = list(_steps(plan, task))
        return steps + [pair for pair in pairs if all(pair.name != step.name for step in steps)]
    if not plan.is_balanced(task):
        main, by_level = _across_levels(plan, task)
        return [*main, *pairs, *by_level]
    main = [switch_contrast(plan, task, switch, {}) for switch in plan.factors]
    if len(main) == 1:
        return main + [pair for pair in pairs if pair.weights != main[0].weights]
    if len(plan.design_of(task)) < 2 ** len(main):
        alike = _confounded(_columns(plan, task, 1) | _columns(plan, task, 3))
        three_way = {first: _names(others) for first, *others in alike}
        main = [each._replace(confounded=three_way[(each.subject,)]) for each in main]
        return [*main, *_interactions(plan, task, 2), *pairs]
    interactions = [c for n in range(2, len(main) + 1) for c in _interactions(plan, task, n)]
    return [*main, *interactions, *pairs, *_conditionals(plan, task)]


def questions(plan: Plan, contrasts: list[Contrast]) -> list[Question]:
    """Return what a study asks on one task: each switch, then each variant outside the design."""
    levels = {variant.name: variant.levels for variant in plan.variants}
    switches = [Question(c.name, c.subject, c) for c in contrasts if c.family == "main"]
    averaged = {each.factor for each in switches}
    outside = []
    for contrast in contrasts:
        if contrast.family not in ("step", "pair"):
            continue
        own, rival = (levels[name] for name in contrast.weights)
        changed = [factor for factor in own if own[factor] != rival[factor]]
        if not own:
            outside.append(Question(contrast.subject, None, contrast))
        elif len(changed) == 1 and (contrast.family == "step") == (plan.design == "cumulative"):
            if (factor := changed[0]) in averaged:
                continue
            base, level = sorted([own[factor], rival[factor]], key=plan.factors[factor].index)
            name = factor_name(plan, factor, level, base)
            switches.append(Question(name, factor, contrast, is_reversed=own[factor] == base))
    return switches + outside


def claim_contrasts(plan: Plan, claim: Claim) -> list[Contrast]:
    if claim.variant is None:
        return [switch_contrast(plan, claim.task, str(claim.switch), claim.given)]
    if claim.value is not None:
        name = f"{claim.variant} vs {claim.value:g}"
        return [Contrast(name, "pair", claim.variant, {claim.variant: 1})]
    rivals = [claim.against or plan.reference]
    if claim.expect == "best":
        rivals = claim.among or plan.variants_of(claim.task)
    return [pair_contrast(claim.variant, rival) for rival in rivals if rival != claim.variant]


def pair_contrast(variant: str, rival: str) -> Contrast:
    return Contrast(f"{variant} vs {rival}", "pair", variant, {variant: 1, rival: -1})


def switch_contrast(plan: Plan, task: str, switch: str, given: Mapping[str, str]) -> Contrast:
    """Return the contrast of a switch on against off, over the variants that match `given`."""
    return _between(plan, switch, given, *plan.switch_sides(task, switch, given))


def factor_name(plan: Plan, factor: str, level: str | None = None, base: str | None = None) -> str:
    """Return the name of a factor's effect: "M" for a switch, or "norm (layer vs batch)"."""
    levels = plan.factors[factor]
    if levels == SWITCH_LEVELS:
        return factor
    return f"{factor} ({level or levels[1]} vs {base or levels[0]})"


def _between(
    plan: Plan, switch: str, given: Mapping[str, str], on: list[str], off: list[str]
) -> Contrast:
    weights = {name: 1 / len(on) for name in on} | {name: -1 / len(off) for name in off}
    name = factor_name(plan, switch)
    if not given:
        return Contrast(name, "main", switch, weights)
    settings = ", ".join(f"{factor} {level}" for factor, level in given.items())
    return Contrast(f"{name} with {settings}", "conditional", switch, weights)


def _across_levels(plan: Plan, task: str) -> tuple[list[Contrast], list[Contrast]]:
    """Return each switch's average effect, and its effect at each level of the larger factors.

    There are none unless the study crosses a switch with a factor of three levels or more.
    """
    levels = [(f, level) for f, every in plan.factors.items() if len(every) > 2 for level in every]
    if plan.design != "factorial" or not levels:
        return [], []
    switches = [factor for factor, every in plan.factors.items() if len(every) == 2]
    main = [switch_contrast(plan, task, switch, {}) for switch in switches]
    by_level = [
        switch_contrast(plan, task, switch, dict([at]))._replace(at=at)
        for switch, at in product(switches, levels)
    ]
    return [each for each in main if each.weights], [each for each in by_level if each.weights]


def _steps(plan: Plan, task: str) -> Iterator[Contrast]:
    present = set(plan.variants_of(task))
    for before, after in pairwise(each.name for each in plan.variants if each.levels):
        if {before, after} <= present:
            yield pair_contrast(after, before)._replace(family="step")


def _columns(plan: Plan, task: str, order: int) -> dict[tuple[str, ...], np.ndarray]:
    """Return the design-matrix column, of -1 and 1, of each interaction of `order` factors."""
    design = plan.design_of(task)
    codes = {
        factor: [-1 if key[place] == levels[0] else 1 for key in design]
        for place, (factor, levels) in enumerate(plan.factors.items())
    }
    return {
        factors: np.prod([codes[factor] for factor in factors], axis=0)
        for factors in combinations(codes, order)
    }


def _interactions(plan: Plan, task: str, order: int) -> Iterator[Contrast]:
    """Yield the `order`-way interactions. A fractional design gets one per confounded set."""
    variants, columns = list(plan.design_of(task).values()), _columns(plan, task, order)
    for factors, *others in _confounded(columns):
        weights = (columns[factors] * 2**order / len(variants)).tolist()
        name, by_variant = " x ".join(factors), dict(zip(variants, weights, strict=True))
        yield Contrast(name, "interaction", name, by_variant, factors, _names(others))


def _confounded(columns: dict[tuple[str, ...], np.ndarray]) -> list[list[tuple[str, ...]]]:
    """Group interactions that the design cannot tell apart: their columns are equal or opposite."""
    alike = defaultdict(list)
    for factors, column in columns.items():
        alike[bytes(column == column[0])].append(factors)
    return list(alike.values())


def _names(interactions: list[tuple[str, ...]]) -> tuple[str, ...]:
    return tuple(map(" x ".join, interactions))


def _conditionals(plan: Plan, task: str) -> Iterator[Contrast]:
    design = plan.design_of(task)
    for place, (switch, (off, on)) in enumerate(plan.factors.items()):
        for key, variant in design.items():
            others = dict(zip(plan.factors, key, strict=True))
            if others.pop(switch) == off:
                twin = design[*key[:place], on, *key[place + 1 :]]
                yield _between(plan, switch, others, [twin], [variant])
