import re
import subprocess
import sys

import pytest

import ablate
from ablate.cli import COMMANDS, main
from ablate.config.groups import group_options
from ablate.config.options import SWEEP_OPTIONS
from ablate.config.run import GROUPS

HEAVY = {"torch", "mlflow", "pandas", "matplotlib", "numba"}


def libraries_loaded_by(*arguments, folder):
    script = f"import sys, ablate.cli; ablate.cli.main({arguments}); print(*sys.modules)"
    output = subprocess.check_output([sys.executable, "-c", script], cwd=folder, text=True)
    return {name.partition(".")[0] for name in output.splitlines()[-1].split()}


def test_help_and_status_load_no_heavy_library(tmp_path):
    assert not libraries_loaded_by("train", "--help", folder=tmp_path) & {*HEAVY, "hydra"}
    assert libraries_loaded_by("status", "study=smoke", folder=tmp_path) & {*HEAVY, "hydra"} == {
        "hydra"
    }
    assert not any(tmp_path.iterdir())


@pytest.mark.parametrize("command", COMMANDS)
def test_every_command_has_help_with_an_example(command, capsys):
    assert main([command, "--help"]) == 0
    assert f"examples:\n  ablate {command}" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("command", "words"),
    [
        ("train", [*(name for group in GROUPS for name in group_options(group)), "timeout"]),
        ("sweep", [*group_options("study"), *SWEEP_OPTIONS]),
        ("help", list(COMMANDS)),
    ],
)
def test_help_lists_what_there_is_to_choose_from(command, words, capsys):
    assert main([command, "--help"]) == 0
    listing = capsys.readouterr().out.partition("examples:")[0]
    assert set(words) <= set(re.findall(r"\w+", listing))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("swep", "Did you mean sweep?"),
        ("sweep study=quik", "Did you mean quick?"),
        ("sweep study=./absent.yaml", "Give the path of a YAML file"),
        ("sweep study=smoke study.seeds=100000", "the limit is 100,000"),
        ("status study=adhoc", "holds no runs"),
        ("report study=smoke", "Sweep it first"),
        ("ui", "Sweep first"),
    ],
)
def test_bad_input_exits_with_2_and_one_line(arguments, message, capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert main(arguments.split()) == 2
    [line] = capsys.readouterr().err.splitlines()
    assert message in line
    assert not any(tmp_path.iterdir())


def test_every_public_name_can_be_imported():
    renamed = {name: getattr(ablate, name).__name__ for name in ablate.__all__}
    assert {old: new for old, new in renamed.items() if old != new} == {"Subject": "TrainedRun"}
