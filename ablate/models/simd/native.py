"""The bridge between Numba and the toolkit's own value types.

A `Native` is a Python object around a few LLVM values, and its methods emit LLVM instructions.
They run once, while Numba compiles the kernel function that uses them. To learn the type of a
result, the same method is first run on a scratch function that is thrown away.
"""

# Numba's extension API is only partly typed.
# mypy: disable-error-code="attr-defined, no-untyped-call, untyped-decorator"

import operator
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any, ClassVar, TypeVar

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.imputils import lower_builtin, lower_cast, lower_getattr_generic
from numba.core.typeconv import Conversion
from numba.core.typing.templates import AbstractTemplate, AttributeTemplate, infer_getattr
from numba.core.typing.templates import infer_global as declare
from numba.extending import NativeValue, models, register_model, unbox

from ablate.models.simd.compiler import IS_X86

F = TypeVar("F", bound=Callable[..., Any])

FLOAT = ir.FloatType()
INDEX = ir.IntType(64)
INT32 = ir.IntType(32)

_FLUSH_RESULTS_AND_INPUTS = 0x8040  # the FTZ and DAZ bits of MXCSR

_builders: list[ir.IRBuilder] = []  # Numba compiles under a global lock


def emit() -> ir.IRBuilder:
    """Return the LLVM IR builder of the function that is being compiled."""
    return _builders[-1]


@contextmanager
def emitting(builder: ir.IRBuilder) -> Iterator[None]:
    _builders.append(builder)
    try:
        yield
    finally:
        _builders.pop()


def call_llvm(name: str, result: ir.Type, *arguments: ir.Value) -> ir.Value:
    signature = ir.FunctionType(result, [argument.type for argument in arguments])
    return emit().call(cgutils.get_or_insert_function(emit().module, signature, name), arguments)


class Native:
    """Base class of custom types in Numba kernels, such as tiles and pointers.

    `parts` are its run-time LLVM values, and `traits` its compile-time properties, such as a shape.
    """

    PART_TYPES: ClassVar[tuple[ir.Type, ...]]  # unless they depend on the traits

    def __init__(self, parts: Sequence[ir.Value], *traits: Hashable) -> None:
        self.parts = list(parts)
        self.traits = traits

    @classmethod
    def part_types(cls, *traits: Any) -> list[ir.Type]:
        return list(cls.PART_TYPES)

    @classmethod
    def common_traits(cls, traits: Any, other: Any) -> tuple[Hashable, ...] | None:
        """Unify two types' compile-time properties, such as shapes, or return None if they clash.

        `other` is None when the second type is a plain number.
        """
        return None

    @classmethod
    def convert(cls, value: Any, *traits: Any) -> "Native":
        """Cast `value` to this class with the given compile-time properties, such as a shape."""
        raise NotImplementedError


class NativeType(types.Type):
    """The Numba type of a `Native` subclass with given compile-time properties, such as a shape."""

    def __init__(self, kind: type[Native], *traits: Hashable) -> None:
        self.kind, self.traits = kind, traits
        # Numba tells types apart by name, and two kernels may each have a record called Frame.
        super().__init__(f"{kind.__module__}.{kind.__qualname__}{traits}")

    @property
    def struct(self) -> ir.Type:
        return ir.LiteralStructType(self.kind.part_types(*self.traits))

    def unify(self, context: Any, other: types.Type) -> "NativeType | None":
        traits = None
        if isinstance(other, NativeType) and other.kind is self.kind:
            traits = self.kind.common_traits(self.traits, other.traits)
        elif isinstance(other, types.Number):
            traits = self.kind.common_traits(self.traits, None)
        return None if traits is None else NativeType(self.kind, *traits)

    def can_convert_from(self, context: Any, other: types.Type) -> Any:
        return Conversion.safe if self.unify(context, other) == self else None


@register_model(NativeType)
class _NativeModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: NativeType) -> None:
        super().__init__(manager, numba_type, numba_type.struct)


class Argument:
    """Passes a `Native` value from Python to a compiled function, as raw addresses and integers."""

    def __init__(self, kind: type[Native], *parts: int) -> None:
        self._numba_type_ = _type_without_traits(kind)
        self.parts = parts


_type_without_traits: Callable[..., NativeType] = cache(NativeType)


@unbox(NativeType)
def _unbox(numba_type: NativeType, argument: ir.Value, unboxer: Any) -> NativeValue:
    builder, python = unboxer.builder, unboxer.pyapi
    numbers = python.object_getattr_string(argument, "parts")
    parts = []
    for position, part_type in enumerate(numba_type.struct.elements):
        number = python.long_as_longlong(python.tuple_getitem(numbers, position))
        parts.append(number if part_type == INDEX else builder.inttoptr(number, part_type))
    python.decref(numbers)
    return NativeValue(cgutils.make_anonymous_struct(builder, parts))


