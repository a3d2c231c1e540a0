"""Importing the libraries and user code of runs once, in the process they are forked from."""

import sys
from contextlib import AbstractContextManager
from importlib import import_module

import torch

from ablate.config.components import BUILTINS
from ablate.config.run import GROUPS, RunConfig, targets_in
from ablate.runs.identity import data_files
from ablate.runs.recorder import versions
from ablate.runs.spec import RunSpec
from ablate.training import fused, loop, preflight  # noqa: F401 - A fork then has them loaded.
from ablate.training.devices import expect_device
from ablate.training.streams import importing_task, seed_globals
from ablate.training.targets import locate
from ablate.training.tracking import watch_of
from ablate.training.variants import reseeded


def load_libraries() -> None:
    """Load the fused optimisers, and limit torch to one thread so that forking is safe."""
    fused.preload()
    torch.set_num_threads(1)  # A pool of OpenMP's threads would not survive a fork.


class CodeLoader:
    """Imports the modules of a run's model, task, optimiser, schedule and, optionally, probes."""

    def __init__(self, spec: RunSpec, config: RunConfig, *, with_probes: bool) -> None:
        self._spec, self._config = spec, config
        targets = config.targets("task", *GROUPS)  # in the order of their import
        for call in spec.probes.values() if with_probes else ():
            targets += [call.target, *targets_in(call.options)]
        self._targets = list(dict.fromkeys(targets))

    @property
    def key(self) -> tuple[object, ...]:
        config = self._config
        own = (t for t in self._targets if t not in BUILTINS and not t.startswith("ablate."))
        modules = tuple(dict.fromkeys(each.rpartition(".")[0] for each in own))
        of_task = tuple(each.rpartition(".")[0] in modules for each in config.targets("task"))
        preloaded = config.model["_target_"], config.backend, config.device, self._uses_dynamo()
        moved_by = config.seed if config.reseed else None
        return self._spec.code_dir, modules, of_task, preloaded, moved_by

    def data_stamps(self) -> dict[str, str]:
        return {data.key: data.stamp() for data in data_files(self._config)}

    def watching(self) -> AbstractContextManager[object]:
        return watch_of(self._spec)

    def modules(self) -> set[str]:
        return {*self._spec.fingerprint, *watch_of(self._spec).modules}

    def import_code(self) -> None:
        """Import the run's modules, with import-time randomness independent of the run's seed."""
        self._spec.code.require_unchanged(self._spec.fingerprint, self._config)
        sys.path.insert(0, str(self._spec.code_dir))
        if self._spec.origin:
            mirror = watch_of(self._spec).mirror
            mirror.redirect_imports([mirror.root])
        expect_device(self._config.device, will_fork=True)
        with reseeded(self._config, "import"):
            with importing_task():
                for target in self._config.targets("task"):
                    locate(target)
            seed_globals("import")
            for target in self._targets:
                locate(target)

    def preload(self) -> None:
        config = self._config
        if self._uses_dynamo():
            import_module("torch._dynamo")
        if config.device == "cpu":
            model = locate(config.model["_target_"])
            # Only a built-in's: a user's model may have a method of that name for its own ends.
            for ancestor in getattr(model, "__mro__", ()):
                if ancestor.__module__.startswith("ablate.") and "preload" in vars(ancestor):
                    ancestor.preload(config.backend)
        versions(config)

    def _uses_dynamo(self) -> bool:
        """Whether the run will need `torch._dynamo`, which takes about a second to import."""
        config = self._config
        target = config.optimizer["_target_"]
        options = {k: value for k, value in config.options("optimizer").items() if k != "groups"}
        is_fused = target in BUILTINS and fused.takes(locate(target), options)
        return config.compile or config.device != "cpu" or not is_fused
