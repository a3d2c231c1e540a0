"""Find or build the program for a call of `scan`, and check new code against the Python loop.

A step is traced again only when its shapes, or something that it reads, have changed.
"""

import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor

from ablate.errors import summarise
from ablate.models.compiler import host
from ablate.models.compiler.emit import MachineCode, machine_for
from ablate.models.compiler.host import generators_at, states_of
from ablate.models.compiler.loop import Cell, ScanRequest, call, name_of, padding_filler
from ablate.models.compiler.lower import Graph, Lowering
from ablate.models.compiler.notices import Declined, say_once
from ablate.models.compiler.plan import is_worth_compiling
from ablate.models.compiler.program import Program, run_program
from ablate.models.compiler.recorder import OpRecorder
from ablate.models.compiler.trace import StepArguments, Substitution, as_leaf, trace
from ablate.models.compiler.trees import Tree, flatten, unflatten
from ablate.models.compiler.watch import Guards, StepWatch

_MOST_SIGNATURES = 256
_MOST_TRACES = 16  # of one signature
_CHECKED_STEPS = 4  # enough for all of a state to matter, and too few for chaos to grow
_TOLERANCE = 2e-3  # of each tensor's norm


@dataclass
class _Traced:
    """A cache entry for a traced step: its program, or the reason that it does not compile.

    `guards` detect when a Python object that the step read has changed, making the entry stale.
    """

    guards: Guards
    program: Program | Declined
    captured: list[int]  # the guard that finds each of the program's tensors
    is_faster: bool = False

    def program_for(self, request: ScanRequest) -> Program:
        if isinstance(self.program, Declined):
            raise self.program.without_traceback()
        if request.lengths is not None and any(self.program.state_axes):
            raise Declined("has a state that is not batch first, which lengths need")
        return self.program

    def captured_by(self, cell: Cell) -> list[Tensor] | None:
        """Return the cell's current weights and other tensors, or None if the trace is stale."""
        values = self.guards.check(cell)
        return None if isinstance(values, str) else [values[number] for number in self.captured]


_traces: OrderedDict[Hashable, list[_Traced]] = OrderedDict()
_tracing = threading.RLock()


def run_compiled(request: ScanRequest, only_if_faster: bool) -> tuple[Tree, Tree] | None:
    """Run the call as machine code, or return None if `only_if_faster` and the loop is faster.

    Raises `Declined` for a step that does not compile.
    """
    with _tracing:
        traced, values = _traced(request)
        program = traced.program_for(request)
        if only_if_faster and not traced.is_faster:
            return None
        captured = [values[number] for number in traced.captured]
        if not hasattr(program, "machine"):
            _load(traced, program, request, captured)
    return run_program(program, request, captured, traced.captured_by)


def require_compilable(request: ScanRequest) -> Program:
    """Trace a `scan` step into a program, emitting no code. Raise `Declined` if unsupported."""
    with _tracing:
        return _traced(request)[0].program_for(request)


def _traced(request: ScanRequest) -> tuple[_Traced, list[Any]]:
    key: Any = type(request.cell), request.signature()
    known = _traces.setdefault(key, [])
    _traces.move_to_end(key)
    changes = []
    for place, traced in enumerate(known):
        if not isinstance(values := traced.guards.check(request.cell), str):
            known.insert(0, known.pop(place))
            return traced, values
        changes.append(values)
    if len(changes) == _MOST_TRACES and len(set(changes)) == 1 and changes[0] != "self":
        say_once(
            f"{name_of(request.cell)} is traced again whenever {changes[0]} changes, which slows "
            "each call. If that is a number, keep it in a tensor, such as a buffer."
        )
    traced, values = _trace(request)
    known[:] = [traced, *known[: _MOST_TRACES - 1]]
    if len(_traces) > _MOST_SIGNATURES:
        _traces.popitem(last=False)
    return traced, values


def _trace(request: ScanRequest) -> tuple[_Traced, list[Any]]:
    attempts = []
    for example in _examples(request):
        attempts.append(_attempt(request, example))
        if isinstance(attempts[-1][0].program, Program):
            return attempts[-1]
    return attempts[-1 if request.batch == 1 else 0]


