"""Taking a job from whatever its folder holds to the study's stop."""

import logging
import re
import time
from contextlib import suppress

from ablate.errors import InputError, summarise
from ablate.runs.files import Damaged
from ablate.runs.folder import Result, Snapshot
from ablate.runs.recorder import Recorder, Watcher, new_result
from ablate.runs.spec import Ending, RunSpec
from ablate.training.runner import (
    OUT_OF_MEMORY,
    CannotResume,
    Runner,
    is_out_of_memory,
)
from ablate.training.runner import SIGNS as SIGNS
from ablate.training.scripts.settings import ScriptConfig

log = logging.getLogger(__name__)
_WANTED = re.compile(r"[Tt]ried to allocate ([\d.]+ \w+)")
_BATCH_SIZE = re.compile(r"batch.?size|(^|[-_.])(batch|bs|bsz)$", re.IGNORECASE)


def run(job: RunSpec, runner: Runner, watcher: Watcher) -> Ending:
    """Train the job, or else probe it. A failure is recorded in its folder, then raised.

    It never does both, since what training did to this process must not reach the probes.
    """
    with job.folder.claim() as is_ours:
        if not is_ours:
            return "busy"
        job.folder.remove_leftovers()
        snapshot = job.folder.read()
        if job.is_done(snapshot):
            return "already done"
        try:
            recorder = Recorder(job, _previous_result(job, snapshot, runner), watcher)
            return _take_turn(job, snapshot, runner, recorder)
        except CannotResume as reason:
            aside = job.folder.set_aside()
            log.warning("%s starts afresh: %s. Moved to %s", job.label, reason, aside)
            return "again"


def record_failure(job: RunSpec, summary: str) -> None:
    """Record the failure of a process that could not do so itself."""
    with job.folder.claim() as is_ours:
        if not is_ours:
            return
        job.folder.remove_leftovers()
        result = job.folder.read_result()
        if result is None:
            result = new_result(job)
            job.folder.write_config(job.config)
        if result.state != "diverged":
            job.folder.write_result(result.changed(**_failure(job, result, summary)))


def record_audit(job: RunSpec, fault: str) -> None:
    """Store what an audit found, with the modules that it imported in place of the run's own."""
    with job.folder.claim() as is_ours:
        result = job.folder.read_result() if is_ours else None
        if result and job.needs_audit(result):
            imported = list(job.code.imports.seen.values())
            job.folder.write_result(result.changed(imported=imported, outdated=fault))


def _failure(job: RunSpec, result: Result, summary: str) -> dict[str, object]:
    """A probe may fail long after the training has ended."""
    is_trained = job.is_trained(job.folder.read())
    ended_at = result.ended_at if is_trained else time.time()
    return {"state": "failed", "error": summary, "ended_at": ended_at}


def _previous_result(job: RunSpec, snapshot: Snapshot, runner: Runner) -> Result | None:
    """Return the result to carry on from, or None if the run has saved nothing."""
    result = snapshot.result
    if job.is_stale(snapshot) and job.stale == "rerun":
        raise CannotResume("it is stale")
    if job.is_stale(snapshot) and not job.is_kept(snapshot):
        raise InputError("Other code has trained this run. Add stale=rerun or stale=keep.")
    if result is None and snapshot.damage:
        raise CannotResume(snapshot.damage)
    if result is None or not job.has_saved(result):
        return None
    if not runner.can_resume and not job.is_trained(snapshot):
        raise CannotResume("it has no way to resume")
    # It was killed between its checkpoint and its result, or is a script that never ended.
    if result.steps == 0 and job.changes(result) and not job.is_kept(snapshot):
        raise CannotResume("it is stale")
    return result


def _take_turn(job: RunSpec, snapshot: Snapshot, runner: Runner, recorder: Recorder) -> Ending:
    try:
        if job.is_trained(snapshot):
            _measure(job, runner, recorder)
            runner.tidy(recorder.result)
            return "finished"
        recorder.start()
        job.folder.write_config(job.config)
        runner.train(recorder)
    except CannotResume:
        raise
    except (Exception, SystemExit) as error:
        with suppress(InputError):  # A full disk may refuse this too.
            recorder.update(**_failure(job, recorder.result, summarise_failure(error, job)))
        raise
    if snapshot.damage:
        log.warning("%s, and is restored from the checkpoint.", snapshot.damage)
    if recorder.outcome == "missing":
        return "interrupted"
    if job.probes and recorder.outcome != "diverged":
        return "again"
    runner.tidy(recorder.result)
    return "finished"


def _measure(job: RunSpec, runner: Runner, recorder: Recorder) -> None:
    try:
        readings = job.folder.read_readings()
    except Damaged as damage:
        log.warning("%s, so the probes run again.", damage)
        job.folder.write_readings(readings := [])
    if not (due := job.probes_due(job.folder.read())):
        return
    if not runner.can_probe:
        raise InputError(f"Probes cannot load the network of {job.label}. Remove `probes`.")
    recorder.update(state="running", error="")
    taken = runner.measure(due)
    recorder.require_same_data()
    runs_own = {*recorder.result.fingerprint, *(e.module for e in recorder.result.imported or ())}
    imported = [each for each in job.code.imports.seen.values() if each.module not in runs_own]
    taken = [reading.model_copy(update={"imported": imported}) for reading in taken]
    job.folder.write_readings(readings + taken)
    recorder.update(state="stopped")


def summarise_failure(error: BaseException, job: RunSpec) -> str:
    return advice(_as_printed(error), job) if is_out_of_memory(error) else summarise(error)


def advice(message: str, job: RunSpec) -> str:
    """Return the summary of a run that ran out of memory with this `message`."""
    if isinstance(job.config, ScriptConfig):
        names = [f"args.{name}" for name in job.config.args if _BATCH_SIZE.search(name)]
        fix = f"Lower {' or '.join(names) or 'its batch size'}."
    else:
        fix = "Lower train.batch_size, and raise train.accumulate to keep the effective batch"
        is_halved = job.config.train.precision != "float32"
        fix += "." if is_halved else "; or set train.precision=bfloat16."
    if job.runs_per_device > 1:
        fix = f"Lower runs_per_device from {job.runs_per_device}. Or l{fix[1:]}"
    wanted = _WANTED.search(message)
    return f"{OUT_OF_MEMORY}{f', asking for {wanted[1]} more' if wanted else ''}. {fix}"


def _as_printed(error: BaseException) -> str:
    return f"{type(error).__module__}.{type(error).__name__}: {error}"
