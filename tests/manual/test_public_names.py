"""Every public name gives its arguments, and an example that runs."""

import doctest
import inspect
import re

import pytest

from tests.manual.docstrings import is_called, public_names

NAMES = [pytest.param(value, id=name) for name, value in public_names().items()]


@pytest.mark.parametrize("value", NAMES)
def test_each_argument_is_named(value):
    arguments = inspect.signature(value).parameters if is_called(value) else ()
    section = inspect.getdoc(value).partition("\nArgs:\n")[2].partition("\n\n")[0]
    assert re.findall(r"^    \**(\w+):", section, re.MULTILINE)[: len(arguments)] == [*arguments]


@pytest.mark.slow
@pytest.mark.parametrize("value", NAMES)
def test_the_example_runs(value, tmp_path, monkeypatch, in_process):
    monkeypatch.chdir(tmp_path)
    example = doctest.DocTestParser().get_doctest(inspect.getdoc(value), {}, value.__name__, "", 0)
    assert any(each.want for each in example.examples), "It shows no value."
    assert doctest.DocTestRunner(optionflags=doctest.ELLIPSIS).run(example).failed == 0
