"""Splits that share examples, or that differ from one process to the next."""

import sys
from dataclasses import replace

import numpy as np
import pytest
import torch
from sklearn import datasets
from sklearn.model_selection import train_test_split
from torch import nn
from torch.utils.data import Dataset, IterableDataset, Subset

from ablate import Batch, InputError
from ablate.training.checks import examples
from ablate.training.checks.inputs import BOOKKEEPING
from ablate.training.checks.splits import check_overlap, overlap
from ablate.training.runners import runner_for
from tests.support.lab import carry
from tests.support.zoo import Line
from tests.training.checks.given import trainer_of, warnings_of

X = np.random.default_rng(0).normal(size=(400, 6))
Y = np.arange(400) % 2


def rows(*parts):
    chosen = np.concatenate([np.arange(400)[part] for part in parts])
    return X[chosen], Y[chosen]


def checked(task, allowed=(), **settings):
    trainer = trainer_of(nn.Linear(6, 2), task, **settings)
    return warnings_of(check_overlap, trainer, BOOKKEEPING, allowed=allowed)


class Noisy(Dataset):
    def __init__(self, noise):
        self.points, self.noise = torch.tensor(X), noise

    def __len__(self):
        return len(self.points)

    def __getitem__(self, index):
        return self.points[index] + (torch.randn(6) if self.noise else 0), 0


class Stream(IterableDataset):
    def __iter__(self):
        while True:
            yield from zip(*rows(slice(300)), strict=True)


class Drawn(Line):
    """A task that draws its batches from 300 rows."""

    def __init__(self, tested):
        self.inputs, self.tested = torch.tensor(X[:, :3]).float(), tested

    def train_batch(self, batch_size, generator):
        return Batch(self.inputs[torch.randint(300, (batch_size,), generator=generator)], None)

    def test_batches(self, batch_size, generator):
        return [Batch(self.inputs[self.tested], None)]


TRAIN = rows(slice(300))
AS_DICTS = [{"x": x, "idx": n, "label": 0} for n, x in enumerate(X[:300])]
LEAKS = {
    "the same": (TRAIN, TRAIN, "300 of the 300"),
    "a part, in reverse": (TRAIN, rows(slice(310, 210, -1)), "89 of the 100"),
    "a tenth": (TRAIN, rows(slice(290, 390)), "10 of the 100"),
    "other labels and types": (TRAIN, [(x.tolist(), 1) for x in X[:50].astype("f4")], "50 of"),
    "other ids": (AS_DICTS, [each | {"idx": 0} for each in AS_DICTS[100:]], "200 of the 200"),
    "repeated in training": (rows(slice(300), slice(300)), rows(slice(50)), "50 of the 50"),
    "augmented": (Subset(Noisy(True), range(300)), Subset(Noisy(False), range(250, 350)), "50 of"),
    "an endless stream": (Stream(), rows(slice(50)), "about 100%"),
    "text": ([(f"text {n}", 0) for n in range(40)], [(f"text {n}", 0) for n in range(9)], "9 of"),
}


@pytest.mark.parametrize("name", LEAKS)
def test_test_examples_that_are_trained_on_are_refused_unless_allowed(name, monkeypatch):
    monkeypatch.setattr(examples, "MOST_EXAMPLES", 1000)
    train, test, amount = LEAKS[name]
    with pytest.raises(InputError, match=rf"overlap: {amount} .*train\.allow=\[overlap\]"):
        checked({"train": train, "test": test})
    [warning] = checked({"train": train, "test": test}, ["overlap"])
    assert amount in warning


@pytest.mark.parametrize(
    ("validation", "settings", "is_refused"),
    [
        (slice(300, 400), {}, True),
        (slice(300, 400), {"task.metric": "val_loss"}, False),  # There is no test set.
        (slice(100), {}, False),
        (slice(100), {"task.select": "val_loss"}, True),
    ],
)
def test_shared_validation_data_are_refused_where_they_reach_the_score(
    validation, settings, is_refused
):
    task = {"train": TRAIN, "validation": rows(validation), "test": rows(slice(300, 400))}
    if is_refused:
        with pytest.raises(InputError, match="100 of the 100"):
            checked(task, **settings)
    else:
        assert "100 of the 100" in checked(task, **settings)[0]


def test_a_few_duplicates_pass_and_more_than_one_in_a_hundred_are_reported():
    assert checked({"train": TRAIN, "test": rows(slice(299, 399))}) == []
    [warning] = checked({"train": TRAIN, "test": rows(slice(297, 337))})
    assert "3 of the 40 test examples" in warning


@pytest.mark.parametrize("name", ["iris", "wine", "breast_cancer", "diabetes", "digits"])
def test_scikit_learns_data_sets_pass(name):
    x, tested, y, expected = train_test_split(
        *getattr(datasets, f"load_{name}")(return_X_y=True), random_state=0
    )
    assert len(checked({"train": (x, y), "test": (tested, expected)})) <= (name == "iris")


