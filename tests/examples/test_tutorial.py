"""The tutorial, followed to the letter in a shell."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

TUTORIAL = Path(__file__).parents[2] / "docs" / "tutorial.md"


def as_script(markdown):
    """Shell blocks run as they are. Code blocks are saved under the name on their first line."""
    yield "set -eu"
    for language, block in re.findall(r"^```(\w+)\n(.*?)^```$", markdown, re.DOTALL | re.MULTILINE):
        if language == "sh":
            yield block
        elif language != "text":
            name, is_continued = re.match(r"# ([\w.]+)(, continued)?\n", block).groups()
            yield f"cat {'>>' if is_continued else '>'} {name} <<'END'\n{block}END"


@pytest.mark.slow
def test_every_command_runs_and_does_what_the_text_says(tmp_path):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    shell = subprocess.run(
        ["bash", "-c", "\n".join(as_script(TUTORIAL.read_text(encoding="utf-8")))],
        cwd=tmp_path,
        env=os.environ | {"PATH": path},
        capture_output=True,
        text=True,
    )
    assert shell.returncode == 0, shell.stdout + shell.stderr
    folder = tmp_path / "spirals"

    started = re.findall(r"own: (\d+) cells, (\d+) done", shell.stdout)
    assert started[:2] == [("12", "0"), ("32", "12")]
    for study, switches in {"my_study": ["R", "N"], "own": ["F"]}.items():
        effects = pd.read_csv(folder / "results" / study / "effects.csv", index_col="effect")
        assert (effects.loc[switches, "high"] < 1).all()
    measured = pd.read_csv(folder / "results" / "own" / "measurements.csv")
    assert len(measured.groupby(["variant", "seed"])) == 32
    assert measured["value"].between(0, 1).all()
    assert "Net-F on spirals, seed 0" in (folder / "example.html").read_text(encoding="utf-8")
