"""Made-up logs in the shapes that libraries write. test_libraries.py runs those that install."""

import json

import pytest

from ablate import InputError, load_results
from tests.logs.reading import events, read, read_printed, values, write


def box(step, reward):
    rows = {"rollout/": "", "   ep_rew_mean": reward, "time/": "", "   total_timesteps": step}
    return "\n".join(["-" * 30, *(f"| {k:<20} | {v:<5} |" for k, v in rows.items()), "-" * 30, ""])


def meters(last, first=0):
    rows = "Test: [{0}/9] Acc@1: 50.0 (50.0)\nTest: [{1}/9] Acc@1: 100.0 ({2})\n"
    return "".join(
        f"Epoch: [{e}] [3/50] lr 0.1\n" + rows.format(first, last, 70 + e) for e in (1, 2)
    )


TIMM = (
    "Train: {0} [  90/91 (100%)]  Loss: 6.8 (6.9)  Time: 0.3s,  812.5/s  (0.4s,  700.1/s)\n"
    "Test: [   0/48]  Acc@1:  9.0000 ( 9.0000)\nTest: [  48/48]  Acc@1:  0.1000 ( {1})\n"
)
MM = "Epoch(val) [{0}][2/4] eta: 0:00:01\nEpoch(val) [{0}][4/4] coco/AP: 0.{0} coco/AP .75: 0.9\n"
MM_BY_ITER = "Iter(train) [{0:>4}/1000] loss: 0.5\nIter(val) [11/11] mIoU: {1}\n"
EPISODES = "".join(
    f"global_step={n}, episodic_return=[{v}.]\n" for n, v in ((40, 9), (52, 10), (52, 20))
)
LISTING = "import os\n# step 9 val_loss 1.5\nval_loss = 0\n" + "=" * 40 + "\n"


@pytest.mark.parametrize(
    ("text", "metric", "expected"),
    [
        (box(100, 1.5) + box(200, 2.5), "rollout/ep_rew_mean", {100: 1.5, 200: 2.5}),
        (box(100, 1.5) + box(200, 2.5), "ep_rew_mean", {100: 1.5, 200: 2.5}),
        (meters(9), "test_acc@1", {1: 71, 2: 72}),  # timm
        (TIMM.format(0, 1.5) + TIMM.format(1, 2.5), "test_acc@1", {0: 1.5, 1: 2.5}),
        (meters(8), "test_acc@1", {1: 71, 2: 72}),  # DeiT
        (meters(9, first=1), "test_acc@1", {1: 71, 2: 72}),
        ("Epoch: [1]\nTest: [0/63] acc1: 90.0 (90.0)\nTest: Acc@1 69.5", "test_acc1", {1: 69.5}),
        (MM.format(1) + MM.format(2), "coco/AP", {1: 0.1, 2: 0.2}),
        (MM.format(1), "coco/AP .75", {1: 0.9}),
        (MM_BY_ITER.format(300, 50) + MM_BY_ITER.format(600, 60), "mIoU", {300: 50, 600: 60}),
        (EPISODES, "episodic_return", {40: 9, 52: 15}),
        (LISTING + "step:0/5 val_loss:9.0\nstep:5/5 val_loss:3.2", "val_loss", {0: 9, 5: 3.2}),
    ],
)
def test_printed_shapes(text, metric, expected):
    assert values(read_printed(text, metric), metric) == expected


def test_mmengines_validation_rows_take_the_step_of_training(tmp_path):
    rows = [
        json.dumps(row)
        for n in (1, 2)
        for row in ({"mode": "train", "iter": 400 * n}, {"mode": "val", "iter": 25, "mIoU": n})
    ]
    assert values(read(tmp_path, "mIoU", {"a.log.json": "\n".join(rows)}), "mIoU") == {
        400: 1,
        800: 2,
    }


@pytest.mark.parametrize("closing_step", [2, 3])
def test_ultralytics_best_checkpoint_is_not_its_last_epoch(tmp_path, closing_step):
    pytest.importorskip("tensorboard")
    name = "metrics/mAP50(B)"
    files = {
        "results.csv": f"epoch,{name}\n1,0.81235\n2,0.61235\n",
        "a.tfevents": events(
            (name, 1, 0.812345), (name, 2, 0.612345), (name, closing_step, 0.8131)
        ),
    }
    assert values(read(tmp_path, name, files), name) == {1: 0.81235, 2: 0.61235}


