"""What the benchmarks share: the four workloads at the paper's sizes, timing, and tables."""

import platform
import resource
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import torch
from torch import nn

from ablate import DNC, Batch, Task
from ablate.tasks.associative_recall import AssociativeRecall
from ablate.tasks.babi import Babi
from ablate.tasks.key_value_two_way import KeyValueTwoWay
from ablate.tasks.repeat_copy import RepeatCopy
from ablate.training.step import Stepper
from ablate.training.tasks import Network

T = TypeVar("T")

RMSPROP = {"lr": 1e-4, "momentum": 0.9, "alpha": 0.99, "eps": 1e-10, "weight_decay": 1e-5}
CLIP_NORM = 10.0


class Workload(NamedTuple):
    """A real task whose sequences are cut to one length: the mean at the paper's settings."""

    name: str
    batch: int
    steps: int
    make_task: Callable[[int], Task]  # given `steps`
    hidden_size: int
    cells: int
    word_size: int
    read_heads: int

    def dnc(self, input_size: int, output_size: int, kind: type[DNC] = DNC, **options: Any) -> DNC:
        sizes = {name: getattr(self, name) for name in self._fields[-4:]}
        switches = {"masking": True, "sharpness": True, "deallocation": True}
        return kind(input_size, output_size, **sizes, **switches, **options)

    def trainer(self, make_model: Callable[[int, int], nn.Module]) -> Callable[[], float]:
        """Return a whole training step: data, forward, loss, backward, clipping and RMSProp."""
        torch.manual_seed(0)
        task, generator = self.make_task(self.steps), torch.Generator().manual_seed(0)
        encoder = task.make_encoder() if hasattr(task, "make_encoder") else nn.Identity()
        network = Network(encoder, make_model(task.input_size, task.output_size))
        stepper = Stepper(network, task.loss, torch.optim.RMSprop, RMSPROP, CLIP_NORM)
        return lambda: stepper.step(self._cut(task.train_batch(self.batch, generator)))

    def dnc_step(self, backend: str = "fused") -> Callable[[], float]:
        return self.trainer(partial(self.dnc, backend=backend))

    def _cut(self, batch: Batch) -> Batch:
        if batch.inputs.shape[1] == self.steps:
            return batch
        assert batch.inputs.shape[1] > self.steps and batch.mask is not None
        return Batch(*(part[:, : self.steps] for part in (batch.inputs, batch.targets, batch.mask)))


def _repeat_copy(steps: int) -> Task:
    repeats = -(-steps // 18)
    return RepeatCopy(min_length=8, max_length=8, min_repeats=repeats, max_repeats=repeats)


def _recall(steps: int) -> Task:
    items = -(-(steps - 7) // 4)
    return AssociativeRecall(min_items=items, max_items=items)


def _two_way(steps: int) -> Task:
    words = -(-(steps - 3) // 3)
    return KeyValueTwoWay(min_words=words, max_words=words)


def _babi(steps: int) -> Task:
    """Made-up stories with bAbI's 156 words, in lines of 8 steps; every eighth is a question."""
    words = [first + second for first in "abcdefghijkl" for second in "abcdefghijklm"]
    lines = []
    for story in range(len(words)):
        for line in range(1, steps // 8 + 1):
            said = [words[(story + 7 * line + i) % len(words)] for i in range(7)]
            question = f"{' '.join(said[:3])}?\t{said[3]}\t1"
            is_question = line % 8 == 0 or line == steps // 8
            lines.append(f"{line} {question if is_question else ' '.join(said) + '.'}\n")
    with tempfile.TemporaryDirectory() as folder:
        subset = Path(folder, "en")
        subset.mkdir()
        for split in ("train", "test"):
            (subset / f"qa1_single-supporting-fact_{split}.txt").write_text("".join(lines))
        return Babi(folder, subset="en", tasks=[1])


REPEAT_COPY = Workload("repeated copy", 16, 81, _repeat_copy, 32, 16, 16, 1)
RECALL = Workload("associative recall", 16, 43, _recall, 128, 64, 32, 1)
TWO_WAY = Workload("two-way key-value", 16, 30, _two_way, 32, 16, 32, 1)
BABI = Workload("bAbI", 2, 128, _babi, 256, 256, 64, 4)
WORKLOADS = (REPEAT_COPY, RECALL, TWO_WAY, BABI)


class Timing(NamedTuple):
    """Milliseconds."""

    low: float
    median: float
    high: float

    def __str__(self) -> str:
        digits = 2 if self.median < 10 else 1 if self.median < 100 else 0
        return f"{self.median:.{digits}f} ({self.low:.{digits}f}-{self.high:.{digits}f})"


def interleave(
    contenders: Mapping[str, Callable[[], object]],
    rounds: int = 7,
    seconds_per_turn: float = 0.2,
    clock: Callable[[], float] = time.process_time,
) -> dict[str, Timing]:
    """Let the contenders take turns, and return the quartiles of each one's calls."""
    samples: dict[str, list[float]] = {name: [] for name in contenders}
    for call in contenders.values():
        call()  # compiles, and touches its buffers
    for _ in range(rounds):
        for name, call in contenders.items():
            turn_ends = clock() + seconds_per_turn
            while (start := clock()) < turn_ends:
                call()
                samples[name].append(1000 * (clock() - start))
    return {name: Timing(*statistics.quantiles(times, n=4)) for name, times in samples.items()}


def in_new_process(function: Callable[..., T], *arguments: Any) -> T:
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def peak_megabytes() -> float:
    """The most memory that this process has held."""
    if sys.platform == "linux":  # where `ru_maxrss` starts from the parent's
        return int(_proc_entry("self/status", "VmHWM").split()[0]) * 1024 / 1e6
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6


def _proc_entry(file: str, key: str) -> str:
    lines = Path("/proc", file).read_text().splitlines()
    return next((line.split(":")[1].strip() for line in lines if line.startswith(key)), "")


def machine() -> str:
    import numba

    from ablate.models.simd.compiler import LANES

    name = _proc_entry("cpuinfo", "model name") if sys.platform == "linux" else ""
    return (
        f"{name or platform.machine()}, {32 * LANES}-bit vectors, Python "
        f"{platform.python_version()}, torch {torch.__version__}, Numba {numba.__version__}"
    )


def kernel_peak_megabytes(workload: Workload) -> float:
    torch.set_num_threads(1)
    step = workload.dnc_step()
    for _ in range(3):
        step()
    return peak_megabytes()


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print Markdown, each row as soon as it is ready."""
    print(f"| {' | '.join(header)} |\n|---|{'---:|' * (len(header) - 1)}", flush=True)
    for row in rows:
        print(f"| {' | '.join(map(str, row))} |", flush=True)
    print()
