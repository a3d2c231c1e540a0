"""Built-ins declare a revision in place of a fingerprint. These curves hold them to it.

If a change alters results on purpose, raise the revision in ablate/config/components.py, so that
users' stored runs count as stale. Then store new curves: python -m tests.training.test_revisions
"""

import json
import tempfile
from pathlib import Path

import pytest

from ablate.config.components import BUILTINS
from ablate.config.compose import Composition, Layer
from ablate.config.run import GROUPS
from ablate.runs.fingerprint import Fingerprinter
from ablate.training.trainer import Trainer

STORED = Path(__file__).with_name("curves.json")
STORY = "1 Ana went to the {0}.\n2 Bo took the key.\n3 Where is Ana?\t{0}\t1\n"
CASES = {
    "dnc_msd repeat_copy rmsprop constant": {"task.max_repeats": 2, "task.max_length": 3},
    "dnc copy adam cosine": {"task.max_length": 3},
    "dnc_m key_value sgd linear": {"task.max_words": 3},
    "dnc_sd key_value_two_way adam stairs": {"task.max_words": 3, "schedule.every": 2},
    "lstm associative_recall rmsprop constant": {},
    "rnn delayed_cue adam constant": {"task.lag": 3},
    "switched_lstm delayed_cue adam constant": {"task.lag": 3, "backend": "reference"},
    "dnc_md babi adam constant": {"task.subset": "en", "task.tasks": [1], "model.cells": 8},
}


def train(case, folder):
    settings = dict(zip(GROUPS, case.split(), strict=True)) | CASES[case]
    settings |= {"train.steps": 6, "train.eval_every": 3, "optimizer.lr": 3e-3}
    if settings["task"] == "babi":
        (folder / "en").mkdir()
        for split, places in (("train", ["hall", "yard", "barn"]), ("test", ["yard", "hall"])):
            text = "".join(map(STORY.format, places))
            (folder / "en" / f"qa1_single-supporting-fact_{split}.txt").write_text(text)
        settings |= {"task.path": str(folder), "model.hidden_size": 16}
    [config] = Composition([Layer(settings, folder)]).configs([0])
    trainer = Trainer(config)
    for _ in range(6):
        trainer.advance()
    losses = [row[name] for row in trainer.rows for name in ("train_loss", "loss")]
    return {"revisions": Fingerprinter(folder).of_run(config), "losses": losses}


@pytest.mark.parametrize("case", CASES)
def test_results_change_only_with_a_revision(case, tmp_path):
    stored, now = json.loads(STORED.read_text())[case], train(case, tmp_path)
    assert now["revisions"] == stored["revisions"], "Store the new revision's curves."
    assert now["losses"] == pytest.approx(stored["losses"], rel=2e-4), "Raise the revision."


def test_every_builtin_has_a_curve():
    covered = {word for case in CASES for word in case.split()}
    assert covered >= {builtin.name for builtin in BUILTINS.values()}


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        curves = {case: train(case, Path(scratch)) for case in CASES}
    STORED.write_text(json.dumps(curves, indent=1) + "\n")
