"""What a sweep points out: stale runs, shared runs, and identical curves."""

import textwrap
from collections.abc import Iterable

from ablate.console import count, listing, say, warn
from ablate.runs.files import digest
from ablate.runs.folder import Row
from ablate.runs.spec import RunSpec
from ablate.training.status import Status

_FEWEST_VALUES = 3  # Fewer could be equal by chance.
_MOST_ROWS = 1_000  # at the end of a curve. No more are needed to tell it from another.
_MOST_WARNINGS = 3
_LONGEST_LIST = 300  # characters


def describe_stale(stale: list[Status]) -> str:
    """Return a message that lists runs trained with outdated code, and the user's options."""
    edited, faulty = [each for each in stale if not each.fault], [e for e in stale if e.fault]
    lines = []
    if edited:
        changed = sorted({name for each in edited for name in each.changes})
        nouns = sorted({change.noun for each in edited for change in each.changed})
        what = " and ".join(filter(None, [", ".join(nouns[:-1]), nouns[-1]]))
        verb = "has" if what in ("code", "data") else "have"
        names = textwrap.shorten(", ".join(changed), _LONGEST_LIST, placeholder=" ...")
        runs = count(len(edited), "run")
        lines.append(f"The {what} of {runs} {verb} changed since training ({names}):")
        lines.append(listing(f"{each.spec.label}  ({each.spec.run_id})" for each in edited))
    if faulty:
        lines.append(
            f"An earlier ablate may have got {count(len(faulty), 'run')} wrong, now stale:"
        )
        lines.append(listing(f"{each.spec.label}: {each.fault}" for each in faulty))
    lines.append(
        "Add stale=rerun to set them aside and train them again, "
        "or stale=keep to use them as they are."
    )
    return "\n".join(lines)


def describe_repeats(statuses: Iterable[Status]) -> str:
    """Return a notice of the stale evaluations that a sweep repeats unasked, or ""."""
    stale = [each for each in statuses if each.starts_afresh and each.spec.stale == "ask"]
    names = ", ".join(sorted({name for each in stale for name in each.changes}))
    names = textwrap.shorten(names, _LONGEST_LIST, placeholder=" ...")
    notice = f"To be evaluated again, after a change to {names}: {count(len(stale), 'run')}."
    return notice * bool(stale)


def describe_caveats(statuses: Iterable[Status]) -> str:
    """Return a warning that lists runs which another study trained for longer, or ""."""
    lines = [f"{each.spec.label}: {each.caveat}" for each in statuses if each.caveat]
    advice = "To have them stop where this study does, give it another results_dir."
    return f"Shared runs:\n{listing(lines)}\n{advice}" if lines else ""


class Notices:
    """Says during a sweep where the first score was read, and warns of identical curves."""

    def __init__(self, *, is_tuning: bool, said: set[object]) -> None:
        """`said` holds what the sweep's earlier rounds have given notice of, and is added to."""
        self._is_tuning, self._said = is_tuning, said
        self._first: dict[object, RunSpec] = {}
        self._warnings = 0

    def finished(self, spec: RunSpec) -> None:
        if not spec.is_scored:
            return
        result, rows, _ = spec.folder.read()
        if result and result.quote and (about := ("source", spec.goal.metric)) not in self._said:
            self._said.add(about)
            say(f"{spec.goal.metric} is read from {result.quote}")
        # Two trials may well agree, as when neither of two clipping norms is ever reached.
        if not self._is_tuning:
            self._compare(spec, rows[-_MOST_ROWS:])

    def _compare(self, spec: RunSpec, rows: list[Row]) -> None:
        names = (spec.goal.metric, "loss", "train_loss")
        points = [(row["step"], name, row[name]) for row in rows for name in names if name in row]
        if len({value for *_, value in points if value == value}) < _FEWEST_VALUES:
            return
        curve = digest([spec.task, points])
        twin = self._first.setdefault((curve, "seed", spec.seed), spec)
        if twin.variant != spec.variant:
            self._say(
                frozenset([twin.variant, spec.variant]),
                f"{spec.variant} and {twin.variant} have the same curve on {spec.task} with seed "
                f"{spec.seed}. Check that what sets them apart reaches the code.",
            )
        twin = self._first.setdefault((curve, "variant", spec.variant), spec)
        if twin.seed != spec.seed:
            self._say(
                "seed",
                f"{spec.pair} has the same curve with seeds {twin.seed} and {spec.seed}. Check "
                "that the seed reaches the code. If the code fixes its own, add `reseed: true`, "
                "which also moves a data split that it seeds.",
            )

    def _say(self, about: object, text: str) -> None:
        if about not in self._said and self._warnings < _MOST_WARNINGS:
            self._warnings += 1
            self._said.add(about)
            warn(f"Warning: {text}")
