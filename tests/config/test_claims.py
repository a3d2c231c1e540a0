import re

import pytest
from pydantic import ValidationError

from ablate.config.plan import Claim, Published, check_claims
from ablate.errors import InputError
from tests.support.simulation import BY_FINAL, TO_SOLVE, factorial_plan

VALID = {"text": "It helps.", "task": "copy", "switch": "M", "expect": "faster"}
OF_VARIANT = {"switch": None, "variant": "Net-M"}


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"variant": "Net"}, "either `switch` or `variant`"),
        ({"expect": "similar"}, "`within` go together"),
        ({"expect": "best"}, "go with `variant`"),
        (OF_VARIANT | {"against": "Net", "value": 5}, "only one of"),
        ({"probe": "links"}, "`measurement` go together"),
        ({"probe": "links", "measurement": "forward"}, "higher, lower or similar"),
    ],
)
def test_a_claim_asks_one_question(changes, message):
    with pytest.raises(ValidationError, match=message):
        Claim(**VALID | changes)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"task": "cpy"}, "Did you mean copy?"),
        ({"switch": "X"}, "X is not a switch"),
        ({"given": {"D": "half"}}, "half is not a level of D"),
        ({"given": {"M": "off"}}, "no two variants on copy differ in M alone"),
        (OF_VARIANT | {"variant": "Net"}, "compares Net with itself"),
        ({"expect": "lower"}, "Expect faster or slower"),
        ({"task": "final"}, "Expect better or worse"),
        ({"expect": "similar", "within": 0.8}, "a factor of steps above 1"),
    ],
)
def test_a_claim_must_fit_the_study(changes, message):
    tasks = {"copy": TO_SOLVE, "final": BY_FINAL}
    with pytest.raises(InputError, match=re.escape(message)):
        check_claims(factorial_plan(tasks=tasks, claims=[Claim(**VALID | changes)]))


def test_a_looser_threshold_must_be_looser():
    with pytest.raises(InputError, match="no looser"):
        check_claims(factorial_plan(looser_thresholds={"copy": 0.005}))


def test_built_in_figures_can_be_amended_and_a_wrong_name_is_caught():
    entry = Published.model_validate({"builtin": "repeat_copy_loss_10", "task": "mine"})
    assert (entry.task, entry.below, entry.values["DNC-SD"]) == ("mine", 10, "3,550")
    with pytest.raises(ValidationError, match="Did you mean babi_table1"):
        Published.model_validate({"builtin": "babi_table"})


def test_the_tasks_of_the_published_babi_table_average_to_its_means():
    table = Published.model_validate({"builtin": "babi_table1"})
    for variant, parts in table.parts.items():
        assert list(parts) == [str(task) for task in range(1, 21)]
        mean = sum(float(cell.split()[0]) for cell in parts.values()) / 20
        printed = 17.5 if variant == "DNC" else float(table.values[variant].split()[0])
        assert mean == pytest.approx(printed, abs=0.11)  # `protocol` explains the DNC's misprint
