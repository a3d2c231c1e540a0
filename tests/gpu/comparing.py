"""Holding CUDA kernels to the loop on the same GPU."""

from contextlib import contextmanager
from unittest.mock import patch

import torch

from ablate.models.compiler.trees import map_tensors
from tests.gpu import stand_in
from tests.models.compiler.comparing import assert_same, outcome


def on(device, tree):
    return map_tensors(lambda each: each.to(device), tree)


@contextmanager
def deterministic_torch():
    """Torch's own scatters then go in order too, and it fills new tensors with NaN."""
    mode = torch.get_deterministic_debug_mode()
    torch.set_deterministic_debug_mode("warn")
    try:
        yield
    finally:
        torch.set_deterministic_debug_mode(mode)


def in_reverse(run):
    """Call `run` with the stand-in's threads in reverse order. A real GPU chooses its own."""
    with patch.object(stand_in.Driver, "is_reversed", True):
        return run()


def in_both_orders(run):
    """Return what `run` gives, which must be the same to the last bit in either order."""
    with deterministic_torch():
        first, second = run(), in_reverse(run)
    torch.testing.assert_close(second, first, rtol=0, atol=0, equal_nan=True)
    return first


def assert_like_the_loop(cell, inputs, state, lengths=None, others=(), backend="compiled"):
    """Also that both leave the CPU's generator and the GPU's in the same state."""

    def run(backend=backend):
        torch.manual_seed(1)
        found = outcome(backend, cell, inputs, state, lengths, others)
        return found | {f"next on {d}": torch.rand(4, device=d) for d in ("cpu", "cuda")}

    assert_same(in_both_orders(run), run("reference"))
