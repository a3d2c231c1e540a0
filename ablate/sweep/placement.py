"""How many workers a sweep has, and on which GPUs."""

from collections.abc import Sequence

from ablate.config.devices import VISIBLE, require_placeable
from ablate.config.options import Options
from ablate.console import count
from ablate.errors import InputError, naming
from ablate.signals import StopRequest
from ablate.study.grid import Cell
from ablate.workers.devices import gpus_of_workers
from ablate.workers.pool import Pool


def pool_for(options: Options, cells: Sequence[Cell], stop: StopRequest) -> Pool:
    """Under Slurm, the pool only checks the cells."""
    _refuse_contradictions(options, cells)
    threads = max(cell.job.config.threads for cell in cells)
    if options.launcher:
        return Pool(1, threads, stop)
    if options.devices:
        gpus = gpus_of_workers(options.devices, options.runs_per_device)
        if options.workers not in (None, len(gpus)):
            raise InputError(
                f"devices= and runs_per_device={options.runs_per_device} make "
                f"{count(len(gpus), 'worker')}, not {options.workers}. Remove workers=."
            )
        return Pool(len(gpus), threads, stop, gpus=gpus)
    shares_a_gpu = any(cell.job.config.device != "cpu" for cell in cells)
    is_alone = shares_a_gpu and options.workers is None
    return Pool(1 if is_alone else options.worker_count(threads), threads, stop)


def describe_placement(options: Options, pool: Pool) -> str:
    workers = count(options.runs_per_device, "worker")
    if options.launcher:
        return f"Each job starts {workers} on each GPU that Slurm gives it."
    gpus = list(dict.fromkeys(pool.gpus))
    where = f"each of {len(gpus)} GPUs" if len(gpus) > 1 else "1 GPU"
    return f"{workers} on {where}, with {VISIBLE}={' or '.join(gpus)}."


def _refuse_contradictions(options: Options, cells: Sequence[Cell]) -> None:
    if options.devices is None:
        if options.runs_per_device > 1:
            raise InputError("runs_per_device needs devices. Add devices=auto or devices=[0].")
        return
    if options.launcher and options.devices != "auto":
        raise InputError("Slurm chooses a job's GPUs. Give devices=auto, and launcher.gpus=N.")
    for cell in cells:
        with naming(cell.pair):
            require_placeable(cell.job.config)
