"""Writing a run's curve and result as a runner hands them over."""

import os
import platform
import sys
import time
from collections.abc import Callable
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import NamedTuple, Protocol

from ablate.config.goal import judge
from ablate.config.run import GROUPS, RunConfig
from ablate.errors import InputError
from ablate.runs.folder import Result, Row, curve_digest
from ablate.runs.hardware import joined, processor
from ablate.runs.inputs import Input
from ablate.runs.libraries import is_installed
from ablate.runs.spec import RunSpec

HOST = "ABLATE_HOST"  # the variable by which a launcher may name this machine


class Cost(NamedTuple):
    """Wall-clock and CPU time, in seconds."""

    seconds: float = 0.0
    processor_seconds: float = 0.0


class Stopwatch:
    """Times steps, keeping those that compiled or warmed up apart from the others."""

    def __init__(self) -> None:
        self._steps = {False: 0, True: 0}  # by whether they were warm-up
        self._costs = {False: Cost(), True: Cost()}
        self.start()

    def start(self) -> None:
        """Restart the timer, so that the time since the last step is not counted."""
        self._wall, self._processor = time.perf_counter(), time.process_time()

    def lap(self, steps: int, *, is_warm_up: bool) -> None:
        wall, processor = self._wall, self._processor
        self.start()
        before = self._costs[is_warm_up]
        self._steps[is_warm_up] += steps
        self._costs[is_warm_up] = Cost(
            before.seconds + self._wall - wall,
            before.processor_seconds + self._processor - processor,
        )

    def mean(self, *, of_warm_up: bool = False) -> Cost | None:
        """Return the mean time of a normal step, or of a warm-up step; None if there was none."""
        steps = self._steps[of_warm_up]
        return Cost(*(total / steps for total in self._costs[of_warm_up])) if steps else None


class Watcher(Protocol):
    """Shows a run's progress, and may ask it to stop."""

    def stepped(self, step: float, row: Row | None) -> None: ...

    def should_stop(self) -> bool: ...


class Unwatched:
    """A `Watcher` that shows nothing, and never asks to stop."""

    def stepped(self, step: float, row: Row | None) -> None:
        pass

    def should_stop(self) -> bool:
        return False


def new_result(spec: RunSpec) -> Result:
    """Return the result of a run that has taken no step yet."""
    inputs = [Input(kind="module", name=name, mark=mark) for name, mark in spec.fingerprint.items()]
    result = Result(state="running", inputs=inputs, revision=spec.revision)
    before = spec.before
    return result.changed(before_id=before.run_id, before_mark=before.mark()) if before else result


