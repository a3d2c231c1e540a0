"""Turning the `launcher.*` options into a job script."""

import re
import shlex
import sys
from pathlib import Path

import submitit

from ablate.config.options import Slurm
from ablate.errors import InputError
from ablate.launch.requeue import WARNING_SIGNAL, call

Flags = dict[str, str | int]  # by sbatch's names, with True for one that takes no value

# Sites have users set these as SBATCH_ACCOUNT and so on. No allocation sets them.
_SHELL_DEFAULTS = ("account", "partition", "qos", "reservation", "constraint")
# These two take a word for true and false.
_NO_AND_YES = {"kill-on-invalid-dep": ("no", "yes"), "wait-all-nodes": ("0", "1")}
_WITHOUT_JOB_ID = ("help", "parsable", "quiet", "test-only", "usage", "version")


def flags_of(options: Slurm) -> Flags:
    """Return the options for `sbatch`. Those in `launcher.sbatch` win."""
    ours = {
        "partition": options.partition,
        "account": options.account,
        "time": options.minutes,
        "mem": options.memory_gb and f"{round(options.memory_gb * 1024)}M",
        "cpus-per-task": options.cpus,
        "gres": options.gpus and f"gpu:{options.gpus}",
        # Slurm may signal up to a minute early, so a short job gets a short warning.
        "signal": f"{WARNING_SIGNAL.name.removeprefix('SIG')}@{min(90, options.minutes * 10)}",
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
    """Refuse `true` where it would spoil the script, or keep sbatch from naming the job."""
    usage = call("sbatch", "--help").stdout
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
    """Name the SBATCH_* variables that may stay. Any other would beat the script's options."""
    given = {*flags_of(options), *options.sbatch}
    return [f"SBATCH_{name.upper()}" for name in _SHELL_DEFAULTS if name not in given]


def executor_for(study: str, folder: Path, options: Slurm) -> submitit.SlurmExecutor:
    flags = flags_of(options)
    executor = submitit.SlurmExecutor(folder)
    executor.update_parameters(
        job_name=flags.pop("job-name", "ablate-" + re.sub(r"[^\w-]", "_", study, flags=re.ASCII)),
        time=options.minutes,
        wckey=None,
        array_parallelism=options.array_width,
        additional_parameters=flags,
        setup=[*options.setup, "set +e"],  # The last line must run even if the task fails.
        teardown=[f"{shlex.quote(sys.executable)} -P -m ablate.launch.requeue $?"],
    )
    return executor
