"""Taking a job from whatever its folder holds to the study's stop."""

import logging
from contextlib import suppress

from ablate.errors import InputError, summarise
from ablate.recording.recorder import Recorder, Watcher
from ablate.recording.runner import Runner
from ablate.store.folder import Result, Snapshot
from ablate.store.job import Ending, Job
from ablate.store.stored import Damaged

log = logging.getLogger(__name__)


def run(job: Job, runner: Runner, watcher: Watcher) -> Ending:
    """Train and probe what the job's folder lacks. A failure is recorded there, then raised."""
    with job.folder.claim() as is_ours:
        if not is_ours:
            return "busy"
        snapshot = job.folder.read()
        if job.is_done(snapshot):
            return "already done"
        previous = _pick_up(job, snapshot, runner)
        recorder = Recorder(job, previous, watcher)
        try:
            if previous is None or not job.is_trained(snapshot):
                recorder.update(state="running", error="")
                job.folder.write_config(job.config)
                runner.train(recorder)
                if recorder.outcome == "missing":
                    return "interrupted"
            _measure(job, runner, recorder)
        except (Exception, SystemExit) as error:
            with suppress(InputError):  # A full disk may refuse this too.
                recorder.update(state="failed", error=summarise(error))
            raise
        return "finished"


def _pick_up(job: Job, snapshot: Snapshot, runner: Runner) -> Result | None:
    """Return the result to carry on from, or set the folder aside if it cannot go on."""
    result = snapshot.result
    if job.is_stale(snapshot) and job.stale == "rerun":
        reason = "its code has changed"
    elif job.is_stale(snapshot) and not job.is_kept(snapshot):
        raise InputError("Other code has trained this run. Add stale=rerun or stale=keep.")
    elif result is None and snapshot.damage:
        reason = snapshot.damage
    elif result is None or (result.steps == 0 and not (job.folder / "checkpoint.pt").exists()):
        return None
    else:
        try:
            runner.restore()
            if snapshot.damage:
                log.warning("%s, and is restored from the checkpoint.", snapshot.damage)
            return result
        except Damaged as damage:
            reason = str(damage)
    log.warning("%s starts afresh: %s. Moved to %s", job.label, reason, job.folder.set_aside())
    return None


def _measure(job: Job, runner: Runner, recorder: Recorder) -> None:
    try:
        readings = job.folder.read_readings()
    except Damaged as damage:
        log.warning("%s, so the probes run again.", damage)
        job.folder.write_readings(readings := [])
    if due := job.probes_due(job.folder.read()):
        recorder.update(state="running", error="")
        job.folder.write_readings(readings + runner.measure(due))
        recorder.update(state="stopped")
