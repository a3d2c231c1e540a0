"""Hold a compiled step to the Python loop on the first steps of a call, leaving no trace.

The check draws none of the caller's random numbers and adds to no gradient. It rejects only what
rounding cannot explain, so a run gives the same results whichever of its calls are checked.
"""

from collections.abc import Callable, Sequence
from contextlib import nullcontext, suppress
from functools import partial

import torch
from torch import Tensor

from ablate.models.compiler import host
from ablate.models.compiler.autograd import CompiledStep
from ablate.models.compiler.host import generators_at, states_of
from ablate.models.compiler.loop import ScanRequest
from ablate.models.compiler.lower import Graph
from ablate.models.compiler.notices import Declined
from ablate.models.compiler.recorder import OpRecorder
from ablate.models.compiler.trace import Substitution, as_leaf, without_cudnn
from ablate.models.compiler.trees import flatten
from ablate.runs.hardware import tf32_settings

_CHECKED_STEPS = 4  # enough for all of a state to matter, and too few for chaos to grow
_TOLERANCE = 2e-3  # of each tensor's norm
_TOLERANCE_IN_TF32 = 1e-2  # where the loop's products keep 10 bits
_NUDGES = [1e-6 * n for n in range(1, 13)]  # of each tensor's size


class _Disagreement(BaseException):
    """Rejects the compiled step for good, where `Declined` would be of this batch alone."""


def disagreement(
    step: CompiledStep, request: ScanRequest, captured: Sequence[Tensor]
) -> Declined | None:
    """Compare results and all gradients with the loop's. Return the refusal, if they differ.

    A tensor of zeros, such as a first state or a weight that is still warming up, can hide a
    difference. So the comparison is made again with noise in its place.
    """
    lengths = None if request.lengths is None else request.lengths.clamp(max=_CHECKED_STEPS)
    inputs = [each[:, :_CHECKED_STEPS] for each in request.inputs]
    both_ways = partial(
        _both_ways, step, request._replace(inputs=inputs, lengths=lengths), captured
    )
    try:
        _require_agreement(partial(both_ways, False))
        if any(map(_is_zero, (*inputs, *request.state, *captured))):
            with suppress(Exception, Declined):  # The step may not accept the noise.
                _require_agreement(partial(both_ways, True))
    except _Disagreement as found:
        return Declined(str(found))
    return None


def _require_agreement(both_ways: Callable[[float], tuple[list[Tensor], list[Tensor]]]) -> None:
    """Raise `_Disagreement` if the two ways differ by more than rounding explains.

    Rounding can tip a comparison. So after a mismatch every tensor is scaled by a hair, which
    keeps exact ties. Rounding is the cause if the two then agree, or the loop itself jumps.
    """
    compiled, looped = both_ways(0)
    is_coarse = any(each.is_cuda for each in looped) and "matmul" in tf32_settings(torch)
    tolerance = _TOLERANCE_IN_TF32 if is_coarse else _TOLERANCE
    if (error := _distance(compiled, looped)) <= tolerance:
        return
    for nudged in map(both_ways, _NUDGES):
        if _distance(*nudged) <= tolerance or _distance(nudged[1], looped) > tolerance / 4:
            return
    raise _Disagreement(
        f"gave other results compiled than in the loop, by {error:.1e} of their size"
    )


def require_linear(graph: Graph, recorder: OpRecorder, batch: int) -> None:
    """Raise `Declined` if the step transforms a weight's gradient nonlinearly, as by clipping.

    Compiled code sums gradients over time before transforming them, which needs linearity.
    """
    generator = torch.Generator().manual_seed(0)
    device = recorder.buffers[0].device
    totals = [_noise(each.shape(batch), generator).to(device) for each in graph.totals.values()]
    given = {graph.captured[buffer]: tensor for buffer, tensor in recorder.captured.items()}

    def gradients(scale: float) -> list[Tensor]:
        known = given | {
            name: scale * each for name, each in zip(graph.totals, totals, strict=True)
        }
        return [each / scale for each in host.evaluate(graph.d_captured.values(), known)]

    with torch.no_grad():
        if _distance(gradients(-(2.0**24)), gradients(2.0**-16)) > _TOLERANCE:
            raise Declined("changes a weight's gradient at each step in a way that is not linear")


