"""Training on a GPU: `make test-gpu`. Where torch allows it, the same runs on mps and xpu."""

import json
import shutil
from pathlib import Path

import pandas as pd
import pytest
import torch

from ablate.config.compose import Composition, Layer
from ablate.config.overrides import dotted
from ablate.launch.placement import visible_gpus
from ablate.training.devices import fork_rng
from ablate.training.trained import StoredRun
from ablate.training.trainer import Trainer
from tests.gpu import stand_in
from tests.support import weighted
from tests.support.bench import Bench
from tests.support.lab import carry

pytestmark = pytest.mark.gpu


@pytest.fixture
def device():
    for kind in ("cuda", "mps", "xpu"):
        if getattr(torch, kind).is_available():
            return kind
    return pytest.skip("needs a GPU")


@pytest.fixture
def gpus():
    """How many there are for other processes, which get no stand-in."""
    if stand_in.installed or not torch.cuda.device_count():
        pytest.skip("needs a real NVIDIA GPU")
    return torch.cuda.device_count()


def trained(settings, device):
    trainer = Trainer(
        Composition([Layer(dotted(settings | {"device": device}), Path.cwd())]).config()
    )
    while trainer.step < trainer.goal.budget:
        trainer.advance()
    return [value for row in trainer.rows for value in row.values()]


def write_weighted(lab, **changes):
    shutil.copy(weighted.__file__, lab.folder)
    base = json.loads(json.dumps(weighted.settings()).replace(weighted.__name__, "weighted"))
    lab.write(base=base, **{"switches": {"D": {"model.dropout": 0.5}}} | changes)


@pytest.mark.parametrize("model", ["dnc_msd", "lstm"])
def test_built_ins_train_as_on_the_cpu(device, model):
    settings = {"model": model, "task": "copy", "task.max_length": 3, "optimizer": "sgd"}
    settings["train"] = {"steps": 2, "eval_every": 2}
    assert trained(settings, device) == pytest.approx(trained(settings, "cpu"), rel=0.02)


def test_packed_sequences_and_class_weights_train_as_on_the_cpu(device):
    settings = weighted.settings(packs=True)
    assert trained(settings, device) == pytest.approx(trained(settings, "cpu"), rel=0.01)


def test_dropout_follows_the_seed(device):
    settings = weighted.settings(dropout=0.5)
    first = trained(settings, device)
    torch.rand(100, device=device)
    assert trained(settings, device) == pytest.approx(first, rel=1e-5)


def test_a_line_search_sees_the_same_dropout(device):
    with fork_rng(torch.device(device)):
        first = torch.rand(5, device=device)
    assert torch.equal(torch.rand(5, device=device), first)


def test_a_run_moves_to_the_gpu_at_a_resume_and_is_probed_there(lab, device):
    carry(lab.jobs()[0], until=20)
    carry(job := lab.jobs(f"device={device}")[0])
    kinds = [each.partition(":")[0] for each in job.folder.read_result().device.split(" + ")]
    assert kinds == ["cpu", device]

    subject = StoredRun(job.folder, job.config)
    network = subject.network()
    loss = subject.evaluate(network, subject.task())["loss"]
    assert loss == pytest.approx(job.folder.read().rows[-1]["loss"], rel=1e-4)
    assert subject.device.type == device
    assert all(each.is_cpu for each in network.parameters())


def test_the_driver_counts_as_torch_does(gpus):
    assert len(visible_gpus()) == gpus


def test_a_sweep_trains_on_every_gpu_and_records_them(lab, gpus):
    write_weighted(lab, seeds=gpus)
    lab.sweep("devices=auto", "runs_per_device=2")
    runs = pd.read_csv(lab.results / "toy/runs.csv")
    assert set(runs["device"]) == {f"cuda: {torch.cuda.get_device_name(n)}" for n in range(gpus)}
    assert set(runs["tf32"]) <= {"off", "cudnn"}


def test_running_out_of_memory_fails_one_cell(lab, gpus):
    line = "        fault = self.faults"
    lab.edit(line, f"        inputs.new_empty(2**40 * (self.width == 8))\n{line}")
    output = lab.sweep("devices=[0]", "study.seeds=1", code=1)
    assert "it ran out of GPU memory, asking for 4096.00 GiB more" in output
    assert "Traceback" not in output
    assert sorted(lab.states().values()) == ["failed", "stopped"]


def test_a_script_sees_one_gpu_and_its_model_is_recorded(tmp_path, gpus):
    body = """
        import torch
        assert torch.cuda.device_count() == 1
        model = torch.nn.Linear(2, 1).cuda()
        torch.optim.SGD(model.parameters()).step()
        print(f"epoch 1: accuracy={score}")
    """
    with Bench(tmp_path) as bench:
        bench.script(body)
        bench.sweep(f"devices=[{gpus - 1}]")
        result = bench.jobs()[0].folder.read_result()
    assert result.device == f"cuda: {torch.cuda.get_device_name(gpus - 1)}"
