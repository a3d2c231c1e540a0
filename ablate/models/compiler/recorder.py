"""Record the torch operations that a step runs, and the memory that each reads and writes.

View operations are not recorded: each tensor is described as a strided region of a buffer.
"""

from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode

from ablate.models.compiler.generators import default_generator
from ablate.models.compiler.ir import Shape
from ablate.models.compiler.notices import Declined
from ablate.models.compiler.reads import users_line
from ablate.models.compiler.trees import Tree, flatten, map_tensors

# Their results do not depend on the values of their arguments.
_FACTORIES = {"lift_fresh", "lift_fresh_copy"} | {
    name
    for kind in ("zeros", "ones", "full", "empty")
    for name in (f"{kind}_like", f"new_{kind}", f"new_{kind}_strided")
}


@dataclass(frozen=True)
class Region:
    """A traced tensor, described by its storage's number, shape, strides (`steps`) and offset."""

    buffer: int
    shape: Shape
    steps: Shape
    offset: int
    dtype: torch.dtype
    device: torch.device


@dataclass(frozen=True)
class Call:
    """One recorded operation of torch."""

    op: Any  # an overload of torch.ops.aten
    arguments: Tree  # (positional, named), with a region for each tensor
    results: list[Region | None]
    is_backward: bool
    line: str = field(compare=False)

    @property
    def name(self) -> str:
        """The operation's name, without the underscore of its in-place form."""
        return str(self.op.overloadpacket.__name__).removesuffix("_")

    @property
    def is_random(self) -> bool:
        return torch.Tag.nondeterministic_seeded in self.op.tags

    @property
    def place(self) -> str:
        gradient = "the gradient's " if self.is_backward else ""
        return f"{gradient}{self.op}" + (f" at {self.line}" if self.line else "")


