import json
import subprocess
import sys

import numpy as np
import pytest

from ablate.config.goal import open_goal
from ablate.errors import InputError
from ablate.logs import MetricNotFound
from ablate.logs.tables import CsvSource
from tests.logs.reading import events, read, write
from tests.logs.reading import values as curve


def state(*steps):
    rows = [
        [{"loss": 1 / n, "step": n}, {"eval_loss": 2 / n, "step": n, "epoch": n / 8}] for n in steps
    ]
    return json.dumps({"global_step": steps[-1], "log_history": [r for two in rows for r in two]})


LIGHTNING = "epoch,step,train_loss,val_loss\n0,4,0.9,\n0,4,,0.8\n1,9,0.7,\n1,9,,0.6\n"
WRITERS = [
    ("metrics.csv", LIGHTNING, "val_loss", "Lightning", "step", {4: 0.8, 9: 0.6}),
    (
        "training.log",
        "epoch,loss,val_loss\r\n0,0.9,NA\r\n1,0.7,0.6\r\n",
        "val_loss",
        "table",
        "epoch",
        {1: 0.6},
    ),
    (
        "results.csv",
        "   epoch,   train/box_loss,  metrics/mAP50(B)\n    1,   1.5,   0.25\n",
        "metrics/mAP50(B)",
        "Ultralytics",
        "epoch",
        {1: 0.25},
    ),
    (
        "progress.csv",
        "train/loss,rollout/ep_rew_mean,time/total_timesteps\n,20,2048\nnan,31.5,4096\n",
        "rollout/ep_rew_mean",
        "table",
        "step",
        {2048: 20, 4096: 31.5},
    ),
    (
        "run-a-tag-Loss_val.csv",
        "Wall time,Step,Value\n1.5,1,9\n2.5,2,8\n3.5,3,7\n4.5,2,6\n5.5,3,5\n",
        "Loss/val",
        "download",
        "step",
        {1: 9, 2: 6, 3: 5},
    ),
    ("trainer_state.json", state(2, 4), "eval_loss", "Hugging Face", "step", {2: 1, 4: 0.5}),
    (
        "log.txt",
        '{"epoch": 0, "val": {"acc": 0.5}}\n{"epoch": 1, "val": {"acc": 0.6}}\n{"epo',
        "val_acc",
        "JSON lines",
        "epoch",
        {0: 0.5, 1: 0.6},
    ),
    (
        "scores.json",
        '{"f1": 0.75, "epoch": 3.0, "name": "x"}',
        "F1",
        "final scores",
        "step",
        {0: 0.75},
    ),
    (
        "log.csv",
        "epoch,phase,acc\n1,train,0.9\n1,val,0.5\n2,train,1\n2,val,0.6\n",
        "val_acc",
        "table",
        "epoch",
        {1: 0.5, 2: 0.6},
    ),
    (
        "log.csv",
        "step,tag,value\n1,a,0.9\n1,b,0.5\n2,b,0.6\n",
        "b",
        "table",
        "step",
        {1: 0.5, 2: 0.6},
    ),
    ("log.csv", "step,epoch,acc\n50,1,0.5\n50,2,0.6\n", "acc", "table", "epoch", {1: 0.5, 2: 0.6}),
    (
        "log.csv",
        "Run 7;;\n\nStep;Acc;Note\n1.000;0,5;a\n2.000;0,625;b\n",
        "acc",
        "table",
        "step",
        {1000: 0.5, 2000: 0.625},
    ),
    ("log.csv", "epoch,acc,loss\n1,tensor(0.5),1\n2,0.6", "acc", "", "epoch", {1: 0.5}),
    (
        "h.json",
        '{"train": [{"epoch": 1, "a": 9}], "val": [{"epoch": 1, "a": 6}]}',
        "val_a",
        "JSON",
        "epoch",
        {1: 6},
    ),
    ("train.log", "start\nepoch 1: acc=0.5\n", "acc", "printed lines", "epoch", {1: 0.5}),
]


@pytest.mark.parametrize(("name", "text", "metric", "writer", "unit", "expected"), WRITERS)
def test_each_writer(tmp_path, name, text, metric, writer, unit, expected):
    junk = {"model.pt": b"\0\1", "broken.json": "{", "config.json": json.dumps({metric: 5})}
    log = read(tmp_path, metric, {f"out/{name}": text, **junk})
    assert (log.unit, curve(log, metric)) == (unit, expected)
    assert log.origin.startswith(f"out/{name}, as ") and writer in log.origin
    assert log.files == [tmp_path / "out" / name]


