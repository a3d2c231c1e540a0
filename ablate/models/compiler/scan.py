"""`ablate.scan`, and the choice between its compiled step and its Python loop."""

from collections.abc import Sequence
from functools import cache
from importlib.metadata import distributions
from typing import Literal

import torch
from torch import Tensor
from torch.nn.modules import module as modules
from torch.overrides import _get_current_function_mode_stack
from torch.utils._device import DeviceContext

from ablate.errors import InputError, install_command, suggest
from ablate.models.compiler.loop import Cell, ScanRequest, name_of
from ablate.models.compiler.notices import Declined, backends_used, say_once
from ablate.models.compiler.trees import Tree, flatten, map_tensors, ordered_like, unflatten

BACKENDS = ("auto", "compiled", "reference")


def scan(
    cell: Cell,
    inputs: Tree,
    state: Tree,
    lengths: Tensor | Sequence[int] | None = None,
    backend: str = "auto",
) -> tuple[Tree, Tree]:
    """Run `cell(x, state) -> (y, state)` over time, and return all outputs and the last state.

    The result is that of a Python loop, in values and in gradients. `inputs`, `state` and `y` are
    tensors, or tuples, named tuples and dicts of them.

    Args:
        cell: a module or a function that takes one step of a whole batch.
        inputs: [batch, time, ...]. The outputs are [batch, time, ...] too.
        state: the first state, [batch, ...].
        lengths: [batch]. Past its length a sequence keeps its state and outputs zeros.
        backend: "compiled" refuses a step that it cannot compile, and says why. "auto" says so
            once and runs the loop, as it does where the loop is faster, or on a GPU without the
            extra `cuda`. "reference" is the loop.

    Example:
        >>> import torch, ablate
        >>> def add_up(x, total):
        ...     return total + x, total + x
        >>> ablate.scan(add_up, torch.ones(1, 3), torch.zeros(1), backend="reference")
        (tensor([[1., 2., 3.]]), tensor([3.]))
    """
    if backend not in BACKENDS:
        raise InputError(f"scan has no backend {backend!r}. {suggest(backend, BACKENDS)}")
    request = ScanRequest.of(cell, inputs, state, lengths)
    if state is None and lengths is None and not _wants_the_loop(request, backend):
        return _from_no_state(request, inputs, backend)
    return _compiled(request, backend) or request.looped()


def _from_no_state(request: ScanRequest, inputs: Tree, backend: str) -> tuple[Tree, Tree]:
    """Run a `scan` with no initial state: one Python step creates it, and the rest compile."""
    first, state = request._replace(inputs=[each[:, :1] for each in request.inputs]).looped()
    if request.time == 1:
        return first, state
    rest = ScanRequest.of(request.cell, map_tensors(lambda each: each[:, 1:], inputs), state, None)
    later, state = _compiled(rest, backend) or rest.looped()
    leaves, spec = flatten(first)
    pairs = zip(leaves, flatten(ordered_like(later, spec))[0], strict=True)
    return unflatten((torch.cat(pair, 1) for pair in pairs), spec), state


def outputs_if_compiled(
    cell: Cell, inputs: Tree, state: Tree, lengths: Tensor | None, backend: str
) -> Tree | None:
    """Return `scan`'s outputs if it can run compiled, or None so that the caller loops itself."""
    request = ScanRequest.of(cell, inputs, state, lengths)._replace(wants_state=False)
    return result[0] if (result := _compiled(request, backend)) else None


def backend_for(
    cell: Cell, inputs: Tree, state: Tree, backend: str
) -> Literal["compiled", "reference"]:
    """Return the backend that can run this step. It traces the step, and compiles nothing."""
    request = ScanRequest.of(cell, inputs, state, None)
    if _wants_the_loop(request, backend):
        return "reference"
    try:
        _require_plain(request)
        from ablate.models.compiler.compiled import require_compilable

        require_compilable(request)
    except Declined as declined:
        _refuse_or_say(request, declined, backend)
        return "reference"
    return "compiled"


