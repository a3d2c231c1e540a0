"""A CUDA driver that runs kernels on fibres. The real cuda-bindings calls it, through C.

NVRTC really compiles each source. The driver then runs that source, as g++ has built it.
"""

import ctypes
import hashlib
import re
import subprocess
import threading
import traceback
from contextlib import suppress
from ctypes import POINTER, c_char_p, c_int, c_uint, c_void_p
from pathlib import Path

with suppress(ImportError):  # The tests of other GPUs import this too.
    from cuda.bindings.driver import CUdevice_attribute, CUfunction_attribute, CUresult

HERE = Path(__file__).parent
WITHOUT_ASKING = 48 * 1024  # bytes of shared memory
_HEAD = 64  # bytes of an image. The driver is not told its size.
_SIGNATURES = {
    "cuInit": [c_uint],
    "cuDriverGetVersion": [POINTER(c_int)],
    "cuDeviceGet": [POINTER(c_int), c_int],
    "cuDeviceGetAttribute": [POINTER(c_int), c_int, c_int],
    "cuDevicePrimaryCtxRetain": [POINTER(c_void_p), c_int],
    "cuCtxPushCurrent": [c_void_p],
    "cuCtxPopCurrent": [POINTER(c_void_p)],
    "cuModuleLoadData": [POINTER(c_void_p), c_void_p],
    "cuModuleGetFunction": [POINTER(c_void_p), c_void_p, c_char_p],
    "cuFuncSetAttribute": [c_void_p, c_int, c_int],
    "cuLaunchKernel": [c_void_p, *[c_uint] * 7, c_void_p, POINTER(c_void_p), c_void_p],
}


def build(target, *options, text=None):
    """Build a shared library with g++, unless an earlier process has."""
    if not target.exists():
        command = ["g++", "-std=c++20", "-shared", "-fPIC", "-o", target, *options]
        subprocess.run(command, input=text, text=True, check=True)
    return str(target)


class Refusal(Exception):
    """Its argument is the driver's status."""


def require(condition, status):
    if not condition:
        raise Refusal(getattr(CUresult, f"CUDA_ERROR_{status}"))


class Contexts(threading.local):
    def __init__(self):
        self.stack = []  # A new thread has no context.


class Driver:
    """Two cards like an H100. Tests change the attributes to get others."""

    version, capability, chip_bytes = 13000, (9, 0), 227 * 1024
    is_reversed = False  # the order of a block's threads

    def __init__(self, folder):
        self.folder = folder
        self.launches = []  # the card, the stream, and the bytes of shared memory of each
        self._contexts, self._handles, self._allowed = Contexts(), [None], {}
        self._one_at_a_time = threading.Lock()
        options = "-O1", "-Wl,-soname,libcuda.so.1", HERE / "fibres.cpp"
        self._fibres = ctypes.CDLL(build(folder / "fibres.so", *options), ctypes.RTLD_GLOBAL)
        self._fibres.launch.argtypes = [c_void_p, c_void_p, c_uint, c_int, c_int, ctypes.c_bool]
        self._fibres.launch.restype = ctypes.c_bool
        self._functions = {name.encode(): self._in_c(name) for name in _SIGNATURES}
        self._find = ctypes.CFUNCTYPE(c_void_p, c_char_p)(
            lambda name: ctypes.cast(self._functions.get(name), c_void_p).value
        )
        c_void_p.in_dll(self._fibres, "find_function").value = ctypes.cast(
            self._find, c_void_p
        ).value

    def _in_c(self, name):
        def function(*arguments):
            try:
                getattr(self, name)(*arguments)
            except Refusal as refusal:
                return int(refusal.args[0])
            except Exception:
                traceback.print_exc()
                return int(CUresult.CUDA_ERROR_UNKNOWN)
            return 0

        return ctypes.CFUNCTYPE(c_int, *_SIGNATURES[name])(function)

    def labelled(self, image, source):
        """Build `source` for fibres, and return NVRTC's `image` of it behind the library's name."""
        name = hashlib.sha256(source.encode()).hexdigest()
        source = re.sub(r"\b([a-z]\w+f)\(", r"__builtin_\1(", source)  # expf and the like
        for kernel in ("forward", "backward"):
            if f" {kernel}(" in source:
                source += f'extern "C" void run_{kernel}(Arguments* a) {{ {kernel}(*a); }}\n'
        options = "-O0", "-w", "-ffp-contract=off", "-include", HERE / "block.h", "-xc++", "-"
        build(self.folder / f"{name}.so", *options, text=source)
        return name.encode() + image

    def _card(self):
        require(self._contexts.stack, "INVALID_CONTEXT")
        return self._contexts.stack[-1] - 1

    def _new_handle(self, value):
        self._handles.append((self._card(), value))
        return len(self._handles) - 1

    def _behind(self, handle):
        card, value = self._handles[handle]
        require(card == self._card(), "INVALID_HANDLE")
        return value

    def cuInit(self, flags):
        require(flags == 0, "INVALID_VALUE")

    def cuDriverGetVersion(self, version):
        version[0] = self.version

    def cuDeviceGet(self, device, index):
        require(index in (0, 1), "INVALID_DEVICE")
        device[0] = index

    def cuDeviceGetAttribute(self, value, attribute, device):
        value[0] = {
            "COMPUTE_CAPABILITY_MAJOR": self.capability[0],
            "COMPUTE_CAPABILITY_MINOR": self.capability[1],
            "MULTIPROCESSOR_COUNT": 132,
            "MAX_SHARED_MEMORY_PER_BLOCK_OPTIN": self.chip_bytes,
        }[CUdevice_attribute(attribute).name.removeprefix("CU_DEVICE_ATTRIBUTE_")]

    def cuDevicePrimaryCtxRetain(self, context, device):
        context[0] = device + 1

    def cuCtxPushCurrent(self, context):
        self._contexts.stack.append(context)

    def cuCtxPopCurrent(self, context):
        context[0] = self._contexts.stack.pop()

    def cuModuleLoadData(self, module, image):
        name = ctypes.string_at(image, _HEAD).decode()
        module[0] = self._new_handle(ctypes.CDLL(str(self.folder / f"{name}.so")))

    def cuModuleGetFunction(self, function, module, name):
        entry = getattr(self._behind(module), f"run_{name.decode()}", None)
        require(entry, "NOT_FOUND")
        function[0] = self._new_handle(ctypes.cast(entry, c_void_p))

    def cuFuncSetAttribute(self, function, attribute, value):
        assert CUfunction_attribute(attribute).name.endswith("MAX_DYNAMIC_SHARED_SIZE_BYTES")
        require(value <= self.chip_bytes, "INVALID_VALUE")
        self._allowed[function] = value

    def cuLaunchKernel(self, function, *rest):
        blocks, *others, chip_bytes, stream, arguments, extra = rest
        threads = others.pop(2)
        require(others == [1] * 4 and blocks and 0 < threads <= 1024 and not extra, "INVALID_VALUE")
        require(chip_bytes <= self._allowed.get(function, WITHOUT_ASKING), "INVALID_VALUE")
        self.launches.append((self._card(), stream, chip_bytes))
        sizes = blocks, threads, chip_bytes, self.is_reversed
        with self._one_at_a_time:
            has_ended = self._fibres.launch(self._behind(function), arguments[0], *sizes)
        require(has_ended, "LAUNCH_FAILED")
