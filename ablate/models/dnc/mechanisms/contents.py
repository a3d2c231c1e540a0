"""What becomes of the content of a DNC's cells. A trace here is of one example, time first."""

from collections.abc import Mapping

import torch
from torch import Tensor
from torch.linalg import vector_norm

from ablate.models.dnc.mechanisms.freeing import USED, usage_as_read

_TINY = 1e-20


def fullness(trace: Mapping[str, Tensor]) -> Tensor:
    """[time, cells]: each cell's norm over that of the median cell in use, up to 1."""
    norms: Tensor = vector_norm(trace["memory"], dim=-1)
    in_use = norms[trace["usage"] >= USED]
    typical = in_use.median() if len(in_use) else norms.max()
    return (norms / typical.clamp(min=_TINY)).clamp(max=1)


def share_kept(trace: Mapping[str, Tensor]) -> Tensor:
    """[time, cells]: how much of its norm a cell's old content keeps at each step."""
    memory = trace["memory"]  # [time, cells, word]
    before = vector_norm(memory.roll(1, 0), dim=-1).clamp(min=_TINY)
    kept: Tensor = vector_norm(memory - _added(trace), dim=-1) / before
    return kept.clamp(max=1)


def freeing_moments(trace: Mapping[str, Tensor]) -> Tensor:
    """[time, cells]: true where the free gates take most of the usage of a cell in use."""
    was_in_use = (usage_as_read(trace) >= USED).roll(1, 0)
    was_in_use[0] = False
    return was_in_use & (trace["retention"] < 0.5)


def read_sources(trace: Mapping[str, Tensor]) -> Tensor:
    """[time, time]: the share of what the heads read that each step's write supplied.

    A write counts by its norm, and fades as the content of its cell is erased or de-allocated.
    """
    kept, added = share_kept(trace), vector_norm(_added(trace), dim=-1)
    held = torch.zeros_like(kept)  # [step of the write, cells]
    sources = []
    for step, weights in enumerate(trace["read_weights"].sum(1)):
        held *= kept[step]
        held[step] = added[step]
        sources.append(held @ weights)
    stacked = torch.stack(sources)
    return stacked / stacked.sum(1, keepdim=True).clamp(min=_TINY)


def _added(trace: Mapping[str, Tensor]) -> Tensor:
    return trace["write_weights"][..., None] * trace["write_vector"][:, None]
