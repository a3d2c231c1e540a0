"""What the runner asks of a task and of a probe. None of it needs a base class.

A model is any callable that returns an `nn.Module`, which carries no sequence over from one batch
to the next. It is given the task's `input_size` and `output_size` if it takes them. It may also:

- accept `lengths=` in `forward`, and is then passed `Batch.lengths`, on the CPU;
- offer `trace(inputs) -> (outputs, {name: [batch, time, ...] tensor})` for inspection and probes;
- offer `page_sections(traced)`, which yields `ablate.panels.Section`s for the inspection page;
- offer `use_backend(requested) -> str`, called once the model is on its device. It is given the
  `backend` setting and returns the name of the implementation that will run.

A probe is a function `probe(subject, **options)` that yields `Measurement`s, or nothing where it
has no say.
"""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple, Protocol

import torch
from torch import Tensor, nn


class Batch(NamedTuple):
    """Inputs for the model, and whatever the task needs to score its outputs."""

    inputs: Tensor  # [batch, time, features] for sequence models
    targets: Tensor
    mask: Tensor | None = None  # [batch, time], true on the steps that hold an answer
    lengths: Tensor | None = None  # [batch], steps before the padding
    groups: Tensor | None = None  # [batch] or [batch, time], the task's own labels for parts

    def to(self, device: torch.device | str) -> "Batch":
        """Move all but `lengths`, which packed sequences need on the CPU."""
        fields = self._replace(lengths=None)
        moved: list[Any] = [None if field is None else field.to(device) for field in fields]
        return Batch(*moved)._replace(lengths=self.lengths)


class Task(Protocol):
    """Data and scoring. Its metric, direction and threshold are declared in its config.

    Two more methods are optional. `validation_batches`, shaped like `test_batches`, adds metrics
    prefixed with `val_` when it yields anything. `make_encoder() -> nn.Module` gives a module,
    such as an embedding, that is applied to the inputs and trained with the model.
    """

    input_size: int
    output_size: int

    def train_batch(self, batch_size: int, generator: torch.Generator) -> Batch:
        """Draw a batch, using no randomness but `generator`."""

    def test_batches(self, batch_size: int, generator: torch.Generator) -> Iterable[Batch]:
        """Yield the evaluation data. `generator` starts in the same state for every run."""

    def loss(self, outputs: Tensor, batch: Batch) -> Tensor:
        """Return the scalar to minimise: a mean over the batch's examples."""

    def metrics(self, outputs: Tensor, batch: Batch) -> Mapping[str, tuple[float, float]]:
        """Return each metric as (sum, count); both are added up over batches, then divided.

        Metrics named `error/1`, `error/2` ... are parts, and `error` becomes their plain mean.
        The metric `loss` is the mean of `loss()` with each batch weighted by its number of
        examples, `len(batch.inputs)`, unless it is given here.
        """


class Measurement(NamedTuple):
    """One number that a probe took. Those that share a name and differ in `x` form a curve."""

    name: str
    value: float
    x: float | None = None


class Network(Protocol):
    """A model behind its task's encoder."""

    encoder: nn.Module  # the identity if the task has none
    model: nn.Module

    def __call__(self, batch: Batch) -> Tensor:
        """Return the model's outputs."""

    def to(self, device: torch.device) -> "Network":
        """Move it, and return it."""


class TrainedRun(Protocol):
    """A trained run, as a probe sees it. Networks come on the CPU, in evaluation mode."""

    @property
    def config(self) -> Mapping[str, Any]:
        """The run's resolved settings: `model`, `task`, `optimizer`, `train`, `seed` ..."""

    @property
    def device(self) -> torch.device:
        """Where `evaluate` works: the run's device, or the CPU on a machine that lacks it."""

    def task(self, **options: Any) -> Task:
        """Build the run's task, with `options` in place of its own."""

    def network(self, *, trained: bool = True, **options: Any) -> Network:
        """Build the run's network, with its final or its initial weights."""

    def batches(self, task: Task) -> list[Batch]:
        """Return the test batches of `task`."""

    def evaluate(self, network: Network, task: Task) -> dict[str, float]:
        """Return the metrics of `network` on the test batches of `task`."""


Subject = TrainedRun  # its first public name
