"""Switch M: does the read mask change when the query does?"""

from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from ablate.interfaces import Measurement, TrainedRun
from ablate.models.tracing import Traced, has_phases, measurements, traces


def mask_shift(subject: TrainedRun, batches: int = 3) -> Iterator[Measurement]:
    """How far the read mask moves between two phases of queries, from 0 (not at all) to 1 (to
    other parts of the word), and as a yardstick, how far it moves within a phase."""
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
    """Each position's share of the comparison, [..., word]. The mask multiplies both the key and
    the cell, hence the square, and a cosine ignores its overall scale."""
    squares = masks.double().square()
    return squares / squares.sum(-1, keepdim=True)


def _phase_emphasis(passes: Sequence[Traced], phase: int) -> tuple[Tensor, Tensor]:
    """Return the emphasis [steps, heads, word] in a phase, and which steps are its later half."""
    steps, late = [], []
    for batch, _, trace in passes:
        assert batch.groups is not None
        inside = batch.groups == phase
        steps.append(emphasis(trace["read_masks"][inside]))
        late.append((2 * inside.cumsum(1) > inside.sum(1, keepdim=True))[inside])
    return torch.cat(steps), torch.cat(late)


def _distance(some_steps: Tensor, other_steps: Tensor) -> Tensor:
    """The total variation distance between two mean emphases, averaged over heads."""
    return (some_steps.mean(0) - other_steps.mean(0)).abs().sum(-1).mean() / 2
