"""Flush denormals to zero while the kernel runs. Allocation makes many, and x86 is slow on them."""

from typing import Any

from llvmlite import ir

from ablate.models.simd.compiler import IS_X86
from ablate.models.simd.native import Native, call_llvm, emit, primitive
from ablate.models.simd.tiles import INT32

_FLUSH_RESULTS_AND_INPUTS = 0x8040  # the FTZ and DAZ bits of MXCSR


class FloatMode(Native):
    @classmethod
    def part_types(cls, *traits: Any) -> list[ir.Type]:
        return [INT32]


def _write_mode(bits: ir.Value) -> None:
    slot = emit().alloca(INT32)
    emit().store(bits, slot)
    call_llvm("llvm.x86.sse.ldmxcsr", ir.VoidType(), slot)


@primitive
def flush_denormals() -> FloatMode:
    """Change this thread's floating-point mode, and return the one to restore."""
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
