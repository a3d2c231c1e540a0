"""The programs, study files and commands that the docs of release 454cf8e show still run.

Its tutorials and five of its examples run in tests/examples, with today's. What the pages leave
to their reader, such as `net.py`, is in `project/`.
"""

import json
import re
import runpy
import shutil
import tarfile
from importlib.util import find_spec
from itertools import product
from pathlib import Path

import pandas as pd
import pytest
import torch
import yaml

import ablate
from tests.release.pages import FROZEN, ROOT, Page, write_examples
from tests.support.in_process import command
from tests.support.tracking import client_for

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("project")]

SHORT = ("train.steps=2", "train.eval_every=2")
ONE_RUN = ("only.seeds=[0]", "workers=1")
NOT_RUN = {
    "README.md": {
        "pip install": "tests/test_install.py installs ablate, and test_extras.py has the extras.",
        "make test": "It is this suite.",
    },
    "docs/architecture.md": {
        "": "Its recipes edit that release's source. tests/test_recipes.py follows today's.",
    },
    "docs/gpus.md": {"device=cuda:1": "It needs two GPUs."},
    "docs/mlflow.md": {"export MLFLOW": "It needs a server. tests/runs/mlflow starts one."},
    "docs/performance.md": {"bench": "Benchmarks are for contributors, and take minutes."},
    "docs/slurm.md": {"submitit_slurm": "It needs Slurm. tests/launch/test_slurm.py starts one."},
    "docs/statistics.md": {"bench": "Benchmarks are for contributors, and take minutes."},
}


def reading(name):
    return Page(name, NOT_RUN.get(name, ()))


def trained():
    """Return the ids of the runs that have a score, each without its hash."""
    curves = Path("results").glob("runs/*/metrics.jsonl")
    return sorted(path.parent.name.rpartition("-")[0] for path in curves if path.read_text())


def runs_of(report):
    return pd.read_csv(f"{report}/runs.csv").query("outcome not in ('missing', 'failed')")


def effects_of(report):
    return pd.read_csv(f"{report}/effects.csv", index_col="effect")


def states_of(study):
    """Compose a study, given as text, and return how many of its runs are in each state."""
    Path("composed.yaml").write_text(study)
    return ablate.show_status("study=composed.yaml")


def test_every_page_is_followed():
    here = re.findall(r'reading\("(.+?)"\)', Path(__file__).read_text("utf-8"))
    tutorials = [name for name in FROZEN["pages"] if name.startswith("docs/tutorials/")]
    assert {*here, *tutorials, *NOT_RUN} == FROZEN["pages"].keys()


def test_the_readme():
    write_examples(Path("examples"))
    with reading("README.md") as page:
        page.run("init --from")
        assert "norm" in yaml.safe_load(Path("train_study.yaml").read_text())["switches"]
        assert states_of(page.take("name: CNN")) == {"waiting": 28}
        page.run("digits.yaml", *ONE_RUN, "only.variants=[CNN +norm +dropout]")
        assert runs_of("results/digits")["final"].item() > 0.8
        page.compose("STUDY=tour")


def test_the_list_of_examples(monkeypatch, project):
    write_examples(project / "examples")
    with reading("examples/README.md") as page:
        for study in sorted(project.glob("examples/*/*.yaml")):
            monkeypatch.chdir(study.parent)
            page.compose(f"study={study.name}")


@pytest.mark.parametrize("example", ["departures", "franke", "usage_on_reads"])
def test_the_long_examples_build_every_variant(example, capsys):
    write_examples(Path("examples"))
    data = [f"task.path={write_babi(Path('babi.tar.gz'))}"] * (example == "franke")
    small = ("backend=reference", "train.batch_size=2", *SHORT, *ONE_RUN)
    command("sweep", f"study=examples/{example}/{example}.yaml", *data, *small, "dry_run=true")
    assert "0 done" in capsys.readouterr().out


