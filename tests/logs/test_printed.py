import math
import random
from dataclasses import replace

import pytest

from ablate.errors import InputError
from ablate.logs import MetricNotFound, PrintedLines
from ablate.logs.printed import MAX_PRINTED_NAMES
from ablate.logs.stream import Lines
from tests.logs.reading import read as read_files
from tests.logs.reading import read_printed as read
from tests.logs.reading import values as curve

MNIST = """Train Epoch: 1 [0/60000 (0%)]\tLoss: 2.305400
Train Epoch: 1 [640/60000 (1%)]\tLoss: 1.359781

Test set: Average loss: 0.0483, Accuracy: 9850/10000 (98%)
Train Epoch: 2 [0/60000 (0%)]\tLoss: 0.105400
Train Epoch: 2 [640/60000 (1%)]\tLoss: 0.059781
Test set: Average loss: 0.0383, Accuracy: 9900/10000 (99%)"""
KERAS = """Epoch 1/2
\x1b[1m 1/50\x1b[0m \x1b[37m━━━━━\x1b[0m \x1b[1m9s\x1b[0m 2ms/step - loss: 2.3\b\b\r\
\x1b[1m50/50\x1b[0m ━━━━━ 1s 2ms/step - loss: 0.3000 - val_accuracy: 0.9000
Epoch 2/2
25/50 [====>....] - ETA: 0s - loss: 0.25
50/50 [=========] - 1s 2ms/step - loss: 0.2000 - val_accuracy: 0.9500"""
NANOGPT = """number of parameters: 10.65M
step 0: train loss 4.2874, val loss 4.2823
iter 0: loss 4.2649, time 2000.10ms, mfu -100.00%
iter 10: loss 3.2438, time 20.10ms, mfu 3.10%
step 250: train loss 1.96, val loss 2.07
saving checkpoint to out"""
PHASES = """Epoch 0/1
----------
train Loss: 0.6 Acc: 0.70
val Loss: 0.3 Acc: 0.90
Epoch 1/1
train Loss: 0.5 Acc: 0.75
val Loss: 0.2 Acc: 0.92
Best val Acc: 0.920000"""
TQDM = """Epoch 1:  50%|##   | 5/10 [00:01<00:01, 9.1it/s, loss=0.9]\r\
Epoch 1: 100%|#####| 10/10 [00:01<00:00, 9.1it/s, loss=0.8]val_acc: 0.5
Epoch 2: 100%|#####| 10/10 [00:01<00:00, 9.1it/s, loss=0.7]
val_acc: 0.6"""


