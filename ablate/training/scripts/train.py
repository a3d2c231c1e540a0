"""Running a user's script or function once, and recording what came of it."""

import logging
import os
import re
import signal
import time
from collections.abc import Callable
from importlib.metadata import version
from itertools import chain
from typing import NamedTuple

from ablate.config.secrets import redact
from ablate.errors import InputError
from ablate.logs import Curve, MetricNotFound, PrintedLines, Question
from ablate.runs.files import read_tail, signature, write_atomically, writing
from ablate.runs.folder import LIVE, OUTPUT, Result, Row
from ablate.runs.git import git_commit
from ablate.runs.hardware import JOINER
from ablate.runs.inputs import Input
from ablate.runs.recorder import Cost, Recorder
from ablate.runs.scrub import scrub
from ablate.runs.signals import describe_exit
from ablate.training.project.record import libraries_of
from ablate.training.project.uses import JOURNAL, read_journal
from ablate.training.project.view import is_above
from ablate.training.runner import MEMORY_ERRORS, CannotResume, EveryRunFails, Untrustworthy
from ablate.training.scripts import faults, launch, nodes, process, resuming
from ablate.training.scripts.accesses import Accesses
from ablate.training.scripts.live import LiveCurve
from ablate.training.scripts.metrics import find_curve, latest_step
from ablate.training.scripts.settings import command
from ablate.training.scripts.usage import Usage
from ablate.training.scripts.workspace import ScriptRun, Workspace, remove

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


def take_over(job: ScriptRun) -> None:
    """End what a killed attempt left running, and take the user's files out of its folder."""
    if not (workspace := Workspace(job)).is_in_use:
        return
    if ended := process.end_strays("GIT_TRACE2_EVENT", str(workspace.tree.parent / JOURNAL)):
        numbers = ", ".join(map(str, ended))
        log.warning("%s had outlived its sweep. Ended process %s.", job.spec.label, numbers)
    workspace.clear()
    _scrub(workspace)


class _Attempt(NamedTuple):
    code: int
    is_stopped: bool
    cost: Cost
    pace: list[tuple[int, float]]
    usage: Usage


