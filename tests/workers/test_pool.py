"""Real worker processes on the toy study, without MLflow or a report."""

import pytest

from ablate.signals import StopRequest
from ablate.sweep import local
from ablate.sweep.status import status_of
from ablate.workers.pool import Pool


@pytest.mark.slow
def test_fail_fast_starts_nothing_after_the_first_failure(lab):
    lab.misbehave(width_8="raise")
    with Pool(1, 1, StopRequest()) as pool:
        failures = local.train(pool, lab.jobs(), fail_fast=True)
    assert list(failures) == ["Toy-W on Sum, seed 0"]
    assert [status_of(job).state for job in lab.jobs()] == [
        "finished",
        "failed",
        "waiting",
        "waiting",
    ]


def test_a_cell_that_raises_exits_or_is_killed_stops_no_other(lab, capfd):
    lab.write(switches={}, factors={"width": [1, 2, 3, 4, 5]}, seeds=1)
    lab.misbehave(width_1="raise", width_2="exit", width_3="kill", width_4="nan")
    with Pool(2, 1, StopRequest()) as pool:
        failures = local.train(pool, lab.jobs())

    assert failures == {
        "Toy width=1 on Sum, seed 0": "ZeroDivisionError: the toy broke",
        "Toy width=2 on Sum, seed 0": "its code called exit(0)",
        "Toy width=3 on Sum, seed 0": (
            "its process was killed by SIGKILL, perhaps for lack of memory"
        ),
    }
    statuses = [status_of(job) for job in lab.jobs()]
    assert [each.state for each in statuses] == [*["failed"] * 3, "diverged", "finished"]
    assert [each.is_done for each in statuses] == [False, False, False, True, True]
    assert 'raise ZeroDivisionError("the toy broke")' in capfd.readouterr().err