def _both_ways(
    step: CompiledStep,
    request: ScanRequest,
    captured: Sequence[Tensor],
    fills_zeros: bool,
    nudge: float,
) -> tuple[list[Tensor], list[Tensor]]:
    """Return the results and gradients of the compiled step, and those of the loop."""
    is_differentiated = torch.is_grad_enabled()

    def outcome(is_compiled: bool) -> list[Tensor]:
        given = [
            each.detach().clone().requires_grad_(each.requires_grad)
            for each in (*request.inputs, *request.state)
        ]
        sources = [*given, *map(as_leaf, captured)]
        tensors = [_varied(each, fills_zeros, nudge, seed) for seed, each in enumerate(sources)]
        own, weights = request.with_tensors(tensors[: len(given)]), tensors[len(given) :]
        with generators_at(states_of(step.program.graph.draws)):
            if is_compiled:
                results = step.run(own, weights, lambda _: list(captured))
            else:
                with Substitution(zip(captured, weights, strict=True)):
                    results = own.looped()
        return _with_gradients(flatten(results)[0], sources, tries_zeros=is_compiled)

    # cuDNN rounds to TF32 and has no gradient for an LSTM in eval mode, but its masks must be seen.
    has_dropout = any(each.method == "native_dropout" for each in step.program.graph.draws)
    with (
        nullcontext() if has_dropout else without_cudnn(),
        torch.inference_mode(False),
        torch.set_grad_enabled(is_differentiated),
        torch.autograd.set_multithreading_enabled(False),  # A GPU's thread may wait for our lock.
    ):
        return outcome(True), outcome(False)


def _is_zero(tensor: Tensor) -> bool:
    return tensor.is_floating_point() and not tensor.any()


def _varied(tensor: Tensor, fills_zeros: bool, nudge: float, seed: int) -> Tensor:
    """Scale a tensor up by less than `nudge`, unless the result would have another layout."""
    varied, generator = tensor, torch.Generator().manual_seed(seed)
    if fills_zeros and _is_zero(tensor):
        varied = varied + 0.1 * _noise(tensor.shape, generator).sigmoid().to(tensor)
    if nudge and tensor.is_floating_point():
        varied = varied * (1 + nudge * float(_noise((), generator).sigmoid()))
    return varied if varied.stride() == tensor.stride() else tensor


def _with_gradients(
    results: list[Tensor], sources: Sequence[Tensor], tries_zeros: bool
) -> list[Tensor]:
    generator = torch.Generator().manual_seed(0)
    terms = [(each * _noise(each.shape, generator).to(each.device)).sum() for each in results]
    loss = sum(terms, torch.zeros((), device="cpu"))
    wanted = [each for each in sources if each.requires_grad]
    if tries_zeros and loss.requires_grad:  # as compiled code does for a result that is not used
        idle = torch.autograd.grad(0 * loss, wanted, retain_graph=True, materialize_grads=True)
        if any(each.nan_to_num(0, 0, 0).any() for each in idle):
            raise _Disagreement("has an autograd.Function that adds a gradient of its own")
    found = torch.autograd.grad(loss, wanted, materialize_grads=True) if loss.requires_grad else ()
    return [each.detach() for each in (*results, *found)]


def _noise(shape: Sequence[int], generator: torch.Generator) -> Tensor:
    return torch.randn(shape, generator=generator, dtype=torch.float32, device="cpu")


def _distance(found: Sequence[Tensor], expected: Sequence[Tensor]) -> float:
    """Return the largest relative error, in L2 norm, of a `found` tensor against its `expected`."""
    if [(e.shape, e.dtype) for e in found] != [(e.shape, e.dtype) for e in expected]:
        return float("inf")
    pairs = [(a.double(), b.double()) for a, b in zip(found, expected, strict=True)]
    if not all(torch.equal(a.isfinite(), b.isfinite()) for a, b in pairs):
        return float("inf")
    pairs = [(a.nan_to_num(0, 0, 0), b.nan_to_num(0, 0, 0)) for a, b in pairs]
    negligible = 1e-3 * max((float(b.norm()) for _, b in pairs), default=0) + 1e-30
    return max(
        (float((a - b).norm()) / max(float(b.norm()), negligible) for a, b in pairs), default=0
    )