def test_the_state_of_hugging_faces_best_checkpoint_gives_way_to_the_whole_run(tmp_path):
    rows = [{"eval_loss": loss, "epoch": float(n)} for n, loss in enumerate([0.6, 0.3, 0.9], 1)]
    history = [row | {"step": 10 * int(row["epoch"])} for row in rows[:2]]
    state = {"global_step": 20, "max_steps": 30, "best_global_step": 20, "log_history": history}
    files = {"checkpoint-20/trainer_state.json": json.dumps(state)}
    printed = "\n".join(map(str, [*rows, {"eval_loss": 0.3, "epoch": 3.0}]))
    curve = read(tmp_path, "eval_loss", files, printed)
    assert values(curve, "eval_loss") == {10: 0.6, 20: 0.3, 30: 0.9}
    assert "after training" in curve.notices[0]


def test_a_summary_is_no_curve_and_keeps_its_step(tmp_path):
    files = {"wandb/run-1/files/wandb-summary.json": '{"_step": 41, "acc": 0.6}'}
    assert values(read(tmp_path, "acc", files), "acc") == {41: 0.6}
    with pytest.raises(InputError, match="only the last acc"):
        read(tmp_path, "acc", needs_curve=True)
    curve = read(tmp_path, "acc", printed="epoch 1 acc 0.9\nepoch 2 acc 0.6", needs_curve=True)
    assert values(curve, "acc") == {1: 0.9, 2: 0.6}


def test_dvclive_names_a_metric_by_its_path(tmp_path):
    files = {
        "metrics.json": '{"step": 1, "eval": {"acc": 0.6}}',
        "plots/metrics/eval/acc.tsv": "step\tacc\n0\t0.5\n1\t0.6\n",
        "plots/metrics/train/acc.tsv": "step\tacc\n0\t0.8\n1\t0.9\n",
    }
    assert values(read(tmp_path, "eval/acc", files), "eval/acc") == {0: 0.5, 1: 0.6}


def test_sacred_gives_steps_values_and_a_status(tmp_path):
    files = {
        "metrics.json": json.dumps({"acc": {"steps": [3, 6], "values": [0.5, 0.75]}}, indent=1),
        "run.json": json.dumps({"experiment": {}, "heartbeat": "", "status": "FAILED"}),
    }
    curve = read(tmp_path, "acc", files)
    assert (values(curve, "acc"), curve.ending) == ({3: 0.5, 6: 0.75}, "crashed")
    assert curve.quote() == "metrics.json:9: 0.75"


def test_keras_history_counts_epochs(tmp_path):
    files = {"history.json": '{"loss": [3, 2], "val_loss": [5, 4]}'}
    assert values(read(tmp_path, "val_loss", files), "val_loss") == {0: 5, 1: 4}


def test_a_state_column_marks_runs_that_did_not_finish(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rows = (
        "State,variant,seed,acc\nfinished,a,0,0.9\ncrashed,a,1,0.3\nrunning,a,2,0.5\nfailed,a,3,\n"
    )
    write(tmp_path, {"runs.csv": rows})
    runs = load_results("source=runs.csv", "metric=acc").runs
    assert runs["final"].dropna().tolist() == [0.9]
    assert all(
        word in runs["error"][at] for at, word in ((1, "crashed"), (2, "running"), (3, "crashed"))
    )


@pytest.mark.parametrize("header", ["{},epoch,step", "epoch,step,{}"])
@pytest.mark.parametrize("name", ["val_acc", "acc/val", "dev_f1"])
def test_lightnings_closing_validation_is_left_out_under_any_name(tmp_path, header, name):
    rows = ((0, 9, 0.7), (1, 19, 0.9), (2, 29, 0.8), (3, 30, 0.9))
    lines = (header.replace("epoch,step", f"{e},{s}").format(value) for e, s, value in rows)
    text = "\n".join([header.format(name), *lines, ""])
    assert values(read(tmp_path, name, {"metrics.csv": text}), name) == {9: 0.7, 19: 0.9, 29: 0.8}
