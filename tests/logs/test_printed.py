import math
from pathlib import Path

import pytest

from ablate.errors import InputError
from ablate.logs import MetricNotFound, PrintedLines, read_run
from ablate.logs.printed import MAX_PRINTED_NAMES


def read(text, metric, pattern=None):
    printed = PrintedLines(pattern)
    for line in text.split("\n"):
        printed.feed(line + "\n")
    return read_run([], metric, Path(), printed=printed)


def curve(log, metric):
    steps, values = log.metrics[metric]
    return dict(zip(steps.tolist(), values.tolist(), strict=True))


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
BATCHES = """Epoch [1/2], Step [100/200], Loss: 0.9
Epoch [1/2], Step [200/200], Loss: 0.8
Epoch [1/2] Loss: 0.85
Epoch [2/2], Step [100/200], Loss: 0.5
Epoch [2/2], Step [200/200], Loss: 0.4
Epoch [2/2] Loss: 0.45"""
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
        (BATCHES, "loss", "epoch", {1: 0.85, 2: 0.45}),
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
            {0: 0.93},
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
            "epoch 1 acc 0.1\nepoch 2 acc 0.2\nepoch 3 acc 0.3\nFine-tuning\n"
            "epoch 1 acc 0.8\nepoch 2 acc 0.9",
            "acc",
            "epoch",
            {1: 0.8, 2: 0.9},
        ),
        ("[train.py:80] epoch 1 acc 0.5", "acc", "epoch", {1: 0.5}),
    ],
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
        ("epoch 1 reward 1,234", "reward", "not a plain number"),
        ("epoch 1 reward 1 234", "reward", "not a plain number"),
        ("epoch 1 reward 1.2k", "reward", "not a plain number"),
        ("epoch 1 loss 0.5/0.6", "loss", "not a plain number"),
        ("epoch 1 acc 0.5\nepoch 2 acc 60%", "acc", "percent and as plain"),
        ("epoch 1\nloss 0.5\nloss 0.4\nepoch 2\nloss 0.3", "loss", "more than once at epoch 1"),
        ("step 1 loss 0.5\nstep 2 loss 0.4\nloss 0.7", "loss", "with a step and without"),
        (PHASES, "acc", "train_acc, val_acc"),
    ],
)
def test_what_could_be_misread_is_refused(text, metric, message):
    with pytest.raises(InputError, match=message):
        read(text, metric)


def test_a_missing_metric_lists_what_was_printed():
    with pytest.raises(MetricNotFound, match=r"Did you mean val_loss\? Found .* in printed lines"):
        read(NANOGPT, "valid_loss")


def test_the_suggestion_is_another_held_out_metric_and_never_a_place_in_the_code():
    text = "/runs/s0-a1/train.py:80: UserWarning: old\nloss: 0.5\ntest loss: 0.6"
    with pytest.raises(MetricNotFound, match=r"mean test_loss\? Found loss, test_loss in printed"):
        read(text, "val_loss")


def test_patterns():
    text = "3 -> 0.5 (0.1)\n4 -> 0.6 (0.2)"
    log = read(text, "score", r"(?P<epoch>\d+) -> (\S+) \((?P<spread>.*)\)")
    assert log.rows == [
        {"step": 3, "score": 0.5, "spread": 0.1},
        {"step": 4, "score": 0.6, "spread": 0.2},
    ]
    with pytest.raises(MetricNotFound, match="matches no line"):
        read(text, "score", r"score (\S+)")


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


def test_endless_names_are_not_kept():
    with pytest.raises(InputError, match="different names"):
        read("\n".join(f"item{n}: 1" for n in range(MAX_PRINTED_NAMES + 1)) + "\nacc: 1", "acc")
