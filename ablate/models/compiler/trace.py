"""Run one step and its backward pass on a real batch, and record what torch did."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.overrides import TorchFunctionMode

from ablate.models.compiler.flow import Flow, leaves_behind
from ablate.models.compiler.loop import Cell, call, is_batch
from ablate.models.compiler.notices import Declined
from ablate.models.compiler.reads import is_asked_by_user, users_line
from ablate.models.compiler.recorder import OpRecorder, Region
from ablate.models.compiler.rules import COMPOSITES
from ablate.models.compiler.trees import TreeSpec, flatten, map_tensors, ordered_like, unflatten
from ablate.models.compiler.watch import StepWatch

_ENGINE = torch.autograd.Variable._execution_engine
_READS_VALUES = "reads a tensor's values into Python"
_LEAVES_THE_GRAPH = {
    **dict.fromkeys(("numpy", "__array__", "tolist", "__dlpack__", "__repr__"), _READS_VALUES),
    **dict.fromkeys(("data_ptr", "untyped_storage", "storage", "__format__"), _READS_VALUES),
    **dict.fromkeys(
        ("item", "__bool__", "__float__", "__int__", "__index__"),
        "branches on data, or turns a tensor into a number",
    ),
    **dict.fromkeys(("register_hook", "retain_grad"), "puts a hook on a tensor"),
    **dict.fromkeys(
        ("backward", "__set__", "apply_", "map_", "set_"), "changes a tensor outside the graph"
    ),
}
_OF_HISTORY = {"grad", "grad_fn", "is_leaf", "retains_grad", "_version", "_base", "is_inference"}
_OF_LAYOUT = {"stride", "storage_offset", "dim_order", "is_contiguous", "as_strided"}
# Given a list of tensors, these copy the numbers without an operation that could be recorded.
_CONSTRUCTORS = {torch.tensor, torch.as_tensor, torch.asarray, Tensor.new_tensor, Tensor.new}


class StepArguments(NamedTuple):
    """One step's arguments, flattened. Inputs are batch first."""

    inputs: Sequence[Tensor]
    inputs_spec: TreeSpec
    state: Sequence[Tensor]
    state_spec: TreeSpec
    state_axes: Sequence[int]  # where each has its batch
    wants_state: bool

    @property
    def batch(self) -> int:
        return len(self.inputs[0])


class TorchCall(NamedTuple):
    """A call of torch as the step made it in Python, with the tensors among its results."""

    function: Any
    positional: Sequence[Any]
    named: dict[str, Any]
    results: list[Tensor]

    @property
    def name(self) -> str:
        return str(getattr(self.function, "__name__", ""))


@dataclass
class StepTrace:
    """The recorded operations of a step, and where its arguments and results lie in memory."""

    recorder: OpRecorder
    inputs: list[Region]
    state: list[Region]
    outputs: list[Region]
    outputs_spec: TreeSpec
    new_state: list[Region | None]  # None for a part that nothing will read
    torch_calls: list[TorchCall]
    flow: Flow = Flow((), 0, 0)  # noqa: RUF009
    # The backward pass. None stands for a tensor that has no gradient.
    d_outputs: list[Region | None] = field(default_factory=list)
    d_new_state: list[Region | None] = field(default_factory=list)
    d_inputs: list[Region | None] = field(default_factory=list)
    d_state: list[Region | None] = field(default_factory=list)
    d_captured: dict[int, Region] = field(default_factory=dict)  # by buffer


