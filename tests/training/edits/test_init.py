import re

import pytest
import yaml

import ablate
from ablate.cli import main
from ablate.config.overrides import dotted
from ablate.study.file import load_study
from ablate.training.checks.edits import check_edits
from ablate.training.doubts import Doubts
from tests.training.edits.parts import HERE, built, config_of

SIZES = {"input_size": 4, "output_size": 2}


def edits_of(switch):
    return {key.removeprefix("edits."): edit for key, edit in dotted(switch).items()}


def test_each_switch_takes_out_one_kind_of_layer(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    options = ["input_size=4", "model.output_size=2", "is_broken=false"]
    assert main(["init", "--model", f"{HERE}.Net", *options]) == 0
    study = load_study("net_study.yaml", {}).file
    assert study.base["model"] == {"_target_": f"{HERE}.Net", "is_broken": False}
    assert study.base["task"].items() >= (SIZES | {"_target_": "ablate.Supervised"}).items()
    assert study.design == "add_one"

    def classes(edits=None):
        return {type(each).__name__ for each in built("Net", edits).modules()}

    assert {name: classes() - classes(edits_of(each)) for name, each in study.switches.items()} == {
        "no_norm": {"BatchNorm1d"},
        "no_dropout": {"Dropout"},
        "no_activation": {"ReLU"},
    }
    lines = (tmp_path / "net_study.yaml").read_text().splitlines()
    named = [int(number) for number in re.findall(r"line (\d+)", capsys.readouterr().out)]
    assert named == [number for number, line in enumerate(lines, 1) if "???" in line] != []
    assert "  # Left out, since they usually change shapes: Conv1d, Linear." in lines


@pytest.mark.filterwarnings("ignore:.*nested tensors")
@pytest.mark.parametrize("model", ["Net", "Encoder", "Scaled"])
def test_the_suggestions_in_comments_work_too(model, tmp_path):
    text = ablate.init_study(tmp_path, model=f"{HERE}.{model}", options=SIZES).read_text()
    switches = yaml.safe_load(re.sub(r"# (?=(no|frozen)_)", "", text))["switches"]
    assert switches.pop("change", None) == ("???" if model == "Scaled" else None)
    assert len(switches) > len(yaml.safe_load(text)["switches"])
    for switch in switches.values():
        check_edits(config_of(model, edits_of(switch)), Doubts())


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--model net.py", "such as net.Net"),
        ("--model absent.Net", "Put it beside the study file"),
        (f"--model {HERE}.Nett", "Did you mean Net?"),
        (f"--model {HERE}.Net", "needs model.input_size"),
        (f"--model {HERE}.Net input_sise=4", "Did you mean input_size?"),
        (f"--model {HERE}.Net input_size=-1 output_size=2", "cannot be built: RuntimeError"),
        (f"--model {HERE}.Signs", "gives no torch.nn.Module"),
        (f"--model {HERE}.Scale --from train.py", "not both"),
        (f"--model {HERE}.Scale a.yaml b.yaml", "at most one study"),
    ],
)
def test_bad_input_writes_nothing(arguments, message, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    assert main(["init", *arguments.split()]) == 2
    [line] = capsys.readouterr().err.splitlines()
    assert message in line
    assert not any(tmp_path.iterdir())
