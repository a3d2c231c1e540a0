"""The sweep's side of one machine: getting it ready, and what speaks against training there."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from ablate.launch.dask.channel import Channel, Closed, Stream
from ablate.launch.dask.folders import Incoming, Piece
from ablate.launch.dask.hardware import Hardware
from ablate.launch.dask.messages import Begin, Content, Lacks, Ready, greeting
from ablate.launch.placement import gpus_needed
from ablate.runs.inputs import NOT_FOUND
from ablate.runs.spec import RunSpec
from ablate.training.shipping.luggage import Load
from ablate.training.shipping.needs import packages_of


class Seat(NamedTuple):
    """A Dask worker."""

    name: str  # as the user knows its machine
    address: str
    threads: int | None  # None if the whole machine is ours


class Host:
    """An agent, as its sweep sees it."""

    def __init__(
        self,
        seat: Seat,
        stream: Stream,
        begin: Begin,
        deliver: Callable[[tuple["Host", object]], None],
    ) -> None:
        """`deliver` is called, in another thread, with the host and each of its messages."""
        self.seat, self.name = seat, seat.name
        self._begin = begin._replace(name=seat.name, threads=seat.threads)
        self._deliver = deliver
        self.has_answered = self.is_gone = False
        self.loads_sent = self.loads_checked = 0
        self.hardware, self.required = Hardware(), dict[str, str]()
        self.finished: set[str] = set()
        self.stages: dict[str, object] = {}  # the folders that it has, each with its signature
        self.runs: dict[str, int] = {}  # those under way, each with the slots that it takes
        self.slots, self._by_gpu = 0, False
        self.channel = Channel(stream, self._receive)

    @property
    def free(self) -> int:
        """The number of its slots that no run takes."""
        return self.slots - sum(self.runs.values())

    def take(self, spec: RunSpec) -> None:
        self.runs[spec.run_id] = gpus_needed(spec) if self._by_gpu else 1

    def greet(self, theirs: Mapping[str, str]) -> list[str]:
        """Answer the agent's first message. Return what speaks against its machine."""
        self.has_answered = True
        faults = [
            f"it has {name} {theirs.get(name)}, and this machine {ours}. Install the same there."
            for name, ours in greeting().items()
            if theirs.get(name) != ours
        ]
        if not faults:
            self.channel.send(self._begin)
        return faults

    def offer(self, loads: Sequence[Load]) -> None:
        """Send the next of the sweep's loads, if it has unpacked the earlier ones."""
        if self.has_answered and self.loads_sent == self.loads_checked < len(loads):
            self.channel.send(loads[self.loads_sent])
            self.loads_sent += 1

    def supply(self, lacks: Lacks, contents: Mapping[str, bytes]) -> None:
        self.channel.send_each(Content(contents[digest]) for digest in lacks.digests)

    def check(
        self, ready: Ready, load: Load, others: Iterable["Host"], may_differ: Collection[str]
    ) -> list[str]:
        """Note what the machine has after a `load`. Return what speaks against it."""
        self.loads_checked += 1
        self.slots, self._by_gpu, self.hardware = ready.slots, ready.by_gpu, ready.hardware
        self.finished = ready.finished
        self.required |= ready.required
        # A build for another GPU, as in 2.13.0+cu128, is still the same release.
        differing = {
            name: (ready.imported.get(name), version, "this machine")
            for name, version in packages_of(load.modules).items()
            if ready.imported.get(name, "").partition("+")[0] != version.partition("+")[0]
        }
        # Hosts of one kind share seeds, and a report compares no runs whose libraries differ.
        for other in (each for each in others if each.hardware == self.hardware):
            for name in sorted(self.required.keys() & other.required.keys()):
                if self.required[name] != other.required[name]:
                    differing.setdefault(
                        name, (self.required[name], other.required[name], other.name)
                    )
        faults = [
            f"it has {f'{name} {theirs}' if theirs else f'no {name}'}, and {where} has {version}. "
            f"Install the same there, or add 'launcher.may_differ=[{name}]'."
            for name, (theirs, version, where) in differing.items()
            if name not in {each.lower().replace("_", "-") for each in may_differ}
        ]
        return faults + list(dict.fromkeys(_missing_data(ready, load)))

    def close(self) -> None:
        self.is_gone = True
        self.channel.close()

    def _receive(self, message: object) -> None:
        if self.is_gone:
            return
        if not isinstance(message, Piece):
            self._deliver((self, message))
        elif message.run_id in self.runs:
            Incoming(self._begin.results_dir, message.run_id).store(message)


def _missing_data(ready: Ready, load: Load) -> Iterator[str]:
    for wanted, mark in zip(load.wanted, ready.marks, strict=True):
        fix = "Copy it there, or list it under `outputs` if runs only write it."
        if mark == NOT_FOUND:
            yield f"it lacks {wanted.path}, which is large or outside the project. {fix}"
        elif wanted.data.mark not in ("", mark):
            yield f"its {wanted.path} lacks files, or has other data than this machine's. {fix}"


def cause_of(closed: Closed) -> str:
    """Say why the connection to an agent has ended."""
    if isinstance(closed.error, EOFError):
        return str(closed.error) or "ablate's process there has ended"
    return "the connection to its worker has broken"
