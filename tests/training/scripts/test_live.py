"""Logs that grow: a running script's curve so far, and a log of the user's beside it."""

import json
import math
import threading

import pytest

from ablate import load_results
from ablate.runs.folder import LIVE
from ablate.runs.thinning import kept_places
from ablate.study.collect import collect
from ablate.training.scripts import live, workspace
from ablate.training.status import status
from tests.support.lab import wait_until
from tests.support.tracking import mirror, points_in, runs_in

# It logs two points, waits until it may go on, and logs a third.
WAITS = """
for epoch, value in enumerate([0.25, 0.5, 0.75], start=1):
    while epoch == 3 and not os.path.exists(f"{OUTSIDE}/go"):
        time.sleep(0.01)
    log(epoch, value)
"""
CSV = """
with open("out.csv", "w") as file:
    file.write("epoch,accuracy\\n")
def log(epoch, value):
    with open("out.csv", "a") as file:
        file.write(f"{epoch},{value}\\n")
"""
PRINTED = 'def log(epoch, value): print(f"epoch {epoch}: accuracy={value}", flush=True)\n'
SO_FAR = [(1, 0.25), (2, 0.5)]


@pytest.fixture(autouse=True)
def at_once(monkeypatch):
    monkeypatch.setattr(live, "_PAUSE_SECONDS", 0.0)
    monkeypatch.setattr(live, "_MOST_OF_A_CORE", 0.5)


def meanwhile(bench, look, curve=SO_FAR):
    """Train the bench's one run, and return what `look` gives while that waits."""
    (spec,), seen = bench.jobs(), []

    def watch():
        try:
            wait_until(lambda: spec.folder.read_live().curves.get("accuracy") == curve, seconds=60)
            seen.append(look())
        finally:
            (bench.outside / "go").touch()

    (watcher := threading.Thread(target=watch)).start()
    assert bench.train_here() == {}
    watcher.join()
    assert not (spec.folder / LIVE).exists()
    (answer,) = seen
    return answer


@pytest.mark.parametrize(
    ("logger", "base"), [(PRINTED, {}), (CSV, {}), (CSV, {"read": {"file": "*.csv"}})]
)
def test_a_running_script_has_a_curve_and_no_score(bench, logger, base):
    bench.write(base, seeds=1, switches={})
    bench.script(logger + WAITS)
    run, results = meanwhile(bench, lambda: (status(bench.jobs()[0]), collect(bench.grid())))
    assert (run.state, run.is_done, math.isnan(run.judgement.final)) == ("running", False, True)
    assert results.runs[["outcome", "ending"]].to_numpy().tolist() == [["missing", "running"]]
    assert results.curves.empty and results.runs["final"].isna().all()
    assert results.live["Toy", "accuracy", 0]["accuracy"].values.tolist() == [0.25, 0.5]
    assert bench.finals() == [0.75]


def test_a_function_s_calls_are_its_curve_so_far(bench):
    body = "\n    ".join(["def main(run):", *WAITS.split("\n")])
    body = body.replace("log(epoch, value)", "run.log(epoch, accuracy=value)")
    bench.put("train.py", f"import os, time\nOUTSIDE = {str(bench.outside)!r}\n{body}")
    bench.write({"script": None, "args": None, "function": "train.main"}, seeds=1, switches={})
    assert meanwhile(bench, lambda: "seen") == "seen"


def test_looking_at_its_files_makes_none_of_them_an_input_of_the_run(bench):
    bench.write({"inputs": ["out.csv"]}, seeds=1, switches={})
    bench.put("out.csv", "epoch,accuracy\n1,0.9\n")
    bench.put("data/unused.csv", "epoch,accuracy\n1,0.8\n")
    bench.script(CSV + WAITS)
    meanwhile(bench, lambda: None)
    inputs = {each.label for each in status(bench.jobs()[0]).result.inputs}
    assert inputs == {"train.py", f"{bench.outside}/go"}


