from pathlib import Path

import pytest
from hydra import compose, initialize_config_module
from omegaconf import OmegaConf

from ablate.config.compose import Composition, Layer
from ablate.config.groups import group_options
from ablate.config.run import GROUPS
from ablate.errors import InputError


def config_of(*layers):
    [config] = Composition([Layer(each, Path.cwd()) for each in layers]).configs([0])
    return config


@pytest.mark.parametrize(
    ("group", "name"), [(group, name) for group in GROUPS for name in group_options(group)]
)
def test_studies_compose_as_hydra_does(group, name):
    with initialize_config_module("ablate.conf", version_base="1.3"):
        hydras = OmegaConf.to_container(compose("config", [f"{group}={name}"]), resolve=True)
    ours = config_of({group: name}).model_dump()
    assert ours == {key: hydras[key] for key in ours}


def test_a_models_sizes_follow_the_task_unless_set():
    assert config_of({"task": "babi"}).model["cells"] == 256
    assert config_of({"model.cells": 7}, {"task": "babi"}).model["cells"] == 7
    assert config_of({"task": "babi", "task.hints.cells": 9}).model["cells"] == 9


def test_a_swapped_model_keeps_the_options_that_it_has():
    model = config_of({"model.cells": 7, "model.hidden_size": 5}, {"model": "lstm"}).model
    assert model["hidden_size"] == 5
    assert "cells" not in model


def test_a_setting_may_depend_on_the_seed():
    layer = Layer({"model": {"_target_": "a.B", "split": "${seed}"}}, Path.cwd())
    assert [config.model["split"] for config in Composition([layer]).configs([3, 4])] == [3, 4]


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"model.maskng": True}, "Did you mean masking"),
        ({"train.step": 5}, "Did you mean steps"),
        ({"model": "dnc_dm"}, "There is no model dnc_dm"),
        ({"train.steps": 0}, r"train\.steps cannot be 0"),
        ({"train.steps": "10"}, r"train\.steps cannot be '10'"),
        ({"train.clip_norm": float("nan")}, r"train\.clip_norm cannot be nan"),
        ({"task.direction": "up"}, "'min' or 'max'"),
        ({"backend": "fast"}, "backend cannot be 'fast'"),
        ({"model.cells": "${nowhere}"}, "cannot be read"),
        ({"threads.count": 2}, "threads is a single value"),
    ],
)
def test_bad_settings_are_named(overrides, message):
    with pytest.raises(InputError, match=message):
        config_of(overrides)
