"""Resuming, extending, stopping early, choosing by validation, and what a run keeps."""

import os
import signal
from functools import partial

import psutil
import pytest
import torch

import ablate
from ablate import InputError
from ablate.runs.manifest import write_manifest
from ablate.training.restarts import describe_restarts, describe_unkept
from ablate.training.status import status
from ablate.training.weights import keeps_best
from tests.support.lab import carry, finish, is_gone, wait_until

NOISY = ("task.train.noise=1", "model.dropout=0.2", "model.norm=true")
OVERFITS = ("train.epochs=12", "model.width=64", "task.select=val_loss")
FROZEN = ("model._target_=parts.Pretrained", "edits.body={freeze:body}")


def stored(shop, *overrides):
    folder = shop.job(*overrides).folder
    weights = torch.load(next(folder.path.glob("*.pt")))["network"]
    return (folder / "metrics.jsonl").read_bytes(), {
        k: v.numpy().tobytes() for k, v in weights.items()
    }


def unbroken(shop, *overrides):
    elsewhere = (*overrides, f"results_dir={shop.folder / 'unbroken'}")
    shop.train(*elsewhere)
    return stored(shop, *elsewhere)


def accuracy(model, shop):
    test = shop.trainer().task.splits["test"].data
    return (model(test.inputs).argmax(1) == test.labels).double().mean().item()


@pytest.mark.parametrize(
    ("settings", "stops"),
    [
        (NOISY, [0.42, 1, 2.85]),
        ((*NOISY, "train.accumulate=2", "train.precision=float16"), [0.25, 1.75]),
        ((*NOISY, *OVERFITS, "train.keep=best"), [0.42, 9.42]),
        (FROZEN, [1.42]),
        ((*FROZEN, "model.drifts=true"), [1.42]),
    ],
)
def test_a_run_that_is_stopped_in_mid_epoch_resumes_to_the_same_bytes(shop, settings, stops):
    for stop in stops:
        assert carry(shop.job(*settings), until=stop) == "interrupted"
        assert shop.job(*settings).folder.read_result().steps == int(stop)
    assert shop.train(*settings) == ["finished"]
    assert stored(shop, *settings) == unbroken(shop, *settings)
    assert not (shop.results / "set-aside").exists()


def test_more_epochs_carry_a_finished_run_on(shop):
    settings = (*NOISY, "schedule=cosine", "schedule.horizon=6 epochs")
    shop.train(*settings)
    longer = (*settings, "train.epochs=6")
    assert shop.job(*longer, "task.workers=1").folder == shop.job(*settings).folder
    shop.train(*longer)
    assert stored(shop, *longer) == unbroken(shop, *longer)
    assert not (shop.results / "set-aside").exists()


def test_a_sweep_says_why_a_schedule_that_follows_the_budget_starts_afresh(shop):
    def said(*overrides):
        cells = shop.grid("schedule=cosine", *overrides).runs
        return describe_restarts("toy", map(status, cells))

    shop.train("schedule=cosine")
    write_manifest(shop.results, "toy", shop.grid("schedule=cosine").members(), "")
    assert "since schedule.horizon follows the budget" in said("train.epochs=6")
    assert said() == said("train.epochs=6", "optimizer.lr=0.1") == ""


def test_the_score_is_the_test_metric_where_validation_was_best(shop):
    settings = (*OVERFITS, "train.keep=best")
    shop.train(*settings)
    rows = shop.rows(*settings)
    best = min(rows, key=lambda row: row["val_loss"])
    assert best["accuracy"] not in (rows[-1]["accuracy"], rows[0]["accuracy"])

    results = ablate.load_results(*shop.arguments(*settings))
    assert results.runs[["steps", "final"]].to_numpy().tolist() == [[12, best["accuracy"]]]
    assert list(shop.files(*settings)) == ["best.pt"]
    model = ablate.load_model(shop.study, *shop.arguments(*settings)[1:])
    assert accuracy(model, shop) == best["accuracy"] and not model.training


def test_patience_stops_a_run_and_more_patience_carries_it_on(shop):
    unbroken(shop, *OVERFITS)
    whole = shop.rows(*OVERFITS, f"results_dir={shop.folder / 'unbroken'}")
    losses = [row["val_loss"] for row in whole]
    for patience in (2, 4):
        stop = next(n for n in range(1, 13) if n - 1 - losses.index(min(losses[:n])) == patience)
        assert shop.train(*OVERFITS, f"train.patience={patience}") == ["finished"]
        assert shop.rows(*OVERFITS) == whole[:stop] and stop < 12
    earlier = shop.job(*OVERFITS, "train.patience=2")
    assert status(earlier).is_done and status(earlier).caveat == ""


