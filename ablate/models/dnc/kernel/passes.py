"""One batch's passes through the kernel: where its buffers lie, and the calls that fill them."""

from collections.abc import Sequence
from functools import cached_property

from torch import Tensor

from ablate.models.dnc.kernel import sequence
from ablate.models.dnc.kernel.coverage import Architecture
from ablate.models.dnc.kernel.geometry import geometry
from ablate.models.dnc.kernel.layout import Frame, Gradients, Store, Weights
from ablate.models.dnc.kernel.schedule import schedules
from ablate.models.dnc.kernel.weights import pack_weights, unpack_gradients
from ablate.models.simd.buffers import Recycler
from ablate.models.simd.native import Argument
from ablate.models.simd.records import Placement
from ablate.models.simd.threads import in_parallel
from ablate.models.simd.views import Matrix

_WORTH_A_THREAD = 5_000_000  # multiply-adds; with fewer, waking it takes longer than it saves

_tapes, _scratch = Recycler(), Recycler()


class Passes:
    """Holds no data, so batches of the same lengths share one. Tensors must be contiguous float32.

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
            last = Placement(Store, self.geometry.sizes, share.store_slots, frames.end)
            self._records.append((frames, last))
        self.tape_bytes = last.end
        self._has_padding = min(lengths) < time

    def forward(self, inputs: Tensor, parameters: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
        """Return the outputs and the tape."""
        tape = _tapes.lend(self.tape_bytes)
        pack_weights(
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
        """Fill `d_parameters`, and the steps of `d_inputs` before the padding."""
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
        unpack_gradients(shares, len(self.shares), sources, _addresses(d_parameters))

    def blank(self, like: Tensor, width: int) -> Tensor:
        """Return [batch, time, width] for a pass to fill. It leaves the padding as it is."""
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
            d_store = Placement(Store, sizes, batch, grad.end)
            last = Placement(Store, sizes, batch * (share.segment - 1), d_store.end)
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
