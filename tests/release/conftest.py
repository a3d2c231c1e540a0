import shutil
import sys
from pathlib import Path

import pytest

from tests.support.in_process import working_in


@pytest.fixture
def folder(tmp_path):
    with working_in(tmp_path / "project") as folder:
        yield folder


@pytest.fixture
def project(folder):
    """That folder, with the code that the docs leave to their reader."""
    shutil.copytree(Path(__file__).with_name("project"), folder, dirs_exist_ok=True)
    for module in folder.glob("*.py"):
        sys.modules.pop(module.stem, None)  # Another test's may have this name.
    return folder
