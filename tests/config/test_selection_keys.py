"""`task.select`, `task.select_direction` and `task.score` never reach a user's task."""

import sys

import pytest
import yaml

from ablate import InputError, load_results, load_run
from ablate.runs.manifest import write_manifest
from ablate.runs.mlflow.entry import entry_of
from ablate.study.adhoc import adhoc_member
from ablate.training.runners import parse_settings
from ablate.training.trainer import Trainer

TAKING = {
    "class": "class Task:\n    def __init__(self, score='all', *, select=None): ...\n",
    "dataclass": "from dataclasses import dataclass\n\n"
    "@dataclass\nclass Task:\n    score: str = 'all'\n    select: str = ''\n",
    "function": "def Task(score='all', select=None): ...\n",
    "inherited": "class Parent:\n    def __init__(self, score='all', select=None): ...\n\n"
    "class Task(Parent): ...\n",
}
NOT_TAKING = "import toy\n\nclass Task(toy.Sum): ...\n\ndef other(score): ...\n"


@pytest.fixture
def job_of(lab, monkeypatch):
    def job_of(source, **options):
        (lab.folder / "mine.py").write_text(source)
        task = {"_target_": "mine.Task", "metric": "loss"} | options
        base = {"model": {"_target_": "toy.Net"}, "task": task, "train.steps": 4}
        lab.write(base=base | {"train.eval_every": 2}, switches={}, seeds=1)
        return lab.jobs()[0]

    monkeypatch.syspath_prepend(lab.folder)
    yield job_of
    for name in ("mine", "toy"):
        sys.modules.pop(name, None)


@pytest.mark.parametrize("kind", TAKING)
@pytest.mark.parametrize(("key", "value"), [("score", "last"), ("select", "val_loss")])
def test_a_task_that_takes_a_key_that_the_study_sets_is_refused(job_of, kind, key, value):
    with pytest.raises(InputError, match=rf"task\.{key}={value} says how .* Rename the option"):
        Trainer(job_of(TAKING[kind], **{key: value}).config)


@pytest.mark.parametrize(
    "options",
    [{"_own_": ["score"]}, {"score": "f1"}, {"select": "head"}, {"select_direction": "max"}],
)
def test_a_key_that_is_meant_for_the_task_is_refused_as_the_study_is_read(job_of, options):
    with pytest.raises(InputError, match=rf"task\.{min(options)}\b.* rename "):
        job_of("def Task(**options): ...\n", **options)


def test_the_key_scores_the_run_if_only_something_else_in_the_module_takes_it(job_of):
    config = job_of(NOT_TAKING, score="best", select=None).config
    assert (config.options("task"), Trainer(config).goal.score) == ({}, "best")


@pytest.mark.parametrize(
    "stored", [{"score": "last", "_own_": ["score"]}, {"score": "f1", "select": "head"}]
)
def test_a_stored_run_whose_task_had_such_options_opens_with_them(lab, job_of, stored):
    job = job_of(NOT_TAKING)
    lab.train()
    settings = yaml.safe_load((job.folder / "config.yaml").read_text())
    settings["task"] |= stored
    (job.folder / "config.yaml").write_text(yaml.safe_dump(settings))
    options = {key: value for key, value in stored.items() if key != "_own_"}

    config = job.folder.read_config(parse_settings)
    assert config.curve_settings()["task"] == {"_target_": "mine.Task"} | options
    assert config.goal() == job.goal

    member = adhoc_member(job.folder.run_id, config)
    assert entry_of(job.folder, member, parse_settings).params["task.score"] == options["score"]
    write_manifest(lab.results, "adhoc", [member], "ablate train")
    assert len(load_results("study=adhoc", f"results_dir={lab.results}").runs) == 1
    with pytest.raises(InputError, match="cannot make ablate import code"):
        load_run(job.folder.path)
