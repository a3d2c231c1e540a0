"""Find runs with identical curves, which show a switch or a seed that does nothing."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cache
from typing import NamedTuple

import numpy as np
import pandas as pd

from ablate.analysis.results.tables import Floats, RunKey, Trace, run_keys, split_curves
from ablate.config.metrics import direction_of, words_of
from ablate.config.plan import Plan

VALUES_TO_BE_CERTAIN = 3  # distinct ones of one metric; fewer may agree by chance
BOUNDS = (0.0, 1.0, 100.0)  # where unrelated runs end up alike
_NO_LEARNING = re.compile(r"time|second|duration|elapsed|scale|weight(?!ed)", re.IGNORECASE)
Setting = tuple[tuple[str, str], ...]  # (factor, level), for the other factors


class RunDigest(NamedTuple):
    """A run's learning curves and their hashes, by metric, for finding identical runs."""

    digests: dict[str, int]  # by metric
    values: dict[str, Floats]


@dataclass(frozen=True)
class Repeats:
    """The variants of one task whose training curves are identical, across variants or seeds."""

    # variant -> the first of the variants that have its curves, if there are several
    twins: Mapping[str, str] = field(default_factory=dict)
    # variant whose seeds all have one curve -> whether chance is ruled out
    one_run: Mapping[str, bool] = field(default_factory=dict)
    runs: Mapping[str, Mapping[int, RunDigest]] = field(default_factory=dict)  # by variant and seed

    def cancels(self, weights: Mapping[str, float]) -> bool:
        """Whether a contrast only compares variants that have identical curves."""
        if not weights.keys() <= self.twins.keys():
            return False
        totals: dict[str, float] = defaultdict(float)
        for variant, weight in weights.items():
            totals[self.twins[variant]] += weight
        return all(abs(total) < 1e-9 for total in totals.values())

    def among(self, seeds: Collection[int], scored: str) -> "Repeats":
        """Redo the search for identical runs on only `seeds`. `scored` is the task's metric."""
        variants = {
            variant: {seed: run for seed, run in runs.items() if seed in seeds}
            for variant, runs in self.runs.items()
        }
        return Repeats(_twins(variants, scored), _one_run(variants), variants)

    def are_certain_twins(self, variants: Iterable[str]) -> bool:
        """Whether each variant's curves match another's on too many values for it to be chance."""
        return all(self.is_certain(name, self.twins[name]) for name in variants)

    def is_certain(self, variant: str, twin: str) -> bool:
        """Whether two identical variants agree on too many values for it to be chance."""
        ours, theirs = self.runs[variant], self.runs[twin]
        shared = (
            (metric, ours[seed].values[metric])
            for seed in ours.keys() & theirs.keys()
            for metric in ours[seed].values.keys() & theirs[seed].values.keys()
        )
        return _telling_values(shared) >= VALUES_TO_BE_CERTAIN


NO_REPEATS = Repeats()
RepeatsByTask = Mapping[str, Repeats]


def repeats_in(plan: Plan, runs: pd.DataFrame, curves: pd.DataFrame | None) -> RepeatsByTask:
    return find_repeats(plan, runs, {} if curves is None or curves.empty else split_curves(curves))


def find_repeats(
    plan: Plan, runs: pd.DataFrame, traces: Mapping[RunKey, Mapping[str, Trace]]
) -> RepeatsByTask:
    """Return each task's identical variants and seeds, by comparing the runs' curves."""
    found: dict[str, dict[str, dict[int, RunDigest]]] = {
        task: {variant: {} for variant in plan.variants_of(task)} for task in plan.tasks
    }
    for key, outcome in zip(run_keys(runs), runs["outcome"], strict=True):
        variant, task, seed = key
        if outcome != "missing" and key in traces and variant in found.get(task, {}):
            run = _run(traces[key], plan.tasks[task].metric, outcome)
            # Runs that never gave a number agree whatever their settings.
            if any(np.isfinite(traces[key][metric].values).any() for metric in run.values):
                found[task][variant][seed] = run
    return {
        task: Repeats(_twins(variants, plan.tasks[task].metric), _one_run(variants), variants)
        for task, variants in found.items()
    }


def _run(traces: Mapping[str, Trace], scored: str, outcome: str) -> RunDigest:
    digests, compared = {scored: 0}, {}
    for metric, (steps, values) in traces.items():
        if metric == scored or metric.startswith(f"{scored}/") or _measures_learning(metric):
            one_nan = np.where(np.isnan(values), np.nan, values)  # NaN has many bit patterns
            digests[metric] = hash((steps.tobytes(), one_nan.tobytes()))
            # Runs that diverge at once agree on their start, whatever their settings.
            compared[metric] = values[1:] if outcome == "diverged" else values
    return RunDigest(digests, compared)


@cache
def _measures_learning(metric: str) -> bool:
    """Whether a metric's name marks a loss, an accuracy or the like, and not a clock or `lr`."""
    return any(map(direction_of, words_of(metric))) and not _NO_LEARNING.search(metric)


def _constants(runs: Mapping[int, RunDigest]) -> set[str]:
    """Return the metrics that never move, such as `aux_loss_coef` or a loss that is turned off."""
    first = next(iter(runs.values()), RunDigest({}, {}))
    return {
        metric
        for metric, values in first.values.items()
        if len(values) > 1
        and (values == values[0]).all()
        and all(run.digests.get(metric) == first.digests[metric] for run in runs.values())
    }


