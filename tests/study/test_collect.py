"""What a script's stored runs tell the analysis: crashes, seeds, libraries and times."""

import re
import shlex
import shutil

import pytest

from ablate import InputError, load_results
from ablate.analysis.study import Analysis
from ablate.report.prose.alerts import alerts
from ablate.runs.recorder import Recorder
from ablate.training.runners import runner_for
from tests.support.bench import Bench
from tests.support.lab import StopAt


@pytest.fixture
def bench(tmp_path):
    with Bench(tmp_path) as bench:
        bench.write(seeds=3)
        yield bench


def store(bench, facts=lambda spec: {}):
    """Record each run that has no folder as if its script had ended. `facts` are of its result."""
    for spec in (spec for spec in bench.jobs() if not spec.folder.path.exists()):
        recorder = Recorder(spec, None, StopAt(), lambda: None)
        score = 0.5 + (spec.variant != "Toy") * (0.25 + spec.seed / 999) + spec.seed / 64
        rows = [{"step": step, "accuracy": score * step / 10} for step in range(1, 11)]
        read_by = {"accuracy": runner_for(spec).job.way_of_reading}
        spec.folder.write_config(spec.config)
        if (own := facts(spec)).get("state") == "failed":
            recorder.update(**own)
        else:
            recorder.conclude(rows, has_ended=True, read_by=read_by, **own)


def analysis_of(bench, *overrides):
    return Analysis(load_results(*bench.arguments(*overrides)))


def pasted(text):
    return shlex.split(text.rpartition(" add ")[2].removesuffix("."))


@pytest.mark.parametrize(
    ("args", "seeds", "ruling"),
    [
        ({}, lambda seed: None, "not estimable"),
        ({}, lambda seed: [1337], "not estimable"),
        ({}, lambda seed: [1337, 7919 * seed], "helps"),
        ({"seed": "${seed}"}, lambda seed: [1337], "not estimable"),
        ({"seed": "${seed}"}, lambda seed: [0, seed], "helps"),
        ({"seed": "${seed}"}, lambda seed: [], "helps"),
    ],
)
def test_a_verdict_needs_a_seed_that_reaches_the_script(bench, args, seeds, ruling):
    bench.write({"args": args}, seeds=3)
    store(bench, lambda spec: {"seeds": seeds(spec.seed)})
    analysis = analysis_of(bench)
    assert analysis.effects[0].verdict.ruling == ruling
    for alert in alerts(analysis):
        assert analysis_of(bench, *pasted(alert.text)).effects[0].verdict.ruling == "helps"


@pytest.mark.parametrize("way", [{"reseed": True}, {"env": {"SEED": "${seed}"}}])
def test_the_seed_may_reach_a_script_in_other_ways(bench, way):
    bench.write({"args": {}} | way, seeds=3)
    store(bench, lambda spec: {"seeds": []})
    assert analysis_of(bench).effects[0].verdict.ruling == "helps"


def test_both_remedies_for_mixed_libraries_work(bench):
    store(bench, lambda spec: {"libraries": {"scorer": "1" if spec.variant == "Toy" else "2"}})
    analysis = analysis_of(bench)
    (alert,) = alerts(analysis)
    assert "scorer" in alert.headline and analysis.effects[0].verdict.ruling == "not estimable"
    assert analysis_of(bench, *pasted(alert.text)).effects[0].verdict.ruling == "helps"

    for run_id in analysis.results.runs.query("libraries == 'scorer 1'")["run_id"]:
        shutil.rmtree(bench.results / "runs" / run_id)
    store(bench, lambda spec: {"libraries": {"scorer": "2"}})
    assert analysis_of(bench).effects[0].verdict.ruling == "helps"


@pytest.mark.parametrize(
    ("seeds", "pace", "lost"), [([2], [], 1), ([0, 1, 2], [], 0), ([0, 1, 2], [(1, 1), (4, 2)], 3)]
)
def test_a_failed_run_is_lost_unless_its_variant_never_starts(bench, seeds, pace, lost):
    failure = {"state": "failed", "error": "it exited with 1", "pace": pace}
    store(bench, lambda spec: failure if spec.variant != "Toy" and spec.seed in seeds else {})
    assert analysis_of(bench).effects[0].losses.own == lost


@pytest.mark.parametrize(("last", "per_step"), [(10, 2), (391, 8)])
def test_the_time_per_step_leaves_out_start_up_if_the_steps_were_seen(bench, last, per_step):
    store(bench, lambda spec: {"seconds": 80, "pace": [(1, 61), (last, 79)]})
    assert set(analysis_of(bench).results.runs["seconds_per_step"]) == {per_step}


@pytest.mark.slow
def test_a_side_that_was_trained_before_an_edit_gets_no_verdict(bench):
    bench.run_here("sweep", "study=toy.yaml", "only.variants=[Toy]")
    bench.script("print(f'epoch 1: accuracy={score + args.seed**2 / 99}')")
    assert "one side is stale" in bench.run_here("sweep", "study=toy.yaml", "only.variants=[Toy-W]")
    assert "helps" in bench.run_here("sweep", "study=toy.yaml", "stale=keep")


def test_a_scripts_direction_is_asked_for_and_either_answer_can_be_pasted(bench):
    with pytest.raises(InputError) as refusal:
        bench.jobs("task.metric=depth_map_l1")
    answers = re.findall(r"task\.direction=\w+", str(refusal.value))
    goals = [bench.jobs("task.metric=depth_map_l1", answer)[0].goal for answer in answers]
    assert [goal.direction for goal in goals] == ["max", "min"]
