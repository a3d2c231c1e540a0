"""The name and shape of everything that the kernel stores.

Sizes are padded to whole registers. Padded units have zero weights and so stay zero; padded cells
are kept out of every weighting. A view covers a whole batch: a per-head matrix has its row for
head r of sample b at `b * heads + r`.
"""

from typing import NamedTuple

from ablate.models.simd.layers import Layer, Source
from ablate.models.simd.records import Part, Record, matrix, row, strips, vector


class Sizes(NamedTuple):
    """Padded sizes unless called real, and the switches."""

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


class Columns(NamedTuple):
    """Where each field of the interface starts among the logits."""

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


class Sources(NamedTuple):
    """Where each layer of `Weights` comes from."""

    incoming: Source
    recurrent: Source
    interface: Source
    readout: Source


class Weights(Record):
    incoming = Part(Layer, scope="incoming")  # inputs -> gates
    recurrent = Part(Layer, scope="recurrent")  # the previous features -> gates
    interface = Part(Layer, scope="interface")  # the controller's output -> logits
    readout = Part(Layer, scope="readout")  # features -> outputs


class Lookup(Record):
    """One head's content lookup."""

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
    """One head's step along the links, forwards or backwards."""

    mode = vector()  # its share of the read weights
    sharpness = vector()
    raw = row("cells")
    logs = row("cells")  # of the raw values, relative to the largest
    weights = row("cells")


class Frame(Record):
    """What one step computes for one sample. The tape has a slot for each."""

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
    """The loss's gradient with respect to each part of a frame, and room to work it out."""

    previous_features = row("features")
    features_seen = row("features")  # not a gradient: what the controller was given
    log_allocation = row("cells")
    # Sums along the rows of the links. Stored four at a time, they would stall the full-register
    # sums down the columns if both went to one place.
    write_weights_by_row = row("cells")
    read_weights_by_row = matrix("heads", "cells")


class Store(Record):
    """One sample's two large matrices. The tape keeps them only once per segment of steps."""

    memory = strips("word", "cells")  # transposed, so that cells lie across the lanes
    links = strips("cells", "cells")