@pytest.mark.parametrize(
    ("text", "metric", "unit", "expected"),
    [
        (
            "epoch 3: val_accuracy=0.91\nepoch 4: val_accuracy=1",
            "val_accuracy",
            "epoch",
            {3: 0.91, 4: 1},
        ),
        ("Epoch [3/10], Loss: 0.52, Val Acc: 91.2%", "val_acc", "epoch", {3: 91.2}),
        ("Epoch [3/10], Loss: 0.52, Val Acc: 91.2%", "loss", "epoch", {3: 0.52}),
        (NANOGPT, "val_loss", "step", {0: 4.2823, 250: 2.07}),
        (NANOGPT, "loss", "step", {0: 4.2649, 10: 3.2438}),
        (KERAS, "val_accuracy", "epoch", {1: 0.9, 2: 0.95}),
        (KERAS, "loss", "epoch", {1: 0.3, 2: 0.2}),
        (MNIST, "accuracy", "epoch", {1: 0.985, 2: 0.99}),
        (PHASES, "val_acc", "epoch", {0: 0.9, 1: 0.92}),
        (TQDM, "val_acc", "epoch", {1: 0.5, 2: 0.6}),
        (TQDM, "loss", "epoch", {1: 0.8, 2: 0.7}),
        (
            "{'eval_loss': '0.5', 'epoch': '1'}\n{'eval_loss': 2e-1, 'epoch': 2.0}",
            "eval_loss",
            "epoch",
            {1: 0.5, 2: 0.2},
        ),
        ("step 5 loss tensor(0.5000, grad_fn=<MeanBackward0>)", "loss", "step", {5: 0.5}),
        ("{'step': 5, 'f1': np.float64(0.5)}", "f1", "step", {5: 0.5}),
        (
            "epoch 1 loss 0.5\nepoch 2 loss 0.4\ntest_accuracy: 0.93",
            "test_accuracy",
            "epoch",
            {2: 0.93},
        ),
        (
            "step 1,000 | reward -1,234.5\nstep 2k | reward 7.",
            "reward",
            "step",
            {1000: -1234.5, 2000: 7},
        ),
        ("[2027-01-31 09:30:01,123][__main__][INFO] - epoch:2 acc:0.5", "acc", "epoch", {2: 0.5}),
        ("\x1b[32mepoch 1\x1b[0m top-1=\x1b[1m0.5\x1b[0m", "top1", "epoch", {1: 0.5}),
        (
            "epoch 1 acc 0.5\nepoch 2 acc 0.4\nbest epoch 1, best acc 0.5",
            "acc",
            "epoch",
            {1: 0.5, 2: 0.4},
        ),
        (
            "Epoch: [0][10/50] Loss 0.9\nEpoch: [0][20/50] Loss 0.8\nEpoch: [1][10/50] Loss 0.7",
            "loss",
            "step",
            {10: 0.9, 20: 0.8, 30: 0.7},
        ),
        (
            "Namespace(epoch=2, lr=0.1)\nInitial: acc 0.1\nepoch 0 acc 0.5\nepoch 1 acc 0.6",
            "acc",
            "epoch",
            {0: 0.5, 1: 0.6},
        ),
        ("step: 30\nloss: 9\nstep 1\nloss 5\nstep 2\nloss 4", "loss", "step", {1: 5, 2: 4}),
        (
            "step 5 test loss: 0.7\ntest loss 0.7 is the best so far\n"
            "step 10 test loss: 0.6\ntest loss 0.6 is the best so far\nstep 15 test loss: 0.8",
            "test_loss",
            "step",
            {5: 0.7, 10: 0.6, 15: 0.8},
        ),
        (
            "[0]\ttrain-rmse:0.9\tval-rmse:0.8\n[1]\ttrain-rmse:0.7\tval-rmse:0.6",
            "val-rmse",
            "step",
            {0: 0.8, 1: 0.6},
        ),
        ("[50]\ttraining's l2: 0.9\tvalid_1's l2: 0.8", "valid_1's l2", "step", {50: 0.8}),
        ("0:\tlearn: 0.9\ttest: 0.8\n1:\tlearn: 0.7\ttest: 0.6", "test", "step", {0: 0.8, 1: 0.6}),
        ("Epochs: 9\nEp 1: acc 0.5\nEp 2: acc 0.6", "acc", "epoch", {1: 0.5, 2: 0.6}),
        ("steps: 100, acc 0.5\nsteps: 200, acc 0.6", "acc", "step", {100: 0.5, 200: 0.6}),
        ("Round 10 acc 0.5\nRound 20 acc 0.6", "acc", "step", {10: 0.5, 20: 0.6}),
        ("epoch 1\nTest: [9/9] acc 0.9 (avg: 0.8)", "acc", "epoch", {1: 0.8}),
        ("epoch 1 Recall @ 10: 0.3 Recall @ 20: 0.4", "recall@10", "epoch", {1: 0.3}),
        ("step 1 loss [1.e-05]", "loss", "step", {1: 1e-5}),
        ("Epoch: 1, Val: 0.7, Test: 0.6, Loss: 0.3", "loss", "epoch", {1: 0.3}),
        ("epoch 1 reward 0.5 min reward 0.1", "reward", "epoch", {1: 0.5}),
        ("Step: [1/2] acc 0.5\nStep: [2/2] acc 0.6", "acc", "step", {1: 0.5, 2: 0.6}),
        (
            "[1/2][5/9] loss 3\n[1/2][9/9] loss 2\n[2/2][5/9] loss 1",
            "loss",
            "step",
            {5: 3, 9: 2, 14: 1},
        ),
        ("epoch 1\nTest: [0/79] Acc@1 90.0 (90.0)\n * Acc@1 81.2", "acc1", "epoch", {1: 81.2}),
        ("[train.py:80] epoch 1 acc 0.5", "acc", "epoch", {1: 0.5}),
        ("step 1 lr 1.e-05\nstep 2 lr 2.", "lr", "step", {1: 1e-5, 2: 2}),
        ("step:1/2 time:90ms\nstep:2/2 time:185ms", "time", "step", {1: 90, 2: 185}),
        ("epoch 1 top 1: 0.5 top 5: 0.9", "top1", "epoch", {1: 0.5}),
        ("epoch 1 mAP@0.5: 0.7 mAP@0.5:0.95: 0.4", "mAP@0.5", "epoch", {1: 0.7}),
        ("epoch 1 mAP@0.5: 0.7 mAP@0.5:0.95: 0.4", "mAP@0.5:0.95", "epoch", {1: 0.4}),
        ("Epoch 3 finished with val_acc 0.5", "val_acc", "epoch", {3: 0.5}),
        ("The final test accuracy is 0.5", "test_accuracy", "step", {0: 0.5}),
        ("val loss at step 100: 0.5", "val_loss", "step", {100: 0.5}),
        ("Epoch 4\nacc 0.5 (best at epoch 2)\nEpoch 5\nacc 0.4", "acc", "epoch", {4: 0.5, 5: 0.4}),
        (
            "[1,  20] loss: 2.1\n[1,  40] loss: 1.9\n[2,  20] loss: 1.5",
            "loss",
            "step",
            {20: 2.1, 40: 1.9, 60: 1.5},
        ),
        (
            "Mon Jan  2 10:00:00 2023 epoch 1 acc 0.5\nTue Jan  3 10:00:00 2023 epoch 2 acc 0.6",
            "acc",
            "epoch",
            {1: 0.5, 2: 0.6},
        ),
        ("." * 300_000 + " epoch 9: acc=0.5", "acc", "epoch", {9: 0.5}),
        ("\repoch 1 acc 0.5\repoch 2 acc 0.6\n", "acc", "epoch", {1: 0.5, 2: 0.6}),
        ("\rstep 1 loss 2.0\rstep 2 loss 1.0\nval_loss: 0.9", "val_loss", "step", {2: 0.9}),
        (
            " 0%| | 0/9 [00:00<?, ?it/s]\r22%|# | 2/9 [00:01<00:01, 9it/s, acc=0.8]\n",
            "acc",
            "step",
            {0: 0.8},
        ),
        (
            "epoch 1 acc 0.1\nepoch 2 acc 0.2\nresuming\nepoch 2 acc 0.3\nepoch 3 acc 0.4",
            "acc",
            "epoch",
            {1: 0.1, 2: 0.3, 3: 0.4},
        ),
        (
            "Epoch 2/9\nacc: 0.5\nEpoch 3/9\nEpoch 00002: early stopping\nacc: 0.6",
            "acc",
            "epoch",
            {2: 0.5, 3: 0.6},
        ),
        (
            "epoch 1 f1 0.71239\nepoch 2 f1 0.81239\nFinal f1: 0.8124",
            "f1",
            "epoch",
            {1: 0.71239, 2: 0.81239},
        ),
        (
            "epoch 1 acc 0.5\nepoch 1 acc 0.5\nepoch 2 acc 0.6\nepoch 2 acc 0.6",
            "acc",
            "epoch",
            {1: 0.5, 2: 0.6},
        ),
        (
            "epoch  train_loss  valid_acc\n-----  ---\n    1      0.6  0.70\n    2      0.5  0.75",
            "valid_acc",
            "epoch",
            {1: 0.7, 2: 0.75},
        ),
        (
            "| Epoch | Val Acc (%) |\n|---|---|\n| 1 | 66.5 |\n| 2 | 67.5 |",
            "val_acc",
            "epoch",
            {1: 66.5, 2: 67.5},
        ),
    ],
    ids=lambda each: str(each)[-40:],
)
def test_what_scripts_print(text, metric, unit, expected):
    log = read(text, metric)
    assert (log.unit, curve(log, metric)) == (unit, expected)


