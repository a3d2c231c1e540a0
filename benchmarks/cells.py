"""Time three recurrent cells on one thread: the loop, `scan`, `torch.compile` and JAX.

python benchmarks/cells.py        # the `bench` extra adds JAX; `torch.compile` needs a C++ compiler
"""

import importlib.metadata
import importlib.util
import os
import shutil
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

import numpy as np
import torch
from torch import Tensor, nn
from workloads import in_new_process, interleave, machine, print_table

import ablate
from ablate.models.compiler.notices import backends_used

sys.path.append(str(Path(__file__).parents[1]))
from examples.cells.gru import GRUCell
from examples.cells.ntm import NTMCell

BATCH, STEPS, INPUTS, UNITS = 16, 50, 16, 64
LENGTHS = (10, 100, 1000)
SIZES = ((64, 1), (64, 256), (256, 16), (512, 16), (1024, 1), (1024, 64))  # units, batch
CELLS = {"lstm": "Peephole LSTM", "gru": "Layer-norm GRU", "ntm": "Neural Turing Machine"}
UNROLLS = (1, 2)  # JAX is timed with each, and the fastest counts
TOLERANCE = 1e-3  # of each tensor's norm

Results = dict[str, Tensor]  # the outputs, and each parameter's gradient


class FastWeights(nn.Module):
    """A cell whose state has a matrix of recent outer products (Ba and others, 2016)."""

    def __init__(self, input_size: int, hidden_size: int) -> None:
        super().__init__()
        self.linear = nn.Linear(input_size + hidden_size, hidden_size)
        self.norm = nn.LayerNorm(hidden_size)

    def forward(self, x: Tensor, state: tuple[Tensor, Tensor]) -> tuple[Tensor, Any]:
        hidden, fast = state
        fast = 0.95 * fast + 0.5 * hidden[:, :, None] * hidden[:, None]
        driven = self.linear(torch.cat([x, hidden], -1))
        recalled = (fast @ driven.tanh()[..., None])[..., 0]
        hidden = self.norm(driven + recalled).tanh()
        return hidden, (hidden, fast)


class Case(NamedTuple):
    cell: nn.Module
    inputs: Tensor  # [batch, time, inputs]
    state: Any
    upstream: Tensor  # the gradient of the outputs, [batch, time, outputs]

    @classmethod
    def of(cls, name: str, steps: int = STEPS, units: int = UNITS, batch: int = BATCH) -> "Case":
        torch.manual_seed(0)
        inputs, zeros = torch.randn(batch, steps, INPUTS), torch.zeros(batch, units)
        if name == "lstm":
            cell, state = ablate.SwitchedLSTM(INPUTS, 1, hidden_size=units).cell, (zeros, zeros)
        elif name == "gru":
            cell, state = GRUCell(INPUTS, units), zeros
        elif name == "fast":
            cell, state = FastWeights(INPUTS, units), (zeros, torch.zeros(batch, units, units))
        else:
            cell = NTMCell(INPUTS, units)
            state = cell.first_state(inputs)
        for parameter in cell.parameters():  # at 0 or 1, a weight left out would go unseen
            parameter.data += 0.02 * torch.randn_like(parameter)
        width = cell(inputs[:, 0], state)[0].shape[1]
        return cls(cell, inputs, state, torch.randn(batch, steps, width))

    def both_passes(self, backend: str, step: Any = None) -> Callable[[], Results]:
        names, parameters = zip(*self.cell.named_parameters(), strict=True)
        cell = self.cell if step is None else step

        def run() -> Results:
            outputs, _ = ablate.scan(cell, self.inputs, self.state, backend=backend)
            gradients = torch.autograd.grad(outputs, parameters, self.upstream)
            return {"outputs": outputs.detach(), **dict(zip(names, gradients, strict=True))}

        return run


def assert_agrees(contender: str, got: Results, wanted: Results) -> None:
    for name, value in wanted.items():
        error = (got[name] - value).norm() / value.norm()
        assert error < TOLERANCE, f"{contender} is off the loop by {error:.1e} in {name}."


