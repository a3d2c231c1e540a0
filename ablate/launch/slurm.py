"""The launcher for Slurm. State comes from run folders and `squeue`, never `sacct`."""

import math
import os
import re
import shlex
import signal
import sys
import time
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from shutil import which
from typing import Any

import submitit

from ablate.config.options import Options, Slurm
from ablate.console import count, say, warn
from ablate.errors import InputError
from ablate.launch import requeue
from ablate.launch.courier import Courier, require_a_way_for_secrets
from ablate.launch.failures import is_held_back
from ablate.launch.launcher import (
    HELD_BACK,
    INTERRUPTED,
    Event,
    Failed,
    Launcher,
    Note,
    Progress,
    Trained,
)
from ablate.launch.local import LocalLauncher
from ablate.launch.loop import train_all
from ablate.launch.placement import gpus_needed, gpus_of_workers, require_room
from ablate.runs.files import Damaged, Stored, digest, read_stored, write_atomically
from ablate.runs.signals import Stopped, StopRequest, stop_on
from ablate.runs.spec import RunSpec
from ablate.training.runner import CheckMode
from ablate.training.status import status

MAX_ARRAY = 1000  # Slurm's default MaxArraySize; a longer list goes out as several arrays
_POLL_SECONDS = 5.0
_LEAVING_SECONDS = 60.0  # for which a cancelled job is awaited, as one may be stuck on its node
_ENDED_EARLY = "its Slurm job ended before it did"
Flags = dict[str, str | int]  # by sbatch's names, with True for one that takes no value

# Sites have users set these as SBATCH_ACCOUNT and so on. No allocation sets them.
_SHELL_DEFAULTS = ("account", "partition", "qos", "reservation", "constraint")
# These two take a word for true and false.
_NO_AND_YES = {"kill-on-invalid-dep": ("no", "yes"), "wait-all-nodes": ("0", "1")}
_SHAPING = {"nodes", "ntasks", "ntasks-per-node"}
_WITHOUT_JOB_ID = ("help", "parsable", "quiet", "test-only", "usage", "version")


class Submission(Stored):
    """The record of one job array, by which a later command finds the runs in the queue."""

    runs: dict[str, list[str]]  # Slurm job id -> run ids


