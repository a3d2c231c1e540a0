"""What is stored about a study beside its runs: its manifest, and its report's findings.

Each different grid gets a file of its own, named by its content, so that copying one results
folder over another loses none.
"""

import logging
import time
from collections.abc import Iterable
from contextlib import suppress
from hashlib import sha256
from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator, BaseModel, Field

from ablate.config.goal import Goal
from ablate.config.secrets import Names, hide
from ablate.runs.files import Damaged, Stored, digest, read_stored, write_atomically
from ablate.runs.owned import write_own

ADHOC = "adhoc"
RUN_ID = r"^[\w-]+$"
PAGE = "report.html"
FINDINGS = ".findings.json"


class Member(BaseModel):
    """One run of a study, as the study's manifest lists it."""

    run_id: Annotated[str, Field(pattern=RUN_ID)]
    variant: str
    task: str
    seed: int
    levels: dict[str, str] = {}
    goal: Goal
    stage: str = ""
    is_scored: bool = True  # False if a later stage gives the score


class Origin(BaseModel):
    """What it takes, besides a sweep's command, to plan its study again. It holds no secret."""

    folder: str = ""  # the working folder, from the results folder
    results_dir: str = "results"  # as it was typed
    # A study that is built in Python has no command, but these:
    keys: str = ""  # as JSON
    overrides: list[str] = []
    functions: list[str] = []  # the files that hold a notebook's functions, which are not stored


class Heading(Stored):
    """All of a manifest but its runs."""

    study: str
    command: Annotated[str, AfterValidator(lambda command: hide(command, Names()))]
    written: float
    origin: Origin = Origin()


class Manifest(Heading):
    """The stored list of a study's runs, with their variant and task names, as of one sweep."""

    members: list[Member]


def write_manifest(
    results_dir: Path, study: str, members: list[Member], command: str, origin: Origin | None = None
) -> None:
    name = digest([member.model_dump() for member in members])
    manifest = Manifest(
        study=study,
        command=command,
        written=time.time(),
        origin=origin or Origin(),
        members=members,
    )
    write_atomically(results_dir / "studies" / study / f"{name}.json", manifest.model_dump_json())


def read_manifests(results_dir: Path, study: str | None = None) -> list[Manifest]:
    """Return the manifests of `study`, or of every study, oldest first."""
    folder = results_dir / "studies"
    manifests = []
    for path in (folder / study).glob("*.json") if study else folder.glob("*/*.json"):
        try:
            manifests.append(read_stored(path, Manifest))
        except Damaged as damage:
            logging.getLogger(__name__).warning("%s. Its command writes it again.", damage)
    return sorted(manifests, key=lambda manifest: manifest.written)


def read_headings(results_dir: Path, run: str = "") -> list[Heading]:
    """Return the headings of the manifests, oldest first, without the cost of reading their runs.

    With `run`, return only those that list a run with this id, or else with one that starts so.
    """
    exact: list[Heading] = []
    starting: list[Heading] = []
    mark = f'"run_id":"{run}'.encode(errors="replace")
    for path in results_dir.glob("studies/*/*.json"):
        head, has_runs, runs = path.read_bytes().partition(b',"members":')
        if not run or mark in runs:
            with suppress(Damaged):  # `read_manifests` warns of it.
                heading = read_stored(path, Heading, head + b"}" * bool(has_runs))
                (exact if mark + b'"' in runs else starting).append(heading)
    return sorted(exact or starting, key=lambda heading: heading.written)


def latest_members(manifests: Iterable[Manifest]) -> dict[str, list[Member]]:
    """Return each study's runs, each as described by the last manifest that lists it."""
    studies: dict[str, dict[str, Member]] = {}
    for manifest in manifests:
        studies.setdefault(manifest.study, {}).update({m.run_id: m for m in manifest.members})
    return {study: list(members.values()) for study, members in studies.items()}


class Findings(Stored):
    page: str  # a digest of the report that they come from
    sentences: list[str]


def write_findings(folder: Path, sentences: list[str]) -> None:
    findings = Findings(page=page_digest(folder), sentences=sentences)
    write_own(folder / FINDINGS, findings.model_dump_json())


def read_findings(folder: Path) -> list[str] | None:
    """Return the stored summary sentences of the report in `folder`, or None if out of date."""
    with suppress(Damaged):
        findings = read_stored(folder / FINDINGS, Findings)
        if findings.page == page_digest(folder):
            return findings.sentences
    return None


def page_digest(folder: Path) -> str:
    return sha256((folder / PAGE).read_bytes()).hexdigest()[:12]