class Substitution(TorchFunctionMode):
    """A torch mode that replaces each `old` tensor by `new` in calls, given (old, new) pairs."""

    def __init__(self, pairs: Iterable[tuple[Tensor, Tensor]] = ()) -> None:
        super().__init__()
        self.by_id = {id(original): substitute for original, substitute in pairs}

    def of(self, tensor: Tensor) -> Tensor:
        return self.by_id.get(id(tensor), tensor)

    def __torch_function__(
        self, function: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        args, kwargs = map_tensors(self.of, (args, kwargs or {}))
        return function(*args, **kwargs)


def as_leaf(tensor: Tensor) -> Tensor:
    """Return the tensor without its history and hooks, so that a backward pass stops there."""
    has_more = tensor.grad_fn is not None or tensor._backward_hooks
    return tensor.detach().requires_grad_() if has_more else tensor


class _Rewriter(Substitution):
    """A `TorchFunctionMode` that keeps a step compilable while it is traced.

    It rejects calls such as `.item()`, and replaces the likes of convolutions by simpler calls.
    """

    def __init__(self, recorder: OpRecorder) -> None:
        super().__init__()
        self._recorder = recorder
        self.calls: list[TorchCall] = []

    def of(self, tensor: Tensor) -> Tensor:
        is_new = id(tensor) not in self.by_id and not self._recorder.knows(tensor)
        if is_new and (substitute := as_leaf(tensor)) is not tensor:
            self.by_id[id(tensor)] = substitute  # the recorder keeps the original, and so its id
        return super().of(tensor)

    def __torch_function__(
        self, function: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        name = getattr(function, "__name__", "")
        try:
            if name in _LEAVES_THE_GRAPH:
                raise Declined(_LEAVES_THE_GRAPH[name])
            if function in _CONSTRUCTORS and _lists_tensors([*args, *(kwargs or {}).values()]):
                raise Declined(f"{_READS_VALUES}. Use torch.stack")
            if _reads_indices(name, [*args[1:], *(kwargs or {}).values()]):
                raise Declined(_READS_VALUES)
            if name == "__get__":
                name = function.__self__.__name__ if hasattr(function.__self__, "__name__") else ""
            if self._would_differ(name, args) and is_asked_by_user():
                raise Declined(f"uses a tensor's {name}, which can differ from step to step")
            rewritten = COMPOSITES.get(function, function)
            result = super().__torch_function__(rewritten, types, args, kwargs)
        except Declined as declined:
            raise Declined(declined.reason, declined.place or f"{name} at {users_line()}") from None
        tensors = [each for each in flatten(result)[0] if isinstance(each, Tensor)]
        if tensors or result is None:  # and not a question, such as for a size
            self.calls.append(TorchCall(function, args, kwargs or {}, tensors))
        return result

    def _would_differ(self, question: str, args: Any) -> bool:
        """Whether the loop could get another answer than the trace, which has stand-ins."""
        if question in _OF_HISTORY:
            return True
        if question == "requires_grad":  # The traced state needs a gradient, and a first may not.
            return self._recorder.knows(args[0]) and bool(args[0].requires_grad)
        return question in _OF_LAYOUT and self._recorder.knows(args[0])


def _reads_indices(name: str, arguments: list[Any]) -> bool:
    """Whether torch would copy the numbers out of a tensor of indices, without an operation."""
    if name in ("__getitem__", "__setitem__"):
        return _lists_tensors(list(index) if type(index := arguments[0]) is tuple else [index])
    return name == "tensor_split" and _lists_tensors([arguments])


def _lists_tensors(arguments: list[Any]) -> bool:
    lists = [each for each in arguments if isinstance(each, list | tuple)]
    return any(isinstance(each, Tensor) for each in flatten(lists)[0])


def trace(
    cell: Cell, example: StepArguments, watch: StepWatch, may_fill_caches: bool = True
) -> StepTrace:
    """Record one step's torch operations, forward and backward, without using up random numbers.

    Raises `Declined` if the step mutates the cell except to fill a cache.
    """
    first = _watched(cell, example, watch)
    if (changed := watch.changed_since()) is None:
        return first
    filled = watch.contents()
    second = _watched(cell, example, watch)
    if not may_fill_caches or watch.changed_since(filled) or not _are_alike(first, second):
        raise Declined(f"changes {changed}. Pass that in the state instead")
    return second


def _are_alike(first: StepTrace, second: StepTrace) -> bool:
    def described(trace: StepTrace) -> object:
        constants = {buffer: each.tolist() for buffer, each in trace.recorder.constants.items()}
        captured = {buffer: id(each) for buffer, each in trace.recorder.captured.items()}
        return trace.recorder.calls, constants, captured, trace.outputs, trace.new_state

    return described(first) == described(second)


def _watched(cell: Cell, example: StepArguments, watch: StepWatch) -> StepTrace:
    recorder, is_differentiated = OpRecorder(), torch.is_grad_enabled()
    try:
        with _plain_torch(), torch.set_grad_enabled(is_differentiated), watch.watching():
            return _traced_step(cell, example, recorder)
    finally:
        recorder.rewind_generators()


@contextmanager
def _plain_torch() -> Iterator[None]:
    """Set torch up for tracing: no fused kernels, which cannot be compiled, and a forked RNG.

    A GPU's backward pass stays in this thread, which is the one that is watched.
    """
    had_mkldnn = torch._C._get_mkldnn_enabled()
    torch._C._set_mkldnn_enabled(False)
    try:
        with (
            without_cudnn(),
            torch.inference_mode(False),
            torch.autograd.set_multithreading_enabled(False),
            torch.random.fork_rng([]),
            sdpa_kernel(SDPBackend.MATH),
        ):
            yield
    finally:
        torch._C._set_mkldnn_enabled(had_mkldnn)


@contextmanager
def without_cudnn() -> Iterator[None]:
    was_enabled = torch._C._get_cudnn_enabled()
    torch._C._set_cudnn_enabled(False)
    try:
        yield
    finally:
        torch._C._set_cudnn_enabled(was_enabled)


def _traced_step(cell: Cell, example: StepArguments, recorder: OpRecorder) -> StepTrace:
    is_differentiated = torch.is_grad_enabled()

    def fresh(tensor: Tensor, needs_gradient: bool) -> Tensor:
        copy = tensor.detach().clone(memory_format=torch.contiguous_format)
        return copy.requires_grad_(is_differentiated and needs_gradient)

    inputs = [fresh(each, each.requires_grad) for each in example.inputs]
    state = [fresh(each, each.is_floating_point()) for each in example.state]
    given = [[recorder.given(each) for each in group] for group in (inputs, state)]
    rewriter = _Rewriter(recorder)
    rewriter.calls.append(TorchCall(None, (), {}, [*inputs, *state]))
    with recorder, rewriter:
        x = unflatten(inputs, example.inputs_spec)
        y, after = call(cell, x, unflatten(state, example.state_spec))
    outputs, outputs_spec = flatten(y)
    new_state, state_spec = flatten(ordered_like(after, example.state_spec))
    if not all(is_batch(each, example.batch) for each in outputs):
        raise Declined("has an output that is not a tensor with the batch first")
    if state_spec != example.state_spec or _kinds(new_state) != _kinds(state):
        raise Declined("returns a state of other parts, shapes or dtypes than it was given")

    rewriter.calls.append(TorchCall(None, (*outputs, *new_state), {}, []))
    result = StepTrace(
        recorder,
        given[0],
        given[1],
        [recorder.region(each) for each in outputs],
        outputs_spec,
        [recorder.region(each) for each in new_state],
        rewriter.calls,
    )
    if not example.wants_state:
        _drop_unread_state(result)
        new_state = [
            t if r else t.new_empty(0) for t, r in zip(new_state, result.new_state, strict=True)
        ]
    if is_differentiated and any(each.requires_grad for each in (*outputs, *new_state)):
        _trace_backward(result, rewriter, [*inputs, *state], [*outputs, *new_state])
    return result


def _drop_unread_state(trace: StepTrace) -> None:
    """Set to None each entry of `trace.new_state` that can never affect an output."""
    needed, count = {each.buffer for each in trace.outputs}, 0
    pairs = list(zip(trace.state, trace.new_state, strict=True))
    while len(needed) > count:
        count = len(needed)
        for each in reversed(trace.recorder.calls):
            if any(result and result.buffer in needed for result in each.results):
                needed |= {r.buffer for r in flatten(each.arguments)[0] if isinstance(r, Region)}
        needed |= {new.buffer for old, new in pairs if new and old.buffer in needed}
    trace.new_state = [new if old.buffer in needed else None for old, new in pairs]


def _kinds(tensors: Sequence[Any]) -> list[object]:
    return [(each.shape, each.dtype) if isinstance(each, Tensor) else None for each in tensors]


def _trace_backward(
    trace: StepTrace, substitution: Substitution, arguments: list[Tensor], results: list[Tensor]
) -> None:
    recorder = trace.recorder
    captured = dict(recorder.captured)
    sources = [*arguments, *map(substitution.of, captured.values())]
    wanted = [each for each in sources if each.requires_grad]
    differentiable = [each for each in results if each.requires_grad]
    if not leaves_behind(differentiable) <= set(map(id, wanted)):
        raise Declined("passes a hooked or computed tensor from outside to an autograd.Function")
    trace.flow = Flow.of(results, sources, len(trace.inputs), len(trace.outputs))

    seeds = [each.new_zeros(each.shape) if each.requires_grad else None for each in results]
    regions = [None if seed is None else recorder.given(seed) for seed in seeds]
    start = _Seed.apply([seed for seed in seeds if seed is not None], *differentiable)  # type: ignore[no-untyped-call]
    recorder.is_backward = True
    # torch.autograd.grad would leave the rewriter's mode, and so hide a Function's own `backward`.
    arguments_of_engine = (start,), (torch.ones_like(start),), False, False, tuple(wanted)
    with recorder, substitution:
        found = iter(_ENGINE.run_backward(*arguments_of_engine, True, False))
    gradients = [next(found) if each.requires_grad else None for each in sources]
    places = [None if each is None else recorder.region(each) for each in gradients]

    outputs, inputs = len(trace.outputs), len(trace.inputs)
    trace.d_outputs, trace.d_new_state = regions[:outputs], regions[outputs:]
    trace.d_inputs, trace.d_state = places[:inputs], places[inputs : len(arguments)]
    pairs = zip(captured, places[len(arguments) :], strict=True)
    trace.d_captured = {buffer: place for buffer, place in pairs if place is not None}


class _Seed(torch.autograd.Function):
    """A dummy scalar loss, whose backward pass gives each of `results` its gradient in `seeds`.

    It replaces autograd's `grad_outputs` argument, which would import SymPy, slowly.
    """

    @staticmethod
    def forward(context: Any, seeds: list[Tensor], *results: Tensor) -> Tensor:
        context.seeds = seeds
        return torch.zeros(())

    @staticmethod
    def backward(context: Any, _: Tensor) -> tuple[Tensor | None, ...]:
        return None, *context.seeds