def _wants_the_loop(request: ScanRequest, backend: str) -> bool:
    if backend != "auto" or request.inputs[0].is_cpu:
        return backend == "reference"
    return torch.compiler.is_compiling() or _lack_of(request.inputs[0].device) is not None


@cache
def _lack_of(device: torch.device) -> str | None:
    """Say why nothing compiles for a device, or return None if something does."""
    if device.type == "cpu":
        return None
    if device.type != "cuda" or torch.version.hip:
        return f"runs on {device.type}, where only the CPU and NVIDIA's GPUs compile"
    if not any(distributions(name="cuda-bindings")):
        return f"runs on a GPU, which needs the extra: {install_command('cuda')}"
    return None


def _compiled(request: ScanRequest, backend: str) -> tuple[Tree, Tree] | None:
    result = None
    if not _wants_the_loop(request, backend):
        try:
            _require_plain(request)
            from ablate.models.compiler.compiled import run_compiled  # Numba is slow to import

            result = run_compiled(request, only_if_faster=backend == "auto")
        except Declined as declined:
            _refuse_or_say(request, declined, backend)
    if not torch.compiler.is_compiling():
        backends_used.add("compiled" if result else "reference")
    return result


def _refuse_or_say(request: ScanRequest, declined: Declined, backend: str) -> None:
    cause = f"{name_of(request.cell)} cannot be compiled, as {declined}."
    if backend == "compiled":
        raise InputError(f"{cause} Change that, or use backend=auto.") from None
    if not torch.compiler.is_compiling():
        say_once(f"{cause} The slower loop runs.")


def _require_plain(request: ScanRequest) -> None:
    """Raise `Declined` unless compiled code can run here: on plain tensors, floats as float32.

    Nothing may intercept torch's calls, as autocast, `torch.func` and global module hooks do.
    """
    if torch.compiler.is_compiling() or torch.jit.is_tracing():  # type: ignore[attr-defined, no-untyped-call]
        raise Declined("runs inside torch.compile or torch.jit")
    if lack := _lack_of(device := request.inputs[0].device):
        raise Declined(lack)
    if device.type == "cuda" and torch.cuda.is_current_stream_capturing():
        raise Declined("runs while a CUDA graph is captured")  # Its checks read from the GPU.
    if torch.is_autocast_enabled(device.type):
        raise Declined("runs under autocast, where only float32 compiles")
    if torch.is_anomaly_enabled():
        raise Declined("runs under anomaly detection, which needs each operation")
    if torch._C._are_functorch_transforms_active() or torch.autograd.forward_ad._current_level >= 0:
        raise Declined("runs inside torch.func or forward-mode autograd")
    if torch._C._len_torch_dispatch_stack() or _has_function_mode():
        raise Declined("runs inside a mode of torch, or inside another scan")
    forward_hooks = modules._global_forward_hooks or modules._global_forward_pre_hooks
    if forward_hooks or modules._global_backward_hooks or modules._global_backward_pre_hooks:
        raise Declined("runs under a hook on every module")
    for each in (*request.inputs, *request.state):
        if type(each) not in (Tensor, torch.nn.Parameter) or each.layout != torch.strided:
            raise Declined(f"is given a {type(each).__name__}, which is not a plain tensor")
        if each.device != device:
            raise Declined(f"is given tensors on both {device} and {each.device}")
        if each.dtype != torch.float32 and (each.is_floating_point() or each.is_complex()):
            raise Declined(f"is given {each.dtype}, where only float32 compiles")


def _has_function_mode() -> bool:
    """Whether a `TorchFunctionMode` is active, other than that of a default device."""
    return bool(torch._C._len_torch_function_stack()) and not all(
        isinstance(mode, DeviceContext) for mode in _get_current_function_mode_stack()
    )
