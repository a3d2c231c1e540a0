"""Switch D: do freed cells stop matching content lookups?"""

from collections.abc import Iterator, Mapping, Sequence

import torch
from torch import Tensor

from ablate.interfaces import Measurement, TrainedRun
from ablate.models.dnc.equations import EPSILON, usage_after_write
from ablate.models.dnc.mechanisms.links import MODES
from ablate.models.tracing import Traced, measurements, traces

USED = 0.5  # a cell has held something once its usage has reached this
FREED = 0.1  # and it is freed while its usage is back below this
_SMALLEST_RATIO = 1e-12  # keeps the logarithm of an empty cell finite
_USAGE = ("usage", "write_weights")


def freed_cell_lookups(subject: TrainedRun, batches: int = 3) -> Iterator[Measurement]:
    """The weight that the read heads' content lookups put on freed cells, beside the weight that
    a blind lookup would put there."""
    if passes := traces(subject, *_USAGE, "read_content", batches=batches):
        yield from measurements(lookups_on_freed(passes))


def freed_cell_size(subject: TrainedRun, batches: int = 3) -> Iterator[Measurement]:
    """The median of log10(|key| |cell| / epsilon). Only below 0 does a lookup ignore a cell."""
    if passes := traces(subject, *_USAGE, "read_keys", "memory", batches=batches):
        yield from measurements(sizes_beside_epsilon(passes))


def freed_cells(trace: Mapping[str, Tensor]) -> Tensor:
    """[batch, time, cells]: true where a cell has been used and is free again as the heads read."""
    usage = usage_as_read(trace)
    return (usage.cummax(1).values >= USED) & (usage < FREED)


def lookups_on_freed(passes: Sequence[Traced]) -> dict[str, Tensor]:
    """Average over steps with a freed cell, each lookup counting as much as its head uses it."""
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
    """[batch, time, cells, heads]: log10 of the lookup's product of norms over its epsilon."""
    keys = trace["read_keys"]  # [batch, time, heads, word]
    masks = trace.get("read_masks", torch.ones_like(keys))
    stored = trace.get("stored_masks", keys.new_ones(1, keys.shape[-1]))  # [..., cells, word]
    cell_norms = ((trace["memory"] * stored).square() @ masks.square().mT).sqrt()
    key_norms = (stored.square() @ (keys * masks).square().mT).sqrt()
    product = cell_norms * key_norms
    return (product / EPSILON).clamp(min=_SMALLEST_RATIO).log10()


def _content_mode(trace: Mapping[str, Tensor]) -> Tensor:
    """[batch, time, heads]: how much each head goes by content. Without links, it has no choice."""
    if "read_modes" not in trace:
        return torch.ones_like(trace["read_content"][..., 0])
    return trace["read_modes"][..., MODES.index("content")]


def usage_as_read(trace: Mapping[str, Tensor]) -> Tensor:
    # The model's usage lags one write behind the memory that the heads read.
    return usage_after_write(trace["usage"], trace["write_weights"])
