"""Time recurrent cells on one thread: the loop, `scan`, `torch.compile` and JAX.

python benchmarks/cells.py [rivals start length sizes]

The `bench` extra adds JAX, and `torch.compile` needs a C++ compiler.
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
LENGTHS = (1, 10, 100, 1000)
CELLS = {"lstm": "Peephole LSTM", "gru": "Layer-norm GRU", "ntm": "Neural Turing Machine"}
OTHERS = {"fast": "Fast weights", "ranks": "Sorting", "waves": "Sines"}
SIZES = (  # the cell, its units and the batch
    *(("fast", 96, 2), ("fast", 70, 24), ("ntm", 100, 3), ("lstm", 200, 5), ("lstm", 650, 20)),
    *(("gru", 64, 1), ("gru", 64, 256), ("gru", 256, 16), ("gru", 512, 16), ("gru", 1024, 1)),
    *(
        ("gru", 1024, 64),
        ("ranks", 50, 8),
        ("ranks", 3000, 4),
        ("waves", 40, 4),
        ("waves", 900, 96),
    ),
)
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


class OneOperation(nn.Module):
    """A cell whose work is mostly one `operation` on its state, of a kind that torch does well."""

    def __init__(self, input_size: int, size: int, operation: Callable[[Tensor], Tensor]) -> None:
        super().__init__()
        self.linear, self.operation = nn.Linear(input_size, size), operation

    def forward(self, x: Tensor, hidden: Tensor) -> tuple[Tensor, Tensor]:
        hidden = 0.5 * self.operation(hidden + self.linear(x))
        return hidden, hidden


def lorenz_curve(x: Tensor) -> Tensor:
    return x.sort(dim=-1, stable=True).values.cumsum(-1) / x.shape[-1]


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
        elif name in ("ranks", "waves"):
            cell, state = (
                OneOperation(INPUTS, units, lorenz_curve if name == "ranks" else torch.sin),
                zeros,
            )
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
    others = [times.get(each) for each in ("loop", "torch.compile", "JAX")]
    ratios = [f"{rival.median / times['scan'].median:.2f}x" if rival else "" for rival in others]
    return [CELLS[name], times["scan"], *(rival or "not installed" for rival in others), *ratios]


def first_call_seconds(name: str) -> float:
    """By the wall clock, once torch and Numba are imported."""
    torch.set_num_threads(1)
    case = Case.of(name)
    began = time.perf_counter()
    outputs, _ = ablate.scan(case.cell, case.inputs, case.state, backend="compiled")
    outputs.sum().backward()  # given an upstream gradient, torch would stop to import SymPy
    return time.perf_counter() - began


def start_up(name: str) -> list[object]:
    with tempfile.TemporaryDirectory() as cache, mock.patch.dict(os.environ, ABLATE_CACHE=cache):
        seconds = [in_new_process(first_call_seconds, name) for _ in ("empty", "filled")]
    return [CELLS[name], *(f"{each:.1f}" for each in seconds)]


def by_length(name: str) -> list[object]:
    """The fixed cost is that of a call of one step, less the step."""
    times = interleave({str(n): Case.of(name, n).both_passes("compiled") for n in LENGTHS})
    one, _, hundred, _ = (each.median for each in times.values())
    return [CELLS[name], *times.values(), f"{one - (hundred - one) / 99:.3f}"]


def by_size(name: str, units: int, batch: int) -> list[object]:
    case = Case.of(name, 20, units, batch)
    contenders = {each: case.both_passes(each) for each in ("compiled", "reference", "auto")}
    assert_agrees("scan", contenders["compiled"](), contenders["reference"]())
    times = interleave(contenders, rounds=5, seconds_per_turn=0.1)
    compiled, loop, auto = (each.median for each in times.values())
    backends_used.clear()
    contenders["auto"]()
    ratios = f"{loop / compiled:.1f}x", *backends_used, f"{auto / min(compiled, loop):.2f}x"
    return [f"{(CELLS | OTHERS)[name]}, {units:,} units, batch {batch}", *times.values(), *ratios]


def rivals() -> None:
    print(f"Forward and backward: batch {BATCH}, {STEPS} steps, {INPUTS} inputs, {UNITS} units.\n")
    names = ["`torch.compile`", "JAX"]
    against = [f"Against {each}" for each in ("the loop", *names)]
    print_table(["Cell", "`scan`", "Loop", *names, *against], map(race, CELLS))


def start() -> None:
    print("Seconds for the first call of `scan` in a new process.\n")
    print_table(["Cell", "Empty cache", "From the cache"], map(start_up, CELLS))


def length() -> None:
    print("A call of `scan` and its backward pass, by the number of steps.\n")
    print_table(["Cell", *(f"{n:,}" for n in LENGTHS), "Fixed cost"], map(by_length, CELLS))


def sizes() -> None:
    print("20 steps, by the cell and its size.\n")
    header = ["Cell", "Compiled", "Loop", "`auto`", "Gain", "`auto` takes", "Over the better"]
    print_table(header, (by_size(*each) for each in SIZES))


def main() -> None:
    torch.set_num_threads(1)
    if hasattr(os, "sched_setaffinity"):  # XLA sizes its pool by the cores that it may use
        os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    jax = importlib.metadata.version("jax") if importlib.util.find_spec("jax") else "not installed"
    print(f"{machine()}, JAX {jax}.\nMilliseconds of CPU time: median (quartiles).\n")
    tables = {each.__name__: each for each in (rivals, start, length, sizes)}
    for name in sys.argv[1:] or tables:
        tables[name]()


if __name__ == "__main__":
    main()