class OpRecorder(TorchDispatchMode):
    """A dispatch mode that records each operation run under it as a `Call`."""

    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.calls: list[Call] = []
        self.buffers: list[Region] = []  # each as it was made
        self.captured: dict[int, Tensor] = {}  # by buffer: what the step found outside itself
        self.constants: dict[int, Tensor] = {}  # by buffer: what a factory made
        self.made_like: dict[int, Region] = {}
        self.is_backward = False
        self._generators: dict[torch.Generator, Tensor] = {}
        self._read_only: set[int] = set()
        self._starts: list[int] = []
        self._known: dict[int, tuple[Tensor, int]] = {}  # kept alive, so that ids stay unique
        self._lines: dict[int, str] = {}  # by the number of the autograd node made there

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # Otherwise the first call imports torch.compile, which takes seconds.

    def given(self, tensor: Tensor) -> Region:
        """Register an argument of the step, which is read-only, and return its region."""
        region = self._new(tensor)
        self._read_only.add(region.buffer)
        return region

    def knows(self, tensor: Tensor) -> bool:
        """Whether the tensor is an argument or a result of the traced step, unlike a weight."""
        known = self._known.get(id(tensor))
        return known is not None and self.captured.get(known[1]) is not tensor

    def region(self, tensor: Tensor) -> Region:
        if id(tensor) not in self._known:
            is_plain = type(tensor) in (Tensor, torch.nn.Parameter) and not tensor.is_complex()
            if not is_plain or tensor.layout != torch.strided:
                raise Declined("uses a tensor that is not a plain one", users_line())
            self.captured[self.given(tensor).buffer] = tensor
        buffer = self._known[id(tensor)][1]
        offset = int(tensor.storage_offset()) - self._starts[buffer]
        shape, steps = tuple(tensor.shape), tensor.stride()
        return Region(buffer, shape, steps, offset, tensor.dtype, tensor.device)

    def read_in_backward(self) -> set[int]:
        """Return the buffers that the backward pass reads."""
        leaves = flatten([each.arguments for each in self.calls if each.is_backward])[0]
        return {each.buffer for each in leaves if isinstance(each, Region)}

    def rewind_generators(self) -> None:
        for generator, state in self._generators.items():
            generator.set_state(state)

    def __torch_dispatch__(
        self, op: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        with torch._C.DisableTorchFunction():
            return self._record(op, args, kwargs)

    def _record(self, op: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        tensors = [each for each in flatten((args, kwargs))[0] if isinstance(each, Tensor)]
        if any(each.is_inference() for each in tensors) and op._can_decompose():
            with self:  # autograd does this for all other tensors
                return op.decompose(*args, **kwargs)
        is_random = torch.Tag.nondeterministic_seeded in op.tags
        if not is_random and (not tensors or op.overloadpacket.__name__ in _FACTORIES):
            return self._constant(op, args, kwargs)

        call = Call(
            op, map_tensors(self.region, (args, kwargs)), [], self.is_backward, self._line()
        )
        writes = op._schema.is_mutable and torch.Tag.inplace_view not in op.tags
        self._require_harmless(call, tensors, writes)
        if is_random:
            device = kwargs.get("device") or (tensors[0].device if tensors else torch.device("cpu"))
            generator = kwargs.get("generator") or default_generator(device)
            self._generators.setdefault(generator, generator.get_state())

        result = op(*args, **kwargs)
        outputs = result if isinstance(result, tuple | list) else [result]
        if any(not isinstance(each, Tensor | None) for each in outputs):
            raise Declined("branches on data, or turns a tensor into a number", call.place)
        if writes:
            call.results.append(self.region(tensors[0]))
        elif all(self._is_view(each, tensors) for each in outputs):
            return result
        else:
            call.results.extend(None if each is None else self._new(each) for each in outputs)
        self.calls.append(call)
        return result

    def _require_harmless(self, call: Call, tensors: list[Tensor], writes: bool) -> None:
        """Decline an operation, before it runs, that has side effects or a data-dependent shape."""
        op = call.op
        if writes and (not op._schema.arguments[0].is_write or "out" in call.arguments[1]):
            raise Declined("writes to a tensor that it passes as an option", call.place)
        if "batch_norm" in call.name:  # it changes its statistics, and does not declare that
            raise Declined("uses an operation that has no rule", call.place)
        is_reshaped = torch.Tag.inplace_view in op.tags and not self.knows(tensors[0])
        if is_reshaped or (writes and self.region(tensors[0]).buffer in self._read_only):
            raise Declined("changes its input, its old state or a buffer in place", call.place)
        if _has_shape_from_data(call):
            raise Declined("picks elements by their values. Use torch.where", call.place)

    def _constant(self, op: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        result = op(*args, **kwargs)
        if isinstance(result, Tensor):
            if "empty" in op.overloadpacket.__name__:
                result.zero_()
            buffer = self._new(result).buffer
            self.constants[buffer] = result.new_empty_strided(result.shape, result.stride())
            self.constants[buffer].copy_(result)
            if op.overloadpacket.__name__.endswith("_like") and self.knows(args[0]):
                self.made_like[buffer] = self.region(args[0])
        return result

    def _new(self, tensor: Tensor) -> Region:
        self._known[id(tensor)] = tensor, len(self.buffers)
        self._starts.append(int(tensor.storage_offset()))
        self.buffers.append(self.region(tensor))
        return self.buffers[-1]

    def _is_view(self, output: Tensor | None, inputs: list[Tensor]) -> bool:
        for each in inputs:
            if output is not None and output.untyped_storage() is each.untyped_storage():
                self._known[id(output)] = output, self._known[id(each)][1]
                return True
        return False

    def _line(self) -> str:
        """Return the file and line of user code behind the running operation, for error messages.

        For a backward operation, that is the line of the matching forward one.
        """
        if not self.is_backward:
            line = users_line()
            self._lines.setdefault(torch._C._autograd._get_sequence_nr() - 1, line)
            return line
        node = torch._C._current_autograd_node()
        return users_line() or (self._lines.get(node._sequence_nr(), "") if node else "")


def _has_shape_from_data(call: Call) -> bool:
    if call.name in ("index", "index_put"):
        indices = call.arguments[0][1]
        return any(each and each.dtype in (torch.bool, torch.uint8) for each in indices)
    return torch.Tag.dynamic_output_shape in call.op.tags