def test_the_dnc():
    with reading("docs/dnc.md") as page:
        page.run("model=dnc_msd", *SHORT)
        page.run("content_only", *SHORT, "backend=reference")
        assert trained() == ["dnc_msd-repeat_copy-s0", "dnc_ob-copy-s0"]
        page.execute("model = DNC(")
        assert page.names["trace"]["write_weights"].shape == (4, 20, 32)
        page.execute("state = None")
        assert not page.names["state"].memory.requires_grad
        page.execute("class ForgetfulDNC")
        forgetful = page.names["ForgetfulDNC"](9, 9, backend="reference")
        assert forgetful.trace(page.names["inputs"])[1]["keep"].shape[:2] == (4, 20)


def test_the_lstm():
    with reading("docs/lstm.md") as page:
        page.run("ablate train", *SHORT, "backend=reference")
        assert len(trained()) == 1
        page.compose("STUDY=lstm_parts")
        page.compose("study.tune=null")
        page.execute("SwitchedLSTM(")
        assert page.names["logits"][1, 6].any() and not page.names["logits"][1, 7:].any()


def test_long_lags():
    with reading("docs/long-lag.md") as page:
        page.compose("STUDY=long_lag")


def test_scan():
    with reading("docs/scan.md") as page:
        page.execute("class Leaky")
        assert torch.equal(page.names["outputs"][:, -1], page.names["last"])
        cell, inputs = page.names["Leaky"](8, 4), page.names["inputs"]
        lengths = torch.full((16,), 3)
        outputs, _ = ablate.scan(cell, inputs, torch.zeros(16, 4), lengths=lengths, backend="auto")
        assert outputs[:, 2].any() and not outputs[:, 3:].any()


def write_babi(path):
    """Write an archive with two tasks of ten one-line stories, and return its absolute path."""
    story = "1 Mary went to the garden.\n2 Where is Mary?\tgarden\t1\n"
    path.parent.mkdir(parents=True, exist_ok=True)
    (file := path.with_name("stories.txt")).write_text(story * 10)
    with tarfile.open(path, "w:gz") as archive:
        for subset, task, split in product(("en", "en-10k"), (1, 2), ("train", "test")):
            archive.add(file, f"{subset}/qa{task}_where_{split}.txt")
    return path.resolve()


def test_tasks(tmp_path, capsys):
    write_babi(tmp_path / "data/babi.tar.gz")
    with reading("docs/tasks.md") as page:
        page.run("task=repeat_copy", *SHORT)
        # Neither bash nor that release took the `~` in this command, so the reader spells it out.
        command(*(each.replace("~", str(tmp_path)) for each in page.arguments("~/data")), *SHORT)
        assert trained() == ["dnc_md-babi-s0", "dnc_sd-repeat_copy-s0"]
        page.run("task=babi", "--cfg", "job")  # Training would download the data.
        assert "_target_: ablate.tasks.babi.Babi" in capsys.readouterr().out
        page.compose("study=babi")


DIGITS = """\
base:
  model: {_target_: net.ResNet}
  task:
    _target_: ablate.Supervised
    train: {_target_: data.digits, split: train}
    test: {_target_: data.digits, split: test}
  train: {epochs: 1}
"""


def test_edits():
    with reading("docs/edits.md") as page:
        switches = page.take("switches:")
        variants = yaml.safe_dump({"variants": {"Groups": yaml.safe_load(page.take("GroupNorm"))}})
        Path("edits.yaml").write_text(f"{DIGITS}{switches}{variants}design: add_one\nseeds: 1\n")
        command("sweep", "study=edits.yaml", "workers=1")
        runs = runs_of("results/edits")
        assert len(runs) == runs["final"].nunique() == 6

        page.run("init --model")
        drafted = Path("resnet_study.yaml").read_text()
        Path("resnet_study.yaml").unlink()
        ablate.init_study(".", model="net.ResNet", options={"depth": 20})
        assert "depth: 20" in drafted and Path("resnet_study.yaml").read_text() == drafted