def _telling_values(curves: Iterable[tuple[str, Floats]]) -> int:
    """Count a metric's distinct values, to judge whether identical curves could be chance.

    Return the highest count of any metric. 0, 1 and 100 are not counted, as runs often tie there.
    """
    distinct: dict[str, set[float]] = defaultdict(set)
    for metric, values in curves:
        distinct[metric].update(values[np.isfinite(values)].tolist())
    return max((len(values.difference(BOUNDS)) for values in distinct.values()), default=0)


def _twins(variants: Mapping[str, Mapping[int, RunDigest]], scored: str) -> dict[str, str]:
    """Map each variant that has the same curves as another to the first of their group."""
    groups: dict[str, dict[tuple[int, str], int]] = {}  # all that is known of each one's curves
    with_curve: dict[tuple[int, int], dict[str, None]] = defaultdict(dict)
    firsts = {}
    for variant, runs in variants.items():
        ignored = _constants(runs) - {scored}
        own = {
            (seed, metric): digest
            for seed, run in runs.items()
            for metric, digest in run.digests.items()
            if metric not in ignored
        }
        keys = [(seed, run.digests[scored]) for seed, run in runs.items()]
        candidates: dict[str, None] = {}
        for key in keys:
            candidates |= with_curve[key]
        alike = (
            name
            for name in candidates
            if all(groups[name].get(key, digest) == digest for key, digest in own.items())
        )
        first = firsts[variant] = next(alike, variant)
        groups.setdefault(first, {}).update(own)
        for key in keys:
            with_curve[key][first] = None
    repeated = {first for variant, first in firsts.items() if variant != first}
    return {variant: first for variant, first in firsts.items() if first in repeated}


def _one_run(variants: Mapping[str, Mapping[int, RunDigest]]) -> dict[str, bool]:
    """Map each variant whose seeds all give the same curves to whether chance is ruled out."""
    telling, seed_matters = {}, False
    for variant, runs in variants.items():
        if len(runs) < 2:
            continue
        first, *others = runs.values()
        if all(run.digests == first.digests for run in others):
            telling[variant] = _telling_values(first.values.items())
        else:
            seed_matters = True
    # Where the seed moves other variants, a perfect score or a divergence on each is a result.
    return {
        variant: values >= VALUES_TO_BE_CERTAIN
        for variant, values in telling.items()
        if values or not seed_matters
    }


class IdleLevel(NamedTuple):
    """A factor level, such as a switch's `on`, whose curves are identical to another level's."""

    factor: str
    level: str
    same_as: str
    pairs: tuple[tuple[str, str], ...]  # of identical variants
    given: Setting | None  # where it is idle: everywhere if empty, and None if no setting says
    is_certain: bool


class Duplicates(NamedTuple):
    """Variants with identical curves that cannot be traced to one factor having no effect."""

    variants: tuple[str, ...]
    is_certain: bool


def idle_settings(plan: Plan, task: str, repeats: Repeats) -> list[IdleLevel | Duplicates]:
    """Explain variants with identical curves: by a switch that does nothing, or as duplicates."""
    if not repeats.twins:
        return []
    from scipy.cluster.hierarchy import DisjointSet  # It is slow to import, and seldom needed.

    levels = [idle for factor in plan.factors for idle in _levels(plan, task, factor, repeats)]
    explained = DisjointSet(repeats.twins)
    for idle in levels:
        for pair in idle.pairs:
            explained.merge(*pair)
    unexplained: dict[str, dict[str, str]] = defaultdict(dict)
    for variant, first in repeats.twins.items():
        unexplained[first].setdefault(explained[variant], variant)
    duplicates = [
        Duplicates((first, *others), all(repeats.is_certain(first, other) for other in others))
        for first, *others in (group.values() for group in unexplained.values())
        if others
    ]
    return [*levels, *duplicates]


def _levels(plan: Plan, task: str, factor: str, repeats: Repeats) -> Iterator[IdleLevel]:
    variants: dict[Setting, dict[str, str]] = defaultdict(dict)
    for key, name in plan.design_of(task).items():
        others = dict(zip(plan.factors, key, strict=True))
        level = others.pop(factor)
        variants[tuple(others.items())][level] = name

    idle: dict[tuple[str, str], list[Setting]] = defaultdict(list)
    for setting, by_level in variants.items():
        earliest: dict[str, str] = {}
        for level in plan.factors[factor]:
            if (twin := repeats.twins.get(by_level.get(level, ""))) is None:
                continue
            if earliest.setdefault(twin, level) != level:
                idle[level, earliest[twin]].append(setting)

    for (level, same_as), settings in idle.items():
        pairs = tuple((variants[each][level], variants[each][same_as]) for each in settings)
        planned = [each for each, named in variants.items() if {level, same_as} <= named.keys()]
        is_certain = any(repeats.is_certain(*pair) for pair in pairs)
        yield IdleLevel(factor, level, same_as, pairs, _condition(settings, planned), is_certain)


def _condition(idle: list[Setting], planned: list[Setting]) -> Setting | None:
    """Return the levels of other factors under which a factor has no effect, such as norm=off.

    These (factor, level) pairs hold in every setting where it has none (`idle`), and in no other
    `planned` setting. Return None if no such pairs exist.
    """
    common = set(idle[0]).intersection(*idle)
    if sum(common.issubset(setting) for setting in planned) > len(idle):
        return None
    needed = common - set(planned[0]).intersection(*planned)
    return tuple(pair for pair in idle[0] if pair in needed)
