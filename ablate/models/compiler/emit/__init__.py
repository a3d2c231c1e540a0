"""Compile a step's plan to machine code through LLVM, cache it on disk, and call it by ctypes.

Each lane of a register holds one sample. `driver` writes the loops over time, `kernels` the loops
of each kernel, and `instructions` the arithmetic in them.
"""

import ctypes
import hashlib
import os
from contextlib import ExitStack, suppress
from functools import cache
from pathlib import Path
from typing import Any

import llvmlite
from filelock import FileLock
from llvmlite import binding
from platformdirs import user_cache_path

from ablate.models import simd
from ablate.models.compiler.emit.driver import module_of
from ablate.models.compiler.plan import CallLayout
from ablate.models.simd.compiler import _TARGET
from ablate.models.simd.progress import compiling

# A file holds this line, the SHA-256 of the rest, and an object file.
_HEADER = b"ablate compiled step, format 1\n"
_ENTRY = ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * 8)


class MachineCode:
    """A compiled step, whose `forward` and `backward` run one group of `LANES` sequences.

    Both take eight integers: the address of the table of tensor pointers; the address of the
    group's lengths (-1 for an unused lane); its first sample's index; the size of the time axis;
    its longest length; the address of the tape (values saved for the backward pass); -1 to save
    every step there or 1 to keep only the last two; and the address of scratch memory.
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
    key = hashlib.sha256(f"{_compiler_digest()} {layout.digest}".encode()).hexdigest()[:32]
    if key in _loaded:
        return _loaded[key]
    path = (
        Path(os.environ.get("ABLATE_CACHE") or user_cache_path("ablate")) / "steps" / f"{key}.step"
    )
    with ExitStack() as stack:
        if (code := _read(path)) is None:
            with suppress(OSError):  # the folder is read-only, so each process compiles for itself
                path.parent.mkdir(parents=True, exist_ok=True)
                stack.enter_context(FileLock(path.with_suffix(".lock")))
            code = _read(path)  # another worker may have been at it
        if code is None:
            with compiling(what):
                code = _compile(layout)
            _write(path, code)
    return _loaded.setdefault(key, MachineCode(code))


def _read(path: Path) -> bytes | None:
    try:
        content = path.read_bytes().removeprefix(_HEADER)
    except OSError:
        return None
    checksum, code = content[:32], content[32:]
    return code if hashlib.sha256(code).digest() == checksum else None


def _write(path: Path, code: bytes) -> None:
    """Save code to the cache. A half-written file fails its checksum, so no reader uses it."""
    with suppress(OSError):
        path.write_bytes(_HEADER + hashlib.sha256(code).digest() + code)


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
