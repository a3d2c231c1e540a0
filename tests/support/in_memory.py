"""A `TrainedRun` in memory, for models whose weights are set by hand or left at random."""

from functools import partial

import torch
from torch import nn

from ablate.probes import UntrainedRun
from ablate.training.tasks import Network


class InMemory(UntrainedRun):
    """Its "trained" weights are a second random draw, in the network that real runs have."""

    def __init__(self, model, task, *, metric="bit_error", model_options=None, **task_options):
        super().__init__(model, partial(task, **task_options), metric, **model_options or {})

    def network(self, *, trained=True, **options):
        task = self.task()
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(int(trained))
            encoder = task.make_encoder() if hasattr(task, "make_encoder") else nn.Identity()
            model = self._model(task.input_size, task.output_size, **options)
        return Network(encoder, model).eval()
