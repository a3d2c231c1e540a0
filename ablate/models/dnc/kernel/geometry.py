"""From a model's sizes to the kernel's: the padding, and where each weight goes."""

from collections.abc import Mapping
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from ablate.models.dnc.interface import Field, dnc_fields
from ablate.models.dnc.kernel.coverage import Architecture
from ablate.models.dnc.kernel.layout import Columns, Sizes, Sources
from ablate.models.simd.compiler import LANES
from ablate.models.simd.layers import Indices, Source
from ablate.models.simd.records import round_up

_WORD_FIELDS = {
    "write_key",
    "write_vector",
    "read_keys",
    "erase_vector",
    "write_mask",
    "read_masks",
}


class Geometry(NamedTuple):
    sizes: Sizes
    columns: Columns
    sources: Sources
    parameter_shapes: list[tuple[int, ...]]

    @property
    def multiply_adds(self) -> int:
        """Roughly, in the forward pass of one sample's step."""
        sizes = self.sizes
        per_head = sizes.cells * (2 * sizes.cells + 3 * sizes.word)
        return sizes.gates * (sizes.inputs + sizes.features) + (sizes.heads + 2) * per_head


def _padded(first: int, size: int, repeats: int = 1) -> Indices:
    """The numbers from `first` on, in `repeats` runs of `size`, each filled up with -1."""
    runs = np.full((repeats, round_up(size, LANES)), -1, np.int64)
    runs[:, :size] = first + np.arange(repeats * size).reshape(repeats, size)
    return runs.ravel()


def _source(rows: Indices, width: int, *columns: Indices) -> Source:
    registers = np.concatenate(columns).reshape(-1, LANES)
    return Source(rows, registers[:, 0].copy(), (registers >= 0).sum(1), width)


def _logits(fields: Mapping[str, Field], word: int) -> tuple[Indices, Columns]:
    """Order the interface: words first, each padded, then the single numbers side by side."""
    runs, first = {}, 0
    for name, field in fields.items():
        size, is_word = field.size, name in _WORD_FIELDS
        runs[name] = _padded(first, word, size // word) if is_word else first + np.arange(size)
        first += size
    rows: list[int] = []
    starts = {}
    for name in sorted(runs, key=lambda name: name not in _WORD_FIELDS):
        starts[name] = len(rows)
        rows.extend(runs[name])
    return np.array(rows + [-1] * (-len(rows) % LANES), np.int64), Columns(**starts)


@lru_cache(maxsize=64)
def geometry(model: Architecture) -> Geometry:
    inputs, outputs, hidden = model.input_size, model.output_size, model.hidden_size
    word, heads = model.word_size, model.read_heads
    gates = _padded(0, hidden, 4)
    fields = dnc_fields(word, heads, masking=model.masking, sharpness=model.sharpness)
    logits, columns = _logits(fields, word)
    features, interface = hidden + heads * word, sum(field.size for field in fields.values())
    # The controller's weight has columns [inputs, reads, hidden]; the read-out's, [hidden, reads].
    sources = Sources(
        incoming=_source(gates, inputs + features, _padded(0, inputs)),
        recurrent=_source(
            gates,
            inputs + features,
            _padded(inputs + heads * word, hidden),
            _padded(inputs, word, heads),
        ),
        interface=_source(logits, hidden, _padded(0, hidden)),
        readout=_source(
            _padded(0, outputs), features, _padded(0, hidden), _padded(hidden, word, heads)
        ),
    )
    sizes = Sizes(
        real_inputs=inputs,
        real_outputs=outputs,
        real_cells=model.cells,
        inputs=round_up(inputs, LANES),
        outputs=round_up(outputs, LANES),
        cells=round_up(model.cells, LANES),
        word=round_up(word, LANES),
        heads=heads,
        hidden=round_up(hidden, LANES),
        gates=len(gates),
        features=round_up(hidden, LANES) + heads * round_up(word, LANES),
        logits=len(logits),
        masking=bool(model.masking),
        sharpness=bool(model.sharpness),
        deallocation=bool(model.deallocation),
        mask_floor=float(model.mask_floor),
    )
    weights = (4 * hidden, inputs + features), (interface, hidden), (outputs, features)
    return Geometry(
        sizes, columns, sources, [shape for weight in weights for shape in (weight, weight[:1])]
    )
