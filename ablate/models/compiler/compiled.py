"""From a request to its program: traced again only when what the step reads has changed."""

import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from ablate.errors import summarise
from ablate.models.compiler import autograd
from ablate.models.compiler.check import Disagreement, require_agreement, require_linear
from ablate.models.compiler.costs import is_worth_compiling
from ablate.models.compiler.declined import Declined
from ablate.models.compiler.emit.machine import Machine, machine_for
from ablate.models.compiler.guards import Guards
from ablate.models.compiler.loop import Cell, any_real_step, call, name_of
from ablate.models.compiler.lower import lower
from ablate.models.compiler.notices import say_once
from ablate.models.compiler.program import Program
from ablate.models.compiler.recorder import Recorder
from ablate.models.compiler.request import Request
from ablate.models.compiler.trace import Example, trace
from ablate.models.compiler.trees import Tree, unflatten
from ablate.models.compiler.watch import Watch

_MOST_SIGNATURES = 256
_MOST_TRACES = 16  # of one signature


@dataclass
class _Traced:
    guards: Guards
    program: Program | Declined
    captured: list[int]  # the guard that finds each of the program's tensors
    is_faster: bool = False

    def program_for(self, request: Request) -> Program:
        if isinstance(self.program, Declined):
            raise self.program.anew()
        if request.lengths is not None and any(self.program.state_axes):
            raise Declined("has a state that is not batch first, which lengths need")
        return self.program

    def captured_by(self, cell: Cell) -> list[Tensor] | None:
        """The cell's tensors now, or None if it no longer does what the program does."""
        values = self.guards.check(cell)
        return None if isinstance(values, str) else [values[number] for number in self.captured]


_traces: OrderedDict[Hashable, list[_Traced]] = OrderedDict()
_tracing = threading.RLock()


def run_compiled(request: Request, only_if_faster: bool) -> tuple[Tree, Tree] | None:
    """Raises `Declined` for a step that does not compile."""
    with _tracing:
        traced, values = _traced(request)
        program = traced.program_for(request)
        if only_if_faster and not traced.is_faster:
            return None
        captured = [values[number] for number in traced.captured]
        if not hasattr(program, "machine"):
            _load(traced, program, request, captured)
    return autograd.run(program, request, captured, traced.captured_by)


def require_compilable(request: Request) -> Program:
    """Raises `Declined` unless the step traces and lowers. It compiles nothing."""
    with _tracing:
        return _traced(request)[0].program_for(request)


def _traced(request: Request) -> tuple[_Traced, list[Any]]:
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


def _trace(request: Request) -> tuple[_Traced, list[Any]]:
    attempts = []
    for example in _examples(request):
        attempts.append(_attempt(request, example))
        if isinstance(attempts[-1][0].program, Program):
            return attempts[-1]
    return attempts[-1 if request.batch == 1 else 0]


def _attempt(request: Request, example: Example) -> tuple[_Traced, list[Any]]:
    watch = Watch(request.cell)
    try:
        with _own_saved_tensors():
            return _lowered(request, example, watch)
    except Declined as error:
        declined = error.anew()
    except Exception as error:
        _raise_own_error(request, watch)
        declined = Declined(f"could not be traced: {summarise(error)}")
    edges = watch.edges()
    return _Traced(watch.guards(edges), declined, []), [edge.value for edge in edges]


def _lowered(request: Request, example: Example, watch: Watch) -> tuple[_Traced, list[Any]]:
    found = trace(request.cell, example, watch)
    edges = watch.edges()
    numbers = {id(edge.value): edge.first for edge in edges}
    if not all(id(each) in numbers for each in found.recorder.captured.values()):
        raise Declined("uses a tensor that is not the cell's attribute or a variable it names")
    graph = lower(found, example)
    require_linear(graph, found.recorder, example.batch)
    program = Program(found, graph, example)
    captured = [numbers[id(each)] for each in found.recorder.captured.values()]
    is_faster = is_worth_compiling(program.plan, len(found.recorder.calls), request.batch)
    return _Traced(watch.guards(edges), program, captured, is_faster), [e.value for e in edges]


def _own_saved_tensors() -> AbstractContextManager[None]:
    """A checkpoint around `scan` must not count what a trial saves for its backward pass."""
    if torch._C._autograd._top_saved_tensors_default_hooks(False) is None:
        return nullcontext()
    return torch.autograd.graph.saved_tensors_hooks(Tensor.detach, Tensor.detach)


def _first_inputs(request: Request) -> list[Tensor]:
    if request.lengths is None or request.lengths.all():
        return [each[:, 0] for each in request.inputs]
    return [
        any_real_step(each, request.lengths)
        .expand_as(each[:, 0])
        .requires_grad_(each.requires_grad)
        for each in request.inputs
    ]


def _examples(request: Request) -> Iterator[Example]:
    """A batch of one is best traced as two: only then can weight gradients wait for the end."""

    def example(inputs: list[Tensor], state: list[Tensor], axes: list[int]) -> Example:
        arguments = inputs, request.inputs_outline, state, request.state_outline
        return Example(*arguments, axes, request.wants_state, len(inputs[0]) != request.batch)

    inputs, possible_axes = _first_inputs(request), request.possible_state_axes()
    for axes in possible_axes if request.batch == 1 else ():
        state = [torch.cat([e, e], axis) for e, axis in zip(request.state, axes, strict=True)]
        yield example([torch.cat([each, each]) for each in inputs], state, axes)
    for axes in possible_axes:
        yield example(inputs, request.state, axes)


def _raise_own_error(request: Request, watch: Watch) -> None:
    """A crash that is the cell's own keeps its traceback."""

    def step() -> None:
        x = unflatten((each.clone() for each in _first_inputs(request)), request.inputs_outline)
        state = unflatten((each.clone() for each in request.state), request.state_outline)
        call(request.cell, x, state)

    with torch.random.fork_rng([]), _own_saved_tensors():
        try:
            if _crashes(step, watch):
                step()
        except Exception as own:
            raise own from None


def _crashes(step: Callable[[], None], watch: Watch) -> bool:
    """Try the step where it can change nothing."""
    recorder = Recorder()
    try:
        with watch.watching(), recorder:
            step()
    except (Exception, Declined) as error:
        return not isinstance(error, Declined)
    finally:
        watch.undo()
        recorder.rewind_generators()
    return False


def _load(traced: _Traced, program: Program, request: Request, captured: list[Tensor]) -> None:
    def check(machine: Machine) -> None:
        program.machine = machine
        try:
            with _own_saved_tensors():
                require_agreement(program, request, captured)
        finally:
            del program.machine

    try:
        machine = machine_for(program.layout, f"the step of {name_of(request.cell)}", check)
        if request.batch == 1:  # it may have been traced as two, which the step may have noticed
            check(machine)
    except Disagreement as declined:  # any other refusal is of this batch alone
        traced.program = declined.anew()
        raise
    program.machine = machine
