"""Whole sweeps with `tune` and `seeds: auto`."""

import json
import signal

import pandas as pd
import pytest

from ablate import load_results, make_report, run_sweep, show_status
from ablate.analysis import estimate_effects
from ablate.errors import InputError, RunsFailed
from tests.support.lab import finish, wait_until

pytestmark = pytest.mark.usefixtures("in_process")

RATES = {"args.lr": [0.0001, 0.01, 0.1, 10.0], "by": "val_accuracy"}
AUTO = {"max": 12, "within": 0.025}


def effects_in(folder):
    return pd.read_csv(folder / "effects.csv").set_index("effect")


@pytest.mark.slow
def test_a_switch_that_moves_the_best_rate_is_negligible_once_tuned(shop, capsys):
    shop.plan("moves", seeds={"within": 0.025}, tune=RATES | {"seeds": 1})
    assert show_status(*shop.arguments()) == {"waiting": 8}
    tuned = effects_in(folder := run_sweep(*shop.arguments()))
    assert tuned["verdict"].tolist() == ["negligible"]
    output = capsys.readouterr().out
    assert "Toy +moves: args.lr=0.1" in output and "moves is negligible" in output
    chosen = pd.read_csv(folder / "tables" / "tuning.csv").query("chosen")
    assert chosen["args.lr"].tolist() == [0.01, 0.1]
    seeds = tuned["seeds"].item()
    assert len(shop.calls()) == 8 + 2 * seeds

    for source in ([], [f"source={folder}"], ["source=mlflow"]):
        results = load_results(*shop.arguments(*source))
        assert estimate_effects(results.plan, results.runs)["seeds"].tolist() == [seeds]
        assert results.plan.tuning.chosen("Toy +moves", "accuracy") == {"args.lr": 0.1}
    again = make_report(f"source={folder}", f"out={shop.outside / 'again'}")
    assert (again / "report.md").read_text() == (folder / "report.md").read_text()

    shared = effects_in(run_sweep(*shop.arguments("~study.tune", "study.seeds=3")))
    assert shared[["verdict", "basis"]].to_numpy().tolist() == [["hurts", "t"]]


@pytest.mark.slow
def test_a_killed_sweep_resumes_to_the_rulings_of_an_unbroken_one(shop):
    shop.plan("big", "small", "idle", seeds=AUTO)
    output = shop.sweep_here("results_dir=unbroken")
    expected = effects_in(shop.folder / "unbroken" / "toy")
    assert expected["verdict"].iloc[[0, 2]].tolist() == ["helps", "negligible"]
    assert output.index("big helps") < output.index("up to 8 seeds")
    runs = pd.read_csv(shop.folder / "unbroken" / "toy" / "runs.csv").groupby("variant").size()
    assert runs[["Toy +big", "Toy +small", "Toy +idle"]].tolist() == expected["seeds"].tolist()
    before = len(shop.calls())
    assert before == runs.sum() < 4 * 12

    sweep = shop.start_sweep()
    wait_until(lambda: len(shop.calls()) > before + 14, sweep)
    sweep.send_signal(signal.SIGKILL)
    finish(sweep, -signal.SIGKILL)
    shop.sweep_here()
    pd.testing.assert_frame_equal(effects_in(shop.results / "toy"), expected)
    before = len(shop.calls())
    assert "Training" not in shop.sweep_here() and len(shop.calls()) == before


@pytest.mark.slow
def test_a_failed_run_holds_up_its_own_comparison_alone(shop):
    shop.plan("small", "idle", seeds={"max": 8})
    with pytest.raises(RunsFailed, match="1 run failed"):
        run_sweep(*shop.arguments("args.fail=2", "workers=1"))
    runs = pd.read_csv(shop.results / "toy" / "runs.csv")
    assert runs.groupby("variant").size().to_dict() == {"Toy": 8, "Toy +idle": 8, "Toy +small": 5}
    assert sum(call.startswith("2 False True") for call in shop.calls()) == 1


@pytest.mark.slow
def test_a_seed_that_is_asked_for_is_trained_ahead_of_its_look(shop):
    shop.plan("big", seeds="auto")
    run_sweep(*shop.arguments("only.variants=[Toy]", "only.seeds=[17]"))
    assert [call.split()[0] for call in shop.calls()] == ["17"]


