"""The names, keys, options and built-ins that the docs of release 454cf8e give are still taken."""

import inspect
import pkgutil
import re
from hashlib import sha256
from pathlib import Path

import pytest
import yaml

import ablate
from tests.release.pages import FROZEN, ROOT, write_examples
from tests.support.in_process import command

MLFLOW_TAGS = {"ablate.owner", "ablate.unstored"}
REMOVED_KEYS = {"COMPONENT._own_"}  # CHANGELOG.md says what to do in their place.

OF_ANY_STUDY = "study=script.yaml results_dir=here --config-dir conf --now 2027-01-31T09:30"
OF_SLURM = (
    "launcher=slurm launcher.partition=cpu launcher.account=lab launcher.minutes=10 "
    "launcher.memory_gb=1 launcher.cpus=2 launcher.gpus=1 launcher.cells_per_job=2 "
    "launcher.array_width=2 launcher.wait=false launcher.setup=[date] launcher.sbatch.qos=long"
)
OF_LOGS = "metric=top1 direction=max base=plain out=report"
USES = {
    "sweep": [
        f"{OF_ANY_STUDY} dry_run=true workers=1 fail_fast=true timeout=30m stale=keep "
        "only.tasks=[f1] only.variants=[Base] only.seeds=[0]",
        f"study=script.yaml dry_run=true {OF_SLURM} devices=auto runs_per_device=2",
    ],
    "status": [f"{OF_ANY_STUDY} only.tasks=[f1]"],
    "report": [
        f"{OF_ANY_STUDY} source=curves.csv",
        f"source=table.csv {OF_LOGS} columns.variant=a columns.task=b columns.seed=c "
        "columns.step=d",
        f"source={{variant}}.out {OF_LOGS} pattern=^(.+)%",
    ],
    "train": [
        "model=rnn task=copy optimizer=sgd schedule=linear train.steps=2 train.eval_every=2 "
        "timeout=30m stale=keep results_dir=here --config-dir conf"
    ],
    "inspect": [
        "run=rnn-copy example=1 out=page.html results_dir=here --config-dir conf",
        "study=adhoc model=rnn task=copy seed=0 results_dir=here",
    ],
}
# These need more than a file, so test_documented_programs.py uses them.
USED_BY_PAGES = {"report": {"experiment"}, "ui": {"port", "results_dir"}}
USED_BY_PAGES["init"] = {"--from", "--model", "--schema"}


def options_in(lines):
    return {word.partition("=")[0] for line in lines for word in line.split()}


def keys_in(value, place=""):
    """Yield the dotted key of everything in a study file, with `[]` for an item of a list."""
    yield place
    if isinstance(value, dict):
        for key, item in value.items():
            yield from keys_in(item, f"{place}.{key}")
    elif isinstance(value, list):
        for item in value:
            yield from keys_in(item, f"{place}[]")


@pytest.mark.parametrize("name", sorted(set(FROZEN["names"]) - MLFLOW_TAGS))
def test_a_name_can_be_imported(name):
    assert pkgutil.resolve_name(name) is not None


@pytest.mark.parametrize("study", FROZEN["run ids"])
def test_a_built_in_study_or_an_example_has_the_run_ids_that_it_had(study, folder):
    write_examples(folder)
    ids = ablate.load_results(f"study={study}").runs["run_id"]
    assert sha256(" ".join(sorted(ids)).encode()).hexdigest()[:12] == FROZEN["run ids"][study]


def test_every_built_in_config_remains():
    assert [name for name in FROZEN["groups"] if not (ROOT / f"conf/{name}.yaml").exists()] == []


@pytest.mark.parametrize(
    ("page", "name"),
    [
        ("docs/dnc.md", "ablate.DNC"),
        ("docs/lstm.md", "ablate.SwitchedLSTM"),
        ("docs/tasks.md", "ablate.tasks.babi.Babi"),
    ],
)
def test_a_built_in_takes_the_options_in_its_table(page, name):
    taken = inspect.signature(pkgutil.resolve_name(name)).parameters
    assert set(FROZEN["tables of options"][page]) <= taken.keys()


def test_the_studies_below_use_every_key(project):
    studies = [yaml.safe_load(path.read_text()) for path in project.glob("keys_of_*.yaml")]
    used = "\n".join(key for study in studies for key in keys_in(study))
    # Capitals stand for a name of the user's own.
    patterns = {key: re.sub("[A-Z]+", ".+", re.escape(key)) for key in FROZEN["keys"]}
    unused = {
        key for key, each in patterns.items() if not re.search(rf"\.{each}(\.|$)", used, re.M)
    }
    assert unused == REMOVED_KEYS


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["study", "data_set", "script"])
def test_a_dry_run_takes_every_key(kind, project, capsys):
    command("sweep", f"study=keys_of_a_{kind}.yaml", "dry_run=true", "workers=1")
    assert "0 done" in capsys.readouterr().out


def test_the_commands_below_use_every_option():
    for name, options in FROZEN["options"].items():
        assert set(options) - options_in(USES.get(name, [])) == USED_BY_PAGES.get(name, set())
    used = options_in([*USES["sweep"], *USES["report"]])
    for page in ("docs/gpus.md", "docs/logs.md", "docs/slurm.md"):
        for option in FROZEN["tables of options"][page]:
            assert any(option in each for each in used), option


@pytest.mark.slow
def test_the_commands_take_every_option(project):
    Path("conf").mkdir()
    Path("script.yaml").write_text("base: {script: python train.py, task.metric: f1}\nseeds: 1\n")
    Path("curves.csv").write_text("variant,task,seed,step,metric,value\nBase,f1,0,1,f1,0.5\n")
    Path("table.csv").write_text("a,b,c,d,top1\nplain,cola,0,1,50\nwide,cola,0,1,60\n")
    Path("plain.out").write_text("50%\n")
    Path("wide.out").write_text("60%\n")
    for name, lines in USES.items():
        for line in lines:
            command(name, *line.split())
    assert Path("page.html").exists() and Path("report/report.html").exists()
