"""A user's task keeps an option that is named like one of the runner's keys."""

import pytest

from ablate.errors import InputError
from ablate.launch import local

SOURCES = {
    "class": "class Task:\n    def __init__(self, score='all', *, select=None): ...\n",
    "dataclass": "@dataclass\nclass Task:\n    score: str = 'all'\n    select: str = ''\n",
    "function": "def Task(score, select): ...\n",
}
INHERITED = """
import toy

class Parent(toy.Sum):
    def __init__(self, score="all"):
        super().__init__()
        assert score == "last"

class Task(Parent): ...
"""


def job_of(lab, source, **options):
    (lab.folder / "mine.py").write_text(source)
    task = {"_target_": "mine.Task", "metric": "miss@1", "threshold": 0.1} | options
    lab.write(base={"model": {"_target_": "toy.Net"}, "task": task}, switches={}, seeds=1)
    return lab.jobs()[0]


@pytest.mark.parametrize("kind", SOURCES)
def test_a_task_that_takes_the_key_gets_it_and_its_run_is_named_by_it(lab, kind):
    job = job_of(lab, SOURCES[kind], score="last", select="val_set")
    assert job.config.options("task") == {"score": "last", "select": "val_set"}
    assert (job.goal.score, job.goal.select, job.goal.stop_when_solved) == (None, None, True)
    assert job.folder != job_of(lab, SOURCES[kind], score="best", select="val_set").folder


def test_the_key_is_the_runners_if_only_something_else_in_the_module_takes_it(lab):
    source = "class Task:\n    def loss(self, score): ...\n\ndef other(score): ...\n"
    job = job_of(lab, source, score="best")
    assert (job.config.options("task"), job.goal.score) == ({}, "best")


def test_an_inherited_option_is_refused_until_it_is_declared(lab, pool):
    with pytest.raises(InputError, match=r"set task\._own_=\[score\]"):
        local.preflight(pool, {"Toy": job_of(lab, INHERITED, score="last")}, "check")
    declared = job_of(lab, INHERITED, score="last", _own_=["score"])
    assert list(local.preflight(pool, {"Toy": declared}, "time")) == ["Toy"]
