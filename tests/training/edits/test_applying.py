import copy
import pickle

import pytest
import torch
from torch import nn
from torch.testing import assert_close

from ablate.errors import InputError
from ablate.training.trainer import Trainer
from tests.training.edits.parts import HERE, built, changed, config_of, inputs

GROUP_NORM = {"_target_": "torch.nn.GroupNorm", "num_groups": 2, "num_channels": "old.num_features"}
LINEAR = {
    "_target_": "torch.nn.Linear",
    "in_features": "old.in_features",
    "out_features": "old.out_features",
}


def one(**edit):
    return {"a": {key.rstrip("_"): value for key, value in edit.items()}}


def trained(config, steps=3):
    trainer = Trainer(config)
    for _ in range(steps):
        trainer.advance()
    return trainer


@pytest.mark.parametrize("pattern", ["*.bn", "*:BatchNorm1d", "blocks.*:_NormBase"])
def test_a_removal_gives_the_model_written_without_the_layer(pattern):
    plain, edited = built("Net").eval(), built("Net", one(remove=pattern)).eval()
    x = plain.stem(inputs().mT)
    for block in plain.blocks:
        x = block.conv(x.relu()) + x  # The in-place ReLU must not reach the skip connection.
    assert_close(edited(inputs()), plain.head(x.mean(-1)))
    assert set(edited.state_dict()) == {name for name in plain.state_dict() if ".bn." not in name}


@pytest.mark.parametrize("pattern", ["blocks", "blocks.*", ["blocks.0.bn", "blocks.?"]])
def test_nested_matches_and_lists_are_removed_whole(pattern):
    plain, edited = built("Net"), built("Net", one(remove=pattern))
    assert_close(edited(inputs()), plain.head(plain.stem(inputs().mT).mean(-1)))


def test_a_removed_module_returns_the_form_that_its_caller_unpacks():
    plain, edited = built("Tuples"), built("Tuples", one(remove=["lstm", "mixer", "in_training"]))
    assert not changed(plain, edited)  # Finding the forms has moved no statistics.
    assert all(module.training for module in edited.modules())
    expected = plain.head(plain.bn(inputs()[:, -1])) * 3
    for model in (copy.deepcopy(edited), pickle.loads(pickle.dumps(edited)), edited):
        assert_close(model(inputs()), expected)


@pytest.mark.parametrize(
    "edit",
    [
        one(remove="stack.layers.0"),
        one(remove="*.self_attn"),
        one(remove="*:LayerNorm"),
        one(remove="*.activation"),
        one(replace="*.activation", with_={"_target_": "torch.nn.Tanh"}),
        one(replace="stack.layers.0", with_={"_target_": f"{HERE}.Doubled"}),
    ],
)
def test_torchs_transformer_heeds_an_edit_in_evaluation_too(edit):
    edited = built("Encoder", edit)
    in_training = edited(inputs())  # which has no fast path, and here no dropout
    with torch.no_grad():
        assert_close(edited.eval()(inputs()), in_training)
    assert not torch.allclose(built("Encoder")(inputs()), in_training)
    assert torch.backends.mha.get_fastpath_enabled()


def test_a_replacement_takes_its_sizes_from_the_old_module_or_wraps_it():
    plain = built("Net").eval()
    edited = built("Net", one(replace="*.bn", with_=GROUP_NORM))
    assert [(b.bn.num_groups, b.bn.num_channels) for b in edited.blocks] == [(2, 8), (2, 8)]
    wrapped = built("Net", one(replace="head", with_={"_target_": f"{HERE}.Doubled"})).eval()
    assert_close(wrapped(inputs()), 2 * plain(inputs()))
    normed = {"_target_": "torch.nn.utils.parametrizations.weight_norm"}
    assert built("Net", one(replace="head", with_=normed)).head.parametrizations


def test_a_shared_module_is_edited_where_it_is_named_and_its_replacement_is_shared():
    plain, edited = built("Shared"), built("Shared", one(remove="layers.2"))
    assert_close(edited(inputs()), plain.head(plain.layers[0](inputs()[:, 0]).tanh()))
    layers = built("Shared", one(replace="layers.*:Linear", with_=LINEAR)).layers
    assert layers[0] is layers[2]


@pytest.mark.parametrize("edit", [one(reset="head"), one(replace="head", with_=LINEAR)])
def test_fresh_weights_follow_the_seed_and_nothing_else(edit):
    edited = built("Net", edit)
    assert changed(built("Net"), edited) == {"head.weight", "head.bias"}
    others = {"0": {"reset": "stem"}, "z": {"replace": "*.bn", "with": GROUP_NORM}}
    assert not changed(edited.head, built("Net", others | edit).head)
    assert changed(edited.head, built("Net", edit, seed=1).head)


