"""Turn the trace of a batch into the graph of one sample, by applying a rule to each operation."""

import inspect
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from operator import itemgetter
from typing import Any

import torch
from torch import Tensor

from ablate.models.compiler import host, ir
from ablate.models.compiler.host import BatchSum, Draw, Host, by_sample, draw_of
from ablate.models.compiler.ir import LARGEST_WHOLE, Node, Strides
from ablate.models.compiler.notices import Declined, mixes_samples
from ablate.models.compiler.recorder import Call, Region
from ablate.models.compiler.rules import RULES
from ablate.models.compiler.rules.cuda import masked
from ablate.models.compiler.trace import StepArguments, StepTrace
from ablate.models.compiler.trees import flatten, unflatten
from ablate.models.compiler.values import (
    BatchAxis,
    Value,
    apply,
    checked,
    full,
    overwritten,
    position,
    without_minus_zero,
)

# Options that say where and how a result is stored.
_STORAGE_OPTIONS = {"dtype", "layout", "device", "pin_memory", "memory_format", "non_blocking"}
_MAY_OVERFLOW = {"add", "sub", "rsub", "mul", "neg", "pow", "sum", "prod", "cumsum", "cumprod"}
_MAY_OVERFLOW |= {"mm", "bmm", "mv", "scatter_add", "index_add", "index_put", "_to_copy", "copy"}
_MAY_OVERFLOW |= {"div", "floor_divide", "remainder", "fmod", "abs", "addmm", "baddbmm", "dot"}
_MAY_OVERFLOW |= {"addcmul"}


@dataclass
class Graph:
    """The compiler's dataflow graph of one time step for one sample, forward and backward."""

    outputs: list[Node] = field(default_factory=list)
    new_state: list[Node | None] = field(default_factory=list)
    d_inputs: list[Node | None] = field(default_factory=list)
    d_state: list[Node | None] = field(default_factory=list)
    totals: dict[Host, BatchSum] = field(default_factory=dict)

    captured: dict[int, Host] = field(default_factory=dict)  # by buffer
    d_captured: dict[int, Host] = field(default_factory=dict)
    shared: list[Host] = field(default_factory=list)
    draws: list[Draw] = field(default_factory=list)
    rules: set[str] = field(default_factory=set)  # the names of those that built it

    @property
    def has_unbroken_ties(self) -> bool:
        """Whether it has a sort that gives up when it meets a tie."""
        return not self.rules.isdisjoint(["sort", "topk"])


