import pytest

from ablate.config import components as builtins
from ablate.errors import InputError
from ablate.runs import fingerprint
from ablate.runs.fingerprint import Fingerprinter

FILES = {
    "net.py": "import torch\nfrom parts.blocks import block\n\nclass Net:\n    rate = 0.5\n",
    "parts/__init__.py": "",
    "parts/blocks.py": "from . import sizes\n\ndef block():\n    import late\n    return 1\n",
    "parts/sizes.py": "WIDTH = 3\n",
    "late.py": "raise SystemExit('a fingerprint runs nothing')\n",
    "plots.py": "COLOUR = 'red'\n",
}


def differences(before, folder, target):
    return fingerprint.differences(before, Fingerprinter(folder).of([target]))


@pytest.fixture
def changed_by(tmp_path):
    (tmp_path / "parts").mkdir()
    for name, code in FILES.items():
        (tmp_path / name).write_text(code)
    before = Fingerprinter(tmp_path).of(["net.Net"])

    def edit(name, old, new):
        assert old in FILES[name]
        (tmp_path / name).write_bytes(FILES[name].replace(old, new).encode())
        return differences(before, tmp_path, "net.Net")

    return edit


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("0.5", "0.5  # a comment"),
        ("rate = 0.5", "rate=(\n.50\n)"),
        ("class Net:\n", 'class Net:\n    """A docstring."""\n'),
        ("\n", "\r\n"),
        ("import torch", "\ufeffimport torch"),
        ("    ", "\t"),
    ],
)
def test_comments_and_formatting_are_ignored(changed_by, old, new):
    assert changed_by("net.py", old, new) == []


@pytest.mark.parametrize(
    ("name", "old", "new", "expected"),
    [
        ("net.py", "0.5", "0.6", ["net"]),
        ("parts/blocks.py", "1", "2", ["parts.blocks"]),
        ("parts/sizes.py", "3", "4", ["parts.sizes"]),
        ("late.py", "SystemExit", "ValueError", ["late"]),
        ("plots.py", "red", "blue", []),
    ],
)
def test_a_change_is_seen_in_whatever_the_model_imports(changed_by, name, old, new, expected):
    assert changed_by(name, old, new) == expected


def test_a_syntax_error_is_named_with_its_line(changed_by):
    with pytest.raises(InputError, match=r"sizes\.py, line 1"):
        changed_by("parts/sizes.py", "= 3", "= = 3")


def test_a_subclass_follows_the_revision_of_its_builtin(tmp_path, monkeypatch):
    (tmp_path / "mine.py").write_text("from ablate import DNC\n\nclass Mine(DNC):\n    pass\n")
    before = Fingerprinter(tmp_path).of(["mine.Mine"])
    monkeypatch.setitem(builtins.BUILTINS, "ablate.LSTM", builtins.Builtin("lstm", 99))
    assert differences(before, tmp_path, "mine.Mine") == []
    monkeypatch.setitem(builtins.BUILTINS, "ablate.DNC", builtins.Builtin("dnc", 99))
    assert differences(before, tmp_path, "mine.Mine") == ["dnc"]
