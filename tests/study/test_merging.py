"""Mappings across a study's layers."""

import pytest
from omegaconf import OmegaConf

from ablate.errors import InputError
from ablate.study.file import load_study
from tests.support.lab import STUDY

ATTENTION = {"heads": 4, "bias": True, "sizes": [1, 2], "norm": {"eps": 1, "affine": True}}
ACTIVATION = {"_target_": "toy.Leaky", "slope": 1, "inplace": True}
MODEL = {"_target_": "toy.Net", "attention": ATTENTION, "act": ACTIVATION}
BASE = STUDY["base"] | {"model": MODEL}


def configs(lab, *overrides, **changes):
    lab.write(**{"base": BASE, "switches": {}, "seeds": 1} | changes)
    return {spec.variant: spec.config for spec in lab.grid(*overrides).runs}


def merge(*mappings):
    return OmegaConf.to_container(OmegaConf.merge(*mappings), resolve=True)


@pytest.mark.parametrize(
    "change",
    [
        {"attention": {"bias": False}},
        {"attention": {"norm": {"eps": 2}, "new": {}}},
        {"attention": {"norm": {}, "heads": 8}},
        {"attention": {"norm": None}},
        {"attention": {"sizes": [3]}},
        {"attention": {"heads": {"local": 2}}},
        {"act": {"slope": 2}},
        {"act": {"_target_": "toy.Leaky", "slope": 2}},
        {"_target_": "toy.Net", "attention": {"bias": False}},
    ],
    ids=str,
)
@pytest.mark.parametrize("layer", ["switches", "variants", "baselines", "tasks"])
def test_a_mapping_merges_as_in_hydra(lab, layer, change):
    *_, last = configs(lab, **{layer: {"X": {"model": change}}}).values()
    assert last.model == merge(MODEL, change)


def test_every_layer_adds_to_one_mapping(lab):
    found = configs(
        lab,
        "model.attention={line:1}",
        tasks={"sum": {"model.attention": {"task": 1}}},
        switches={
            "A": {"model.attention": {"bias": False}},
            "B": {"model": {"attention": {"norm": {"eps": 2}}}},
        },
        factors={"heads": {"model.attention": [{"heads": 1}, {"heads": 2}]}},
    )
    changes = {"line": 1, "task": 1, "bias": False, "norm": {"eps": 2}, "heads": 2}
    assert found["Toy-AB heads={'heads': 2}"].model["attention"] == merge(ATTENTION, changes)


@pytest.mark.parametrize(
    "switches",
    [
        ({"model.act": {"inplace": False}}, {"model.act": {"_target_": "toy.Leaky", "slope": 2}}),
        (
            {"model": {"_target_": "toy.Net", "act": {"_target_": "toy.Leaky", "inplace": False}}},
            {"model": {"_target_": "toy.Net", "act": {"slope": 2}}},
        ),
    ],
)
@pytest.mark.parametrize("order", ["AB", "BA"])
def test_switches_may_repeat_the_target_that_is_there(lab, switches, order):
    *_, both = configs(lab, switches=dict(sorted(zip(order, switches, strict=True)))).values()
    assert both.model == merge(MODEL, {"act": {"inplace": False, "slope": 2}})


def test_a_mapping_that_refers_to_another_is_changed_alone(lab):
    base = BASE | {"model.other": "${model.attention}"}
    for change in ({"model.other": {"bias": False}}, {"model.other.bias": False}):
        model = configs(lab, base=base, switches={"B": change})["Toy-B"].model
        assert model == merge(MODEL, {"other": "${attention}"}, {"other": {"bias": False}})


def test_a_new_target_replaces_and_so_does_a_mapping_after_its_removal(lab):
    found = configs(
        lab,
        variants={
            "nested": {"model.act": {"_target_": "toy.Gelu"}},
            "whole": {"model": {"_target_": "toy.Other", "width": 1}},
            "renamed": {"model._target_": "toy.Other"},
            "afresh": {"~model.attention": None, "model.attention": {"heads": 1}},
            "bare": {"~model": None, "model": {"_target_": "toy.Net"}},
        },
    )
    assert {name: config.model for name, config in found.items()} == {
        "Toy": MODEL,
        "nested": MODEL | {"act": {"_target_": "toy.Gelu"}},
        "whole": {"_target_": "toy.Other", "width": 1},
        "renamed": MODEL | {"_target_": "toy.Other"},
        "afresh": MODEL | {"attention": {"heads": 1}},
        "bare": {"_target_": "toy.Net"},
    }


