"""Move floats between memory and SIMD registers, and between the lanes of registers.

A `width` is the number of lanes in use. The others hold anything, and touch no memory.
"""

from collections.abc import Callable, Iterable, Sequence

from llvmlite import ir as llvm

from ablate.models.compiler.emit.instructions import (
    POINTER,
    REGISTER,
    WHOLE,
    as_number,
    constant,
    element,
    read,
    spread,
    variable,
)
from ablate.models.compiler.ir import Indexing
from ablate.models.simd.compiler import LANES
from ablate.models.simd.native import FLOAT, INDEX, INT32, call_llvm, emit

MASK = llvm.VectorType(llvm.IntType(1), LANES)

_ALIGNMENT = INT32(4)
_FLOATS_IN_A_LINE = 16


def load(address: llvm.Value, step: int, width: int) -> llvm.Value:
    """Load floats that lie `step` apart."""
    if step == 0 or width == 1:
        return spread(read(address, FLOAT))
    if step != 1:  # LLVM would not move a gather out of a loop.
        register = REGISTER(None)
        for lane in range(width):
            register = emit().insert_element(
                register, read(address, FLOAT, lane * step), INDEX(lane)
            )
        return register
    if width.bit_count() > 1:
        name = f"llvm.masked.load.v{LANES}f32.p0"
        return call_llvm(name, REGISTER, address, _ALIGNMENT, _mask(width), REGISTER(None))
    floats = emit().load(address, typ=llvm.VectorType(FLOAT, width), align=4)
    picks = (min(lane, width) for lane in range(LANES))
    return floats if width == LANES else _shuffled(floats, floats.type(None), picks)


def store(register: llvm.Value, address: llvm.Value, step: int, width: int) -> None:
    if step != 1 or width == 1:
        for lane in range(width):
            number = emit().extract_element(register, INDEX(lane))
            emit().store(number, element(address, FLOAT, lane * step))
    elif width.bit_count() > 1:
        name = f"llvm.masked.store.v{LANES}f32.p0"
        call_llvm(name, llvm.VoidType(), register, address, _ALIGNMENT, _mask(width))
    else:
        floats = register if width == LANES else _shuffled(register, register, range(width))
        emit().store(floats, address, align=4)


def gather(base: llvm.Value, offsets: llvm.Value, width: int) -> llvm.Value:
    if width == 1:
        return spread(read(base, FLOAT, emit().extract_element(offsets, INDEX(0))))
    name = f"llvm.masked.gather.v{LANES}f32.v{LANES}p0"
    addresses = _addresses(base, offsets)
    return call_llvm(name, REGISTER, addresses, _ALIGNMENT, _mask(width), REGISTER(None))


def scatter(register: llvm.Value, base: llvm.Value, offsets: llvm.Value, width: int) -> None:
    if width == 1:
        store(register, element(base, FLOAT, emit().extract_element(offsets, INDEX(0))), 1, 1)
        return
    name = f"llvm.masked.scatter.v{LANES}f32.v{LANES}p0"
    call_llvm(name, llvm.VoidType(), register, _addresses(base, offsets), _ALIGNMENT, _mask(width))


def fetcher(start: llvm.Value, floats: int, calls: int) -> Callable[[], None]:
    """Return a function that emits a prefetch. Run `calls` times, it covers all the `floats`."""
    cursor, share = variable(POINTER), -(-floats // calls)
    emit().store(start, cursor)

    def fetch() -> None:
        address, (to_read, into_level_2, as_data) = read(cursor, POINTER), map(INT32, (0, 2, 1))
        for offset in range(0, share, _FLOATS_IN_A_LINE):
            line = element(address, FLOAT, offset)
            call_llvm("llvm.prefetch.p0", llvm.VoidType(), line, to_read, into_level_2, as_data)
        emit().store(element(address, FLOAT, share), cursor)

    return fetch


def offsets(indices: Sequence[llvm.Value], lookup: Indexing) -> llvm.Value:
    """Emit the flat offsets for a gather or scatter, from one index for each axis of the array.

    Indices are clamped into range, because unused lanes hold garbage.
    """
    builder, total = emit(), WHOLE(lookup.strides.offset)
    for index, step, size in zip(indices, lookup.strides.steps, lookup.sizes, strict=True):
        if step:
            x, zero, last = as_number(index), constant(0), constant(size - 1)
            x = builder.select(builder.fcmp_ordered(">", x, zero), x, zero)
            x = builder.select(builder.fcmp_ordered("<", x, last), x, last)
            total = builder.add(total, builder.mul(builder.fptosi(x, WHOLE), WHOLE(step)))
    return total


def counted(first: llvm.Value, step: int) -> llvm.Value:
    """Return the floats first, first + step, first + 2 step and so on."""
    distances = WHOLE([step * lane for lane in range(LANES)])
    return emit().sitofp(emit().add(spread(emit().trunc(first, INT32)), distances), REGISTER)


def first_lanes(width: int, register: llvm.Value, others: llvm.Value) -> llvm.Value:
    return register if width == LANES else emit().select(_mask(width), register, others)


def shifted(register: llvm.Value, first: int) -> llvm.Value:
    """Move lane `first` and those after it to the front."""
    return _shuffled(register, register, range(first, first + LANES))


def across(
    combine: Callable[[llvm.Value, llvm.Value], llvm.Value], rows: Sequence[llvm.Value]
) -> llvm.Value:
    """Combine the lanes of each of up to `LANES` registers. Lane n of the result is for row n."""
    for _ in range(LANES.bit_length() - 1):
        pairs = zip(rows[::2], [*rows[1::2], rows[-1]], strict=False)
        rows = [
            combine(*(_shuffled(a, b, range(first, 2 * LANES, 2)) for first in (0, 1)))
            for a, b in pairs
        ]
    return rows[0]


def transposed(registers: Sequence[llvm.Value]) -> list[llvm.Value]:
    """Transpose the square matrix whose rows are these registers."""
    rows = list(registers)
    for scale in (2**power for power in range(LANES.bit_length() - 1)):
        low = [LANES + i - scale if i & scale else i for i in range(LANES)]
        high = [LANES + i if i & scale else i + scale for i in range(LANES)]
        for row in (row for row in range(LANES) if not row & scale):
            pair = rows[row], rows[row + scale]
            rows[row], rows[row + scale] = _shuffled(*pair, low), _shuffled(*pair, high)
    return rows


def _shuffled(a: llvm.Value, b: llvm.Value, picks: Iterable[int]) -> llvm.Value:
    lanes = list(picks)
    return emit().shuffle_vector(a, b, llvm.VectorType(INT32, len(lanes))(lanes))


def _mask(width: int) -> llvm.Value:
    return MASK([int(lane < width) for lane in range(LANES)])


def _addresses(base: llvm.Value, offsets: llvm.Value) -> llvm.Value:
    wide = emit().sext(offsets, llvm.VectorType(INDEX, LANES))
    total = emit().add(spread(emit().ptrtoint(base, INDEX)), emit().mul(wide, wide.type(4)))
    return emit().inttoptr(total, llvm.VectorType(POINTER, LANES))