def test_by_default_the_scored_weights_are_loaded_and_probed_and_the_run_can_go_on(shop, capsys):
    def load(*overrides):
        return ablate.load_model(shop.study, *shop.arguments(*OVERFITS, *overrides)[1:])

    shop.write(probes={"weight": {"_target_": "parts.mean_weight"}})
    shop.train(*OVERFITS, "train.epochs=11")
    shop.train(*OVERFITS)
    rows = shop.rows(*OVERFITS)
    assert not (shop.results / "set-aside").exists()
    best = min(rows, key=lambda row: row["val_loss"])
    assert accuracy(load(), shop) == best["accuracy"] != rows[-1]["accuracy"]
    measured = ablate.load_results(*shop.arguments(*OVERFITS)).measurements
    assert measured["value"].tolist() == [load()[-1].bias.mean().item()]
    assert keeps_best(shop.job(*OVERFITS)) and capsys.readouterr().err == ""

    assert accuracy(load("train.keep=last"), shop) == rows[-1]["accuracy"]
    assert "are from epoch 12, and its score from" in " ".join(capsys.readouterr().err.split())


def test_a_run_that_was_trained_without_select_is_reused_and_not_loaded_as_if_scored(shop):
    shop.write(probes={"weight": {"_target_": "parts.mean_weight"}})
    shop.train(*OVERFITS, "task.select=null")
    assert shop.train(*OVERFITS) == ["already done"] and not keeps_best(shop.job(*OVERFITS))
    with pytest.raises(InputError, match=r"from epoch 12, .* Add train\.keep=last"):
        ablate.load_model(shop.study, *shop.arguments(*OVERFITS)[1:])


def test_a_loaded_model_has_its_variants_edits(shop):
    shop.write(switches={"T": {"edits.tanh": {"remove": "*:Tanh"}}}, seeds=2)
    shop.train()
    load = partial(ablate.load_model, shop.study, *shop.arguments()[1:])
    state = torch.get_rng_state()
    edited = load(variant="Net-T", seed=1)
    assert torch.equal(torch.get_rng_state(), state)
    assert isinstance(load()[1], torch.nn.Tanh) and not isinstance(edited[1], torch.nn.Tanh)
    test = shop.grid().runs[-1].folder.read().rows[-1]
    shop.write()
    assert accuracy(edited, shop) == test["accuracy"]
    with pytest.raises(InputError, match=r"no variant Net-X\. Did you mean Net"):
        load(variant="Net-X")


def test_keeping_nothing_still_serves_probes_and_says_why_more_epochs_start_again(shop, caplog):
    shop.write(probes={"weight": {"_target_": "parts.mean_weight"}})
    shop.train("train.keep=none")
    assert shop.files() == {} and status(shop.job("train.keep=none")).is_done
    assert len(ablate.load_results(*shop.arguments()).measurements) == 1
    with pytest.raises(InputError, match="kept no weights"):
        ablate.load_model(shop.study, *shop.arguments()[1:])

    shop.train("train.epochs=5")
    assert "train.keep=none kept no checkpoint" in caplog.text
    assert stored(shop, "train.epochs=5") == unbroken(shop, "train.epochs=5")


def test_a_probe_that_is_added_later_measures_the_best_weights_and_trains_nothing(shop):
    settings = (*OVERFITS, "train.keep=best")
    shop.train(*settings)
    shop.write(probes={"weight": {"_target_": "parts.mean_weight"}})
    assert describe_unkept([status(shop.job(*settings))]) == ""
    shop.train(*settings)
    best = torch.load(shop.job(*settings).folder / "best.pt")["network"]["model.3.bias"]
    measured = ablate.load_results(*shop.arguments(*settings)).measurements
    assert measured["value"].tolist() == [best.mean().item()]
    assert not (shop.results / "set-aside").exists()
    assert describe_unkept([status(shop.job(*OVERFITS))]) == ""
    last = (*OVERFITS, "train.keep=last")
    assert "will start afresh" in describe_unkept([status(shop.job(*last))])
    shop.write()
    assert "had another train.keep" in describe_unkept([status(shop.job(*last))])


def test_weights_from_the_middle_of_a_later_epoch_are_not_probed_as_the_final_ones(shop):
    carry(shop.job("train.epochs=6"), until=4.42)
    shop.write(probes={"weight": {"_target_": "parts.mean_weight"}})
    assert shop.train() == ["already done"]
    assert "left out of weight" in status(shop.job()).caveat


