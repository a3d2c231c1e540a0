"""A study file over other tools' logs: its switches, claims and scoring."""

import pytest

from ablate import InputError, load_results
from tests.support.imported import SOURCE, errors, finals, said, write, write_logs


@pytest.fixture(autouse=True)
def workplace(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


CLAIM = "claims: [{text: It helps., task: val_loss, switch: norm, expect: better}]\n"


@pytest.mark.parametrize(
    ("folders", "study", "arguments"),
    [
        (["net", "net_norm"], "name: Net\nswitches: {norm: }", ["metric=val_loss"]),
        (["plain", "norm"], "name: Net\nswitches: {norm: }", ["metric=val_loss", "base=plain"]),
        (
            ["x", "y"],
            "name: Net\nswitches: {norm: }\nvariants: {x: {norm: false}, y: {norm: true}}",
            ["metric=val_loss"],
        ),
        (
            ["Net", "Net +norm"],
            "name: Net\nswitches: {norm: {args.norm: true}}\n"
            "base: {script: python gone.py, task: {metric: val_loss}}",
            [],
        ),
    ],
)
def test_a_study_names_switches_and_claims(folders, study, arguments):
    write_logs(folders, [3])
    write("s.yaml", f"{study}\n{CLAIM}")
    results = load_results(SOURCE, "study=s.yaml", *arguments)
    assert finals(results) == {("Net", 3): 3, ("Net +norm", 3): 13}
    assert results.plan.switch_sides("val_loss", "norm", {}) == (["Net +norm"], ["Net"])
    assert len(results.plan.claims) == 1


def test_a_study_of_our_own_loop_brings_its_scoring():
    write(
        "s.yaml",
        "name: Net\nbase: {model: dnc}\nswitches: {M: {model.masking: true}}\ntasks: [copy]",
    )
    write("Net.csv", "step,bit_error\n1,1\n2,0\n3,0\n4,0\n")
    runs = load_results("source={variant}.csv", "study=s.yaml").runs
    assert runs["outcome"].tolist() == ["solved", "missing"] and runs["solved_step"][0] == 2


SELECTED = (
    "epoch,Test Acc,val/loss,F1,time\n0,0.5,3,0.1,9\n1,0.6,1,0.2,9\n2,0.9,2,0.3,9\n3,0.8,4,nan,9\n"
)


def scored(task, logs, more=""):
    write("s.yaml", f"base: {{task: {{metric: test_acc, {task}}}}}\n{more}")
    for seed, text in enumerate(logs):
        write(f"logs/Base/seed{seed}/metrics.csv", text)
    return load_results(SOURCE, "study=s.yaml")


@pytest.mark.parametrize(
    ("task", "column", "expected"),
    [
        ("select: val_loss", "final", 0.6),
        ("select: val_loss, select_direction: max", "final", 0.8),
        ("score: best", "score", 0.9),
        ("score: area", "score", 0.7),
    ],
)
def test_a_study_says_how_the_logs_are_scored(task, column, expected):
    assert scored(task, [SELECTED]).runs[column].tolist() == [pytest.approx(expected)]


def test_also_keeps_more_metrics_and_their_nan_is_no_divergence():
    results = scored("", [SELECTED], "also: [f1, bleu]\nwithin: 0.05")
    assert results.plan.within == {"test_acc": 0.05}
    assert set(results.curves["metric"]) == {"test_acc", "f1"}
    assert results.plan.also == ["f1", "bleu"] and "names bleu, which no log has" in said(results)
    assert finals(results) == {("Base", 0): 0.8}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (SELECTED.replace("val/loss", "other"), "has no val_loss, which task.select names"),
        ("epoch,test_acc,val_loss\n0,0.5,nan\n3,0.6,nan\n", "has no val_loss"),
        ("epoch,test_acc,val_loss\n0,,1\n3,0.6,2\n", "does not log test_acc and val_loss together"),
    ],
)
def test_a_log_that_gives_select_no_choice_is_named(text, message):
    with pytest.raises(InputError, match=message):
        scored("select: val_loss", [text])
    results = scored("select: val_loss", [text, SELECTED])
    assert finals(results) == {("Base", 1): 0.6}
    assert message in errors(results)["Base", 0]


def test_a_name_that_the_study_lacks_is_refused():
    write_logs()
    write("s.yaml", "switches: {norm: }")
    with pytest.raises(InputError, match=r"full is not a variant.*variants: \{full: "):
        load_results(SOURCE, "study=s.yaml", "metric=val_loss")
