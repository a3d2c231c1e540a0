"""A loss that is a sum, or a mean over tokens, against its value on the whole split at once."""

import copy

import pytest
import torch
from torch import nn
from torch.nn.functional import cross_entropy

from ablate import Batch
from tests.training.checks.given import trainer_of

DRAW = torch.Generator().manual_seed(0)
TOKENS, TAGS = torch.randint(1, 5, (2, 23, 7), generator=DRAW)
LENGTHS = torch.randint(2, 8, (23,), generator=DRAW).sort().values
MASK = torch.arange(7) < LENGTHS[:, None]
TABLE = 3 * torch.randn(5, 5, generator=DRAW)
EACH = cross_entropy(TABLE[TOKENS].mT, TAGS, reduction="none")


def model():
    return nn.Embedding.from_pretrained(TABLE.clone(), freeze=False)


def each(logits, batch):
    return cross_entropy(logits.mT, batch.targets.clamp(0), reduction="none")


class Tagging:
    input_size = output_size = 5

    def __init__(self, loss, padding=0, is_bucketed=False):
        self.loss, self.is_bucketed = loss, is_bucketed
        self.whole = Batch(TOKENS, TAGS.masked_fill(~MASK, padding), MASK, LENGTHS)

    def train_batch(self, batch_size, generator):
        rows = torch.randint(23, (batch_size,), generator=generator)
        return Batch(*(field[rows] for field in self.whole[:4]))

    def test_batches(self, batch_size, generator):
        if self.is_bucketed:
            return [
                Batch(TOKENS[n == LENGTHS, :n], TAGS[n == LENGTHS, :n]) for n in LENGTHS.unique()
            ]
        return map(Batch, *(field.split(batch_size) for field in self.whole[:4]))

    def metrics(self, outputs, batch):
        return {}


PER_TOKEN, PER_EXAMPLE = EACH[MASK].mean(), EACH[MASK].sum() / 23
TASKS = {
    "masked": (Tagging(lambda o, b: each(o, b)[b.mask].mean()), PER_TOKEN),
    "ignored": (Tagging(lambda o, b: cross_entropy(o.mT, b.targets), -100), PER_TOKEN),
    "padded": (Tagging(lambda o, b: cross_entropy(o.mT, b.targets, ignore_index=0)), PER_TOKEN),
    "bucketed": (Tagging(lambda o, b: each(o, b).mean(), is_bucketed=True), PER_TOKEN),
    "summed": (Tagging(lambda o, b: each(o, b)[b.mask].sum()), PER_EXAMPLE),
    "by example": (Tagging(lambda o, b: each(o, b)[b.mask].sum() / len(o)), PER_EXAMPLE),
    "by example, bucketed": (Tagging(lambda o, b: each(o, b).sum(1).mean(), 0, True), PER_EXAMPLE),
    "first step, bucketed": (
        Tagging(lambda o, b: each(o, b)[:, 0].mean(), 0, True),
        EACH[:, 0].mean(),
    ),
}


def loss_of(made_model, task, size):
    trainer = trainer_of(made_model, task, **{"train.batch_size": size})
    return trainer.evaluator(trainer.network)["loss"]


@pytest.mark.parametrize("size", [2, 5, 22])
@pytest.mark.parametrize("name", TASKS)
def test_a_tasks_loss_is_that_of_the_whole_split(name, size):
    task, expected = TASKS[name]
    assert loss_of(model(), task, size) == pytest.approx(expected.item(), rel=1e-5)


class Own(nn.Module):
    def __init__(self, loss):
        super().__init__()
        self.table, self.loss = model(), loss

    def forward(self, tokens, labels):
        return self.loss(self.table(tokens).mT, labels)


@pytest.mark.parametrize("size", [3, 22])
@pytest.mark.parametrize("is_the_models", [False, True])
@pytest.mark.parametrize(
    ("padding", "loss", "divisor"),
    [
        (-100, lambda o, y: cross_entropy(o[..., :-1], y[:, 1:]), 1),
        (0, lambda o, y: cross_entropy(o, y, ignore_index=0), 1),
        (-100, lambda o, y: cross_entropy(o, y, reduction="sum"), 23),
    ],
    ids=["shifted", "padded", "summed"],
)
def test_so_is_the_loss_on_a_data_set(padding, loss, divisor, is_the_models, size):
    data = TOKENS, TAGS.masked_fill(~MASK, padding)
    task = {
        "train": data,
        "test": data,
        "loss": "model" if is_the_models else lambda o, y: loss(o.mT, y),
    }
    found = loss_of(Own(loss) if is_the_models else model(), task, size)
    assert found == pytest.approx(loss(TABLE[TOKENS].mT, data[1]).item() / divisor, rel=1e-5)


def test_a_sum_that_draws_noise_is_still_seen_as_one():
    task = Tagging(lambda o, b: (each(o, b) + torch.randn(b.mask.shape) / 10)[b.mask].sum())
    assert loss_of(model(), task, 10) == pytest.approx(PER_EXAMPLE.item(), rel=0.02)


def test_a_contrastive_loss_is_taken_for_neither():
    def contrastive(outputs, batch):
        return cross_entropy(outputs[:, 0] @ outputs[:, 1].T / 30, torch.arange(len(outputs)))

    trainer = trainer_of(model(), Tagging(contrastive))
    found = trainer.evaluator.weighed_loss(trainer.network, of_training=False)
    assert found.is_usual() and not found.is_explained


@pytest.mark.parametrize("name", ["masked", "summed", "by example"])
def test_accumulated_batches_take_the_step_of_one_large_batch(name):
    task, _ = TASKS[name]
    trainer = trainer_of(model(), task, **{"train.accumulate": 3, "train.clip_norm": None})
    plain = copy.deepcopy(trainer.network.model)
    large = Batch(
        *(torch.cat(fields) for fields in zip(*(b[:4] for b in trainer.batches(1)), strict=True))
    )
    task.loss(plain(large.inputs), large).backward()
    torch.optim.SGD(plain.parameters(), lr=0.01).step()
    trainer.advance()
    torch.testing.assert_close(trainer.network.model.weight, plain.weight)