def test_a_study_that_keeps_nothing_leaves_a_shared_run_its_checkpoint(shop):
    shop.train()
    shop.train("train.epochs=5", "train.keep=none")
    assert list(shop.files()) == ["checkpoint.pt"]


def test_frozen_weights_are_not_stored_and_are_checked_when_built_again(shop):
    shop.train(*FROZEN)
    assert shop.files(*FROZEN)["checkpoint.pt"] < 20_000
    arguments = shop.arguments(*FROZEN)[1:]
    model = ablate.load_model(shop.study, *arguments)
    assert accuracy(model, shop) == shop.rows(*FROZEN)[-1]["accuracy"]
    (shop.folder / "pretrained.txt").write_text("1")
    with pytest.raises(InputError, match=r"frozen weight model\.body\.table was not stored"):
        ablate.load_model(shop.study, *arguments)


def test_a_run_that_diverges_in_mid_epoch_has_ended(shop):
    settings = ("optimizer=sgd", "optimizer.lr=1e38", "train.clip_norm=null")
    assert shop.train(*settings) == ["finished"]
    assert status(shop.job(*settings)).state == "diverged" and shop.rows(*settings)[-1]["step"] == 1


@pytest.mark.slow
def test_a_report_names_the_selection_and_is_rebuilt_from_its_own_tables(shop):
    shop.write(switches={"W": {"model.width": 64}}, seeds=2)
    output = shop.sweep_here("train.epochs=12", "task.select=val_loss", "train.patience=3")
    assert "steps), accuracy" in output
    report = shop.results / "toy"
    assert "at the epoch with the best val" in (report / "tables" / "results.tex").read_text()
    again = ablate.make_report(f"source={report}", f"out={shop.folder / 'again'}")
    assert (again / "effects.csv").read_text() == (report / "effects.csv").read_text()


@pytest.mark.slow
def test_ablate_train_counts_epochs_as_a_study_does(shop):
    task = "{_target_:ablate.Supervised,metric:accuracy," + ",".join(
        f"{name}:{{_target_:parts.Blobs,split:{name}}}" for name in ("train", "test", "validation")
    )
    settings = ("optimizer=adam", "optimizer.lr=0.05", "train.epochs=4", "train.batch_size=8")
    own = ("~model", "+model={_target_:parts.mlp}", "~task", f"+task={task}}}")
    assert "after 4 epochs (28 steps)" in shop.run("train", *own, *settings, "schedule=cosine")
    assert status(shop.job("schedule=cosine")).is_done


@pytest.mark.slow
@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM])
def test_a_signal_in_mid_epoch_with_augmentation_and_two_loaders_changes_no_byte(
    shop, number, tmp_path_factory, monkeypatch
):
    monkeypatch.chdir(tmp_path_factory.mktemp("elsewhere"))  # Its readers log where they work.
    settings = (*NOISY, "task.train.size=400", "task.train.seconds=0.004", "task.output_size=3")
    loaders = (*settings, "task.workers=2", "train.checkpoint_seconds=0.05")
    folder, stops = shop.job(*settings).folder, [0]

    def saved():
        return (
            torch.load(folder / "checkpoint.pt")["step"]
            if (folder / "checkpoint.pt").exists()
            else 0
        )

    for least in (10, 60, 115):
        sweep = shop.start_sweep(*loaders)
        wait_until(lambda least=least: saved() >= least, sweep)
        family = psutil.Process(sweep.pid).children(recursive=True)
        for process in (sweep.pid, *(each.pid for each in family)):  # as Slurm does
            os.kill(process, number)
        assert "failed" not in finish(sweep, -number if number == signal.SIGKILL else 128 + number)
        wait_until(lambda family=family: all(is_gone(each.pid) for each in family))
        stops.append(saved())
    shop.sweep(*loaders)

    assert any(stop % 50 for stop in stops) and stops == sorted(set(stops)) and stops[-1] < 200
    assert len(set((shop.folder / "readers.log").read_text().split())) >= 8
    assert not (shop.results / "set-aside").exists()
    shop.train(*settings, f"results_dir={shop.folder / 'unbroken'}")
    assert stored(shop, *settings) == stored(
        shop, *settings, f"results_dir={shop.folder / 'unbroken'}"
    )


def test_a_study_in_python_shares_its_runs_with_the_study_file(shop):
    import parts

    base = shop.base | {"model": {"_target_": parts.mlp}}
    base["task"] = base["task"] | {"_target_": ablate.Supervised}
    shop.train()
    tables = ablate.Study("Net", base=base, seeds=1).tables(f"results_dir={shop.results}")
    assert tables.runs["final"].tolist() == [shop.rows()[-1]["accuracy"]]
