"""A `TrainedRun` in memory, for models whose weights are set by hand or left at random."""

import inspect

import torch
from torch import nn

from ablate.training.network import Network


def defaults(factory):
    parameters = inspect.signature(factory).parameters.values()
    return {p.name: p.default for p in parameters if p.default is not p.empty}


class InMemory:
    """Its "trained" weights are a second random draw."""

    def __init__(self, model, task, *, metric="bit_error", model_options=None, **task_options):
        self._model, self._task = model, task
        self._model_options = defaults(model) | (model_options or {})
        self._task_options = defaults(task) | task_options
        task_config = self._task_options | {"metric": metric}
        self.config = {"model": self._model_options, "task": task_config, "seed": 0}

    def task(self, **options):
        return self._task(**self._task_options | options)

    def network(self, *, trained=True, **options):
        task = self.task()
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(int(trained))
            encoder = task.make_encoder() if hasattr(task, "make_encoder") else nn.Identity()
            model = self._model(task.input_size, task.output_size, **self._model_options | options)
        return Network(encoder, model).eval()

    def batches(self, task):
        return list(task.test_batches(4, torch.Generator().manual_seed(0)))

    @torch.no_grad()
    def evaluate(self, network, task):
        metric = self.config["task"]["metric"]
        scores = [task.metrics(network(batch), batch)[metric] for batch in self.batches(task)]
        total, count = map(sum, zip(*scores, strict=True))
        return {metric: total / count}