def _attempt(request: ScanRequest, example: StepArguments) -> tuple[_Traced, list[Any]]:
    watch = StepWatch(request.cell)
    try:
        with _own_saved_tensors():
            return _lowered(request, example, watch)
    except Declined as error:
        declined = error.without_traceback()
    except Exception as error:
        _raise_own_error(request, watch)
        declined = Declined(f"could not be traced: {summarise(error)}")
    edges = watch.edges()
    return _Traced(watch.guards(edges), declined, []), [edge.value for edge in edges]


def _lowered(
    request: ScanRequest, example: StepArguments, watch: StepWatch
) -> tuple[_Traced, list[Any]]:
    found = trace(request.cell, example, watch)
    edges = watch.edges()
    numbers = {id(edge.value): edge.first for edge in edges}
    if not all(id(each) in numbers for each in found.recorder.captured.values()):
        raise Declined("uses a tensor that is not the cell's attribute or a variable it names")
    graph = Lowering(found, example).graph
    _require_linear(graph, found.recorder, example.batch)
    program = Program(found, graph, example)
    captured = [numbers[id(each)] for each in found.recorder.captured.values()]
    is_faster = is_worth_compiling(program.plan, len(found.recorder.calls), request.batch)
    return _Traced(watch.guards(edges), program, captured, is_faster), [e.value for e in edges]


def _own_saved_tensors() -> AbstractContextManager[None]:
    """Return a context that keeps tracing's saved tensors out of an enclosing `checkpoint`."""
    if torch._C._autograd._top_saved_tensors_default_hooks(False) is None:
        return nullcontext()
    return torch.autograd.graph.saved_tensors_hooks(Tensor.detach, Tensor.detach)


def _first_inputs(request: ScanRequest) -> list[Tensor]:
    if request.lengths is None or request.lengths.all():
        return [each[:, 0] for each in request.inputs]
    return [
        padding_filler(each, request.lengths)
        .expand_as(each[:, 0])
        .requires_grad_(each.requires_grad)
        for each in request.inputs
    ]


def _examples(request: ScanRequest) -> Iterator[StepArguments]:
    """Yield example arguments on which to try tracing the step, best first.

    A batch of one is first doubled, so that the trace shows which sums run over the batch.
    """

    def example(inputs: list[Tensor], state: list[Tensor], axes: list[int]) -> StepArguments:
        arguments = inputs, request.inputs_spec, state, request.state_spec
        return StepArguments(*arguments, axes, request.wants_state, len(inputs[0]) != request.batch)

    inputs, possible_axes = _first_inputs(request), request.possible_state_axes()
    for axes in possible_axes if request.batch == 1 else ():
        state = [torch.cat([e, e], axis) for e, axis in zip(request.state, axes, strict=True)]
        yield example([torch.cat([each, each]) for each in inputs], state, axes)
    for axes in possible_axes:
        yield example(inputs, request.state, axes)


def _raise_own_error(request: ScanRequest, watch: StepWatch) -> None:
    """Raise the cell's own error, with its traceback, if it also crashes without tracing."""

    def step() -> None:
        x = unflatten((each.clone() for each in _first_inputs(request)), request.inputs_spec)
        state = unflatten((each.clone() for each in request.state), request.state_spec)
        call(request.cell, x, state)

    with torch.random.fork_rng([]), _own_saved_tensors():
        try:
            if _crashes(step, watch):
                step()
        except Exception as own:
            raise own from None


def _crashes(step: Callable[[], None], watch: StepWatch) -> bool:
    """Whether calling `step` raises an error other than `Declined`. Its side effects are undone."""
    recorder = OpRecorder()
    try:
        with watch.watching(), recorder:
            step()
    except (Exception, Declined) as error:
        return not isinstance(error, Declined)
    finally:
        watch.undo()
        recorder.rewind_generators()
    return False


