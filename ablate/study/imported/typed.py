"""What people add to a table of runs by hand: rows of means, and a name spelled two ways."""

import unicodedata
from collections import Counter, defaultdict
from collections.abc import Sequence

from ablate.logs.log import FoundRun
from ablate.logs.names import fold, listed

_TOTALS = {"mean", "avg", "average", "median", "std", "stdev", "stddev", "total", "overall"}
_SUMMARIES = {*_TOTALS, "sd", "se", "sem", "min", "max", "best", "sum", "summary"}  # as a seed


def without_summaries(runs: Sequence[FoundRun], remarks: list[str]) -> list[FoundRun]:
    """As a variant, `mean` may be a kind of pooling. So it must also stand last, and alone."""
    sizes = Counter((run.variant, run.task) for run in runs)
    end = len(runs)
    while end and fold((run := runs[end - 1]).variant) in _TOTALS:
        if sizes[run.variant, run.task] > 1 or max(sizes.values()) == 1:
            break
        end -= 1
    is_summary = [at >= end or fold(run.seed) in _SUMMARIES for at, run in enumerate(runs)]
    if all(is_summary):
        return list(runs)
    if places := [run.place for run, skip in zip(runs, is_summary, strict=True) if skip]:
        remarks.append(f"Left out as a summary of other runs: {listed(places)}.")
    return [run for run, skip in zip(runs, is_summary, strict=True) if not skip]


def with_one_spelling(runs: Sequence[FoundRun], remarks: list[str]) -> list[FoundRun]:
    """Join names that look the same. Case may tell two apart, as in `d` and `D`, so only say so."""
    spelled: dict[str, str] = {}
    runs = [
        run._replace(
            variant=spelled.setdefault(_as_shown(run.variant), run.variant),
            task=spelled.setdefault(_as_shown(run.task), run.task),
        )
        for run in runs
    ]
    for names in ({run.variant for run in runs}, {run.task for run in runs}):
        alike: dict[str, list[str]] = defaultdict(list)
        for name in sorted(names):
            alike[_as_shown(name).casefold().replace("_", " ").rstrip(".")].append(name)
        remarks += [
            f"These names are nearly alike, but are kept apart: {listed(group)}. If they are one, "
            "spell them alike."
            for group in alike.values()
            if len(group) > 1
        ][:3]
    return runs


def _as_shown(name: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", name).split())