def test_examples_of_one_source_are_no_leak_however_often_they_repeat():
    rng = np.random.default_rng(0)
    for _ in range(150):
        kinds, sizes = int(10 ** rng.uniform(0.5, 5)), rng.integers(10, [400, 100])
        shares = 1 / np.arange(1, kinds + 1) ** rng.uniform(0, 1.5)
        train, test = (
            examples.sample_of(rng.choice(kinds, size, p=shares / shares.sum()), size)
            for size in sizes
        )
        assert not overlap(test, train).is_leak


def test_a_large_data_set_is_only_sampled_and_its_leak_is_estimated(monkeypatch):
    class Large(Dataset):
        reads = 0

        def __init__(self, numbers):
            self.numbers = numbers

        def __len__(self):
            return len(self.numbers)

        def __getitem__(self, index):
            Large.reads += 1
            return self.numbers[index], 0

    monkeypatch.setattr(examples, "MOST_EXAMPLES", 3000)
    with pytest.raises(InputError, match=r"about [45]\d% of the test"):
        checked({"train": Large(range(50_000)), "test": Large(range(45_000, 55_000))})
    assert Large.reads < 6100


def test_a_task_that_draws_batches_is_checked_too_and_a_small_domain_is_no_leak():
    class Bits(Line):
        def train_batch(self, batch_size, generator):
            return Batch(
                torch.randint(2, (batch_size, 6), generator=generator).float(),
                torch.ones(batch_size),
            )

    assert checked(Drawn(slice(300, 400))) == checked(Line()) == []
    with pytest.raises(InputError, match=r"about (4\d|50)% of the test"):
        checked(Drawn(slice(250, 350)))
    assert "about 100% of the test" in checked(Bits())[0]


SPLITTER = """
import os
import numpy as np
SHARED = np.random.default_rng(0)
ORDER = np.random.default_rng({at_top}).permutation(60)

def points(split):
    order = ORDER[np.random.default_rng({inside}).permutation(60)]
    chosen = order[:40] if split == "train" else order[40:]
    return {source}.normal(size=(60, 3))[chosen], chosen % 2
"""


@pytest.fixture
def job_with(lab, monkeypatch):
    def job_with(*overrides, at_top=0, inside=0, source="np.random.default_rng(0)"):
        text = SPLITTER.format(at_top=at_top, inside=inside, source=source)
        (lab.folder / "splitter.py").write_text(text)
        splits = {
            name: {"_target_": "splitter.points", "split": name} for name in ("train", "test")
        }
        model = {"_target_": "torch.nn.Linear", "in_features": 3, "out_features": 2}
        base = {"model": model, "task": {"_target_": "ablate.Supervised", **splits}}
        lab.write(base=base | {"train.epochs": 1}, switches={}, seeds=1)
        return lab.jobs(*overrides)[0]

    monkeypatch.syspath_prepend(lab.folder)
    yield job_with
    sys.modules.pop("splitter", None)


@pytest.mark.parametrize("place", ["at_top", "inside"])
def test_a_split_without_a_seed_is_refused_wherever_it_is_drawn(job_with, place):
    with pytest.raises(InputError, match=r"differ from one process to the next.*default_rng\(0\)"):
        runner_for(job_with(**{place: ""})).check("here")


def test_a_seeded_generator_that_each_build_moves_on_is_no_fault(job_with):
    found = runner_for(job_with("edits.a={reset:'*'}", source="SHARED")).check("here")
    assert found.warnings == found.data == ()


def test_a_run_refuses_other_data_than_were_checked_and_stores_the_checks_warnings(
    job_with, monkeypatch
):
    job = job_with(inside="int(os.environ['PROCESS'])")
    monkeypatch.setenv("PROCESS", "1")
    found = runner_for(job).check("here")
    job = replace(job, data=dict(found.data), warnings=["A doubt."])
    monkeypatch.setenv("PROCESS", "2")
    with pytest.raises(InputError, match="differ from one process to the next"):
        carry(job)
    monkeypatch.setenv("PROCESS", "1")
    assert carry(job) == "finished" and job.folder.read_result().warnings == ["A doubt."]


@pytest.mark.slow
def test_an_allowed_leak_is_stored_with_the_run_and_stands_in_the_report(job_with, lab):
    job = job_with("task.test.split=train")
    assert "train.allow=[overlap]" in lab.sweep_here("task.test.split=train", code=2)
    lab.sweep_here("task.test.split=train", "train.allow=[overlap]")
    [warning] = job.folder.read_result().warnings
    assert "40 of the 40 test examples" in warning
    assert "40 of the 40 test examples" in (lab.results / "toy" / "report.md").read_text()
