"""Facts about a task's runs that void a comparison, whatever its scores are."""

from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from functools import lru_cache

import pandas as pd

from ablate.config.plan import Plan

Versions = Mapping[str, Mapping[int, str]]  # of a library or the user's code, by variant and seed


@dataclass(frozen=True)
class Confounds:
    """What sets a task's runs apart, or leaves them alike, beside the study's own settings."""

    libraries: Mapping[str, Versions] = field(default_factory=dict)  # those of several versions
    code: Versions = field(default_factory=dict)  # given if some runs are outdated
    unseeded: Mapping[str, str] = field(default_factory=dict)  # variant -> how its seed fails
    without_area: Collection[str] = ()  # variants with a curve that has no logarithm
    stopped: Collection[tuple[str, int]] = ()  # the variant and seed of each run stopped by hand


def sides_differ(
    used: Versions, weights: Mapping[str, float], seeds: Collection[int], *, is_paired: bool
) -> bool:
    """Whether a contrast's two sides used different versions. It takes a version on each.

    Paired sides are compared within each of `seeds`, so an upgrade between seeds does no harm.
    """
    sides = [[name for name in weights if (weights[name] > 0) == own] for own in (True, False)]
    for block in [[seed] for seed in seeds] if is_paired else [seeds]:
        own, rival = (
            {used[name][seed] for name in side for seed in block if seed in used.get(name, ())}
            for side in sides
        )
        if own and rival and own != rival:
            return True
    return False


NO_CONFOUNDS = Confounds()


def find_confounds(plan: Plan, task: str, ended: pd.DataFrame, stopped: pd.DataFrame) -> Confounds:
    """Return the confounds among a task's runs that have ended, or were stopped by hand."""
    texts = ended["libraries"].where(ended["libraries"] != "", ended["versions"])
    every = {pair for text in texts.unique() for pair in _versions(text).items()}
    counts = pd.Series([library for library, _ in every]).value_counts()
    varying = set(counts.index[counts > 1]) - {"ablate", *plan.libraries_may_differ}
    libraries: dict[str, dict[str, dict[int, str]]] = {
        k: defaultdict(dict) for k in sorted(varying)
    }
    for variant, seed, text in zip(ended["variant"], ended["seed"], texts, strict=True):
        for library in varying & _versions(text).keys():
            libraries[library][variant][seed] = _versions(text)[library]

    code: dict[str, dict[int, str]] = defaultdict(dict)
    if (is_outdated := ended["outdated"] != "").any():
        for variant, seed, is_old in zip(ended["variant"], ended["seed"], is_outdated, strict=True):
            code[variant][seed] = "old" if is_old else "new"

    unseeded = ended[(ended["unseeded"] != "") & (not plan.independent_runs)]
    return Confounds(
        libraries,
        code,
        dict(zip(unseeded["variant"], unseeded["unseeded"], strict=True)),
        set(ended.loc[plan.tasks[task].takes_logarithm & lack_area(ended), "variant"]),
        set(zip(stopped["variant"], stopped["seed"], strict=True)),
    )


def lack_area(runs: pd.DataFrame) -> "pd.Series[bool]":
    """Return a mask of the runs that ended well, though their curves gave no score."""
    has_final = runs["final"].abs() < float("inf")
    return runs["outcome"].isin(["solved", "unsolved"]) & has_final & runs["score"].isna()


@lru_cache(maxsize=256)
def _versions(text: str) -> dict[str, str]:
    """Return each library's version from text such as "numpy 2.4.6, torch 2.13.0"."""
    named = (each.partition(" ") for each in text.split(", ") if each)
    return {library: version for library, _, version in named}
