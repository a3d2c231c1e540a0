"""What a run records of its device, and what a report makes of that."""

import platform
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

from ablate.analysis.results.folder import read_folder, write_folder
from ablate.analysis.study import Analysis
from ablate.report.prose.provenance import notices
from ablate.runs.mlflow.entry import entry_of
from ablate.study.collect import collect
from ablate.training.runners import parse_settings
from tests.support.lab import carry
from tests.support.open_ended import METRIC, learning, logged, script_plan, with_columns

L4, H100 = "cuda: NVIDIA L4", "cuda: NVIDIA H100"
TRAINS_WITH_TORCH = """
    import torch
    model = torch.nn.Linear(2, 1)
    optimizer = torch.optim.SGD(model.parameters())
    model(torch.ones(2)).backward()
    optimizer.step()
    print(f"epoch 1: accuracy={score}")
"""


def test_a_resume_on_another_device_joins_the_two_everywhere(lab, tmp_path):
    lab.write(switches={}, seeds=1)
    [job] = lab.jobs()
    carry(job, until=10)
    here = job.folder.read_result()
    assert (here.device.partition(": ")[0], here.tf32) == ("cpu", "")
    job.folder.write_result(here.changed(device=L4, tf32="cudnn", processor="~Other"))
    carry(job)

    expected = {"device": f"{here.device} + {L4}", "tf32": "cudnn"}
    expected["processor"] = f"{here.processor} + ~Other"
    assert job.folder.read_result().model_dump(include=set(expected)) == expected
    assert (
        entry_of(job.folder, lab.grid().members()[0], parse_settings).tags.items()
        >= expected.items()
    )
    write_folder(collect(lab.grid()), tmp_path)
    assert pd.read_csv(tmp_path / "runs.csv")[list(expected)].to_dict("records") == [expected]
    assert read_folder(tmp_path).runs["device"].tolist() == [expected["device"]]


def test_nothing_is_claimed_for_a_script_without_torch(bench, pool, tmp_path):
    bench.write(switches={}, seeds=1)
    assert bench.train_on(pool, "device=cuda") == {}
    write_folder(collect(bench.grid()), tmp_path)
    runs = pd.read_csv(tmp_path / "runs.csv")
    assert not {"device", "tf32"} & set(runs)
    [processor] = runs["processor"]
    if (listing := Path("/proc/cpuinfo")).exists():
        assert processor in " ".join([platform.machine(), *listing.read_text().split()])


@pytest.mark.slow
def test_a_script_that_takes_the_cpu_is_recorded_and_named(bench, pool, capfd):
    bench.write(switches={}, seeds=1)
    bench.script(TRAINS_WITH_TORCH)
    assert bench.train_on(pool, "devices=auto") == {}
    result = bench.jobs()[0].folder.read_result()
    assert result.device.startswith("cpu")
    assert [each.name for each in result.inputs if each.kind == "file"] == ["train.py"]
    assert "train trained on the CPU, though its device is cuda" in capfd.readouterr().err


@pytest.mark.slow
def test_a_script_may_compile_its_optimiser(bench, pool):
    bench.write(switches={}, seeds=1)
    compiled = "torch.compile(optimizer.step, backend='eager')(); optimizer.step()"
    bench.script(TRAINS_WITH_TORCH.replace("optimizer.step()", compiled))
    assert bench.train_on(pool) == {}
    assert bench.jobs()[0].folder.read_result().device.startswith("cpu")


@pytest.mark.slow
def test_tf32_is_read_however_it_was_set():
    program = """
import os, torch
from ablate.runs.hardware import tf32_settings
for change in (
    "pass",
    "torch.set_float32_matmul_precision('high')",
    "torch.backends.cudnn.allow_tf32 = False",
    "torch.backends.cuda.matmul.allow_tf32 = False",
    "torch.backends.cudnn.rnn.fp32_precision = 'tf32'",
    "os.environ['NVIDIA_TF32_OVERRIDE'] = '0'",
):
    exec(change)
    print(tf32_settings(torch))
"""
    said = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True).stdout
    assert said.splitlines() == ["cudnn", "matmul and cudnn", "matmul", "off", "cudnn", "off"]


MIXED = (
    f"Mixed devices: {H100}; {L4}. They round differently, and their times per step cannot be "
    "compared. Comparisons that mix them: "
)


@pytest.mark.parametrize(
    ("columns", "expected"),
    [
        ({"device": lambda v, s: L4 if s else ""}, []),
        ({"device": lambda v, s: H100 if v == "c" else L4}, [f"{MIXED}c vs a."]),
        ({"device": lambda v, s: f"{H100} + {L4}" if v == "b" else L4}, [f"{MIXED}b vs a."]),
        (
            {"device": lambda v, s: H100 if s else L4},
            [f"{MIXED}b vs a and c vs a. Within each seed, all variants had the same."],
        ),
        (
            {"processor": lambda v, s: "Xeon" if v == "c" else "EPYC"},
            [f"{MIXED}c vs a.".replace(f"devices: {H100}; {L4}", "processors: EPYC; Xeon")],
        ),
        (
            {
                "device": lambda v, s: f"cpu: {'Xeon' if v == 'c' else 'EPYC'}",
                "processor": lambda v, s: "Xeon" if v == "c" else "EPYC",
            },
            [f"{MIXED}c vs a.".replace(H100, "cpu: EPYC").replace(L4, "cpu: Xeon")],
        ),
        (
            {"tf32": lambda v, s: "off" if v == "b" else "cudnn"},
            [
                "Mixed TF32 settings: cudnn; off. They round differently. Comparisons that mix "
                "them: b vs a."
            ],
        ),
    ],
)
def test_a_report_names_the_comparisons_that_mix_devices(columns, expected):
    results = logged(script_plan(["a", "b", "c"]), lambda v, s: {METRIC: learning(v, s)})
    assert [each.text for each in notices(Analysis(with_columns(results, **columns)))] == expected
