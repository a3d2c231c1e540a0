"""Carrying out a job: resume from the run's folder, train to the study's stop, measure."""

import logging
import time
from contextlib import suppress
from functools import cache
from typing import Protocol

from ablate.errors import InputError, summarise
from ablate.spec.goal import judge
from ablate.store.fingerprint import Fingerprinter, differences
from ablate.store.folder import Result, Row, Snapshot, curve_digest
from ablate.store.job import Ending, Job
from ablate.store.stored import Damaged
from ablate.training.checkpoint import Checkpoint, load_checkpoint, save_checkpoint
from ablate.training.provenance import git_commit, versions
from ablate.training.targets import use_code_folder
from ablate.training.trained import measure
from ablate.training.trainer import Trainer

log = logging.getLogger(__name__)

# One for the life of the process, like the modules that it describes.
_fingerprinter = cache(Fingerprinter)


class Watcher(Protocol):
    def stepped(self, step: int, row: Row | None) -> None: ...

    def should_stop(self) -> bool: ...


def run(job: Job, watcher: Watcher) -> Ending:
    """A failure is written to the run's folder, then raised."""
    with job.folder.claim() as is_ours:
        if not is_ours:
            return "busy"
        run = job.folder.read()
        if job.is_done(run):
            return "already done"
        load_code(job)
        run, checkpoint = _pick_up(job, run)
        session = _Session(job, run.result)
        try:
            if not job.is_trained(run) and not session.train(checkpoint, watcher):
                return "interrupted"
            session.measure()
        except (Exception, SystemExit) as error:
            with suppress(InputError):  # A full disk may refuse this too.
                session.record(state="failed", error=summarise(error))
            raise
        return "finished"


def load_code(job: Job) -> None:
    """Make the user's modules importable, if they are still the ones that were planned."""
    use_code_folder(job.code.folder)
    now = _fingerprinter(job.code.folder).of_run(job.config)
    if changed := differences(job.fingerprint, now):
        raise InputError(f"{', '.join(changed)} changed after this began. Start it again.")


def _pick_up(job: Job, run: Snapshot) -> tuple[Snapshot, Checkpoint | None]:
    """Return what the folder holds, after setting it aside if it cannot or must not go on."""
    path = job.folder / "checkpoint.pt"
    if job.is_stale(run) and job.stale == "rerun":
        reason = "its code has changed"
    elif job.is_stale(run) and not job.is_kept(run):
        raise InputError("Other code has trained this run. Add stale=rerun or stale=keep.")
    elif run.result is None and run.damage:
        reason = run.damage
    elif run.result is None or (run.result.steps == 0 and not path.exists()):
        return Snapshot(None, []), None
    else:
        try:
            checkpoint = load_checkpoint(path)
            if run.damage:
                log.warning("%s, and is restored from the checkpoint.", run.damage)
            return run, checkpoint
        except Damaged as damage:
            reason = str(damage)
    log.warning("%s starts afresh: %s. Moved to %s", job.label, reason, job.folder.set_aside())
    return Snapshot(None, []), None


class _Stopwatch:
    def __init__(self) -> None:
        self._wall, self._cpu = time.monotonic(), time.process_time()

    def elapsed(self) -> float:
        return time.monotonic() - self._wall

    def computing(self) -> float:
        """Leaves out the time that other programs held the core, so runs compare fairly."""
        return min(self.elapsed(), time.process_time() - self._cpu)


class _Session:
    """One process's turn at a run."""

    def __init__(self, job: Job, previous: Result | None) -> None:
        self.job = job
        self.result = previous or Result(state="running", fingerprint=job.fingerprint)

    def train(self, checkpoint: Checkpoint | None, watcher: Watcher) -> bool:
        """Return whether the run reached the study's stop."""
        job, folder = self.job, self.job.folder
        self.record(state="running", error="")
        folder.write_config(job.config)
        trainer = Trainer(job.config)
        if checkpoint:
            trainer.restore(checkpoint)
        outcome = judge(trainer.rows, job.goal).outcome
        if checkpoint and outcome == "missing":
            trainer.fit_rows_to_budget()
            outcome = judge(trainer.rows, job.goal).outcome
        self._begin(trainer)

        watch = _Stopwatch()
        while outcome == "missing" and not watcher.should_stop():
            row = trainer.advance()
            if row is not None:
                folder.append_row(row)
                outcome = judge(trainer.rows, job.goal).outcome
            watcher.stepped(trainer.step, row)
            if outcome == "missing" and watch.elapsed() >= job.config.train.checkpoint_seconds:
                self._save(trainer, "running", watch.computing())
                watch = _Stopwatch()
        state = "diverged" if outcome == "diverged" else "stopped"
        self._save(trainer, state, watch.computing())
        return outcome != "missing"

    def measure(self) -> None:
        job = self.job
        try:
            readings = job.folder.read_readings()
        except Damaged as damage:
            log.warning("%s, so the probes run again.", damage)
            job.folder.write_readings(readings := [])
        if due := job.probes_due(job.folder.read()):
            self.record(state="running", error="")
            job.folder.write_readings(readings + measure(job, due))
            self.record(state="stopped")

    def record(self, **changes: object) -> None:
        self.result = self.result.changed(**changes)
        self.job.folder.write_result(self.result)

    def _begin(self, trainer: Trainer) -> None:
        """Cut the curve back to the checkpoint, and note what carries the run on."""
        job, result = self.job, self.result
        backends = {trainer.backend, *(result.backend.split("+") if trainer.step else ())}
        fingerprint = job.fingerprint
        if trainer.step and result.fingerprint != job.fingerprint:
            # No one version of the code gives this curve, so it stays stale under either.
            fingerprint = result.fingerprint | {"the code in mid-run": "changed"}
        self.record(
            evaluations=0,
            curve_digest=curve_digest([]),
            parameters=sum(parameter.numel() for parameter in trainer.network.parameters()),
            backend="+".join(sorted(backends - {""})),
            versions=versions(),
            git_commit=git_commit(job.code.folder),
            fingerprint=fingerprint,
        )
        job.folder.write_rows(trainer.rows)

    def _save(self, trainer: Trainer, state: str, seconds: float) -> None:
        save_checkpoint(self.job.folder / "checkpoint.pt", trainer.checkpoint())
        self.record(
            state=state,
            steps=trainer.step,
            seconds=self.result.seconds + seconds,
            evaluations=len(trainer.rows),
            curve_digest=curve_digest(trainer.rows),
        )
