"""The last command of a job script: requeues a job that Slurm stopped, and no other.

It runs outside the job's task, so it also serves a task that was stopped while it was starting.
"""

import os
import signal
import subprocess
import sys
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path

from submitit.helpers import clean_env

from ablate.errors import InputError
from ablate.runs.files import read_tail

WARNING_SIGNAL = signal.SIGUSR2  # comes ahead of the time limit
_MAX_REQUEUES = 1000
_NOT_REQUEUED = "Not requeued: "
_TAIL_BYTES = 4096
_CLUSTER = ("SLURM_CONF", "SLURM_CONF_SERVER", "SLURM_CLUSTERS", "SLURM_JWT")  # how to reach it
_LEFT_BY_SUBMITIT = ("SQUEUE_", "SCANCEL_", "SCONTROL_", "PMI_", "PMIX_")


def requeue_if_stopped(job: str, exit_code: int) -> None:
    if exit_code == 128 + WARNING_SIGNAL:
        event, remedy = "reached its time limit", ", or raise launcher.minutes"
    elif exit_code and _is_preempted(job):
        # During a partition's GraceTime, Slurm takes any exit for the job's own end.
        event, remedy = "was pre-empted", ""
    else:
        return
    if int(os.environ.get("SLURM_RESTART_COUNT", 0)) < _MAX_REQUEUES:
        # With `Incomplete`, a job that has been cancelled meanwhile stays cancelled.
        answer = call("scontrol", "requeue", "Incomplete", job)
        if not answer.returncode:
            return
        print(answer.stderr.strip(), file=sys.stderr)
    print(
        f"{_NOT_REQUEUED}its Slurm job {event} and may not be requeued. "
        f"Run the same sweep to resume{remedy}",
        file=sys.stderr,
    )


def why_not_requeued(log: Path) -> str:
    """Return what a job said in `log` when it could not be requeued, or nothing."""
    return read_tail(log, _TAIL_BYTES).partition(_NOT_REQUEUED)[2].partition("\n")[0]


def _is_preempted(job: str) -> bool:
    return squeue(f"--jobs={job}", "--Format=PreemptTime") not in ([], ["N/A"], ["None"])


def _this_job() -> str:
    """Return the current Slurm job's id, as `<array id>_<task index>` inside a job array."""
    if array := os.environ.get("SLURM_ARRAY_JOB_ID"):
        return f"{array}_{os.environ['SLURM_ARRAY_TASK_ID']}"
    return os.environ["SLURM_JOB_ID"]


@contextmanager
def plain_environment(keep: Collection[str] = ()) -> Iterator[None]:
    """Hide the variables of a surrounding allocation from the commands that submitit starts."""
    kept = {name: os.environ[name] for name in (*_CLUSTER, *keep) if name in os.environ}
    with clean_env([name for name in os.environ if name.startswith(_LEFT_BY_SUBMITIT)]):
        os.environ.update(kept)
        yield


def call(*command: str) -> subprocess.CompletedProcess[str]:
    # Not `plain_environment`: the mirror's thread may be reading this process's variables.
    environment = {
        name: value
        for name, value in os.environ.items()
        if name in _CLUSTER or not name.startswith(("SLURM_", *_LEFT_BY_SUBMITIT))
    }
    return subprocess.run(command, env=environment, capture_output=True, text=True)


def squeue(*options: str) -> list[str]:
    """Return the words that `squeue` prints, for hidden partitions too."""
    answer = call("squeue", "--noheader", "--array", "--all", *options)
    if answer.returncode:
        raise InputError(f"squeue failed: {answer.stderr.strip()}. Try again when Slurm answers.")
    return answer.stdout.split()


def alive() -> set[str]:
    """Return this user's waiting and running jobs."""
    return set(squeue("--format=%i", f"--user={os.getuid()}"))


if __name__ == "__main__":
    try:
        requeue_if_stopped(_this_job(), int(sys.argv[1]))
    except InputError as error:
        print(error, file=sys.stderr)
    sys.exit(int(sys.argv[1]))