class Lowering:
    """Converts a trace of torch operations into the compiler's `Graph`, left in `self.graph`.

    Operations on weights and constants alone stay in PyTorch. The others become graph nodes.
    """

    def __init__(self, trace: StepTrace, example: StepArguments, can_call_torch: bool) -> None:
        recorder, graph = trace.recorder, Graph()
        self.graph, self._recorder, self._samples = graph, recorder, example.batch
        self._can_call_torch = can_call_torch
        self._device = trace.inputs[0].device
        others = {each.device for each in recorder.buffers} - {torch.device("cpu")}
        if others.union(e.device for e in (*trace.outputs, *trace.new_state) if e) - {self._device}:
            raise Declined(f"uses or returns a tensor that is not on {self._device}")
        graph.captured = {buffer: Host() for buffer in recorder.captured}
        self._buffers: dict[int, Host | Value] = dict(graph.captured)
        self._buffers |= {b: Host(value=tensor) for b, tensor in recorder.constants.items()}
        self._shared: dict[Host, Value] = {}
        self._made: list[Node] = []  # by the forward pass

        first = [BatchAxis(0, example.batch)] * max(len(trace.inputs), len(trace.outputs))
        carried = [BatchAxis(axis, example.batch) for axis in example.state_axes]
        entering: list[tuple[str, Sequence[Region | None], list[BatchAxis]]] = [
            ("inputs", trace.inputs, first),
            ("state", trace.state, carried),
            ("d_outputs", trace.d_outputs, first),
            ("d_new_state", trace.d_new_state, carried),
        ]
        for kind, regions, axes in entering:
            for number, (region, batch) in enumerate(zip(regions, axes, strict=False)):
                if region is not None:
                    self._store(region, _input(kind, number, region.shape, batch))

        for call in recorder.calls:
            try:
                self._follow(call)
            except Declined as declined:
                raise Declined(declined.reason, call.place) from None

        def of_one(regions: Any, axes: list[BatchAxis]) -> list[Any]:
            return [r and self._value(r).per_sample(b) for r, b in zip(regions, axes, strict=False)]

        graph.outputs = of_one(trace.outputs, first)
        graph.new_state = of_one(trace.new_state, carried)
        self._keep_unused_checks()
        graph.d_inputs = of_one(trace.d_inputs, first)
        graph.d_state = of_one(trace.d_state, carried)
        graph.d_captured = {b: self._gradient(region) for b, region in trace.d_captured.items()}

    def _follow(self, call: Call) -> None:
        leaves, spec = flatten(call.arguments)
        regions = [leaf for leaf in leaves if isinstance(leaf, Region)]
        results: list[Any]
        if call.name == "native_dropout":
            mask, rate = self._draw(call), call.arguments[0][1]
            results = [masked(self._value(regions[0]), mask, 1 / (1 - rate)), mask]
        elif call.is_random:
            results = [self._draw(call)]
        elif all(isinstance(self._buffers[region.buffer], Host) for region in regions):
            if call.results == [None]:  # It only raises an error, such as for a singular matrix.
                self._assert(call, regions)
                return
            results = host.replayed(call, [self._host(region) for region in regions])
        else:
            values = [self._value(leaf) if isinstance(leaf, Region) else leaf for leaf in leaves]
            name = _rule_for(call, self._can_call_torch)
            results = _by_rule(RULES.get(name), call, regions, *unflatten(values, spec))
            self.graph.rules.add(name)
            self._made += [r.node for r in results if isinstance(r, Value) and not call.is_backward]
        for region, result in zip(call.results, results, strict=True):
            if region is not None and result is not None:
                if isinstance(result, BatchSum):
                    if not call.is_backward:
                        raise mixes_samples()
                    result = self._total(result)
                self._store(region, result)

    def _assert(self, call: Call, regions: list[Region]) -> None:
        """Have an operation without a result run at each call, along with the shared tensors."""
        (done,) = host.replayed(replace(call, results=[regions[0]]), list(map(self._host, regions)))
        if done and done.function:  # On constants it has just run.
            nothing = torch.zeros(1, dtype=torch.float32, device=self._device)
            self.graph.shared.append(host.computed(lambda _: nothing, done))

    def _keep_unused_checks(self) -> None:
        """Tie each check that no result depends on to an output, so that it is still made."""
        outputs = self.graph.outputs
        needed = set(ir.in_order(filter(None, [*outputs, *self.graph.new_state])))
        for each in ir.in_order(self._made) if outputs else ():
            if each.op == "checked" and each not in needed:
                holds = Value(each.arguments[1]).reduce("min", None).reshape(())
                outputs[0] = checked(Value(outputs[0]), holds).node

    def _total(self, total: BatchSum) -> Host:
        result = Host(is_total=True)
        self.graph.totals[result] = total
        return result

    def _gradient(self, region: Region) -> Host:
        buffer = self._buffers[region.buffer]
        if isinstance(buffer, Host) and (buffer.is_total or _is_zero(buffer)):
            return self._host(region)
        value = self._value(region)
        if ir.value_of(value.node) == 0:
            return Host(value=torch.zeros(region.shape, dtype=region.dtype, device=region.device))
        if region.device != self._device:
            raise Declined(f"trains a tensor that is not on {self._device}")
        if self._samples == 1:
            return self._total(by_sample(value.node, itemgetter(0)))
        if (batch := value.batch) is None:
            raise Declined("gives a weight a gradient that does not depend on the batch")
        return self._total(by_sample(value.node, partial(_into_batch, batch, region.shape)))

    def _draw(self, call: Call) -> Value:
        result = call.results[-1]
        assert result is not None
        batch = self._batch_of_draw(call, result)
        arguments = [self._as_number(each) for each in call.arguments[0]]
        self.graph.draws.append(draw_of(call, arguments, batch))
        return _input("draws", len(self.graph.draws) - 1, result.shape, batch)

    def _batch_of_draw(self, call: Call, result: Region) -> BatchAxis:
        """Infer a random tensor's batch axis: that of x in `rand_like(x)`, or else by its size."""
        model = call.arguments[0][0]
        if isinstance(model, Region):
            model = self._recorder.made_like.get(model.buffer, model)
            if model.shape == result.shape and (batch := self._value(model).batch):
                return batch
        if self._samples not in result.shape:
            raise Declined("draws random numbers that the whole batch shares")
        return BatchAxis(result.shape.index(self._samples), self._samples)

    def _as_number(self, argument: Any) -> Any:
        number = ir.value_of(self._value(argument).node) if isinstance(argument, Region) else None
        return argument if number is None else torch.tensor(number, dtype=argument.dtype)

    def _whole(self, region: Region) -> Region:
        whole = self._recorder.buffers[region.buffer]
        fits = region.dtype == whole.dtype and region.offset + host.span(region) <= host.span(whole)
        if not fits and 0 not in region.shape:
            raise Declined("reads memory as another dtype, or beyond its tensor")
        return whole

    def _host(self, region: Region) -> Host:
        buffer = self._buffers[region.buffer]
        assert isinstance(buffer, Host)
        return host.read(buffer, self._whole(region), region)

    def _value(self, region: Region) -> Value:
        return self._memory(region).strided(region.shape, region.steps, region.offset)

    def _memory(self, region: Region) -> Value:
        """Return a traced tensor's whole storage as a symbolic `Value`, to take views of."""
        buffer, whole = self._buffers[region.buffer], self._whole(region)
        if isinstance(buffer, Value):
            return buffer
        if buffer.is_total:
            raise mixes_samples()
        if buffer not in self._shared:
            value = _as_formula(buffer, whole)
            if value is None:
                value = Value(ir.node("shared", (), (host.span(whole),), len(self.graph.shared)))
                self.graph.shared.append(self._on_the_device(buffer, whole))
            self._shared[buffer] = value
        return self._shared[buffer]

    def _on_the_device(self, buffer: Host, whole: Region) -> Host:
        """Return a buffer as compiled code reads it. A step on a GPU may use the CPU's scalars."""
        if whole.device != self._device:
            flat = replace(whole, shape=(host.span(whole),), steps=(1,), offset=0)
            buffer, whole = host.read(buffer, whole, flat), replace(flat, device=self._device)
            buffer = host.laid_out(buffer, whole)
        return host.as_floats(buffer, whole)

    def _store(self, region: Region, result: Host | Value) -> None:
        whole = self._whole(region)
        if isinstance(result, Host):
            old = self._buffers.get(region.buffer)
            if region == whole:
                self._buffers[region.buffer] = host.laid_out(result, whole)
            elif isinstance(old, Host):
                self._buffers[region.buffer] = host.overwritten(old, whole, region, result)
            else:
                raise mixes_samples()
            return
        if region.dtype.is_complex or (
            region.dtype.is_floating_point and region.dtype.itemsize != 4
        ):
            raise Declined(f"computes in {region.dtype}, where only float32 compiles")
        value = full(region.shape, 0) if 0 in region.shape else result.reshape(region.shape)
        order = sorted(range(value.rank), key=lambda axis: -region.steps[axis])
        in_memory = value.permute(order)
        steps = tuple(region.steps[axis] * (region.shape[axis] > 1) for axis in order)
        if steps != ir.row_major(in_memory.shape) or host.span(region) != host.span(whole):
            is_new = region.buffer not in self._buffers
            old_memory = full([host.span(whole)], 0) if is_new else self._memory(region)
            in_memory = overwritten(old_memory, value, Strides(region.steps, region.offset))
        self._buffers[region.buffer] = in_memory


