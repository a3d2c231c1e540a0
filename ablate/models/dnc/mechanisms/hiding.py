"""Switches D and U: can a lookup still find a cell that has just been freed?"""

from collections.abc import Iterator, Mapping
from typing import Any

import torch
from torch import Tensor

from ablate.interfaces import Measurement, TrainedRun
from ablate.models.dnc.mechanisms.freeing import usage_as_read
from ablate.models.dnc.state import State
from ablate.models.tracing import measurements, traces


def freed_cell_match(
    subject: TrainedRun, batches: int = 3, strength: float = 10.0
) -> Iterator[Measurement]:
    """Look up the cell that each sequence frees most, by its own content, before and after.

    Every sequence has such a cell, however little a run has learnt to free.
    """
    model = subject.network().model
    has_stages = all(hasattr(model, name) for name in ("initial_state", "write", "lookup"))
    if has_stages and (passes := traces(subject, "usage", "retention", batches=batches)):
        found = torch.cat([_match(model, each.trace, strength) for each in passes])
        match, retention = found.nanquantile(0.5, dim=0)
        yield from measurements({"still matches": match, "retention": retention})


@torch.no_grad()
def _match(model: Any, trace: Mapping[str, Tensor], strength: float) -> Tensor:
    """[batch, 2]: the cell's weight after over its weight before, and its retention."""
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
