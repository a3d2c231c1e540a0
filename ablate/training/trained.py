"""A trained run as probes, inspection and users' own scripts see it."""

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch import nn

from ablate.config.goal import BestEvaluation, Goal
from ablate.config.run import RunConfig
from ablate.errors import InputError
from ablate.interfaces import Batch, Task
from ablate.runs.folder import BEST, LAST, RunFolder
from ablate.training import build
from ablate.training.attributes import Attributes
from ablate.training.checkpoint import SavedWeights, load_checkpoint, load_trained, with_frozen
from ablate.training.devices import Precision, moved_to
from ablate.training.tasks import Evaluator, Network, split_batches


class StoredRun:
    """Implements `ablate.TrainedRun` on weights that a run has kept."""

    def __init__(
        self,
        folder: RunFolder,
        config: RunConfig,
        in_code: Callable[[], AbstractContextManager[None]] = nullcontext,
    ) -> None:
        """`in_code` gives a context in which the run's own modules are imported."""
        self._folder, self._config, self._in_code = folder, config, in_code
        self._checkpoint = _kept_weights(folder, config)
        self._task: Task | None = None
        self.step = self._checkpoint["step"]

    @property
    def config(self) -> Mapping[str, Any]:
        return self._config.model_dump()

    @property
    def device(self) -> torch.device:
        try:
            return build.available_device(self._config.device)
        except InputError:
            return torch.device("cpu")

    def task(self, **options: Any) -> Task:
        with self._in_code():
            if options:
                return build.build_task(self._config, **options)
            if self._task is None:
                self._task = build.build_task(self._config)
            return self._task

    def network(self, *, trained: bool = True, **options: Any) -> Network:
        with self._in_code():
            network = build.build_network(self._config, self.task(), **options)
        if trained:
            network.load_weights(with_frozen(network, self._checkpoint))
            if "attributes" in self._checkpoint and not options:  # Other sizes would not fit.
                Attributes(network).restore(self._checkpoint["attributes"])
        build.choose_backend(network, self._config)
        return network.eval()

    def batches(self, task: Task) -> list[Batch]:
        return list(split_batches(task, "test", self._config.train.batch_size))

    def evaluate(self, network: Any, task: Task) -> dict[str, float]:
        assert isinstance(network, nn.Module)
        with moved_to(network, self.device) as device:
            train = self._config.train
            precision = Precision(train.precision, device.type)
            return Evaluator(task, train.batch_size, device, precision).split(network, "test")

    def scored_and_loaded(self, goal: Goal) -> tuple[int | None, int]:
        """Return the step or epoch at which the run is scored, and that of the loaded weights."""
        loaded = _curve_step(self._folder, self._config, self._checkpoint)
        return _scored_step(self._folder, goal), loaded


def _kept_weights(folder: RunFolder, config: RunConfig) -> SavedWeights:
    """Return the best weights if `config` asks for those or no others are left; else the last."""
    result = folder.read_result()
    has_last, has_best = ((folder / name).exists() for name in (LAST, BEST))
    if has_best and not has_last:
        return load_trained(folder / BEST)
    if result and result.keep == ["none"] and not has_last:
        raise InputError(
            f"{folder.run_id} kept no weights, since train.keep was none. Delete its folder, and "
            "train it without that."
        )
    last = load_checkpoint(folder / LAST)
    if not config.keeps_best() or "best" not in last:
        return last
    # Those that another `task.select` chose, or that a longer study found, are no use here.
    scored = _scored_step(folder, config.goal())
    is_scored = scored == _curve_step(folder, config, last["best"])
    return last["best"] if is_scored or config.train.keep == "best" else last


def _scored_step(folder: RunFolder, goal: Goal) -> int | None:
    stored = folder.read()
    end = stored.judge(goal).steps
    return BestEvaluation(goal, stored.until(end)).step if goal.select else end


def _curve_step(folder: RunFolder, config: RunConfig, weights: SavedWeights) -> int:
    """Return the step, or under `train.epochs` the epoch, in which `weights` were saved."""
    result = folder.read_result()
    per_epoch = result.steps_per_epoch if result and config.train.epochs else None
    return -(-weights["step"] // (per_epoch or 1))