def _input(kind: str, number: int, shape: ir.Shape, batch: BatchAxis) -> Value:
    """Create a graph input, such as state tensor `number`. `shape` includes the batch."""
    node = ir.node("input", (), batch.of_one(shape), (kind, number))
    return Value(node, batch if batch.size > 1 else None)


def _rule_for(call: Call, can_call_torch: bool) -> str:
    """Return the operation's key in `RULES`, preferring a rule for integers or for its overload."""
    is_whole = not any(each and each.dtype.is_floating_point for each in call.results)
    names = [f"{call.name} of whole numbers"] * is_whole + [f"{call.name}.{call.op._overloadname}"]
    if call.name == "sort" and call.arguments[1].get("stable"):
        names.append("stable sort")
    names += [f"{call.name} in torch"] * can_call_torch
    return next((name for name in names if name in RULES), call.name)


def _by_rule(
    rule: Any, call: Call, regions: list[Region], args: Any, kwargs: dict[str, Any]
) -> list[Any]:
    options = {name: value for name, value in kwargs.items() if name not in _STORAGE_OPTIONS}
    dtypes = [region.dtype for region in call.results if region is not None]
    is_bitwise = call.name.startswith("bitwise") and dtypes != [torch.bool]
    is_truncated = call.name != "_to_copy" and "dtype" in kwargs and _truncates(regions, dtypes[0])
    if rule is None or is_bitwise or is_truncated or not _accepts(rule, args, options):
        raise Declined("uses an operation that has no rule")
    if not any(each.is_floating_point or each == torch.bool for each in dtypes):
        numbers = [each for each in flatten((args, options))[0] if isinstance(each, int | float)]
        if any(abs(each) >= LARGEST_WHOLE for each in numbers):
            raise Declined(f"uses a whole number of {LARGEST_WHOLE:,} or more")
    found = rule(*args, **options)
    results = found if isinstance(found, tuple) else [found]
    return [
        _cast(result, call, regions, region.dtype)
        if region and isinstance(result, Value)
        else result
        for region, result in zip(call.results, results, strict=True)
    ]


