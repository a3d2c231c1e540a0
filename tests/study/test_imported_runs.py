"""How imported runs are counted: short ones, crashed ones, and those without seeds."""

import re
from dataclasses import replace
from pathlib import Path

import pytest
from scipy import stats

from ablate import InputError, load_results
from ablate.analysis.results.folder import write_folder
from ablate.analysis.study import Analysis
from ablate.logs.many_runs import read_runs
from ablate.report.formats.webpage import list_runs
from ablate.study.imported import import_logs
from ablate.study.request import read_request
from tests.support.imported import SOURCE, finals, log, write, write_logs

LOSS = SOURCE, "metric=val_loss"


@pytest.fixture(autouse=True)
def workplace(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def answers(*arguments):
    """Return the settings that a refusal offers."""
    with pytest.raises(InputError) as refusal:
        load_results(*arguments)
    return re.findall(r"[\w.]+=\w+", str(refusal.value))


def losses(results):
    return Analysis(results).effects[0].losses


def test_a_short_run_is_asked_about_and_either_answer_can_be_pasted():
    write_logs()
    write("logs/no_norm/seed1/metrics.csv", log(0.5, epochs=9))
    lost, scored = (load_results(*LOSS, answer) for answer in answers(*LOSS))
    assert losses(lost) == (1, 3, 0, 3) and ("no_norm", 1) not in finals(lost)
    assert not losses(scored) and finals(scored)["no_norm", 1] == 0.5


@pytest.mark.parametrize(
    "text", ["epoch,val_loss\n0,3\n1,2.9\n2,2.8\n3,70\n", "epoch,loss\n0,3\n", "epoch,val_loss\n"]
)
def test_a_run_that_collapsed_or_was_never_evaluated_is_lost_unasked(text):
    write_logs()
    write("logs/no_norm/seed1/metrics.csv", text)
    assert losses(load_results(*LOSS)) == (1, 3, 0, 3)


def test_a_run_that_ends_at_its_target_is_solved_unasked():
    write_logs()
    write("logs/no_norm/seed1/metrics.csv", log(4, epochs=3))
    write("s.yaml", "base: {task: {metric: val_loss, threshold: 4}}")
    runs = load_results(SOURCE, "study=s.yaml").runs.set_index(["variant", "seed"])
    assert runs.loc[("no_norm", 1), ["outcome", "solved_step"]].tolist() == ["solved", 3]


@pytest.mark.parametrize(
    ("ending", "state", "lost"),
    [("finished", "finished", 0), ("crashed", "crashed", 1), ("running", "left out", 0)],
)
def test_a_logs_own_word_on_its_ending_is_taken(ending, state, lost):
    def read(query):
        for run in read_runs([SOURCE.removeprefix("source=")], query):
            is_short = (run.variant, run.seed) == ("no_norm", "1")
            yield run._replace(curve=replace(run.curve, ending=ending)) if is_short else run

    write_logs()
    write("logs/no_norm/seed1/metrics.csv", log(0.5, epochs=3))
    results, _ = import_logs(read_request(LOSS, ["source", "metric"]), read)
    cards = {run.key[::2]: run for run in list_runs(Analysis(results)).runs}
    assert (cards["no_norm", 1].state, losses(results).own) == (state, lost)
    assert "logs/full/seed0/metrics.csv" in cards["full", 0].source


def test_runs_without_seeds_are_unpaired_and_all_count():
    scores = {"base": [0.7, 0.72, 0.71, 0.78, 0.8, 0.79], "new": [0.72, 0.73, 0.74]}
    rows = (f"{name},{score}\n" for name, every in scores.items() for score in every)
    write("scores.csv", "variant,acc\n" + "".join(rows))
    Path("stored").mkdir()
    write_folder(load_results("source=scores.csv", "metric=acc"), Path("stored"))
    results = load_results("source=stored")
    (effect,) = Analysis(results).effects
    welch = stats.ttest_ind(scores["new"], scores["base"], equal_var=False)
    assert (len(results.runs), effect.size, effect.p) == pytest.approx((9, -0.02, welch.pvalue))


@pytest.mark.parametrize("metric", ["depth_map_l1", "error_recovery_rate"])
def test_a_direction_is_asked_for_and_either_answer_can_be_pasted(metric):
    rows = "base,0,.40 base,1,.42 base,2,.39 wide,0,.80 wide,1,.83 wide,2,.81".split()  # noqa: SIM905
    write("scores.csv", "\n".join([f"variant,seed,{metric}", *rows, ""]))
    given = "source=scores.csv", f"metric={metric}"
    effects = [Analysis(load_results(*given, answer)).effects[0] for answer in answers(*given)]
    assert [effect.verdict.ruling for effect in effects] == ["helps", "hurts"]
