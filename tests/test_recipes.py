"""The recipes in docs/contributing, followed to the letter on a copy of the source."""

import json
import re

import pytest

from tests.support.source import ROOT, copy_source, shell

pytestmark = pytest.mark.slow

PLAIN = "ablate train model=dnc_d task=copy train.steps=20 train.eval_every=10"


def run(script, folder):
    done = shell(script, folder)
    assert done.returncode == 0, done.stdout + done.stderr


def follow(heading, folder):
    text = "\n## ".join(page.read_text("utf-8") for page in ROOT.glob("docs/contributing/*.md"))
    section = text.split(f"\n## {heading}\n")[1].split("\n## ")[0]
    for language, block in re.findall(r"^```(\w+)\n(.*?)^```$", section, re.DOTALL | re.MULTILINE):
        first, _, body = block.partition("\n")
        path = folder / first.split()[-1]
        if language == "sh":
            run(block, folder)
        elif language == "diff":
            for hunk in body.split("@@\n"):
                patch(path, hunk.splitlines(keepends=True))
        else:
            path.write_text(body, encoding="utf-8")


def patch(path, lines):
    old, new = ("".join(line[1:] for line in lines if line[0] != other) for other in "+-")
    source = path.read_text(encoding="utf-8")
    assert source.count(old) == 1, f"{path.name} should have this once:\n{old}"
    path.write_text(source.replace(old, new), encoding="utf-8")


def trained(results, prefix):
    """Return the run's id, its backend and its test losses."""
    (folder,) = results.glob(f"runs/{prefix}-s0-*")
    rows = map(json.loads, (folder / "metrics.jsonl").read_text().splitlines())
    backend = json.loads((folder / "result.json").read_text())["backend"]
    return folder.name, backend, [row["loss"] for row in rows]


def test_add_a_task(tmp_path):
    follow("Add a task", copy_source(tmp_path))
    _, backend, losses = trained(tmp_path / "results", "dnc-reverse")
    assert backend == "fused" and losses[-1] < losses[0]
    run("pytest tests/training/test_revisions.py tests/tasks/test_task_configs.py", tmp_path)


def test_add_a_switch(tmp_path):
    run(f"{PLAIN} results_dir=before", copy_source(tmp_path))
    follow("Add a switch", tmp_path)
    _, backend, losses = trained(tmp_path / "results", "dnc_f-copy")
    assert backend == "compiled" and losses[-1] < losses[0]

    run(f"{PLAIN}; {PLAIN} +model.fading=true", tmp_path)
    plain = trained(tmp_path / "results", "dnc_d-copy")
    assert plain == trained(tmp_path / "before", "dnc_d-copy") and plain[1] == "fused"
    assert trained(tmp_path / "results", "dnc_df-copy")[2] != pytest.approx(plain[2], rel=1e-5)


def test_add_an_operation(tmp_path):
    call = "scan(lambda x, h: (x.hypot(h), h), ones(2, 1, 3), ones(2, 3), backend='compiled')"
    script = f'python -c "from ablate import scan; from torch import ones; {call}"'
    assert "hypot" in shell(script, copy_source(tmp_path)).stderr.splitlines()[-1]
    follow("Add an operation", tmp_path)
    run(script, tmp_path)