@pytest.mark.skipif(not find_spec("torchmetrics"), reason="needs torchmetrics")
def test_data_sets():
    with reading("docs/supervised.md") as page:
        study = yaml.safe_load(page.take("name: Net"))
        study["base"]["task"] |= yaml.safe_load(page.take("top3"))
        Path("study.yaml").write_text(yaml.safe_dump(study, sort_keys=False))
        command("sweep", "study=study.yaml", *ONE_RUN, "only.variants=[Net-F]")
        metrics = pd.read_csv("results/study/curves.csv")["metric"]
        assert {"accuracy", "top3", "kappa", "margin"} <= set(metrics)
        page.names["ablate"] = ablate
        page.execute("load_model")
        assert not any(each.requires_grad for each in page.names["model"].layer1.parameters())
        page.run("init --model")
        assert Path("resnet_study.yaml").exists()


def test_gpus():
    with reading("docs/gpus.md") as page:
        page.save("def largest_output", "probe.py", before="from ablate import Measurement\n")
        probes = "probes: {size: {_target_: probe.largest_output}}\n"
        Path("my_study.yaml").write_text(DIGITS + probes)
        page.compose("devices=auto")
        page.compose("runs_per_device")
        command("sweep", "study=my_study.yaml", *ONE_RUN)
        assert pd.read_csv("results/my_study/measurements.csv")["name"].item() == "largest"


def test_inspection():
    with reading("docs/inspection.md") as page:
        page.save("class Gated", "gated.py")
        study = "name: DNC\nbaselines: {Gated: {model: {_target_: gated.Gated}}}\n"
        variants = "variants: {D: {model: dnc_d}, SD: {model: dnc_sd}}\ntasks: [repeat_copy]\n"
        page.save("link_entropy", "mine.yaml", before=study + variants)
        command("sweep", "study=mine.yaml", *SHORT, *ONE_RUN)
        assert set(pd.read_csv("results/mine/measurements.csv")["probe"]) == {"link_entropy"}
        command("inspect", "study=mine.yaml", *SHORT, "model=Gated", "seed=0", "out=gated.html")
        assert "What each step lets through." in Path("gated.html").read_text("utf-8")

        page.run("run=[")
        [beside] = Path().glob("results/runs/dnc_d-*/beside-dnc_sd-*.html")
        page.execute("load_run", "<run id>", beside.parent.name)
        assert page.names["trace"]["read_weights"].ndim == 4

        one = ("only.variants=[DNC-M]", "only.tasks=[key_value_two_way]", *ONE_RUN)
        command("sweep", "study=quick", *SHORT, *one)
        page.run("study=quick", *SHORT)
        assert len(list(Path().glob("results/runs/dnc_m-*/inspect.html"))) == 1


def write_log(path, text):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(text)


def test_logs(project):
    client = client_for(project)
    experiment = client.create_experiment("NAME")
    for (gain, name), seed in product(enumerate(["plain", "bn", "drop", "full"]), range(2)):
        score = 0.5 + gain / 10 + seed / 100
        table = f"epoch,val_loss,test_acc,f1\n1,{1 - score},{score},{score}\n"
        write_log(f"logs/{name}/seed{seed}/metrics.csv", table)
        history = {"log_history": [{"step": 1, "eval_accuracy": score}]}
        write_log(f"runs/cola/{name}_{seed}/trainer_state.json", json.dumps(history))
        write_log(f"slurm/{name}-{seed}.out", f"Acc@1 {score} Acc@5 1.0\n")
        run = client.create_run(experiment).info.run_id
        client.log_param(run, "arch", name)
        client.log_metric(run, "val_loss", 1 - score)
        client.set_terminated(run)

    def reported(part):
        page.run(part, "out=report")
        return effects_of("report")["difference"].to_dict()

    with reading("docs/logs.md") as page:
        assert reported("metrics.csv")["plain vs full"] == pytest.approx(0.3)
        assert reported("eval_accuracy")["plain vs full"] == pytest.approx(-0.3)
        assert reported("source=mlflow")["plain vs full"] == pytest.approx(0.3)
        assert reported("Acc@1")["plain vs full"] == pytest.approx(-0.3)
        page.save("experiment,seed", "scores.csv")
        assert reported("scores.csv") == pytest.approx({"no_dropout vs full": -1.2})
        page.save("name: Net", "names.yaml")
        assert reported("names.yaml")["dropout"] == pytest.approx(-0.2)
        page.save("also:", "scored.yaml", before=Path("names.yaml").read_text())
        results = ablate.load_results("study=scored.yaml", "source=logs/{variant}/seed{seed}")
        assert set(results.curves["metric"]) == {"test_acc", "val_loss", "f1"}


