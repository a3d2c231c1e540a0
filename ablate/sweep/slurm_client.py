"""Calling Slurm's commands, free of the variables that would change what they do."""

import os
import subprocess
from collections.abc import Collection, Iterator
from contextlib import contextmanager

from submitit.helpers import clean_env

from ablate.errors import InputError

_CLUSTER = ("SLURM_CONF", "SLURM_CONF_SERVER", "SLURM_CLUSTERS", "SLURM_JWT")  # how to reach it
_LEFT_BY_SUBMITIT = ("SQUEUE_", "SCANCEL_", "SCONTROL_", "PMI_", "PMIX_")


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
