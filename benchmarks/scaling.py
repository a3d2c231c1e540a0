"""How a step scales: with length, padding, threads and vector width, and for other models.

python benchmarks/scaling.py [length memory padding threads vectors baselines compile]
"""

import os
import sys
import time
from collections.abc import Callable
from functools import partial
from unittest.mock import patch

import torch
from torch import nn
from workloads import (
    BABI,
    REPEAT_COPY,
    WORKLOADS,
    Timing,
    Workload,
    in_new_process,
    interleave,
    kernel_peak_megabytes,
    machine,
    peak_megabytes,
    print_table,
)

from ablate import LSTM, RNN
from ablate.runs.hardware import SHORT_SPIN

BABI_INPUTS, BABI_OUTPUTS = 128, 160
AVX2 = {"NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": "+avx,+avx2,+fma"}


def length() -> None:
    def row(workload: Workload) -> list[object]:
        longer = workload._replace(steps=10 * workload.steps)
        short, long = interleave({"1": workload.dnc_step(), "10": longer.dnc_step()}).values()
        return [workload.name, short, long, f"{long.median / short.median:.1f}x"]

    print_table(["Length", "Usual", "Ten times", "Ratio"], map(row, (REPEAT_COPY, BABI)))


@torch.no_grad()
def _evaluation_peak(workload: Workload) -> float:
    """Less the inputs and outputs themselves."""
    torch.set_num_threads(1)
    inputs = torch.randn(workload.batch, workload.steps, BABI_INPUTS)
    outputs = workload.dnc(BABI_INPUTS, BABI_OUTPUTS, backend="fused")(inputs)
    return peak_megabytes() - (inputs.nbytes + outputs.nbytes) / 1e6


def memory() -> None:
    cases = [("training", kernel_peak_megabytes, steps) for steps in (128, 1_400)]
    cases += [("evaluation", _evaluation_peak, steps) for steps in (128, 1_400, 14_000)]
    rows = (
        [name, f"{steps:,}", f"{in_new_process(peak, BABI._replace(steps=steps)):.0f}"]
        for name, peak, steps in cases
    )
    print_table(["Two bAbI stories", "Tokens each", "Peak MB"], rows)


def padding() -> None:
    model = BABI.dnc(BABI_INPUTS, BABI_OUTPUTS, backend="fused")

    def passes(padded: int, *lengths: int) -> Callable[[], object]:
        inputs = torch.randn(len(lengths), padded, BABI_INPUTS)
        return lambda: model(inputs, lengths=torch.tensor(lengths)).sum().backward()

    times = interleave(
        {
            "128 and 128": passes(128, 128, 128),
            "128 and 128, padded to 512": passes(512, 128, 128),
            "128 and 8": passes(128, 128, 8),
            "128 alone": passes(128, 128),
        }
    )
    print_table(["bAbI stories, in tokens", "Forward and backward"], times.items())


def _time_threads() -> list[Timing]:
    step = BABI.dnc_step()

    def on(count: int) -> None:
        torch.set_num_threads(count)
        step()

    contenders = {count: partial(on, int(count)) for count in "12"}
    return list(interleave(contenders, rounds=30, clock=time.perf_counter).values())


def threads() -> None:
    with patch.dict(os.environ, SHORT_SPIN):
        one, two = in_new_process(_time_threads)
    row = [BABI.name, one, two, f"{one.median / two.median:.2f}x"]
    print_table(["Wall time", "One thread", "Two threads", "Faster by"], [row])


def _time_kernel() -> tuple[str, list[Timing]]:
    torch.set_num_threads(1)
    times = interleave({workload.name: workload.dnc_step() for workload in WORKLOADS})
    return machine(), list(times.values())


def vectors() -> None:
    """Numba reads its target once, so each build gets a process. torch keeps the host's."""
    _, native = in_new_process(_time_kernel)
    with patch.dict(os.environ, AVX2):
        description, narrow = in_new_process(_time_kernel)
    assert "256-bit" in description
    rows = (
        [workload.name, own, avx2, f"{avx2.median / own.median:.2f}x"]
        for workload, own, avx2 in zip(WORKLOADS, native, narrow, strict=True)
    )
    print_table(["Vectors", "The host's", "AVX2", "Slower by"], rows)


def baselines() -> None:
    def row(workload: Workload) -> list[object]:
        steps = {
            model.__name__: workload.trainer(partial(model, hidden_size=workload.hidden_size))
            for model in (RNN, LSTM)
        }
        return [workload.name, *interleave(steps).values()]

    print_table(["Baselines", "RNN", "LSTM"], map(row, WORKLOADS))


def compiled() -> None:
    """The reference with and without `compile=true`, which needs a C++ compiler."""

    def build(input_size: int, output_size: int) -> nn.Module:
        model = REPEAT_COPY.dnc(input_size, output_size, backend="reference")
        model.compile()
        return model

    plain = REPEAT_COPY.dnc_step("reference")
    step, start = REPEAT_COPY.trainer(build), time.perf_counter()
    step()
    first = time.perf_counter() - start
    before, after = interleave({"plain": plain, "compiled": step}).values()
    row = [REPEAT_COPY.name, before, after, f"{before.median / after.median:.1f}x", f"{first:.0f}"]
    print_table(["torch.compile", "Reference", "Compiled", "Faster by", "First step, s"], [row])


PARTS = {part.__name__: part for part in (length, memory, padding, threads, vectors, baselines)}
PARTS["compile"] = compiled

if __name__ == "__main__":
    if not PARTS.keys() >= set(sys.argv[1:]):
        sys.exit(__doc__)
    torch.set_num_threads(1)
    print(f"{machine()}. Milliseconds per training step: median (quartiles).\n")
    for name in sys.argv[1:] or PARTS:
        PARTS[name]()
