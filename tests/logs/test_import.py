"""`ablate report` on other tools' logs."""

from pathlib import Path

import pandas as pd
import pytest

from ablate import InputError, load_results, make_report
from ablate.analysis.results.folder import write_folder
from ablate.analysis.study import Analysis
from ablate.config.overrides import parse_overrides
from ablate.logs.tables import CsvSource
from ablate.report.wording.protocol import runs_with_states
from tests.support.imported import SOURCE, errors, finals, log, said, write, write_logs

SCORES = "experiment,BLEU,note\nfull,30.5,a\nfull,31.5,a\n1e-3,20,b\n1e-3,22,b\n"


@pytest.fixture(autouse=True)
def workplace(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def store(name, *arguments):
    Path(name).mkdir()
    results = load_results(*arguments)
    write_folder(results, Path(name))
    return results


FINALS = {(v, s): 10 * at + s for at, v in enumerate(("full", "no_norm")) for s in range(3)}


@pytest.mark.parametrize(
    "source",
    [
        SOURCE,
        "source=logs/{variant}/seed{seed}",
        "source=logs/{variant}/{seed}/*.csv",
        "source=logs/{variant}/*/metrics.csv",
        "source=logs/{variant}/**/metrics.csv",
        "source=[logs/{variant}/seed0,logs/{variant}/seed1,logs/{variant}/seed2]",
    ],
)
def test_patterns_name_files_or_folders(source):
    write_logs()
    results = load_results(source, "metric=val_loss")
    assert finals(results) == FINALS
    plan = results.plan
    goal = plan.tasks["val_loss"]
    assert (goal.direction, goal.unit, goal.budget, plan.reference) == ("min", "epoch", 9, "full")
    assert "Lower val_loss is taken as better" in said(results) and "Read 6 runs" in said(results)
    assert plan.command == ""


def test_tasks_and_seeds_in_one_name():
    for name in ("a/no_norm_1", "a/full_1", "b/full_1", "a/some_plots"):
        write(f"runs/{name}/" + ("x.png" if "plots" in name else "log.csv"), log(len(name)))
    results = load_results("source=runs/{task}/{variant}_{seed}", "metric=val_loss")
    assert results.runs[["task", "variant", "seed", "final"]].to_numpy().tolist() == [
        ["a", "full", 1, 8],
        ["a", "no_norm", 1, 11],
        ["b", "full", 1, 8],
    ]
    assert "runs/a/some_plots is left out" in said(results)


def test_every_run_that_is_left_out_has_its_reason():
    write_logs(seeds=range(6))
    write("logs/full/seed1/metrics.csv", log(0, epochs=3))
    write("logs/full/seed2/metrics.csv", "epoch,val_loss\n0,high\n")
    Path("logs/full/seed3/metrics.csv").unlink()
    write("logs/no_norm/seed0/metrics.csv", "epoch,val_loss\n0,1\n1,nan\n")
    write("logs/no_norm/seed1/metrics.csv", "epoch,loss\n0,1\n")
    results = load_results(SOURCE, "metric=val_loss", "short_runs=lost")
    reasons = errors(results)
    assert "is short: it ends at epoch 2, and others reach 9" in reasons.pop(("full", 1))
    assert "row 2: the val_loss 'high'" in reasons.pop(("full", 2))
    assert "has no metrics.csv" in reasons.pop(("full", 3))
    assert "Did you mean loss" in reasons.pop(("no_norm", 1))
    assert not reasons
    states = runs_with_states(Analysis(results)).query("variant == 'full'")["state"]
    assert states.tolist()[:4] == ["finished", "short", "left out", "crashed"]
    assert set(results.curves.query("variant == 'full'")["seed"]) == {0, 4, 5}
    assert results.runs.query("outcome == 'diverged'")["seed"].tolist() == [0]


def test_an_empty_log_is_a_run_that_crashed():
    write_logs()
    write("logs/full/seed1/metrics.csv", "")
    states = runs_with_states(Analysis(load_results(SOURCE, "metric=val_loss")))["state"]
    assert states.tolist()[:3] == ["finished", "crashed", "finished"]


def test_a_variant_whose_seeds_all_take_fewer_steps_is_not_short():
    write_logs()
    write_logs(["big_batch"], epochs=3)
    results = load_results(SOURCE, "metric=val_loss")
    assert not errors(results) and "between epochs 2 and 9" in said(results)


def test_seeds_that_no_two_variants_share_are_numbered():
    write_logs(["a"], [9, 10])
    write_logs(["b"], [100, 101])
    results = load_results(SOURCE, "metric=val_loss")
    assert finals(results) == {("a", 0): 9, ("a", 1): 10, ("b", 0): 100, ("b", 1): 101}
    assert "No two variants share a seed" in said(results)


def test_text_logs_with_a_pattern():
    write("a/x.txt", "[1] -> 5\n[2] -> 4\n")
    arguments = [
        "source={variant}/x.txt",
        "metric=mAP50(B)",
        r"pattern=[\[](?P<step>\d+)\] -> ([0-9]+)",
    ]
    assert load_results(*arguments).curves[["step", "value"]].to_numpy().tolist() == [
        [1, 5],
        [2, 4],
    ]


@pytest.mark.parametrize(
    "text", [r"[0-9]+ (\S+)[,]", r"'loss': (\S+)\\", "{a,b}=é", "1e-3", "null", '"a" b']
)
def test_options_reach_the_reader_as_typed(text):
    for key in ("pattern", "metric", "base", "experiment", "columns.variant"):
        assert parse_overrides([f"{key}={text}"]) == {key: text}


def test_a_table_of_final_scores():
    write("scores.csv", SCORES)
    results = load_results(
        "source=scores.csv", "metric=BLEU", "columns.variant=experiment", "base=1e-3"
    )
    assert finals(results) == {
        ("1e-3", 0): 20,
        ("1e-3", 1): 22,
        ("full", 0): 30.5,
        ("full", 1): 31.5,
    }
    assert results.plan.reference == "1e-3" and set(results.curves["step"]) == {0}


@pytest.mark.parametrize("extra", ["a,mean,2\nb,mean,6\nb,Std.,1\n", "Total,2,16\n"])
def test_rows_that_sum_up_others_are_no_runs(extra):
    write("s.csv", f"variant,seed,acc\na,0,1\na,1,3\nb,0,5\nb,1,7\n{extra}")
    results = load_results("source=s.csv", "metric=acc")
    assert finals(results) == {("a", 0): 1, ("a", 1): 3, ("b", 0): 5, ("b", 1): 7}
    assert "summary of other runs: s.csv, row 6" in said(results)


@pytest.mark.parametrize("rows", ["max,1\nmean,2\n", "max,1\nmax,3\nmean,2\nmean,4\n"])
def test_a_variant_may_be_called_mean(rows):
    write("s.csv", f"variant,acc\n{rows}")
    assert finals(load_results("source=s.csv", "metric=acc"))["mean", 0] == 2


def test_names_that_look_the_same_are_one_and_those_nearly_alike_are_pointed_out():
    Path("s.csv").write_bytes("variant,seed,acc\n\xe9,0,1\ne\u0301,1,2\nd,0,3\nD,1,4\n".encode())
    results = load_results("source=s.csv", "metric=acc")
    assert finals(results) == {("\xe9", 0): 1, ("\xe9", 1): 2, ("d", 0): 3, ("D", 1): 4}
    assert "kept apart: D, d." in said(results)


@pytest.mark.parametrize("loss", ["train/loss", "Train Loss", "Loss"])
def test_a_loss_under_any_spelling_shows_divergence(loss):
    write("a.csv", f"epoch,{loss},acc\n1,0.5,0.7\n2,nan,0.1\n")
    assert load_results("source={variant}.csv", "metric=acc").runs["outcome"][0] == "diverged"


def test_a_wandb_export_with_its_columns_moved_and_a_note():
    write("w.csv", "a - acc,a - acc__MIN,a - acc__MAX,note,Step\n1,1,1,x,5\n2,2,2,y,10\n")
    curves = load_results("source=w.csv", "metric=acc").curves
    assert curves[["variant", "step", "value"]].to_numpy().tolist() == [["a", 5, 1], ["a", 10, 2]]


def test_scores_with_a_best_epoch_and_several_columns_for_the_variant():
    write("s.csv", "norm;depth;seed;epoch;acc\nyes;2;7;3;1,250\nno;2;7;90;0,5\n")
    results = load_results("source=s.csv", "metric=acc", "columns.variant=norm,depth")
    assert finals(results) == {("norm=yes depth=2", 7): 1.25, ("norm=no depth=2", 7): 0.5}


def test_tidy_curves_need_no_study_once_the_metric_is_named():
    rows = [f"{v},t,0,{n},{m},{n * len(m)}\n" for v in "ab" for n in (1, 2) for m in ("f1", "loss")]
    write("c.csv", "variant,task,seed,step,metric,value\n" + "".join(rows))
    assert finals(load_results("source=c.csv", "metric=f1")) == {("a", 0): 4, ("b", 0): 4}


def test_a_wandb_export():
    runs = {"a_1": [3, 2, 1], "a_2": [6, 5, 4], "b_1": [9, 8, 7], "b_2": [5, "", ""]}
    ends = ("", "__MIN", "__MAX")
    columns = {f"{run} - train/loss{end}": cells for run, cells in runs.items() for end in ends}
    pd.DataFrame({"Step": [0, 5, 10], **columns}).to_csv("w.csv", index=False, quoting=1)
    form = "columns.variant={variant}_{seed}"
    results = load_results("source=w.csv", "metric=train/loss", form, "short_runs=lost")
    assert finals(results) == {("a", 1): 1, ("a", 2): 4, ("b", 1): 7}
    assert "short" in errors(results)["b", 2]
    assert len(load_results("source=w.csv", "metric=train/loss").plan.variants) == 4


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([SOURCE], "metric=. These logs have: val_loss"),
        (["source=scores.csv"], "These logs have: BLEU"),
        ([SOURCE, "metric=val_los"], "Did you mean val_loss"),
        ([SOURCE, "metric=val_loss", "base=ful"], "Did you mean full"),
        ([SOURCE, "metric=val_loss", "columns.step=epochs"], "Did you mean epoch"),
        ([SOURCE, "metric=val_loss", "pattern=("], "not a regular expression"),
        ([SOURCE, "metric=val_loss", "experiment=x"], "goes with source=mlflow"),
        (["source=logs/{varient}", "metric=x"], "Did you mean {variant}"),
        (["source=logs/{variant}/run{seed}", "metric=x"], "logs/full holds seed0, seed1"),
        (["source=logs/{variant}/seed{seed}/m.csv", "metric=x"], "seed0 has no m.csv"),
        (["source=logs/*/seed{seed}", "metric=val_loss"], "Put {variant} in the pattern"),
        (["source=logs", "metric=val_loss"], "(?s)could be any of these.*{variant}"),
        (["source={task}_{variant}.csv", "metric=x"], "in two ways"),
        (["source=scores.csv", "metric=BLEU"], "columns.variant=.*experiment, note"),
        (["source=a_b_c.csv", "metric=score"], "direction=max if it is"),
        (["source=twice.csv", "metric=acc"], "rows 2 and 3 are both a, seed 0"),
        (["metric=acc"], "Name some with source="),
    ],
)
def test_what_cannot_be_read_says_why(arguments, message):
    write_logs()
    write("scores.csv", SCORES)
    write("a_b_c.csv", "step,score\n1,2\n")
    write("twice.csv", "variant,seed,acc\na,0,1\na,0,2\n")
    with pytest.raises(InputError, match=message):
        load_results(*arguments)


