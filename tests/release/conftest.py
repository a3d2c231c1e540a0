import os
import sys

import pytest


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """A user's working folder. What commands import from it, or set, ends with the test."""
    (folder := tmp_path / "project").mkdir()
    monkeypatch.chdir(folder)
    monkeypatch.setattr(sys, "path", [*sys.path])
    monkeypatch.setattr(sys, "argv", [*sys.argv])
    environment = os.environ.copy()
    yield folder
    os.environ.clear()
    os.environ.update(environment)
    for name, module in list(sys.modules.items()):
        if str(getattr(module, "__dict__", {}).get("__file__")).startswith(str(tmp_path)):
            del sys.modules[name]