def test_an_empty_cell_is_no_value(tmp_path):
    assert read(tmp_path, "val_loss", {"metrics.csv": LIGHTNING + "2,14,0.5,\n"}).rows == [
        {"step": 4, "val_loss": 0.8, "train_loss": 0.9},
        {"step": 9, "val_loss": 0.6, "train_loss": 0.7},
        {"step": 14, "train_loss": 0.5},
    ]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("step,acc\n1,0.5\n2,#DIV/0!\n", "row 3.*spreadsheet's error"),
        ("step,acc\n1,0.5\n2,high\n", "row 3: the acc 'high'"),
        ("step,acc,x\n1,0.5\n2,0.6,1\n", "row 2 has 2 cells"),
        ("step,acc\n1,0,5\n", "row 2 has 3 cells"),
        ("step,acc,acc\n1,0.5,0.6\n", "two columns"),
    ],
)
def test_a_fault_in_a_named_file_is_an_error(tmp_path, text, message):
    with pytest.raises(InputError, match=f"log.csv: .*{message}"):
        read(tmp_path, "acc", {"log.csv": text}, is_named=True)


def test_a_last_json_line_that_is_whole_and_faulty_is_not_taken_as_cut_off(tmp_path):
    with pytest.raises(InputError, match="line 2 is not valid JSON"):
        read(tmp_path, "a", {"m.jsonl": '{"step": 1, "a": 1}\n{"step": 2, "a": 2,}\n'})


def test_a_cell_of_just_an_apostrophe_is_empty(tmp_path):
    assert curve(read(tmp_path, "a", {"m.csv": "step,a\n1,5\n2,'\n"}), "a") == {1: 5}


def test_of_logs_that_agree_the_most_exact_is_read_and_predictions_are_not(tmp_path):
    files = {
        "predictions.csv": "id,val_loss\n" + "7,0.25\n" * 200_000,
        "few.csv": "val_loss\n1\n2\n",
    }
    printed = "epoch 1 val_loss 0.80\nepoch 2 val_loss 0.60\n"
    assert read(tmp_path, "val_loss", files, printed).origin == "printed lines"
    log = read(tmp_path, "val_loss", {"metrics.csv": LIGHTNING.replace("0.6", "0.6012")}, printed)
    assert curve(log, "val_loss") == {4: 0.8, 9: 0.6012}


SCORES = [(1, 0.5, 3), (2, 0.875, 2), (3, 0.625, 1), (4, 0.75, 4)]


@pytest.mark.parametrize(
    ("name", "head", "row", "first"),
    [
        ("a.csv", "A title\n\nepoch,acc,val_loss\n", "{},{},{}", 4),
        ("a.jsonl", "\n", '{{"epoch": {}, "acc": {}, "val_loss": {}}}', 2),
        ("a.log", "start\rgo\r\n", "epoch {} acc {} val_loss {}", 2),
    ],
)
def test_each_score_is_quoted_with_its_file_and_line(tmp_path, name, head, row, first):
    rows = [row.format(*each) for each in SCORES]
    log = read(tmp_path, "acc", {f"out/{name}": head + "\n".join(rows) + "\n"})
    for scoring, at in (({}, 3), ({"score": "best"}, 1), ({"select": "val_loss"}, 2)):
        quote = log.quote(open_goal("acc", "max", **scoring))
        assert quote == f"out/{name}:{first + at}: {rows[at]}"


@pytest.mark.parametrize(
    ("name", "earlier", "added"),
    [
        ("a.csv", b"step,acc\n1,0.1\n2,0.2\n", b"1,0.5\n"),
        ("a.csv", b"step,acc\n1,0.1\n", b"acc,step\n0.5,1\n"),
        (
            "a.jsonl",
            b'{"step": 1, "acc": 0.1}\n\n{"step": 2, "acc": 0}\n',
            b'{"step": 1, "acc": 0.5}\n',
        ),
        ("a.log", b"step 1 acc 0.1\n\nstep 2 acc 0.2\n", b"step 1 acc 0.5\n"),
    ],
)
def test_of_a_continued_log_only_what_the_run_added_is_read(tmp_path, name, earlier, added):
    log = read(tmp_path, "acc", {name: earlier + added}, earlier_bytes=lambda _: len(earlier))
    assert curve(log, "acc") == {1: 0.5} and log.quote().startswith(f"{name}:4: ")


def test_a_resumed_run_is_joined(tmp_path):
    files = {"version_0/m.csv": "step,a\n1,5\n2,4\n", "version_1/m.csv": "step,a\n2,3\n3,2\n"}
    log = read(tmp_path, "a", files)
    assert curve(log, "a") == {1: 5, 2: 3, 3: 2} and log.quote().endswith("version_1/m.csv:3: 3,2")


