import pytest

from ablate import InputError, load_results
from ablate.study.sweep import settle_stale
from ablate.training.status import status
from tests.support.lab import carry


@pytest.fixture
def edit(lab):
    def edit(old="Dropout(0.2)", new="Dropout(0.25)"):
        lab.edit(old, new)

    return edit


def settle(lab, *overrides):
    settle_stale([status(job) for job in lab.jobs(*overrides)])


def test_a_comment_makes_nothing_stale(lab, edit):
    lab.train()
    edit("FAULT_STEP = 15", "FAULT_STEP  =  15  # why not")
    settle(lab)
    assert lab.train() == ["already done"] * 4


def test_changed_code_is_named_with_its_runs(lab, edit):
    lab.train("study.seeds=1")
    edit()
    with pytest.raises(InputError, match=r"(?s)2 runs.*\(toy\).*Toy-W on Sum, seed 0.*stale=rerun"):
        settle(lab)


def test_a_rerun_sets_the_old_results_aside(lab, edit):
    lab.train()
    old = lab.curves()
    edit()
    assert lab.train("stale=rerun") == ["finished"] * 4
    assert all(lab.curves()[run_id] != curve for run_id, curve in old.items())
    aside = {path.read_bytes() for path in lab.results.glob("set-aside/*/metrics.jsonl")}
    assert aside == set(old.values())
    assert lab.train("stale=rerun") == ["already done"] * 4


def test_kept_runs_are_flagged_and_asked_about_after_the_next_change(lab, edit):
    lab.train("study.seeds=1")
    edit()
    settle(lab, "stale=keep")
    settle(lab)
    lab.train()
    runs = load_results(*lab.arguments()).runs
    assert runs.groupby("seed")["stale"].sum().to_dict() == {0: 2, 1: 0}
    edit("0.25", "0.125")
    with pytest.raises(InputError, match="4 runs"):
        settle(lab)


def test_a_curve_made_by_two_versions_is_stale_under_both(lab, edit):
    carry(lab.jobs()[0], until=20)
    edit()
    settle(lab, "stale=keep")
    carry(lab.jobs()[0])
    assert status(lab.jobs()[0]).is_stale
    edit("Dropout(0.25)", "Dropout(0.2)")
    assert status(lab.jobs()[0]).is_stale


def test_an_edit_after_planning_is_not_trained_under_the_old_fingerprint(lab, edit):
    job = lab.jobs()[0]
    edit()
    with pytest.raises(InputError, match="toy changed after this began"):
        carry(job)
