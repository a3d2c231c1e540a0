"""The guide's pages, followed to the letter on the small script in `project`."""

import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

from tests.manual.pages import FENCED, ROOT
from tests.support.history import History
from tests.support.in_process import command, working_in

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def project(tmp_path, in_process):
    files = {path.name: path.read_text() for path in Path(__file__).parent.glob("project/*.py")}
    history = History(tmp_path / "project", files)
    history.branch("my-idea", {"train.py": ("MOMENTUM = 0.0", "MOMENTUM = 0.9")})
    with working_in(history.root):
        yield


def follow(name):
    """Save each block that starts with a file's name, and run the commands and the programs."""
    page = (ROOT / f"docs/guide/{name}.md").read_text("utf-8")
    for language, text in FENCED.findall(page):
        if file := re.match(r"[#%] (\w+\.\w+)\n", text):
            Path(file[1]).write_text(text, "utf-8")
        elif language == "python":
            exec(text, {})
        elif language == "sh":
            for line in text.splitlines():
                code = re.search(r"# exits with (\d)", line)
                command(*shlex.split(line, comments=True)[1:], code=int(code[1]) if code else 0)


def table(study, name):
    return pd.read_csv(f"results/{study}/{name}.csv")


def verdicts(study):
    return dict(table(study, "effects")[["effect", "verdict"]].values)


def printed_by(*arguments):
    return subprocess.check_output([sys.executable, *arguments], text=True)


def last(metric, printed):
    return float(re.findall(rf"{metric}=(\S+)", printed)[-1])


def score(study, variant):
    return table(study, "runs").set_index(["variant", "seed"])["final"][variant, 0]


def test_a_scripts_options():
    follow("scripts")
    by_hand = printed_by("train.py", "--norm", "--dropout=0.5")
    assert score("study", "Net +norm +dropout") == last("val_accuracy", by_hand)


def test_two_branches(capsys):
    follow("compare")
    assert "my-idea helps" in capsys.readouterr().out
    assert "+MOMENTUM = 0.9" in Path("results/explain-main-my-idea/smaller.patch").read_text()


def test_a_constant():
    follow("code")
    assert verdicts("width")["wide"] == "helps"
    Path("wide.py").write_text(Path("train.py").read_text().replace("WIDTH = 4", "WIDTH = 32"))
    assert score("width", "Net +wide") == last("val_accuracy", printed_by("wide.py", "--norm"))


def test_a_grid(capsys):
    follow("studies")
    assert "24 runs: 0 done" in capsys.readouterr().out
    assert set(table("grid", "runs").dropna(subset="final")["steps"]) == {5}


def test_tuning_and_seeds():
    follow("seeds-and-tuning")
    assert verdicts("tuned")["norm"] != "not estimable"
    assert len(table("tuned/tables", "tuning")) >= 6


def test_an_evaluation_stage():
    follow("stages")
    printed_by("train.py", "--norm")
    by_hand = printed_by("evaluate.py", "--checkpoint=out/model.npz")
    assert score("evaluated", "Net +norm") == last("benchmark_accuracy", by_hand)


def test_equal_cost():
    follow("cost")
    by_hand = [printed_by("train.py", "--norm", "--batch=128", f"--epochs={n}") for n in (2, 3)]
    halfway = sum(last("val_accuracy", each) for each in by_hand) / 2  # of 5,120 and 7,680 examples
    assert score("batch", "Net +big_batch") == pytest.approx(halfway)


def test_a_failed_run(capsys):
    follow("failures")
    assert "unrecognized arguments: --drop_out=0.5" in capsys.readouterr().out


def test_a_table_in_a_paper():
    follow("paper")
    assert "Ours" in Path("results/final/tables/results.tex").read_text("utf-8")
    assert Path("results/final/tables/effects.tex").exists()
    if not shutil.which("pdflatex"):
        pytest.skip("TeX is not installed.")
    shutil.copytree("results/final/tables", "tables")
    assert "Overfull" not in subprocess.check_output(
        ["pdflatex", "-halt-on-error", "-interaction=nonstopmode", "paper.tex"], text=True
    )


def test_existing_logs():
    for variant, options in {"plain": [], "norm": ["--norm"]}.items():
        for seed in range(2):
            (folder := Path(f"logs/{variant}/seed{seed}")).mkdir(parents=True)
            (folder / "train.log").write_text(printed_by("train.py", f"--seed={seed}", *options))
    follow("logs")
    logged = Path("logs/norm/seed0/train.log").read_text()
    assert score("imported", "norm") == last("val_accuracy", logged)


def test_a_data_set():
    follow("supervised")
    assert score("mlp", "MLP +wide") > 0.7