def test_rows_hold_the_other_metrics_but_no_settings():
    log = read("lr: 0.1\nepoch 1: Train Loss 0.5, Val Acc 0.6\nepoch 2: Train Loss nan", "Val/Acc")
    first, second = log.rows
    assert first == {"step": 1, "Val/Acc": 0.6, "train_loss": 0.5}
    assert second["step"] == 2 and math.isnan(second["train_loss"])


@pytest.mark.parametrize(
    ("text", "metric", "message"),
    [
        ("epoch 1 loss 0,52", "loss", "not a plain number"),
        ("step 1 time 950 ms\nstep 2 time 1.2 s", "time", "in ms and in s"),
        ("step 1 time 1min 20s", "time", "not a plain number"),
        ("step 1 tokens 1.2 M", "tokens", "not a plain number"),
        ("step 1 loss 1.2 x 10^-5", "loss", "not a plain number"),
        ("epoch 1 Test: loss 0.5", "loss", "not logged. Did you mean test_loss"),
        ("epoch 1 accuracy: 0.9 (train)", "accuracy", "not logged"),
        ("epoch 1 train_set: accuracy 0.9", "accuracy", "not logged"),
        ("epoch 1\nVal (1/79) acc 0.9", "acc", "before the end of an evaluation"),
        ("epoch 1 Val Iter 1/79 acc 0.9", "acc", "before the end of an evaluation"),
        ("epoch 1 reward 1 234", "reward", "not a plain number"),
        ("epoch 1 reward 1.2k", "reward", "not a plain number"),
        ("epoch 1 loss 0.5/0.6", "loss", "not a plain number"),
        ("epoch 1 acc 0.5\nepoch 2 acc 60%", "acc", "in % and in no unit"),
        ("step 1 time 950ms\nstep 2 time 1.2s", "time", "in ms and in s"),
        ("epoch 1: train_accuracy=0.99 test_acc=0.8", "accuracy", "not logged.*train_accuracy"),
        ("epoch 1 | Train: accuracy 0.99 | Test: acc 0.8", "accuracy", "not logged"),
        ("Epoch 1\nTraining\nloss 2\naccuracy: 0.99\nTest acc 0.8", "accuracy", "not logged"),
        ("epoch 1 top 5 acc: 0.9", "acc", "not logged"),
        ("Validating: 40%|# | 4/10 [00:01<00:01, 9it/s, acc=0.8]", "acc", "before the end"),
        ("epoch 1 test loss 0.5", "loss", "not logged. Did you mean test_loss"),
        ("epoch 1 best val_acc 0.5", "val_acc", "not logged"),
        ("epoch 1\nTest: [0/40] acc1: 87.5 (87.5)", "acc1", "before the end of an evaluation"),
        ("epoch 1\nTest batch 20/40 acc 0.9", "acc", "before the end of an evaluation"),
    ],
)
def test_what_could_be_misread_is_refused(text, metric, message):
    with pytest.raises(InputError, match=message):
        read(text, metric)


