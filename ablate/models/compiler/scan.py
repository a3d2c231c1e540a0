"""The public function."""

from collections.abc import Sequence
from typing import Literal

import torch
from torch import Tensor
from torch.nn.modules import module as modules
from torch.overrides import _get_current_function_mode_stack
from torch.utils._device import DeviceContext

from ablate.errors import InputError, suggest
from ablate.models.compiler.declined import Declined
from ablate.models.compiler.loop import Cell, name_of
from ablate.models.compiler.notices import backends_used, say_once
from ablate.models.compiler.request import Request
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
        inputs: [batch, time, ...]. The outputs are [batch, time, ...] too.
        state: the first state, [batch, ...].
        lengths: [batch]. Past its length a sequence keeps its state and outputs zeros.
        backend: "compiled" refuses a step that it cannot compile, and says why. "auto" says so
            once and runs the loop, as it does on a GPU or where the loop is faster. "reference"
            is the loop.
    """
    if backend not in BACKENDS:
        raise InputError(f"scan has no backend {backend!r}. {suggest(backend, BACKENDS)}")
    request = Request.of(cell, inputs, state, lengths)
    if state is None and lengths is None and not _wants_the_loop(request, backend):
        return _from_no_state(request, inputs, backend)
    return _compiled(request, backend) or request.looped()


def _from_no_state(request: Request, inputs: Tree, backend: str) -> tuple[Tree, Tree]:
    """The cell makes its own first state, so its first step is unlike the others."""
    first, state = request._replace(inputs=[each[:, :1] for each in request.inputs]).looped()
    if request.time == 1:
        return first, state
    rest = Request.of(request.cell, map_tensors(lambda each: each[:, 1:], inputs), state, None)
    later, state = _compiled(rest, backend) or rest.looped()
    leaves, outline = flatten(first)
    pairs = zip(leaves, flatten(ordered_like(later, outline))[0], strict=True)
    return unflatten((torch.cat(pair, 1) for pair in pairs), outline), state


def outputs_if_compiled(
    cell: Cell, inputs: Tree, state: Tree, lengths: Tensor | None, backend: str
) -> Tree | None:
    """`scan`'s outputs, for a model that has a loop of its own. None where that must run."""
    request = Request.of(cell, inputs, state, lengths)._replace(wants_state=False)
    return result[0] if (result := _compiled(request, backend)) else None


def backend_for(
    cell: Cell, inputs: Tree, state: Tree, backend: str
) -> Literal["compiled", "reference"]:
    """Say whether `scan` can compile this step, without compiling it."""
    request = Request.of(cell, inputs, state, None)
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


def _wants_the_loop(request: Request, backend: str) -> bool:
    return backend == "reference" or (backend == "auto" and not request.inputs[0].is_cpu)


def _compiled(request: Request, backend: str) -> tuple[Tree, Tree] | None:
    result = None
    if not _wants_the_loop(request, backend):
        try:
            _require_plain(request)
            from ablate.models.compiler.compiled import (
                run_compiled,  # imports Numba, which takes a while
            )

            result = run_compiled(request, only_if_faster=backend == "auto")
        except Declined as declined:
            _refuse_or_say(request, declined, backend)
    if not torch.compiler.is_compiling():
        backends_used.add("compiled" if result else "reference")
    return result


def _refuse_or_say(request: Request, declined: Declined, backend: str) -> None:
    cause = f"{name_of(request.cell)} cannot be compiled, as {declined}."
    if backend == "compiled":
        raise InputError(f"{cause} Change that, or use backend=auto.") from None
    if not torch.compiler.is_compiling():
        say_once(f"{cause} The slower loop runs.")


def _require_plain(request: Request) -> None:
    """Whatever wraps torch's operations would not see the compiled ones."""
    if torch.compiler.is_compiling() or torch.jit.is_tracing():  # type: ignore[attr-defined, no-untyped-call]
        raise Declined("runs inside torch.compile or torch.jit")
    if torch.is_autocast_enabled("cpu"):
        raise Declined("runs under autocast, where only float32 compiles")
    if torch._C._are_functorch_transforms_active() or torch.autograd.forward_ad._current_level >= 0:
        raise Declined("runs inside torch.func or forward-mode autograd")
    if torch._C._len_torch_dispatch_stack() or _has_function_mode():
        raise Declined("runs inside a mode of torch, or inside another scan")
    if modules._global_forward_hooks or modules._global_forward_pre_hooks:
        raise Declined("runs under a hook on every module")
    if modules._global_backward_hooks or modules._global_backward_pre_hooks:
        raise Declined("runs under a hook on every module")
    request.require_plain()


def _has_function_mode() -> bool:
    """A default device is such a mode too, and a harmless one."""
    return bool(torch._C._len_torch_function_stack()) and not all(
        isinstance(mode, DeviceContext) for mode in _get_current_function_mode_stack()
    )
