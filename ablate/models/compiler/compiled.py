"""Find or build the program for a call of `scan`, and decide when to check it against the loop.

A step is traced again only when its shapes, or something that it reads, have changed.
"""

import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterator
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from ablate.errors import summarise
from ablate.models.compiler.autograd import CompiledStep
from ablate.models.compiler.check import disagreement, require_linear
from ablate.models.compiler.doubling import doubled, is_same_step
from ablate.models.compiler.emit.program import CpuProgram
from ablate.models.compiler.guards import Guards
from ablate.models.compiler.loop import Cell, ScanRequest, call, name_of, padding_filler
from ablate.models.compiler.lower import Lowering
from ablate.models.compiler.notices import Declined, say_once
from ablate.models.compiler.program import Program
from ablate.models.compiler.recorder import OpRecorder
from ablate.models.compiler.trace import StepArguments, StepTrace, trace
from ablate.models.compiler.trees import Tree, unflatten
from ablate.models.compiler.watch import StepWatch

_MOST_SIGNATURES = 256
_MOST_TRACES = 16  # of one signature
_CHECKED_CALLS = frozenset(10**power for power in range(12))


@dataclass
class _Traced:
    """A cache entry for a traced step: its program, or the reason that it does not compile.

    `guards` detect when a Python object that the step read has changed, making the entry stale.
    """

    guards: Guards
    step: CompiledStep | Declined
    captured: list[int]  # the guard that finds each of the program's tensors
    is_faster: bool = False
    # By the arguments' layout: how many calls there were, or the check's refusal.
    calls: dict[Hashable, int | Declined] = field(default_factory=dict)

    def step_for(self, request: ScanRequest) -> CompiledStep:
        if isinstance(self.step, Declined):
            raise self.step.without_traceback()
        if request.lengths is not None and any(self.step.program.state_axes):
            raise Declined("has a state that is not batch first, which lengths need")
        return self.step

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
        step = traced.step_for(request)
        if only_if_faster and not traced.is_faster:
            return None
        captured = [values[number] for number in traced.captured]
        layout = request.layout() if step.program.graph.draws else None
        calls = traced.calls.get(layout, 0)
        if isinstance(calls, int) and (calls := calls + 1) in _CHECKED_CALLS:
            step.program.load(f"the step of {name_of(request.cell)}")
            with _own_saved_tensors():
                calls = disagreement(step, request, captured) or calls
        traced.calls[layout] = calls
        if isinstance(calls, Declined):
            raise calls.without_traceback()
    return step.run(request, captured, traced.captured_by)


def require_compilable(request: ScanRequest) -> Program:
    """Trace a `scan` step into a program, emitting no code. Raise `Declined` if unsupported."""
    with _tracing:
        return _traced(request)[0].step_for(request).program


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
    watch = StepWatch(request.cell)
    try:
        with _own_saved_tensors():
            return _lowered(request, watch)
    except Declined as error:
        declined = error.without_traceback()
    except Exception as error:
        _raise_own_error(request, watch)
        declined = Declined(f"could not be traced: {summarise(error)}")
    edges = watch.edges()
    return _Traced(watch.guards(edges), declined, []), [edge.value for edge in edges]


def _lowered(request: ScanRequest, watch: StepWatch) -> tuple[_Traced, list[Any]]:
    refusals = []
    with watch.undone_on_error():
        for found, example in _candidates(request, watch):
            try:
                return _entry_for(found, example, watch, request.batch)
            except Declined as declined:
                refusals.append(declined.without_traceback())
        raise refusals[-1 if request.batch == 1 else 0]


def _candidates(
    request: ScanRequest, watch: StepWatch
) -> Iterator[tuple[StepTrace, StepArguments]]:
    """Yield the traces to try lowering, best first, each with a guess of its state's batch axes."""
    arguments = _first_inputs(request), request.inputs_spec, request.state, request.state_spec
    examples = [
        StepArguments(*arguments, axes, request.wants_state)
        for axes in request.possible_state_axes()
    ]
    found = trace(request.cell, examples[0], watch)
    for example in map(doubled, examples) if request.batch == 1 else ():
        if (double := _trace_aside(request.cell, example)) and is_same_step(found, double):
            yield double, example
    yield from ((found, example) for example in examples)


def _trace_aside(cell: Cell, example: StepArguments) -> StepTrace | None:
    """Trace a made-up batch. Return None if that fails or changes the cell, which is undone."""
    watch = StepWatch(cell)
    with suppress(Exception, Declined), watch.undone_on_error():
        return trace(cell, example, watch, may_fill_caches=False)
    return None


def _entry_for(
    found: StepTrace, example: StepArguments, watch: StepWatch, batch: int
) -> tuple[_Traced, list[Any]]:
    edges = watch.edges()
    numbers = {id(edge.value): edge.first for edge in edges}
    if not all(id(each) in numbers for each in found.recorder.captured.values()):
        raise Declined("uses a tensor that is not the cell's attribute or a variable it names")
    kind = _program_for(example)
    graph = Lowering(found, example, kind.can_call_torch).graph
    require_linear(graph, found.recorder, example.batch)
    step = CompiledStep.of(kind(found, graph, example), found, watch.late_guards(edges))
    captured = [numbers[id(each)] for each in found.recorder.captured.values()]
    is_faster = step.program.is_faster(len(found.recorder.calls), batch)
    return _Traced(watch.guards(edges), step, captured, is_faster), [e.value for e in edges]


def _program_for(example: StepArguments) -> type[Program]:
    """Return the kind of program that runs on the example's device."""
    if example.inputs[0].is_cpu:
        return CpuProgram
    try:
        from ablate.models.compiler.cuda.program import CudaProgram
    except ImportError as error:
        raise Declined(f"needs cuda-bindings 12.9 or newer: {summarise(error)}") from None
    return CudaProgram


def _own_saved_tensors() -> AbstractContextManager[None]:
    """Return a context that keeps tracing's saved tensors out of an enclosing `checkpoint`."""
    with suppress(RuntimeError), torch.autograd.graph.disable_saved_tensors_hooks("in use"):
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
