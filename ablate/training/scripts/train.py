"""Running a user's script or function once, and recording what came of it."""

import logging
import os
import re
import signal
import time
from collections.abc import Callable
from importlib.metadata import version
from pathlib import Path

from ablate.errors import InputError
from ablate.logs import Curve, MetricNotFound, PrintedLines
from ablate.runs.files import read_tail, signature, writing
from ablate.runs.folder import Row
from ablate.runs.hardware import JOINER
from ablate.runs.recorder import Recorder, git_commit
from ablate.runs.signals import describe_exit
from ablate.training.runner import MEMORY_ERRORS, CannotResume, EveryRunFails
from ablate.training.scripts import launch, process
from ablate.training.scripts.metrics import find_curve, latest_step
from ablate.training.scripts.workspace import OUTPUT, ScriptRun, Workspace, remove

log = logging.getLogger(__name__)

_SIGNAL_SECONDS = 1.0  # Slurm signals the script and us at nearly the same time.
_CAUSE = re.compile(r"^[\w.]*(Error|Exception)\b|\berror:|\bError in\b|^Could not |\bError\b.*:")
_RAISED = re.compile(r"(\[rank\d+\]: ?)?[\w.]*(Error|Exception)(:|$)")
_PASSED_ON = re.compile(r"ChildFailedError|CalledProcessError")  # by torchrun and accelerate
_TAIL_BYTES = 2**16
_STOPPED = (-signal.SIGTERM, 128 + signal.SIGTERM)


def require_startable(job: ScriptRun, *, is_here: bool) -> None:
    """Raise if the run's program is missing or its `read.pattern` is invalid."""
    launch.require_program(job, is_here=is_here)
    PrintedLines(job.config.read.pattern)


