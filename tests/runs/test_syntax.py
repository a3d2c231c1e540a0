"""The digests here were made by the release of format 1, under the Python that each is filed by."""

import pytest

from ablate.runs.fingerprint import Fingerprinter

SOURCES = {
    "x = f\"{d['a']}\"": {"3.11": "297e28f81bb1", "3.12": "07fe08a2a949", "3.13": "07fe08a2a949"},
    "x = f\"it's {d['a']!r:>{w}} {{}}\\n\"": {
        "3.11": "4e863f21842a",
        "3.12": "4e863f21842a",
        "3.13": "4e863f21842a",
    },
    "x = f\"{f'{a}' if b else (lambda: 1)()} {1 if c else 2:.2f}\"": {
        "3.11": "56675b7f1c1c",
        "3.12": "76fba49c0bda",
        "3.13": "76fba49c0bda",
    },
    'x = f\'"{a}" {" ".join(b)}\'': {
        "3.11": "4d5aae791af2",
        "3.12": "fdf152dc1ae1",
        "3.13": "fdf152dc1ae1",
    },
    'def f():\n    "doc"\n    print(f"{a=} \\t é { {1: 2}[\'k\'] }")': {
        "3.11": "68f3fa63a437",
        "3.12": "fe5009bf9f53",
        "3.13": "fe5009bf9f53",
    },
}


@pytest.mark.parametrize("source", SOURCES)
def test_the_same_code_is_not_stale_under_another_python(source, tmp_path):
    (tmp_path / "net.py").write_text(source, encoding="utf-8")
    code = Fingerprinter(tmp_path)
    present = code.of(["net.Net"])
    assert present == {"net": SOURCES[source]["3.11"]}
    for stored in SOURCES[source].values():
        assert code.differences({"net": stored}, present) == []
        assert {"net": stored} in code.former(["net.Net"])

    (tmp_path / "net.py").write_text(source.replace("{a", "{z").replace("'a'", "'z'"), "utf-8")
    edited = Fingerprinter(tmp_path)
    for stored in SOURCES[source].values():
        assert edited.differences({"net": stored}, edited.of(["net.Net"])) == ["net"]
