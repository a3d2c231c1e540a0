"""Time a whole DNC-MSD training step on one thread: the kernel, the reference, and PyPI's `dnc`.

python benchmarks/step.py        # `pip install --no-deps dnc` adds the third
"""

import importlib.util
import time
from functools import partial

import numba
import torch
from torch import Tensor, nn
from workloads import (
    WORKLOADS,
    Workload,
    in_new_process,
    interleave,
    kernel_peak_megabytes,
    machine,
    print_table,
)

from ablate.simd.compiler import LANES
from ablate.simd.loops import lanes, rows
from ablate.simd.native import Argument
from ablate.simd.views import Matrix


class PackageDNC(nn.Module):
    """The `dnc` package's model with one LSTM layer. It has none of the three switches."""

    def __init__(self, workload: Workload, input_size: int, output_size: int) -> None:
        import dnc

        super().__init__()
        self.dnc = dnc.DNC(
            input_size,
            workload.hidden_size,
            num_hidden_layers=1,
            nr_cells=workload.cells,
            cell_size=workload.word_size,
            read_heads=workload.read_heads,
        )
        self.dnc.output = nn.Linear(self.dnc.nn_output_size, output_size)

    def forward(self, inputs: Tensor) -> Tensor:
        outputs: Tensor = self.dnc(inputs, reset_experience=True)[0]
        return outputs


@numba.njit
def _multiply_add_chains(values: Matrix, repeats: int) -> None:
    """Twelve independent chains that never leave the registers."""
    for r in rows(4):
        for n in lanes(LANES):
            a, b, c, x = values[r, n], values[r + 4, n], values[r + 8, n], values[12, n]
            for _ in range(repeats):
                a, b, c = a * x + x, b * x + x, c * x + x
            values[r, n] = a + b + c


def peak_rate() -> float:
    """Multiply-adds per second, at best."""
    values, repeats, times = torch.rand(13, LANES), 1_000_000, []
    for _ in range(50):
        start = time.process_time()
        _multiply_add_chains(Argument(Matrix, values.data_ptr(), LANES), repeats)
        times.append(time.process_time() - start)
    return 12 * LANES * repeats / min(times)


def multiply_adds(workload: Workload) -> int:
    """Those of the forward pass, times three: each has two counterparts in the backward pass."""
    task = workload.make_task(workload.steps)
    model = workload.dnc(task.input_size, task.output_size)
    dense = sum(parameter.numel() for parameter in model.parameters() if parameter.ndim == 2)
    heads, cells = workload.read_heads, workload.cells
    # For each number stored: a dot product and a norm per lookup, erase and add, and the reads.
    memory = cells * workload.word_size * (2 * (heads + 1) + 2 + heads)
    links = cells * cells * (2 + 2 * heads)  # the update, and both directions for each head
    unwanted = 0 if hasattr(task, "make_encoder") else 4 * workload.hidden_size * task.input_size
    return workload.batch * workload.steps * (3 * (dense + memory + links) - unwanted)


def measure(workload: Workload, rate: float) -> list[object]:
    steps = {backend: workload.dnc_step(backend) for backend in ("fused", "reference")}
    if importlib.util.find_spec("dnc"):
        steps["dnc"] = workload.trainer(partial(PackageDNC, workload))
    times = interleave(steps)
    ratios = {name: f"{t.median / times['fused'].median:.0f}x" for name, t in times.items()}
    return [
        f"{workload.name}, {workload.batch} x {workload.steps}",
        times["fused"],
        times["reference"],
        times.get("dnc", "not installed"),
        ratios["reference"],
        ratios.get("dnc", ""),
        f"{1000 * multiply_adds(workload) / rate:.2f}",
        f"{in_new_process(kernel_peak_megabytes, workload):.0f}",
    ]


def main() -> None:
    torch.set_num_threads(1)
    rate = peak_rate()
    print(f"{machine()}. Peak: {rate / 1e9:.0f} G multiply-adds a second.")
    print("Milliseconds of CPU time per step: median (quartiles). Memory is the whole process's.\n")
    header = ["Batch x steps", "Kernel", "Reference", "`dnc`", "Against reference"]
    header += ["Against `dnc`", "Floor", "Kernel's peak MB"]
    print_table(header, (measure(workload, rate) for workload in WORKLOADS))


if __name__ == "__main__":
    main()
