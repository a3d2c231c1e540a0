"""Importing what a run needs, once, in the process that runs are forked from."""

import sys
from importlib import import_module

from ablate.config.components import BUILTINS
from ablate.config.run import GROUPS, RunConfig, targets_in
from ablate.errors import InputError
from ablate.runs.recorder import versions
from ablate.runs.spec import RunSpec
from ablate.training import fused
from ablate.training.devices import expect_device
from ablate.training.streams import importing_task, seed_globals
from ablate.training.targets import locate


def require_planned_code(job: RunSpec) -> None:
    """Refuse a job whose modules, as this process knows them, are not those that were planned."""
    if changed := job.code.differences(job.fingerprint, job.code.of_run(job.loop)):
        raise InputError(f"{', '.join(changed)} changed after this began. Start it again.")


def targets_of(job: RunSpec, *, with_probes: bool) -> list[str]:
    """Return the job's targets in the order of their import, the task's first."""
    targets = job.loop.targets("task", *GROUPS)
    for call in job.probes.values() if with_probes else ():
        targets += [call.target, *targets_in(call.options)]
    return list(dict.fromkeys(targets))


def import_code(job: RunSpec, *, with_probes: bool) -> None:
    """Import the job's modules. What they draw as they load is the same for every seed."""
    sys.path.insert(0, str(job.code.folder))
    expect_device(job.loop.device, will_fork=True)
    with importing_task():
        for target in job.loop.targets("task"):
            locate(target)
    seed_globals("import")
    for target in targets_of(job, with_probes=with_probes):
        locate(target)


def preloaded_for(config: RunConfig) -> tuple[object, ...]:
    """Return all that `preload` depends on."""
    return config.model["_target_"], config.backend, config.device, _uses_dynamo(config)


def preload(config: RunConfig) -> None:
    """Load the libraries and compiled code that each run would otherwise load for itself."""
    if _uses_dynamo(config):
        import_module("torch._dynamo")
    if config.device == "cpu":
        model = locate(config.model["_target_"])
        # Only a built-in's: a user's model may have a method of that name for its own ends.
        for ancestor in getattr(model, "__mro__", ()):
            if ancestor.__module__.startswith("ablate.") and "preload" in vars(ancestor):
                ancestor.preload(config.backend)
    versions(config)


def _uses_dynamo(config: RunConfig) -> bool:
    """torch's own optimisers import it too, which takes a second."""
    target = config.optimizer["_target_"]
    options = {key: value for key, value in config.options("optimizer").items() if key != "groups"}
    is_fused = target in BUILTINS and fused.takes(locate(target), options)
    return config.compile or config.device != "cpu" or not is_fused
