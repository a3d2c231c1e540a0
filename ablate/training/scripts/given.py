"""What earlier stages wrote, as a script gets it: in a folder of its own working folder."""

import os
from collections.abc import Iterator
from typing import NamedTuple

from ablate.runs.spec import RunSpec
from ablate.training.project.layout import LARGEST_COPY, MOST_BYTES, MOST_COPIES


class Given(NamedTuple):
    """One file of an earlier stage."""

    name: str  # from where the script runs
    source: str
    status: os.stat_result
    is_copied: bool  # If not, the run gets a link to `source`.


def given_files(spec: RunSpec) -> Iterator[Given]:
    """Yield the files of a run's earlier stages. The smallest are copied, as a project's are."""
    found = [
        (f"{name}/{path.relative_to(top)}", path, path.lstat())
        for name, top in ((name, stage.output) for name, stage in spec.given.items())
        for path in top.rglob("*")
        if path.is_symlink() or not path.is_dir()
    ]
    room = MOST_BYTES
    for place, (name, path, status) in enumerate(sorted(found, key=lambda f: f[2].st_size)):
        room -= status.st_size
        fits = place < MOST_COPIES and room >= 0 and status.st_size <= LARGEST_COPY
        if path.is_symlink():  # such as `latest.pt`
            yield Given(name, str(path.readlink()), status, is_copied=False)
        else:
            yield Given(name, str(path), status, is_copied=fits)
