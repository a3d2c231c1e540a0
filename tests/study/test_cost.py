"""`task.x`, `task.at` and `task.window` for a script, for our own loop and for imported logs."""

import numpy as np
import pytest

from ablate import InputError, load_results
from ablate.analysis.results.folder import write_folder
from tests.support.bench import Bench
from tests.support.imported import SOURCE, finals, write
from tests.support.lab import Lab

SCRIPT = """
    open(f"{OUTSIDE}/starts", "a").write(".")
    for step in range(1, 11):
        tokens = step * (300 if args.wide else 100)
        print(f"epoch {step // 2} step {step}: tokens={tokens} accuracy={tokens / 1e4 + args.seed}")
"""


def scores(lab, *overrides):
    return load_results(*lab.arguments(*overrides)).runs["final"].tolist()


def test_a_script_is_scored_anew_without_training(tmp_path):
    with Bench(tmp_path) as bench:
        bench.script(SCRIPT)
        assert not bench.train_here()
        at = "task.x=tokens", "task.at=850"
        assert not bench.train_here(*at, "task.window=2")
        assert scores(bench, *at) == pytest.approx([0.085, 0.085, 1.085, 1.085])
        assert scores(bench, *at, "task.window=2") == pytest.approx([0.075, 0.045, 1.075, 1.045])
        with pytest.raises(InputError, match=r"ends at 1,000 tokens.*Set task.at=1000 or less"):
            scores(bench, "task.x=tokens", "task.at=2e3")
        (failure, *_) = bench.train_here("task.x=token").values()
        assert "Did you mean tokens?" in failure
        assert not bench.train_here("task.x=epoch")
        assert scores(bench, "task.x=epoch", "task.at=5") == pytest.approx([0.1, 0.3, 1.1, 1.3])
        assert (bench.outside / "starts").read_text() == "...."


def test_our_loop_is_scored_anew_without_training(tmp_path):
    with Lab(tmp_path) as lab:
        lab.write(seeds=1, switches={})
        lab.train()
        ((_, curve),) = load_results(*lab.arguments()).traces.items()
        steps, values = curve["miss@1"]
        assert lab.train("task.at=25", "task.window=0.5") == ["already done"]
        assert scores(lab, "task.at=25") == pytest.approx([np.interp(25, steps, values)])
        assert scores(lab, "task.window=3") == pytest.approx([values[-3:].mean()])
        for overrides, message in {
            ("task.at=41",): "runs end at step 40",
            ("task.x=tokens",): "task.x is tokens, which runs do not log",
            ("task.x=loss",): "loss falls from",
            ("task.window=2.5",): "a share of the axis, such as 0.1, or a number of evaluations",
            ("task.window=3", "task.score=best"): "Set task.score=last",
        }.items():
            with pytest.raises(InputError, match=message):
                scores(lab, *overrides)


@pytest.fixture
def logs(tmp_path, monkeypatch):
    """Each step of `slow` takes twice the time, and one of its runs is a third as long."""
    monkeypatch.chdir(tmp_path)
    for variant, pace in {"base": 0.1, "slow": 0.2}.items():
        for seed in range(2):
            steps = range(1, 4 if (variant, seed) == ("slow", 1) else 10)
            rows = "".join(f"{n},{n * pace:.1f},{3 * n},{seed + 10 - n}\n" for n in steps)
            write(f"logs/{variant}/seed{seed}/metrics.csv", f"step,Hours,episode,val_loss\n{rows}")
    return SOURCE, "metric=val_loss"


def test_imported_logs_are_scored_at_a_time_and_keep_it_in_their_report(logs, tmp_path):
    results = load_results(*logs, "task.x=hours", "task.at=0.5")
    expected = {("base", 0): 5, ("base", 1): 6, ("slow", 0): 7.5, ("slow", 1): 8.5}
    assert finals(results) == pytest.approx(expected)
    (folder := tmp_path / "report").mkdir()
    write_folder(results, folder)
    assert finals(load_results(f"source={folder}")) == pytest.approx(expected)


def test_a_second_counter_can_be_the_axis_and_a_short_run_is_asked_about(logs):
    assert finals(load_results(*logs, "task.x=episode", "task.at=6"))["slow", 1] == 9
    with pytest.raises(InputError, match=r"slow/seed1.* \(0.6 hours of 1.8\)"):
        load_results(*logs, "task.x=hours", "task.at=0.8")
    with pytest.raises(InputError, match=r"never gets to task\.at=0\.8"):
        load_results(*logs, "task.x=hours", "task.at=0.8", "short_runs=scored")
    with pytest.raises(InputError, match="flops"):
        load_results(*logs, "task.x=flops")
