"""Every public name gives its arguments, and an example that runs."""

import doctest
import inspect
import re
from importlib import import_module

import pytest

PACKAGES = [
    "ablate",
    "ablate.analysis",
    "ablate.models.dnc",
    "ablate.panels",
    "ablate.probes",
    "ablate.training.schedules",
]


def public_names():
    found = {}
    for package in map(import_module, PACKAGES):
        own = (
            n for n, v in vars(package).items() if inspect.getmodule(v) is package and n[0] != "_"
        )
        for name in getattr(package, "__all__", own):
            value = getattr(package, name)
            if inspect.isfunction(value) or (inspect.isclass(value) and value.__name__ == name):
                found.setdefault(value, f"{package.__name__}.{name}")
    return [pytest.param(value, id=name) for value, name in found.items()]


@pytest.mark.parametrize("value", NAMES := public_names())
def test_each_argument_is_named(value):
    is_constructed = not getattr(value, "_is_protocol", False) and not (
        inspect.isclass(value) and issubclass(value, Exception)
    )
    arguments = inspect.signature(value).parameters if is_constructed else ()
    section = inspect.getdoc(value).partition("\nArgs:\n")[2].partition("\n\n")[0]
    assert re.findall(r"^    \**(\w+):", section, re.MULTILINE)[: len(arguments)] == [*arguments]


@pytest.mark.slow
@pytest.mark.parametrize("value", NAMES)
def test_the_example_runs(value, tmp_path, monkeypatch, in_process):
    monkeypatch.chdir(tmp_path)
    example = doctest.DocTestParser().get_doctest(inspect.getdoc(value), {}, value.__name__, "", 0)
    assert any(each.want for each in example.examples), "It shows no value."
    assert doctest.DocTestRunner(optionflags=doctest.ELLIPSIS).run(example).failed == 0