def jax_contenders(name: str, case: Case, wanted: Results) -> dict[str, Callable[[], object]]:
    import cells_jax

    step, weights = getattr(cells_jax, name), dict(case.cell.named_parameters())
    contenders = {}
    for unroll in UNROLLS:
        run = cells_jax.both_passes(step, weights, case.inputs, case.state, case.upstream, unroll)
        outputs, gradients = run()
        arrays = {"outputs": outputs.swapaxes(0, 1), **gradients}
        assert_agrees("JAX", {k: torch.from_numpy(np.array(v)) for k, v in arrays.items()}, wanted)
        contenders[f"JAX {unroll}"] = run
    return contenders


def race(name: str) -> list[object]:
    case = Case.of(name)
    contenders: dict[str, Callable[[], Any]] = {
        "loop": case.both_passes("reference"),
        "scan": case.both_passes("compiled"),
    }
    if shutil.which(os.environ.get("CXX", "c++")):
        step = torch.compile(case.cell, fullgraph=True)
        contenders["torch.compile"] = case.both_passes("reference", step)
    wanted = contenders["loop"]()
    for contender, run in contenders.items():
        assert_agrees(contender, run(), wanted)
    if importlib.util.find_spec("jax"):
        contenders |= jax_contenders(name, case, wanted)

    times = interleave(contenders)
    if unrolled := [timing for each, timing in times.items() if each.startswith("JAX")]:
        times["JAX"] = min(unrolled, key=lambda timing: timing.median)
    rivals = [times.get(each) for each in ("loop", "torch.compile", "JAX")]
    ratios = [f"{rival.median / times['scan'].median:.1f}x" if rival else "" for rival in rivals]
    return [CELLS[name], times["scan"], *(rival or "not installed" for rival in rivals), *ratios]


def first_call_seconds(name: str) -> float:
    """By the wall clock, once torch and Numba are imported."""
    torch.set_num_threads(1)
    case = Case.of(name)
    start = time.perf_counter()
    outputs, _ = ablate.scan(case.cell, case.inputs, case.state, backend="compiled")
    outputs.sum().backward()  # given an upstream gradient, torch would stop to import SymPy
    return time.perf_counter() - start


def start_up(name: str) -> list[object]:
    with tempfile.TemporaryDirectory() as cache, mock.patch.dict(os.environ, ABLATE_CACHE=cache):
        seconds = [in_new_process(first_call_seconds, name) for _ in ("empty", "filled")]
    return [CELLS[name], *(f"{each:.1f}" for each in seconds)]


def by_length(name: str) -> list[object]:
    times = interleave({str(n): Case.of(name, n).both_passes("compiled") for n in LENGTHS})
    return [CELLS[name], *(f"{1000 * times[str(n)].median / n:.1f}" for n in LENGTHS)]


def by_size(units: int, batch: int) -> list[object]:
    case = Case.of("gru", 20, units, batch)
    times = interleave({name: case.both_passes(name) for name in ("compiled", "reference")}, 3)
    backends_used.clear()
    case.both_passes("auto")()
    return [f"{units:,} units, batch {batch}", *times.values(), *backends_used]


def main() -> None:
    torch.set_num_threads(1)
    if hasattr(os, "sched_setaffinity"):  # XLA sizes its pool by the cores that it may use
        os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    jax = importlib.metadata.version("jax") if importlib.util.find_spec("jax") else "not installed"
    print(f"{machine()}, JAX {jax}.")
    print(f"Forward and backward: batch {BATCH}, {STEPS} steps, {INPUTS} inputs, {UNITS} units.")
    print("Milliseconds of CPU time: median (quartiles).\n")
    rivals = ["Loop", "`torch.compile`", "JAX"]
    header = ["Cell", "`scan`", *rivals, "Against the loop", *(f"Against {x}" for x in rivals[1:])]
    print_table(header, map(race, CELLS))
    print("Seconds for the first call of `scan` in a new process.\n")
    print_table(["Cell", "Empty cache", "From the cache"], map(start_up, CELLS))
    print("Microseconds of CPU time per step of `scan`, by the sequence's length.\n")
    print_table(["Cell", *(f"{n:,} steps" for n in LENGTHS)], map(by_length, CELLS))
    print("Milliseconds of CPU time for 20 steps of the GRU, by its size.\n")
    print_table(["Size", "Compiled", "Loop", "`auto` takes"], (by_size(*each) for each in SIZES))


if __name__ == "__main__":
    main()