class SlurmLauncher(Launcher):
    """Trains in the jobs of a Slurm array, each of which has a local launcher for a few runs."""

    is_remote = True

    def __init__(
        self, options: Slurm, results_dir: Path, stop: StopRequest, *, by_gpu: bool
    ) -> None:
        """With `by_gpu`, a job starts workers for each of its GPUs, and not for its cores."""
        super().__init__(stop)
        self.waits = options.wait
        self._options, self._results_dir, self._by_gpu = options, results_dir, by_gpu
        self._folder = results_dir / "slurm"
        self._jobs: dict[str, str] = {}  # by run id
        # Each with its folder's signature, since an earlier failure is no news until that changes.
        self._pending: list[tuple[RunSpec, object]] = []
        self._cancelled_at = math.inf

    def validate(self, specs: Sequence[RunSpec]) -> None:
        if not (which("sbatch") and which("squeue")):
            raise InputError(
                "Slurm's sbatch is not on the PATH. Run on a login node, or launcher=local."
            )
        if re.search(r"[%\\\n'\"]", str(self._results_dir)):
            raise InputError(
                f"Slurm cannot write logs in {self._results_dir}. Use a path without % \\ ' or \"."
            )
        flags = flags_of(self._options.model_copy(update={"nodes": 1}))
        check_flags(flags)
        require_a_way_for_secrets(flags, specs, self._options.setup)
        for spec in specs:
            device, options = spec.config.device, self._options_for(spec)
            if 0 < options.gpus < gpus_needed(spec):
                raise InputError(
                    f"{spec.pair} needs {gpus_needed(spec)} GPUs on a node, and launcher.gpus is "
                    f"{options.gpus}. Remove that."
                )
            if options.nodes > 1 and (name := min(_SHAPING & flags.keys(), default=None)):
                raise InputError(f"launcher.nodes sets launcher.sbatch.{name} itself. Remove that.")
            if device.startswith(("cuda", "xpu")) and not asks_for_gpus(flags_of(options)):
                raise InputError(
                    f"device={device} needs a GPU, and the jobs ask Slurm for none. "
                    "Add launcher.gpus=1, or use device=cpu."
                )

    def submit(self, specs: Sequence[RunSpec], *, study: str, fail_fast: bool = False) -> None:
        self._pending = [(spec, spec.folder.signature()) for spec in specs]
        self._jobs, self._cancelled_at = queued(self._results_dir), math.inf
        new = [spec for spec in specs if spec.run_id not in self._jobs]
        if len(new) < len(specs):
            say(f"Already in Slurm's queue: {count(len(specs) - len(new), 'run')}.")
        size, by_shape = self._options.cells_per_job, defaultdict(list)
        for spec in new:  # An array's jobs all ask for the same.
            by_shape[spec.config.gpus_per_run, spec.config.nodes].append(spec)
        for alike in by_shape.values():
            groups = [alike[start : start + size] for start in range(0, len(alike), size)]
            for start in range(0, len(groups), MAX_ARRAY):
                self._submit_array(groups[start : start + MAX_ARRAY], study, fail_fast=fail_fast)

    def poll(self) -> list[tuple[RunSpec, Event]]:
        if not self._pending:
            return []
        time.sleep(_POLL_SECONDS)
        try:
            alive = requeue.alive()
        except InputError as error:  # The controller restarts now and then.
            return [(self._pending[0][0], Note(str(error)))]
        if time.monotonic() - self._cancelled_at > _LEAVING_SECONDS:
            alive.clear()
        events = [(s, news) for s, start in self._pending if (news := self._news(s, start, alive))]
        ended = {spec.key for spec, event in events if not isinstance(event, Progress)}
        self._pending = [(spec, start) for spec, start in self._pending if spec.key not in ended]
        return events

    def cancel(self) -> None:
        jobs = {self._jobs[spec.run_id] for spec, _ in self._pending}
        # The loop calls again before each poll, so a controller that is down now is told later.
        if (
            jobs
            and self._cancelled_at == math.inf
            and not requeue.call("scancel", *jobs).returncode
        ):
            self._cancelled_at = time.monotonic()

    def stop_runs(self, run_ids: Collection[str]) -> None:
        withdraw(self._results_dir, run_ids)  # A job that has begun sees the requests itself.

    def check(self, specs: Sequence[RunSpec], mode: CheckMode) -> Iterator[tuple[RunSpec, Event]]:
        threads = max((spec.config.threads for spec in specs), default=1)
        with LocalLauncher(1, threads, self.stop) as local:
            yield from local.check(specs, mode)

    def workers_for(self, specs: Sequence[RunSpec]) -> int:
        options, first = self._options_for(specs[0]), specs[0]
        jobs = min(options.array_width, -(-len(specs) // options.cells_per_job))
        slots = max(1, options.gpus) * first.runs_per_device if self._is_placed(first) else 0
        return min(jobs * _workers(first, options.cpus // first.config.threads, slots), len(specs))

    def describe(self, specs: Sequence[RunSpec]) -> str:
        return "Slurm"

    def _is_placed(self, spec: RunSpec) -> bool:
        return self._by_gpu or bool(spec.config.gpus_per_run)

    def _options_for(self, spec: RunSpec) -> Slurm:
        """Return the options of a job for this run: its nodes, and its GPUs if none are given."""
        shape = {"nodes": spec.config.nodes}
        if spec.config.gpus_per_run and not asks_for_gpus(flags_of(self._options)):
            shape["gpus"] = gpus_needed(spec)
        return self._options.model_copy(update=shape)

    def _submit_array(self, groups: list[list[RunSpec]], study: str, *, fail_fast: bool) -> None:
        courier = Courier()
        lines = "".join(f"{courier.line_of(spec)}\n" for group in groups for spec in group)
        write_atomically(path := self._folder / "specs" / f"{digest(lines)}.jsonl", lines)
        options, by_gpu = self._options_for(groups[0][0]), self._is_placed(groups[0][0])
        cpus, size = options.cpus, options.cells_per_job
        jobs = [
            SlurmJob(str(path), slice(start, start + size), cpus, fail_fast, by_gpu)
            for start in range(0, len(groups) * size, size)
        ]
        executor = executor_for(study, self._folder, options, courier)
        try:
            with requeue.plain_environment(keep=shell_defaults(self._options)), courier.on_duty():
                submitted = executor.submit_array(jobs)
        except submitit.core.utils.FailedJobError as error:
            cause = " ".join(str(error).split())
            raise InputError(
                f"Slurm refused the jobs: {cause} Check the launcher.* options."
            ) from None
        runs = {
            job.job_id: [spec.run_id for spec in group]
            for job, group in zip(submitted, groups, strict=True)
        }
        array_id = submitted[0].job_id.partition("_")[0]
        write_atomically(self._folder / f"{array_id}.json", Submission(runs=runs).model_dump_json())
        self._jobs |= {run_id: job_id for job_id, run_ids in runs.items() for run_id in run_ids}
        say(f"Submitted {count(len(groups), 'job')} as {array_id}. Logs: {self._folder}")

    def _news(self, spec: RunSpec, at_start: object, alive: set[str]) -> Event | None:
        """Return a submitted run's progress, end or failure, or None if there is nothing new.

        `at_start` is an earlier stamp of its folder's files, and `alive` the jobs still queued.
        """
        job, has_changed = self._jobs[spec.run_id], spec.folder.signature() != at_start
        is_stopped = spec.folder.is_stopped and not spec.folder.is_claimed()
        if job in alive and not has_changed and not is_stopped:
            return None
        if (now := status(spec)).is_done:
            return Trained("finished")
        if is_stopped and not (has_changed and now.state == "failed"):
            return INTERRUPTED
        if job in alive and now.state != "failed":
            return Progress(now.judgement.steps, None)
        if self._cancelled_at < math.inf and not (has_changed and now.state == "failed"):
            return INTERRUPTED
        if not has_changed and is_held_back(spec):
            return HELD_BACK
        log = self._folder / f"{job}_0_log.err"
        return Failed(f"{now.reason or requeue.why_not_requeued(log) or _ENDED_EARLY} (see {log})")


@dataclass
class SlurmJob(submitit.helpers.Checkpointable):
    """The callable that a Slurm job executes: trains its runs, resuming them after a requeue."""

    specs_file: str  # with one `RunSpec` on each line, for the whole array
    lines: slice
    cpus: int
    fail_fast: bool
    by_gpu: bool

    def __call__(self) -> None:
        lines = Path(self.specs_file).read_text("utf-8").splitlines()[self.lines]
        cache: dict[object, Any] = {}
        courier = Courier.arrived()
        specs = [replace(courier.spec_of(line), cache=cache) for line in lines]
        threads = max(spec.config.threads for spec in specs)
        gpus = gpus_of_workers("auto", specs[0].runs_per_device) if self.by_gpu else []
        require_room(gpus, specs if gpus else ())
        workers = _workers(specs[0], self.cpus // threads, len(gpus))
        stop, failures = StopRequest(), {}
        with (
            suppress(Stopped),
            stop_on(signal.SIGTERM, requeue.WARNING_SIGNAL, request=stop),
            LocalLauncher(workers, threads, stop, gpus=gpus) as local,
        ):
            failures = train_all(local, specs, fail_fast=self.fail_fast)
        if stop.signal:
            sys.exit(128 + stop.signal)  # All is saved. `ablate.launch.requeue` reads this code.
        if failures:
            sys.exit(1)


def slurm_launcher(options: Options, specs: Sequence[RunSpec], stop: StopRequest) -> SlurmLauncher:
    """Return the launcher for `launcher=slurm`, and say how its jobs use GPUs."""
    assert isinstance(options.launcher, Slurm)
    if options.devices and all(gpus_needed(spec) == 1 for spec in specs):
        sharing = count(options.runs_per_device, "worker")
        say(f"Each job starts {sharing} on each GPU that Slurm gives it.")
    return SlurmLauncher(options.launcher, options.results, stop, by_gpu=bool(options.devices))


def _workers(spec: RunSpec, by_cores: int, slots: int) -> int:
    """Return how many such runs a job trains at once. `slots` counts its GPUs', if it has any."""
    return 1 if spec.config.nodes > 1 else max(1, slots // gpus_needed(spec) if slots else by_cores)


def queued(results_dir: Path) -> dict[str, str]:
    """Return the Slurm job id by run id, for the runs whose job is pending or running."""
    paths = list((results_dir / "slurm").glob("*.json"))
    if not paths or not which("squeue"):
        return {}
    alive = requeue.alive()
    runs: dict[str, str] = {}
    for path in paths:
        try:
            submission = read_stored(path, Submission)
        except Damaged as damage:
            warn(f"{damage}, so its runs may be submitted again.")
            continue
        for job_id in submission.runs.keys() & alive:
            runs |= dict.fromkeys(submission.runs[job_id], job_id)
    return runs


def withdraw(results_dir: Path, run_ids: Collection[str]) -> None:
    """Take stopped runs out of their jobs' records, and cancel the waiting jobs that have no other.

    The next sweep then submits them anew, and does not wait for a job that has dropped them.
    """
    stopped, emptied = set(run_ids), list[str]()
    for path in (results_dir / "slurm").glob("*.json"):
        with suppress(Damaged):
            jobs = read_stored(path, Submission).runs
            left = {job: [each for each in ids if each not in stopped] for job, ids in jobs.items()}
            if left != jobs:
                emptied += [job for job, ids in left.items() if jobs[job] and not ids]
                write_atomically(path, Submission(runs=left).model_dump_json())
    if emptied and which("scancel"):  # If Slurm does not answer, they end as soon as they begin.
        with suppress(InputError):
            # Given a state itself, scancel would take all the waiting jobs of the array.
            waiting = requeue.squeue("--format=%i", f"--user={os.getuid()}", "--states=PENDING")
            if idle := set(emptied).intersection(waiting):
                requeue.call("scancel", *idle)


def flags_of(options: Slurm) -> Flags:
    """Return the options for `sbatch`. Those in `launcher.sbatch` win."""
    warning = requeue.WARNING_SIGNAL.name.removeprefix("SIG")
    ours = {
        "partition": options.partition,
        "account": options.account,
        "time": options.minutes,
        "mem": options.memory_gb and f"{round(options.memory_gb * 1024)}M",
        "cpus-per-task": options.cpus,
        "nodes": options.nodes > 1 and options.nodes,
        "ntasks-per-node": int(options.nodes > 1),
        "gres": options.gpus and f"gpu:{options.gpus}",
        # Slurm may signal up to a minute early, so a short job gets a short warning.
        "signal": f"{warning}@{min(90, options.minutes * 10)}",
        "wckey": "submitit",
        "requeue": True,
    }
    flags: Flags = {name: value for name, value in ours.items() if value}
    for key, value in options.sbatch.items():
        name = key.replace("_", "-")
        if isinstance(value, bool) and name in _NO_AND_YES:
            flags[name] = _NO_AND_YES[name][value]
        else:
            flags[name] = value
    # Leaving `--requeue` out would leave the choice to the cluster, whose default is yes.
    if flags["requeue"] is False or flags.get("no-requeue") is True:
        flags |= {"requeue": False, "no-requeue": True}
    return {name: value for name, value in flags.items() if value is not False}


def check_flags(flags: Flags) -> None:
    """Raise for an sbatch flag set to `true` that needs a value or would hide the job's id."""
    usage = requeue.call("sbatch", "--help").stdout
    for name in (name for name, value in flags.items() if value is True):
        if f"--{name}=" in usage:  # sbatch would take the script's next option for its value.
            raise InputError(f"launcher.sbatch.{name} takes a value, not true. See `man sbatch`.")
        if name in _WITHOUT_JOB_ID:
            raise InputError(f"launcher.sbatch.{name} hides the job's id from ablate. Remove it.")


def asks_for_gpus(flags: Flags) -> bool:
    counts = [value for name, value in flags.items() if re.fullmatch(r"gpus(-per-\w+)?", name)]
    for name in ("gres", "tres-per-task"):
        counts += re.findall(r"\b(?:gpu|mps|shard)\b[^,]*", str(flags.get(name, "")))
    is_any = any(not re.search(r"(^|[:=])0$", str(count)) for count in counts)
    return is_any or "exclusive" in flags  # A whole node comes with its GPUs.


def shell_defaults(options: Slurm) -> list[str]:
    """Return the SBATCH_* environment variables that sbatch may inherit from the shell."""
    given = {*flags_of(options), *options.sbatch}
    return [f"SBATCH_{name.upper()}" for name in _SHELL_DEFAULTS if name not in given]


def executor_for(
    study: str, folder: Path, options: Slurm, courier: Courier
) -> submitit.SlurmExecutor:
    flags = flags_of(options)
    # From Slurm 22.05 to 23.02, srun does not inherit it.
    step = [f"--{name}={flags[name]}" for name in ("cpus-per-task",) if name in flags]
    if options.nodes > 1:  # Our task is on the first node, and starts each run on the others.
        step += ["--nodes=1", "--ntasks=1", "--relative=0"]
    executor = submitit.SlurmExecutor(folder)
    executor.update_parameters(
        job_name=flags.pop("job-name", "ablate-" + re.sub(r"[^\w-]", "_", study, flags=re.ASCII)),
        time=options.minutes,
        wckey=None,
        array_parallelism=options.array_width,
        additional_parameters=flags,
        srun_args=step,
        setup=[
            *courier.shell_lines(options.setup),
            "set +e",
        ],  # The last line must run even if the task fails.
        teardown=[f"{shlex.quote(sys.executable)} -P -m ablate.launch.requeue $?"],
    )
    return executor
