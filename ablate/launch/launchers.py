"""Choosing the launcher that a sweep's options ask for."""

from collections.abc import Sequence

from ablate.config.options import VISIBLE, Options
from ablate.console import count, say
from ablate.errors import InputError
from ablate.launch.launcher import Launcher
from ablate.launch.local import LocalLauncher
from ablate.launch.placement import gpus_of_workers, require_placeable
from ablate.launch.slurm import SlurmLauncher
from ablate.runs.signals import StopRequest
from ablate.runs.spec import RunSpec


def open_launcher(options: Options, specs: Sequence[RunSpec], stop: StopRequest) -> Launcher:
    """Return the launcher for these runs, and say how it uses GPUs. It starts nothing yet."""
    specs = [stage for spec in specs for stage in spec.chain]
    require_placeable(options, specs)
    threads = max(spec.config.threads for spec in specs)
    sharing = count(options.runs_per_device, "worker")
    if options.launcher:
        if options.devices:
            say(f"Each job starts {sharing} on each GPU that Slurm gives it.")
        return SlurmLauncher(options.launcher, options.results, stop, by_gpu=bool(options.devices))
    if not options.devices:
        shares_a_gpu = any(spec.config.device != "cpu" for spec in specs)
        is_alone = shares_a_gpu and options.workers is None
        return LocalLauncher(1 if is_alone else options.worker_count(threads), threads, stop)

    gpus = gpus_of_workers(options.devices, options.runs_per_device)
    if options.workers not in (None, len(gpus)):
        raise InputError(
            f"devices= and runs_per_device={options.runs_per_device} make "
            f"{count(len(gpus), 'worker')}, not {options.workers}. Remove workers=."
        )
    distinct = list(dict.fromkeys(gpus))
    where = f"each of {len(distinct)} GPUs" if len(distinct) > 1 else "1 GPU"
    say(f"{sharing} on {where}, with {VISIBLE}={' or '.join(distinct)}.")
    return LocalLauncher(len(gpus), threads, stop, gpus=gpus)
