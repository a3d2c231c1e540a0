"""Matching the names of metrics and counters: whole, apart from case and separators."""

import re
import unicodedata
from collections.abc import Collection, Sequence
from difflib import get_close_matches
from functools import lru_cache

from ablate.errors import InputError

# Folded, and the most telling first.
STEPS = (
    *("globalstep", "trainerglobalstep", "trainglobalstep", "timetotaltimesteps", "step"),
    *("totaltimesteps", "timestep", "timesteps", "iteration", "iter", "update", "batch"),
    *("batchidx", "episode", "round"),
)
EPOCHS = ("epoch", "trainepoch")
COUNTERS = frozenset((*STEPS, *EPOCHS))
TRAINING = frozenset(("train", "training"))
HELD_OUT = frozenset(
    (
        *("val", "valid", "validate", "validating", "validation", "dev", "test", "testing"),
        *("eval", "evaluate", "evaluating", "evaluation"),
    )
)
SPLITS = TRAINING | HELD_OUT
MOST_FOLDS = 10


@lru_cache(maxsize=4096)
def fold(name: str) -> str:
    """Return a name without case, spaces and separators: `Val Acc` and `val/acc` give `valacc`."""
    return re.sub(r"[\W_]+", "", unicodedata.normalize("NFKC", name).casefold())


def splits_of(name: str) -> frozenset[str]:
    """Return the splits that a name such as `val_acc` says itself."""
    return SPLITS.intersection(re.split(r"[ _/.-]", name.lower()))


def is_other_metric(metric: str, split: str) -> bool:
    """Return whether `metric` under the heading `split` is not what the bare name means.

    A bare `loss` is that of training, and any other bare name is of held-out data.
    """
    if "loss" in fold(metric):
        return split in HELD_OUT and fold(metric) == "loss"
    return split in TRAINING and "train" not in fold(metric)


def may_be_folds(counts: Collection[float]) -> bool:
    """Return whether a count that does not say what it counts, as `Round 1`, may be of folds."""
    runs = ([*range(first, first + len(counts))] for first in (0, 1))
    return 1 < len(counts) <= MOST_FOLDS and [*counts] in runs


def find_name(wanted: str, names: Collection[str]) -> str | None:
    """Return the one of `names` that is `wanted`, but for case and separators, or None."""
    if wanted in names:
        return wanted
    alike = [name for name in names if fold(name) == fold(wanted)]
    if len(alike) > 1:
        raise InputError(f"{wanted} may mean {' or '.join(alike)}. Name one exactly.")
    return alike[0] if alike else None


def first_of(kinds: Sequence[str], names: Collection[str]) -> str | None:
    """Return the one of `names` that matches the earliest of `kinds`, after `fold`; or None."""
    folded = {fold(name): name for name in names}
    return next((folded[kind] for kind in kinds if kind in folded), None)


def nearest(wanted: str, names: Sequence[str]) -> str | None:
    """Return the one of `names` to suggest for `wanted`, or None. One of training is no hint."""
    key, unfit = fold(wanted), {"train"} - _gist(wanted)
    folded = {fold(each): each for each in names if not unfit & _gist(each) and each != wanted}
    close = [each for each, name in folded.items() if _gist(name) >= _gist(wanted)]
    close = get_close_matches(key, close or folded, n=1, cutoff=0 if close else 0.6)
    close = close or [name for name in folded if key in name]
    return folded[close[0]] if close else None


def _gist(name: str) -> set[str]:
    """Split a metric's name into words for fuzzy matching, treating `val` and such as `test`."""
    words = re.findall(r"[^\W_]+", name.casefold())
    return {"test" if word in HELD_OUT else word for word in words}


def in_natural_order(name: object) -> str:
    """Return a sort key under which `version_2` comes before `version_10`."""
    return re.sub(r"[0-9]+", lambda digits: digits[0].zfill(20), str(name))


def listed(names: Collection[object], most: int = 12) -> str:
    shown = ", ".join(f"{name!s:.200}" for name in list(names)[:most])
    return shown if len(names) <= most else f"{shown} and {len(names) - most:,} more"
