"""Where several numbers could be the score, each is offered with a setting that picks it."""

import json
import re
import shlex
from pathlib import Path

import pytest

from ablate import InputError, load_results
from tests.logs.reading import write


def lines(*rows):
    return "".join(f"{row}\n" for row in rows)


def log(*rows):
    return {"a.log": lines(*rows)}


FOLDS = log(*(f"epoch {e} acc 0.{fold}{e}" for fold in (1, 2, 6) for e in (1, 2)))
BEST = {"global_step": 2, "max_steps": 9, "best_global_step": 2}
CASES = {
    "folds": (FOLDS, [0.12, 0.22, 0.62, 0.32]),
    "folds of different lengths": (
        log("epoch 1 acc 1", "epoch 2 acc 2", "epoch 3 acc 3", "epoch 1 acc 4", "epoch 2 acc 6"),
        [3, 6, 4.5],
    ),
    "folds under one count": (log("Fold 1", "step 1 acc 1", "Fold 2", "step 2 acc 3"), [1, 3, 2]),
    "folds beside another score": (
        log("Fold 1 acc 1", "Fold 2 acc 3", "Held out: acc 9"),
        [1, 3, 9, 2],
    ),
    "two numbers in a row": (log("epoch 1 acc 0.9 0.7"), [0.9, 0.7]),
    "headings on lines of their own": (
        log("Train:", "acc 0.9", "Test set:", "acc 0.7"),
        [0.9, 0.7],
    ),
    "steps of an evaluation": (
        log("step 90", "Eval step 1/2 | acc 1", "Eval step 2/2 | acc 3"),
        [1, 3, 2],
    ),
    "batches with no total": (
        log("epoch 1", "Test batch 1 acc 1", "Test batch 2 acc 3"),
        [1, 3, 2],
    ),
    "folds in a column": ({"a.csv": lines("fold,acc", "0,1", "1,3")}, [1, 3, 2]),
    "folds in folders": (
        {f"fold{n}/a.csv": lines("step,acc", f"1,{n}") for n in (1, 3)},
        [1, 3, 2],
    ),
    "ranks": (log(*(f"[rank{r}] step {s} acc {s + r}" for s in (1, 2) for r in (0, 2))), [2, 4, 3]),
    "ranks' final scores": (log("acc: 0.5", "acc: 0.7"), [0.5, 0.7, 0.6, 0.7]),
    "batches": (log("epoch 1", "acc 1", "acc 2", "epoch 2", "acc 3", "acc 4", "acc 8"), [3, 8, 5]),
    "an evaluation's batches": (
        log(*(f"epoch {e} val step {s}/2 | acc {e * s}" for e in (1, 2) for s in (1, 2))),
        [2, 4, 3],
    ),
    "a batch and its mean": (
        log("Epoch [1/2], Step [5/5], acc: 0.8", "Epoch [1/2] acc: 0.85"),
        [0.8, 0.85],
    ),
    "a number in brackets": (log("step 1 acc 0.9 (0.7)"), [0.7, 0.9]),
    "splits": (log("Epoch 1", "train Loss: 1 Acc: 0.7", "val Loss: 2 Acc: 0.6"), [0.7, 0.6]),
    "two models": (log("epoch 1 acc 0.5", "EMA: epoch 1 acc 0.6"), [0.5, 0.6]),
    "one curve in two wordings": (
        log("step 1 acc 1", "Saved! step 2 acc 3", "step 3 acc 2", "Saved! step 4 acc 4"),
        [2, 4, 4],
    ),
    "a closing evaluation": (log("epoch 1 acc 0.9", "epoch 2 acc 0.6", "acc: 0.9"), [0.6, 0.9]),
    "Keras's evaluate": (
        log(
            *(f"Epoch {e}/2\n9/9 [====] - 1s 2ms/step - acc: 0.{e}" for e in (1, 2)),
            "3/3 [====] - 0s 2ms/step - acc: 0.5",
        ),
        [0.2, 0.5],
    ),
    "an earlier step at the end": (
        {"a.csv": lines("step,acc", "1,1", "2,2", "3,3", "2,5")},
        [3, 5],
    ),
    "rows out of order": ({"a.csv": lines("step,acc", "0,1", "10,2", "100,3", "50,4")}, [3, 4]),
    "two files": (
        {"run_train.csv": lines("step,acc", "1,9"), "run_val.csv": lines("step,acc", "1,7")},
        [9, 7],
    ),
    "a file and printed lines": ({"é [1].csv": lines("step,acc", "1,9"), **log("acc 7")}, [7, 9]),
    "a value from before training": (log("acc: 0.1", "epoch 1 loss 2", "epoch 2 loss 1"), [0.1]),
    "two spellings": ({"a.csv": lines("step,Acc,ACC", "1,5,6")}, [5, 6]),
    "a text that may be cut": ({"a.log": "step 1 acc 0.85\nstep 2 acc 0.9"}, [0.9, 0.85]),
    "a table that may be cut": ({"a.csv": "step,acc\n1,0.85\n2,0.9"}, [0.9, 0.85]),
    "a number beside an unclear one": (log("step 1 acc 0.5", "Mean: acc 0.7/0.5"), [0.5]),
    "a comma before three digits": (log("step 1 acc 987", "step 2 acc 1,234"), [1234, 1.234]),
    "a decimal comma": (log("step 1 acc 0,5", "step 2 acc 1,234"), [1.234]),
    "an exponent that may be cut": ({"a.log": "step 1 acc 2e-12\nstep 2 acc 1e-1"}, [0.1, 2e-12]),
    "splits under one count": (log("Split 1 step 1 acc 1", "Split 2 step 2 acc 3"), [1, 3, 2]),
    "an epoch of one step": (
        {"a.csv": lines("acc,step,epoch", "1,9,0", "3,19,1", "2,20,2")},
        [3, 2],
    ),
    "rounds": (log("Round 1: acc 1", "Round 2: acc 3"), [1, 3, 2, 3]),
    "rounds of epochs": (
        log("[1/2]", "epoch 1", "epoch 2", "acc 1", "[2/2]", "epoch 1", "epoch 3", "acc 3"),
        [1, 3, 2, 3],
    ),
    "rounds in a column": ({"a.csv": lines("round,acc", "1,1", "2,3")}, [1, 3, 2, 3]),
    "two folds that tie": (log("Fold 1 acc 1", "Fold 2 acc 4", "Fold 3 acc 1"), [1, 4, 2]),
    "a percentage and another fraction": (log("step 1 acc 85%", "EMA: step 1 acc 0.6"), [85, 0.6]),
    "a folder of training": ({"train/log.csv": lines("step,acc", "1,8", "2,9")}, [9]),
    "folders of splits": (
        {f"{at}/log.csv": lines("step,acc", f"1,{n}") for at, n in (("train", 9), ("val", 7))},
        [9, 7],
    ),
    "headings after gaps": (
        log("Train epoch 1", "", "acc 9", "Test epoch 1", "-----", "acc 7"),
        [9, 7],
    ),
    "trials": (log("Trial 1 epoch 5 acc 1", "Trial 2 epoch 8 acc 3"), [1, 3, 2]),
    "runs": (log("Run 1", "epoch 5 acc 1", "Run 2", "epoch 8 acc 3"), [1, 3, 2]),
    "a last batch": (log("epoch 1", "Test: [79/79] acc 1", "epoch 2", "Test: [79/79] acc 3"), [3]),
    "new bests": (log("epoch 1 New best! acc 1", "epoch 2 loss 1", "epoch 3 loss 1"), [1]),
    "new bests in a remark": (log("epoch 1 acc 1 (new best)", "epoch 4 acc 3 (new best)"), [3]),
    "bests in a remark": (log("epoch 1", "acc 1 *best*", "epoch 2", "epoch 3"), [1]),
    "new bests above": (log("epoch 1 loss 2", "New best!", "acc 1", "epoch 2 loss 3"), [1]),
    "bests in a sentence": (log("epoch 1", "Saved best model with acc 1", "epoch 2"), [1]),
    "bests so far": (log("epoch 1", "Best: acc 3", "epoch 2", "Best: acc 3"), [3]),
    "beside a best": (log("epoch 1 best f1 1 acc 4", "epoch 5 best f1 2 acc 3"), [3]),
    "the best checkpoint alone": (
        {
            "checkpoint-2/trainer_state.json": json.dumps(
                BEST | {"log_history": [{"step": 2, "acc": 3}]}
            )
        },
        [3],
    ),
}


