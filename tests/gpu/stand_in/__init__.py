"""Two stand-in GPUs, for a machine without one: `pytest -p tests.gpu.stand_in -m gpu tests/gpu`.

    tensors.cpp         tensors on cuda:0 and cuda:1, in the host's memory
    kernels.py          the operations that torch has only on a GPU
    driver.py           a CUDA driver, behind the real cuda-bindings and NVRTC
    fibres.cpp, block.h the threads of a block

They cannot be taken out of a process again, and must be there before its first backward pass.
"""

import ctypes
import os
import sys
import tempfile
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import torch

from tests.gpu.stand_in.driver import HERE, Driver, build
from tests.gpu.stand_in.kernels import KERNELS

STREAMS = [70, 71]  # the handle of torch's current stream on each card
# These have one kernel for all devices, which then looks for a loop of the device's own.
_GENERIC = ["copy_", "convolution", "convolution_backward"]
_kept = []
installed = None  # the driver


def pytest_configure(config):
    """ABLATE_STAND_IN names a folder in which the builds are kept from one run to the next."""
    folder = tempfile.TemporaryDirectory()
    config.add_cleanup(folder.cleanup)
    install(Path(os.environ.get("ABLATE_STAND_IN") or folder.name))


def install(folder):
    """Build the stand-ins in `folder`, unless they are there, and put them into this process."""
    from cuda.bindings import nvrtc

    from ablate.models.compiler.cuda import driver as cuda

    global installed
    installed = Driver(folder)
    _install_tensors(folder)
    compile_for = cuda.compile_for
    cuda.compile_for = lambda target, text: installed.labelled(compile_for(target, text), text)
    if nvrtc.nvrtcVersion()[1:] >= (12, 9):
        cuda.OPTIONS.append("--Ofast-compile=max")


def _install_tensors(folder):
    root = Path(torch.__file__).parent
    options = f"-I{root}/include", HERE / "tensors.cpp", f"-L{root}/lib", "-lc10", "-ltorch_cpu"
    tensors = ctypes.CDLL(build(folder / "tensors.so", *options))
    cards = torch.Generator(), torch.Generator()
    generators = [each._cdata for each in (torch.default_generator, *cards)]
    on_the_cpu = torch._C._dispatch_get_registrations_for_dispatch_key("CPU")
    names = {name.removeprefix("aten::") for name in on_the_cpu if name.startswith("aten::")}
    names = "\n".join(names.union(_GENERIC) - KERNELS.keys())
    tensors.install((ctypes.c_void_p * 3)(*generators), names.encode())
    _kept.append(library := torch.library.Library("aten", "IMPL"))
    for name, kernel in KERNELS.items():
        library.impl(name, partial(_as_if_in_c, kernel), "CUDA")

    vars(torch.backends.cudnn.m).update(is_available=lambda: False)
    for kind in ("cudnn", "flash", "mem_efficient"):  # which a torch for CUDA would choose
        getattr(torch.backends.cuda, f"enable_{kind}_sdp")(False)
    vars(torch.cuda).update(
        _initialized=True,
        default_generators=cards,
        is_available=lambda: True,
        device_count=lambda: len(cards),
        current_device=lambda: tensors.exchange_device(-1),
        _exchange_device=lambda index: tensors.exchange_device(index),
        _maybe_exchange_device=lambda index: tensors.exchange_device(index),
        current_stream=lambda index: SimpleNamespace(cuda_stream=STREAMS[index]),
        is_current_stream_capturing=lambda: False,
        get_device_name=lambda device=None: "Stand-in",
        get_device_capability=lambda device=None: installed.capability,
    )
    vars(torch.cuda.random).update(device_count=torch.cuda.device_count)
    vars(torch.cuda.random).update(current_device=torch.cuda.current_device)


def _as_if_in_c(kernel, *arguments):
    """Hide a kernel from the profiler with which `scan` watches what Python a step runs."""
    profiler = sys.getprofile()
    sys.setprofile(None)
    try:
        return kernel(*arguments)
    finally:
        sys.setprofile(profiler)
