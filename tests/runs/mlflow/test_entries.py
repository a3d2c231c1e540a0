"""What MLflow shows of one run: its times, its score, and the way to its inspection page."""

import html
import math
import re
import shlex
import shutil
import tarfile
import time
from pathlib import Path

import pytest

from ablate import load_results
from ablate.runs.manifest import latest_members, read_manifests
from ablate.runs.mlflow.entry import DESCRIPTION, entry_of
from ablate.runs.mlflow.mirror import Mirror
from ablate.training.runners import parse_settings
from tests.support.lab import carry
from tests.support.tracking import client_for, mirror, runs_in

RELEASE = Path(__file__).parents[2] / "release" / "format_1.tar.xz"


def now():
    return time.time() * 1000


def one_job(lab, *overrides):
    lab.write(switches={}, seeds=1)
    return lab.jobs(*overrides)[0]


def entry(lab, *overrides):
    grid = lab.grid(*overrides)
    return entry_of(
        lab.jobs(*overrides)[0].folder, grid.members()[0], parse_settings, grid.plan.command
    )


def test_a_run_lasts_from_its_first_turn_to_its_last_and_has_no_empty_tag(lab):
    job, before = one_job(lab), now()
    carry(job, until=10)
    between = now()
    carry(job)
    after = now()
    start, end = entry(lab).times
    assert before - 1 <= start <= between <= end <= after + 1
    assert all(entry(lab).tags.values())

    lab.write(switches={}, seeds=1, probes={"size": {"_target_": "toy.weight_norm"}})
    lab.train()
    assert job.folder.read_readings() and entry(lab).times == (start, end)


def test_the_score_is_the_reports(lab):
    carry(one_job(lab))
    [final] = load_results(*lab.arguments()).runs["final"]
    assert entry(lab).summaries == {"result/score": final}
    assert entry(lab, "task.threshold=-1").summaries == {"result/score": 40}
    solved = entry(lab, "task.threshold=1e9").summaries
    assert solved == {"result/score": 10, "result/solved_step": 10}
    assert entry(lab, "train.steps=80").summaries == {}


def test_a_run_without_weights_offers_no_command(lab):
    carry(one_job(lab, "train.keep=none"))
    assert "kept no weights" in entry(lab, "train.keep=none").description


@pytest.mark.slow
@pytest.mark.parametrize("where", ["database", "server"])
def test_mlflow_follows_a_run_through_other_goals_and_a_fresh_start(lab, where, request):
    study = request.getfixturevalue("experiment") if where == "server" else "toy"

    def shown(*overrides):
        client = mirror(lab, *overrides)
        [run] = runs_in(client, study).values()
        assert (run.info.start_time, run.info.end_time) == entry(lab, *overrides).times
        assert all(run.data.tags.values())
        return client, run

    carry(job := one_job(lab))
    client, run = shown("task.threshold=1e9")
    assert client.search_runs([run.info.experiment_id], "metrics.`result/solved_step` > 9")
    client.set_tag(run.info.run_id, DESCRIPTION, run.data.tags[DESCRIPTION] + "\n\nMy note.")

    _, run = shown("task.threshold=-1")
    assert run.data.metrics["result/score"] == 40
    assert math.isnan(run.data.metrics["result/solved_step"])
    assert "solved_step" not in run.data.tags
    assert run.data.tags[DESCRIPTION].endswith("My note.")

    shutil.rmtree(job.folder.path)
    before = now()
    carry(job)
    _, run = shown()
    assert run.info.start_time >= before - 1
    assert run.data.tags[DESCRIPTION].endswith("My note.")


@pytest.mark.slow
def test_the_command_in_a_description_adds_the_page(lab):
    lab.write(switches={}, seeds=1)
    lab.sweep_here("optimizer.lr=0.01")
    client = client_for(lab.results)
    [run] = runs_in(client).values()
    command = html.unescape(re.search("<pre>(.*)</pre>", run.data.tags[DESCRIPTION])[1])
    lab.run_here(*shlex.split(command)[1:])
    assert "inspect.html" in {each.path for each in client.list_artifacts(run.info.run_id)}
    description = client.get_run(run.info.run_id).data.tags[DESCRIPTION]
    assert re.match(r"\[Open its inspection page\]\(\S*/inspect.html", description)


@pytest.mark.slow
def test_the_mirror_of_the_first_release_is_brought_up_to_date(lab):
    with tarfile.open(RELEASE) as archive:
        archive.extractall(lab.folder, filter="data")
    for path in lab.results.glob("runs/*/*"):
        path.touch()  # as a copy does
    (lab.results / "builtin" / "report.html").write_text("The archive leaves the pages out.")
    client = client_for(lab.results)
    before = runs_in(client, "builtin")
    assert any("" in run.data.tags.values() for run in before.values())
    Mirror(
        lab.results, latest_members(read_manifests(lab.results, "builtin")), parse_settings
    ).catch_up()

    after = runs_in(client, "builtin")
    assert after.keys() == before.keys()
    for run_id, run in after.items():
        old, folder = before[run_id], lab.results / "runs" / run_id
        seconds = float(re.search(r'"seconds": (.*),', (folder / "result.json").read_text())[1])
        assert all(run.data.tags.values())
        assert run.info.start_time == old.info.start_time
        assert run.info.end_time - run.info.start_time == pytest.approx(1000 * seconds, abs=1)
        if run.data.tags["outcome"] in ("unsolved", "finished"):
            assert "result/score" in run.data.metrics
    assert "Open the report" in client.get_experiment_by_name("builtin").tags[DESCRIPTION]
