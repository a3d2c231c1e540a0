"""Time a whole DNC-MSD training step on one thread: the kernel, `scan`, the loop and `dnc`.

python benchmarks/step.py        # `pip install --no-deps dnc` adds the package from PyPI
"""

import importlib.util
import runpy
import time
from functools import partial
from pathlib import Path

import numba
import torch
from torch import Tensor, nn
from workloads import (
    BABI,
    WORKLOADS,
    Timing,
    Workload,
    in_new_process,
    interleave,
    kernel_peak_megabytes,
    machine,
    print_table,
)

from ablate.models.dnc import DNC, State
from ablate.models.simd.compiler import LANES
from ablate.models.simd.native import Argument
from ablate.models.simd.views import Matrix, lanes, rows

_EXAMPLE = Path(__file__).parents[1] / "examples/cell_mask/cell_mask.py"
CellMaskDNC = runpy.run_path(str(_EXAMPLE))["CellMaskDNC"]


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


class CarryingDNC(DNC):
    """Each batch goes on from the state that the last one left."""

    state: State | None = None

    def forward(self, inputs: Tensor, lengths: Tensor | None = None) -> Tensor:
        outputs, state = self.run(inputs, lengths, self.state)
        self.state = state.detach()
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


def measure(workload: Workload) -> dict[str, Timing]:
    steps = {name: workload.dnc_step(name) for name in ("fused", "compiled", "reference")}
    if importlib.util.find_spec("dnc"):
        steps["dnc"] = workload.trainer(partial(PackageDNC, workload))
    if workload is not BABI:
        masked = partial(workload.dnc, kind=CellMaskDNC, cell_masking=True)
        steps["cell mask"] = workload.trainer(partial(masked, backend="compiled"))
        steps["cell mask's loop"] = workload.trainer(partial(masked, backend="reference"))
        steps["two layers"] = workload.trainer(partial(workload.dnc, layers=2, backend="compiled"))
        steps["carried"] = workload.trainer(partial(workload.dnc, kind=CarryingDNC))
    return interleave(steps)


def ratio(times: dict[str, Timing], slow: str, fast: str) -> str:
    if slow not in times or fast not in times:
        return ""
    value = times[slow].median / times[fast].median
    return f"{value:.{0 if value >= 10 else 2}f}x"


def main() -> None:
    torch.set_num_threads(1)
    rate = peak_rate()
    print(f"{machine()}. Peak: {rate / 1e9:.0f} G multiply-adds a second.")
    print("Milliseconds of CPU time per step: median (quartiles). Memory is the whole process's.\n")
    measured = {workload: measure(workload) for workload in WORKLOADS}

    header = ["Batch x steps", "Kernel", "Loop", "`dnc`", "Against the loop", "Against `dnc`"]
    rows = (
        [
            f"{workload.name}, {workload.batch} x {workload.steps}",
            *(times.get(name, "not installed") for name in ("fused", "reference", "dnc")),
            *(ratio(times, name, "fused") for name in ("reference", "dnc")),
            f"{1000 * multiply_adds(workload) / rate:.2f}",
            f"{in_new_process(kernel_peak_megabytes, workload):.0f}",
        ]
        for workload, times in measured.items()
    )
    print_table([*header, "Floor", "Kernel's peak MB"], rows)

    lines = {
        "DNC-MSD, in ms": lambda times: times["compiled"],
        "its time over the kernel's": partial(ratio, slow="compiled", fast="fused"),
        "its gain on the loop": partial(ratio, slow="reference", fast="compiled"),
        "Two layers, over the kernel's one": partial(ratio, slow="two layers", fast="fused"),
        "A carried state, over the kernel": partial(ratio, slow="carried", fast="fused"),
        "`examples/cell_mask`, in ms": lambda times: times.get("cell mask", ""),
        "its gain on its loop": partial(ratio, slow="cell mask's loop", fast="cell mask"),
    }
    print_table(
        ["Through `scan`", *(workload.name for workload in measured)],
        ([name, *map(line, measured.values())] for name, line in lines.items()),
    )


if __name__ == "__main__":
    main()
