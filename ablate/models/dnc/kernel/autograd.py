"""Call the kernel from PyTorch: pad the model's sizes, lay out the buffers, and join autograd.

The kernel takes raw pointers, so shapes and types are checked here.
"""

from collections.abc import Mapping, Sequence
from functools import cache, cached_property, lru_cache, partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from ablate.errors import InputError
from ablate.models.dnc.interface import Field, dnc_fields
from ablate.models.dnc.kernel import sequence
from ablate.models.dnc.kernel.coverage import Architecture
from ablate.models.dnc.kernel.layout import (
    FieldColumns,
    Frame,
    Gradients,
    Matrices,
    Sizes,
    WeightMaps,
    Weights,
    schedules,
)
from ablate.models.simd.compiler import LANES
from ablate.models.simd.layers import Indices, WeightMap
from ablate.models.simd.native import Argument
from ablate.models.simd.records import Placement, round_up
from ablate.models.simd.runtime import BufferPool, in_parallel, loading
from ablate.models.simd.views import Matrix

TAPE_LIMIT = 4 * 2**30  # bytes that one forward pass may keep

_WORTH_A_THREAD = 5_000_000  # multiply-adds; with fewer, waking it takes longer than it saves
_WORD_FIELDS = {
    "write_key",
    "write_vector",
    "read_keys",
    "erase_vector",
    "write_mask",
    "read_masks",
}

_tapes, _scratch = BufferPool(), BufferPool()


class Geometry(NamedTuple):
    """A DNC's sizes padded to the SIMD width, and the index maps that pack its weights."""

    sizes: Sizes
    columns: FieldColumns
    sources: WeightMaps
    parameter_shapes: list[tuple[int, ...]]

    @property
    def multiply_adds(self) -> int:
        """A rough count of the multiply-adds in the forward pass of one sample's step."""
        sizes = self.sizes
        per_head = sizes.cells * (2 * sizes.cells + 3 * sizes.word)
        return sizes.gates * (sizes.inputs + sizes.features) + (sizes.heads + 2) * per_head


