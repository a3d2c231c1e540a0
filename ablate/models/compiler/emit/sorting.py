"""Emit a call of torch's own `sort` or `topk`, through its C interface.

Unless a sort is stable, the order of equal values depends on the algorithm that torch was built
with. Running that same kernel is the one way to get the loop's order on every build.
"""

import ctypes
import math

import torch
from llvmlite import binding
from llvmlite import ir as llvm

from ablate.models.compiler.emit.instructions import POINTER, counting, element, read, variable
from ablate.models.compiler.statements import Assignment
from ablate.models.simd.native import FLOAT, INDEX, INT32, call_llvm, emit

_FUNCTIONS = "cpu_sort", "cpu_topk", "dtype_float32", "device_type_cpu"
_FUNCTIONS += "create_tensor_from_blob", "get_data_ptr", "delete_tensor_object"  # type: ignore[assignment]


def _link() -> bool:
    """Make torch's C functions known to compiled code. Return whether this build has them all."""
    try:
        library = ctypes.CDLL(torch._C.__file__)
        for name in (f"aoti_torch_{each}" for each in _FUNCTIONS):
            binding.add_symbol(name, ctypes.cast(library[name], ctypes.c_void_p).value)
    except (OSError, AttributeError):
        return False
    return True


IS_LINKED = _link()


def emit_order(keys: llvm.Value, target: llvm.Value, statement: Assignment, lanes: int) -> None:
    """Emit an `order` statement. Its two buffers hold `lanes` floats for each element."""
    outer, size, inner, count, is_descending, is_sorted = statement.formula.attribute
    sizes = outer, size, inner * lanes
    strides = size * sizes[2], sizes[2], 1
    source, values, indices, data = (_array((0,)) for _ in range(4))  # for torch to fill
    kind = _call("dtype_float32"), _call("device_type_cpu"), INT32(-1)
    layout = INDEX(3), _array(sizes), _array(strides), INDEX(0)
    _call("create_tensor_from_blob", keys, *layout, *kind, source)
    tensor, along = read(source, INDEX), (INDEX(1), INT32(int(is_descending)))
    if count is None:
        _call("cpu_sort", tensor, *along, values, indices)
    else:
        _call("cpu_topk", tensor, INDEX(count), *along, INT32(int(is_sorted)), values, indices)
    _call("get_data_ptr", read(indices, INDEX), data)
    found = read(data, POINTER)
    with counting(0, math.prod([outer, count or size, sizes[2]])) as place:
        emit().store(emit().sitofp(read(found, INDEX, place), FLOAT), element(target, FLOAT, place))
    for each in (source, values, indices):
        _call("delete_tensor_object", read(each, INDEX))


def _call(name: str, *arguments: llvm.Value) -> llvm.Value:
    return call_llvm(f"aoti_torch_{name}", INT32, *arguments)


def _array(numbers: tuple[int, ...]) -> llvm.Value:
    kind = llvm.ArrayType(INDEX, len(numbers))
    emit().store(kind(list(map(INDEX, numbers))), array := variable(kind))
    return emit().inttoptr(emit().ptrtoint(array, INDEX), POINTER)  # an old llvmlite types `array`
