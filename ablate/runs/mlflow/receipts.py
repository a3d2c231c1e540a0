"""Which runs of a shared MLflow are this results folder's own.

Whoever adds points to a run first stores a random token here, then tags the run with it. A run
is ours if we hold its token. Each token is a file, so that moving or merging folders loses none,
and a copy of a folder has no say over what the original has written since.
"""

import getpass
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from uuid import uuid4

from ablate.runs.files import Damaged, Stored, digest, read_stored, write_atomically
from ablate.runs.folder import RunFolder
from ablate.runs.mlflow.proofs import Proof

RECEIPT = "ablate.receipt"
OWNER = "ablate.owner"


class Receipts:
    """The tokens that a results folder holds for one run id."""

    def __init__(self, folder: RunFolder) -> None:
        self._folder = folder
        self._path = folder.results_dir / "mlflow.receipts" / folder.run_id

    def covers(self, tags: Mapping[str, str], status: str) -> bool:
        """Return whether the MLflow run with these tags is ours."""
        if RECEIPT not in tags:
            return any(proof.fits(tags, status) for proof in self._proofs())
        path = self._path / f"{tags[RECEIPT]}.json"
        if not re.fullmatch("[0-9a-f]{32}", tags[RECEIPT]) or not path.exists():
            return False
        with suppress(Damaged):  # Its name is what counts, unless its format is newer.
            read_stored(path, Stored)
        return True

    def issue(self) -> str:
        token = uuid4().hex
        write_atomically(self._path / f"{token}.json", Stored().model_dump_json())
        return token

    def retire(self, token: str) -> None:
        (self._path / f"{token}.json").unlink(missing_ok=True)

    def keep_proof(self) -> None:
        """Store what shows a run without a receipt to be ours, before training changes it."""
        if not self._path.exists() and (self._folder / "result.json").exists():
            text = Proof.of(self._folder).model_dump_json()
            write_atomically(self._path / f"proof-{digest(text)}.json", text)

    def _proofs(self) -> Iterator[Proof]:
        for path in self._path.glob("proof-*.json"):
            with suppress(Damaged):
                yield read_stored(path, Proof)
        yield Proof.of(self._folder)


def owner_name(results_dir: Path) -> str:
    """Return a name by which people can tell this folder's runs from others. It grants nothing."""
    try:
        user = getpass.getuser()
    except (KeyError, OSError):  # as in a container whose user has no name
        user = "user"
    return f"{user}-{digest([str(results_dir), results_dir.stat().st_ino]):.6}"