def _accepts(rule: Any, args: Any, options: dict[str, Any]) -> bool:
    try:
        inspect.signature(rule).bind(*args, **options)
    except TypeError:
        return False
    return True


def _truncates(regions: list[Region], dtype: torch.dtype) -> bool:
    return not dtype.is_floating_point and any(each.dtype.is_floating_point for each in regions)


def _cast(value: Value, call: Call, regions: list[Region], dtype: torch.dtype) -> Value:
    if dtype == torch.bool:
        return value if ir.origin(value.node).op in ir.BOOLEANS else value != 0
    if dtype.is_floating_point or dtype.is_complex or call.name not in _MAY_OVERFLOW:
        return value
    value = apply("trunc", value) if _truncates(regions, dtype) else value
    low, high = torch.iinfo(dtype).min, torch.iinfo(dtype).max
    fits = (value >= max(low, 1 - LARGEST_WHOLE)) & (value <= min(high, LARGEST_WHOLE - 1))
    return value if call.is_backward else checked(without_minus_zero(value), fits)


def _as_formula(buffer: Host, whole: Region) -> Value | None:
    """Return a constant tensor as a `full`, `arange` or `eye`, which need no storage, or None."""
    tensor, shape = buffer.value, [host.span(whole)]
    if tensor is None or not tensor.numel():
        return None
    if bool((tensor == tensor.flatten()[0]).all()):
        return full(shape, float(host.exact_floats(tensor).flatten()[0]))
    if whole.steps == (1,) and tensor.tolist() == list(range(len(tensor))):
        return position(shape, 0)
    if tensor.ndim == 2 and tensor.is_contiguous():
        rows, columns = (position(whole.shape, axis) for axis in range(2))
        if torch.equal(tensor, torch.eye(*whole.shape, dtype=whole.dtype, device=tensor.device)):
            return rows == columns
    return None


def _is_zero(buffer: Host) -> bool:
    return buffer.value is not None and not buffer.value.any()


def _into_batch(batch: BatchAxis, shape: ir.Shape, rows: Tensor) -> Tensor:
    """Merge per-sample `rows` [batch, ...] into a tensor of `shape` whose batch axis is `batch`."""
    split: Tensor = rows.unflatten(batch.axis + 1, (-1, batch.inner))
    return split.movedim(0, batch.axis + 1).reshape(shape)
