"""A whole-number seed for each run that was found."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence

from ablate.analysis.results.tables import CellKey
from ablate.errors import InputError
from ablate.logs.log import FoundRun, Log


def by_cell(runs: Sequence[FoundRun], remarks: list[str]) -> dict[CellKey, FoundRun]:
    """Keep the seeds where they pair one variant's runs with another's, and else number them."""
    runs = _without_failed_tries(runs, remarks)
    numbers = [_number(run.seed) for run in runs]
    cells = {
        (run.variant, run.task, number): run
        for run, number in zip(runs, numbers, strict=True)
        if number is not None
    }
    if len(cells) == len(runs):
        sharing = Counter((task, seed) for _, task, seed in cells)
        if max(sharing.values()) > 1 or len({run.variant for run in runs}) == 1:
            return cells
        reason = "No two variants share a seed"
    else:
        reason = "The runs' seeds are not given as numbers"
    groups: dict[tuple[str, str], list[FoundRun]] = defaultdict(list)
    for run in sorted(runs, key=lambda run: in_natural_order(f"{run.seed} {run.place}")):
        groups[run.variant, run.task].append(run)
    if any(len(group) > 1 for group in groups.values()):
        remarks.append(
            f"{reason}, so each variant's runs are numbered from 0 and paired in that order. "
            "runs.csv gives each one's source."
        )
    return {(*key, seed): run for key, group in groups.items() for seed, run in enumerate(group)}


def _without_failed_tries(runs: Sequence[FoundRun], remarks: list[str]) -> list[FoundRun]:
    kept: dict[object, FoundRun] = {}
    repeated = []
    for place, run in enumerate(runs):
        key = (run.variant, run.task, run.seed) if run.seed else place
        if (other := kept.setdefault(key, run)) is run:
            continue
        if isinstance(run.log, Log) and isinstance(other.log, Log):
            raise InputError(
                f"{other.place} and {run.place} are both {run.variant}, seed {run.seed}. Remove "
                "one, or tell them apart by their variant or their task."
            )
        kept[key], failed = (run, other) if isinstance(run.log, Log) else (other, run)
        repeated.append(f"{failed.place} is left out for another try at its seed. {failed.log}")
    remarks += repeated[:5]
    remarks += [f"So are {len(repeated) - 5:,} more."] if len(repeated) > 5 else []
    return list(kept.values())


def _number(seed: str) -> int | None:
    """Read `3`, `3.0` and `seed_3`."""
    found = re.fullmatch(r"(?:[^\W\d]+[-= ]?)?([0-9]{1,15})(?:[.,]0+)?", seed)
    return int(found[1]) if found else None


def in_natural_order(name: str) -> str:
    return re.sub(r"[0-9]+", lambda digits: digits[0].zfill(20), name)
