"""Programs written against a release keep working: nothing goes, and nothing new is required."""

import json
from pathlib import Path

import pytest

from ablate.config.run import flatten
from tests.release import surface

RELEASED = json.loads(Path(__file__).with_name("format_1.json").read_text())


def test_every_name_takes_the_arguments_that_it_took():
    names = surface.names()
    assert RELEASED["names"].keys() - names.keys() == set()
    for name, before in RELEASED["names"].items():
        if before is None:
            continue
        added = [each for each in names[name] if each not in before]
        assert [each for each in names[name] if each in before] == before, name
        assert all(default or kind.startswith("VAR") for _, kind, default in added), name
        positional = [each for each in before if each[1].startswith("POSITIONAL")]
        assert names[name][: len(positional)] == positional, name


@pytest.mark.parametrize("command", RELEASED["commands"])
def test_every_command_takes_the_options_that_it_took(command, tmp_path):
    assert set(RELEASED["commands"][command]) <= set(surface.options(command, tmp_path))


def test_every_config_key_has_the_default_that_it_had():
    now = flatten(surface.configs())
    before = flatten(RELEASED["configs"])
    assert {key: now.get(key, "gone") for key in before} == before


def test_every_study_and_every_key_of_a_study_file_remains():
    assert set(RELEASED["study keys"]) <= set(surface.study_keys())
    assert set(RELEASED["studies"]) <= set(surface.studies())
