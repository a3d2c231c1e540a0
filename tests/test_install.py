"""ablate as users get it: installed in a new environment, and run far from the checkout."""

import csv
import os
import shlex
import shutil
import site
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
SHORT = ("study.seeds=1", "train.steps=4", "train.eval_every=2")

pytestmark = pytest.mark.slow


def run(*command, folder):
    environment = {key: value for key, value in os.environ.items() if key != "PYTHONPATH"}
    answer = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    assert answer.returncode == 0, answer.stdout + answer.stderr
    return answer.stdout


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """A repository of the files that git would take from the working tree."""
    if not (ROOT / ".git").exists():
        pytest.skip("This is not a git checkout.")
    folder = tmp_path_factory.mktemp("repository")
    names = run("git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", folder=ROOT)
    for name in names.split("\0")[:-1]:
        if os.path.lexists(ROOT / name) and not name.startswith("results/"):
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, folder / name, follow_symlinks=False)
    author = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    for arguments in (["init"], ["add", "."], [*author, "commit", "-m", "Test"]):
        run("git", *arguments, folder=folder)
    return folder


@pytest.mark.parametrize("route", ["wheel", "git"])
def test_the_smoke_study_and_two_examples_run_when_installed(route, repository, tmp_path):
    home = tmp_path / "mes études à moi"
    shutil.copytree(repository / "examples", home)
    run(sys.executable, "-m", "venv", "--without-pip", "venv", folder=home)
    python, ablate = home / "venv" / "bin" / "python", home / "venv" / "bin" / "ablate"
    # The libraries come from this environment, so the test needs no network. A folder that a
    # .pth file names has its own .pth files ignored, which hides the editable ablate.
    [packages] = (home / "venv").glob("lib/*/site-packages")
    (packages / "libraries.pth").write_text("\n".join(site.getsitepackages()))

    source = f"git+{repository.as_uri()}"
    if route == "wheel":
        build = [sys.executable, "-m", "build", "--no-isolation", "--outdir", tmp_path / "dist"]
        run(*build, folder=repository)  # by way of a source archive
        [source] = (tmp_path / "dist").glob("*.whl")
    offline = ["--no-index", "--no-deps", "--no-build-isolation", "--ignore-installed"]
    run(python, "-m", "pip", "install", *offline, source, folder=home)
    where = run(python, "-c", "import ablate.tasks as t; print(t.__file__)", folder=home)
    assert Path(where.strip()).is_relative_to(packages)
    assert not {"conf", "tasks"} & {path.name for path in packages.iterdir()}

    advise = "from ablate.errors import install_command as c; print(c('tensorboard'))"
    advice = shlex.split(run(python, "-c", advise, folder=home))
    assert "Would install ablate" in run(python, "-m", *advice, *offline, "--dry-run", folder=home)

    run(ablate, "sweep", "study=smoke", folder=home)
    for example in ("transformer", "cell_mask"):
        run(ablate, "sweep", f"study={example}/{example}.yaml", *SHORT, folder=home)
    run(ablate, "init", "mine", folder=home)
    schema = (home / "mine" / "study.schema.json").read_bytes()
    assert schema == (ROOT / "conf" / "study.schema.json").read_bytes()
    for study in ("smoke", "transformer", "cell_mask"):
        with (home / "results" / study / "runs.csv").open() as file:
            outcomes = {row["outcome"] for row in csv.DictReader(file)}
        assert outcomes and outcomes <= {"solved", "unsolved"}
        assert (home / "results" / study / "report.html").exists()