BAR = "100%|##| 9/9 [00:01<00:00, 9it/s]"


@pytest.mark.parametrize(
    ("text", "metric", "name"),
    [
        ("epoch 1\nTrain\n\nacc 0.9\nval_acc 0.7", "acc", "train_acc"),
        ("epoch 1\nTrain\n\nloss 2\n\nacc 0.9", "acc", "train_acc"),
        (f"epoch 1\nTrain\n{BAR}\naccuracy 0.9", "accuracy", "train_accuracy"),
        (f"Train epoch 1\nEpoch 1: {BAR}\nacc 0.9", "acc", "train_acc"),
        ("10:00:01 INFO == Epoch 1/9: Training ==\nstep 5 acc 0.9", "acc", "training_acc"),
        ("Train\n-----\n| acc | 0.9 |\nTest\nf1 0.5", "acc", "train_acc"),
        ("Test epoch 1\n\nloss 0.9", "loss", "test_loss"),
        ("epoch 1 class 3 accuracy 0.9", "accuracy", "class_3_accuracy"),
        ("epoch 1 Class 3: precision 0.5, recall 0.9", "recall", "class_3_recall"),
        ("epoch 1 Top-5: acc 0.9", "acc", "top5_acc"),
        ("epoch 1 top 10 acc 0.9", "acc", "top10_acc"),
        ("epoch 1 IoU 0.5 AP: 0.9", "AP", "IoU 0.5 AP"),
    ],
)
def test_a_heading_or_a_qualifier_is_part_of_the_name(text, metric, name):
    with pytest.raises(MetricNotFound, match="not logged"):
        read(text, metric)
    assert [*curve(read(text, name), name).values()] == [0.9]


