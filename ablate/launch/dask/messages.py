"""What a sweep and its agents say to each other, in the order in which they first do."""

import platform
from functools import cache
from hashlib import sha256
from importlib.metadata import version
from pathlib import Path
from typing import NamedTuple

from ablate.config.options import Options
from ablate.launch.dask.folders import Entry
from ablate.launch.dask.hardware import Hardware
from ablate.launch.launcher import Note, Progress, Reply
from ablate.training.shipping.site import Sender


@cache
def greeting() -> dict[str, str]:
    """Return an agent's first message. It is plain, since its ablate may have other messages."""
    package, code = Path(__file__).parents[2], sha256()
    for path in sorted(package.rglob("*.py")):
        if path.relative_to(package).parts[0] not in ("tasks", "conf"):  # Runs record their tasks.
            code.update(path.read_bytes())
    python = platform.python_version().rpartition(".")[0]
    return {"Python": python, "ablate": f"{version('ablate')} ({code.hexdigest()[:8]})"}


class Begin(NamedTuple):
    """To an agent: whom it works for."""

    name: str  # of its machine, as the user knows it
    sender: Sender
    options: Options
    results_dir: Path  # the sweep's own
    origin: str  # a digest of that and of the sweep's machine
    samples: list[str]  # a spec of each kind that may come
    threads: int | None  # those of its worker, if someone else has started that


class Lacks(NamedTuple):
    """From an agent that has been sent a `Load`: the digests of the files that it wants."""

    digests: set[str]


class Content(NamedTuple):
    """To an agent: one of those files."""

    data: bytes


class Ready(NamedTuple):
    """From an agent that has unpacked a `Load`: what its machine has."""

    slots: int
    by_gpu: bool  # whether a run takes a slot for each of its GPUs
    hardware: Hardware
    marks: list[str]  # of the data that was wanted
    imported: dict[str, str]  # the versions of the packages that the runs' code imports ...
    required: dict[str, str]  # ... and of all that those need
    finished: set[str]  # the runs that ended there after their sweep was killed


class Folder(NamedTuple):
    """To an agent: a run's whole folder. Its `Piece`s have gone before."""

    run_id: str
    entries: list[Entry]


class Train(NamedTuple):
    """To an agent: a run to train, whose folder and whose stages' it has been sent."""

    spec_json: str


class Fetch(NamedTuple):
    """To an agent: send back a run that is among its `finished`."""

    run_id: str


class Stop(NamedTuple):
    """To an agent: have these runs save and stop."""

    run_ids: set[str]


class Happened(NamedTuple):
    """From an agent: a run's progress or warning."""

    run_id: str
    event: Progress | Note


class Update(NamedTuple):
    """From an agent: what is new in a run's folder. With a `reply`, the run has ended."""

    run_id: str
    entries: list[Entry]
    starts_afresh: bool  # whether it has set the earlier folder aside
    reply: Reply | None


class Forget(NamedTuple):
    """To an agent: a finished run has come back, so its copy there may go."""

    run_id: str


class Printed(NamedTuple):
    """From an agent: what its runs printed."""

    text: str


class Refused(NamedTuple):
    """From an agent: why it cannot go on."""

    reason: str
