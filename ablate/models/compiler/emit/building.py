"""Functions, loops and addresses in LLVM."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from llvmlite import ir as llvm

from ablate.models.simd.compiler import LANES
from ablate.models.simd.native import FLOAT, INDEX, emit, emitting

REGISTER = llvm.VectorType(FLOAT, LANES)
POINTER = llvm.PointerType()


@contextmanager
def function(
    module: llvm.Module, name: str, parameters: Sequence[llvm.Type], *, is_entry: bool = False
) -> Iterator[llvm.Function]:
    """No two of its pointers may reach the same memory, unless both only read it."""
    made = llvm.Function(module, llvm.FunctionType(llvm.VoidType(), parameters), name)
    made.attributes.add("nounwind")
    if not is_entry:
        made.linkage = "internal"
        made.attributes.add("noinline")  # one huge function would compile far more slowly
        for parameter in made.args:
            if parameter.type == POINTER:
                parameter.add_attribute("noalias")
    with emitting(llvm.IRBuilder(made.append_basic_block())):
        yield made
        emit().ret_void()


@contextmanager
def counting(start: int, stop: int | llvm.Value, step: int = 1) -> Iterator[llvm.Value]:
    """`for i in range(start, stop, step)`"""
    if isinstance(stop, int) and len(range(start, stop, step)) == 1:
        yield INDEX(start)
        return
    builder, end = emit(), INDEX(stop) if isinstance(stop, int) else stop
    before, body, after = builder.block, builder.append_basic_block(), builder.append_basic_block()
    builder.cbranch(builder.icmp_signed("<", INDEX(start), end), body, after)
    builder.position_at_end(body)
    counter = builder.phi(INDEX)
    counter.add_incoming(INDEX(start), before)
    yield counter
    following = builder.add(counter, INDEX(step), flags=["nsw"])
    counter.add_incoming(following, builder.block)
    builder.cbranch(builder.icmp_signed("<", following, end), body, after)
    builder.position_at_end(after)


def variable(kind: llvm.Type) -> llvm.Value:
    """A slot that LLVM keeps in a register."""
    with emit().goto_entry_block():
        return emit().alloca(kind)


def element(pointer: llvm.Value, kind: llvm.Type, index: int | llvm.Value) -> llvm.Value:
    """The address of pointer[index], in an array of `kind`."""
    index = INDEX(index) if isinstance(index, int) else index
    return emit().gep(pointer, [index], source_etype=kind)


def read(pointer: llvm.Value, kind: llvm.Type, index: int | llvm.Value = 0) -> llvm.Value:
    return emit().load(element(pointer, kind, index), typ=kind)


def spread(scalar: llvm.Value) -> llvm.Value:
    """The scalar in every lane."""
    kind, picks = llvm.VectorType(scalar.type, LANES), llvm.VectorType(llvm.IntType(32), LANES)
    first = emit().insert_element(kind(llvm.Undefined), scalar, INDEX(0))
    return emit().shuffle_vector(first, first, picks(None))
