import pytest

from ablate.config.options import SWEEP_OPTIONS, Only
from ablate.errors import InputError
from ablate.study.grid import expand
from ablate.study.request import read_request
from tests.support.lab import STUDY

PARTS = {"norm": {"model.norm": True}, "bias": {"model.bias": True}, "wide": {"model.width": 8}}


def builtin(name, *overrides):
    return expand(read_request([f"study={name}", *overrides], SWEEP_OPTIONS))


def models(grid):
    """Each variant's model options."""
    return {spec.variant: spec.config.options("model") for spec in grid.runs}


@pytest.mark.parametrize(
    ("name", "cells"),
    [
        ("smoke", 9 * 2),
        ("quick", 9 * 3 * 5),
        ("paper", 10 * 3 * 10),
        ("long_lag", 4 * 6 * 5),
        ("ideas", 16 * 2 * 8),
    ],
)
def test_builtin_studies_have_a_run_for_each_cell(name, cells):
    assert len({spec.folder for spec in builtin(name).runs}) == cells


def test_the_papers_variants_have_the_switches_that_their_names_show():
    options = models(builtin("paper", "study.seeds=1"))
    letters = ["", "-M", "-S", "-D", "-MS", "-MD", "-SD", "-MSD"]
    assert list(options) == [*(f"DNC{each}" for each in letters), "RNN", "LSTM"]
    for each in letters:
        on = [options[f"DNC{each}"][key] for key in ("masking", "sharpness", "deallocation")]
        assert on == [letter in each for letter in "MSD"]


def test_cells_come_seed_by_seed(lab):
    cells = lab.grid("study.seeds=[5,2]").runs
    assert [(spec.seed, spec.variant) for spec in cells] == [
        (5, "Toy"), (5, "Toy-W"), (2, "Toy"), (2, "Toy-W"),
    ]  # fmt: skip


def test_leave_one_out_starts_from_everything(lab):
    lab.write(switches=PARTS, design="leave_one_out")
    assert models(lab.grid()) == {
        "Toy": {"norm": True, "bias": True, "width": 8},
        "Toy without norm": {"bias": True, "width": 8},
        "Toy without bias": {"norm": True, "width": 8},
        "Toy without wide": {"norm": True, "bias": True},
    }


def test_add_one_starts_from_nothing(lab):
    lab.write(switches=PARTS, design="add_one")
    assert models(lab.grid()) == {
        "Toy": {},
        "Toy +norm": {"norm": True},
        "Toy +bias": {"bias": True},
        "Toy +wide": {"width": 8},
    }


def test_factors_extras_and_exclusions(lab):
    lab.write(
        switches={"B": {"model.bias": True}},
        factors={"width": [2, 4, 8]},
        variants={"Huge": {"model.width": 99}},
        exclude=[{"B": True, "width": 8}, "Toy width=4"],
    )
    assert models(lab.grid()) == {
        "Toy width=2": {"width": 2},
        "Toy width=8": {"width": 8},
        "Toy-B width=2": {"bias": True, "width": 2},
        "Toy-B width=4": {"bias": True, "width": 4},
        "Huge": {"width": 99},
    }


def test_precedence_is_base_then_task_then_command_line_then_variant(lab):
    keys = ["model.a", "model.b", "model.c", "model.d"]
    lab.write(
        base=STUDY["base"] | dict.fromkeys(keys, "base"),
        tasks={"sum": dict.fromkeys(keys[1:], "task")},
        switches={},
        variants={"Last": {"model.d": "variant"}},
    )
    options = models(lab.grid("model.c=line", "model.d=line"))["Last"]
    assert options == {"a": "base", "b": "task", "c": "line", "d": "variant"}


def test_only_selects_a_part(lab):
    cells = lab.grid().select(Only(variants=["Toy-W"], seeds=[1]))
    assert [spec.label for spec in cells] == ["Toy-W on Sum, seed 1"]
    with pytest.raises(InputError, match="Did you mean Toy-W"):
        lab.grid().select(Only(variants=["Toy-w"]))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"base": STUDY["base"] | {"model.width": 8}}, "have the same settings"),
        ({"variants": {"Twin": {"train.checkpoint_seconds": 1}}}, "have the same settings"),
        ({"switches": {"A": {"model.width": 8}, "B": {"model.width": 9}}}, "both set model.width"),
        ({"switches": {"A": {}}}, "sets nothing"),
        ({"switches": {"A": {"model.width": 8, "train.steps": 9}}}, "judged alike"),
        ({"switches": {f"s{i}": {f"model.o{i}": 1} for i in range(64)}}, "limit is 100,000"),
        ({"factors": {"depth": [2, 2]}}, "distinct levels"),
        ({"baselines": {"Toy-W": {"model.width": 3}}}, "Two variants are called Toy-W"),
        ({"seeds": [1, 2, 1]}, "1 is listed twice"),
        ({"seeds": 0}, "grid is empty"),
        ({"seeds": 10**12}, "limit of 100,000"),
        ({"tasks": []}, "grid is empty"),
        ({"exclude": ["Toy", "Toy-W"]}, "grid is empty"),
        ({"exclude": ["Toy"]}, "compared with"),
        ({"exclude": [{"X": True}]}, "X is no switch"),
        ({"design": "latin"}, "design cannot be"),
        ({"swiches": {}}, "Did you mean switches"),
        ({"format_version": 2}, "Upgrade ablate"),
        ({"probes": {"p": {"_target_": "toy.weight_norm", "tasks": ["Sun"]}}}, "no task Sun"),
        ({"claims": [{"text": "?", "task": "Sum", "switch": "X", "expect": "lower"}]}, "X"),
    ],
)
def test_a_study_that_makes_no_sense_is_refused(lab, changes, message):
    lab.write(**changes)
    with pytest.raises(InputError, match=message):
        lab.grid()


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("model.masking=true", "belongs to the switch M"),
        ("seed=3", "study.seeds"),
        ("model.cels=3", "Did you mean cells"),
        ("+model.cels=3", "Did you mean cells"),
        ("model=dnc_m", "have the same settings"),
    ],
)
def test_a_command_line_cannot_undo_the_design(override, message):
    with pytest.raises(InputError, match=message):
        builtin("smoke", override)


@pytest.mark.parametrize(("key", "meant"), [("optimiser", "optimizer"), ("trian.steps", "train")])
def test_a_misspelt_setting_is_refused_and_not_passed_over(key, meant, lab):
    lab.write(base=STUDY["base"] | {key: 1})
    with pytest.raises(InputError, match=f"Did you mean {meant}"):
        lab.grid()


def test_a_value_of_ones_own_is_named_only_if_no_cell_reads_it(lab):
    own = {"models": 8, "spare": 1, "timeout": "30m"}
    lab.write(base=STUDY["base"] | own, switches={"W": {"model.width": "${oc.select:models,4}"}})
    spare, timeout = lab.grid().plan.remarks
    assert spare.startswith("spare is no setting")
    assert timeout.endswith("on the command line.")
