"""Which runs a study holds, and under what names. With these, MLflow can be rebuilt from files.

Each different grid gets a file of its own, named by its content, so that copying one results
folder over another loses none.
"""

import logging
import time
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated

from pydantic import BaseModel, Field

from ablate.spec.goal import Goal
from ablate.store.files import digest, write_atomically
from ablate.store.stored import Damaged, Stored, read_stored

ADHOC = "adhoc"
RUN_ID = r"^[\w-]+$"


class Member(BaseModel):
    run_id: Annotated[str, Field(pattern=RUN_ID)]
    variant: str
    task: str
    seed: int
    levels: dict[str, str] = {}
    goal: Goal


class Manifest(Stored):
    study: str
    command: str
    written: float
    members: list[Member]


def write_manifest(results_dir: Path, study: str, members: list[Member], command: str) -> None:
    name = digest([member.model_dump() for member in members])
    manifest = Manifest(study=study, command=command, written=time.time(), members=members)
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


def latest_members(manifests: Iterable[Manifest]) -> dict[str, list[Member]]:
    """Return each study's runs, under the names and goals that they were last given."""
    studies: dict[str, dict[str, Member]] = {}
    for manifest in manifests:
        studies.setdefault(manifest.study, {}).update({m.run_id: m for m in manifest.members})
    return {study: list(members.values()) for study, members in studies.items()}
