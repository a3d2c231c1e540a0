"""Decide from the verdicts so far which variants get more seeds, under `auto` or `screen`."""

import math
from collections.abc import Iterator
from typing import NamedTuple, get_args

from ablate.analysis.answers import ClaimResult
from ablate.analysis.contrasts import (
    Contrast,
    Family,
    claim_contrasts,
    planned_contrasts,
    questions,
)
from ablate.analysis.effects import Effect
from ablate.analysis.results.curves import are_cut_off
from ablate.analysis.study import Analysis
from ablate.config.adaptive import Looks
from ablate.config.plan import Plan
from ablate.errors import InputError, suggest

CLAIMS, SWITCHES = "claims", "switches"
Allotted = dict[str, dict[str, int]]  # by task and variant: a number of seeds


class Tracked(NamedTuple):
    """A comparison that `seeds: auto` tries to settle: an effect by name, or a claim by index."""

    task: str
    key: str | int
    variants: frozenset[str]


class SeedAllocator:
    """The number of seeds that each variant has been given, and the rule that raises it."""

    def __init__(self, plan: Plan, looks: Looks) -> None:
        self._looks = looks
        self.comparisons = list(dict.fromkeys(_cared_for(plan, looks)))
        if not self.comparisons:
            name = "screen" if looks.is_screen else "auto"
            raise InputError(
                f"`seeds: {name}` has no comparison to settle. Give a number of seeds."
            )
        for task in plan.tasks if looks.is_screen else ():
            needed, rung = {plan.reference, *plan.variants_of(task)}, plan.screened_on(task)
            for name in sorted(needed.difference(plan.variants_of(rung))):
                raise InputError(
                    f"`seeds: screen` needs {name} on {rung}, from which it is excluded. Let it "
                    "run there, or use `seeds: auto`."
                )
        self.allotted: Allotted = {t: dict.fromkeys(plan.variants_of(t), 0) for t in plan.tasks}
        self.is_out_of_hours = False
        for task in plan.tasks if not looks.compare else ():  # The tables have a row for each.
            self.allotted[task] = dict.fromkeys(self.allotted[task], looks.at[0])
        for comparison in self.comparisons:
            self._raise(comparison, looks.at[0])

    def apply(self, plan: Plan) -> Plan:
        """Return a copy of `plan` limited to the seeds that `seeds: auto` has allotted so far."""
        allotted = {task: dict(counts) for task, counts in self.allotted.items()}
        most = max(count for counts in allotted.values() for count in counts.values())
        update = {"allotted": allotted, "is_out_of_hours": self.is_out_of_hours}
        looks = self._looks.model_copy(update=update)
        return plan.model_copy(update={"seeds": plan.seeds[:most], "looks": looks})

    def findings(self, analysis: Analysis) -> dict[Tracked, Effect | ClaimResult]:
        """Return the current estimate or claim result of each comparison that may get seeds."""
        effects = {(effect.task, effect.contrast.name): effect for effect in analysis.effects}
        return {
            each: analysis.claims[each.key]
            if isinstance(each.key, int)
            else effects[each.task, each.key]
            for each in self.comparisons
        }

    def extend(self, analysis: Analysis, seconds_before: float) -> bool:
        """Allot more seeds to inconclusive comparisons, cheapest first. Return whether any grew.

        `seconds_before`, the training time spent outside `analysis`, counts against `seeds.hours`.
        """
        runs = analysis.results.runs
        seconds = (runs["seconds_per_step"] * runs["steps"].clip(lower=1)).fillna(0)
        seconds += runs["startup_seconds"].fillna(0)
        usual = seconds.groupby([runs["task"], runs["variant"]]).mean().to_dict()
        left = math.inf if self._looks.hours is None else 3600 * self._looks.hours
        left -= seconds_before + seconds.sum()

        def cost(comparison: Tracked, look: int) -> float:
            counts = self.allotted[comparison.task]
            added = {name: max(0, look - counts[name]) for name in comparison.variants}
            return float(
                sum(n * usual.get((comparison.task, name), 0) for name, n in added.items())
            )

        wanted = dict(self._next_looks(analysis))
        has_grown = self.is_out_of_hours = False
        for comparison, look in sorted(wanted.items(), key=lambda each: cost(*each)):
            if (needed := cost(comparison, look)) > max(left, 0):
                self.is_out_of_hours = True
            else:
                left, has_grown = left - needed, True
                self._raise(comparison, look)
        return has_grown

    def unsettled(self, analysis: Analysis) -> Iterator[tuple[Tracked, Effect | ClaimResult, int]]:
        """Yield (comparison, result, seeds so far) for inconclusive ones below the seed limit."""
        for comparison, finding in self.findings(analysis).items():
            reached = min(
                analysis.plan.seed_count(name, comparison.task) for name in comparison.variants
            )
            if not finding.verdict.is_settled and reached < self._looks.at[-1]:
                yield comparison, finding, reached

    def _next_looks(self, analysis: Analysis) -> Iterator[tuple[Tracked, int]]:
        """Yield each inconclusive comparison whose runs are all in, with its next seed count."""
        runs = analysis.results.runs
        missing = runs[(runs["outcome"] == "missing") & ~are_cut_off(runs)]
        gaps = missing.groupby(["task", "variant"])["seed"].min().to_dict()
        for comparison, finding, reached in self.unsettled(analysis):
            if isinstance(finding, Effect) and finding.is_screening and not finding.screen:
                continue  # A run that it is screened by is missing, perhaps on another rung.
            last_seed = analysis.plan.seeds[reached - 1]
            if all(
                gaps.get((comparison.task, name), math.inf) > last_seed
                for name in comparison.variants
            ):
                yield comparison, next(look for look in self._looks.at if look > reached)

    def _raise(self, comparison: Tracked, look: int) -> None:
        counts = self.allotted[comparison.task]
        counts |= {name: max(look, counts[name]) for name in comparison.variants}