class ScriptTraining:
    """Runs one script in its working folder, and hands its curve to the recorder."""

    def __init__(self, job: ScriptRun, out_of_memory: Callable[[str], str]) -> None:
        """`out_of_memory` turns the script's out-of-memory error into the failure message."""
        self.job, self._out_of_memory = job, out_of_memory
        self._log = job.folder / OUTPUT

    def train(self, recorder: Recorder) -> None:
        """Run the script unless it has ended already, then read its curve."""
        had_ended = recorder.result.has_ended
        is_resuming = recorder.is_resuming and not had_ended and Workspace(self.job).clear()
        if not had_ended and not is_resuming:
            self._forget()
        workspace, printed = Workspace(self.job), PrintedLines(self.job.config.read.pattern)
        earlier = process.whole_output(self._log)
        printed.feed(earlier or "")
        if not had_ended and not self._run(recorder, workspace, printed, is_resuming=is_resuming):
            return
        try:
            curve = find_curve(self.job, workspace, printed)
        except MetricNotFound as error:
            if had_ended and earlier is None:
                raise CannotResume("it printed more than its log could keep") from None
            raise EveryRunFails(str(error)) from None
        self._conclude(recorder, curve)

    def _forget(self) -> None:
        with writing(self.job.folder.path):
            remove(self.job.folder.path)
            for name in (OUTPUT, launch.JOURNAL, launch.RETURNED):
                (self.job.folder / name).unlink(missing_ok=True)

    def _run(
        self, recorder: Recorder, workspace: Workspace, printed: PrintedLines, *, is_resuming: bool
    ) -> bool:
        """Run the script, and return whether it ran to its end. If it failed, raise the cause."""
        job, before = self.job, recorder.result
        recorder.update(
            fingerprint=before.fingerprint | launch.all_code(workspace),
            git_commit=git_commit(job.project.folder),
        )
        saved = signature(*workspace.outputs())
        printed_before = self._log.stat().st_size if self._log.exists() else 0
        workspace.set_up()
        words = launch.words(job, workspace.work, is_resuming=is_resuming)
        began, used = time.perf_counter(), sum(os.times()[2:4])
        code = self._follow(words, recorder, workspace, printed)
        seconds, processor_seconds = time.perf_counter() - began, sum(os.times()[2:4]) - used

        patience = time.monotonic() + _SIGNAL_SECONDS * (code in _STOPPED)
        while not recorder.should_stop() and time.monotonic() < patience:
            time.sleep(0.02)
        is_stopped = recorder.should_stop()
        usage = launch.usage(job, workspace, words)
        for name in workspace.changed_links():
            log.warning(
                "Warning: %s has changed in your folder. If the script wrote it, add it to "
                "`outputs`, so that each run has its own.",
                name,
            )
        workspace.clear()
        recorder.ran_on(usage.device, usage.tf32, is_resuming=is_resuming)
        _warn_if_on_cpu(job, usage.device)
        has_ended = code == 0 and not is_stopped
        recorder.update(
            state="stopped" if is_stopped else "running",
            has_ended=has_ended,
            ended_at=time.time(),
            fingerprint=usage.fingerprint,
            versions={"ablate": version("ablate")} | usage.versions,
            trainable_parameters=usage.trainable_parameters,
            seconds=seconds + before.seconds * is_resuming,
            processor_seconds=processor_seconds + (before.processor_seconds or 0) * is_resuming,
        )
        if has_ended or is_stopped:
            return has_ended
        if code > 0 and (line := _memory_error(self._log, printed_before)):
            raise InputError(self._out_of_memory(line))
        cause = self._cause(code, workspace)
        if is_resuming and code > 0 and signature(*workspace.outputs()) == saved:
            raise CannotResume(f"with its resume_args, {cause.removesuffix('.')}")
        raise InputError(cause)

    def _follow(
        self, words: list[str], recorder: Recorder, workspace: Workspace, printed: PrintedLines
    ) -> int:
        def hear(lines: bytes) -> None:
            if lines:
                with writing(self._log):
                    process.append(self._log, lines)
                printed.feed(lines.decode(errors="replace"))

        def should_stop() -> bool:
            logged = latest_step(self.job) if self.job.config.function else None
            recorder.show(logged or printed.step or 0)
            return recorder.should_stop()

        env = launch.environment(self.job, workspace)
        return process.follow(
            words,
            workspace.work,
            env,
            label=self.job.spec.label,
            hear=hear,
            should_stop=should_stop,
        )

    def _cause(self, code: int, workspace: Workspace) -> str:
        lines = process.last_lines(self._log)
        said = next((line for line in reversed(lines) if _CAUSE.search(line)), None)
        said = said or (lines[-1] if lines and code > 0 else "")
        cause = f"it {describe_exit(code)}" + (f": {said.strip()}" if said else "")
        for name in workspace.layout.left_out:
            if re.search(rf"['\"/ ]{re.escape(name)}['\"/]", said):
                return (
                    f"{cause}. Runs start without your {name}, which looks like output. If it is "
                    f"not, add `inputs: [{name}]`."
                )
        return cause

    def _conclude(self, recorder: Recorder, curve: Curve) -> None:
        """Store the metrics parsed from the script's output as the run's final learning curve.

        Studies with equal settings share a run, but may parse it differently. So for a metric that
        only another study scores, the values already stored win over those in `curve`.
        """
        job, result = self.job, recorder.result
        others = result.read_by.keys() - {job.goal.metric} if result.unit == curve.unit else set()
        rows: dict[float, Row] = {
            row["step"]: {name: value for name, value in row.items() if name not in others}
            for row in curve.rows
        }
        for row in job.folder.read().rows:
            for name in others & row.keys():
                rows.setdefault(row["step"], {"step": row["step"]})[name] = row[name]
        ways = {name: result.read_by[name] for name in others}
        recorder.conclude(
            [{"step": step} | rows[step] for step in sorted(rows)],
            read_by=ways | {job.goal.metric: job.way_of_reading},
            unit=curve.unit,
            source=curve.source,
        )


def _memory_error(log_file: Path, start: int) -> str | None:
    """Return the log's last error after byte `start` if it is a GPU out-of-memory, else None."""
    for line in reversed(read_tail(log_file, _TAIL_BYTES, start).splitlines()):
        if MEMORY_ERRORS.search(line):
            return line
        if _RAISED.match(line) and not _PASSED_ON.search(line):
            break  # It may have survived earlier errors.
    return None


def _warn_if_on_cpu(job: ScriptRun, device: str) -> None:
    """Warn of a script that was meant for a GPU and took the CPU, as most do without a word."""
    kinds = {each.partition(":")[0] for each in device.split(JOINER)}
    if kinds == {"cpu"} and job.config.device != "cpu":
        log.warning(
            "Warning: %s trained on the CPU, though its device is %s. It chooses for itself: "
            "check its options, and that its torch is built for the GPU.",
            job.config.name,
            job.config.device,
        )