@pytest.fixture(autouse=True)
def workplace(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def offers(*arguments):
    with pytest.raises(InputError, match="Add the setting of the one you mean") as asked:
        load_results(*arguments)
    return re.findall(r"(?m)^  (\S+?)[:,] .*\n {6}(.+)", str(asked.value))


@pytest.mark.parametrize(("files", "scores"), CASES.values(), ids=CASES)
def test_each_offer_gives_its_score_when_it_is_pasted(files, scores):
    write(Path("logs/base"), files)
    arguments = "source=logs/{variant}", "metric=acc"
    offered = offers(*arguments)
    assert [float(shown) for shown, _ in offered] == pytest.approx(scores)
    pasted = [load_results(*arguments, *shlex.split(line)) for _, line in offered]
    assert [each.runs["final"].item() for each in pasted] == pytest.approx(scores)


@pytest.mark.parametrize(
    "rows",
    [
        ["[0/79] val_acc 3"],
        ["epoch 1", "[0/79] val_acc 1", "epoch 2", "[0/79] val_acc 3"],
        ["epoch 1 [390/391] loss 2", "[0/79] val_acc 1", "[50/79] val_acc 3"],
    ],
)
def test_batches_that_are_counted_before_the_name(rows):
    write(Path("logs/base"), log(*rows))
    arguments = "source=logs/{variant}", "metric=val_acc"
    [(_, line)] = offers(*arguments)
    assert load_results(*arguments, line).runs["final"].item() == 3


def test_a_training_figure_is_scored_only_by_the_line_that_is_offered():
    write(Path("logs/base"), log("Train epoch 1", "", "acc 9"))
    arguments = "source=logs/{variant}", "metric=acc"
    with pytest.raises(InputError, match="To score train_acc as acc") as refused:
        load_results(*arguments)
    [line] = re.findall(r"read\.take=\S+", str(refused.value))
    assert load_results(*arguments, line).runs["final"].item() == 9


def test_an_answer_fits_every_run_and_no_run_is_scored_another_way():
    for seed in (7, 8):
        files = {
            f"s{seed}_{split}.csv": lines("step,acc", f"1,{seed}{n}")
            for n, split in enumerate(("train", "val"))
        }
        write(Path(f"logs/base/{seed}"), files)
    write(Path("logs/base/9"), {"s9_train.csv": lines("step,acc", "1,99")})
    arguments = "source=logs/{variant}/{seed}", "metric=acc"
    runs = load_results(*arguments, *shlex.split(offers(*arguments)[1][1])).runs
    assert runs["final"].tolist()[:2] == [71, 81] and "fits read.take" in runs["error"][2]


def test_the_metric_that_selects_is_asked_about_too():
    rows = (
        f"epoch {e} acc {e}\nRaw: epoch {e} val_loss {e}\nEMA: epoch {e} val_loss {-e}"
        for e in (1, 2)
    )
    write(Path(), {"base.log": lines(*rows)})
    arguments = "source={variant}.log", "metric=acc", "task.select=val_loss"
    pasted = [load_results(*arguments, *shlex.split(line)) for _, line in offers(*arguments)]
    assert [each.runs["final"].item() for each in pasted] == [1, 2]


def test_folds_in_a_table_of_many_runs():
    write(
        Path(),
        {"s.csv": lines("variant,seed,fold,acc", "a,0,0,1", "a,0,1,3", "b,0,0,5", "b,0,1,9")},
    )
    line = offers("source=s.csv", "metric=acc")[-1][1]
    assert load_results("source=s.csv", "metric=acc", line).runs["final"].tolist() == [2, 7]
