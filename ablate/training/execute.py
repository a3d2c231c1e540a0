"""Executing one run: starting or resuming its training, probing it, and recording failures."""

import logging
import math
import time
import traceback
from contextlib import AbstractContextManager, nullcontext, suppress
from typing import Literal

from ablate.config.secrets import redact
from ablate.config.stages import BEFORE_FOLDER
from ablate.console import filtered_output
from ablate.errors import InputError
from ablate.runs.files import Damaged
from ablate.runs.folder import OUTPUT, Result, Snapshot
from ablate.runs.recorder import Recorder, Watcher, new_result
from ablate.runs.spec import RunSpec
from ablate.training.runner import CannotResume, Runner, Untrustworthy
from ablate.training.runners import runner_for
from ablate.training.stages import require_files, watching_stages
from ablate.training.status import Status, status

log = logging.getLogger(__name__)

_LONGEST_LOG = 10 * 2**20  # bytes that our own loop keeps of what a run prints

# After "again", a new process takes the run on: one that has built nothing.
Ending = Literal["finished", "already done", "busy", "interrupted", "again"]


def execute(runner: Runner, watcher: Watcher) -> Ending:
    """Train the runner's run, or run its probes if it is trained. Record and re-raise a failure.

    One call never does both, so that training's side effects on the process cannot affect probes.
    """
    spec = runner.spec
    with spec.folder.claim() as is_ours:
        if not is_ours:
            return "busy"
        spec.folder.remove_leftovers()
        snapshot = spec.folder.read()
        if (before := status(spec, snapshot)).is_done:
            return "already done"
        if (stage := before.before) and (stage.needs_training or stage.is_outdated):
            raise InputError(f"it waits for {stage.spec.label}, which is unfinished or stale")
        runner.require_same_inputs()
        runner.take_over()
        try:
            previous = _previous_result(runner, before, snapshot)
            recorder = Recorder(spec, previous, watcher, runner.require_same_inputs)
            with _keeping_output(spec):
                return _take_turn(runner, recorder, before, snapshot)
        except CannotResume as reason:
            aside = spec.folder.set_aside()
            if spec.stage != "after" or not before.starts_afresh:
                log.warning("%s starts afresh: %s. Moved to %s", spec.label, reason, aside)
            return "again"


def record_failure(spec: RunSpec, summary: str, trace: str = "") -> None:
    """Record the failure of a process that could not do so itself, and any traceback of it."""
    with spec.folder.claim() as is_ours:
        if not is_ours:
            return
        spec.folder.remove_leftovers()
        runner_for(spec).take_over()
        result = spec.folder.read_result()
        if result is None:
            result = new_result(spec)
            spec.folder.write_config(spec.config)
        _keep(spec, trace)
        if result.state != "diverged":
            spec.folder.write_result(result.changed(**_failure(runner_for(spec), result, summary)))


def _keep(spec: RunSpec, text: str, *, is_capped: bool = False) -> str:
    """Add `text` to the run's log, without its secrets, and return it as it came."""
    if text:
        with suppress(OSError), (spec.folder / OUTPUT).open("ab") as file:
            if not is_capped or file.tell() < _LONGEST_LOG:
                file.write(redact(text, spec.config.secret_values()).encode(errors="replace"))
    return text


def _keeping_output(spec: RunSpec) -> AbstractContextManager[None]:
    """Return a context in which what Python prints is logged too. A script's runner does that."""
    if not spec.config.has_network:
        return nullcontext()
    return filtered_output(lambda text: _keep(spec, text, is_capped=True))


def _failure(runner: Runner, result: Result, summary: str) -> dict[str, object]:
    """Return the fields that mark `result` as failed. A trained run keeps its `ended_at`."""
    is_trained = runner.is_trained(runner.spec.folder.read())
    ended_at = result.ended_at if is_trained else time.time()
    return {"state": "failed", "error": summary, "ended_at": ended_at}


def _previous_result(runner: Runner, before: Status, snapshot: Snapshot) -> Result | None:
    """Return the stored result that training resumes from, or None if nothing was saved."""
    result = before.result
    if before.starts_afresh:
        raise CannotResume("it is stale")
    if before.is_outdated:
        raise InputError("Other code has trained this run. Add stale=rerun or stale=keep.")
    if result is None and snapshot.damage:
        raise CannotResume(snapshot.damage)
    if result is None or not runner.has_saved(result):
        return None
    if not runner.can_resume() and not before.is_trained:
        raise CannotResume("it has no way to resume")
    # It was killed between its checkpoint and its result, or is a script that never ended.
    if result.steps == 0 and before.changes and not before.is_kept:
        raise CannotResume("it is stale")
    return result


def _take_turn(runner: Runner, recorder: Recorder, before: Status, snapshot: Snapshot) -> Ending:
    spec = runner.spec
    try:
        if before.is_trained:
            _measure(runner, recorder, before.probes_due)
            runner.tidy(recorder.result)
            return "finished"
        recorder.start()
        if not recorder.result.has_ended:  # If it has, its output is only read again.
            spec.folder.write_config(spec.config)
        _train(runner, recorder, before.before)
    except CannotResume:
        raise
    except Untrustworthy as error:  # It is no crash, and counts against no variant.
        recorder.update(state="stopped", error=str(error))
        raise
    except (Exception, SystemExit) as error:
        if not isinstance(error, InputError):
            _keep(spec, traceback.format_exc())
        with suppress(InputError):  # A full disk may refuse this too.
            recorder.update(**_failure(runner, recorder.result, runner.summarise(error)))
        raise
    if snapshot.damage:
        log.warning("%s, and is restored from the checkpoint.", snapshot.damage)
    if recorder.outcome == "missing" and not runner.is_trained(spec.folder.read()):
        return "interrupted"
    if spec.probes and recorder.outcome != "diverged":
        return "again"
    runner.tidy(recorder.result)
    return "finished"


def _train(runner: Runner, recorder: Recorder, stage: Status | None) -> None:
    """Train the run, which goes on from `stage` if it has one."""
    spec = runner.spec
    if stage and stage.state == "diverged":  # So would one run that did the work of both.
        rows = stage.spec.folder.read().rows if stage.spec.stage == "fork" else []
        rows = rows or [{"step": 0, "train_loss": math.nan}]
        recorder.conclude(rows, unit=spec.goal.unit, ended_at=time.time())
        return
    if stage and spec.stage == "after" and stage.spec.config.has_network:
        steps = stage.judgement.steps
        if stage.result and stage.result.is_past(steps) and not recorder.result.has_ended:
            raise InputError(
                f"a longer study has trained its weights past {stage.spec.goal.unit} {steps:,}. "
                "Give this one another results_dir."
            )
    if not recorder.result.has_ended:
        require_files(spec, BEFORE_FOLDER)
    with watching_stages(spec):
        runner.train(recorder)


def _measure(runner: Runner, recorder: Recorder, probes: list[str]) -> None:
    folder = runner.spec.folder
    try:
        readings = folder.read_readings()
    except Damaged as damage:
        log.warning("%s, so the probes run again.", damage)
        folder.write_readings(readings := [])
    recorder.update(state="running", error="")
    taken = runner.measure(probes, recorder.result)
    runner.require_same_inputs()
    folder.write_readings(readings + taken)
    recorder.update(state="stopped")
