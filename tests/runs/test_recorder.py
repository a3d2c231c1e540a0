"""The recorder, driven by a runner that has no torch."""

import json
import subprocess
import sys
from itertools import accumulate

import pytest

from ablate import InputError, load_results
from ablate.runs import recorder as stopwatch
from ablate.training.execute import execute
from ablate.training.loop_runner import LoopRunner
from ablate.training.runner import Runner
from ablate.training.status import status
from tests.support.lab import STUDY, StopAt


class Countdown(LoopRunner):
    """Its score is 1 / step. It calls `at_step` before each step."""

    measure, tidy = Runner.measure, Runner.tidy

    def __init__(self, spec, can_resume=False, at_step=lambda step: None):
        super().__init__(spec)
        self.can_resume, self.at_step = lambda: can_resume, at_step

    def train(self, recorder):
        step = recorder.result.steps if recorder.is_resuming else 0
        rows = self.spec.folder.read().rows if step else []
        recorder.begin(step, rows, parameters=0, backend="", optimizer="")
        while not recorder.should_stop():
            step += 1
            self.at_step(step)
            row = {"step": step, "loss": 1.0, "miss@1": 1 / step} if step % 10 == 0 else None
            recorder.stepped(step, row, is_warm_up=step == 1)
            if step == 20:
                recorder.save(lambda: None)
        recorder.save(lambda: None)


def test_another_runners_curve_reaches_the_tables(lab):
    assert execute(Countdown(lab.jobs()[0]), StopAt()) == "finished"
    curves = load_results(*lab.arguments()).curves.query("metric == 'miss@1'")
    assert curves["value"].tolist() == [1 / 10, 1 / 20, 1 / 30, 1 / 40]


def test_the_recorder_needs_no_torch():
    script = "import sys, ablate.training.execute; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0


@pytest.mark.parametrize(("can_resume", "first_step"), [(True, 26), (False, 1)])
def test_a_runner_says_whether_it_can_resume(lab, can_resume, first_step):
    job, steps = lab.jobs()[0], []
    assert execute(Countdown(job, can_resume), StopAt(25)) == "interrupted"
    while execute(Countdown(job, can_resume, steps.append), StopAt()) == "again":
        pass
    assert steps == list(range(first_step, 41))
    assert status(job).state == "finished"


def test_a_runner_says_whether_it_can_be_probed(lab):
    lab.write(probes={"size": {"_target_": "toy.weight_norm"}})
    assert execute(Countdown(lab.jobs()[0]), StopAt()) == "again"
    with pytest.raises(InputError, match="Probes cannot load"):
        execute(Countdown(lab.jobs()[0]), StopAt())


def test_a_step_that_warms_up_is_charged_at_the_mean_of_the_others(monkeypatch):
    ticks = accumulate([0, 60, 1, 3])
    monkeypatch.setattr(stopwatch.time, "perf_counter", lambda: next(ticks))
    watch = stopwatch.Stopwatch()
    for is_warm_up in (True, False, False):
        watch.lap(1, is_warm_up=is_warm_up)
    assert (watch.mean().seconds, watch.mean(of_warm_up=True).seconds) == (2, 60)


class TestData:
    @pytest.fixture
    def data(self, lab):
        (lab.folder / "data").mkdir()
        path = lab.folder / "data" / "rows.txt"
        path.write_text("1")
        task = STUDY["base"]["task"] | {"path": "data", "_files_": ["path"]}
        lab.write(base=STUDY["base"] | {"task": task})
        return path

    def test_data_replaced_before_a_run_is_refused(self, lab, data):
        job = lab.jobs()[0]
        data.write_text("2")
        with pytest.raises(InputError, match=r"data in .*data changed after this began"):
            execute(Countdown(job), StopAt())
        assert not job.folder.path.exists()

    @pytest.mark.parametrize("contents", [["2"], ["2", "1"], [None]])
    def test_nothing_is_kept_from_after_data_is_replaced(self, lab, data, contents):
        def edit(step):
            for content in contents if step == 25 else ():
                data.write_text(content) if content else data.unlink()

        job = lab.jobs()[0]
        with pytest.raises(InputError, match="changed after this began"):
            execute(Countdown(job, at_step=edit), StopAt())
        lines = (job.folder / "metrics.jsonl").read_text().splitlines()
        assert [json.loads(line)["step"] for line in lines] == [10, 20]
        assert status(job).state == "failed"


def test_a_stored_error_keeps_no_password(lab):
    def fail(step):
        raise ConnectionError("no answer from postgresql://ana:s3/cr@t@db/runs")

    with pytest.raises(ConnectionError):
        execute(Countdown(lab.jobs()[0], at_step=fail), StopAt())
    assert status(lab.jobs()[0]).reason.endswith("no answer from postgresql://db/runs")
