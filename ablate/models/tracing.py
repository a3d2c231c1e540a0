"""Run test batches through a model and record its internal values, for probes and plots."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from ablate.errors import InputError
from ablate.interfaces import Batch, Measurement, NetworkLike, TrainedRun


class Traced(NamedTuple):
    """A model's outputs and internal values on one batch without padding.

    Args:
        batch: the batch.
        outputs: the model's outputs.
        trace: its internal values by name, each [batch, time, ...]. Empty if it offers none.

    Example:
        >>> import torch
        >>> from ablate import Batch, probes
        >>> steps = torch.tensor([[0.0, 1.0, 2.0]])
        >>> batch = Batch(steps, steps, mask=steps > 0)
        >>> probes.Traced(batch, steps, {"gate": steps / 2}).at_answers("gate")
        tensor([0.5000, 1.0000])
    """

    batch: Batch
    outputs: Tensor
    trace: Mapping[str, Tensor]

    def at_answers(self, name: str) -> Tensor:
        """Return [steps, ...]: `trace[name]` at the steps in `batch.mask`, or all if it is None."""
        values = self.trace[name]
        return values.flatten(0, 1) if self.batch.mask is None else values[self.batch.mask]


def traces(subject: TrainedRun, *needed: str, batches: int = 3) -> list[Traced]:
    """Run a few evenly spaced test batches through a run's model, and return their traces.

    Args:
        subject: the run to measure.
        needed: names that the trace must have. If it lacks one, the list is empty.
        batches: how many test batches to use.

    Example:
        >>> from ablate import DNC, probes
        >>> from ablate.tasks.copy import Copy
        >>> run = probes.UntrainedRun(DNC, Copy)
        >>> probes.traces(run, "usage", batches=1)[0].trace["usage"].shape
        torch.Size([4, 18, 16])
    """
    network = subject.network()
    if not hasattr(network.model, "trace"):
        return []
    passes = []
    for batch in evenly_spaced(subject.batches(subject.task()), batches):
        passes.append(run_traced(network, without_padding(batch)))
        if not passes[0].trace.keys() >= set(needed):
            return []
    return passes


@torch.no_grad()
def run_traced(network: NetworkLike, batch: Batch) -> Traced:
    """Run a batch through the network, and return its outputs with the model's trace, if any."""
    trace = getattr(network.model, "trace", None)
    if trace is None:
        return Traced(batch, network(batch), {})
    return Traced(batch, *trace(network.encoder(batch.inputs)))


def evenly_spaced(batches: Sequence[Batch], count: int) -> list[Batch]:
    """Pick `count` evenly spaced batches, avoiding the shortest and the longest."""
    if count < 1:
        raise InputError(f"A probe's option `batches` must be at least 1, not {count}.")
    if count >= len(batches):
        return list(batches)
    return [batches[(i + 1) * len(batches) // (count + 1)] for i in range(count)]


def select(batch: Batch, rows: Tensor | list[int]) -> Batch:
    """Return some rows of a batch, cut to the longest of them."""
    fields = [None if field is None else field[rows] for field in batch]
    if batch.lengths is None:
        return Batch._make(fields)
    padded, steps = batch.inputs.shape[1], int(batch.lengths[rows].max())
    return Batch._make(
        field[:, :steps] if field is not None and field.shape[1:2] == (padded,) else field
        for field in fields
    )


def without_padding(batch: Batch) -> Batch:
    """Keep the sequences of the batch's commonest length, since `trace` takes no lengths."""
    if batch.lengths is None:
        return batch
    return select(batch, batch.lengths == batch.lengths.mode().values)


def has_phases(batch: Batch) -> bool:
    """Whether `batch.groups` marks the steps of two rounds of queries, as 1 and 2."""
    groups = batch.groups
    return groups is not None and groups.ndim == 2 and {1, 2} <= set(groups.unique().tolist())


def pooled(passes: Iterable[Traced], name: str) -> Tensor:
    """Return the traced value `name` at the answer steps of all `passes`, as [steps, ...]."""
    return torch.cat([traced.at_answers(name) for traced in passes])


def measurements(values: Mapping[str, Tensor]) -> Iterator[Measurement]:
    """Yield a `Measurement` for each named scalar, skipping NaN and infinite ones."""
    return (Measurement(name, float(value)) for name, value in values.items() if value.isfinite())
