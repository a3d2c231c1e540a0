from importlib.metadata import distributions

import pytest
import torch

from ablate.models.compiler.notices import say_once
from tests.gpu import stand_in

if not any(distributions(name="cuda-bindings")):  # as on a Mac
    collect_ignore = [
        f"test_{n}.py" for n in ("driver", "repeats", "rules", "scan", "without_a_gpu")
    ]


@pytest.fixture
def cuda(monkeypatch):
    """An NVIDIA GPU, or the stand-in for one."""
    if not torch.cuda.is_available():
        pytest.skip("needs an NVIDIA GPU")
    torch.manual_seed(0)
    say_once.cache_clear()
    # Otherwise the loop would stand in for a kernel whose gradients are not finite, and hide it.
    monkeypatch.setattr("ablate.models.compiler.autograd._are_finite", lambda _: True)
    # TF32 would make the loop the less exact of the two.
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        yield torch.device("cuda", 0)


@pytest.fixture
def driver(cuda):
    return stand_in.installed or pytest.skip("needs the stand-in for a GPU")