def test_mlflow(capsys):
    with reading("docs/mlflow.md") as page:
        for serving in ("make ui", "port=5001", "results_dir=NEW"):
            page.run(serving, code=2)  # It has read its options, and has nothing to serve.
            assert "holds no runs" in capsys.readouterr().err
        page.run("sweep", *SHORT, *ONE_RUN, "only.variants=[DNC]", "only.tasks=[repeat_copy]")
        page.run("source=mlflow", *SHORT, "out=again")
        pd.testing.assert_frame_equal(runs_of("again"), runs_of("results/quick"))


def test_the_report():
    names = ["DNC", *(f"DNC-{on}" for on in ("M", "S", "D", "MS", "MD", "SD", "MSD"))]
    rows = [
        (name, "repeat_copy", seed, step, "bit_error", float(step < 600 - 300 * ("D" in name[3:])))
        for name, seed, step in product(names, range(3), range(100, 1001, 100))
    ]
    table = pd.DataFrame(rows, columns=["variant", "task", "seed", "step", "metric", "value"])
    table.to_csv("curves.csv", index=False)
    switches = {"M": "masking", "S": "sharpness", "D": "deallocation"}
    study = {
        "name": "DNC",
        "base": {"task": "repeat_copy", "train.steps": 1000},
        "switches": {letter: {f"model.{option}": True} for letter, option in switches.items()},
        "seeds": 3,
    }
    with reading("docs/report.md") as page:
        sections = [page.take(key) for key in ("labels:", "claims:", "published:")]
        Path("my_study.yaml").write_text(yaml.safe_dump(study, sort_keys=False) + "".join(sections))
        page.run("source=curves.csv")
        report = Path("results/my_study/report.md").read_text("utf-8")
        for words in ("Full model", "D speeds up repeated copy", "7540"):
            assert words in report

        one = ("only.variants=[DNC]", "only.tasks=[repeat_copy]", *ONE_RUN)
        command("sweep", "study=paper", *SHORT, *one, "study.probes=null", "study.claims=null")
        for machine in ("laptop", "cluster"):
            shutil.copytree("results/paper", f"{machine}/paper")
        page.run("out=merged")
        page.run("source=mlflow", *SHORT, "out=again")
        assert len(runs_of("merged")) == len(runs_of("again")) == 1


def test_the_reference():
    with reading("docs/reference.md") as page:
        page.run("init --schema")
        assert "switches" in json.loads(Path("study.schema.json").read_bytes())["properties"]


