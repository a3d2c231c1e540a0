"""What the runner asks of a task and of a probe. None of it needs a base class.

A model is any callable that returns an `nn.Module`, which carries no sequence over from one batch
to the next. It is given the task's `input_size` and `output_size` if it takes them. It may also:

- accept `lengths=` in `forward`, and is then passed `Batch.lengths`, on the CPU;
- offer `trace(inputs) -> (outputs, {name: [batch, time, ...] tensor})` for inspection and probes;
- offer `page_sections(traced)`, which yields `ablate.panels.Section`s for the inspection page;
- offer `use_backend(requested) -> str`, called once the model is on its device. It is given the
  `backend` setting and returns the name of the implementation that will run.

A probe is a function `probe(subject, **options)` that yields `Measurement`s, or nothing where it
does not apply.
"""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple, Protocol

import torch
from torch import Tensor, nn


class Batch(NamedTuple):
    """Inputs for the model, and whatever the task needs to score its outputs.

    Args:
        inputs: [batch, time, features] for a sequence model.
        targets: what the task's `loss` and `metrics` compare the outputs with.
        mask: [batch, time], true on the steps that hold an answer.
        lengths: [batch], the steps before each sequence's padding.
        groups: [batch] or [batch, time], the task's own labels for parts of the data.

    Example:
        >>> import torch, ablate
        >>> batch = ablate.Batch(inputs=torch.zeros(2, 5, 3), targets=torch.tensor([0, 1]))
        >>> batch.to("cpu").targets
        tensor([0, 1])
    """

    inputs: Tensor
    targets: Tensor
    mask: Tensor | None = None
    lengths: Tensor | None = None
    groups: Tensor | None = None

    def to(self, device: torch.device | str) -> "Batch":
        """Return the batch on `device`. `lengths` stay on the CPU, where packing needs them."""
        fields = self._replace(lengths=None)
        moved: list[Any] = [None if field is None else field.to(device) for field in fields]
        return Batch(*moved)._replace(lengths=self.lengths)


class Task(Protocol):
    """What a task must offer: batches of data, a loss and metrics. It needs no base class.

    Its metric, direction and threshold are declared in its config. Two more methods are optional.
    `validation_batches`, shaped like `test_batches`, adds metrics prefixed with `val_` when it
    yields anything. `make_encoder() -> nn.Module` gives a module, such as an embedding, that is
    applied to the inputs and trained with the model.

    Attributes:
        input_size: features of each input that the model is given.
        output_size: outputs that the model must give.

    Example:
        >>> import torch
        >>> from ablate.tasks.delayed_cue import DelayedCue
        >>> task = DelayedCue(bits=4, lag=20)
        >>> task.input_size, task.train_batch(8, torch.Generator()).inputs.shape
        (6, torch.Size([8, 22, 6]))
    """

    input_size: int
    output_size: int

    def train_batch(self, batch_size: int, generator: torch.Generator) -> Batch:
        """Draw a batch, using no randomness but `generator`."""

    def test_batches(self, batch_size: int, generator: torch.Generator) -> Iterable[Batch]:
        """Yield the evaluation data. `generator` starts in the same state for every run."""

    def loss(self, outputs: Tensor, batch: Batch) -> Tensor:
        """Return the scalar to minimise: a mean over the batch's examples or tokens, or a sum."""

    def metrics(self, outputs: Tensor, batch: Batch) -> Mapping[str, tuple[float, float]]:
        """Return each metric as (sum, count); both are added up over batches, then divided.

        Metrics named `error/1`, `error/2` ... are parts, and `error` becomes their plain mean.
        Unless it is given here, the metric `loss` is `loss()` for each example of the whole
        split, or for each token if it is a mean over tokens.
        """


class Measurement(NamedTuple):
    """One number that a probe took.

    Args:
        name: what was measured.
        value: the number.
        x: its place on a curve. Measurements that share a name and differ in `x` form one.

    Example:
        >>> import ablate
        >>> ablate.Measurement("error", 0.25, x=16)
        Measurement(name='error', value=0.25, x=16)
    """

    name: str
    value: float
    x: float | None = None


class NetworkLike(Protocol):
    """A task's encoder and a model, called together on a batch."""

    encoder: nn.Module  # the identity if the task has none
    model: nn.Module

    def __call__(self, batch: Batch) -> Tensor:
        """Return the model's outputs."""

    def to(self, device: torch.device) -> "NetworkLike":
        """Move the network to `device`, and return it."""


class TrainedRun(Protocol):
    """A trained run, as a probe sees it. Networks come on the CPU, in evaluation mode.

    `ablate.load_run` opens one. `ablate.Subject` is another name for this class.

    Example:
        >>> from ablate import RNN, Measurement, probes
        >>> from ablate.tasks.copy import Copy
        >>> def weights(run):
        ...     yield Measurement("weights", run.network().model.output.weight.numel())
        >>> list(weights(probes.UntrainedRun(RNN, Copy)))
        [Measurement(name='weights', value=288, x=None)]
    """

    @property
    def config(self) -> Mapping[str, Any]:
        """The run's resolved settings: `model`, `task`, `optimizer`, `train`, `seed` ..."""

    @property
    def device(self) -> torch.device:
        """The device that `evaluate` uses: the run's own, or the CPU if this machine lacks it."""

    def task(self, **options: Any) -> Task:
        """Build the run's task. `options` override its configured settings, such as a length."""

    def network(self, *, trained: bool = True, **options: Any) -> NetworkLike:
        """Build the run's network, trained or as initialised. `options` override model settings."""

    def batches(self, task: Task) -> list[Batch]:
        """Return the test batches of `task`."""

    def evaluate(self, network: NetworkLike, task: Task) -> dict[str, float]:
        """Return the metrics of `network` on the test batches of `task`."""


Subject = TrainedRun
