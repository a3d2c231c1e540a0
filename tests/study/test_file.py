"""Study files as people save them."""

import pytest

from ablate.errors import InputError
from ablate.study.file import load_study

CLEAN = """\
name: Réseau
base:
  model: dnc
  optimizer.lr: 3e-3
switches:
  M: {model.masking: true}
tasks: [copy]
seeds: [0, 1]
"""


@pytest.fixture
def load(tmp_path):
    def load(content):
        path = tmp_path / "mine.yaml"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return load_study(str(path), {}).file

    return load


def test_the_clean_file(load):
    file = load(CLEAN)
    assert (file.name, file.base["optimizer.lr"], file.seeds) == ("Réseau", 0.003, [0, 1])


@pytest.mark.parametrize(
    "saved",
    [
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("\n", "  \n\n"),
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.replace("true", "True"),
        CLEAN.rstrip(),
        f"---\n# A title\n{CLEAN}baselines:\n",
    ],
)
def test_other_ways_to_save_it_give_the_same_study(load, saved):
    assert load(saved) == load(CLEAN)


@pytest.mark.parametrize(
    ("saved", "message"),
    [
        (CLEAN.encode("cp1252"), "Save it as UTF-8"),
        (CLEAN.replace("  ", "\t"), "line 3.*not tabs"),
        (CLEAN + "seeds: 3\n", "duplicate key seeds"),
        (CLEAN.replace("  M:", "  on:"), "Put it in quotes"),
        (CLEAN.replace("seeds", "Seeds"), "Did you mean seeds"),
        (CLEAN.replace("[0, 1]", "0, 1"), "a list such as"),
        (CLEAN.replace("[0, 1]", "0-9"), "a list such as"),
        (f"My study\n{CLEAN}", "line 2"),
        (f"{CLEAN}---\n{CLEAN}", "another document"),
        (CLEAN.replace("dnc", "!!python/object/apply:os.getcwd []"), "line 3"),
        (CLEAN.replace("[0, 1]", "9" * 5000), "4300 digits"),
        ("", "should map keys"),
        ("#" * 2**21, "1 MiB"),
    ],
    ids=lambda value: str(value)[-20:],
)
def test_an_ambiguous_file_is_refused_with_its_cause(load, saved, message):
    with pytest.raises(InputError, match=message):
        load(saved)


def test_a_file_that_expands_without_bound_is_refused(load):
    levels = [f"a{i}: &a{i} [{', '.join([f'*a{i - 1}'] * 9)}]" for i in range(1, 12)]
    with pytest.raises(InputError, match="limit"):
        load("\n".join(["a0: &a0 [x]", *levels]))


def test_a_study_cannot_take_the_name_of_a_results_folder(tmp_path):
    (tmp_path / "runs.yaml").write_text(CLEAN)
    with pytest.raises(InputError, match="cannot be called runs"):
        load_study(str(tmp_path / "runs.yaml"), {})


def test_null_on_the_command_line_empties_a_section():
    assert load_study("paper", {}).file.probes
    assert load_study("paper", {"probes": None}).file.probes == {}
