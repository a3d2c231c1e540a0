"""Known curves, written in random mixes of styles among noise, are read truly or refused."""

import json
import random

import pytest

from ablate.errors import InputError
from tests.logs.reading import read, values

# Each gives what is printed for a count `n` and a score `v`.
STYLES = [
    "epoch {n}: loss={x} val_acc={v}",
    "Epoch [{n}/99], Train Acc: {x}, Val Acc: {v}",
    "step {n} | train loss {x} | val acc {v} | lr 1.e-05",
    "{{'val_acc': {v}, 'val_acc_5': {x}, 'epoch': {n}.0}}",
    "Epoch {n}/99\ntrain Loss: {x} Acc: {x}\nval Loss: {x} Acc: {v}",
    "Epoch {n}/99\n 1/9 [>...] - ETA: 1s - acc: {x}\r9/9 [====] - 1s 2ms/step - val_acc: {v}",
    "Epoch {n}:  10%|# | 1/9 [00:01<00:01, 9it/s, val_acc={x}]\r"
    "Epoch {n}: 100%|##| 9/9 [00:01<00:00, 9it/s, val_acc={v}]",
    "Epoch: [{n}][5/9] acc {x} ({x})\nVal: [0/4] acc {x} ({x})\nVal: [4/4] acc {x} ({v})",
    "Epoch(train) [{n}][9/9] acc: {x}\nEpoch(val) [{n}][4/4] acc: {v} acc .5: {x}",
    "-----\n| val/ | |\n|    acc | {v} |\n| time/ | |\n|    total_timesteps | {n} |\n-----",
    "step:{n}/99 val_acc:{v} train_time:{n}00ms",
    "iter {n} val_acc tensor({v}, device='cuda:0') best val_acc {x}",
]
PREFIXES = ["", "", "2031-01-09 10:11:12,345 - INFO - ", "\x1b[32m[train.py:12]\x1b[0m "]
NOISE = [
    "saving to out/epoch_{n}_val_acc_{x}.pt",
    "UserWarning: 3 workers, and 12 are advised",
    "best_val_acc={x} train_val_acc={x} val_acc_std={x}",
    "val_acc improved from {x} to {x}",
    "val_accuracy: {x}",
    "best epoch 1",
    "Test: acc {x}",
    "GPU 0: 1,234 MiB, 57%",
]
FILES = {
    "m.csv": lambda rows: "epoch,val/acc,acc\n" + "".join(f"{n},{v},0.5\n" for n, v in rows),
    "m.jsonl": lambda rows: "".join(f'{{"step": {n}, "val": {{"acc": {v}}}}}\n' for n, v in rows),
    "m.json": lambda rows: json.dumps(
        {"val_acc": {"steps": [n for n, _ in rows], "values": [float(v) for _, v in rows]}}
    ),
}


def figure(draw):
    return f"{draw.uniform(0.1, 0.9):.3f}{draw.randint(1, 9)}"


def as_text(draw, rows, style):
    prefix, printed = "" if "|  " in style or "===" in style else draw.choice(PREFIXES), []
    for n, v in rows:
        noise = [each for each in NOISE if draw.random() < 0.1]
        for line in "\n".join([style, *noise]).split("\n"):
            printed.append(prefix + line.format(n=n, v=v, x=figure(draw)))
    return "\n".join(printed) + "\n"


def make_run(draw):
    """Return a run's files, its output and its curve, and whether anything rivals that."""
    first, gap = draw.randint(0, 1), draw.choice([1, 1, 5])
    truth = [(first + gap * at, figure(draw)) for at in range(draw.randint(3, 8))]
    rows, style = truth, draw.choice(STYLES)
    if draw.random() < 0.3:  # A first attempt is abandoned, and the run resumes from a checkpoint.
        at = draw.randint(1, len(truth) - 2)
        lost = [(truth[at][0] + gap * k, figure(draw)) for k in range(draw.randint(1, 9))]
        rows = truth[:at] + lost + truth[at:]
    rival = draw.choice([None] * 6 + ["fold", "rank", "closing", "ema", "file", "cut"])
    other = [(n, figure(draw)) for n, _ in truth]
    if rival == "fold":
        rows = rows + other[: draw.randint(2, 8)]
    if rival == "rank":
        rows = [row for pair in zip(truth, other, strict=True) for row in pair]
    names = draw.sample(["printed", "a.log", *FILES], draw.randint(1, 3))
    start = draw.choice(["", "Namespace(epoch=99, val_acc=0.0, seed=1)\n", "lr: 0.1\nsteps: 9\n"])
    files = {
        name: FILES[name](rows) if name in FILES else start + as_text(draw, rows, style)
        for name in names
    }
    extra = {
        "closing": f"Final val_acc: {other[0][1]}\n",
        "ema": "".join(f"EMA: epoch {n} val_acc {v}\n" for n, v in other),
    }
    printed = files.pop("printed", "") + extra.get(rival, "")
    if rival == "file":
        files["other.csv"] = FILES["m.csv"](other)
    if rival == "cut":  # The job is killed as it writes one more value.
        files["a.log"] = as_text(draw, rows, STYLES[0]) + f"epoch 99: val_acc={figure(draw)[:3]}"
    return files, printed, {n: float(v) for n, v in truth}, rival


@pytest.mark.parametrize("seed", range(4))
def test_the_true_curve_or_a_refusal_and_never_another(tmp_path, seed):
    draw = random.Random(seed)
    for trial in range(100):
        files, printed, truth, rival = make_run(draw)
        try:
            found = values(read(tmp_path / str(trial), "val_acc", files, printed), "val_acc")
        except InputError as error:
            assert rival, (error, files, printed)
        else:
            assert found == truth, (files, printed)
            assert rival in (None, "cut"), (files, printed)