@pytest.mark.parametrize(
    ("rows", "expected", "notice"),
    [
        ("0,9 1,8 2,7 3,6 1,3 2,2", {0: 9, 1: 3, 2: 2}, "restart"),
        ("0,9 1,8 2,7 0,7", {0: 9, 1: 8, 2: 7}, ""),
        ("1,9 3,7 2,8", {1: 9, 2: 8, 3: 7}, ""),
        ("2,7 1,8 0,9", {0: 9, 1: 8, 2: 7}, ""),
    ],
)
def test_steps_that_go_back(tmp_path, rows, expected, notice):
    log = read(tmp_path, "a", {"m.csv": "\n".join(["step,a", *rows.split()])})
    assert curve(log, "a") == expected
    assert notice in " ".join(log.notices) and bool(notice) == bool(log.notices)


@pytest.mark.parametrize(("end", "last"), [("0.", 0.5), ("2.5e-", 0.5), ("0.25", 0.25)])
def test_text_that_ends_within_a_number(tmp_path, end, last):
    log = read(tmp_path, "loss", {"job.out": f"step 1 loss 0.5\nstep 2 loss {end}"})
    assert log.metrics["loss"].values[-1] == last
    assert any("cut off" in notice for notice in log.notices) == (last == 0.5)


def test_a_missing_metric_says_what_turned_up(tmp_path):
    message = r"Did you mean val_loss\? Found train_loss, val_loss in metrics.csv\.$"
    with pytest.raises(MetricNotFound, match=message):
        read(tmp_path, "valid_loss", {"metrics.csv": LIGHTNING})


def test_a_file_past_the_limit_is_refused_unread(tmp_path):
    with (tmp_path / "log.csv").open("wb") as file:
        file.truncate(CsvSource.max_bytes + 1)
    with pytest.raises(InputError, match="the limit for such a log is 256 MiB"):
        read(tmp_path, "acc", is_named=True)


def test_reading_imports_nothing_slow(tmp_path):
    write(tmp_path, {"metrics.csv": LIGHTNING})
    code = (
        "import sys, pathlib, ablate.logs as logs; here = pathlib.Path(sys.argv[1]);"
        "logs.read_run(here.iterdir(), logs.curves.Wanted('val_loss'), here);"
        "assert not {'pandas', 'torch', 'mlflow', 'tensorboard', 'sqlalchemy'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code, tmp_path], check=True)


@pytest.fixture
def writer():
    pytest.importorskip("tensorboard")
    from torch.utils.tensorboard import SummaryWriter

    return SummaryWriter


def test_events_of_one_run_are_joined(tmp_path, writer):
    with writer(tmp_path / "tb", filename_suffix=".a") as first:
        first.add_image("picture", np.random.default_rng(0).random((3, 700, 700)), 0)
        first.add_text("note", "hello", 0)
        for step in (1, 2, 3):
            first.add_scalar("acc", step / 8, step)
            first.add_scalars("loss", {"train": step, "val": 2 * step}, step)
    with writer(tmp_path / "tb", filename_suffix=".b") as second:
        second.add_scalar("acc", 0.75, 3)
        second.add_scalar("acc", 0.1, 4, new_style=True, double_precision=True)
    log = read(tmp_path, "acc")
    assert curve(log, "acc") == {1: 0.125, 2: 0.25, 3: 0.75, 4: 0.1}
    assert curve(log, "loss/val") == {1: 2, 2: 4, 3: 6}
    assert log.origin == "tb, as TensorBoard events" and "restart" in log.notices[0]


def test_events_in_a_folder_for_each_split(tmp_path, writer):
    for split, value in (("train", 1.0), ("validation", 2.0)):
        with writer(tmp_path / split) as each:
            each.add_scalar("epoch_loss", value, 3)
    log = read(tmp_path, "validation/epoch_loss")
    assert (log.unit, log.rows) == (
        "epoch",
        [{"step": 3, "validation/epoch_loss": 2, "train_epoch_loss": 1}],
    )


def test_events_agree_with_a_table_to_their_precision(tmp_path, writer):
    with writer(tmp_path) as each:
        each.add_scalar("val_loss", 0.8, 4)
        each.add_scalar("val_loss", 0.6, 9)
    assert curve(read(tmp_path, "val_loss", {"m.csv": LIGHTNING}), "val_loss") == {4: 0.8, 9: 0.6}


def test_events_that_a_purge_discards(tmp_path, writer):
    first = [("acc", step, step) for step in (1, 2, 3, 4)]
    log = read(tmp_path, "acc", {"a.tfevents": events(*first, (None, 3, 0), ("loss", 3, 1))})
    assert curve(log, "acc") == {1: 1, 2: 2} and log.quote() == "a.tfevents: acc at step 2 is 2"


def test_events_that_were_cut_off(tmp_path, writer):
    with writer(tmp_path) as each:
        each.add_scalar("acc", 0.5, 1)
        each.add_scalar("acc", 0.75, 2)
    (path,) = tmp_path.iterdir()
    path.write_bytes(path.read_bytes()[:-7])
    log = read(tmp_path, "acc")
    assert curve(log, "acc") == {1: 0.5} and "cut off" in log.notices[0]
