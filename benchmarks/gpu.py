"""Time recurrent models on an NVIDIA GPU: `scan`, the loop, a CUDA graph of the loop, and JAX.

python benchmarks/gpu.py        # for JAX's column: pip install 'jax[cuda13]', or 'jax[cuda12]'
"""

import argparse
import importlib.util
import os
import sys
import time
from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import torch
from cells import CELLS, Case, Results, assert_agrees, jax_contenders
from torch import Tensor
from torch.overrides import TorchFunctionMode
from workloads import WORKLOADS, Workload, interleave, print_table

from ablate.models.compiler.notices import backends_used
from ablate.models.compiler.trees import map_tensors

Run = Callable[[], Results]
WIDE = ((256, 16), (1024, 16), (64, 1024))  # units, batch: where `auto` may rightly take the loop
RIVALS = ("Loop", "Loop in a graph", "JAX")


def on_the_gpu(case: Case) -> Case:
    return Case(case.cell.cuda(), *map_tensors(Tensor.cuda, tuple(case[1:])))


def dnc_passes(workload: Workload, backend: str) -> Run:
    torch.manual_seed(0)
    task = workload.make_task(workload.steps)
    model = workload.dnc(task.input_size, task.output_size, backend=backend).cuda()
    names, parameters = zip(*model.named_parameters(), strict=True)
    inputs = torch.randn(workload.batch, workload.steps, task.input_size, device="cuda")
    upstream = torch.randn(workload.batch, workload.steps, task.output_size, device="cuda")

    def run() -> Results:
        outputs = model(inputs)
        gradients = torch.autograd.grad(outputs, parameters, upstream)
        return {"outputs": outputs.detach(), **dict(zip(names, gradients, strict=True))}

    return run


class CumulativeProduct(torch.autograd.Function):
    """`cumprod` with the gradient that torch itself uses once it has seen that no factor is 0."""

    @staticmethod
    def forward(context: Any, x: Tensor, dim: int) -> Tensor:
        context.dim, result = dim, x.cumprod(dim)
        context.save_for_backward(x, result)
        return result

    @staticmethod
    def backward(context: Any, grad: Tensor) -> tuple[Tensor, None]:
        (x, result), dim = context.saved_tensors, context.dim
        return (grad * result).flip(dim).cumsum(dim).flip(dim) / x, None


class Capturable(TorchFunctionMode):
    """Replaces the DNC's products, whose gradients ask the GPU for zeros, as no graph may."""

    def __torch_function__(self, function: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        if function is Tensor.prod:
            return reduce(torch.mul, args[0].unbind(*args[1:]))
        function = CumulativeProduct.apply if function is Tensor.cumprod else function
        return function(*args, **(kwargs or {}))


def in_a_graph(run: Run) -> Run:
    """Capture `run` once, and return a call that replays it."""
    stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream), Capturable():  # Libraries must set themselves up first.
        for _ in range(3):
            run()
    with torch.cuda.graph(graph, stream=stream), Capturable():
        results = run()

    def replay() -> Results:
        graph.replay()
        return results

    return replay


def to_the_end(run: Run) -> None:
    run()
    torch.cuda.synchronize()


def has_jax() -> bool:
    """Whether JAX is installed, and has the GPU."""
    if not importlib.util.find_spec("jax"):
        return False
    import jax

    return bool(jax.default_backend() == "gpu")


def race(
    label: str, passes: Callable[[str], Run], in_jax: dict[str, Callable[[], object]], rounds: int
) -> list[object]:
    """Return a row of the table. `passes(backend)` gives a call that runs both passes."""
    runs = {"scan": passes("compiled"), "Loop": passes("reference")}
    wanted = runs["Loop"]()
    assert_agrees("scan", runs["scan"](), wanted)
    runs["Loop in a graph"] = in_a_graph(runs["Loop"])
    assert_agrees("The graph", runs["Loop in a graph"](), wanted)
    contenders = {name: partial(to_the_end, run) for name, run in runs.items()}
    times = interleave(contenders | in_jax, rounds, clock=time.perf_counter)
    if in_jax:
        times["JAX"] = min((times[name] for name in in_jax), key=lambda timing: timing.median)
    rivals = [times.get(name) for name in RIVALS]
    ratios = [f"{each.median / times['scan'].median:.1f}x" if each else "" for each in rivals]
    backends_used.clear()
    passes("auto")()
    return [label, times["scan"], *(each or "" for each in rivals), *ratios, *backends_used]


def cell_race(label: str, name: str, case: Case, rounds: int) -> list[object]:
    in_jax = jax_contenders(name, case, case.both_passes("reference")()) if has_jax() else {}
    return race(label, on_the_gpu(case).both_passes, in_jax, rounds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--rounds", type=int, default=7, help="turns that each contender takes")
    rounds = parser.parse_args().rounds
    if not torch.cuda.is_available():
        sys.exit(f"This needs an NVIDIA GPU, and torch {torch.__version__} finds none.")
    # JAX shares the GPU with torch, and like torch it multiplies in full float32.
    os.environ.update(XLA_PYTHON_CLIENT_PREALLOCATE="false", JAX_DEFAULT_MATMUL_PRECISION="highest")
    os.environ.setdefault("JAX_PLATFORMS", "")
    jax = "JAX on the GPU" if has_jax() else "no JAX for the GPU"
    print(f"{torch.cuda.get_device_name()}, torch {torch.__version__}, {jax}.")
    print("Forward and backward, in milliseconds by the clock: median (quartiles).\n")

    rows = [partial(cell_race, label, name, Case.of(name)) for name, label in CELLS.items()]
    for units, batch in WIDE:
        label = f"GRU of {units:,} units, batch {batch:,}"
        rows.append(partial(cell_race, label, "gru", Case.of("gru", units=units, batch=batch)))
    rows += [
        partial(race, f"DNC, {each.name}", partial(dnc_passes, each), {}) for each in WORKLOADS
    ]
    against = ("Against the loop", "Against the graph", "Against JAX")
    print_table(
        ["Model", "`scan`", *RIVALS, *against, "`auto` takes"], (row(rounds) for row in rows)
    )


if __name__ == "__main__":
    main()
