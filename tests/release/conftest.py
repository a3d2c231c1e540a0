import os
import shutil
import sys
from pathlib import Path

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


@pytest.fixture
def project(folder):
    """That folder, with the code that the docs leave to their reader."""
    shutil.copytree(Path(__file__).with_name("project"), folder, dirs_exist_ok=True)
    for module in folder.glob("*.py"):
        sys.modules.pop(module.stem, None)  # Another test's may have this name.
    return folder