@pytest.mark.parametrize(
    ("text", "metric", "expected"),
    [
        ("Training\n\nepoch 1 acc 0.5\nepoch 2 acc 0.6", "acc", {1: 0.5, 2: 0.6}),
        ("Training\n\nstep 1 acc 0.5\nstep 2 acc 0.6", "acc", {1: 0.5, 2: 0.6}),
        ("Train epoch 1\nloss 2\n\nacc 0.5", "acc", {1: 0.5}),
        (f"Train epoch 1\n{BAR}\nTesting: {BAR}\nacc 0.5", "acc", {1: 0.5}),
        ("epoch 1\nstep 1 loss 3\nValidation\nacc 0.5\nstep 2 loss 2", "loss", {1: 3, 2: 2}),
        ("epoch 1 class 3 acc 0.9 acc 0.5", "acc", {1: 0.5}),
        ("epoch 1 IoU 0.63 acc 0.5", "acc", {1: 0.5}),
        ("Trial 4 epoch 1 acc 0.5\nTrial 4 epoch 2 acc 0.6", "acc", {1: 0.5, 2: 0.6}),
        ("epoch 1\nTest: [79/79] acc 0.51\nTest: acc 0.51", "acc", {1: 0.51}),
        ("epoch 1 [9/9] loss 2\nepoch 1 [9/9] val_acc 0.5", "val_acc", {9: 0.5}),
        ("[0/20] val_acc 0.5\n[10/20] val_acc 0.6", "val_acc", {0: 0.5, 10: 0.6}),
        ("epoch 1 acc 0.5 (new best)\nepoch 2 acc 0.4", "acc", {1: 0.5, 2: 0.4}),
        ("epoch 1 acc 0.5 (new best)\nepoch 2 acc 0.6 (new best)", "acc", {1: 0.5, 2: 0.6}),
        ("epoch 1 acc 0.5\nNew best! acc 0.5\nepoch 2 acc 0.4", "acc", {1: 0.5, 2: 0.4}),
        ("epoch 1 best acc 0.5\nepoch 4 best acc 0.6", "best_acc", {1: 0.5, 4: 0.6}),
        (
            "epoch 1 best f1 1 this f1 1 acc 3\nepoch 2 best f1 1 this f1 0 acc 2",
            "acc",
            {1: 3, 2: 2},
        ),
        ("epoch 1 best 5 acc 5\nepoch 2 best 5 acc 4", "acc", {1: 5, 2: 4}),
        ("epoch 7 loss 2\ntest acc 0.5 (best)", "test_acc", {7: 0.5}),
        ("epoch 1 loss 2\nBest model: test acc 0.5", "test_acc", {1: 0.5}),
    ],
)
def test_what_only_looks_doubtful_is_read(text, metric, expected):
    assert curve(read(text, metric), metric) == expected


@pytest.mark.parametrize("metric", ["loss", "val_acc", "metrics/mAP50", "f1"])
def test_a_folder_of_training_casts_no_doubt_on_a_clear_name(tmp_path, metric):
    files = {"train/log.csv": "step,loss,val_acc,metrics/mAP50,f1,train_f1\n1,5,5,5,5,9\n"}
    assert curve(read_files(tmp_path, metric, files), metric) == {1: 5}


def test_a_line_about_the_best_does_not_hide_another_metric():
    log = read("epoch 1 acc 1 f1 0.5\nNew best! f1 0.5\nepoch 2 acc 2 f1 0.4", "acc")
    assert curve(log, "f1") == {1: 0.5, 2: 0.4}


def test_a_training_figure_is_no_other_metric_either():
    log = read("epoch 1 Train: acc 0.9\nepoch 1 f1 0.5", "f1", others=["acc"])
    assert log.rows == [{"step": 1, "f1": 0.5}]


