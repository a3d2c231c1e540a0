"""Making a run on a GPU repeat bit for bit, and noting each operation that cannot.

Without that, a resume is inexact, and a switch that does nothing cannot be told by its curves.
"""

import re
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import torch
from torch.utils import deterministic as memory

from ablate.config.run import RunConfig

# How torch warns of an operation. Its name comes first.
_COMPLAINT = re.compile(
    r"(.+?) (does not have a deterministic implementation|defaults to a non-deterministic)"
    r"|Deterministic behavior was enabled.*(CuBLAS)"
)
# These have a deterministic form, which torch takes only if it may raise for those that have none.
_ATTENTION = (
    "_scaled_dot_product_flash_attention_backward",
    "_scaled_dot_product_efficient_attention_backward",
)


@contextmanager
def deterministic(config: RunConfig, warn: Callable[[str], None]) -> Iterator[None]:
    """Use torch's deterministic algorithms in the block, if the run is on a GPU and asks for them.

    An operation that has none goes on, and `warn` is told of it once. If the user's code has asked
    torch to raise instead, that holds.
    """
    if config.device.partition(":")[0] == "cpu" or not config.deterministic:
        yield
        return
    with _algorithms(), _noting(warn):
        yield


@contextmanager
def _algorithms() -> Iterator[None]:
    was_on = torch.are_deterministic_algorithms_enabled()
    warned = torch.is_deterministic_algorithms_warn_only_enabled()
    cuda = torch.backends.cuda
    with ExitStack() as undo:
        undo.callback(torch.use_deterministic_algorithms, was_on, warn_only=warned)
        torch.use_deterministic_algorithms(True, warn_only=warned or not was_on)
        undo.callback(cuda.enable_cudnn_sdp, cuda.cudnn_sdp_enabled())
        cuda.enable_cudnn_sdp(False)  # the one kind of attention with no deterministic form
        # The first picks algorithms by timing them. The second would fill every new tensor.
        for owner, flag in (
            (torch.backends.cudnn, "benchmark"),
            (memory, "fill_uninitialized_memory"),
        ):
            undo.callback(setattr, owner, flag, getattr(owner, flag))
            setattr(owner, flag, False)
        library = undo.enter_context(torch.library._scoped_library("aten", "IMPL"))
        for name in _ATTENTION:
            kernel = partial(_strictly, getattr(torch.ops.aten, name).default)
            library.impl(name, kernel, "BackendSelect", with_keyset=True)
        yield


def _strictly(op: Any, keys: Any, *arguments: Any, **options: Any) -> Any:
    """Pass an operation on to its device's kernel, which now has to be deterministic."""
    mode = torch.get_deterministic_debug_mode()
    torch.set_deterministic_debug_mode("error")
    try:
        return op.redispatch(keys.remove(torch._C.DispatchKey.BackendSelect), *arguments, **options)
    finally:
        torch.set_deterministic_debug_mode(mode)


@contextmanager
def _noting(warn: Callable[[str], None]) -> Iterator[None]:
    """Turn torch's warnings of operations that are not deterministic into calls of `warn`."""
    noted, show = set(), warnings.showwarning

    def note(message: Warning | str, *rest: Any) -> None:
        if not (complaint := _COMPLAINT.match(str(message))):
            show(message, *rest)
        elif (name := complaint[1] or complaint[3]) not in noted:
            noted.add(name)
            warn(
                f"{name} is not deterministic on this GPU. So the run may not repeat exactly, "
                "and a switch that does nothing may go unseen."
            )

    with warnings.catch_warnings():
        warnings.filterwarnings("always", _COMPLAINT.pattern)
        warnings.showwarning = note  # type: ignore[assignment]
        yield
