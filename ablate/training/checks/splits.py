"""Refusing splits that share examples, or that come out differently in each process."""

import math
import sys
from collections.abc import Collection, Iterator
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path
from typing import NamedTuple

from ablate.config.goal import Goal
from ablate.config.run import RunConfig
from ablate.runs.files import digest
from ablate.training import build
from ablate.training.checks import examples
from ablate.training.checks.examples import UNSTEADY, Sample
from ablate.training.doubts import Doubts
from ablate.training.streams import seed_globals
from ablate.training.supervised.task import Supervised
from ablate.training.targets import locate
from ablate.training.tracking import is_users_code
from ablate.training.trainer import Trainer

Digests = dict[str, str]  # by split
_REFUSED_SHARE, _WARNED_SHARE = 0.05, 0.01
_FEW = 3  # shared examples, which any data set may have
_MOST_RICH_CHANCE = 1 / 3  # Rich examples that repeat more often than this have been copied.
_PAIRS = (("test", "train"), ("test", "validation"), ("validation", "train"))


class Overlap(NamedTuple):
    """How many of a split's examples another split has too."""

    share: float
    is_leak: bool  # whether that is many more than the other's own repeats lead one to expect
    amount: str  # in words


def overlap(held_out: Sample, seen: Sample) -> Overlap:
    """Compare a sample of held-out examples with one of the examples that the model has seen.

    If both come of one source, a held-out example is among the seen ones about as often as a seen
    one is among the others (Good and Turing's estimate). Only what exceeds that is a leak.
    """
    size, read = held_out.counts.total(), seen.counts.total()
    shared = {each: n for each, n in held_out.counts.items() if each in seen.counts}
    if len(held_out.counts) < 2 or not shared:  # One input for all says nothing.
        return Overlap(0, False, "")
    found, rich = sum(shared.values()), sum(n for each, n in shared.items() if each.is_rich)
    repeats = sum(n for n in seen.counts.values() if n > 1)
    if 2 * rich > found:
        chance = 0 if seen.is_drawn else min(repeats / read, _MOST_RICH_CHANCE)
    else:  # Plain examples may meet by chance, even where none has so far.
        chance = 1 if seen.is_drawn else (repeats + 2) / (read + 2)

    expected = chance * size
    noise = 4 * math.sqrt(expected * (1 - chance) * (1 + 2 * size / read))
    few = min(_FEW, size / 2)
    is_clear = len(shared) > few and found > 1.5 * expected + noise + few
    # A sample of the seen examples shows only its own part of a leak.
    leaked = min(1, (found - expected) / size * (seen.length or read) / read) if is_clear else 0
    share = max(found / size, leaked)
    is_whole = (size, read) == (held_out.length, seen.length)
    amount = f"{found:,} of the {size:,}" if is_whole else f"about {share:.0%} of the"
    return Overlap(share, leaked > _REFUSED_SHARE or held_out.counts == seen.counts, amount)


def check_overlap(trainer: Trainer, ignored: Collection[str], doubts: Doubts) -> None:
    """Refuse splits that share examples, if the score depends on their being apart.

    `ignored` are the keys of an example that the model is not given.
    """
    views = _samples(trainer, ignored)
    for held_out, seen in _PAIRS:
        pairs = [(each[held_out], each[seen]) for each in views if {held_out, seen} <= each.keys()]
        overlaps = (overlap(*pair) for pair in pairs)
        found = max(overlaps, key=lambda each: (each.is_leak, each.share), default=None)
        if found is None or not (found.is_leak or found.share > _WARNED_SHARE):
            continue
        cause = (
            f"The splits overlap: {found.amount} {held_out} examples have the same input as a "
            f"{_named(seen)} example."
        )
        if found.is_leak and _matters(trainer.goal, held_out, seen):
            fix = "Give each split examples of its own: check the options or seeds that choose them"
            doubts.refuse("overlap", cause, f"{fix}.")
        else:
            doubts.warn(cause)


def _named(split: str) -> str:
    return "training" if split == "train" else split


def _matters(goal: Goal, held_out: str, seen: str) -> bool:
    """Return whether a leak between two splits reaches the score, or the choice of an epoch."""
    if held_out == "validation":
        return any(metric.startswith("val_") for metric in goal.metrics)
    return not goal.metric.startswith("val_") and goal.metric != "train_loss"


