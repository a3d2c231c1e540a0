"""Everything that a resume needs, in one file that loads with `weights_only=True`."""

import io
import pickle
import zipfile
from pathlib import Path
from typing import Any, TypedDict, cast

import torch

from ablate.store.files import write_atomically
from ablate.store.folder import Row
from ablate.store.stored import FORMAT_VERSION, Damaged, refuse_newer


class Checkpoint(TypedDict):
    step: int
    network: dict[str, Any]
    optimizer: dict[str, Any]
    rows: list[Row]  # metrics.jsonl up to `step`, so that a resume can restore it
    losses: list[float]  # of the training steps since the last evaluation on the grid


def save_checkpoint(path: Path, checkpoint: Checkpoint) -> None:
    buffer = io.BytesIO()
    torch.save({"format_version": FORMAT_VERSION, **checkpoint}, buffer)
    write_atomically(path, buffer.getvalue())


def load_checkpoint(path: Path) -> Checkpoint:
    try:
        # torch does not check the archive's checksums, so it would load flipped bits.
        with zipfile.ZipFile(path) as archive:
            if archive.testzip() is not None:
                raise Damaged(path)
        content = torch.load(path, map_location="cpu", weights_only=True)
    except (FileNotFoundError, EOFError, zipfile.BadZipFile, pickle.UnpicklingError, RuntimeError):
        raise Damaged(path) from None
    refuse_newer(path, content.get("format_version"))
    if not Checkpoint.__required_keys__ <= content.keys():
        raise Damaged(path)
    return cast(Checkpoint, content)