class ScriptTraining:
    """Runs one script in its working folder, and hands its curve to the recorder."""

    def __init__(self, job: ScriptRun, out_of_memory: Callable[[str], str]) -> None:
        """`out_of_memory` turns the script's out-of-memory error into the failure message."""
        self.job, self._out_of_memory = job, out_of_memory
        self._log = job.folder / OUTPUT

    def train(self, recorder: Recorder) -> None:
        """Run the script unless it has ended already, then read its curve."""
        had_ended = recorder.result.has_ended
        is_resuming = recorder.is_resuming and not had_ended and bool(Workspace(self.job).outputs())
        if not had_ended and not is_resuming:
            self._forget()
        workspace, printed = Workspace(self.job), PrintedLines(self.job.config.read.pattern)
        earlier = process.whole_output(self._log)
        printed.feed(earlier or "")
        if not had_ended and not self._run(recorder, workspace, printed, is_resuming=is_resuming):
            return
        try:
            curve = self.read(workspace, printed)
        except MetricNotFound as error:
            if had_ended and earlier is None and not isinstance(error, Question):
                raise CannotResume("it printed more than its log could keep") from None
            raise EveryRunFails(self._hidden(str(error))) from None
        self._conclude(recorder, curve)
        for path in (process.cut_out(self._log), self.job.folder / LIVE):
            path.unlink(missing_ok=True)

    def read(self, workspace: Workspace, printed: PrintedLines) -> Curve:
        """Return the curve of the run, which has ended."""
        return find_curve(self.job, workspace, printed)

    def was_misread(self, result: Result) -> bool:
        """Whether an ended run's output, if it is all still there, gives another curve now."""
        if not self._is_whole(result):
            return False
        printed = PrintedLines(self.job.config.read.pattern)
        printed.feed(process.whole_output(self._log) or "")
        stored, metric = self.job.folder.read().rows, self.job.goal.metric
        now = self.read(Workspace(self.job), printed).rows
        old, new = ([(r["step"], r[metric]) for r in rows if metric in r] for rows in (stored, now))
        if len(old) == len(new) == 1:  # Where a lone score stands changes nothing.
            return repr(float(old[0][1])) != repr(float(new[0][1]))
        return repr([*map(float, chain(*old))]) != repr([*map(float, chain(*new))])

    def _is_whole(self, result: Result) -> bool:
        is_from_file = not re.match(
            r"printed lines|run\.log|the function's", "".join(result.source)
        )
        has_files = not is_from_file or Workspace(self.job).work.exists()
        is_given = (
            self._log.exists() or is_from_file or (self.job.folder / launch.RETURNED).exists()
        )
        return has_files and is_given and process.whole_output(self._log) is not None

    def _forget(self) -> None:
        with writing(self.job.folder.path):
            remove(self.job.folder.path)
            for name in (OUTPUT, process.cut_out(self._log).name, JOURNAL, launch.RETURNED, LIVE):
                (self.job.folder / name).unlink(missing_ok=True)

    def _run(
        self, recorder: Recorder, workspace: Workspace, printed: PrintedLines, *, is_resuming: bool
    ) -> bool:
        """Run the script, and return whether it ran to its end. If it failed, raise the cause."""
        job, before = self.job, recorder.result
        known = [each for each in before.inputs if is_resuming and not each.is_assumed]
        recorder.update(
            inputs=known + _assumed(job, known), git_commit=git_commit(job.project.folder)
        )
        saved = signature(*workspace.outputs())
        printed_before = self._log.stat().st_size if self._log.exists() else 0
        logs: dict[str, int] = {}
        try:
            attempt = self._attempt(recorder, workspace, printed, is_resuming=is_resuming)
            code, usage = attempt.code, attempt.usage
            logs = {workspace.name_of(path): size for path, size in usage.added_to.items()}
            labels = {each.label for each in known}
            inputs = known + [each for each in usage.inputs() if each.label not in labels]
            tail = read_tail(self._log, _TAIL_BYTES, printed_before)
            has_exited_well = not code and not attempt.is_stopped
            crash = (
                faults.hidden_crash(usage.journal, _options(job), tail) if has_exited_well else ""
            )
            has_failed = bool(code or crash) and not attempt.is_stopped
            fault = "" if has_failed else faults.fault_of_all(usage)
            hint = _hint(usage, tail) if has_failed else ""
        finally:
            workspace.clear(logs)
            _scrub(workspace)
        if fault:
            remove(job.folder.path)
            raise Untrustworthy(self._hidden(fault))
        journal, has_ended = usage.journal, not has_failed and not attempt.is_stopped
        recorder.ran_on(journal.device, journal.tf32, is_resuming=is_resuming)
        _warn_if_on_cpu(job, journal.device)
        recorder.update(
            state="stopped" if attempt.is_stopped else "running",
            has_ended=has_ended,
            ended_at=time.time(),
            inputs=inputs,
            versions={"ablate": version("ablate")} | journal.versions,
            libraries=libraries_of(journal),
            seeds=journal.seeds if "python" in journal.versions else None,
            trainable_parameters=journal.trainable_parameters,
            pace=[] if is_resuming else attempt.pace,
            seconds=attempt.cost.seconds + before.seconds * is_resuming,
            processor_seconds=attempt.cost.processor_seconds
            + (before.processor_seconds or 0) * is_resuming,
        )
        if not has_failed:
            return has_ended
        if code >= 0 and (line := _memory_error(tail)):
            raise InputError(self._out_of_memory(line))
        cause = self._hidden(crash) or self._cause(code)
        if is_resuming and code > 0 and signature(*workspace.outputs()) == saved:
            raise CannotResume(f"with its resume_args, {cause.removesuffix('.')}")
        raise InputError(f"{cause.removesuffix('.')}. {hint}" if hint else cause)

    def _attempt(
        self, recorder: Recorder, workspace: Workspace, printed: PrintedLines, *, is_resuming: bool
    ) -> _Attempt:
        """Set the working folder up, and follow the script until it ends or is stopped."""
        job, journal, pace = self.job, self.job.folder / JOURNAL, list[tuple[int, float]]()
        write_atomically(journal, "[]\n", is_durable=False)
        since = journal.stat().st_ctime_ns
        if is_resuming:  # What it saved outside its folder the last time is its own.
            since = min(since, int((recorder.result.started_at or 0) * 1e9))
        workspace.set_up()
        words = launch.words(job, workspace, is_resuming=is_resuming)
        env = launch.environment(job, workspace, since, is_resuming=is_resuming)
        live = LiveCurve(workspace, printed)

        def hear(lines: bytes) -> None:
            if lines:
                with writing(self._log):
                    process.append(self._log, redact(lines, self.job.secrets))
                printed.feed(lines.decode(errors="replace"))

        def should_stop() -> bool:
            step = latest_step(job) if job.config.function else None
            step = printed.step if step is None else step
            if step is not None and (not pace or pace[-1][0] != step):
                pace[min(1, len(pace)) :] = [(step, time.perf_counter() - began)]
            recorder.show(step or 0)
            live.glance(step)
            return recorder.should_stop()

        with Accesses(workspace, str(journal), since, launch.absolute_paths(job)) as accesses:
            began, used = time.perf_counter(), sum(os.times()[2:4])
            code = nodes.follow(job, words, workspace.work, env, hear=hear, should_stop=should_stop)
            cost = Cost(time.perf_counter() - began, sum(os.times()[2:4]) - used)
        patience = time.monotonic() + _SIGNAL_SECONDS * (code in _STOPPED)
        while not should_stop() and time.monotonic() < patience:
            time.sleep(0.02)
        usage = Usage(workspace, read_journal(journal.read_text("utf-8", "replace")), accesses)
        return _Attempt(code, recorder.should_stop(), cost, pace, usage)

    def _cause(self, code: int) -> str:
        lines = process.last_lines(self._log)
        said = next((line for line in reversed(lines) if _CAUSE.search(line)), None)
        said = said or (lines[-1] if lines and code > 0 else "")
        return f"it {describe_exit(code)}" + (f": {said.strip()}" if said else "")

    def _hidden(self, text: str) -> str:
        return redact(text, self.job.secrets)

    def _conclude(self, recorder: Recorder, curve: Curve) -> None:
        """Store the metrics parsed from the script's output as the run's final learning curve.

        Studies with equal settings share a run, but may parse it differently. So for a metric that
        only another study scores, the values already stored win over those in `curve`.
        """
        job, result = self.job, recorder.result
        others = result.read_by.keys() - {job.goal.metric} if result.unit == curve.unit else set()
        rows = _with_stored(curve.rows, job.folder.read().rows, others) if others else curve.rows
        ways = {name: result.read_by[name] for name in others}
        recorder.conclude(
            rows,
            read_by=ways | {job.goal.metric: job.way_of_reading},
            unit=curve.unit,
            source=curve.source,
            quote=self._hidden(curve.quote(job.goal)),
            warnings=[self._hidden(each) for each in curve.warnings],
        )


