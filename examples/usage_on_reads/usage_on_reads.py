"""Switch U for the read heads alone, and a probe of whether a run allocates and frees."""

from collections.abc import Iterator

import torch

from ablate import Measurement, TrainedRun
from ablate.models.dnc import DNC, Fields, State
from ablate.probes import traces


class UsageOnReadsDNC(DNC):
    def address(self, state: State, fields: Fields) -> State:
        """With every cell in full use, the write head's lookup is the plain one."""
        all_in_use = state._replace(usage=torch.ones_like(state.usage))
        return super().address(all_in_use, fields)._replace(usage=state.usage)


def gates(run: TrainedRun) -> Iterator[Measurement]:
    """The mean allocation gate while a problem is shown, and free gate while it is answered."""
    allocating, freeing = [], []
    for batch, _, trace in traces(run):
        assert batch.mask is not None
        allocating.append(trace["allocation_gate"][~batch.mask])
        freeing.append(trace["free_gates"][batch.mask])
    yield Measurement("allocation gate", torch.cat(allocating).mean().item())
    yield Measurement("free gate", torch.cat(freeing).mean().item())
