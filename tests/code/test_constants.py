"""A constant is rewritten in its one place, or refused."""

import pytest

from ablate.code.constants import rewritten
from ablate.errors import InputError


def rewrite(constants, **sources):
    files = {f"{name.replace('__', '/')}.py": text.encode() for name, text in sources.items()}
    return {path: text.decode() for path, text in rewritten(files, constants).items()}


@pytest.mark.parametrize(
    ("before", "value", "after"),
    [
        ("N = 8  # layers\r\nM = N\r\n", 12, "N = 12  # layers\r\nM = N\r\n"),
        ("\ufeffé = 'é'; N: int = -1\n", "it's", "\ufeffé = 'é'; N: int = \"it's\"\n"),
        ("M, N = 1, 2**19\n", 1e-5, "M, N = 1, 1e-05\n"),
        ("N = (0.9,\n     0.95)\nM = 1\n", [0.8], "N = (0.8,)\nM = 1\n"),
        ("N = {'a': 1, 'b': 2}\n", {"b": None}, "N = {'a': 1, 'b': None}\n"),
        ("class C:\n N: int = field(default=1)\n", 2, "class C:\n N: int = field(default=2)\n"),
        ("if main:\n N = 1\ndef f():\n N = 3\n", 2, "if main:\n N = 2\ndef f():\n N = 3\n"),
        ("N = 1\nclass C:\n def f(s): s.N = N\n", True, "N = True\nclass C:\n def f(s): s.N = N\n"),
        ("N = True\n", "no", "N = False\n"),
        ("N = 1.0\n", float("inf"), 'N = float("inf")\n'),
    ],
)
def test_only_the_literal_changes(before, value, after):
    assert rewrite({"N": value}, model=before) == {"model.py": after}


def test_the_value_that_it_has_changes_nothing():
    assert rewrite({"N": 0.001}, model="N = 1e-3\n") == {}
    assert rewrite({"N": 2048}, model="N = 2 * 2**10\n") == {}


TWICE = {"train": "N = 1\n", "lib__train": "N = 1\n", "model": "class Config:\n N = 1\n"}


@pytest.mark.parametrize(
    ("constants", "path"),
    [
        ({"train": {"N": 2}}, "train.py"),
        ({"lib.train.N": 2}, "lib/train.py"),
        ({"Config": {"N": 2}}, "model.py"),
        ({"model": {"N": 2}}, "model.py"),
    ],
)
def test_a_module_or_a_class_tells_two_apart(constants, path):
    assert list(rewrite(constants, **TWICE)) == [path]


@pytest.mark.parametrize(
    ("constants", "sources", "message"),
    [
        ({"N": 2}, TWICE, "constants.train.N or constants.lib.train.N or constants.Config.N"),
        ({"depth": 2}, {"m": "DEPTH = 1"}, "Did you mean DEPTH"),
        ({"n": {"N": 2}}, {"m": "N = 1"}, "Did you mean constants.m.N"),
        ({"N": 2, "m": {"N": 3}}, {"m": "N = 1"}, "are one constant"),
        ({"N": 2}, {"m": "def f():\n N = 1"}, "no module or class body assigns N"),
        ({"N": 2}, {"m": "N = = 1"}, "m.py mentions it, and is not valid Python"),
        ({"N": 2}, {"m": "class C:\n N = 1\nC(N=3)"}, "only a default, which m.py, line 3"),
        ({"N": False}, {"m": "N = 'batch'"}, "Put it in quotes"),
        ({"N": 2}, {"m": "N = f()"}, "not given a literal"),
        ({"N": 2}, {"m": "N = M = 1"}, "not given a literal"),
        ({"N": 2}, {"m": "N = 1\nif big:\n N //= 2"}, "again in m.py, line 3"),
        ({"N": 2}, {"m": "N = 1\nfor N in x: pass"}, "again in m.py, line 2"),
        ({"N": 2}, {"m": "N = 1\nfrom local import N"}, "again in m.py, line 2"),
        ({"N": 2}, {"m": "N = 1\ndef f():\n global N\n N = 3"}, "again in m.py, line 4"),
        ({"N": 2}, {"m": "N = 1", "t": "import m as k\nk.N = 3"}, "again in t.py, line 2"),
        ({"N": 2}, {"m": "class C:\n N = 1\n def f(self): self.N = 3"}, "again in m.py, line 3"),
        ({"N": 2}, {"m": "class C:\n N = 1\na = cli(C)\na.N = 3"}, "again in m.py, line 4"),
    ],
)
def test_an_unclear_constant_is_refused(constants, sources, message):
    with pytest.raises(InputError, match=message):
        rewrite(constants, **sources)
