"""Between torch's tensors, which have a row for each sample, and buffers with a lane for each."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from llvmlite import ir as llvm

from ablate.models.compiler.emit.building import (
    POINTER,
    REGISTER,
    counting,
    element,
    function,
    read,
)
from ablate.models.simd.compiler import LANES
from ablate.models.simd.native import FLOAT, INDEX, emit
from ablate.models.simd.tiles import INT32

FLAGS = llvm.IntType(LANES)  # a bit for each lane
_MASK = llvm.VectorType(llvm.IntType(1), LANES)

# The buffer; the first lane's row, or null; the floats between rows and in one; the lanes that have
# a row; and the row of those that have none.
_PARAMETERS = [POINTER, POINTER, INDEX, INDEX, FLAGS, POINTER]


def define_load(module: llvm.Module, name: str, *, keeps_other_lanes: bool) -> llvm.Function:
    with _mover(module, name) as (made, rows):
        buffer, _, _, size, flags, _ = made.args

        def keep(register: llvm.Value, index: llvm.Value) -> None:
            if keeps_other_lanes:
                mask = emit().bitcast(flags, _MASK)
                register = emit().select(mask, register, read(buffer, REGISTER, index))
            emit().store(register, element(buffer, REGISTER, index))

        def block(first: llvm.Value) -> None:
            loaded = [
                emit().load(element(row, FLOAT, first), typ=REGISTER, align=4) for row in rows
            ]
            for column, register in enumerate(_transposed(loaded)):
                keep(register, emit().add(first, INDEX(column)))

        def single(index: llvm.Value) -> None:
            register = REGISTER(llvm.Undefined)
            for lane, row in enumerate(rows):
                register = emit().insert_element(register, read(row, FLOAT, index), INDEX(lane))
            keep(register, index)

        _columns(size, block, single)
    return made


def define_store(module: llvm.Module, name: str) -> llvm.Function:
    with _mover(module, name) as (made, rows):
        buffer, _, _, size, _, _ = made.args

        def block(first: llvm.Value) -> None:
            columns = [read(buffer, REGISTER, emit().add(first, INDEX(n))) for n in range(LANES)]
            for row, register in zip(rows, _transposed(columns), strict=True):
                emit().store(register, element(row, FLOAT, first), align=4)

        def single(index: llvm.Value) -> None:
            register = read(buffer, REGISTER, index)
            for lane, row in enumerate(rows):
                emit().store(
                    emit().extract_element(register, INDEX(lane)), element(row, FLOAT, index)
                )

        _columns(size, block, single)
    return made


def define_add(module: llvm.Module, name: str) -> llvm.Function:
    """Takes a total, a buffer to add to it, their size, and the lanes that count."""
    with function(module, name, [POINTER, POINTER, INDEX, FLAGS]) as made:
        total, buffer, size, flags = made.args
        mask = emit().bitcast(flags, _MASK)
        with counting(0, size) as index:
            term = emit().select(mask, read(buffer, REGISTER, index), REGISTER(None))
            added = emit().fadd(read(total, REGISTER, index), term)
            emit().store(added, element(total, REGISTER, index))
    return made


@contextmanager
def _mover(module: llvm.Module, name: str) -> Iterator[tuple[llvm.Function, list[llvm.Value]]]:
    with function(module, name, _PARAMETERS) as made:
        builder = emit()
        _, first_row, gap, _, flags, spare = made.args
        exists = builder.icmp_unsigned("!=", builder.ptrtoint(first_row, INDEX), INDEX(0))
        mask = builder.bitcast(builder.select(exists, flags, FLAGS(0)), _MASK)
        rows = [
            builder.select(
                builder.extract_element(mask, INDEX(lane)),
                element(first_row, FLOAT, builder.mul(gap, INDEX(lane))),
                spare,
            )
            for lane in range(LANES)
        ]
        yield made, rows


def _columns(
    size: llvm.Value, block: Callable[[llvm.Value], None], single: Callable[[llvm.Value], None]
) -> None:
    whole = emit().and_(size, INDEX(-LANES))
    with counting(0, whole, LANES) as first:
        block(first)
    with counting(0, emit().sub(size, whole)) as rest:
        single(emit().add(whole, rest))


def _transposed(registers: Sequence[llvm.Value]) -> list[llvm.Value]:
    """Swap the blocks off the diagonal, at every scale."""
    rows, picks = list(registers), llvm.VectorType(INT32, LANES)
    for scale in (2**power for power in range(LANES.bit_length() - 1)):
        low = picks([LANES + i - scale if i & scale else i for i in range(LANES)])
        high = picks([LANES + i if i & scale else i + scale for i in range(LANES)])
        for row in (row for row in range(LANES) if not row & scale):
            pair = rows[row], rows[row + scale]
            rows[row], rows[row + scale] = (emit().shuffle_vector(*pair, p) for p in (low, high))
    return rows
