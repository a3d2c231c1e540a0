"""A run without training, on which to try a probe."""

import inspect
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import nn

from ablate.interfaces import Batch, NetworkLike, Task


class UntrainedRun:
    """A `TrainedRun` in memory whose weights are the initial ones, to try a probe at once.

    Args:
        model: builds the model from the task's `input_size` and `output_size`.
        task: builds the task. `functools.partial` sets its options.
        metric: the one of the task's metrics that `evaluate` returns.
        options: the model's options.

    Example:
        >>> from ablate import DNC, probes
        >>> from ablate.tasks.copy import Copy
        >>> probes.UntrainedRun(DNC, Copy, cells=8).network().model.cells
        8
    """

    device = torch.device("cpu")

    def __init__(
        self,
        model: Callable[..., nn.Module],
        task: Callable[..., Task],
        metric: str = "bit_error",
        **options: Any,
    ) -> None:
        self._model, self._task = partial(model, **options), task
        task_config = _defaults(task) | {"metric": metric}
        self.config: dict[str, Any] = {
            "model": _defaults(self._model),
            "task": task_config,
            "seed": 0,
        }

    def task(self, **options: Any) -> Task:
        return self._task(**options)

    def network(self, *, trained: bool = True, **options: Any) -> NetworkLike:
        task = self.task()
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(0)
            encoder = getattr(task, "make_encoder", nn.Identity)()
            return _Encoded(
                encoder, self._model(task.input_size, task.output_size, **options)
            ).eval()

    def batches(self, task: Task) -> list[Batch]:
        return list(task.test_batches(4, torch.Generator().manual_seed(0)))

    @torch.no_grad()
    def evaluate(self, network: NetworkLike, task: Task) -> dict[str, float]:
        metric = self.config["task"]["metric"]
        scores = [task.metrics(network(batch), batch)[metric] for batch in self.batches(task)]
        return {metric: sum(total for total, _ in scores) / sum(count for _, count in scores)}


class _Encoded(nn.Module):
    def __init__(self, encoder: nn.Module, model: nn.Module) -> None:
        super().__init__()
        self.encoder, self.model = encoder, model

    def forward(self, batch: Batch) -> Any:
        return self.model(self.encoder(batch.inputs))


def _defaults(factory: Callable[..., Any]) -> dict[str, Any]:
    parameters = inspect.signature(factory).parameters.values()
    return {each.name: each.default for each in parameters if each.default is not each.empty}