@pytest.mark.parametrize("is_rewritten", [False, True])
def test_mlflow_has_the_points_so_far_and_ends_with_the_final_curve(bench, is_rewritten):
    ending = 'Path("out.csv").write_text("epoch,accuracy\\n1,0.125\\n2,0.5\\n3,0.75\\n")'
    bench.write(seeds=1, switches={})
    bench.script(CSV + WAITS + ending * is_rewritten)

    def shown():
        (run,) = runs_in(client := mirror(bench)).values()
        return run, sorted(point[1:] for point in points_in(client, run).elements())

    def while_running():
        return shown(), shown(), load_results(*bench.arguments("source=mlflow")).runs

    (first, points), (_, repeated), from_mlflow = meanwhile(bench, while_running)
    assert points == repeated == SO_FAR
    assert (first.info.status, "result/score" in first.data.metrics) == ("RUNNING", False)
    assert from_mlflow["outcome"].tolist() == ["missing"]
    last, points = shown()
    assert points == [(1, 0.125 if is_rewritten else 0.25), (2, 0.5), (3, 0.75)]
    assert (last.info.run_id == first.info.run_id) != is_rewritten
    assert (last.data.tags["outcome"], last.data.metrics["result/score"]) == ("finished", 0.75)


def test_mlflow_gets_a_long_curve_thinned_and_a_report_from_there_the_whole(bench):
    best = {"task": {"metric": "accuracy", "score": "best"}}
    bench.write(best, seeds=1, switches={})
    bench.script(CSV + "for epoch in range(1, 3001): log(epoch, 0.75 if epoch == 2500 else 0.5)")
    bench.train_here()
    (run,) = runs_in(client := mirror(bench)).values()
    steps = {step for _, step, _ in points_in(client, run)}
    assert len(steps) < 2000 and {1, 3000} <= steps and 2500 not in steps
    results = load_results(*bench.arguments("source=mlflow"))
    assert (len(results.curves), results.runs["score"].tolist()) == (3000, [0.75])


def test_what_is_kept_of_a_long_curve_stays_as_it_grows_and_is_little():
    earlier = kept_places({"loss": range(5_000)}, with_last=False)["loss"]
    assert kept_places({"loss": range(9_000)})["loss"][: len(earlier)] == earlier
    for metrics in (1, 2, 5, 30):
        places = kept_places({str(each): range(200_000) for each in range(metrics)})
        assert sum(map(len, places.values())) < 15_000
        assert all(each[-1] == 199_999 for each in places.values())


def test_a_failed_run_is_failed_in_mlflow_and_its_last_lines_are_in_the_results(bench):
    bench.write(seeds=1, switches={})
    bench.script('print("loading")\nsys.exit("no data")')
    bench.train_here()
    (run,) = runs_in(mirror(bench)).values()
    assert run.data.tags["outcome"] == "failed"
    assert f"/runs/{run.info.run_id}/artifacts/output.log" in run.data.tags["mlflow.note.content"]
    (record,) = json.loads(collect(bench.grid()).runs.to_json(orient="records"))
    assert (bench.results / record["log"]).read_text() == record["last_lines"] + "\n"
    assert record["last_lines"] == "loading\nno data"


def test_a_log_that_grows_while_it_is_copied_is_no_output_of_the_run(bench, monkeypatch):
    bench.write(seeds=1, switches={})
    log = bench.put("sweep.log", "epoch 1: accuracy 0.1\n")

    def copy_late(source, target):
        if source == str(log):
            log.write_text(log.read_text() + "epoch 2: accuracy 0.2\n")
        copy_file(source, target)

    copy_file = workspace.copy_file
    monkeypatch.setattr(workspace, "copy_file", copy_late)
    assert bench.train_here() == {}
    assert "epoch 2" in log.read_text()
    assert not list(bench.results.glob("runs/**/sweep.log"))
