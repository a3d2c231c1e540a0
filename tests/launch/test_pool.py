"""Real worker processes on the toy study, without MLflow or a report."""

from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from ablate.launch import local
from ablate.launch.local import LocalLauncher
from ablate.runs.signals import StopRequest
from ablate.training.status import status
from tests.support.lab import is_gone, train, wait_until


@pytest.mark.slow
def test_fail_fast_starts_nothing_after_the_first_failure(lab):
    lab.misbehave(width_8="raise")
    with LocalLauncher(1, 1, StopRequest()) as pool:
        failures = train(pool, lab.jobs(), fail_fast=True)
    assert list(failures) == ["Toy-W on Sum, seed 0"]
    assert [status(job).state for job in lab.jobs()] == [
        "finished",
        "failed",
        "waiting",
        "waiting",
    ]


def test_a_cell_that_raises_exits_or_is_killed_stops_no_other(lab, capfd):
    lab.write(switches={}, factors={"width": [1, 2, 3, 4, 5]}, seeds=1)
    lab.misbehave(width_1="raise", width_2="exit", width_3="kill", width_4="nan")
    with LocalLauncher(2, 1, StopRequest()) as pool:
        failures = train(pool, lab.jobs())

    assert failures == {
        "Toy width=1 on Sum, seed 0": "ZeroDivisionError: the toy broke",
        "Toy width=2 on Sum, seed 0": "its code called exit(0)",
        "Toy width=3 on Sum, seed 0": (
            "its process was killed by SIGKILL, perhaps for lack of memory"
        ),
    }
    statuses = [status(job) for job in lab.jobs()]
    assert [each.state for each in statuses] == [*["failed"] * 3, "diverged", "finished"]
    assert [each.is_done for each in statuses] == [False, False, False, True, True]
    assert 'raise ZeroDivisionError("the toy broke")' in capfd.readouterr().err
    assert len(lab.left_behind()) == 2
    assert all(map(is_gone, lab.left_behind()))
    assert not list(lab.results.glob("runs/*/.*.tmp"))


@pytest.mark.slow
def test_a_run_past_its_timeout_fails_alone_and_later_resumes(lab, pool, monkeypatch):
    monkeypatch.setattr(local, "GRACE_SECONDS", 0.5)
    lab.write(switches={}, factors={"width": [1, 2]}, seeds=1)
    lab.misbehave(width_1="hang")
    failures = train(pool, lab.jobs("timeout=3"))
    assert failures == {"Toy width=1 on Sum, seed 0": "it ran past the timeout of 3 s"}
    assert [status(job).state for job in lab.jobs()] == ["failed", "finished"]
    assert len(lab.left_behind()) == 2
    wait_until(lambda: all(map(is_gone, lab.left_behind())), seconds=10)
    assert not list(lab.results.glob("runs/*/.*.tmp"))

    monkeypatch.undo()
    lab.misbehave(pause=0.2)
    assert len(train(pool, lab.jobs("timeout=3")[:1])) == 1
    saved, taken = status(lab.jobs()[0]).result.steps, lab.steps_taken()
    lab.misbehave()
    assert train(pool, lab.jobs()) == {}
    assert 0 < saved == 40 - (lab.steps_taken() - taken)


def test_a_module_that_hangs_as_it_is_imported_times_out(lab, pool):
    lab.edit("HERE = ", "time.sleep(600)\nHERE = ")
    [job, *_] = lab.jobs("timeout=1")
    assert train(pool, [job]) == {job.label: "it ran past the timeout of 1 s"}
    assert status(job).reason == "it ran past the timeout of 1 s"


@pytest.mark.slow
@pytest.mark.parametrize("generations", [1, 2], ids=["template", "worker"])
def test_nothing_outlives_a_killed_ancestor_of_a_run(lab, pool, generations):
    lab.misbehave(width_8="hang", pause=0.05)
    lab.write(seeds=1)
    jobs = lab.jobs()[::-1]

    def kill():
        wait_until(lab.left_behind)
        psutil.Process(lab.left_behind()[1]).parents()[generations - 1].kill()

    with ThreadPoolExecutor() as threads:
        threads.submit(kill)
        failures = train(pool, jobs)
    assert list(failures) == [jobs[0].label]
    assert "killed by SIGKILL" in failures[jobs[0].label]
    assert [status(job).state for job in jobs] == ["failed", "finished"]
    wait_until(lambda: all(map(is_gone, lab.left_behind())), seconds=10)
    assert not list(lab.results.glob("runs/*/.*.tmp"))


def test_a_module_is_imported_once_and_an_edit_does_not_reach_a_running_sweep(lab, pool):
    counting = 'print(file=(Path(__file__).parent / "imports.log").open("a"))\nHERE = '
    lab.edit("HERE = ", counting)
    lab.write(probes={"size": {"_target_": "toy.weight_norm"}})
    first, *others = lab.jobs()
    assert train(pool, [first]) == {}
    lab.edit("Dropout(0.2)", "Dropout(0.9)")
    assert train(pool, others) == {}
    assert (lab.folder / "imports.log").read_text() == "\n"
    assert all(status(job).is_stale for job in lab.jobs())
    lab.edit("Dropout(0.9)", "Dropout(0.2)")
    assert all(status(job).is_done and not status(job).is_stale for job in lab.jobs())


@pytest.mark.slow
def test_runs_on_two_threads_fork_after_a_module_has_used_them(lab, capsys):
    lab.edit("HERE = ", "torch.ones(999, 999).square().sum()\nHERE = ")
    lab.edit(
        "        fault = self", "        torch.ones(999, 999).square().sum()\n        fault = self"
    )
    with LocalLauncher(1, 2, StopRequest()) as pool:
        assert train(pool, lab.jobs("threads=2", "timeout=60")) == {}
    assert capsys.readouterr().err == ""
    assert lab.steps_taken() == 4 * 40
