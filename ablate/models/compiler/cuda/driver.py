"""Compile CUDA source with NVRTC and launch it on torch's stream. Only this file calls CUDA."""

import ctypes
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any

import torch
from cuda.bindings import driver, nvrtc

from ablate.models.compiler.cache import cached
from ablate.models.compiler.notices import Declined

# Every use of a value must round alike, so only the source says where to fuse a product and a sum.
OPTIONS = ["--fmad=false", "--disable-warnings"]

_ATTRIBUTES = driver.CUdevice_attribute
_CHIP_BYTES = driver.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES


class CudaError(RuntimeError):
    """A call of the CUDA driver or of NVRTC that failed."""


def _call(function: Any, *arguments: Any) -> Any:
    """Call a function of cuda-bindings, which returns a status first, and return the rest."""
    status, *results = function(*arguments)
    if status:
        raise CudaError(f"{function.__name__} gave {status.name}")
    return results[0] if len(results) == 1 else results


class Card:
    """One GPU, by torch's index of it, and the compiler that builds code for it."""

    def __init__(self, index: int) -> None:
        _call(driver.cuInit, 0)
        self._index, device = index, _call(driver.cuDeviceGet, index)
        major, minor, self.processors, self.chip_bytes = (
            _call(driver.cuDeviceGetAttribute, attribute, device)
            for attribute in (
                _ATTRIBUTES.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR,
                _ATTRIBUTES.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR,
                _ATTRIBUTES.CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT,
                _ATTRIBUTES.CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN,
            )
        )
        self._nvrtc = _call(nvrtc.nvrtcVersion)
        driver_major = _call(driver.cuDriverGetVersion) // 1000
        if driver_major < self._nvrtc[0]:
            raise CudaError(f"NVRTC {self._nvrtc[0]} is too new for a CUDA {driver_major} driver")
        self._target = _target(10 * major + minor)
        self._context = _call(driver.cuDevicePrimaryCtxRetain, device)  # which is torch's too

    def load(self, source: str, names: Sequence[str], chip_bytes: int, what: str) -> list[Any]:
        """Return the kernels `names`, compiled or from the cache. `what` names them to the user."""
        key = repr((source, self._target, self._nvrtc, OPTIONS))
        image = cached(key, what, lambda: compile_for(self._target, source))
        with self._current():
            module = _call(driver.cuModuleLoadData, image)
            kernels = [_call(driver.cuModuleGetFunction, module, name.encode()) for name in names]
            for kernel in kernels:  # More than 48 KiB has to be asked for.
                _call(driver.cuFuncSetAttribute, kernel, _CHIP_BYTES, chip_bytes)
        return kernels

    def launch(
        self, kernel: Any, blocks: int, threads: int, chip_bytes: int, argument: bytes
    ) -> None:
        """Queue a kernel of one argument, after all that torch has queued on its current stream."""
        stream = driver.CUstream(torch.cuda.current_stream(self._index).cuda_stream)
        pointers = (ctypes.c_char_p * 1)(argument)  # The driver copies it before it returns.
        sizes = blocks, 1, 1, threads, 1, 1, chip_bytes
        with self._current():
            _call(driver.cuLaunchKernel, kernel, *sizes, stream, ctypes.addressof(pointers), 0)

    @contextmanager
    def _current(self) -> Iterator[None]:
        """Make this GPU the thread's own. Autograd's thread may have none, and others another."""
        _call(driver.cuCtxPushCurrent, self._context)
        try:
            yield
        finally:
            _call(driver.cuCtxPopCurrent)


@cache
def card(index: int) -> Card:
    """Return the GPU that torch calls `cuda:index`, or raise `Declined` with the fix."""
    try:
        return Card(index)
    except (RuntimeError, OSError) as error:  # cuda-bindings raises these for a missing library
        cause = str(error).partition("\n")[0][:100].rstrip(". ")
        # Torch brings the NVRTC of its own CUDA, which therefore suits the driver and the GPU.
        major = str(torch.version.cuda).partition(".")[0]
        raise Declined(
            f"runs on a GPU for which cuda-bindings cannot compile: {cause}. Match torch's CUDA "
            f"with pip install 'cuda-bindings=={major}.*', and remove any NVRTC of another version"
        ) from None


def _target(capability: int) -> str:
    """Return NVRTC's name for the code that a GPU of this compute capability, such as 86, runs.

    Machine code loads on any driver of NVRTC's major version, whereas PTX needs one as new as
    NVRTC. So PTX is only for a GPU that NVRTC does not know, whose driver is newer.
    """
    known = [each for each in _call(nvrtc.nvrtcGetSupportedArchs) if each <= capability]
    if not known:
        raise CudaError(f"this NVRTC has dropped compute capability {capability / 10}")
    return f"sm_{capability}" if capability in known else f"compute_{max(known)}"


def compile_for(target: str, source: str) -> bytes:
    """Return machine code for a target such as `sm_90`, or PTX for one such as `compute_90`."""
    options = [each.encode() for each in (f"--gpu-architecture={target}", *OPTIONS)]
    program = _call(nvrtc.nvrtcCreateProgram, source.encode(), b"step.cu", 0, [], [])
    try:
        _call(nvrtc.nvrtcCompileProgram, program, len(options), options)
        return _read(program, "CUBIN" if target.startswith("sm_") else "PTX")
    except CudaError as error:
        log = _read(program, "ProgramLog").decode(errors="replace").strip("\0").partition("\n")[0]
        raise CudaError(f"{error}: {log}") from None
    finally:
        _call(nvrtc.nvrtcDestroyProgram, program)


def _read(program: Any, part: str) -> bytes:
    buffer = bytearray(_call(getattr(nvrtc, f"nvrtcGet{part}Size"), program))
    _call(getattr(nvrtc, f"nvrtcGet{part}"), program, buffer)
    return bytes(buffer)