@pytest.mark.slow
def test_a_dry_run_shows_the_trials_and_what_follows(shop):
    shop.plan("big", seeds=AUTO, tune=RATES)
    output = " ".join(shop.sweep_here("dry_run=true").split())
    assert "16 runs: 0 done, 16 to train" in output and "at most 24 runs" in output
    assert not shop.calls()


@pytest.mark.slow
def test_a_metric_that_the_trials_lack_is_named(shop):
    shop.plan("big", tune=RATES | {"by": "val_acuracy", "direction": "max"})
    assert "val_acuracy was not logged. Did you mean val_accuracy?" in " ".join(
        shop.sweep_here("workers=1", code=1).split()
    )
    assert len(shop.calls()) <= 8


@pytest.mark.slow
def test_our_own_loop_is_tuned_by_the_area_of_a_task_that_is_scored_by_steps(lab):
    lab.write(tune={"optimizer.lr": [1e-5, 0.02], "by": "train_loss", "seeds": 1}, seeds=1)
    lab.sweep_here("task.threshold=0.9")
    plan = load_results(*lab.arguments("task.threshold=0.9")).plan
    (tuned,) = plan.tuning.tasks.values()
    logged = []
    for path in lab.results.glob("runs/*-s1000000-*/metrics.jsonl"):
        rows = pd.DataFrame(map(json.loads, path.read_text().splitlines()))
        assert rows["step"].max() == 40
        logged.append(rows["train_loss"].apply("log").mean())
    outcomes = [value for each in tuned.outcomes.values() for (value,) in each]
    assert sorted(outcomes) == pytest.approx(sorted(logged))
    assert [tuned.choice(variant) for variant in tuned.outcomes] == [1, 1]
    assert (
        "The best optimizer.lr is the lowest or the highest"
        in (lab.results / "toy" / "report.md").read_text()
    )


@pytest.mark.slow
def test_a_report_says_that_a_trial_failed_or_is_stale(shop, capsys):
    shop.plan("small", seeds=1, tune={"args.lr": [0.01, 0.1], "by": "val_accuracy", "seeds": [7]})
    with pytest.raises(RunsFailed):
        run_sweep(*shop.arguments("args.fail=7"))
    assert "last val_accuracy 0.6" in " ".join(capsys.readouterr().out.split())
    report = shop.results / "toy" / "report.md"
    assert "Tuning has not finished for Toy +small" in report.read_text().replace("\\", "")

    shop.code.write_text(shop.code.read_text().replace("seed == fail", "False"))
    run_sweep(*shop.arguments("args.fail=7", "stale=keep"))
    assert "The code has changed since 2 runs of the trials" in report.read_text()
    run_sweep(*shop.arguments("args.fail=7", "stale=rerun"))
    assert "of the trials, so" not in report.read_text()


@pytest.mark.slow
def test_a_sweep_of_variants_that_no_comparison_needs_is_refused(shop):
    shop.plan("big", "small", seeds={"compare": "big"})
    with pytest.raises(InputError, match="leave no run that the study needs"):
        run_sweep(*shop.arguments("only.variants=[Toy +small]"))


@pytest.mark.slow
def test_a_report_says_what_does_not_fit_the_runs(shop):
    shop.script("for epoch in range(1, 3 + args.wide): print(f'{epoch=} accuracy={score} f1=0.5')")
    tasks = {"last": {}, "area": {"task.score": "area", "args.resume": "no"}}
    shop.write(seeds=1, tasks=tasks, also=["f1", "acuracy"], within={"last": 1})
    run_sweep(*shop.arguments())
    remarks = " ".join(load_results(*shop.arguments()).plan.remarks)
    assert remarks.count("`also` names") == 1
    assert "acuracy, which no run has beside its score. Did you mean accuracy?" in remarks
    assert "On area, runs end between epochs 2 and 3." in remarks
    report = (shop.results / "toy" / "report.md").read_text("utf-8")
    assert "accuracy lies between 0 and 1, so it is not used" in report


@pytest.mark.slow
def test_the_safer_rate_is_trained_and_named(shop):
    shop.plan(seeds=1, tune={"args.lr": [0.0099, 0.01, 0.0101, 0.0102], "by": "val_accuracy"})
    folder = run_sweep(*shop.arguments())
    trials = pd.read_csv(folder / "tables" / "tuning.csv")
    trained = float(shop.calls()[-1].split()[-1])
    assert trained < trials.groupby("args.lr")["value"].mean().idxmax()
    assert set(trials.query("chosen")["args.lr"]) == {trained}
    assert "from a safer one, it took that: Toy." in (folder / "report.md").read_text()
