"""What pyproject.toml installs, and the command that a missing extra is named with."""

import shlex
import sys
import tomllib
from pathlib import Path
from urllib.parse import quote

import pytest
from hydra.errors import MissingConfigException
from packaging.requirements import Requirement

from ablate import errors as extras
from ablate.cli import main
from ablate.cli.train import _hydra_errors
from ablate.errors import InputError
from ablate.runs.fingerprint import NOT_FOUND, Fingerprinter

ROOT = Path(__file__).parents[1]
PYPROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())
GIT = {"vcs_info": {"vcs": "git", "commit_id": "abc", "requested_revision": "main"}}


def test_every_package_of_the_source_goes_into_the_wheel():
    listed = set(PYPROJECT["tool"]["setuptools"]["packages"])
    folders = {file.parent.relative_to(ROOT) for file in (ROOT / "ablate").rglob("__init__.py")}
    assert not {".".join(folder.parts) for folder in folders} - listed


def test_the_packages_are_those_of_pyproject():
    offered = PYPROJECT["project"]["optional-dependencies"]
    for_users = offered.keys() - {"dev", "libraries", "bench"}
    listed = {extra: [Requirement(each).name for each in offered[extra]] for extra in for_users}
    assert listed == extras.PACKAGES


@pytest.mark.parametrize(
    ("url", "notes", "expected"),
    [
        ("{uri}", {"dir_info": {}}, ["{path}[tensorboard]"]),
        ("{uri}", {"dir_info": {"editable": True}}, ["-e", "{path}[tensorboard]"]),
        ("{uri}", GIT, ["ablate[tensorboard] @ git+{local}@abc"]),
        ("{uri}/deleted.whl", {"archive_info": {}}, ["tensorboard"]),
        ("", {}, ["tensorboard"]),
        ("https://x.invalid/a.whl", {}, ["ablate[tensorboard] @ https://x.invalid/a.whl"]),
        (
            "ssh://x.invalid/a",
            GIT | {"subdirectory": "b"},
            ["ablate[tensorboard] @ git+ssh://x.invalid/a@abc#subdirectory=b"],
        ),
    ],
)
def test_the_command_names_where_ablate_came_from(url, notes, expected, tmp_path, monkeypatch):
    path = tmp_path / "mes études"
    path.mkdir()
    places = {"path": path, "uri": path.as_uri()}
    places["local"] = f"file://localhost{quote(str(path))}"
    monkeypatch.setattr(extras, "_origin", lambda: {"url": url.format(**places)} | notes)
    arguments = [each.format(**places) for each in expected]
    assert shlex.split(extras.install_command("tensorboard")) == ["pip", "install", *arguments]


def test_event_files_name_tensorboard(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(sys.modules, "tensorboard.compat.proto.event_pb2", None)
    Path("base").mkdir()
    Path("base/events.out.tfevents.1").write_bytes(bytes(20))
    assert main(["report", "source={variant}", "metric=loss"]) == 2
    assert extras.install_command("tensorboard") in capsys.readouterr().err


@pytest.mark.parametrize("command", ["sweep study=smoke", "init --model transformers.BertModel"])
def test_a_pretrained_model_names_transformers(command, tmp_path, monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "transformers", None)
    monkeypatch.setattr(Fingerprinter, "of_run", lambda *_: {"transformers": NOT_FOUND})
    monkeypatch.chdir(tmp_path)
    assert main(command.split()) == 2
    assert extras.install_command("transformers") in capsys.readouterr().err


def test_hydras_launchers_are_named():
    with pytest.raises(InputError) as raised, _hydra_errors():
        raise MissingConfigException("", "hydra/launcher/joblib", ["basic"])
    assert extras.install_command("launchers") in str(raised.value)
