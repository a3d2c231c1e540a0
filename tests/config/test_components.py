"""A user's component declares what a built-in does."""

from pathlib import Path

import pytest

from ablate.config.components import downloads, model_label
from ablate.config.compose import Composition, Layer
from ablate.config.options import SWEEP_OPTIONS
from ablate.config.run import Train
from ablate.errors import InputError
from ablate.runs.identity import RunNamer
from ablate.study.request import read_request

NET = {"_target_": "mine.Net", "norm": True, "bias": False}


def config_of(**overrides):
    [config] = Composition([Layer(overrides, Path.cwd())]).configs([0])
    return config


def test_a_label_names_the_model_and_changes_no_id():
    plain = config_of(model=NET)
    named = config_of(model=NET | {"_label_": "Ours", "_letters_": {"norm": "N", "bias": "B"}})
    assert (model_label(plain.model), model_label(named.model)) == ("Net", "Ours-N")
    assert RunNamer().run_id(named) == RunNamer().run_id(plain)
    assert named.options("model") == {"norm": True, "bias": False}


def test_a_dnc_option_outside_its_config_file_is_known_and_names_the_run():
    config = config_of(
        **{"model": "dnc_d", "model.bypass_dropout": 0.2, "model.content_only": True}
    )
    assert model_label(config.model) == "DNC-DOB"
    with pytest.raises(InputError, match="usage_lookup"):
        config_of(**{"model": "dnc", "model.usage_lookups": True})


def test_a_task_downloads_only_if_it_says_so_and_lacks_its_files():
    task = {"_target_": "mine.Task", "path": None, "_files_": ["path"]}
    assert not downloads(task)
    assert downloads(task | {"_downloads_": True})
    assert not downloads(task | {"_downloads_": True, "path": "here"})
    assert downloads(config_of(task="babi").task)


def test_a_new_train_setting_enters_the_id_only_away_from_its_default():
    class Later(Train):
        later: int = 1

    settings = config_of().train.model_dump()
    assert Later(**settings).curve_settings() == Train(**settings).curve_settings()
    assert Later(**settings, later=2).curve_settings()["later"] == 2


@pytest.mark.parametrize(("given", "seconds"), [("90", 90), ("1.5m", 90), ("2H", 7200)])
def test_a_timeout_is_seconds_or_a_time(given, seconds):
    assert read_request([f"timeout={given}"], SWEEP_OPTIONS).options.timeout == seconds


@pytest.mark.parametrize("given", ["0", "-1", "soon", "1:30", "true"])
def test_any_other_timeout_is_refused(given):
    with pytest.raises(InputError, match="timeout"):
        read_request([f"timeout={given}"], SWEEP_OPTIONS)
