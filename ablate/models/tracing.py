"""Run a few test batches through a model and keep its internals."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from ablate.errors import InputError
from ablate.interfaces import Batch, Measurement, Network, TrainedRun


class Traced(NamedTuple):
    """One pass over a batch without padding."""

    batch: Batch
    outputs: Tensor
    trace: Mapping[str, Tensor]  # each [batch, time, ...]; empty if the model offers none

    def at_answers(self, name: str) -> Tensor:
        """Return [steps, ...]: a traced value on every answer step, or on all if none is marked."""
        values = self.trace[name]
        return values.flatten(0, 1) if self.batch.mask is None else values[self.batch.mask]


def traces(subject: TrainedRun, *needed: str, batches: int = 3) -> list[Traced]:
    """Trace some test batches, evenly spaced. Return none unless the trace has all of `needed`."""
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
def run_traced(network: Network, batch: Batch) -> Traced:
    trace = getattr(network.model, "trace", None)
    if trace is None:
        return Traced(batch, network(batch), {})
    return Traced(batch, *trace(network.encoder(batch.inputs)))


def evenly_spaced(batches: Sequence[Batch], count: int) -> list[Batch]:
    """Pick `count` batches short of both ends: the shortest says little, the longest is slow."""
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
    """Whether the batch labels steps as phases 1 and 2 of a task's queries."""
    groups = batch.groups
    return groups is not None and groups.ndim == 2 and {1, 2} <= set(groups.unique().tolist())


def pooled(passes: Iterable[Traced], name: str) -> Tensor:
    """Return [steps, ...]: a traced value on the answer steps of all passes."""
    return torch.cat([traced.at_answers(name) for traced in passes])


def measurements(values: Mapping[str, Tensor]) -> Iterator[Measurement]:
    """Name each scalar, leaving out those that are undefined, such as a mean of nothing."""
    return (Measurement(name, float(value)) for name, value in values.items() if value.isfinite())
