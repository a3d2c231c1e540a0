"""Hold new machine code to the Python loop, on the batch that asked for it."""

from collections.abc import Callable, Sequence
from functools import partial

import torch
from torch import Tensor

from ablate.models.compiler import autograd, host
from ablate.models.compiler.declined import Declined
from ablate.models.compiler.draws import generators_at, states_of
from ablate.models.compiler.lower import Graph
from ablate.models.compiler.program import Program
from ablate.models.compiler.recorder import Recorder
from ablate.models.compiler.request import Request
from ablate.models.compiler.stand_ins import StandIns, as_dead_end
from ablate.models.compiler.trees import Tree, flatten

STEPS = 4  # enough for every part of a state to matter, and too few for chaos to grow
TOLERANCE = 2e-3  # of each tensor's norm


class Disagreement(Declined):
    """Unlike an index out of range, this holds for later batches too."""


def require_agreement(program: Program, request: Request, captured: Sequence[Tensor]) -> None:
    """Rounding tips near ties, as among a blank memory's cells. A fault stays without them."""
    start = _first_steps(request)
    for trial in (start, _without_ties(start, 1), _without_ties(start, 2)):
        if (error := _error(program, trial, captured)) <= TOLERANCE:
            return
    raise Disagreement(
        f"gave other results compiled than in the loop, by {error:.1e} of their size"
    )


def require_linear(graph: Graph, recorder: Recorder, batch: int) -> None:
    """Summing over time first is right only if nothing, say, clips a weight's gradient."""
    generator = torch.Generator().manual_seed(0)
    totals = [_noise(each.shape(batch), generator) for each in graph.totals.values()]
    given = {graph.captured[buffer]: tensor for buffer, tensor in recorder.captured.items()}

    def gradients(scale: float) -> list[Tensor]:
        known = given | {
            name: scale * each for name, each in zip(graph.totals, totals, strict=True)
        }
        return [each / scale for each in host.evaluate(graph.d_captured.values(), known)]

    with torch.no_grad():
        if _distance(gradients(-(2.0**24)), gradients(2.0**-16)) > TOLERANCE:
            raise Declined("changes a weight's gradient at each step in a way that is not linear")


def _noise(shape: Sequence[int], generator: torch.Generator) -> Tensor:
    return torch.randn(shape, generator=generator, dtype=torch.float32)


def _first_steps(request: Request) -> Request:
    lengths = None if request.lengths is None else request.lengths.clamp(max=STEPS)
    return request._replace(inputs=[each[:, :STEPS] for each in request.inputs], lengths=lengths)


def _without_ties(request: Request, seed: int) -> Request:
    """Shake the first state, so that shares stay between 0 and 1."""
    generator = torch.Generator().manual_seed(seed)
    state = [
        0.9 * each + 0.05 * torch.rand(each.shape, generator=generator, dtype=each.dtype)
        if each.is_floating_point()
        else each
        for each in request.state
    ]
    return request._replace(state=state)


def _error(program: Program, request: Request, captured: Sequence[Tensor]) -> float:
    is_differentiated = torch.is_grad_enabled()
    with torch.inference_mode(False), torch.set_grad_enabled(is_differentiated):
        given = [each.detach().clone() for each in (*request.inputs, *request.state)]
        needs = [e.requires_grad for e in request.inputs] + [True] * len(request.state)
        for each, is_needed in zip(given, needs, strict=True):
            each.requires_grad_(is_differentiated and is_needed and each.is_floating_point())
        request, dead_ends = request.with_tensors(given), list(map(as_dead_end, captured))
        sources = [*given, *dead_ends]

        def looped() -> tuple[Tree, Tree]:
            with StandIns(zip(captured, dead_ends, strict=True)):
                return request.looped()

        compiled = partial(autograd.run, program, request, dead_ends, lambda _: dead_ends)
        return _distance(*(_results(run, sources, program) for run in (compiled, looped)))


def _results(
    run: Callable[[], tuple[Tree, Tree]], sources: Sequence[Tensor], program: Program
) -> list[Tensor]:
    with generators_at(states_of(program.graph.draws)):
        results: list[Tensor] = flatten(run())[0]
    generator = torch.Generator().manual_seed(0)
    terms = [(each * _noise(each.shape, generator)).sum() for each in results]
    wanted = [each for each in sources if each.requires_grad]
    loss = torch.stack(terms).sum()
    found = torch.autograd.grad(loss, wanted, allow_unused=True) if loss.requires_grad else wanted
    gradients = [
        torch.zeros_like(source) if each is None or not loss.requires_grad else each
        for each, source in zip(found, wanted, strict=True)
    ]
    return [each.detach() for each in (*results, *gradients)]


def _distance(found: Sequence[Tensor], expected: Sequence[Tensor]) -> float:
    """The largest relative error. What is zero in exact arithmetic is held to the rest's size."""
    if [each.shape for each in found] != [each.shape for each in expected]:
        return float("inf")
    pairs = [(a.double(), b.double()) for a, b in zip(found, expected, strict=True)]
    if not all(torch.equal(a.isfinite(), b.isfinite()) for a, b in pairs):
        return float("inf")
    pairs = [(a.nan_to_num(0, 0, 0), b.nan_to_num(0, 0, 0)) for a, b in pairs]
    negligible = 1e-3 * max((float(b.norm()) for _, b in pairs), default=0) + 1e-30
    return max(
        (float((a - b).norm()) / max(float(b.norm()), negligible) for a, b in pairs), default=0
    )
