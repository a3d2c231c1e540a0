"""The name and shape of everything that the kernel stores, and its slot on the tape.

Sizes are padded to whole registers. Padded units have zero weights and so stay zero; padded cells
are kept out of every weighting. A view covers a whole batch: a per-head matrix has its row for
head r of sample b at `b * heads + r`.

Samples go longest first, so those still running at any step are the first few, and padding takes
neither time nor a slot. Time is cut into segments. The products that do not depend on the previous
step are done once per segment, and the tape keeps the memory and the links only between segments.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ablate.models.simd.layers import Indices, PackedLayer, WeightMap
from ablate.models.simd.records import Part, Record, matrix, row, strips, vector

SEGMENT = 8  # steps


class Sizes(NamedTuple):
    """A DNC's options, and its sizes padded to the SIMD width. The `real_*` sizes are unpadded."""

    real_inputs: int
    real_outputs: int
    real_cells: int
    inputs: int
    outputs: int
    cells: int
    word: int
    heads: int
    hidden: int
    gates: int  # 4 hidden
    features: int  # hidden + heads * word
    logits: int  # the interface before its activations
    masking: bool
    sharpness: bool
    deallocation: bool
    mask_floor: float


class FieldColumns(NamedTuple):
    """The column where each field (key, gate ...) starts in the DNC's padded interface vector."""

    write_key: int
    write_vector: int
    read_keys: int
    erase_vector: int
    free_gates: int
    allocation_gate: int
    write_gate: int
    write_strength: int
    read_strengths: int
    read_modes: int
    write_mask: int = 0
    read_masks: int = 0
    forward_sharpness: int = 0
    backward_sharpness: int = 0


class WeightMaps(NamedTuple):
    """The index maps that pack the model's weights into each of the kernel's linear layers."""

    incoming: WeightMap
    recurrent: WeightMap
    interface: WeightMap
    readout: WeightMap


class Weights(Record):
    incoming = Part(PackedLayer, scope="incoming")  # inputs -> gates
    recurrent = Part(PackedLayer, scope="recurrent")  # the previous features -> gates
    interface = Part(PackedLayer, scope="interface")  # the controller's output -> logits
    readout = Part(PackedLayer, scope="readout")  # features -> outputs


class Lookup(Record):
    """The inputs, intermediate values and weights of one head's content lookup."""

    key = row("word")
    mask = row("word")  # all ones without M
    dot_weights = row("word")  # key * mask^2, for the dot product with a word
    norm_weights = row("word")  # mask^2, for a word's norm
    strength = vector()
    key_norm = vector()
    word_norms = row("cells")
    similarity = row("cells")
    weights = row("cells")


class Direction(Record):
    """One read head's weights moved forwards or backwards along the DNC's temporal links."""

    mode = vector()  # its share of the read weights
    sharpness = vector()
    raw = row("cells")
    logs = row("cells")  # of the raw values, relative to the largest
    weights = row("cells")


class Frame(Record):
    """The activations of one time step of one sample, as saved for the backward pass."""

    inputs = row("inputs")
    gates = row("gates")  # i, f, g, o
    cell = row("hidden")
    squashed_cell = row("hidden")
    features = row("features")  # the controller's output, then the reads
    logits = row("logits")
    outputs = row("outputs")

    free_gates = vector("heads")
    retention = row("cells")
    usage = row("cells")
    used = row("cells")  # usage, kept away from zero
    all_earlier_used = row("cells")
    allocation = row("cells")

    write_lookup = Part(Lookup)
    allocation_gate = vector()
    write_gate = vector()
    write_weights = row("cells")
    erase_vector = row("word")
    write_vector = row("word")
    precedence = row("cells")

    forward = Part(Direction, "heads")
    backward = Part(Direction, "heads")
    read_lookup = Part(Lookup, "heads")
    content_mode = vector("heads")
    read_weights = matrix("heads", "cells")


class Gradients(Frame):
    """The loss's gradient with respect to each activation in a `Frame`, and scratch buffers."""

    previous_features = row("features")
    features_seen = row("features")  # not a gradient: what the controller was given
    log_allocation = row("cells")
    # Sums along the rows of the links. Stored four at a time, they would stall the full-register
    # sums down the columns if both went to one place.
    write_weights_by_row = row("cells")
    read_weights_by_row = matrix("heads", "cells")


class Matrices(Record):
    """One sample's memory and link matrices. Being large, they are saved only every few steps."""

    memory = strips("word", "cells")  # transposed, so that cells lie across the lanes
    links = strips("cells", "cells")


class Schedule(NamedTuple):
    """One thread's plan: the samples active at each time step, and where activations are saved."""

    first_rows: Indices  # for each sample, its first row among the inputs' [batch * time]
    batches: Indices  # for each step, how many samples are running
    slots: Indices  # [t] is the first slot of the frame before step t; [0] is the zero state
    checkpoints: Indices  # [s] is the first slot of the store before segment s
    segment: int
    frame_slots: int
    store_slots: int


def schedules(lengths: Sequence[int], time: int, threads: int, taped: bool) -> tuple[Schedule, ...]:
    """Split the samples among at most `threads` threads, and return each thread's schedule.

    `time` is the padded length, and `taped` whether to keep activations for a backward pass.
    """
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
