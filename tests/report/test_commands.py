"""Every command that a report prints is run as a shell reads it, and does what the report says."""

import re
import shlex
import subprocess
from itertools import pairwise

import pandas as pd
import pytest

from tests.report.reading import Page, text
from tests.support.lab import STUDY

pytestmark = pytest.mark.slow

BASE = STUDY["base"] | {"train": {"steps": 20, "eval_every": 5, "batch_size": 8}}
SCRIPT = """import random, sys
options = dict(each.lstrip("-").split("=") for each in sys.argv[1:])
random.seed(str(options))
for epoch in range(1, int(options["epochs"]) + 1):
    print(f"epoch {epoch}: accuracy={0.5 + 0.05 * (-1) ** epoch + random.random() / 50}")
"""


def page_of(lab, folder="results"):
    return Page(lab.folder / folder / "toy" / "report.html")


def runs_of(lab, folder="results"):
    return pd.read_csv(lab.folder / folder / "toy" / "runs.csv")


def run(lab, command, *more):
    program, *arguments = shlex.split(command)
    if program == "ablate":
        return lab.run_here(*arguments, *more)
    return subprocess.run(command, shell=True, cwd=lab.folder, check=True)


def command_after(lab, words, folder="results"):
    """Return the command that follows the one statement that has these words."""
    for parent in page_of(lab, folder).root.iter():
        for said, after in pairwise(parent):
            if said.tag == "p" and words in text(said) and "copyable" in after.get("class", ""):
                return text(after.find("pre"))
    raise AssertionError(f"No command follows {words!r}.")


def test_the_commands_of_an_unfinished_study_with_a_failed_run(lab):
    folder = "my results"
    lab.misbehave(width_8="raise")
    lab.sweep_here(f"results_dir='{folder}'", "only.seeds=[0]", code=1)
    page = page_of(lab, folder)
    (card,) = (each for each in page.find("run") if "failed" in text(each.find("p")))
    log = (lab.folder / text(card.find("p[last()]/code"))).read_text()
    assert "the toy broke" in log and "the toy broke" in text(page.find("log", card)[0])
    assert "the toy broke" in run(lab, command_after(lab, "Failed: 1 run", folder))
    assert "3 runs are left to train" in text(page.root.find(".//header/aside"))

    lab.misbehave()
    assert "Training 3 " in run(lab, command_after(lab, "left to train", folder))
    for command in page.commands:
        run(lab, command, *["only.seeds=[0]"] * (command == "ablate sweep study=toy.yaml"))
    assert runs_of(lab, folder)["outcome"].tolist() == ["finished"] * 4


def test_lost_runs_lead_to_a_log(lab):
    lab.write(base=BASE, seeds=3)
    lab.misbehave(width_8="nan")
    lab.sweep_here()
    assert "nan" in run(lab, command_after(lab, "Fewer lost runs."))


def test_a_stale_run_is_counted_and_trained_again(lab):
    lab.sweep_here("only.seeds=[0]")
    lab.edit("Dropout(0.2)", "Dropout(0.3)")
    lab.run_here("report", "study=toy.yaml")
    assert "Training 4 " in run(lab, command_after(lab, "4 runs are left to train"))


def test_a_larger_budget_is_twice_the_last(lab):
    lab.write(base=BASE | {"task.threshold": 1e-9}, seeds=4)
    lab.sweep_here("train.steps=15")
    run(lab, command_after(lab, "A larger budget."))
    assert set(runs_of(lab)["steps"]) == {30}


@pytest.mark.parametrize(
    ("seeds", "expected"),
    [(2, [0, 1, 2, 3]), ([5, 7], [5, 6, 7, 8])],
)
def test_more_seeds_keep_those_that_there_are(lab, seeds, expected):
    lab.write(base=BASE)
    lab.sweep_here(f"study.seeds={seeds}".replace(" ", ""))
    assert "8 runs, 4 done" in run(lab, command_after(lab, "ore seeds."))
    assert sorted(set(runs_of(lab)["seed"])) == expected


@pytest.mark.parametrize(
    "seeds", [3, {"max": 3}, {"max": 5, "hours": 1e-9}, {"max": 5, "compare": "B"}, "screen"]
)
def test_more_seeds_are_planned_under_every_rule(lab, seeds):
    switches = {"W": {"model.width": 5}, "B": {"model.bias": True}}
    lab.write(base=BASE, switches=switches, design="add_one", seeds=seeds)
    lab.sweep_here()
    before, steps = runs_of(lab), page_of(lab).list_under("Next steps")
    assert steps and all("ore seeds" in text(step) for step in steps)
    for step in steps:
        # A sweep is held to one more seed. Its report shows all that the command plans.
        command, last = text(step.find(".//pre")), before.query("variant == 'Toy-B'")["seed"].max()
        run(lab, command, "only.variants=[Toy-B]", f"only.seeds=[{last + 1}]")
        assert len(runs_of(lab)) > len(before)


def test_the_commands_of_the_alerts_on_a_scripts_scores(lab):
    (lab.folder / "train.py").write_text(SCRIPT)
    base = {"script": "python train.py", "task": {"metric": "accuracy"}}
    base["args"] = {"seed": "${seed}", "epochs": 12}
    lab.write(base=base, switches={"long": {"args.epochs": 14}}, seeds=3)
    lab.sweep_here()
    commands = {words: command_after(lab, words) for words in ("mostly jitter", "different points")}
    for words, command in commands.items():
        assert words not in " ".join(run(lab, command).split())


def test_the_commands_on_trials_that_are_unfinished_or_stale(lab):
    lab.write(
        base=BASE, tune={"optimizer.lr": [0.01, 0.02], "by": "train_loss", "seeds": 1}, seeds=1
    )
    lab.sweep_here("only.variants=[Toy]")
    assert "Toy-W" in run(lab, command_after(lab, "Tuning has not finished"))
    lab.edit("Dropout(0.2)", "Dropout(0.3)")
    lab.run_here("report", "study=toy.yaml")
    printed = run(lab, command_after(lab, "of the trials"))
    assert not re.search("stale|has changed", printed[printed.index("Answer") :], re.IGNORECASE)


def test_a_run_of_changed_code_is_checked_out(lab):
    (lab.folder / "train.py").write_text(SCRIPT)
    git = "git init -q && git add train.py && git -c user.name=a -c user.email=a@b.c commit -qm a"
    subprocess.run(git, shell=True, cwd=lab.folder, check=True)
    (lab.folder / "train.py").write_text(SCRIPT.replace("0.5 +", "0.6 +"))
    subprocess.run(
        "git diff > a.patch && git checkout -q .", shell=True, cwd=lab.folder, check=True
    )
    base = {"script": "python train.py", "args": {"epochs": 2}, "task": {"metric": "accuracy"}}
    lab.write(base=base, switches={"A": {"changes.a": "a.patch"}}, seeds=1)
    lab.sweep_here()
    for command in (each for each in page_of(lab).commands if each.startswith("git")):
        run(lab, command)
    assert any("0.6 +" in path.read_text() for path in lab.folder.glob("*/train.py"))
