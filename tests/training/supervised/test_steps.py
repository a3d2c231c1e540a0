"""Our loop against one written by hand, and the batches that it is fed."""

import copy
import math

import pytest
import torch
from torch import nn

from ablate import InputError
from ablate.training.runners import runner_for


def batches_of(trainer, steps):
    try:
        return [trainer.batches(step) for step in steps]
    finally:
        trainer.feed.close()


def joined(steps):
    return torch.cat([batch.inputs for step in steps for batch in step])


@pytest.mark.parametrize(
    ("overrides", "optimizer"),
    [((), torch.optim.Adam), (("optimizer._target_=torch.optim.AdamW",), torch.optim.AdamW)],
)
def test_accumulation_groups_and_a_schedule_give_a_plain_loops_weights(shop, overrides, optimizer):
    shop.write(
        base=shop.base
        | {"optimizer.groups": {"0.*": {"lr": 0.01}, "0.bias": {"lr": 0.2, "weight_decay": 0.3}}}
    )
    settings = (
        *("train.accumulate=3", "train.clip_norm=0.5", "optimizer.weight_decay=0.1"),
        *("schedule=cosine", "schedule.warmup=1 epoch", *overrides),
    )
    trainer = shop.trainer(*settings)
    model = copy.deepcopy(trainer.network.model)
    steps = batches_of(shop.trainer(*settings), range(1, 13))
    assert [[len(batch.inputs) for batch in step] for step in steps[:3]] == [[8] * 3, [8] * 3, [2]]

    groups = [
        {"params": [model[0].weight], "lr": 0.01},
        {"params": [model[0].bias], "lr": 0.2, "weight_decay": 0.3},
        {"params": [model[-1].weight]},
        {"params": [model[-1].bias], "weight_decay": 0},
    ]
    plain = optimizer(groups, lr=0.05, weight_decay=0.1)
    schedule = torch.optim.lr_scheduler.LambdaLR(
        plain, lambda n: (n + 1) / 3 if n < 3 else (1 + math.cos(math.pi * (n - 2) / 9)) / 2
    )
    for step in steps:
        plain.zero_grad()
        for batch in step:
            (nn.functional.cross_entropy(model(batch.inputs), batch.targets) / len(step)).backward()
        nn.utils.clip_grad_norm_(model.parameters(), 0.5)
        plain.step()
        schedule.step()
        trainer.advance()

    torch.testing.assert_close(trainer.network.model.state_dict(), model.state_dict())
    assert [(row["step"], row["train_steps"]) for row in trainer.rows] == [
        (epoch, 3 * epoch) for epoch in (1, 2, 3, 4)
    ]


def test_accumulated_batches_of_unequal_size_are_one_large_batch(shop):
    for name, settings in {
        "small": ("train.accumulate=4",),
        "large": ("train.batch_size=32",),
    }.items():
        shop.train("task.train.noise=1", *settings, f"results_dir={shop.folder / name}")
    small, large = (
        torch.load(next(shop.folder.glob(f"{name}/runs/*/checkpoint.pt")))
        for name in ("small", "large")
    )
    assert small["step"] == large["step"] == 8
    torch.testing.assert_close(small["network"], large["network"])


def test_a_task_of_four_methods_accumulates_the_batches_that_it_would_have_drawn(lab):
    from ablate.training.trainer import Trainer

    lab.train("train.steps=1")  # imports the toy
    single, double = (Trainer(lab.jobs(f"train.accumulate={n}")[0].config) for n in (1, 2))
    assert torch.equal(joined(batches_of(double, [1, 2])), joined(batches_of(single, [1, 2, 3, 4])))


def test_an_epoch_has_every_example_once_in_an_order_of_its_seed_alone(shop):
    def epochs(*overrides):
        return joined(batches_of(shop.trainer(*overrides), range(1, 15)))[:, 0].view(2, 50)

    first, second = epochs()
    every = shop.trainer().task.splits["train"].data.inputs[:, 0].sort().values
    assert torch.equal(first.sort().values, every) and torch.equal(second.sort().values, every)
    assert not torch.equal(first, second)
    assert torch.equal(epochs("model.width=3")[0], first)
    assert not torch.equal(epochs("study.seeds=[1]")[0], first)


def test_augmentation_follows_from_the_seed_the_epoch_and_the_index(shop):
    def noise(*overrides, steps=14):
        settings = ("task.train.noise=1", "task.shuffle=false", *overrides)
        trainer = shop.trainer(*settings)
        inputs = joined(batches_of(trainer, range(1, steps + 1))).view(2, 50, 4)
        return inputs - trainer.task.splits["train"].data.inputs

    draws = noise()
    assert len(draws.round(decimals=5).unique()) > 395  # by epoch, example and generator
    assert torch.equal(noise("train.batch_size=25", steps=4), draws)
    assert torch.equal(noise("task.workers=2"), draws)
    assert not torch.isclose(noise("study.seeds=[1]"), draws).any()


