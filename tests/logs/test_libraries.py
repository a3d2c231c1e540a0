"""Logs that the real libraries wrote."""

import math
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from ablate import InputError, load_results
from ablate.logs import read_run
from ablate.logs.curves import Wanted
from tests.logs.reading import read, read_printed
from tests.support.tracking import MlflowClient, client_for, start_database

pytestmark = pytest.mark.slow
EXPERIMENT = "it's mine %"
ARGUMENTS = ("source=mlflow", f"experiment={EXPERIMENT}", "metric=val_loss")


@pytest.fixture(autouse=True)
def workplace(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("MLFLOW_TRACKING_URI", raising=False)
    for name in ("HF_HUB_OFFLINE", "HF_HUB_DISABLE_TELEMETRY", "DO_NOT_TRACK"):
        monkeypatch.setenv(name, "1")


def files():
    return {path: path.is_file() and path.read_bytes() for path in Path.cwd().rglob("*")}


def fill(uri):
    client = MlflowClient(uri)
    experiment = client.create_experiment("first")

    def add(arch, seed, values, status="FINISHED"):
        run = client.create_run(experiment, run_name=f"{arch}_{seed}").info.run_id
        client.log_param(run, "arch", arch)
        client.log_param(run, "seed", seed)
        for step, value in enumerate(values):
            client.log_metric(run, "val_loss", value, step=step)
        client.set_terminated(run, status)
        return run

    add("base", 0, [3, 2])
    add("base", 1, [9], "FAILED")
    add("base", 1, [3, 1])
    add("wide", 0, [3, math.inf])
    add("wide", 1, [3], "KILLED")
    client.delete_run(add("gone", 0, [1, 1]))
    client.set_terminated(client.create_run(experiment, run_name="parent").info.run_id)
    return client, experiment


def check(results):
    runs = results.runs
    assert runs["variant"].tolist() == ["base", "base", "wide", "wide"]
    assert runs["outcome"].tolist() == ["unsolved", "unsolved", "diverged", "missing"]
    assert runs["final"].tolist()[:2] == [2, 1] and "crashed" in runs["error"][3]
    remarks = " ".join(results.plan.remarks)
    assert "another try" in remarks and "parent" in remarks


def test_an_experiment_in_an_older_database_is_read_and_left_alone():
    start_database(Path("mlflow.db"))
    client, experiment = fill("sqlite:///mlflow.db")
    client.rename_experiment(experiment, EXPERIMENT)
    with closing(sqlite3.connect("mlflow.db")) as database, database:
        database.execute("UPDATE alembic_version SET version_num = '4465047574b1'")
    before = files()
    check(load_results(*ARGUMENTS, "columns.variant=params.arch", "columns.seed=params.seed"))
    for arguments, message in [
        (ARGUMENTS, "columns.variant=. Choose from: params.arch, params.seed, run_name"),
        (ARGUMENTS[:2], "These logs have: val_loss"),
        ((*ARGUMENTS, "columns.variant=params.ark"), "Did you mean params.arch"),
        (("source=mlflow", "metric=val_loss"), "experiment=. Choose from: Default, it's"),
        ((*ARGUMENTS, "experiment=Defalt"), "Did you mean Default"),
    ]:
        with pytest.raises(InputError, match=message):
            load_results(*arguments)
    assert files() == before


def test_an_experiment_in_a_folder_is_read_and_left_alone(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("MLFLOW_ALLOW_FILE_STORE", "true")
        _, experiment = fill(Path("mlruns").resolve().as_uri())
    description = Path("mlruns", experiment, "meta.yaml")
    description.write_text(description.read_text().replace("name: first", f"name: {EXPERIMENT}"))
    shutil.rmtree("mlruns/.trash")
    before = files()
    check(load_results(*ARGUMENTS, "columns.variant=arch"))
    assert files() == before


@pytest.mark.parametrize("uri", ["sqlite:///absent.db", "absent"])
def test_a_store_that_is_not_there_is_not_created(monkeypatch, uri):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", uri)
    with pytest.raises(InputError, match="there is no such"):
        load_results(*ARGUMENTS)
    assert not files()


def test_a_scripts_own_database(tmp_path):
    start_database(path := tmp_path / "odd: 50%?#@" / "mlflow.db")
    client = client_for(path.parent)
    run = client.create_run("0").info.run_id
    for step, value in enumerate([0.5, math.nan, 0.25]):
        client.log_metric(run, "loss", value, step=10 * step)
        client.log_metric(run, "no step", 5 - step)
    steps, values = read_run(files(), Wanted("loss"), tmp_path).metrics["loss"]
    assert steps.tolist() == [0, 10, 20] and values == pytest.approx(
        [0.5, math.nan, 0.25], nan_ok=True
    )
    log = read_run(files(), Wanted("no_step", take=["curve"]), tmp_path)
    assert log.metrics["no_step"].values.tolist() == [5, 4, 3]


def test_lightning_with_both_loggers_and_a_closing_validation(tmp_path, capsys):
    lightning = pytest.importorskip("lightning")
    pytest.importorskip("tensorboard")
    import torch
    from lightning.pytorch.loggers import CSVLogger, TensorBoardLogger

    logged = []

    class Net(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.weight = torch.nn.Parameter(torch.ones(()))

        def training_step(self, batch):
            self.log("train_loss", self.weight**2)
            return self.weight**2

        def validation_step(self, batch):
            logged.append(self.weight.item())
            self.log("val_loss", self.weight, batch_size=1)

        def test_step(self, batch):
            self.log("test_acc", 0.25, batch_size=1)

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 0.1)

    loggers = [CSVLogger("csv"), TensorBoardLogger("tb")]
    worst = lightning.pytorch.callbacks.ModelCheckpoint(monitor="val_loss", mode="max")
    trainer = lightning.Trainer(
        max_epochs=3,
        logger=loggers,
        callbacks=worst,
        log_every_n_steps=1,
        num_sanity_val_steps=0,
        accelerator="cpu",
    )
    one = torch.utils.data.DataLoader([0])
    trainer.fit(Net(), torch.utils.data.DataLoader([0, 1]), one)
    trainer.validate(dataloaders=one, ckpt_path="best")
    trainer.test(dataloaders=one, ckpt_path="best")
    printed = capsys.readouterr().out
    assert logged.pop() == logged[0]
    for folder, writer in ((".", "Lightning's CSV"), ("tb", "TensorBoard events")):
        log = read(tmp_path / folder, "val_loss", printed=printed)
        steps, values = log.metrics["val_loss"]
        assert (steps.tolist(), values.tolist()) == ([1, 3, 5], logged)
        assert log.origin.endswith(writer) and "after training" in log.notices[0]
    assert read_printed(printed, "test_acc").metrics["test_acc"].values.tolist() == [0.25]


@pytest.mark.parametrize("keeps_best_only", [False, True])
def test_hugging_faces_trainer(tmp_path, capsys, keeps_best_only):
    transformers = pytest.importorskip("transformers")
    pytest.importorskip("accelerate")
    import torch

    class Net(torch.nn.Linear):
        def forward(self, x, labels):
            return {"loss": ((super().forward(x) - labels) ** 2).mean()}

    data = [{"x": torch.ones(1), "labels": torch.ones(1)}] * 4
    arguments = transformers.TrainingArguments(
        "out",
        num_train_epochs=3,
        per_device_train_batch_size=2,
        learning_rate=0.1,
        logging_steps=1,
        eval_strategy="epoch",
        save_strategy="epoch",
        report_to=["tensorboard"],
        use_cpu=True,
        load_best_model_at_end=True,
        metric_for_best_model="loss",
        save_total_limit=1 if keeps_best_only else None,
    )
    torch.manual_seed(0)
    trainer = transformers.Trainer(Net(1, 1), arguments, train_dataset=data, eval_dataset=data)
    trainer.train()
    logged = [row["eval_loss"] for row in trainer.state.log_history if "eval_loss" in row]
    closing = trainer.evaluate()
    trainer.log_metrics("eval", closing)
    trainer.save_metrics("eval", closing)
    assert closing["eval_loss"] == min(logged) < logged[-1]

    printed = capsys.readouterr().out
    log = read(tmp_path, "eval_loss", printed=printed)
    steps, values = log.metrics["eval_loss"]
    assert steps.tolist() == [2, 4, 6] and values == pytest.approx(logged, rel=1e-6)
    assert ("checkpoint-6/trainer_state.json" in log.origin) != keeps_best_only
    steps, values = read_printed(printed, "eval_loss").metrics["eval_loss"]
    assert steps.tolist() == [1, 2, 3] and values == pytest.approx(logged, rel=1e-3)
