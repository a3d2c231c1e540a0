"""Keeping each seed's runs on one kind of hardware, so that no machine passes for an effect."""

import subprocess
from collections import defaultdict, deque
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from typing import NamedTuple

from ablate.errors import InputError
from ablate.runs.files import Damaged
from ablate.runs.folder import RunFolder
from ablate.runs.hardware import JOINER, processor
from ablate.runs.spec import RunSpec

Seed = tuple[str, int]  # a task and a seed, whose variants are compared with each other
_DRIVER_SECONDS = 60


class Hardware(NamedTuple):
    """A kind of machine. If all runs train on its GPUs, the processor does not count."""

    processor: str = ""
    gpu: str = ""

    def __str__(self) -> str:
        return " with ".join(filter(None, self))

    def fits(self, used: "Hardware") -> bool:
        """Whether a machine of this kind has what a run `used`."""
        return self.gpu == used.gpu if used.gpu else self.processor in ("", used.processor)


def hardware_here(visible: Sequence[str], *, is_for_gpus: bool) -> Hardware:
    """Return this machine's kind. `visible` are the GPUs that runs get."""
    asked = ["nvidia-smi", "--query-gpu=index,uuid,name", "--format=csv,noheader"]
    listing = ""
    with suppress(OSError, subprocess.SubprocessError):
        listing = subprocess.check_output(asked, text=True, timeout=_DRIVER_SECONDS)
    gpus = [line.split(", ", 2) for line in listing.splitlines() if line.count(", ") > 1]
    models = {name for index, uuid, name in gpus if {index, uuid} & set(visible)}
    if len(models) > 1:
        raise InputError(
            f"its GPUs are of several kinds: {' and '.join(sorted(models))}. Choose those of one "
            "kind with devices=, or add 'launcher.may_differ=[hardware]'."
        )
    return Hardware("" if is_for_gpus and models else processor(), *models)


def hardware_of(folder: RunFolder) -> Hardware | None:
    """Return what has trained a run, unless nothing of that training is kept."""
    try:
        result = folder.read_result()
    except Damaged:
        return None
    if not (result and result.processor and (result.steps or result.has_ended)):
        return None
    devices = (each.partition(": ") for each in result.device.split(JOINER))
    gpu = next((model for kind, _, model in devices if kind == "cuda"), "")
    return Hardware(result.processor.split(JOINER)[0], gpu)


def seed_of(spec: RunSpec) -> Seed:
    return spec.task, spec.seed


class Queue:
    """The runs that wait, in their order. A seed's first run decides where the rest go."""

    def __init__(self) -> None:
        self.kinds: dict[Seed, Hardware] = {}
        self._open: deque[RunSpec] = deque()
        self._bound: dict[Hardware, deque[RunSpec]] = defaultdict(deque)

    def __bool__(self) -> bool:
        return bool(self._open) or any(self._bound.values())

    def add(self, specs: Iterable[RunSpec]) -> None:
        self._open += specs

    def put_back(self, spec: RunSpec) -> None:
        self._open.appendleft(spec)

    def take(self, kind: Hardware) -> RunSpec | None:
        """Return the next run that a machine of this kind may train."""
        while not self._bound[kind] and self._open:
            spec = self._open.popleft()
            self._bound[self.kinds.setdefault(seed_of(spec), kind)].append(spec)
        return self._bound[kind].popleft() if self._bound[kind] else None

    def remove(self, run_ids: Collection[str]) -> list[RunSpec]:
        """Take these runs out, and return those that were waiting."""
        removed: list[RunSpec] = []
        for line in (self._open, *self._bound.values()):
            removed += (spec for spec in line if spec.run_id in run_ids)
            others = [spec for spec in line if spec.run_id not in run_ids]
            line.clear()
            line += others
        return removed

    def stranded(self, present: Collection[Hardware]) -> list[RunSpec]:
        """Take out and return the runs that wait for another kind than those `present`."""
        lost = {seed for seed, kind in self.kinds.items() if kind not in present}
        lines = (self._open, *self._bound.values()) if lost else ()
        specs = self.remove({s.run_id for line in lines for s in line if seed_of(s) in lost})
        self.kinds = {seed: kind for seed, kind in self.kinds.items() if seed not in lost}
        return specs
