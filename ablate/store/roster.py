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

from ablate.store.files import digest, write_atomically
from ablate.store.folder import Damaged, Stored, read_stored
from ablate.tidy.outcome import Goal

ADHOC = "adhoc"
RUN_ID = r"^[\w-]+$"


class Member(BaseModel):
    run_id: Annotated[str, Field(pattern=RUN_ID)]
    variant: str
    task: str
    seed: int
    levels: dict[str, str] = {}
    goal: Goal


class Roster(Stored):
    study: str
    command: str
    written: float
    members: list[Member]


def write_roster(results_dir: Path, study: str, members: list[Member], command: str) -> None:
    name = digest([member.model_dump() for member in members])
    roster = Roster(study=study, command=command, written=time.time(), members=members)
    write_atomically(results_dir / "studies" / study / f"{name}.json", roster.model_dump_json())


def read_rosters(results_dir: Path, study: str | None = None) -> list[Roster]:
    """Return the rosters of `study`, or of every study, oldest first."""
    folder = results_dir / "studies"
    rosters = []
    for path in (folder / study).glob("*.json") if study else folder.glob("*/*.json"):
        try:
            rosters.append(read_stored(path, Roster))
        except Damaged as damage:
            logging.getLogger(__name__).warning("%s. Its command writes it again.", damage)
    return sorted(rosters, key=lambda roster: roster.written)


def latest_members(rosters: Iterable[Roster]) -> dict[str, list[Member]]:
    """Return each study's runs, under the names and goals that they were last given."""
    studies: dict[str, dict[str, Member]] = {}
    for roster in rosters:
        studies.setdefault(roster.study, {}).update({m.run_id: m for m in roster.members})
    return {study: list(members.values()) for study, members in studies.items()}
