"""Generalisation to longer sequences than a run was trained on."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, cast

import torch

from ablate.errors import InputError
from ablate.interfaces import Batch, Measurement, Task, TrainedRun
from ablate.models.tracing import evenly_spaced


def generalisation(
    subject: TrainedRun,
    sizes: Sequence[str] | None = None,
    factors: Sequence[float] = (1, 1.5, 2, 3, 4),
    cell_factor: int = 4,
    batches: int = 3,
) -> Iterator[Measurement]:
    """Measure the task's metric on sequences longer than those of training, one size at a time.

    A size that the task refuses, such as more keys than its bits allow, is left out.

    Args:
        subject: the run to measure.
        sizes: the task's options to raise, each a pair `min_<size>` and `max_<size>`, or one option
            such as `lag`. By default, every pair.
        factors: the multiples to try of each size's largest value in training.
        cell_factor: a model with `cells` is also tried with this many times as many.
        batches: how many test batches to use at each size.

    Example:
        >>> from ablate import RNN, probes
        >>> from ablate.tasks.copy import Copy
        >>> run = probes.UntrainedRun(RNN, Copy)
        >>> [(each.name, each.x) for each in probes.generalisation(run, factors=[1, 2])]
        [('length', 14), ('length', 28)]
    """
    settings = subject.config["task"]
    sizes = _paired_sizes(settings) if sizes is None else sizes
    networks = {"": subject.network()}
    if cell_factor != 1 and (cells := subject.config["model"].get("cells")):
        networks[f", {cell_factor}x cells"] = subject.network(cells=cell_factor * cells)

    for size in sizes:
        options = [name for name in (size, f"min_{size}", f"max_{size}") if name in settings]
        if not options:
            continue
        for value in sorted({round(factor * settings[options[-1]]) for factor in factors}):
            try:
                task = subject.task(**dict.fromkeys(options, value))
            except InputError:
                continue
            for suffix, network in networks.items():
                metrics = subject.evaluate(network, cast(Task, _FewerTests(task, batches)))
                yield Measurement(f"{size}{suffix}", metrics[settings["metric"]], value)


def _paired_sizes(settings: Mapping[str, Any]) -> list[str]:
    sizes = [name.removeprefix("max_") for name in settings if name.startswith("max_")]
    return [size for size in sizes if isinstance(settings.get(f"min_{size}"), int)]


class _FewerTests:
    """A task with only some of its test batches: long sequences in a large memory are slow."""

    def __init__(self, task: Task, batches: int) -> None:
        self._task, self._batches = task, batches

    def __getattr__(self, name: str) -> Any:
        return getattr(self._task, name)

    def test_batches(self, batch_size: int, generator: torch.Generator) -> list[Batch]:
        return evenly_spaced(list(self._task.test_batches(batch_size, generator)), self._batches)