class Recorder:
    """Writes a run's curve and result as it trains. Whoever makes it holds the run's lock."""

    def __init__(
        self, spec: RunSpec, previous: Result | None, watcher: Watcher, verify: Callable[[], None]
    ) -> None:
        """Resume from the result `previous`, if any. `verify` raises if the inputs changed."""
        self.spec = spec
        self.result = previous or new_result(spec)
        self.is_resuming = previous is not None
        self.outcome = "missing"
        self.findings: Callable[[], dict[str, object]] = (
            dict  # more fields of the result, at a save
        )
        self._watcher, self._verify = watcher, verify
        self._earlier_backends = ""  # those that trained it before a resume
        self._step, self._steps_per_unit = 0, 1
        self._rows: list[Row] = []
        self._at_start = self.result
        self._stopwatch = Stopwatch()
        self._saved_at = time.monotonic()

    def start(self) -> None:
        """Mark the run as running. A resumed run keeps its original start time."""
        began = self.spec.folder.times(self.result)[0] if self.is_resuming else time.time()
        host = os.environ.get(HOST) or platform.node()
        self.update(state="running", error="", started_at=began, host=host)

    def inherit(self, trunk: Result) -> None:
        """Count the time and the machines of the steps that the run has taken over at a fork."""
        self._at_start = trunk
        self.update(**trunk.model_dump(include={"backend", "device", "tf32", "processor"}))

    def begin(
        self, step: int, rows: list[Row], *, backend: str, steps_per_unit: int = 1, **facts: object
    ) -> None:
        """Start recording at `step`, replacing the stored curve with the evaluations in `rows`.

        `steps_per_unit` is the steps per epoch if the budget is in epochs, and otherwise 1.
        `facts` are fields of the result, such as `parameters`.
        """
        self._earlier_backends = self.result.backend if step else ""
        self.update(
            evaluations=0,
            curve_digest=curve_digest([]),
            unit=self.spec.goal.unit,
            backend=self._with_earlier(backend),
            **facts,
        )
        self.spec.folder.write_rows(rows)
        self._step, self._steps_per_unit, self._rows = step, steps_per_unit, list(rows)
        self.outcome = judge(rows, self.spec.goal).outcome
        self._saved_at = time.monotonic()
        self._stopwatch.start()

    def trained_with(self, backend: str) -> None:
        """Record that the run has changed to another backend."""
        self.update(backend=self._with_earlier(backend))

    def _with_earlier(self, backend: str) -> str:
        return "+".join(sorted({*backend.split("+"), *self._earlier_backends.split("+")} - {""}))

    def ran_on(self, device: str, tf32: str, *, is_resuming: bool) -> None:
        """Record the device in use, beside those of earlier attempts if the run is resuming."""
        before = self.result if is_resuming else new_result(self.spec)
        self.update(
            device=joined(before.device, device),
            tf32=joined(before.tf32, tf32),
            processor=joined(before.processor, processor()),
        )

    def stepped(self, step: int, row: Row | None, *, is_warm_up: bool = False) -> None:
        """Record a step, and its evaluation if it has one."""
        self._stopwatch.lap(step - self._step, is_warm_up=is_warm_up)
        self._step = step
        if row is not None:
            self.spec.folder.append_row(row)
            self._rows.append(row)
            self.outcome = judge(self._rows, self.spec.goal).outcome
            self._stopwatch.start()
        unit = self._steps_per_unit
        self._watcher.stepped(step if unit == 1 else 100 * step // unit / 100, row)

    def show(self, step: int) -> None:
        """Report `step` to the progress display, without recording anything."""
        self._watcher.stepped(step, None)

    def conclude(self, rows: list[Row], **facts: object) -> None:
        """Store a finished run's whole curve, and set `facts` as fields of its result."""
        written = self.spec.folder.write_rows(rows)
        self.outcome = judge(rows, self.spec.goal).outcome
        self.update(
            state="diverged" if self.outcome == "diverged" else "stopped",
            steps=int(rows[-1]["step"]) if rows else 0,
            evaluations=len(rows),
            curve_digest=written,
            **facts,
        )

    def should_stop(self) -> bool:
        return self.outcome != "missing" or self._watcher.should_stop()

    def is_save_due(self, seconds: float) -> bool:
        """Whether `seconds` have passed since the last checkpoint, and the run is to continue."""
        return time.monotonic() - self._saved_at >= seconds and not self.should_stop()

    def save(self, write_checkpoint: Callable[[], None]) -> None:
        """Have the runner write a checkpoint, then record the steps and the curve up to it."""
        try:
            self._verify()
        except InputError:
            self.spec.folder.write_rows([r for r in self._rows if r["step"] <= self.result.steps])
            raise
        write_checkpoint()
        state = "stopped" if self.should_stop() else "running"
        self.update(
            state="diverged" if self.outcome == "diverged" else state,
            steps=self._reached(),
            is_mid_epoch=self._step > self._reached() * self._steps_per_unit,
            evaluations=len(self._rows),
            curve_digest=curve_digest(self._rows),
            **self.findings(),
            ended_at=time.time(),
            **self._cost()._asdict(),
        )
        self._saved_at = time.monotonic()
        self._stopwatch.start()

    def update(self, **changes: object) -> None:
        """Change fields of the run's result, on disk too."""
        self.result = self.result.changed(**changes)
        self.spec.folder.write_result(self.result)

    def _reached(self) -> int:
        """Return the steps done, or the completed epochs if the run's budget is in epochs.

        A partial epoch counts only if the run diverged in it.
        """
        last = int(self._rows[-1]["step"]) if self._rows else 0
        return max(self._step // self._steps_per_unit, last)

    def _cost(self) -> Cost:
        """Return the cost of all the run's steps, those of earlier processes included."""
        before, unit = self._at_start, self._steps_per_unit
        steps = (self._reached() - before.steps) * unit
        # The first release stored one figure, which was nearly always the processor's.
        earlier = Cost(before.seconds, before.processor_seconds or before.seconds)
        mean = self._stopwatch.mean()
        if mean is None and before.steps:
            mean = Cost(*(total / (before.steps * unit) for total in earlier))
        mean = mean or self._stopwatch.mean(of_warm_up=True) or Cost()
        return Cost(*(a + b * steps for a, b in zip(earlier, mean, strict=True)))


def versions(config: RunConfig) -> dict[str, str]:
    """Return the versions of ablate, Python, their main libraries and any that `config` names."""
    named = {target.partition(".")[0] for target in config.targets(*GROUPS)}
    found = {"ablate": _version("ablate"), "python": platform.python_version()}
    for name in ("torch", "numba", "numpy", *sorted(named)):
        found.setdefault(name, _version(name))
    return {name: number for name, number in found.items() if number}


@cache
def _version(package: str) -> str:
    if package in ("ablate", "torch", "numba", "numpy"):
        return version(package)
    module = sys.modules.get(package)
    is_library = is_installed(Path(getattr(module, "__file__", None) or ""))
    return str(getattr(module, "__version__", "")) if is_library else ""