def _with_stored(new: list[Row], stored: list[Row], names: set[str]) -> list[Row]:
    """Return the `new` rows with the `stored` values of the metrics that have these `names`."""
    rows = {row["step"]: {k: v for k, v in row.items() if k not in names} for row in new}
    for row in stored:
        for name in names & row.keys():
            rows.setdefault(row["step"], {"step": row["step"]})[name] = row[name]
    return [rows[step] for step in sorted(rows)]


def _options(job: ScriptRun) -> set[str]:
    """Return the options that the study adds to a script's own command."""
    if not job.config.script:
        return set()
    added = command(job.config)[len(command(job.config.model_copy(update={"args": {}}))) :]
    return {word for word in added if word.startswith("-") or "=" in word}


def _assumed(job: ScriptRun, known: list[Input]) -> list[Input]:
    """Return all the project's code as inputs of a run that could be resumed after a kill."""
    if job.config.resume_args is None:
        return []
    project, labels = job.as_submitted(), {each.label for each in known}
    paths = {*job.snapshot.originals(project), *project.overlay, *project.held}
    files = (Input(kind="file", name=project.name_of(path), is_assumed=True) for path in paths)
    return [each.marked(project.mark(each)) for each in files if each.label not in labels]


def _scrub(workspace: Workspace) -> None:
    """Take the run's secrets out of what it wrote."""
    job = workspace.job
    (job.folder / JOURNAL).unlink(missing_ok=True)
    scrub([*workspace.outputs(), job.folder / launch.RETURNED], job.secrets)


def _hint(usage: Usage, printed: str) -> str:
    """Return advice for a script that failed over what an earlier run by hand had left."""
    last = "\n".join(printed.strip().splitlines()[-1:])
    if re.search("exists|not empty", last, re.IGNORECASE):
        for name in re.findall(r"[\w./-]+", last):
            if os.path.isdir(usage.project.path_of(name)) and not is_above(name):
                return f"If {name} is an earlier run's output, add `outputs: [{name}]`."
    question = resuming.question(usage)
    return question and f"Before that, {question}"


def _memory_error(printed: str) -> str | None:
    """Return the last error that a script printed if it is a GPU out-of-memory, else None."""
    for line in reversed(printed.splitlines()):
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
