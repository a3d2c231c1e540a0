"""ablate as users get it: installed in a new environment, and run far from the checkout."""

import csv
import os
import re
import shlex
import shutil
import site
import subprocess
import sys
from pathlib import Path

import pytest

from tests.manual.pages import ROOT, blocks

SHORT = ("study.seeds=1", "train.steps=4", "train.eval_every=2", "workers=1")
OFFLINE = ("--no-index", "--no-deps", "--no-build-isolation", "--ignore-installed")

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


def install(source, home):
    """Install `source` in a new environment in `home`, and return its site-packages."""
    home.mkdir()
    run(sys.executable, "-m", "venv", "--without-pip", "venv", folder=home)
    # The libraries come from this environment, so the test needs no network. A folder that a
    # .pth file names has its own .pth files ignored, which hides the editable ablate.
    [packages] = (home / "venv").glob("lib/*/site-packages")
    (packages / "libraries.pth").write_text("\n".join(site.getsitepackages()))
    run(home / "venv/bin/python", "-m", "pip", "install", *OFFLINE, source, folder=home)
    return packages


@pytest.fixture(scope="module")
def installed(repository, tmp_path_factory):
    """For each route, the site-packages of an environment that ablate came into that way."""
    folder = tmp_path_factory.mktemp("installed")
    build = [sys.executable, "-m", "build", "--no-isolation", "--outdir", folder / "dist"]
    run(*build, folder=repository)  # by way of a source archive
    [wheel] = (folder / "dist").glob("*.whl")
    sources = {"wheel": wheel, "git": f"git+{repository.as_uri()}"}
    return {
        route: install(each, folder / f"mes études à {route}") for route, each in sources.items()
    }


def home_of(packages):
    return packages.parents[3]


@pytest.mark.parametrize("route", ["wheel", "git"])
def test_it_installs_as_one_package_and_knows_where_it_came_from(route, installed):
    packages, home = installed[route], home_of(installed[route])
    python = home / "venv/bin/python"
    where = run(python, "-c", "import ablate.tasks as t; print(t.__file__)", folder=home)
    assert Path(where.strip()).is_relative_to(packages)
    assert not {"conf", "tasks"} & {path.name for path in packages.iterdir()}
    assert run(home / "venv/bin/ablate", "--version", folder=home).startswith("ablate ")

    advise = "from ablate.errors import install_command as c; print(c('tensorboard'))"
    advice = shlex.split(run(python, "-c", advise, folder=home))
    assert "Would install ablate" in run(python, "-m", *advice, *OFFLINE, "--dry-run", folder=home)


@pytest.mark.parametrize("route", ["wheel", "git"])
def test_the_readmes_first_example_runs_outside_the_checkout(route, installed):
    home = home_of(installed[route])
    installation, example = blocks(ROOT / "README.md", "sh")[0].splitlines()
    assert installation.startswith("pip install")
    printed = run("bash", "-c", f'PATH="$PWD/venv/bin:$PATH"; {example}', folder=home)
    assert re.search(r"^R +helps", printed, re.MULTILINE)
    assert Path(re.search(r"^Report: (.*)", printed, re.MULTILINE)[1]).is_relative_to(home)


def test_git_installs_the_files_that_the_wheel_does(installed):
    """So the studies below, which run from the wheel, would run from either."""

    def files(packages):
        paths = (path for path in packages.glob("ablate/**/*") if "__pycache__" not in path.parts)
        return {path.relative_to(packages): path.is_file() and path.read_bytes() for path in paths}

    assert Path("ablate/conf/study/smoke.yaml") in files(installed["git"])
    assert files(installed["git"]) == files(installed["wheel"])


def test_the_smoke_study_and_two_examples_run_when_installed(repository, installed):
    home = home_of(installed["wheel"])
    shutil.copytree(repository / "examples", home, dirs_exist_ok=True)
    ablate = home / "venv/bin/ablate"
    run(ablate, "sweep", "study=smoke", "workers=1", folder=home)
    for example in ("transformer", "cell_mask"):
        run(ablate, "sweep", f"study={example}/{example}.yaml", *SHORT, folder=home)
    run(ablate, "init", "mine", folder=home)
    schema = (home / "mine" / "study.schema.json").read_bytes()
    assert schema == (ROOT / "conf" / "study.schema.json").read_bytes()
    for study in ("smoke", "transformer", "cell_mask"):
        with (home / "results" / study / "runs.csv").open() as file:
            outcomes = {row["outcome"] for row in csv.DictReader(file)}
        assert outcomes and outcomes <= {"solved", "unsolved", "finished"}
        assert (home / "results" / study / "report.html").exists()
