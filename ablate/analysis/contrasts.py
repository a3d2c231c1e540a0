"""The comparisons that a design allows, each as a weighted sum of variants."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from itertools import combinations, pairwise
from typing import Literal, NamedTuple

import numpy as np

from ablate.config.claims import Claim
from ablate.config.plan import SWITCH_LEVELS, Plan

Family = Literal["main", "step", "interaction", "pair", "conditional"]


class Contrast(NamedTuple):
    name: str
    family: Family
    subject: str  # the variant or switches that it is about
    weights: Mapping[str, float]
    switches: tuple[str, ...] = ()  # of an interaction
    confounded: tuple[str, ...] = ()  # the interactions that a fraction cannot tell it from

    @property
    def rival(self) -> str:
        """The variant that a pair's subject is compared with."""
        return next(name for name, weight in self.weights.items() if weight < 0)


class Question(NamedTuple):
    """What a study asks on one task, and the planned comparison that answers it."""

    name: str  # such as "M" or "norm (layer vs batch)"; outside the design, the variant's
    factor: str | None  # None for a variant outside the design, against the reference
    contrast: Contrast
    is_reversed: bool = False  # The comparison takes the switch away.


def planned_contrasts(plan: Plan, task: str) -> list[Contrast]:
    pairs = []
    if plan.reference in (variants := plan.variants_of(task)):
        pairs = [pair_contrast(name, plan.reference) for name in variants if name != plan.reference]
    if plan.design == "cumulative":
        steps = list(_steps(plan, task))
        return steps + [pair for pair in pairs if all(pair.name != step.name for step in steps)]
    if not plan.is_balanced(task):
        return pairs
    main = [switch_contrast(plan, task, switch, {}) for switch in plan.factors]
    if len(main) == 1:
        return main + [pair for pair in pairs if pair.weights != main[0].weights]
    codes = _Codes(plan, task)
    if len(codes.variants) < 2 ** len(plan.factors):
        three_way = codes.confounded_with(3)
        main = [each._replace(confounded=three_way[each.subject]) for each in main]
        return [*main, *codes.two_way_sums(), *pairs]
    return [*main, *codes.interactions(), *pairs, *_conditionals(plan, task)]


def questions(plan: Plan, contrasts: list[Contrast]) -> list[Question]:
    """Pick them from one task's planned contrasts: the switches first, then the other variants."""
    levels = {variant.name: variant.levels for variant in plan.variants}
    switches = [Question(c.name, c.subject, c) for c in contrasts if c.family == "main"]
    has_own_family = bool(switches) or plan.design == "cumulative"
    outside = []
    for contrast in contrasts:
        if contrast.family not in ("step", "pair"):
            continue
        own, rival = (levels[name] for name in contrast.weights)
        changed = [factor for factor in own if own[factor] != rival[factor]]
        if not own:
            outside.append(Question(contrast.subject, None, contrast))
        elif len(changed) == 1 and (contrast.family == "step" or not has_own_family):
            (factor,) = changed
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
    """Return on against off, averaged over the settings of the others that agree with `given`."""
    return _between(plan, switch, given, *plan.switch_sides(task, switch, given))


def factor_name(plan: Plan, factor: str, level: str | None = None, base: str | None = None) -> str:
    """Such as "M" for a switch, or "norm (layer vs batch)"."""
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


def _steps(plan: Plan, task: str) -> Iterator[Contrast]:
    present = set(plan.variants_of(task))
    for before, after in pairwise(each.name for each in plan.variants if each.levels):
        if {before, after} <= present:
            yield pair_contrast(after, before)._replace(family="step")


class _Codes:
    """Each factor's level in each variant of a two-level design, as -1 or 1."""

    def __init__(self, plan: Plan, task: str) -> None:
        design = plan.design_of(task)
        self.variants = list(design.values())
        self._columns = {
            factor: np.array([-1 if key[place] == levels[0] else 1 for key in design])
            for place, (factor, levels) in enumerate(plan.factors.items())
        }

    def interactions(self) -> Iterator[Contrast]:
        for order in range(2, len(self._columns) + 1):
            yield from map(self._interaction, combinations(self._columns, order))

    def two_way_sums(self) -> Iterator[Contrast]:
        """Yield one contrast for each set of two-way interactions that a fraction confounds."""
        for first, *others in self._by_column(2).values():
            yield self._interaction(first)._replace(confounded=tuple(map(" x ".join, others)))

    def confounded_with(self, order: int) -> dict[str, tuple[str, ...]]:
        """Return, for each factor, the interactions of `order` that have its column."""
        alike = self._by_column(order)
        return {
            factor: tuple(map(" x ".join, alike.get(self._key((factor,)), [])))
            for factor in self._columns
        }

    def _interaction(self, factors: tuple[str, ...]) -> Contrast:
        weights = self._product(factors) * 2 ** len(factors) / len(self.variants)
        name = " x ".join(factors)
        by_variant = dict(zip(self.variants, weights.tolist(), strict=True))
        return Contrast(name, "interaction", name, by_variant, factors)

    def _by_column(self, order: int) -> dict[bytes, list[tuple[str, ...]]]:
        alike = defaultdict(list)
        for factors in combinations(self._columns, order):
            alike[self._key(factors)].append(factors)
        return alike

    def _key(self, factors: tuple[str, ...]) -> bytes:
        """Equal for columns that are equal, or opposite."""
        column = self._product(factors)
        return bytes(column == column[0])

    def _product(self, factors: tuple[str, ...]) -> np.ndarray:
        return np.asarray(np.prod([self._columns[factor] for factor in factors], axis=0))


def _conditionals(plan: Plan, task: str) -> Iterator[Contrast]:
    design = plan.design_of(task)
    for place, (switch, (off, on)) in enumerate(plan.factors.items()):
        for key, variant in design.items():
            others = dict(zip(plan.factors, key, strict=True))
            if others.pop(switch) == off:
                twin = design[*key[:place], on, *key[place + 1 :]]
                yield _between(plan, switch, others, [twin], [variant])
