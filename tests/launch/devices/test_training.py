"""Training's parts on devices that need no hardware.

`meta` has shapes alone. `lazy` has values, which it computes on the CPU, and like a GPU it refuses
most of the CPU's tensors.
"""

import os
import subprocess
import sys
import warnings
from functools import cache
from importlib import import_module
from pathlib import Path

import pytest
import torch
from torch import nn
from torch.nn.utils.rnn import pack_padded_sequence

from ablate import Batch
from ablate.config.compose import Composition, Layer
from ablate.config.overrides import dotted
from ablate.training import build, devices
from ablate.training.determinism import deterministic
from ablate.training.devices import device_of, moved_to, with_tensors_on
from ablate.training.streams import batch_generator
from ablate.training.tasks import Evaluator
from ablate.training.trained import StoredRun
from tests.support import weighted
from tests.support.lab import carry

CPU, META = torch.device("cpu"), torch.device("meta")


@pytest.fixture
def lazy():
    return _started_lazy()


@cache
def _started_lazy():
    import_module("torch._lazy.ts_backend").init()
    return torch.device("lazy")


def config_of(settings):
    return Composition([Layer(dotted(settings), Path.cwd())]).config()


@pytest.mark.parametrize("model", ["dnc_msd", "lstm"])
def test_built_in_models_take_lengths_from_the_cpu(model):
    config = config_of({"model": model, "task": "copy", "task.max_length": 2})
    task = build.build_task(config)
    network = build.build_network(config, task).to(META)
    drawn = task.train_batch(2, batch_generator(0, 1))
    batch = drawn._replace(lengths=torch.tensor([drawn.inputs.shape[1], 1])).to(META)
    assert (batch.lengths.device, batch.inputs.device, batch.mask.device) == (CPU, META, META)
    assert task.loss(network(batch), batch).device == META


def test_a_tasks_tensors_reach_the_device_and_its_data_stays(lazy):
    def scores(device):
        config = config_of(weighted.settings() | {"device": str(device)})
        task = build.build_task(config)
        network = build.build_network(config, task).to(device)
        stepper = build.build_stepper(config, task, network)
        batches = [task.train_batch(8, batch_generator(0, step)).to(device) for step in (1, 2)]
        if device != CPU:
            with pytest.raises(RuntimeError):
                task.loss(network(batches[0]), batches[0])
        losses = [stepper.step(batch) for batch in batches]
        assert task.weights.is_cpu and task.criterion.weight.is_cpu and task.prototypes.is_cpu
        return [*losses, *Evaluator(task, 8, device)(network).values()]

    assert scores(lazy) == pytest.approx(scores(CPU), rel=1e-5)


def test_class_weights_in_a_module_are_lent():
    criterion = nn.CrossEntropyLoss(weight=torch.ones(3))
    arguments = torch.empty(2, 3, device=META), torch.tensor([0, 1], device=META)
    with pytest.raises(RuntimeError, match="device"):
        criterion(*arguments)
    assert with_tensors_on(META, criterion)(*arguments).device == META


def test_a_loss_may_pack_by_the_lengths_and_mask_by_them():
    def loss(outputs, batch):
        packed = pack_padded_sequence(outputs, batch.lengths, batch_first=True)
        return packed.data, torch.arange(3, device=outputs.device) < batch.lengths[:, None]

    batch = Batch(torch.ones(2, 3, 4), torch.ones(2), lengths=torch.tensor([3, 1])).to(META)
    packed, mask = with_tensors_on(META, loss)(batch.inputs, batch)
    assert (packed.shape, mask.device) == ((4, 4), META)


def test_a_running_total_grows_where_it_is(lazy):
    total = torch.zeros(2)
    for _ in range(3):
        with_tensors_on(lazy, lambda outputs: total.add_(outputs))(
            torch.tensor([1.0, 2.0]).to(lazy)
        )
    assert total.tolist() == [3, 6]


def test_a_large_tensor_is_copied_again_once_it_changes(lazy):
    table, ones = torch.ones(2**17), torch.ones(2**17).to(lazy)
    score = with_tensors_on(lazy, lambda outputs: (outputs * table).mean().item())
    assert [score(ones), score(ones)] == [1, 1]
    table.mul_(3)
    assert score(ones) == 3


