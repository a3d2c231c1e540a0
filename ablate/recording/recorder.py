"""Writing a run's curve and result as a runner hands them over."""

import time
from collections.abc import Callable
from typing import Protocol

from ablate.recording.provenance import git_commit, versions
from ablate.spec.goal import judge
from ablate.store.folder import Result, Row, curve_digest
from ablate.store.job import Job


class Watcher(Protocol):
    """Shows a run's progress, and may ask it to stop."""

    def stepped(self, step: int, row: Row | None) -> None: ...

    def should_stop(self) -> bool: ...


class _Stopwatch:
    def __init__(self) -> None:
        self._wall, self._cpu = time.monotonic(), time.process_time()

    def elapsed(self) -> float:
        return time.monotonic() - self._wall

    def computing(self) -> float:
        """Leaves out the time that other programs held the core, so runs compare fairly."""
        return min(self.elapsed(), time.process_time() - self._cpu)


class Recorder:
    """Records one process's turn at a run. Whoever makes it holds the run's lock."""

    def __init__(self, job: Job, previous: Result | None, watcher: Watcher) -> None:
        self.job = job
        self.result = previous or Result(state="running", fingerprint=job.fingerprint)
        self.outcome = "missing"
        self._watcher = watcher
        self._step = 0
        self._rows: list[Row] = []
        self._watch = _Stopwatch()

    def begin(self, step: int, rows: list[Row], *, parameters: int, backend: str) -> None:
        """Cut the curve back to the `rows` that the runner has at `step`, and note what it is."""
        job, result = self.job, self.result
        backends = {backend, *(result.backend.split("+") if step else ())}
        fingerprint = job.fingerprint
        if step and result.fingerprint != job.fingerprint:
            # No one version of the code gives this curve, so it stays stale under either.
            fingerprint = result.fingerprint | {"the code in mid-run": "changed"}
        self.update(
            evaluations=0,
            curve_digest=curve_digest([]),
            parameters=parameters,
            backend="+".join(sorted(backends - {""})),
            versions=versions(),
            git_commit=git_commit(job.code.folder),
            fingerprint=fingerprint,
        )
        job.folder.write_rows(rows)
        self._step, self._rows = step, list(rows)
        self.outcome = judge(rows, job.goal).outcome
        self._watch = _Stopwatch()

    def stepped(self, step: int, row: Row | None) -> None:
        """Record a step, and its evaluation if it has one."""
        self._step = step
        if row is not None:
            self.job.folder.append_row(row)
            self._rows.append(row)
            self.outcome = judge(self._rows, self.job.goal).outcome
        self._watcher.stepped(step, row)

    def should_stop(self) -> bool:
        return self.outcome != "missing" or self._watcher.should_stop()

    def is_save_due(self) -> bool:
        is_time = self._watch.elapsed() >= self.job.config.train.checkpoint_seconds
        return is_time and not self.should_stop()

    def save(self, write_checkpoint: Callable[[], None]) -> None:
        """Have the runner write what a resume needs, then vouch for the curve up to there."""
        seconds = self._watch.computing()
        write_checkpoint()
        state = "stopped" if self.should_stop() else "running"
        self.update(
            state="diverged" if self.outcome == "diverged" else state,
            steps=self._step,
            seconds=self.result.seconds + seconds,
            evaluations=len(self._rows),
            curve_digest=curve_digest(self._rows),
        )
        self._watch = _Stopwatch()

    def update(self, **changes: object) -> None:
        """Change fields of the run's result, on disk too."""
        self.result = self.result.changed(**changes)
        self.job.folder.write_result(self.result)
