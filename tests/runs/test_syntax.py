"""The digests here were made by the release of format 1, under Python 3.11."""

import pytest

from ablate.runs.fingerprint import Fingerprinter

SOURCES = {
    "x = f\"{d['a']}\"": "297e28f81bb1",
    "x = f\"it's {d['a']!r:>{w}} {{}}\\n\"": "4e863f21842a",
    "x = f\"{f'{a}' if b else (lambda: 1)()} {1 if c else 2:.2f}\"": "56675b7f1c1c",
    'x = f\'"{a}" {" ".join(b)}\'': "4d5aae791af2",
    'def f():\n    "doc"\n    print(f"{a=} \\t é { {1: 2}[\'k\'] }")': "68f3fa63a437",
}


@pytest.mark.parametrize("source", SOURCES)
def test_the_same_code_has_the_same_digest_under_any_python(source, tmp_path):
    (tmp_path / "net.py").write_text(source, encoding="utf-8")
    assert Fingerprinter(tmp_path).of(["net.Net"]) == {"net": SOURCES[source]}

    (tmp_path / "net.py").write_text(source.replace("{a", "{z").replace("'a'", "'z'"), "utf-8")
    assert Fingerprinter(tmp_path).of(["net.Net"])["net"] != SOURCES[source]