def test_other_errors_in_a_loss_come_through():
    with pytest.raises(RuntimeError, match=r"broadcast|size"):
        with_tensors_on(META, lambda outputs: outputs * torch.ones(3))(torch.empty(2, device=META))


def test_a_probes_network_visits_the_device_and_comes_back(lazy):
    network, scale = nn.Linear(2, 2), torch.tensor([2.0, 3.0])
    weights, expected = network.weight.tolist(), (network(torch.ones(2)) * scale).tolist()
    with moved_to(network, lazy) as device:
        assert device_of(network).type == "lazy"
        assert (network(torch.ones(2).to(device)) * scale).cpu().tolist() == pytest.approx(expected)
    assert (device_of(network), network.weight.tolist()) == (CPU, weights)

    network.register_forward_hook(lambda *_: None)
    with moved_to(network, lazy) as device:
        assert device == device_of(network) == CPU


def test_a_run_is_probed_on_the_cpu_where_its_device_is_missing(lab):
    [job, *_] = lab.jobs()
    carry(job)
    subject = StoredRun(job.folder, job.config.model_copy(update={"device": "cuda:99"}))
    assert subject.device == CPU
    loss = subject.evaluate(subject.network(), subject.task())["loss"]
    assert loss == job.folder.read().rows[-1]["loss"]


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["cuda", "xpu"])
def test_a_device_that_has_not_started_has_the_steps_seed_waiting(kind):
    program = f"""
import inspect, torch
from ablate.training.devices import expect_device
from ablate.training.streams import seed_globals
expect_device("{kind}:0", will_fork=True)
seed_globals("import"), seed_globals("step", 3, 1)
[waiting] = filter(None, torch.{kind}._lazy_seed_tracker.get_calls())
assert inspect.getclosurevars(waiting[0]).nonlocals["seed"] == torch.initial_seed()
assert not torch.{kind}.is_initialized()
"""
    subprocess.run([sys.executable, "-c", program], check=True)


def on(device, **settings):
    return config_of({"model": "lstm", "task": "copy", "device": device} | settings)


def flags():
    return {
        "mode": torch.get_deterministic_debug_mode(),
        "times algorithms": torch.backends.cudnn.benchmark,
        "cuDNN's attention": torch.backends.cuda.cudnn_sdp_enabled(),
    }


def test_a_run_on_a_gpu_is_deterministic_unless_it_says_otherwise(monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "benchmark", True)
    before = flags()
    with deterministic(on("cuda:1"), print):
        assert flags() == {"mode": 1, "times algorithms": False, "cuDNN's attention": False}
    assert flags() == before
    for config in on("cpu"), on("cuda", deterministic=False):
        with deterministic(config, print):
            assert flags() == before


def test_determinism_is_no_part_of_a_runs_id():
    assert on("cuda").curve_settings() == on("cuda", deterministic=False).curve_settings()


def unrepeatable():
    torch.zeros(2).put_(torch.tensor([0, 0]), torch.tensor([1.0, 2.0]))


def test_an_operation_that_cannot_repeat_is_named_once_and_other_warnings_pass():
    said = []
    with pytest.warns(UserWarning) as others, deterministic(on("cuda"), said.append):
        unrepeatable(), unrepeatable()
        warnings.warn("Mine", stacklevel=1)
    assert [each.partition(" on this GPU")[0] for each in said] == ["put_ is not deterministic"]
    assert [str(each.message) for each in others] == ["Mine"]


def test_code_that_asks_torch_to_raise_still_raises(request):
    request.addfinalizer(lambda: torch.use_deterministic_algorithms(False))
    torch.use_deterministic_algorithms(True)
    with deterministic(on("cuda"), print), pytest.raises(RuntimeError, match="put_"):
        unrepeatable()


@pytest.mark.parametrize(("given", "expected"), [(None, ":4096:8"), (":16:8", ":16:8")])
def test_cublas_is_set_up_before_a_run_starts_cuda(monkeypatch, given, expected):
    monkeypatch.setattr(os, "environ", {"CUBLAS_WORKSPACE_CONFIG": given} if given else {})
    monkeypatch.setattr(devices, "_in_use", set())
    devices.expect_device("cuda:0", will_fork=True)
    assert os.environ["CUBLAS_WORKSPACE_CONFIG"] == expected
