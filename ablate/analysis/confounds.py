"""Facts about a task's runs that void a comparison, whatever its scores are."""

from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from functools import lru_cache

import pandas as pd

from ablate.config.plan import Plan

Versions = Mapping[str, Mapping[int, str]]  # of one library, by variant and seed


@dataclass(frozen=True)
class Confounds:
    """What sets a task's runs apart, or leaves them alike, beside the study's own settings."""

    libraries: Mapping[str, Versions] = field(default_factory=dict)  # those of several versions
    unseeded: Mapping[str, str] = field(default_factory=dict)  # variant -> how its seed fails
    without_area: Collection[str] = ()  # variants with a curve that has no logarithm

    def mixed_libraries(
        self, weights: Mapping[str, float], seeds: Collection[int], *, is_paired: bool
    ) -> tuple[str, ...]:
        """Return the libraries of which a contrast's two sides used different versions.

        Paired sides are compared within each of `seeds`, so an upgrade between seeds does no harm.
        """
        sides = [[name for name in weights if (weights[name] > 0) == own] for own in (True, False)]
        blocks = [[seed] for seed in seeds] if is_paired else [list(seeds)]

        def differ(used: Versions, block: list[int]) -> bool:
            own, rival = (
                {used[name][seed] for name in side for seed in block if seed in used.get(name, ())}
                for side in sides
            )
            return bool(own and rival and own != rival)

        return tuple(
            library
            for library, used in self.libraries.items()
            if any(differ(used, block) for block in blocks)
        )


NO_CONFOUNDS = Confounds()


def find_confounds(plan: Plan, task: str, ended: pd.DataFrame) -> Confounds:
    """Return the confounds among a task's runs that have ended."""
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

    unseeded = ended[(ended["unseeded"] != "") & (not plan.independent_runs)]
    return Confounds(
        libraries,
        dict(zip(unseeded["variant"], unseeded["unseeded"], strict=True)),
        set(ended.loc[plan.tasks[task].takes_logarithm & lack_area(ended), "variant"]),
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
