from pathlib import Path

import pytest

from ablate.config.compose import Composition, Layer
from ablate.runs.identity import RunNamer


def run_id(overrides, seed=0):
    [config] = Composition([Layer(overrides, Path.cwd())]).configs([seed])
    return RunNamer().run_id(config)


@pytest.mark.parametrize(
    ("overrides", "expected"),
    [
        ({"model": "dnc", "task": "repeat_copy"}, "dnc-repeat_copy-s0-edfb0e6d8ebf"),
        (
            {"model": "dnc_msd", "task": "associative_recall"},
            "dnc_msd-associative_recall-s0-6363e88845bd",
        ),
        (
            {"model": "dnc_m", "task": "key_value_two_way"},
            "dnc_m-key_value_two_way-s0-02da89ea73e7",
        ),
        ({"model": "dnc_sd", "task": "key_value"}, "dnc_sd-key_value-s0-bb2c4d754480"),
        ({"model": "lstm", "task": "copy"}, "lstm-copy-s0-a06fb039c847"),
        ({"model": "rnn", "task": "delayed_cue"}, "rnn-delayed_cue-s0-02f34e3816ee"),
        ({"optimizer": "adam", "schedule": "cosine"}, "dnc-repeat_copy-s0-87cbc7a3046a"),
        ({"optimizer": "sgd", "schedule": "stairs"}, "dnc-repeat_copy-s0-1bb511ce217b"),
        ({"model": {"_target_": "mine.Net", "width": 3}}, "net-repeat_copy-s0-4e6ed3f57174"),
    ],
)
def test_known_ids_never_change(overrides, expected):
    """A change here would orphan users' runs. Hash a new option only away from its default."""
    assert run_id(overrides) == expected


@pytest.mark.parametrize(
    "change",
    [
        {"train.steps": 77},
        {"task.threshold": 0.5},
        {"train.stop_when_solved": False},
        {"train.checkpoint_seconds": 1.0},
        {"backend": "reference"},
        {"device": "cuda"},
        {"threads": 4},
        {"task.hints.steps": 5},
        {"model.mask_floor": 0},
        {"model": "dnc", "model.masking": True},
    ],
)
def test_what_keeps_the_curve_keeps_the_id(change):
    same = {"model": "dnc_m", "model.mask_floor": 0.0}
    assert run_id(same | change) == run_id(same)


def test_what_changes_the_curve_changes_the_id():
    changes = [
        {},
        {"model.cells": 5},
        {"task.hints.cells": 6},
        {"task.max_length": 5},
        {"optimizer.lr": 0.5},
        {"optimizer": "adam"},
        {"schedule.warmup": 5},
        {"schedule": "cosine"},
        {"schedule": "cosine", "train.steps": 7},
        {"train.batch_size": 5},
        {"train.eval_every": 5},
        {"train.clip_norm": None},
    ]
    hashes = {run_id(change, seed).rpartition("-")[2] for change in changes for seed in (0, 1)}
    assert len(hashes) == 2 * len(changes)


def test_data_counts_by_its_content_and_not_its_path(tmp_path):
    def with_data(name, content):
        (tmp_path / name).write_text(content)
        task = {"_target_": "mine.Task", "_files_": ["data"], "data": str(tmp_path / name)}
        return run_id({"task": task})

    assert with_data("a.csv", "1,2") == with_data("b.csv", "1,2") != with_data("a.csv", "1,3")
