"""Scripts on real libraries, swept unchanged. Each curve must equal that of a run by hand."""

import json
import os
import shutil
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pandas as pd
import pytest
import yaml

import ablate
from tests.support.in_process import command, working_in

pytestmark = pytest.mark.slow

LIBRARIES = Path(__file__).with_name("libraries")
# The last two differ only in the switch, and the first two only in the seed.
RUNS = [("Net", 0), ("Net", 1), ("Net-S", 1)]
OFFLINE = {
    "HF_HUB_OFFLINE": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "WANDB_MODE": "disabled",
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "OMP_NUM_THREADS": "1",  # as a run has it, so that sums round alike
}


def needs(*libraries):
    """Skip without importing them, which takes seconds."""
    missing = [name for name in libraries if find_spec(name) is None]
    return pytest.mark.skipif(bool(missing), reason=f"needs {', '.join(missing)}")


class Project:
    """A user's folder. The results go elsewhere, so that any change in it is a fault."""

    def __init__(self, example, home):
        self.example, self.home, self.results = LIBRARIES / example, home, home / "results"
        self.folder = self.copy("project")
        self.study = self.folder / "study.yaml"
        self.arguments = (f"study={self.study}", f"results_dir={self.results}")

    def copy(self, name):
        clutter = shutil.ignore_patterns("__pycache__")
        return Path(shutil.copytree(self.example, self.home / name, ignore=clutter))

    def write_study(self, switch, **base):
        study = {"name": "Net", "base": base, "switches": {"S": switch}, "seeds": 2}
        self.study.write_text(yaml.safe_dump(study))

    def sweep(self, *overrides):
        before = self.contents()
        command("sweep", *self.arguments, *overrides)
        assert self.contents() == before

    def contents(self):
        return {path: path.is_file() and path.read_bytes() for path in self.folder.rglob("*")}

    def stored(self, metric, *overrides):
        curves = ablate.load_results(*self.arguments, *overrides).curves
        runs = curves[curves["metric"] == metric].groupby(["variant", "seed"], observed=True)
        return {run: dict(zip(of["step"], of["value"], strict=True)) for run, of in runs}

    def compare(self, metric, by_hand, points):
        """`by_hand(folder, is_on, seed)` runs the script there and returns its curve.

        Seed 0 is swept in a clean folder, and seed 1 in one that holds a run by hand.
        """
        self.sweep("only.seeds=[0]", "only.variants=[Net]")
        expected = {}
        for variant, seed in RUNS:
            folder = self.copy(f"{variant}-{seed}") if expected else self.folder
            expected[variant, seed] = by_hand(folder, variant == "Net-S", seed)
        self.sweep("only.seeds=[1]")
        assert [len(curve) for curve in expected.values()] == [points] * len(RUNS)
        assert len({str(curve) for curve in expected.values()}) == len(RUNS)
        assert self.stored(metric) == expected


@pytest.fixture
def project(tmp_path, monkeypatch):
    for name, value in OFFLINE.items():
        monkeypatch.setenv(name, value)
    with working_in(tmp_path):
        yield lambda example: Project(example, tmp_path)