def _cared_for(plan: Plan, looks: Looks) -> Iterator[Tracked]:
    for task in looks.compare.keys() - {"", *plan.tasks}:
        raise InputError(f"seeds.compare: {task} is not a task. {suggest(task, plan.tasks)}")
    unmatched = {(task, name) for task, names in looks.compare.items() for name in names}
    choices = dict.fromkeys([SWITCHES, CLAIMS])
    for task in plan.tasks:
        named = _by_name(plan, task)
        choices |= dict.fromkeys(named)
        wanted = looks.compare.get(task, looks.compare.get("", [])) if looks.compare else [""]
        for name in filter(named.get, wanted):
            unmatched -= {(task, name), ("", name)}
            yield from named[name]
    if unmatched:
        task, name = min(unmatched)
        where, hint = f" on {task}" * bool(task), suggest(name, [*filter(None, choices)][:50])
        raise InputError(f"seeds.compare: the study has no comparison {name}{where}. {hint}")


def _by_name(plan: Plan, task: str) -> dict[str, list[Tracked]]:
    """Return the comparisons that each name in `seeds.compare` stands for; "" is the default."""

    def of(contrast: Contrast) -> Tracked:
        return Tracked(task, contrast.name, frozenset(contrast.weights))

    contrasts = planned_contrasts(plan, task)
    asked = questions(plan, contrasts)
    claims = [
        Tracked(task, place, frozenset().union(*(c.weights for c in claim_contrasts(plan, claim))))
        for place, claim in enumerate(plan.claims)
        if claim.task == task
    ]
    named = {"": [of(each.contrast) for each in asked] + claims, CLAIMS: claims}
    named[SWITCHES] = [of(each.contrast) for each in asked if each.factor is not None]
    named |= {f: [of(c) for c in contrasts if c.family == f] for f in get_args(Family)}
    named |= {each.subject: [of(each)] for each in contrasts if each.family in ("pair", "step")}
    named |= {each.name: [of(each.contrast)] for each in asked}
    named |= {each.name: [of(each)] for each in contrasts}
    return {name: comparisons for name, comparisons in named.items() if comparisons}
