import pytest

from ablate.cli.preview import _differences
from ablate.errors import InputError
from ablate.runs.identity import RunNamer
from tests.support.lab import STUDY
from tests.training.edits.parts import config_of

GELU = {"_target_": "torch.nn.GELU"}


def id_of(edits):
    return RunNamer().run_id(config_of("Net", edits))


def test_an_id_follows_what_edits_do_and_not_how_they_are_written():
    first = id_of({"a": {"freeze": ["stem", "head"]}, "b": {"remove": "*.bn"}})
    regrouped = {"x": {"remove": ["*.bn"]}, "y": {"freeze": "head"}, "z": {"freeze": "stem"}}
    assert id_of(regrouped | {"off": None}) == first
    assert id_of({"a": None, "b": {"remove": None}}) == id_of(None)
    assert "edits" not in config_of("Net", {"a": None}).curve_settings()

    distinct = [{kind: "stem"} for kind in ("remove", "reset", "freeze")] + [{"freeze": "head"}]
    distinct += [{"replace": "stem", "with": new} for new in (GELU, GELU | {"approximate": "tanh"})]
    assert len({id_of(None), *(id_of({"a": edit}) for edit in distinct)}) == 7


def test_switches_add_their_edits_to_the_bases_and_null_turns_one_off(lab):
    lab.write(
        base=STUDY["base"] | {"edits": {"head": {"freeze": "layers.2"}}},
        switches={"D": {"edits": {"drop": {"remove": "*:Dropout"}}}, "H": {"edits.head": None}},
        variants={"Plain": {"edits": None, "model.width": 2}},
        seeds=1,
    )
    configs = {spec.variant: spec.config for spec in lab.grid().runs}
    assert {name: sorted(config.edits) for name, config in configs.items()} == {
        "Toy": ["head"],
        "Toy-D": ["drop", "head"],
        "Toy-H": [],
        "Toy-DH": ["drop"],
        "Plain": [],
    }
    assert _differences(configs["Toy"], configs["Toy-DH"]) == [
        "edits.drop.remove=*:Dropout",
        "edits.head=null",
    ]
    for typed in ("edits.own={reset:layers.*}", "edits.own.reset=layers.*"):
        assert lab.jobs(typed)[0].config.edits["own"] == {"reset": "layers.*"}


def test_a_factor_may_list_patterns(lab):
    lab.write(switches={}, factors={"edits.a.freeze": [None, "layers.0", "layers.*"]}, seeds=1)
    assert [job.config.edits.get("a") for job in lab.jobs()] == [
        None,
        {"freeze": "layers.0"},
        {"freeze": "layers.*"},
    ]


def test_two_switches_cannot_set_one_edit(lab):
    lab.write(switches={name: {"edits.a": {"remove": name}} for name in "AB"})
    with pytest.raises(InputError, match=r"both set edits\.a\.remove"):
        lab.grid()


def test_a_replacements_code_is_part_of_the_runs(lab):
    (lab.folder / "extra.py").write_text("from torch.nn import GELU as New\n")
    edit = {"replace": "layers.1", "with": {"_target_": "extra.New"}}
    lab.write(switches={"R": {"edits.a": edit}}, seeds=1)
    assert ["extra" in job.fingerprint for job in lab.jobs()] == [False, True]


@pytest.mark.parametrize(
    ("edits", "message"),
    [
        (["stem"], "^edits: it maps names to edits"),
        ({"freeze": "stem"}, r"^edits\.freeze cannot be 'stem'\. Name the edit"),
        ({"a": False}, r"^edits\.a cannot be False\. Write"),
        ({"a": {"frezee": "stem"}}, r"no setting edits\.a\.frezee\. Did you mean freeze"),
        ({"a": {"freeze": "x", "reset": "x"}}, r"^edits\.a has both reset and freeze"),
        ({"a": {"freeze": []}}, "Give a pattern"),
        ({"a": {"freeze": 1.1}}, "in quotes"),
        ({"a": {"replace": "x"}}, "go together"),
        ({"a": {"remove": "x", "with": GELU}}, "go together"),
        ({"a": {"with": GELU}}, "nothing to replace"),
        ({"a": {"replace": "x", "with": "torch.nn.GELU"}}, "needs a `_target_`"),
        ({name: {"replace": "x", "with": GELU} for name in "ab"}, "both replace x"),
    ],
)
def test_a_malformed_edit_is_named(edits, message):
    with pytest.raises(InputError, match=message):
        config_of("Net", edits)
