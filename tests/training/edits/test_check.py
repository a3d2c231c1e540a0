import logging

import pytest

from ablate.errors import InputError
from ablate.training.preflight import check_edits, effective_edits
from tests.training.edits.parts import config_of

NARROW = {"_target_": "torch.nn.Conv1d", "in_channels": 4, "out_channels": 3, "kernel_size": 1}


@pytest.fixture
def said(caplog):
    def check(model, edits, *, lists_matches=False):
        with caplog.at_level(logging.WARNING, "ablate"):
            check_edits(config_of(model, edits), lists_matches=lists_matches)
        return caplog.messages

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
        check_edits(config_of(model, edits), lists_matches=False)
    assert "fine" not in str(refusal.value)


def test_a_crash_of_the_unedited_model_is_not_blamed_on_an_edit():
    config = config_of("Net", {"a": {"remove": "*.bn"}}, **{"model.is_broken": True})
    with pytest.raises(ZeroDivisionError):
        check_edits(config, lists_matches=False)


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
        ({"remove": "unused"}, "may do nothing at unused"),
        ({"remove": "layers.0"}, "leaves the same module in place at layers.2"),
        ({"freeze": "layers.0"}, "also reaches layers.2.weight, layers.2.bias"),
        ({"remove": "head"}, "outputs have the shape [6, 4] and not [6, 2]"),
    ],
)
def test_an_edit_that_may_not_do_what_was_meant_gets_a_warning(said, edit, warning):
    [message] = said("Shared", {"a": edit})
    assert "edits.a" in message
    assert warning in message


def test_a_replacements_default_makes_no_new_variant():
    def effective(**options):
        edit = {"replace": "*.act", "with": {"_target_": "torch.nn.GELU", **options}}
        return effective_edits(config_of("Net", {"a": edit}))

    assert effective() == effective(approximate="none") != effective(approximate="tanh")
