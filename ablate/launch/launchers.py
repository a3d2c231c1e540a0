"""Choosing the launcher that a sweep's options ask for."""

from collections.abc import Sequence

from ablate.config.options import Dask, Options
from ablate.launch.dask.launcher import DaskLauncher
from ablate.launch.launcher import Launcher
from ablate.launch.local import local_launcher
from ablate.launch.placement import require_placeable
from ablate.launch.slurm import slurm_launcher
from ablate.runs.signals import StopRequest
from ablate.runs.spec import RunSpec


def open_launcher(options: Options, specs: Sequence[RunSpec], stop: StopRequest) -> Launcher:
    """Return the launcher for these runs, and say how it uses GPUs. It starts nothing yet."""
    specs = [stage for spec in specs for stage in spec.chain]
    require_placeable(options, specs)
    if isinstance(options.launcher, Dask):
        return DaskLauncher(options, specs, stop)
    if options.launcher:
        return slurm_launcher(options, specs, stop)
    return local_launcher(options, specs, stop)
