"""What the recorder asks of whatever trains a run."""

import re
from collections.abc import Iterable
from typing import Protocol

from ablate.runs.folder import Reading, Result
from ablate.runs.recorder import Recorder

OUT_OF_MEMORY = "it ran out of GPU memory"  # how the summary of such a failure begins
# torch's allocator, then what fails outside it, then JAX and TensorFlow.
SIGNS = re.compile(
    r"torch\.(cuda\.)?OutOfMemoryError|(CUDA|HIP|XPU|MPS backend)( error:)? out of memory"
    r"|CU(BLAS|DNN)_STATUS_ALLOC_FAILED|RESOURCE_EXHAUSTED: Out of memory|OOM when allocating"
)


class CannotResume(Exception):
    """What a run has saved cannot be carried on, for the reason given. It is trained again."""


class Runner(Protocol):
    """Makes one run's evaluations. Nothing that reads the run's folder learns which runner did."""

    can_probe: bool  # whether probes can load its network

    @property
    def can_resume(self) -> bool:
        """If not, a run that was broken off starts again."""

    def train(self, recorder: Recorder) -> None:
        """Carry on from the last save, if `recorder.is_resuming`, or raise `CannotResume`.

        Call `begin`, then `stepped` until `should_stop`, and `save` when due and at the end.
        A runner that learns its curve only at the end calls `conclude` instead.
        """

    def measure(self, probes: Iterable[str]) -> list[Reading]:
        """Run the named probes on what the run last saved."""

    def tidy(self, result: Result) -> None:
        """Remove what a run that is trained and probed need not keep."""


def is_out_of_memory(error: BaseException) -> bool:
    """Whether `error` says that a GPU ran out of memory."""
    printed = f"{type(error).__module__}.{type(error).__name__}: {error}"
    return isinstance(error, RuntimeError) and bool(SIGNS.search(printed))
