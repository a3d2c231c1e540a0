"""Runs that a release without these checks has stored."""

import pytest

from ablate import load_results
from tests.training.edits.parts import HERE

pytestmark = pytest.mark.slow
TASK = """
from tests.support.zoo import Line

class Summed(Line):
    def loss(self, outputs, batch):
        return (outputs - batch.targets).square().sum()
"""


def stored_earlier(lab, **base):
    """Train a study without its checks, and return a function that reads its one result."""
    lab.write(base=base | {"train": {"steps": 2, "eval_every": 2}}, switches={}, seeds=1)
    lab.train()
    [job] = lab.jobs()
    job.folder.write_result(job.folder.read_result().changed(is_checked=False))
    return job.folder.read_result


@pytest.mark.parametrize("pattern", ["branch", "norm"])
def test_a_removed_branch_is_not_reused_and_another_removal_is(lab, pattern):
    model = {"_target_": f"{HERE}.Residual", "form": "normed"}
    task = {"_target_": f"{HERE}.Signs"}
    result = stored_earlier(lab, model=model, task=task, edits={"a": {"remove": pattern}})
    assert "x + x" in load_results(*lab.arguments()).runs["warnings"][0]
    if pattern == "branch":
        assert "into x + x at branch" in lab.sweep_here(code=2)
    else:
        assert "Nothing to train" in lab.sweep_here()
        assert "x + x" not in (lab.results / "toy" / "report.md").read_text()
    assert result().is_checked == (pattern == "norm")


@pytest.mark.parametrize(
    ("task", "metric"), [("Summed", "loss"), ("Summed", "train_loss"), ("Line", "loss")]
)
def test_a_run_is_stale_only_if_its_score_was_a_misweighed_loss(lab, task, metric):
    (lab.folder / "summed.py").write_text(TASK)
    model = {"_target_": "tests.support.zoo.Plain"}
    result = stored_earlier(lab, model=model, task={"_target_": f"summed.{task}", "metric": metric})
    if (task, metric) == ("Summed", "loss"):
        assert "weighted its batches wrongly" in lab.sweep_here(code=2)
        assert "Training 1" in lab.sweep_here("stale=rerun")
    assert "Nothing to train" in lab.sweep_here() and not result().outdated
