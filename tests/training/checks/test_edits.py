import logging

import pytest
import torch

from ablate.errors import InputError
from ablate.training.checks.edits import check_edits
from ablate.training.doubts import Doubts
from ablate.training.preflight import effective_edits
from tests.training.edits.parts import HERE, built, config_of, inputs

NARROW = {"_target_": "torch.nn.Conv1d", "in_channels": 4, "out_channels": 3, "kernel_size": 1}


@pytest.fixture
def said(caplog):
    def check(model, edits, *allowed, lists_matches=False):
        with caplog.at_level(logging.WARNING, "ablate"):
            doubts = Doubts(allowed)
            check_edits(config_of(model, edits), doubts, lists_matches=lists_matches)
        return [*caplog.messages, *doubts.warnings]

    return check


@pytest.mark.filterwarnings("ignore:.*nested tensors")
@pytest.mark.parametrize(
    ("model", "edit", "message"),
    [
        ("Net", {"remove": "stem"}, r"\(remove stem\) breaks the model in blocks\.0\.bn: Runtime"),
        ("Net", {"replace": "stem", "with": NARROW}, r"\(replace stem\) breaks the model"),
        ("Encoder", {"remove": "*.out_proj"}, "has no attribute 'weight'"),  # It is never called.
    ],
)
def test_the_edit_that_breaks_the_model_is_named_alone(model, edit, message):
    edits = {"fine": {"freeze": "head"}, "bad": edit, "also_fine": {"remove": "*:Dropout"}}
    with pytest.raises(InputError, match=rf"^edits\.bad .*{message}") as refusal:
        check_edits(config_of(model, edits), Doubts())
    assert "fine" not in str(refusal.value)


def test_a_crash_of_the_unedited_model_is_not_blamed_on_an_edit():
    config = config_of("Net", {"a": {"remove": "*.bn"}}, **{"model.is_broken": True})
    with pytest.raises(ZeroDivisionError):
        check_edits(config, Doubts())


def test_matches_are_listed_briefly_and_sound_edits_get_no_warning(said):
    edits = {"a": {"remove": ["*.norm?", "*.dropout*"]}, "b": {"freeze": "stack.*"}}
    assert said("Encoder", edits) == []
    assert said("Encoder", edits, lists_matches=True) == [
        "edits.a (remove *.norm?, *.dropout*) matches stack.layers.0.dropout, "
        "stack.layers.0.norm1, stack.layers.0.norm2, stack.layers.0.dropout1, "
        "... stack.layers.1.dropout2 (10 in all).",
        "edits.b (freeze stack.*) matches stack.layers.",
    ]


@pytest.mark.parametrize(
    ("edit", "warning"),
    [
        ({"remove": ["unused", "layers.1"]}, "may do nothing at unused"),
        ({"remove": "layers.0"}, "leaves the same module in place at layers.2"),
        ({"freeze": "layers.0"}, "also reaches layers.2.weight, layers.2.bias"),
    ],
)
def test_an_edit_that_may_not_do_what_was_meant_gets_a_warning(said, edit, warning):
    [message] = said("Shared", {"a": edit})
    assert "edits.a" in message
    assert warning in message


@pytest.mark.parametrize(
    ("pattern", "fault", "cause"),
    [
        ("unused", "idle_edit", "does nothing, since a batch never called unused"),
        ("head", "other_outputs", r"outputs have the shape \[6, 4\] and not \[6, 2\]"),
    ],
)
def test_an_edit_that_misses_its_aim_is_refused_unless_allowed(said, pattern, fault, cause):
    with pytest.raises(InputError, match=rf"{cause}.*train\.allow=\[{fault}\]"):
        said("Shared", {"a": {"remove": pattern}})
    [warning] = said("Shared", {"a": {"remove": pattern}}, fault)
    assert warning.endswith("The study allows that.")


def residual(form):
    return {"_target_": f"{HERE}.Residual", "form": form}


@pytest.mark.parametrize(
    ("model", "pattern"),
    [
        *((residual(form), "branch") for form in ("plain", "in place", "scaled", "parallel")),
        *((residual(form), "branch") for form in ("normed", "reshaped", "subtracted")),
        (residual("plain"), "branch.*"),
        ("Net", "*.conv"),
        ("Encoder", "*.self_attn"),
        ("Encoder", "*.linear?"),
    ],
)
def test_removing_a_residual_branch_is_refused_and_the_fix_is_not(said, model, pattern):
    with pytest.raises(InputError, match=r"into x \+ x at .* write `zero` in place of `remove`"):
        said(model, {"a": {"remove": pattern}})
    assert said(model, {"a": {"zero": pattern}}) == []


@pytest.mark.parametrize(
    ("model", "pattern"),
    [
        (residual("plain"), "branch.0"),
        (residual("normed"), ["norm", "branch.1"]),
        (residual("pooled"), "norm"),
        (residual("long skip"), "other"),
        (residual("parallel"), "norm"),
        ("Net", ["*.bn", "*.act", "*.drop"]),
        ("Net", "blocks.0"),
        ("Encoder", "stack.layers"),
    ],
)
def test_a_removal_that_doubles_nothing_passes(said, model, pattern):
    assert said(model, {"a": {"remove": pattern}}) == []


def test_a_zeroed_branch_gives_the_model_written_without_it():
    plain, x = built(residual("normed")).eval(), inputs()
    edited = built(residual("normed"), {"a": {"zero": "branch"}}).eval()
    assert torch.equal(edited(x), plain.head(x[:, 0])) and not list(edited.branch.parameters())

    plain, edited = built("Encoder"), built("Encoder", {"a": {"zero": "*.self_attn"}})
    for layer in plain.stack.layers:
        x = layer.norm1(x)
        x = layer.norm2(x + layer.linear2(layer.activation(layer.linear1(x))))
    torch.testing.assert_close(edited(inputs()), plain.head(x[:, 0]))


def test_what_an_edit_cannot_reach_is_named(said):
    model = {"_target_": f"{HERE}.Encoder", "dropout": 0.1}
    [warning] = said(model, {"a": {"remove": "*:Dropout"}})
    assert "leaves the dropout inside stack.layers.0.self_attn" in warning
    [warning] = said(residual("counting"), {"a": {"freeze": "other"}})
    assert "does not stop the buffers other.calls" in warning


def test_a_replacements_default_makes_no_new_variant():
    def effective(**options):
        edit = {"replace": "*.act", "with": {"_target_": "torch.nn.GELU", **options}}
        return effective_edits(config_of("Net", {"a": edit}))

    assert effective() == effective(approximate="none") != effective(approximate="tanh")