@pytest.mark.parametrize(
    "style",
    [
        "step: {n}, loss: {x}, top5: {y:.2f}%, lr {x:.1e}",
        "12:{n:02d}:07 Epoch [{e}/9], Step [{n}/99] loss {x:.4f} ({y:.4f}) top{e} {y}",
        "Epoch: [{e}][{n}/99] loss {y:.3f} ({x:.3f}) time {n}ms",
        "epoch {e} loss {x} acc {n}/100",
        "Val step {n}/30 loss {x}",
        "step {n} class {e} acc {y:.2f} loss {x:.3f}",
        "{{'loss': {x}, 'epoch': {n}}}",
    ],
)
def test_lines_that_are_taken_in_at_once_read_as_they_do_one_by_one(style):
    draw = random.Random(0)
    rows = (
        style.format(e=n // 40, n=n % 97, x=draw.uniform(-0.02, 1), y=draw.uniform(0, 10.3))
        + "\nacc 0.5" * (n % 61 == 0)
        for n in range(200)
    )
    text, seen = "\n".join(rows) + "\nKilled\n", []
    for keeps_texts in (True, False):
        printed = PrintedLines(keeps_texts=keeps_texts)
        printed.feed(text)
        log = printed.log("loss")
        found = [
            replace(each, points=str(list(map(list, each.points))), texts={}) for each in log.series
        ]
        seen.append((log.ending, list(map(vars, found))))
    assert seen[0] == seen[1]


def test_a_curve_keeps_no_larger_array_alive():
    assert read("step 1 acc 0.5\nstep 2 acc 0.6", "acc").metrics["acc"].values.base is None


def test_a_missing_metric_lists_what_was_printed():
    with pytest.raises(MetricNotFound, match=r"Did you mean val_loss\? Found .* in printed lines"):
        read(NANOGPT, "valid_loss")


def test_the_suggestion_is_another_held_out_metric_and_never_a_place_in_the_code():
    text = "/runs/s0-a1/train.py:80: UserWarning: old\nloss: 0.5\ntest loss: 0.6"
    with pytest.raises(MetricNotFound, match=r"mean test_loss\? Found loss, test_loss in printed"):
        read(text, "val_loss")


def test_patterns():
    text = "3 -> 0.5 (0.1)\n4 -> 0.6 (0.2)"
    log = read(text, "score", pattern=r"(?P<epoch>\d+) -> (\S+) \((?P<spread>.*)\)")
    assert log.rows == [
        {"step": 3, "score": 0.5, "spread": 0.1},
        {"step": 4, "score": 0.6, "spread": 0.2},
    ]
    with pytest.raises(MetricNotFound, match="matches no line"):
        read(text, "score", pattern=r"score (\S+)")


@pytest.mark.parametrize("pattern", ["(", "loss", r"(\d+) (\S+)", r"(?P<step>\d+)"])
def test_bad_patterns(pattern):
    with pytest.raises(InputError, match="The pattern"):
        PrintedLines(pattern)


def test_the_latest_step():
    printed = PrintedLines()
    assert printed.step is None
    printed.feed(NANOGPT)
    assert printed.step == 250


def test_past_the_limit_only_the_most_frequent_metric_is_lost(monkeypatch):
    monkeypatch.setattr("ablate.logs.printed.MAX_PRINTED_VALUES", 50)
    text = "\n".join(f"step {n} loss 0.5" + f" acc {n}" * (n % 40 == 0) for n in range(100))
    assert curve(read(text, "acc"), "acc") == {0: 0, 40: 40, 80: 80}
    with pytest.raises(InputError, match="Print it less often"):
        read(text, "loss")


def test_endless_names_do_not_crowd_out_the_score():
    noise = "\n".join(f"item{n}: 1" for n in range(MAX_PRINTED_NAMES + 1))
    assert curve(read(f"step 1 acc 1\nstep 2 acc 2\n{noise}\nstep 3 acc 3", "acc"), "acc") == {
        1: 1,
        2: 2,
        3: 3,
    }


@pytest.mark.parametrize(
    ("end", "ending"),
    [
        ("Early stopping at epoch 2", "finished"),
        ("Early stopping counter: 1 of 3", ""),
        ("Traceback (most recent call last):\nValueError", "crashed"),
        ("Traceback (most recent call last):\nValueError\nepoch 3/9 acc 0.7", ""),
        ("epoch 9/9 acc 0.7\nTraceback (most recent call last):\nValueError: no display", ""),
    ],
)
def test_what_a_log_says_of_its_end(end, ending):
    assert read(f"epoch 1/9 acc 0.5\nepoch 2/9 acc 0.6\n{end}", "acc").ending == ending


@pytest.mark.parametrize("size", [1, 2, 7, 1000])
def test_lines_do_not_depend_on_how_the_output_arrives(size):
    output = b"a\r\n\r 5%|# | 1/9 [a=0.1]\r100%|##| 9/9 [a=0.2]\r  \rb 0.5\r\nwait\rc"
    lines, chunks = Lines(), [output[at : at + size] for at in range(0, len(output), size)]
    assert b"".join(map(lines.take, [*chunks, b""])) == b"a\n100%|##| 9/9 [a=0.2]\rb 0.5\nc\n"
