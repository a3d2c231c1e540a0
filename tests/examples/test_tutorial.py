"""The tutorials, followed to the letter in a shell. The longest have fewer seeds or ideas."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

from tests.release.pages import FROZEN, ROOT, tutorial
from tests.support.history import ENVIRONMENT


def as_script(blocks):
    """Shell blocks run as they are. Code blocks are saved under the name on their first line."""
    yield "set -eu"
    for language, block in blocks:
        if language == "sh":
            yield block
        elif language != "inline":
            name, is_continued = re.match(r"# ([\w.]+)(, continued)?\n", block).groups()
            yield f"cat {'>>' if is_continued else '>'} {name} <<'END'\n{block}END"


def follow(blocks, folder):
    """Return all that the tutorial's commands print."""
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    shell = subprocess.run(
        ["bash", "-c", "\n".join(as_script(blocks))],
        cwd=folder,
        env=os.environ | {"PATH": path},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    assert shell.returncode == 0, shell.stdout
    return shell.stdout


def effects_of(report):
    return pd.read_csv(report / "effects.csv", index_col="effect")


def test_every_tutorial_is_followed():
    followed = re.findall(r'@tutorial\("([\w-]+)"', Path(__file__).read_text("utf-8"))
    pages = {*ROOT.glob("docs/guide/tutorials/*.md"), *(ROOT / page for page in FROZEN["pages"])}
    assert set(followed) == {page.stem for page in pages if page.parent.name == "tutorials"}


@pytest.mark.slow
@tutorial("script")
def test_a_script(blocks, tmp_path):
    printed = follow(blocks, tmp_path)
    assert "python train.py --seed=0 --deep --tanh" in printed
    assert "digits, up to 3 seeds: 12 runs, 12 done" in printed
    verdicts = effects_of(tmp_path / "results/digits")["verdict"]
    assert (verdicts["deep"], verdicts["tanh"]) == ("helps", "negligible")
    assert "Second layer" in printed[printed.index(r"\begin{tabular}") :]


@pytest.mark.slow
@tutorial("pretrained")
def test_a_data_set_and_a_pretrained_model(blocks, tmp_path, minilm):
    fewer_seeds = [(language, text.replace("seeds: 5", "seeds: 2")) for language, text in blocks]
    printed = follow(fewer_seeds, tmp_path)
    scores = pd.read_csv(tmp_path / "results/reviews/runs.csv").groupby("variant")["final"].mean()
    assert scores["MiniLM"] > 0.8 and scores["MiniLM +scratch"] < 0.7
    assert not list(tmp_path.glob("results/runs/*/*.pt"))
    assert printed.endswith("was wonderful. good\nThe play was not wonderful. bad\n")


@pytest.mark.slow
@tutorial("logs")
def test_logs_that_exist_already(blocks, tmp_path):
    if "range(1, 6 if" in blocks[0][1]:  # One log ends early, and the changelog says what to add.
        upgraded = "ablate report short_runs=scored "
        blocks = [(language, text.replace("ablate report ", upgraded)) for language, text in blocks]
    printed = follow(blocks, tmp_path)
    assert printed.count("28 of 28 runs finished") == 2
    assert effects_of(tmp_path / "results/imported")["verdict"]["both vs plain"] == "helps"
    verdicts = effects_of(tmp_path / "results/mlp")["verdict"]
    assert (verdicts["wide"], verdicts["decay"]) == ("helps", "negligible")


@pytest.mark.slow
@tutorial("cell")
def test_a_recurrent_cell(blocks, tmp_path):
    printed = follow(blocks, tmp_path)
    assert "agrees with the loop" in printed and "cannot be compiled" not in printed
    runs = pd.read_csv(tmp_path / "results/gates/runs.csv")
    assert set(runs["backend"]) == {"compiled"}
    solved = runs.groupby("variant")["solved_step"].count()
    assert solved["GRU"] == 7 and solved["GRU without update"] <= 1
    assert "How far back the gradient" in (tmp_path / "results/gates/report.md").read_text("utf-8")


@pytest.mark.slow
@tutorial("own-task")
def test_a_model_a_task_and_a_probe_of_ones_own(blocks, tmp_path):
    printed, folder = follow(blocks, tmp_path), tmp_path / "spirals"

    started = re.findall(r"own: (\d+) runs, (\d+) done", printed)
    assert started[:2] == [("12", "0"), ("32", "12")]
    for study, switches in {"my_study": ["R", "N"], "own": ["F"]}.items():
        assert (effects_of(folder / "results" / study).loc[switches, "high"] < 1).all()
    measured = pd.read_csv(folder / "results" / "own" / "measurements.csv")
    assert len(measured.groupby(["variant", "seed"])) == 32
    assert measured["value"].between(0, 1).all()
    assert "Net-F on spirals, seed 0" in (folder / "example.html").read_text(encoding="utf-8")


@pytest.mark.slow
@tutorial("patches")
def test_ideas_that_are_patches(blocks, tmp_path, monkeypatch):
    for name, value in ENVIRONMENT.items():
        monkeypatch.setenv(name, value)
    shutil.copytree(ROOT / "examples/patches", tmp_path / "checkout/examples/patches")
    fewer_ideas = [
        (language, text.replace("/*.patch", "/s[gh]*.patch").replace(" squared-relu sgd;", ";"))
        for language, text in blocks
    ]
    printed = follow(fewer_ideas, tmp_path / "checkout")
    assert "ideas/shift.patch helps" in printed and "is not met.\nexit code 3" in printed
    assert "dropped ideas/sgd.patch\nkept    ideas/shift.patch\n" in printed
    assert "Add a README changes nothing that runs" in printed
    assert "Against the start, the smaller patch helps" in printed and "1 file changed" in printed