@pytest.mark.parametrize("precision", ["bf16", "float16"])
def test_a_narrow_precision_is_autocast_with_a_scaled_loss_for_float16(shop, precision):
    settings = (f"train.precision={precision}", "optimizer.foreach=false", "train.clip_norm=null")
    trainer = shop.trainer(*settings)
    model = copy.deepcopy(trainer.network.model)
    plain = torch.optim.Adam(model.parameters(), 0.05)
    scaler = torch.GradScaler("cpu", enabled=precision == "float16")
    for (batch,) in batches_of(shop.trainer(*settings), range(1, 8)):
        plain.zero_grad()
        with torch.autocast("cpu", torch.bfloat16 if precision == "bf16" else torch.float16):
            loss = nn.functional.cross_entropy(model(batch.inputs), batch.targets)
        scaler.scale(loss).backward()
        scaler.step(plain)
        scaler.update()
        trainer.advance()
    torch.testing.assert_close(trainer.network.model.state_dict(), model.state_dict())
    assert shop.job(*settings).folder != shop.job(*settings[1:]).folder


def test_an_iterable_data_set_trains_by_steps_and_says_what_it_cannot_promise(shop, caplog):
    stream = ("task.train._target_=parts.Stream", "task.test._target_=parts.Stream")
    with pytest.raises(InputError, match=r"have a length\. Set train\.steps"):
        shop.trainer(*stream)
    settings = (*stream, "task.output_size=3", "train.epochs=null", "train.steps=20")
    runner_for(shop.job(*settings)).check("here")
    assert "read in its own order" in caplog.text
    steps = batches_of(shop.trainer(*settings), range(1, 15))
    assert [len(joined([step])) for step in steps] == [*[8] * 6, 2] * 2
    assert torch.equal(joined(batches_of(shop.trainer(*settings), [9])), joined(steps[8:9]))


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("task.metric=acuracy task.direction=max", "Did you mean accuracy"),
        ("task.metric=margin", "Add task.direction=max"),
        ("task.select=accuracy", "would flatter the test score"),
        ("task.select=val_loss task.validation=null", "Give it validation data"),
        ("train.patience=2 task.validation=null", "train.patience watches val_loss"),
        ("train.keep=best", "needs a metric to choose by"),
        ("train.steps=5", "train.steps and train.epochs are both set"),
        ("train.eval_every=100", "`eval_every` counts epochs"),
        ("task.loss=crossentropy", "Did you mean cross_entropy"),
        ("task.loss=mse model.output_size=3", r"gives \[8, 3\] and the targets are \[8\]"),
        ("task.loss=model", "the model returns no loss"),
        ("task.train.splt=train", r"task\.train\.splt\. Did you mean split"),
        ("task.train._target_=parts.Blob", "Did you mean Blobs"),
        ("model._target_=parts.Peeking model.has_loss=false", "takes target but returns no loss"),
        ("model={_target_:parts.Penalised,in_features:4,out_features:3}", "scalar without seeing"),
        ("task.train._target_=parts.drawn task.test._target_=parts.drawn", "40 of the 42 test ex"),
        ("task.metric=val_loss task.select=val_loss", "both val_loss, so noise flatters"),
        ("task.loss=binary_cross_entropy", "A target is 2, and the model's outputs allow 0 to 1"),
        ("model.output_size=2", "A target is 2"),
        ("model.norm=true task.train.size=49", "task.drop_last"),
        ("task.loss={_target_:torch.nn.functional.cross_entropy,reduction:sum}", "must be a mean"),
        ("optimizer.groups={0:0.1}", "gives patterns their settings"),
        ("optimizer.groups={0:{lr:-1.0}}", "negative lr"),
        ("task.test.size=0", "task.test has no examples"),
        ("optimizer.groups={fc:{lr:1.0}}", "no parameter matches fc"),
        ("optimizer.groups={0:{rate:1.0}}", r"no setting optimizer\.groups\.0\.rate"),
        ("optimizer.groups={0.*:{lr:1.0},*.bias:{lr:2.0}}", "neither lies within the other"),
    ],
)
def test_mistakes_are_refused_before_training(shop, overrides, message):
    with pytest.raises(InputError, match=message):
        runner_for(shop.job(*overrides.split())).check("here")


@pytest.mark.parametrize(
    "overrides",
    [
        "task.loss={_target_:torch.nn.CrossEntropyLoss,weight:[1,2,3]}",
        "task._target_=parts.supervised train.epochs=null",
    ],
)
def test_a_sound_task_gets_no_warning_and_its_accuracy_is_maximised(shop, overrides):
    job = shop.job(*overrides.split())
    assert runner_for(job).check("here").warnings == () and job.goal.direction == "max"


def test_a_function_that_splits_at_random_gives_splits_that_share_nothing(shop):
    names = ("train", "validation", "test")
    task = shop.trainer(*(f"task.{name}._target_=parts.shuffled" for name in names)).task
    assert sorted(n for name in names for n in task.splits[name].data.indices) == list(range(90))


def test_variants_with_two_losses_are_not_compared_by_their_losses(shop):
    shop.write(switches={"M": {"task.loss": "mae"}})
    assert len(shop.jobs()) == 2
    with pytest.raises(InputError, match=r"Net-M changes task\.loss"):
        shop.jobs("task.metric=loss")