def test_scripts(capsys):
    def scores(study, *overrides):
        results = ablate.load_results(f"study={study}", *overrides)
        return results.runs["final"].dropna().round(2).tolist()

    with reading("docs/scripts.md") as page:
        page.run("init --from")
        page.run("dry_run=true")
        assert "python train.py --seed=0 --norm" in capsys.readouterr().out
        page.run("study=train_study.yaml", "study.seeds=1")
        assert len(runs_of("results/train_study")) == 2

        page.save("name: Net", "net.yaml")
        command("sweep", "study=net.yaml", "study.seeds=1")
        assert scores("net.yaml") == [0.5, 0.7, 0.5, 0.7]
        read = zip(page.take("read:").splitlines(), ("f1", "top1"), (0.5, 50), strict=True)
        for line, metric, score in read:
            base = f"base:\n  script: python train.py\n  task.metric: {metric}\n  {line}\n"
            Path("read.yaml").write_text(f"{base}  task.direction: max\nseeds: 1\n")
            command("sweep", "study=read.yaml")
            assert scores("read.yaml") == pytest.approx([score], rel=0.01)

        page.save("function: train.main", "function.yaml")
        command("sweep", "study=function.yaml", "study.seeds=1")
        assert scores("function.yaml") == [0.67]

        Path("forest.py").write_text(page.take("ablate.Study").replace("seeds=7", "seeds=1"))
        tables = runpy.run_path("forest.py", run_name="__main__")["tables"]
        assert (tables.runs["final"] > 0.7).sum() == 4 and "B" in set(tables.effects["effect"])
        assert len(tables.summary) == len(tables.curves) == 4 and tables.report.is_dir()


def test_seeds_and_tuning():
    with reading("docs/seeds-and-tuning.md") as page:
        page.save("tune:", "tuned.yaml")
        command("sweep", "study=tuned.yaml", "study.tune.seeds=1")
        assert set(effects_of("results/tuned")["verdict"][["norm", "dropout"]]) == {"helps"}
        assert len(runs_of("results/tuned")) == 4 * 3


def test_settings():
    with reading("docs/settings.md") as page:
        page.save("attention:", "net.yaml", after="tasks: [copy]\n")
        changes = ("model.attention={bias:false}", "model.act={_target_:torch.nn.GELU}")
        command("sweep", "study=net.yaml", *changes, *SHORT, *ONE_RUN)
        model = ablate.load_model("net.yaml", *changes, *SHORT)
        assert model.attention == {"heads": 4, "bias": False} and type(model[2]) is torch.nn.GELU


def test_slurm():
    with reading("docs/slurm.md") as page:
        page.compose("launcher=slurm")
        page.run("ablate status")
        name, *arguments = page.arguments("joblib")
        command(name, *(each.replace("10", "1") for each in arguments), *SHORT)
        assert trained() == ["dnc-repeat_copy-s0"]


def test_statistics(capsys):
    Path("results").mkdir()
    Path("results/published").symlink_to(ROOT / "results/published")
    with reading("docs/statistics.md") as page:
        page.execute("judge_claims")
        printed = capsys.readouterr().out
        assert "repeat_copy" in printed and "supported" in printed.splitlines()[-1]


def test_studies(capsys):
    with reading("docs/studies.md") as page:
        page.compose("study=quick")
        page.save("name: Net", "my_study.yaml")
        page.run("study.seeds=20", *SHORT, "only.seeds=[19]", "only.variants=[Net width=64]")
        assert len(runs_of("results/my_study")) == 2
        heading, *factors = page.take("cells: [16").splitlines()
        for factor, levels in zip(factors, (3, 2, 2), strict=True):
            assert states_of(f"tasks: [copy]\n{heading}\n{factor}\n") == {"waiting": 10 * levels}

        page.run("--cfg job")
        assert "hidden_size: 32" in capsys.readouterr().out
        page.run("model=dnc_msd", *SHORT)
        name, *arguments = page.arguments("train -m")
        command(name, *(each.replace("5", "1") for each in arguments), *SHORT)
        page.run("study=adhoc")
        assert set(runs_of("results/adhoc")["variant"]) == {"DNC", "DNC-M", "DNC-MSD"}

        small = ", ".join(map(repr, ("study=smoke", "study.seeds=1", *SHORT, "workers=1")))
        page.execute("run_sweep", '"study=smoke"', small)
        assert set(page.names["results"].runs["outcome"]) == {"unsolved"}
