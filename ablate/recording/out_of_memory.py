"""Telling that a GPU ran out of memory, and what to lower."""

import re

from ablate.config.script import ScriptConfig
from ablate.errors import summarise
from ablate.store.job import Job

OUT_OF_MEMORY = "it ran out of GPU memory"  # how the summary of such a failure begins
# torch's allocator, then what fails outside it, then JAX and TensorFlow.
SIGNS = re.compile(
    r"torch\.(cuda\.)?OutOfMemoryError|(CUDA|HIP|XPU|MPS backend)( error:)? out of memory"
    r"|CU(BLAS|DNN)_STATUS_ALLOC_FAILED|RESOURCE_EXHAUSTED: Out of memory|OOM when allocating"
)
_WANTED = re.compile(r"[Tt]ried to allocate ([\d.]+ \w+)")
_BATCH_SIZE = re.compile(r"batch.?size|(^|[-_.])(batch|bs|bsz)$", re.IGNORECASE)


def is_out_of_memory(error: BaseException) -> bool:
    return isinstance(error, RuntimeError) and bool(SIGNS.search(_as_printed(error)))


def summarise_failure(error: BaseException, job: Job) -> str:
    return advice(_as_printed(error), job) if is_out_of_memory(error) else summarise(error)


def advice(message: str, job: Job) -> str:
    """Return the summary of a run that ran out of memory with this `message`."""
    if isinstance(job.config, ScriptConfig):
        names = [f"args.{name}" for name in job.config.args if _BATCH_SIZE.search(name)]
        fix = f"Lower {' or '.join(names) or 'its batch size'}."
    else:
        fix = "Lower train.batch_size, and raise train.accumulate to keep the effective batch"
        is_halved = job.config.train.precision != "float32"
        fix += "." if is_halved else "; or set train.precision=bfloat16."
    if job.runs_per_device > 1:
        fix = f"Lower runs_per_device from {job.runs_per_device}. Or l{fix[1:]}"
    wanted = _WANTED.search(message)
    return f"{OUT_OF_MEMORY}{f', asking for {wanted[1]} more' if wanted else ''}. {fix}"


def _as_printed(error: BaseException) -> str:
    return f"{type(error).__module__}.{type(error).__name__}: {error}"
