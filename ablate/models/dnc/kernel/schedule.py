"""Which samples each step works on, and which slots of the tape it uses.

Samples go longest first, so those still running at any step are the first few, and padding takes
neither time nor a slot. Time is cut into segments. The products that do not depend on the previous
step are done once per segment, and the tape keeps the memory and the links only between segments.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ablate.models.simd.layers import Indices

SEGMENT = 8  # steps


class Schedule(NamedTuple):
    first_rows: Indices  # for each sample, its first row among the inputs' [batch * time]
    batches: Indices  # for each step, how many samples are running
    slots: Indices  # [t] is the first slot of the frame before step t; [0] is the zero state
    checkpoints: Indices  # [s] is the first slot of the store before segment s
    segment: int
    frame_slots: int
    store_slots: int


def schedules(lengths: Sequence[int], time: int, threads: int, taped: bool) -> tuple[Schedule, ...]:
    """Deal the samples out to at most `threads` shares."""
    order = [sample for sample in np.argsort(lengths, kind="stable")[::-1] if lengths[sample]]
    shares = [
        np.array(order[first::threads], np.int64) for first in range(min(threads, len(order)))
    ]
    return tuple(_schedule(share * time, np.take(lengths, share), taped) for share in shares)


def _schedule(first_rows: Indices, lengths: Indices, taped: bool) -> Schedule:
    batch, steps = len(lengths), int(lengths[0])
    batches = batch - np.searchsorted(lengths[::-1], np.arange(steps), side="right")
    offsets = np.cumsum(batches) - batches
    checkpoints = batch * np.arange(-(-steps // SEGMENT) + 1)
    if not taped:
        # Two segments take turns with the same slots, and the one store is updated in place.
        offsets -= offsets[np.arange(steps) // (2 * SEGMENT) * (2 * SEGMENT)]
        checkpoints[:] = 0
    slots = np.concatenate([[0], batch + offsets])
    frame_slots = batch + int((offsets + batches).max())
    return Schedule(
        first_rows, batches, slots, checkpoints, SEGMENT, frame_slots, batch + int(checkpoints[-1])
    )
