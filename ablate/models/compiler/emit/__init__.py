"""Compile a step's plan to machine code through LLVM, cache it on disk, and call it by ctypes.

Read it from the top down:

    program, costs             a call from Python, and the choices that depend on the step's sizes
    layout, groups, totals     the memory, how samples share it, and the weights' gradients
    driver, movers             the loops over time, and the copies to and from tensors
    kernels, nests             the loops of each kernel, and the choice of their order
    registers, instructions    the loads, stores and arithmetic in them
"""

import ctypes
import hashlib
from functools import cache
from pathlib import Path
from typing import Any

import llvmlite
from llvmlite import binding

from ablate.models import simd
from ablate.models.compiler.cache import cached
from ablate.models.compiler.emit.driver import module_of
from ablate.models.compiler.emit.layout import CallLayout
from ablate.models.simd.compiler import _TARGET

_ENTRY = ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * 10)


class MachineCode:
    """A compiled step, whose `forward` and `backward` run one group of sequences.

    Both take ten integers: the address of the table of tensor pointers; the address of the
    group's lengths (-1 for an absent sample); its first sample's index; the size of the time axis;
    its longest length; the addresses of the tape's frames and of its large states; -1 to keep
    every step there or 0 to keep only the last; the address of working memory; and the number of
    the thread, which has its own copy of each total.
    """

    def __init__(self, code: bytes) -> None:
        self._engine = binding.create_mcjit_compiler(binding.parse_assembly(""), _target())
        self._engine.add_object_file(binding.ObjectFileRef.from_data(code))
        self._engine.finalize_object()
        self.forward, self.backward = (
            _ENTRY(self._engine.get_function_address(name)) for name in ("forward", "backward")
        )


_loaded: dict[str, MachineCode] = {}


def machine_for(layout: CallLayout, what: str) -> MachineCode:
    """Return a step's machine code, from the cache in memory or on disk, or newly compiled.

    `what` names the step in the progress message.
    """
    key = f"{_compiler_digest()} {layout.digest}"
    if key not in _loaded:
        _loaded[key] = MachineCode(cached(key, what, lambda: _compile(layout)))
    return _loaded[key]


def _target() -> Any:
    triple, processor, features = _TARGET
    return binding.Target.from_triple(triple).create_target_machine(
        cpu=processor, features=features, opt=2, codemodel="jitdefault", jit=True
    )


def _compile(layout: CallLayout) -> bytes:
    target, module = _target(), module_of(layout)
    module.triple, module.data_layout = _TARGET[0], str(target.target_data)
    parsed = binding.parse_assembly(str(module))
    parsed.verify()
    options = binding.create_pipeline_tuning_options(speed_level=1)
    options.loop_unrolling = options.loop_vectorization = options.slp_vectorization = False
    builder = binding.create_pass_builder(target, options)
    builder.getModulePassManager().run(parsed, builder)
    code: bytes = target.emit_object(parsed)
    return code


@cache
def _compiler_digest() -> str:
    digest = hashlib.sha256(repr((_TARGET, llvmlite.__version__)).encode())
    for folder in (Path(__file__).parent.parent, Path(simd.__file__).parent):
        for source in sorted(folder.rglob("*.py")):
            digest.update(source.read_bytes())
    return digest.hexdigest()