def test_a_written_out_component_owes_nothing_to_the_default_unless_it_is_a_variants(lab):
    base = {key: value for key, value in BASE.items() if not key.startswith("optimizer")}
    written = {"_target_": "torch.optim.RMSprop", "centered": True}
    assert configs(lab, base=base | {"optimizer": written})["Toy"].optimizer == written
    off, on = configs(lab, base=base, switches={"C": {"optimizer": written}}).values()
    assert on.optimizer == off.optimizer | {"centered": True}


def test_a_switch_that_repeats_a_named_options_target_changes_one_thing(lab):
    switch = {"optimizer": {"_target_": "torch.optim.Adam", "amsgrad": True}}
    off, on = configs(lab, switches={"A": switch}).values()
    assert on.optimizer == off.optimizer | {"amsgrad": True}


def test_a_merge_keeps_each_paths_own_folder(lab, monkeypatch, tmp_path_factory):
    monkeypatch.chdir(here := tmp_path_factory.mktemp("here"))
    task = STUDY["base"]["task"] | {"a": "a.csv", "b": "a.csv", "_files_": ["a", "b"]}
    for path in (lab.folder / "a.csv", here / "b.csv"):
        path.write_text("1")
    found = configs(lab, "task={_target_:toy.Sum,b:b.csv}", base=BASE | {"task": task})["Toy"].task
    assert (found["a"], found["b"]) == (str(lab.folder / "a.csv"), str(here / "b.csv"))


def test_a_choice_of_component_can_be_crossed_with_its_options(lab):
    found = configs(lab, factors={"optimizer.lr": [1, 2], "optimizer": ["adam", "sgd"]})
    optimizer = found["Toy optimizer.lr=2 optimizer=sgd"].optimizer
    assert (optimizer["_target_"], optimizer["lr"]) == ("torch.optim.SGD", 2)


def test_add_one_lets_no_other_factors_first_level_undo_a_change(lab):
    switches, factors = {"W": {"model.width": 8, "model.norm": True}}, {"width": [2, 4]}
    found = configs(lab, design="add_one", switches=switches, factors=factors)
    assert [config.model["width"] for config in found.values()] == [2, 8, 4]


@pytest.mark.parametrize(
    ("first", "second", "key"),
    [
        ({"model.attention": {"bias": 1}}, {"model.attention.bias": 2}, "model.attention.bias"),
        ({"model.attention": None}, {"model.attention": {"bias": 2}}, "model.attention.bias"),
        ({"~model.attention": None}, {"model.attention.bias": 2}, "model.attention.bias"),
        ({"model.act.slope": 2}, {"model.act": {"_target_": "toy.Gelu"}}, "model.act.slope"),
        ({"optimizer.betas": [0, 0]}, {"optimizer.betas.0": 0.5}, "optimizer.betas.0"),
        ({"model": {"_target_": "toy.Other", "width": 1}}, {"model.width": 2}, "model.width"),
        ({"model": "lstm"}, {"model": {"_target_": "toy.Net", "width": 2}}, "model"),
        ({"model.act": ACTIVATION}, {"model.act._target_": "toy.Gelu"}, "model.act._target_"),
        ({"model": "lstm"}, {"model": {"_target_": "toy.Other"}}, "model"),
    ],
)
def test_switches_collide_on_one_key_or_a_key_and_its_parent(lab, first, second, key):
    with pytest.raises(InputError, match=f"both set {key},"):
        configs(lab, switches={"A": first, "B": second})


def test_the_command_line_cannot_reach_a_switchs_key_through_a_mapping(lab):
    with pytest.raises(InputError, match=r"model\.attention\.bias belongs to the switch A"):
        configs(lab, "model.attention={bias:1}", switches={"A": {"model.attention.bias": False}})


def test_a_mapping_on_the_command_line_merges_into_the_study_file():
    before = load_study("smoke", {}).file
    change = {"train": {"steps": 7}}
    assert load_study("smoke", {"base": change}).file.base == merge(before.base, change)
    assert list(load_study("smoke", {"~switches.S": None}).file.switches) == ["M", "D"]
    assert before.baselines and load_study("smoke", {"baselines": {}}).file.baselines == {}
    with pytest.raises(InputError, match=r"would drop `model: dnc`.* model\.cells="):
        load_study("smoke", {"base": {"model": {"cells": 3}}})