def test_one_file_past_the_limit_stops_the_reading():
    write_logs()
    with Path("logs/full/seed2/metrics.csv").open("ab") as file:
        file.truncate(CsvSource.max_bytes + 1)
    with pytest.raises(InputError, match=r"seed2/metrics.csv: it is 256 MiB"):
        load_results(SOURCE, "metric=val_loss")


def test_an_imported_folder_rebuilds_and_merges():
    write_logs()
    write("logs/full/seed1/metrics.csv", log(0, epochs=3))
    first = store("first", SOURCE, "metric=val_loss", "short_runs=lost")
    again = load_results("source=first")
    assert again.plan == first.plan
    pd.testing.assert_frame_equal(again.runs, first.runs)
    pd.testing.assert_frame_equal(again.curves, first.curves)

    write_logs(["wide"], epochs=12, top="more")
    second = store("second", "source=more/{variant}/seed{seed}", "metric=val_loss")
    merged = load_results("source=[first,second]")
    assert finals(merged) == finals(first) | finals(second) and errors(merged) == errors(first)
    assert merged.plan.tasks["val_loss"].budget == 11
    assert {*merged.plan.remarks} > {*first.plan.remarks, *second.plan.remarks}


@pytest.mark.slow
def test_the_report_goes_to_imported_and_spares_its_sources(tmp_path):
    write_logs()
    folder = make_report(SOURCE, "metric=val_loss")
    assert folder == tmp_path / "results" / "imported"
    (effect,) = pd.read_csv(folder / "effects.csv").to_dict("records")
    assert effect["difference"] == 10
    assert "ablate sweep" not in (folder / "report.md").read_text("utf-8")
    write("runs.csv", SCORES)
    with pytest.raises(InputError, match="would overwrite"):
        make_report("source=runs.csv", "metric=BLEU", "columns.variant=experiment", "out=.")
