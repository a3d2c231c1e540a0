"""Handing what the checks before training have found to the runs that it concerns."""

from collections.abc import Iterable, Mapping
from dataclasses import replace

from ablate.runs.spec import RunSpec
from ablate.training.doubts import needs_check
from ablate.training.runner import Checked
from ablate.training.status import Status

Findings = Mapping[str, Checked]  # by `RunSpec.pair`
_UNCHECKED = "The checks before training crashed, so no leak was looked for. A dry run says why."


def informed(spec: RunSpec, findings: Findings) -> RunSpec:
    """Return the spec with the warnings that its run will store, and the data that it must have."""
    found = findings.get(spec.pair)
    return (
        replace(spec, warnings=list(found.warnings), data=dict(found.data))
        if found
        else replace(spec, warnings=[_UNCHECKED])
    )


def note_in_earlier_runs(statuses: Iterable[Status], findings: Findings) -> bool:
    """Store the findings with the runs of an earlier release that needed a check.

    Return whether that has made any of them stale.
    """
    is_outdated = False
    for run in (each for each in statuses if needs_check(each.spec, each.result)):
        found, folder = findings.get(run.spec.pair), run.spec.folder
        with folder.claim() as is_ours:
            if found and is_ours and (result := folder.read_result()):
                noted = {"warnings": list(found.warnings), "is_checked": True}
                folder.write_result(
                    result.changed(outdated=result.outdated or found.outdated, **noted)
                )
                is_outdated |= bool(found.outdated)
    return is_outdated
