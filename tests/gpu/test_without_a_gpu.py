"""Runs this folder's other tests on stand-ins for a GPU, which need a process of their own."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch

HERE = Path(__file__).parent

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(sys.platform != "linux" or not shutil.which("g++"), reason="needs g++"),
    pytest.mark.skipif(torch.cuda.is_available(), reason="make test-gpu runs them on the GPU"),
]


def skipped_of(*arguments):
    """Run tests, which must pass, and return the reasons of those that were skipped."""
    command = [sys.executable, "-m", "pytest", "-p", "tests.gpu.stand_in", "-qrs", "-m", "gpu"]
    command += ["--tb=short", "--maxfail=5"]
    ended = subprocess.run(
        [*command, *arguments], cwd=HERE.parents[1], text=True, capture_output=True
    )
    assert ended.returncode == 0, ended.stdout[-20_000:] + ended.stderr[-2000:]
    return set(re.findall(r"^SKIPPED .*?: (.*)", ended.stdout, re.MULTILINE))


def test_the_rules_the_random_cells_and_the_golden_cases():
    assert skipped_of(HERE / "test_rules.py") == set()


def test_cells_drivers_and_training():
    assert skipped_of(HERE, "--ignore", HERE / "test_rules.py") == {"needs a real NVIDIA GPU"}