@lru_cache(maxsize=64)
def geometry(model: Architecture) -> Geometry:
    inputs, outputs, hidden = model.input_size, model.output_size, model.hidden_size
    word, heads = model.word_size, model.read_heads
    gates = _padded(0, hidden, 4)
    fields = dnc_fields(word, heads, masking=model.masking, sharpness=model.sharpness)
    logits, columns = _logits(fields, word)
    features, interface = hidden + heads * word, sum(field.size for field in fields.values())
    # The controller's weight has columns [inputs, reads, hidden]; the read-out's, [hidden, reads].
    sources = WeightMaps(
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


def _padded(first: int, size: int, repeats: int = 1) -> Indices:
    """Return an index map that pads `repeats` runs of `size` elements each to the SIMD width.

    The indices count up from `first`, and -1 marks padding.
    """
    runs = np.full((repeats, round_up(size, LANES)), -1, np.int64)
    runs[:, :size] = first + np.arange(repeats * size).reshape(repeats, size)
    return runs.ravel()


def _source(rows: Indices, width: int, *columns: Indices) -> WeightMap:
    registers = np.concatenate(columns).reshape(-1, LANES)
    return WeightMap(rows, registers[:, 0].copy(), (registers >= 0).sum(1), width)


def _logits(fields: Mapping[str, Field], word: int) -> tuple[Indices, FieldColumns]:
    """Reorder and pad the interface layer's outputs for SIMD, with word-sized fields first.

    Returns each new position's original index (-1 for padding), and where each field starts.
    """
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
    return np.array(rows + [-1] * (-len(rows) % LANES), np.int64), FieldColumns(**starts)


class Passes:
    """The kernel's forward and backward pass, with the buffers laid out for one set of lengths.

    It holds no data, so batches of the same lengths share one. Tensors must be contiguous float32.
    `parameters` are the weight and the bias of the controller, the interface and the read-out.
    """

    def __init__(
        self, model: Architecture, lengths: Sequence[int], time: int, threads: int, taped: bool
    ) -> None:
        self.geometry = geometry(model)
        work = sum(lengths) * self.geometry.multiply_adds
        threads = max(1, min(threads, work // _WORTH_A_THREAD))
        self.shares = schedules(lengths, time, threads, taped)
        self._weights = last = Placement(Weights, self.geometry.sources, 1)
        self._records = []
        for share in self.shares:
            frames = Placement(Frame, self.geometry.sizes, share.frame_slots, last.end)
            last = Placement(Matrices, self.geometry.sizes, share.store_slots, frames.end)
            self._records.append((frames, last))
        self.tape_bytes = last.end
        self._has_padding = min(lengths) < time

    def forward(self, inputs: Tensor, parameters: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
        """Run the forward pass. Return the outputs and the tape: activations for `backward`."""
        tape = _tapes.lend(self.tape_bytes)
        sequence.pack_weights(
            self._weights.over(tape.data_ptr()), self.geometry.sources, _addresses(parameters)
        )
        outputs = self.blank(inputs, self.geometry.sizes.real_outputs)

        def run(share: int) -> None:
            sequence.forward(*self._common(share, tape), _matrix(inputs), _matrix(outputs))

        in_parallel(run, len(self.shares))
        return outputs, tape

    def backward(
        self,
        tape: Tensor,
        d_outputs: Tensor,
        d_inputs: Tensor | None,
        d_parameters: Sequence[Tensor],
    ) -> None:
        """Run the backward pass, filling `d_parameters` and the unpadded steps of `d_inputs`."""
        d_weights, workspaces, size = self._scratch_layout
        scratch = _scratch.lend(size)

        def run(share: int) -> None:
            sequence.backward(
                *self._common(share, tape),
                _matrix(d_outputs),
                Argument(Matrix, 0, 0) if d_inputs is None else _matrix(d_inputs),
                d_inputs is not None,
                d_weights.over(scratch.data_ptr(), share),
                *(record.over(scratch.data_ptr()) for record in workspaces[share]),
            )

        in_parallel(run, len(self.shares))
        shares, sources = d_weights.over(scratch.data_ptr()), self.geometry.sources
        sequence.unpack_gradients(shares, len(self.shares), sources, _addresses(d_parameters))

    def blank(self, like: Tensor, width: int) -> Tensor:
        """Return a tensor [batch, time, width] for a pass to fill, with zeros in any padding."""
        batch, time, _ = like.shape
        return (like.new_zeros if self._has_padding else like.new_empty)(batch, time, width)

    @cached_property
    def _scratch_layout(self) -> tuple[Placement, list[tuple[Placement, ...]], int]:
        sizes = self.geometry.sizes
        d_weights = last = Placement(Weights, self.geometry.sources, len(self.shares))
        workspaces: list[tuple[Placement, ...]] = []
        for share in self.shares:
            batch = len(share.first_rows)
            grad = Placement(Gradients, sizes, batch * share.segment, last.end)
            d_store = Placement(Matrices, sizes, batch, grad.end)
            last = Placement(Matrices, sizes, batch * (share.segment - 1), d_store.end)
            workspaces.append((grad, d_store, last))
        return d_weights, workspaces, last.end

    def _common(self, share: int, tape: Tensor) -> tuple[object, ...]:
        records = (
            record.over(tape.data_ptr()) for record in (self._weights, *self._records[share])
        )
        return self.geometry.sizes, self.geometry.columns, self.shares[share], *records


def _addresses(tensors: Sequence[Tensor]) -> tuple[int, ...]:
    return tuple(map(Tensor.data_ptr, tensors))


def _matrix(tensor: Tensor) -> Argument:
    return Argument(Matrix, tensor.data_ptr(), tensor.shape[-1])


_passes = lru_cache(maxsize=256)(Passes)


def run(
    model: Architecture, parameters: Sequence[Tensor], inputs: Tensor, lengths: Tensor | None
) -> Tensor:
    """Return the DNC's outputs from the kernel. The caller has checked the arguments' shapes."""
    if not inputs.is_cpu or inputs.dtype != torch.float32:
        raise InputError(
            f"This DNC takes float32 on the CPU, not {inputs.dtype} on {inputs.device}."
        )
    batch, time, _ = inputs.shape
    steps = (time,) * batch if lengths is None else tuple(lengths.tolist())
    taped = torch.is_grad_enabled() and any(t.requires_grad for t in (inputs, *parameters))
    passes = _passes(model, steps, time, torch.get_num_threads(), taped)
    if [parameter.shape for parameter in parameters] != passes.geometry.parameter_shapes:
        raise InputError("The DNC's weights no longer fit its sizes and switches. Build a new one.")
    if passes.tape_bytes > TAPE_LIMIT:
        raise InputError(
            f"{batch} sequences of up to {time} steps with {model.cells} cells need "
            f"{passes.tape_bytes / 2**30:.1f} GiB, and the kernel's limit is {TAPE_LIMIT // 2**30} "
            "GiB. Use a smaller batch, shorter sequences or fewer cells."
        )
    preload()
    tensors = (tensor.contiguous() for tensor in (inputs, *parameters))
    outputs: Tensor = _Fused.apply(passes, *tensors)  # type: ignore[no-untyped-call]
    return outputs


@cache
def preload() -> None:
    """Load or compile the DNC's kernel now, by running a tiny model forward and backward.

    It stays clear of autograd, whose engine may start threads that a fork would lose.
    """
    model = Architecture._make(kind(1) for kind in Architecture.__annotations__.values())
    passes = Passes(model, [1], time=1, threads=1, taped=True)
    zeros = partial(torch.zeros, dtype=torch.float32, device="cpu")
    parameters = [zeros(shape) for shape in passes.geometry.parameter_shapes]
    with loading("the DNC's kernel"):
        outputs, tape = passes.forward(zeros(1, 1, 1), parameters)
        passes.backward(tape, outputs, None, parameters)


class _Fused(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, passes: Passes, inputs: Tensor, *parameters: Tensor) -> Tensor:
        outputs, tape = passes.forward(inputs, parameters)
        context.passes = passes
        context.save_for_backward(tape)  # it holds its own copy of the inputs and the weights
        return outputs

    @staticmethod
    @once_differentiable
    def backward(context: Any, d_outputs: Tensor) -> tuple[Tensor | None, ...]:
        passes: Passes = context.passes
        d_inputs = None
        if context.needs_input_grad[1]:
            d_inputs = passes.blank(d_outputs, passes.geometry.sizes.real_inputs)
        d_parameters = [d_outputs.new_empty(shape) for shape in passes.geometry.parameter_shapes]
        (tape,) = context.saved_tensors
        passes.backward(tape, d_outputs.contiguous(), d_inputs, d_parameters)
        return None, d_inputs, *d_parameters