def python(folder, *words):
    done = subprocess.run(
        [sys.executable, *words], cwd=folder, env=os.environ, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def lightning_by_hand(folder, is_on, seed):
    python(folder, "train.py", "--seed", str(seed), *["--norm"] * is_on)
    table = pd.read_csv(folder / "logs/mlp/version_0/metrics.csv", float_precision="round_trip")
    return table.set_index("step")["val_loss"].dropna().to_dict()


@needs("lightning")
def test_lightning_with_its_csv_logger(project):
    user = project("lightning_csv")
    user.write_study(
        {"args.norm": True},
        script="python train.py",
        args={"seed": "${seed}"},
        task={"metric": "val_loss"},
    )
    user.compare("val_loss", lightning_by_hand, points=3)


@needs("transformers", "accelerate")
def test_hugging_faces_trainer(project):
    args = {
        "output_dir": "bert",
        "num_train_epochs": 3,
        "learning_rate": 0.01,
        "eval_strategy": "epoch",
        "save_strategy": "epoch",
        "logging_steps": 2,
        "use_cpu": True,
        "report_to": "none",
    }

    def by_hand(folder, is_on, seed):
        given = args | {"seed": seed, "use_dropout": is_on}
        python(folder, "train.py", *(w for k, v in given.items() for w in (f"--{k}", str(v))))
        history = json.loads((folder / "bert/trainer_state.json").read_bytes())["log_history"]
        return {row["step"]: row["eval_loss"] for row in history if "eval_loss" in row}

    user = project("hugging_face")
    user.write_study(
        {"args.use_dropout": True},
        script="python train.py",
        args_style="values",
        args=args | {"seed": "${seed}", "use_dropout": False},
        task={"metric": "eval_loss"},
    )
    user.compare("eval_loss", by_hand, points=3)


@needs("tensorboard")
def test_a_hydra_app_that_logs_to_tensorboard(project):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    def by_hand(folder, is_on, seed):
        python(folder, "train.py", f"seed={seed}", f"model.norm={is_on}", "optimizer.lr=0.03")
        [events] = folder.glob("outputs/*/*/events.out.tfevents.*")
        scalars = EventAccumulator(str(events)).Reload().Scalars("val/loss")
        return {scalar.step: scalar.value for scalar in scalars}

    user = project("hydra_tensorboard")
    user.write_study(
        {"args.model.norm": True},
        script="python train.py",
        args_style="hydra",
        args={"seed": "${seed}", "optimizer.lr": 0.03},
        task={"metric": "val/loss"},
    )
    user.compare("val/loss", by_hand, points=3)


def test_a_script_that_logs_to_its_own_mlflow_database(project):
    from tests.support.tracking import client_for

    def curve_of(client, run):
        history = client.get_metric_history(run.info.run_id, "val_mse")
        return {point.step: point.value for point in history}

    def runs_of(client):
        return client.search_runs([each.experiment_id for each in client.search_experiments()])

    def by_hand(folder, is_on, seed):
        python(folder, "train.py", "--seed", str(seed), *["--bias"] * is_on)
        [run] = runs_of(client := client_for(folder))
        return curve_of(client, run)

    user = project("own_mlflow")
    user.write_study(
        {"args.bias": True},
        script="python train.py",
        args={"seed": "${seed}"},
        task={"metric": "val_mse"},
    )
    user.compare("val_mse", by_hand, points=4)

    assert len(runs_of(client_for(user.folder))) == 1
    every = runs_of(ours := client_for(user.results))
    runs = [
        r for r in every if not ours.get_experiment(r.info.experiment_id).name.endswith(".report")
    ]
    assert (len(runs), len(every)) == (len(RUNS), len(RUNS) + 1)
    mirrored = {(r.data.tags["variant"], int(r.data.params["seed"])): r for r in runs}
    assert {key: curve_of(ours, run) for key, run in mirrored.items()} == user.stored("val_mse")


@needs("sklearn")
def test_a_scikit_learn_function_that_returns_a_number(project):
    def by_hand(folder, is_on, seed):
        return {0: float(python(folder, "-c", f"import train; print(train.evaluate{is_on, seed})"))}

    user = project("scikit_learn")
    user.write_study(
        {"args.scale": True},
        function="train.evaluate",
        args={"seed": "${seed}"},
        task={"metric": "accuracy"},
    )
    user.compare("accuracy", by_hand, points=1)


@needs("tensorboard")
def test_the_study_that_init_writes_runs_as_it_is(project, capsys):
    user = project("hydra_tensorboard")
    command("init", "--from", str(user.folder / "train.py"), str(user.study))
    assert "???" not in "".join(capsys.readouterr())
    user.sweep("study.seeds=[5]")
    logged = python(user.copy("by_hand"), "train.py", "seed=5", "model.norm=true")
    stored = user.stored("val/loss", "study.seeds=[5]")
    assert list(stored) == [("train", 5), ("train +model.norm", 5)]
    lines = [f"step {n}: val loss {loss:.2f}" for n, loss in stored["train +model.norm", 5].items()]
    assert lines == [line.rpartition(" - ")[2] for line in logged.splitlines()]
