"""Probes of a trained DNC's memory: its lookup masks, temporal links and freeing of cells."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from ablate.interfaces import Measurement, TrainedRun
from ablate.models.dnc.equations import EPSILON, usage_after_write
from ablate.models.dnc.state import State
from ablate.models.tracing import Traced, has_phases, measurements, pooled, traces

MODES = ("backward", "content", "forward")  # in the order of `read_modes`
USED = 0.5  # a cell has held something once its usage has reached this
FREED = 0.1  # and it is freed while its usage is back below this
_SMALLEST_RATIO = 1e-12  # keeps the logarithm of an empty cell finite
_USAGE = ("usage", "write_weights")


def mask_shift(subject: TrainedRun, batches: int = 3) -> Iterator[Measurement]:
    """Measure how much the DNC's read mask differs between a task's two rounds of queries.

    The baseline is the difference between the halves of one round (phase). A distance is 0 for
    the same mask, and 1 for masks on different parts of the word.

    Args:
        subject: the run to measure.
        batches: how many test batches to use.

    Example:
        >>> from ablate import DNC, probes
        >>> from ablate.tasks.key_value_two_way import KeyValueTwoWay
        >>> run = probes.UntrainedRun(DNC, KeyValueTwoWay, masking=True)
        >>> {each.name: round(each.value, 1) for each in probes.mask_shift(run)}
        {'between phases': 0.0, 'within a phase': 0.0}
    """
    passes = traces(subject, "read_masks", batches=batches)
    if passes and has_phases(passes[0].batch):
        yield from measurements(mask_distances(passes))


def mask_distances(passes: Sequence[Traced]) -> dict[str, Tensor]:
    first, second = (_phase_emphasis(passes, phase) for phase in (1, 2))
    within = [_distance(steps[~late], steps[late]) for steps, late in (first, second)]
    return {
        "between phases": _distance(first[0], second[0]),
        "within a phase": torch.stack(within).mean(),
    }


def emphasis(masks: Tensor) -> Tensor:
    """Return the share [..., word] that each word position has in a masked cosine lookup.

    It is the squared mask, normalised, since the mask multiplies both the key and the cell.
    """
    squares = masks.double().square()
    return squares / squares.sum(-1, keepdim=True)


def _phase_emphasis(passes: Sequence[Traced], phase: int) -> tuple[Tensor, Tensor]:
    """Return the normalised squared read masks [steps, heads, word] of query round `phase`.

    Also returns a boolean [steps] that marks the second half of the round.
    """
    steps, late = [], []
    for batch, _, trace in passes:
        assert batch.groups is not None
        inside = batch.groups == phase
        steps.append(emphasis(trace["read_masks"][inside]))
        late.append((2 * inside.cumsum(1) > inside.sum(1, keepdim=True))[inside])
    return torch.cat(steps), torch.cat(late)


def _distance(some_steps: Tensor, other_steps: Tensor) -> Tensor:
    """Return the total variation distance between the mean read masks of two sets of steps.

    Each is [steps, heads, word], squared and normalised to sum to 1. Heads are averaged.
    """
    return (some_steps.mean(0) - other_steps.mean(0)).abs().sum(-1).mean() / 2


def link_entropy(subject: TrainedRun, batches: int = 3) -> Iterator[Measurement]:
    """Measure the mean entropy, in bits, of the link distributions during answers.

    Args:
        subject: the run to measure.
        batches: how many test batches to use.

    Example:
        >>> from ablate import DNC, probes
        >>> from ablate.tasks.copy import Copy
        >>> run = probes.UntrainedRun(DNC, Copy)
        >>> {each.name: round(each.value, 1) for each in probes.link_entropy(run)}
        {'forward': 4.0, 'backward': 4.0}
    """
    names = {"forward": "forward_weights", "backward": "backward_weights"}
    if passes := traces(subject, *names.values(), batches=batches):
        yield from measurements(
            {way: entropy_in_bits(pooled(passes, name)).mean() for way, name in names.items()}
        )


def read_modes(subject: TrainedRun, batches: int = 3) -> Iterator[Measurement]:
    """Measure how much the heads read backwards, by content and forwards during answers.

    Args:
        subject: the run to measure.
        batches: how many test batches to use.

    Example:
        >>> from ablate import DNC, probes
        >>> from ablate.tasks.copy import Copy
        >>> run = probes.UntrainedRun(DNC, Copy)
        >>> {each.name: round(each.value, 1) for each in probes.read_modes(run)}
        {'backward': 0.3, 'content': 0.2, 'forward': 0.4}
    """
    if passes := traces(subject, "read_modes", batches=batches):
        shares = pooled(passes, "read_modes").mean((0, 1))
        yield from measurements(dict(zip(MODES, shares, strict=True)))


def entropy_in_bits(weights: Tensor) -> Tensor:
    """Return the entropy [...] of link weights [..., cells].

    They may sum to less than 1, so epsilon is added and they are normalised. All-zero weights
    therefore count as uniform.
    """
    shifted = weights.double().clamp(min=0) + EPSILON
    nats: Tensor = torch.special.entr(shifted / shifted.sum(-1, keepdim=True)).sum(-1)
    return nats / math.log(2)


def freed_cell_lookups(subject: TrainedRun, batches: int = 3) -> Iterator[Measurement]:
    """Measure the weight that content reads put on freed memory cells, against a uniform baseline.

    Args:
        subject: the run to measure.
        batches: how many test batches to use.

    Example:
        >>> from ablate import DNC, probes
        >>> from ablate.tasks.copy import Copy
        >>> run = probes.UntrainedRun(DNC, Copy)
        >>> list(probes.freed_cell_lookups(run))  # it has yet to learn to free a cell
        []
    """
    if passes := traces(subject, *_USAGE, "read_content", batches=batches):
        yield from measurements(lookups_on_freed(passes))


def freed_cell_size(subject: TrainedRun, batches: int = 3) -> Iterator[Measurement]:
    """Measure whether freed memory cells are small enough for content lookups to ignore them.

    It gives the median log10(|key| |cell| / epsilon), for freed cells and for those in use. Only
    below 0, where the cosine's epsilon dominates its denominator, is a cell ignored.

    Args:
        subject: the run to measure.
        batches: how many test batches to use.

    Example:
        >>> from ablate import DNC, probes
        >>> from ablate.tasks.copy import Copy
        >>> run = probes.UntrainedRun(DNC, Copy)
        >>> {each.name: round(each.value) for each in probes.freed_cell_size(run)}
        {'cells in use': 6}
    """
    if passes := traces(subject, *_USAGE, "read_keys", "memory", batches=batches):
        yield from measurements(sizes_beside_epsilon(passes))


def freed_cells(trace: Mapping[str, Tensor]) -> Tensor:
    """Return [batch, time, cells]: true where a cell has been used and is free again when read."""
    usage = usage_as_read(trace)
    return (usage.cummax(1).values >= USED) & (usage < FREED)


def lookups_on_freed(passes: Sequence[Traced]) -> dict[str, Tensor]:
    """Return the mean weight that content reads put on freed cells, and a uniform baseline.

    Only steps with a freed cell count, each head weighted by how much it reads by content.
    """
    totals = torch.zeros(3, dtype=torch.float64)
    for _, _, trace in passes:
        freed = freed_cells(trace)[:, :, None]  # [batch, time, 1, cells]
        reliance = _content_mode(trace) * freed.any(-1)
        landed, blind = (trace["read_content"] * freed).sum(-1), freed.float().mean(-1)
        totals += torch.stack([(reliance * x).sum() for x in (landed, blind, 1)])
    landed, blind = totals[:2] / totals[2]
    return {"on freed cells": landed, "if blind": blind}


def sizes_beside_epsilon(passes: Sequence[Traced]) -> dict[str, Tensor]:
    freed, in_use = [], []
    for _, _, trace in passes:
        size = log_size_beside_epsilon(trace)
        freed.append(size[freed_cells(trace)].flatten())
        in_use.append(size[usage_as_read(trace) >= USED].flatten())
    return {"freed cells": torch.cat(freed).median(), "cells in use": torch.cat(in_use).median()}


def log_size_beside_epsilon(trace: Mapping[str, Tensor]) -> Tensor:
    """Return [batch, time, cells, heads]: log10(|key| |cell| / epsilon) of each read lookup.

    Below 0, the epsilon in the cosine's denominator dominates, so the lookup ignores the cell.
    """
    keys = trace["read_keys"]  # [batch, time, heads, word]
    masks = trace.get("read_masks", torch.ones_like(keys))
    stored = trace.get("stored_masks", keys.new_ones(1, keys.shape[-1]))  # [..., cells, word]
    cell_norms = ((trace["memory"] * stored).square() @ masks.square().mT).sqrt()
    key_norms = (stored.square() @ (keys * masks).square().mT).sqrt()
    product = cell_norms * key_norms
    return (product / EPSILON).clamp(min=_SMALLEST_RATIO).log10()


def _content_mode(trace: Mapping[str, Tensor]) -> Tensor:
    """Return [batch, time, heads]: how much each head reads by content; 1 without links."""
    if "read_modes" not in trace:
        return torch.ones_like(trace["read_content"][..., 0])
    return trace["read_modes"][..., MODES.index("content")]


def usage_as_read(trace: Mapping[str, Tensor]) -> Tensor:
    # The model's usage lags one write behind the memory that the heads read.
    return usage_after_write(trace["usage"], trace["write_weights"])


def freed_cell_match(
    subject: TrainedRun, batches: int = 3, strength: float = 10.0
) -> Iterator[Measurement]:
    """Measure whether a lookup still finds a cell once it is freed, and the usage that it retains.

    The cell that each sequence frees most is looked up by its own content, before and after.

    Args:
        subject: the run to measure.
        batches: how many test batches to use.
        strength: the key strength of that lookup.

    Example:
        >>> from ablate import DNC, probes
        >>> from ablate.tasks.copy import Copy
        >>> run = probes.UntrainedRun(DNC, Copy)
        >>> {each.name: round(each.value, 1) for each in probes.freed_cell_match(run)}
        {'still matches': 1.0, 'retention': 1.0}
    """
    model = subject.network().model
    has_stages = all(hasattr(model, name) for name in ("initial_state", "write", "lookup"))
    if has_stages and (passes := traces(subject, "usage", "retention", batches=batches)):
        found = torch.cat([_match(model, each.trace, strength) for each in passes])
        match, retention = found.nanquantile(0.5, dim=0)
        yield from measurements({"still matches": match, "retention": retention})


@torch.no_grad()
def _match(model: Any, trace: Mapping[str, Tensor], strength: float) -> Tensor:
    """Test whether each sequence's most freed memory cell is still found by its old content.

    Returns [batch, 2]: its lookup weight after freeing over that before, and the share of its usage
    that the free gates left.
    """
    used = usage_as_read(trace)  # [batch, time, cells]
    lost = used[:, :-1] - trace["usage"][:, 1:]
    step, cell = torch.unravel_index(lost.flatten(1).argmax(1), lost.shape[1:])
    rows = torch.arange(len(used))
    earlier, now = ({name: each[rows, t] for name, each in trace.items()} for t in (step, step + 1))

    blank = model.initial_state(used)  # so its write weights are zeros
    extra = {name: earlier[name] for name in blank.extra}
    before = blank._replace(memory=earlier["memory"], usage=used[rows, step], extra=extra)
    after = model.write(before._replace(usage=now["usage"], retention=now["retention"]), now)
    key = before.memory[rows, cell][:, None]  # [batch, 1, word]

    def weight(state: State) -> Tensor:
        strengths = key.new_full(key.shape[:2], strength)
        weights: Tensor = model.lookup(state, key, strengths, key.new_ones(()))
        return weights[rows, 0, cell]

    return torch.stack([weight(after) / weight(before), now["retention"][rows, cell]], 1)
