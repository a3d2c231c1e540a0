"""A run's curve depends on its settings alone, however it was cut up or damaged."""

import json

import pytest
import torch

from ablate.errors import InputError
from ablate.training.status import status
from tests.support.lab import Lab, carry


def curve(job):
    return (job.folder / "metrics.jsonl").read_bytes()


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    job = Lab(tmp_path_factory.mktemp("unbroken")).jobs()[0]
    carry(job)
    return curve(job)


@pytest.mark.parametrize("stops", [[1], [10], [17, 18, 39], [9, 11, 30]])
def test_a_resumed_run_has_the_unbroken_curve(lab, unbroken, stops):
    job = lab.jobs()[0]
    for stop in stops:
        assert carry(job, until=stop) == "interrupted"
        assert status(job).state == "paused"
    assert carry(job) == "finished"
    assert curve(job) == unbroken
    assert lab.steps_taken() == 40


@pytest.mark.parametrize("backend", ["fused", "reference"])
@pytest.mark.parametrize("optimizer", ["rmsprop", "adam", "sgd"])
def test_the_dnc_resumes_exactly_under_a_schedule(lab, backend, optimizer):
    base = {"model": "dnc_msd", "task": "copy", "task.max_length": 2, "schedule": "cosine"}
    base |= {"optimizer": optimizer, "backend": backend, "train": {"steps": 6, "eval_every": 3}}
    lab.write(base=base, switches={}, seeds=1)
    [whole], [cut] = lab.jobs(), lab.jobs(f"results_dir={lab.folder / 'cut'}")
    carry(whole)
    carry(cut, until=2)
    carry(cut)
    assert curve(cut) == curve(whole)
    assert cut.folder.read_result().backend == backend


def test_a_compiled_step_with_dropout_resumes_exactly_and_is_recorded(lab):
    base = {"model": "dnc", "model.content_only": True, "model.bypass_dropout": 0.5}
    base |= {"task": "copy", "task.max_length": 2, "train": {"steps": 6, "eval_every": 3}}
    lab.write(base=base, switches={}, seeds=1)
    [whole], [cut] = lab.jobs(), lab.jobs(f"results_dir={lab.folder / 'cut'}")
    carry(whole)
    carry(cut, until=2)
    carry(cut)
    assert curve(cut) == curve(whole)
    assert cut.folder.read_result().backend == "compiled"


@pytest.mark.parametrize("first_budget", [20, 25])
def test_a_larger_budget_trains_only_the_new_steps(lab, unbroken, first_budget):
    short, job = lab.jobs(f"train.steps={first_budget}")[0], lab.jobs()[0]
    carry(short)
    assert json.loads(curve(short).splitlines()[-1])["step"] == first_budget
    carry(job)
    assert curve(job) == unbroken
    assert lab.steps_taken() == 40


def test_a_smaller_budget_reads_the_longer_run(lab, unbroken):
    carry(lab.jobs()[0])
    short = lab.jobs("train.steps=20")[0]
    assert carry(short) == "already done"
    assert status(short).judgement.final == json.loads(unbroken.splitlines()[1])["miss@1"]


def test_rows_past_the_checkpoint_are_dropped(lab, unbroken):
    job = lab.jobs()[0]
    carry(job, until=12)
    with (job.folder / "metrics.jsonl").open("a") as file:
        file.write('{"step": 20, "train_loss": 9.0, "loss": 9.0, "miss@1": 9.0}\n{"step": 30, "tr')
    carry(job)
    assert curve(job) == unbroken


def flip_a_weight(path):
    content = bytearray(path.read_bytes())
    weights = torch.load(path, weights_only=True)["network"]["model.layers.0.weight"]
    content[content.index(weights.numpy().tobytes())] ^= 1
    path.write_bytes(content)


DAMAGE = {
    "emptied": lambda path: path.write_bytes(b""),
    "halved": lambda path: path.write_bytes(path.read_bytes()[: path.stat().st_size // 3]),
    "zeroed": lambda path: path.write_bytes(bytes(path.stat().st_size)),
    "deleted": lambda path: path.unlink(),
}


@pytest.mark.parametrize(
    ("name", "harm"),
    [
        pytest.param(name, harm, id=f"{name} {kind}")
        for name in ("checkpoint.pt", "metrics.jsonl", "result.json")
        for kind, harm in DAMAGE.items()
    ]
    + [pytest.param("checkpoint.pt", flip_a_weight, id="one flipped bit")],
)
def test_a_damaged_file_is_named_and_changes_no_result(lab, unbroken, caplog, name, harm):
    job = lab.jobs()[0]
    carry(job, until=25)
    harm(job.folder / name)
    assert carry(job) == "finished"
    assert curve(job) == unbroken
    assert str(job.folder / name) in caplog.text
    was_restored = name == "metrics.jsonl"
    assert lab.steps_taken() == (40 if was_restored else 65)
    assert len(list(lab.results.glob("set-aside/*"))) == (0 if was_restored else 1)


def test_an_edited_number_in_a_finished_curve_is_noticed(lab, unbroken):
    job = lab.jobs()[0]
    carry(job)
    (job.folder / "metrics.jsonl").write_bytes(unbroken.replace(b'"loss": ', b'"loss": 1', 1))
    assert status(job).state == "damaged"
    carry(job)
    assert curve(job) == unbroken
    assert lab.steps_taken() == 40


def test_a_run_from_a_newer_format_is_left_alone(lab):
    job = lab.jobs()[0]
    carry(job, until=5)
    path = job.folder / "result.json"
    path.write_text(newer := json.dumps(json.loads(path.read_text()) | {"format_version": 3}))
    with pytest.raises(InputError, match="Upgrade ablate"):
        carry(job)
    assert path.read_text() == newer


def test_a_run_that_another_process_holds_is_not_trained(lab):
    job = lab.jobs()[0]
    with job.folder.claim():
        assert carry(job) == "busy"
    assert lab.steps_taken() == 0