def _wrap(numba_type: types.Type, value: ir.Value) -> Any:
    """Convert a value of Numba's to a `Native`, a tuple, or an LLVM number."""
    if isinstance(numba_type, NativeType):
        parts = [emit().extract_value(value, i) for i in range(len(value.type.elements))]
        return numba_type.kind(parts, *numba_type.traits)
    if isinstance(numba_type, types.BaseTuple):
        members = enumerate(numba_type.types)
        return tuple(_wrap(member, emit().extract_value(value, i)) for i, member in members)
    return value


def unwrap(result: Native) -> ir.Value:
    return cgutils.make_anonymous_struct(emit(), result.parts)


def _placeholder(numba_type: types.Type) -> Any:
    if isinstance(numba_type, NativeType):
        return _wrap(numba_type, numba_type.struct(ir.Undefined))
    if isinstance(numba_type, types.BaseTuple):
        return tuple(map(_placeholder, numba_type.types))
    return (INDEX if isinstance(numba_type, types.Integer) else ir.DoubleType())(ir.Undefined)


@cache
def _result_type(function: Callable[..., Any], *argument_types: types.Type) -> types.Type:
    scratch = ir.Function(ir.Module(), ir.FunctionType(ir.VoidType(), []), "scratch")
    with emitting(ir.IRBuilder(scratch.append_basic_block())):
        result = function(*map(_placeholder, argument_types))
    return types.none if result is None else NativeType(type(result), *result.traits)


def _lowering(function: Callable[..., Any]) -> Callable[..., ir.Value]:
    def lower(context: Any, builder: ir.IRBuilder, signature: Any, values: Any) -> ir.Value:
        with emitting(builder):
            result = function(*map(_wrap, signature.args, values))
            return context.get_dummy_value() if result is None else unwrap(result)

    return lower


def _declare(function: Callable[..., Any], applies: Callable[[Any], bool]) -> None:
    class Template(AbstractTemplate):
        key = function

        def generic(self, arguments: Any, keywords: Any) -> Any:
            if keywords or not applies(arguments):
                return None
            arguments = [types.unliteral(argument) for argument in arguments]
            return _result_type(function, *arguments)(*arguments)

    declare(function, types.Function(Template))


def primitive(function: F) -> F:
    """Register `function`, which emits LLVM IR, as an intrinsic that Numba kernels can call."""
    _declare(function, lambda arguments: True)
    lower_builtin(function, types.VarArg(types.Any))(_lowering(function))
    return function


def _forward_operator(name: str, *operands: tuple[Any, ...]) -> None:
    function = getattr(operator, name)
    _declare(function, lambda arguments: any(isinstance(a, NativeType) for a in arguments))
    for operand_types in operands:
        lower_builtin(function, *operand_types)(_lowering(function))


for _name in ["add", "sub", "mul", "truediv", "iadd", "isub", "imul", "lt", "gt", "eq"]:
    _forward_operator(
        _name, (NativeType, NativeType), (NativeType, types.Number), (types.Number, NativeType)
    )
_forward_operator("neg", (NativeType,))
_forward_operator("getitem", (NativeType, types.Any))
_forward_operator("setitem", (NativeType, types.Any, types.Any))

_getter = cache(operator.attrgetter)


@infer_getattr
class _Attributes(AttributeTemplate):
    key = NativeType

    def generic_resolve(self, numba_type: NativeType, name: str) -> Any:  # type: ignore[override]
        return _result_type(_getter(name), numba_type)


@lower_getattr_generic(NativeType)
def _get_attribute(
    context: Any, builder: ir.IRBuilder, numba_type: NativeType, value: ir.Value, name: str
) -> ir.Value:
    with emitting(builder):
        return unwrap(getattr(_wrap(numba_type, value), name))


@lower_cast(types.Number, NativeType)
@lower_cast(NativeType, NativeType)
def _convert(
    context: Any, builder: ir.IRBuilder, source: types.Type, target: NativeType, value: ir.Value
) -> ir.Value:
    with emitting(builder):
        return unwrap(target.kind.convert(_wrap(source, value), *target.traits))


class FloatMode(Native):
    PART_TYPES = (INT32,)


def _write_mode(bits: ir.Value) -> None:
    slot = emit().alloca(INT32)
    emit().store(bits, slot)
    call_llvm("llvm.x86.sse.ldmxcsr", ir.VoidType(), slot)


@primitive
def flush_denormals() -> FloatMode:
    """Make this thread treat denormals as zero, and return the mode to `restore`.

    The DNC's allocation makes many denormals, and x86 is slow on them.
    """
    if not IS_X86:
        return FloatMode([INT32(0)])
    slot = emit().alloca(INT32)
    call_llvm("llvm.x86.sse.stmxcsr", ir.VoidType(), slot)
    callers = emit().load(slot)
    _write_mode(emit().or_(callers, INT32(_FLUSH_RESULTS_AND_INPUTS)))
    return FloatMode([callers])


@primitive
def restore(mode: FloatMode) -> None:
    if IS_X86:
        _write_mode(mode.parts[0])