def test_reset_reaches_attention_as_its_constructor_would():
    edited = built("Encoder", one(reset="*.0.self_attn"))
    assert changed(built("Encoder"), edited) == {
        "stack.layers.0.self_attn.in_proj_weight",
        "stack.layers.0.self_attn.out_proj.weight",
    }
    assert not edited.stack.layers[0].self_attn.out_proj.bias.any()


def test_frozen_weights_and_statistics_stay_as_they_were():
    model = trained(config_of("Net", one(freeze="blocks.0"))).network.model
    assert changed(built("Net"), model) == {n for n in model.state_dict() if "blocks.0" not in n}
    for each in (model, copy.deepcopy(model), pickle.loads(pickle.dumps(model))):
        each.eval().train()
        assert [name for name, m in each.named_modules() if not m.training] == ["blocks.0.bn"]


def test_edits_of_all_kinds_combine():
    edits = {
        "a": {"freeze": "blocks.*"},
        "b": {"reset": "blocks.1.conv"},  # which c takes out
        "c": {"remove": "blocks.1"},
        "d": {"replace": "*.bn", "with": GROUP_NORM},
        "e": {"replace": "blocks.0", "with": {"_target_": f"{HERE}.Doubled"}},
    }
    model = built("Net", edits)
    assert isinstance(model.blocks[0].inner.bn, nn.GroupNorm)
    assert [each.requires_grad for each in model.blocks.parameters()] == [False] * 4


def test_lazy_layers_fit_the_edited_model_and_otherwise_keep_their_weights():
    plain, edited = built("Lazy"), built("Lazy", one(remove=2) | {"b": {"freeze": "1"}})
    assert (plain[4].in_features, edited[4].in_features) == (10, 20)
    assert changed(plain, edited) == {"4.weight", "4.bias"}
    assert not edited.train()[1].training
    assert changed(plain, built("Lazy", one(reset="5"))) == {"5.weight", "5.bias"}


@pytest.mark.parametrize(
    ("model", "edits", "message"),
    [
        (
            "Net",
            one(remove="haed"),
            r"edits\.a: haed matches no module\. The nearest names are head",
        ),
        ("Net", one(freeze=["stem", "*.cnov"]), r"nearest names are blocks\.1\.conv"),
        ("Net", one(remove="bn"), r"Did you mean \*\.bn\? That names blocks\.0\.bn, blocks\.1\.bn"),
        ("Net", one(remove="ReLU"), r"Did you mean \*:ReLU\?"),
        ("Net", one(reset="head.*"), r"Did you mean head\?"),
        ("Net", one(remove="*:BatchNorm2d"), "classes nearest are BatchNorm1d"),
        ("Net", one(freeze="*.bias"), r"stem\.bias is a parameter"),
        ("Net", one(remove="zzz"), "The model holds stem, blocks, head"),
        ("Net", one(freeze="*.act"), "nothing to freeze"),
        ("Net", one(reset=["stem", "*.drop"]), "nothing to reset"),
        ("Scaled", one(reset="*"), r"edits\.a cannot reset 1\.gain, which nothing initialises"),
        ("Net", one(replace="stem", with_=GROUP_NORM), "at stem: Conv1d has no num_features"),
        ("Net", one(replace="*.bn", with_=GROUP_NORM | {"num_groups": 3}), "cannot build .* divis"),
        ("Net", one(replace="*.bn", with_=GROUP_NORM | {"esp": 1}), r"edits\.a\.with\.esp"),
        ("Net", one(replace="head", with_={"_target_": "torch.nn.Gelu"}), "torch.nn has no Gelu"),
        ("Net", one(replace="head", with_={"_target_": f"{HERE}.Signs"}), "gives no torch.nn.Mod"),
        (
            "Net",
            {name: {"replace": name, "with": LINEAR} for name in ("head", "h*")},
            "both replace head",
        ),
    ],
)
def test_an_edit_that_cannot_be_made_is_refused(model, edits, message):
    with pytest.raises(InputError, match=message):
        built(model, edits)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("edit", "backend"),
    [
        (one(freeze="controller"), "fused"),
        (one(reset="interface"), "fused"),
        (one(replace="output", with_=LINEAR), "fused"),
        (one(replace="interface.linear", with_={"_target_": f"{HERE}.Doubled"}), "compiled"),
    ],
)
def test_the_dncs_kernel_computes_the_edited_model_or_stands_aside(edit, backend):
    def run(edits, **settings):
        return trained(config_of("Net", None).model_copy(update=dnc | settings | {"edits": edits}))

    settings = config_of("Net", **{"task": "copy", "task.max_length": 3})
    dnc = {"task": settings.task, "model": {"_target_": "ablate.DNC", "hidden_size": 8}}
    auto, reference = run(edit), run(edit, backend="reference")
    assert auto.backend == backend
    assert_close(auto.network.state_dict(), reference.network.state_dict(), rtol=1e-3, atol=1e-5)
    assert changed(auto.network, run({}).network)