def _load(traced: _Traced, program: Program, request: ScanRequest, captured: list[Tensor]) -> None:
    def check(machine: MachineCode) -> None:
        program.machine = machine
        try:
            with _own_saved_tensors():
                _require_agreement(program, request, captured)
        finally:
            del program.machine

    try:
        machine = machine_for(program.layout, f"the step of {name_of(request.cell)}", check)
        if request.batch == 1:  # it may have been traced as two, which the step may have noticed
            check(machine)
    except _Disagreement as declined:  # any other refusal is of this batch alone
        traced.program = declined.without_traceback()
        raise
    program.machine = machine


class _Disagreement(Declined):
    """Raised when compiled code and the Python loop give different results, to reject the code."""


def _require_agreement(program: Program, request: ScanRequest, captured: Sequence[Tensor]) -> None:
    """Raise `_Disagreement` unless the program matches the Python loop on the first few steps.

    Rounding can break ties differently, so a mismatch is retried with noise on the initial state.
    """
    start = _first_steps(request)
    for trial in (start, _without_ties(start, 1), _without_ties(start, 2)):
        if (error := _error(program, trial, captured)) <= _TOLERANCE:
            return
    raise _Disagreement(
        f"gave other results compiled than in the loop, by {error:.1e} of their size"
    )


def _require_linear(graph: Graph, recorder: OpRecorder, batch: int) -> None:
    """Raise `Declined` if the step transforms a weight's gradient nonlinearly, as by clipping.

    Compiled code sums gradients over time before transforming them, which needs linearity.
    """
    generator = torch.Generator().manual_seed(0)
    totals = [_noise(each.shape(batch), generator) for each in graph.totals.values()]
    given = {graph.captured[buffer]: tensor for buffer, tensor in recorder.captured.items()}

    def gradients(scale: float) -> list[Tensor]:
        known = given | {
            name: scale * each for name, each in zip(graph.totals, totals, strict=True)
        }
        return [each / scale for each in host.evaluate(graph.d_captured.values(), known)]

    with torch.no_grad():
        if _distance(gradients(-(2.0**24)), gradients(2.0**-16)) > _TOLERANCE:
            raise Declined("changes a weight's gradient at each step in a way that is not linear")


def _noise(shape: Sequence[int], generator: torch.Generator) -> Tensor:
    return torch.randn(shape, generator=generator, dtype=torch.float32)


def _first_steps(request: ScanRequest) -> ScanRequest:
    lengths = None if request.lengths is None else request.lengths.clamp(max=_CHECKED_STEPS)
    return request._replace(
        inputs=[each[:, :_CHECKED_STEPS] for each in request.inputs], lengths=lengths
    )


def _without_ties(request: ScanRequest, seed: int) -> ScanRequest:
    """Return the request with noise on its initial state, to break ties in `max`, `sort` etc."""
    generator = torch.Generator().manual_seed(seed)
    state = [
        0.9 * each + 0.05 * torch.rand(each.shape, generator=generator, dtype=each.dtype)
        if each.is_floating_point()
        else each
        for each in request.state
    ]
    return request._replace(state=state)


def _error(program: Program, request: ScanRequest, captured: Sequence[Tensor]) -> float:
    is_differentiated = torch.is_grad_enabled()
    with torch.inference_mode(False), torch.set_grad_enabled(is_differentiated):
        given = [each.detach().clone() for each in (*request.inputs, *request.state)]
        needs = [e.requires_grad for e in request.inputs] + [True] * len(request.state)
        for each, is_needed in zip(given, needs, strict=True):
            each.requires_grad_(is_differentiated and is_needed and each.is_floating_point())
        request, leaves = request.with_tensors(given), list(map(as_leaf, captured))
        sources = [*given, *leaves]

        def looped() -> tuple[Tree, Tree]:
            with Substitution(zip(captured, leaves, strict=True)):
                return request.looped()

        compiled = partial(run_program, program, request, leaves, lambda _: leaves)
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
    """Return the largest relative error, in L2 norm, of a `found` tensor against its `expected`."""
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
