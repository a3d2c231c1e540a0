"""The lower bounds of pyproject.toml, installed together in a new environment.

PyPI's build of torch needs gigabytes of CUDA, so the lowest torch is conda-forge's build for the
CPU. Without micromamba, the other packages are tested beside the torch that is running.
"""

import csv
import os
import re
import shutil
import subprocess
import sys
import tomllib
from importlib.metadata import distribution
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from tests.support.lab import Lab
from tests.support.tracking import assert_mirrors, client_for, runs_in

ROOT = Path(__file__).parents[1]
SMOKE = ("study=smoke", "study.seeds=1", "train.steps=4", "train.eval_every=2", "workers=1")
MICROMAMBA = shutil.which("micromamba")

pytestmark = pytest.mark.slow


def lowest_versions():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    for requirement in map(Requirement, project["dependencies"]):
        [bound] = (each.version for each in requirement.specifier if each.operator == ">=")
        yield requirement.name, bound


def borrow(name, packages, present):
    """Link a package of the running environment into `packages`, with what it still needs."""
    if canonicalize_name(name) in present:
        return
    present.add(canonicalize_name(name))
    found = distribution(name)
    for top in {file.parts[0] for file in found.files} - {"..", "__pycache__"}:
        if not (packages / top).exists():
            (packages / top).symlink_to(found.locate_file(top))
    for requirement in map(Requirement, found.requires or []):
        if requirement.marker is None or requirement.marker.evaluate({"extra": ""}):
            borrow(requirement.name, packages, present)


def run(*command, folder, code=0):
    # The libraries are installed without bytecode, so Python must keep what it compiles of them.
    unset = ("PYTHONPATH", "PYTHONDONTWRITEBYTECODE")
    environment = {key: value for key, value in os.environ.items() if key not in unset}
    environment["NUMBA_CACHE_DIR"] = str(folder / "numba")
    answer = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    assert code in (None, answer.returncode), answer.stdout + answer.stderr
    return answer.stdout + answer.stderr


@pytest.fixture(scope="module")
def ablate(tmp_path_factory):
    """The command that runs this checkout on the lowest versions."""
    if sys.version_info >= (3, 13):
        pytest.skip("The lowest versions have no wheels for this Python.")
    folder = tmp_path_factory.mktemp("lowest")
    python = folder / "venv" / "bin" / "python"
    pip, quickly = (sys.executable, "-m", "pip"), ("--retries", "0", "--timeout", "15")
    listed = run(*pip, "index", "versions", "mlflow", *quickly, folder=folder, code=None)
    if not re.search("^Available versions", listed, re.MULTILINE):
        pytest.skip("No package index answers.")
    versions = dict(lowest_versions())
    torch, release = versions.pop("torch"), "{}.{}".format(*sys.version_info)
    if MICROMAMBA:
        create = "create", "--yes", "--prefix", folder / "venv", "--override-channels"
        wanted = (
            f"python={release}",
            f"pytorch={torch}.0=cpu_generic*",
            f"numpy={versions['numpy']}.0",
        )
        run(MICROMAMBA, *create, "--channel", "conda-forge", *wanted, folder=folder)
    else:
        run(sys.executable, "-m", "venv", "--without-pip", "venv", folder=folder)
    pinned = [f"{name}=={bound}" for name, bound in versions.items()]
    run(*pip, "--python", python, "install", "--no-compile", *pinned, "pytest", folder=folder)

    packages = folder / "venv" / "lib" / f"python{release}" / "site-packages"
    present = {canonicalize_name(path.name.split("-")[0]) for path in packages.glob("*.dist-info")}
    borrow("torch", packages, present)
    (packages / "ablate").symlink_to(ROOT / "ablate")
    (packages / "ablate-0.dist-info").mkdir()
    (packages / "ablate-0.dist-info" / "METADATA").write_text("Name: ablate\nVersion: 0\n")
    return python, "-m", "ablate"


@pytest.mark.skipif(not MICROMAMBA, reason="The lowest torch comes through micromamba.")
def test_scan_equals_the_loop_on_the_lowest_torch(ablate, tmp_path):
    version = run(ablate[0], "-c", "import torch; print(torch.__version__)", folder=tmp_path)
    assert version.startswith(f"{dict(lowest_versions())['torch']}.0")
    files = [ROOT / "tests/models/compiler" / f"test_{name}.py" for name in ("calls", "cells")]
    options = "-m", "not slow", "-p", "no:cacheprovider"
    assert " passed" in run(ablate[0], "-m", "pytest", *options, *files, folder=tmp_path)


def test_a_sweep_trains_reports_and_mirrors(ablate, tmp_path):
    output = run(*ablate, "sweep", *SMOKE, folder=tmp_path)
    assert not re.search("MLflow|Warning", output), output
    lab = Lab(tmp_path)
    with (lab.results / "smoke" / "runs.csv").open() as file:
        runs = list(csv.DictReader(file))
    assert {each["outcome"] for each in runs} == {"unsolved"}
    assert {each["backend"] for each in runs if each["variant"].startswith("DNC")} == {"fused"}
    assert "data:application/pdf" in (lab.results / "smoke" / "report.html").read_text()

    run(*ablate, "report", *SMOKE, "source=mlflow", "out=again", folder=tmp_path)
    for table in ("runs.csv", "curves.csv"):
        assert (tmp_path / "again" / table).read_text() == (
            lab.results / "smoke" / table
        ).read_text()

    # Today's MLflow opens the oldest one's database whole, which the oldest then leaves alone.
    note = (
        "from ablate.runs.mlflow.client import MlflowClient as C; c = C('sqlite:///results/mlflow.db');"
        "[c.set_tag(r.info.run_id, 'mlflow.note.content', 'mine') for r in c.search_runs(['1'])]"
    )
    run(ablate[0], "-c", note, folder=tmp_path)
    lab.run_here("report", *SMOKE, "source=mlflow", "out=today")
    assert (tmp_path / "today/curves.csv").read_text() == (
        tmp_path / "again/curves.csv"
    ).read_text()
    assert "was upgraded" in lab.run("sweep", *SMOKE)
    client = client_for(lab.results)
    assert_mirrors(client, lab.curves(), "smoke")
    assert {r.data.tags["mlflow.note.content"] for r in runs_in(client, "smoke").values()} == {
        "mine"
    }
    upgraded = (lab.results / "mlflow.db").read_bytes()
    one_more = ("study.seeds=2", "only.variants=[LSTM]")
    refusal = run(*ablate, "sweep", *SMOKE, *one_more, folder=tmp_path)
    assert "a newer MLflow made the database" in refusal
    assert (lab.results / "mlflow.db").read_bytes() == upgraded
