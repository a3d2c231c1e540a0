import json
import math

import pytest
import torch

from ablate.errors import InputError
from ablate.training import schedules
from ablate.training.status import status
from ablate.training.streams import batch_generator, split_generator
from tests.support import toy
from tests.support.lab import carry


def rows(job):
    return [json.loads(line) for line in (job.folder / "metrics.jsonl").read_text().splitlines()]


def test_the_last_row_scores_the_checkpoint_on_the_test_split(lab):
    job = lab.jobs("task.validated=true")[0]
    carry(job)
    weights = torch.load(job.folder / "checkpoint.pt", weights_only=True)["network"]
    model = toy.Net(3, 1).eval()
    model.load_state_dict({key.removeprefix("model."): value for key, value in weights.items()})

    for split, name in (("test", "miss@1"), ("validation", "val_miss@1")):
        batches = toy.Sum().test_batches(8, split_generator(split))
        misses = torch.cat([(model(batch.inputs) - batch.targets).abs() for batch in batches])
        assert rows(job)[-1][name] == pytest.approx(misses.mean().item(), rel=1e-6)
    assert rows(job)[-1]["miss@1"] != rows(job)[-1]["val_miss@1"]


def test_evaluating_does_not_disturb_training(lab):
    often, seldom = lab.jobs("train.eval_every=1")[0], lab.jobs("train.eval_every=40")[0]
    carry(often)
    carry(seldom)
    assert rows(often)[-1]["loss"] == rows(seldom)[-1]["loss"]
    mean = sum(row["train_loss"] for row in rows(often)) / 40
    assert rows(seldom)[-1]["train_loss"] == pytest.approx(mean)


def test_batches_differ_by_seed_and_step_and_from_evaluation():
    generators = [batch_generator(seed, step) for seed in range(20) for step in range(50)]
    generators += [split_generator("test"), split_generator("validation")]
    assert len({torch.rand(2, generator=g).numpy().tobytes() for g in generators}) == 1002


def test_a_solved_run_stops_after_three_evaluations_unless_told_to_go_on(lab):
    job = lab.jobs("task.threshold=100", "train.steps=60")[0]
    carry(job)
    assert [row["step"] for row in rows(job)] == [10, 20, 30]
    assert status(job).judgement.solved_step == 10

    going_on = lab.jobs("task.threshold=100", "train.steps=60", "train.stop_when_solved=false")[0]
    carry(going_on)
    assert rows(job)[-1]["step"] == 60
    assert status(job).judgement.steps == 30


def test_a_non_finite_loss_is_the_outcome_diverged(lab):
    lab.misbehave(width_8="nan")
    job = lab.jobs()[1]
    assert carry(job) == "finished"
    assert rows(job)[-1] == {"step": 15, "train_loss": None}
    assert status(job).state == "diverged"
    assert carry(job) == "already done"


def test_a_crash_is_recorded_and_raised(lab):
    lab.misbehave(width_8="raise")
    job = lab.jobs()[1]
    with pytest.raises(ZeroDivisionError):
        carry(job)
    assert status(job).reason == "ZeroDivisionError: the toy broke"


def test_a_probe_added_later_measures_without_training(lab):
    lab.train()
    lab.write(probes={"size": {"_target_": "toy.weight_norm", "scale": 2.0}})
    job = lab.jobs()[0]
    assert not status(job).is_done
    carry(job)
    weights = torch.load(job.folder / "checkpoint.pt")["network"]["model.layers.0.weight"]
    [(name, _, value)] = status(job).readings["size"].values
    assert (name, value) == ("norm", pytest.approx(2 * weights.norm().item()))
    assert lab.steps_taken() == 160


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("model.widht=3", r"no setting model\.widht\. Did you mean width"),
        ("model.width=wide", r"model\.width cannot be 'wide'"),
        ("model._target_=toy.Nett", "toy has no Nett. Did you mean Net"),
        ("model._target_=toy.Sum", "is not a torch.nn.Module"),
        ("task.metric=miss@11", "Did you mean miss@1"),
        ("optimizer.lr=-1", "refuses its settings"),
        ("optimizer.momentun=0.9", r"no setting optimizer\.momentun"),
        ("schedule.warmup=-1", r"schedule\.warmup cannot be -1"),
        ("device=tpu9", "device cannot be"),
        ("device=cuda:99", "finds no device cuda:99"),
    ],
)
def test_settings_that_the_code_cannot_take_are_refused(lab, override, message):
    lab.write(switches={})
    with pytest.raises(InputError, match=message):
        carry(lab.jobs(override)[0])


def test_schedules_agree_with_torch():
    def rates(scheduler, **options):
        optimizer = torch.optim.SGD([torch.zeros(1, requires_grad=True)], lr=1.0)
        steps = scheduler(optimizer, **options)
        for _ in range(20):
            optimizer.step()
            steps.step()
            yield steps.get_last_lr()[0]

    from_torch, steps = torch.optim.lr_scheduler, range(1, 21)
    shape = {"warmup": 0, "horizon": 20, "floor": 0.1}
    assert [schedules.cosine(step, **shape) for step in steps] == pytest.approx(
        list(rates(from_torch.CosineAnnealingLR, T_max=20, eta_min=0.1))
    )
    assert [schedules.linear(step, **shape) for step in steps] == pytest.approx(
        list(rates(from_torch.LinearLR, start_factor=1, end_factor=0.1, total_iters=20))
    )
    assert [schedules.stairs(step + 1, warmup=0, every=6, factor=0.5) for step in steps] == list(
        rates(from_torch.StepLR, step_size=6, gamma=0.5)
    )
    assert [schedules.constant(step, warmup=4) for step in (1, 4, 9)] == [0.25, 1, 1]


def test_the_schedule_scales_the_steps_taken(lab):
    frozen = lab.jobs("schedule=stairs", "schedule.every=10", "schedule.factor=0")[0]
    carry(frozen)
    assert len({row["loss"] for row in rows(frozen)}) == 1
    assert math.isfinite(rows(frozen)[0]["loss"])