def _samples(trainer: Trainer, ignored: Collection[str]) -> list[dict[str, Sample]]:
    """Return samples by split: of the inputs, and for augmented data of the arrays behind them."""
    task, config = trainer.task, trainer.config
    if not isinstance(task, Supervised):
        sizes = (config.train.batch_size, config.seed, trainer.goal.budget)
        names = ("test", "validation", "train")
        return [{name: examples.sample_batches(task, name, *sizes) for name in names}]
    views = [{name: examples.sample_inputs(split, ignored) for name, split in task.splits.items()}]
    if any(split.is_random for split in task.splits.values()):
        held = {name: examples.sample_held(split) for name, split in task.splits.items()}
        views.append({name: sample for name, sample in held.items() if sample})
    return views


def digests_elsewhere(config: RunConfig) -> Digests:
    """Return the digests of the data that another process would build; {} if that fails.

    The user's modules are imported anew for it, since a split may be drawn at their top.
    """
    for context in (_imported_anew(config), nullcontext()):  # Some modules allow only one import.
        with suppress(Exception), context:
            return examples.digests(build.build_task(config), config.train.batch_size)
    return {}


@contextmanager
def _imported_anew(config: RunConfig) -> Iterator[None]:
    before = {name: sys.modules.pop(name) for name in _users_modules()}
    try:
        seed_globals("task")
        for target in config.targets("task"):
            locate(target)
        yield
    finally:
        for name in _users_modules():
            del sys.modules[name]
        sys.modules.update(before)


def _users_modules() -> list[str]:
    files = {name: getattr(of, "__dict__", {}).get("__file__") for name, of in sys.modules.items()}
    return [
        name
        for name, file in files.items()
        if isinstance(file, str) and file.endswith(".py") and not name.startswith("__")
        # Looking at each of a library's thousands of files would be slow.
        if "-packages" not in file and Path(file).is_absolute() and is_users_code(Path(file))
    ]


def check_repeatable(config: RunConfig, here: Digests, elsewhere: Digests, doubts: Doubts) -> None:
    """Refuse data that differ between two builds, and warn of those that differ at each reading."""
    # A first build may differ for all that: it may fill a cache, or import a library that draws.
    if _differing(here, elsewhere):
        third = digests_elsewhere(config)
        if names := set(_differing(third, here)).intersection(_differing(third, elsewhere)):
            _refuse_unseeded(min(names), doubts)
    for name in (name for name, each in here.items() if each == UNSTEADY):
        doubts.warn(
            f"The {_named(name)} data differ at each reading, so no run can be repeated. Draw from "
            "torch's or NumPy's global generator, or from the one that the task is given."
        )


def keyed(config: RunConfig, digests: Digests) -> dict[str, str]:
    """Return `digests` under keys that only runs with the same data share."""
    return {f"{name} {digest(repr(config.task))}": each for name, each in digests.items()}


def require_same_data(trainer: Trainer, checked: dict[str, str]) -> None:
    """Refuse a run whose data are not those that were `checked`, in another process."""
    config = trainer.config
    is_comparable = keyed(config, {"test": ""}).keys() <= checked.keys()
    if not is_comparable or "unseeded_data" in config.train.allow:
        return
    here = keyed(config, examples.digests(trainer.task, config.train.batch_size))
    for key in _differing(here, checked):
        _refuse_unseeded(key.split()[0], Doubts(config.train.allow))


def _differing(first: Digests, second: Digests) -> list[str]:
    """Return the splits that each of two builds reads steadily, and that are not the same."""
    pairs = {name: {each, second.get(name, each)} for name, each in first.items()}
    return [name for name, both in pairs.items() if len(both) > 1 and UNSTEADY not in both]


def _refuse_unseeded(split: str, doubts: Doubts) -> None:
    doubts.refuse(
        "unseeded_data",
        f"The {_named(split)} data differ from one process to the next, so runs would not be "
        "compared on the same examples, and might train on their test data.",
        "Give whatever draws or splits them a fixed seed, as in default_rng(0).",
    )
