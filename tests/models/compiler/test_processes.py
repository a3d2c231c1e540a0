"""The cache on disk, and the builds for other processors. Each needs a process of its own."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from llvmlite import binding

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[3]

# It has no source file, like the cell of a notebook.
SCRIPT = """
import torch, ablate
torch.manual_seed(0)
layer, scale = torch.nn.Linear(4, 4), 3.0

def step(x, h):
    h = (layer(h) + x * scale).tanh()
    return h, h

arguments = step, torch.randn(3, 5, 4), torch.randn(3, 4)
for scale in (3.0, 5.0):
    found = ablate.scan(*arguments, backend="compiled")
    torch.testing.assert_close(found, ablate.scan(*arguments, backend="reference"))
print(found[0].sum().item().hex())
"""


def start(*arguments, **environment):
    environment = os.environ | {name: str(value) for name, value in environment.items()}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    return subprocess.Popen([sys.executable, *arguments], cwd=ROOT, env=environment, **pipes)


def last_line(process):
    output, _ = process.communicate()
    assert process.returncode == 0, output
    return output.splitlines()[-1]


def test_workers_share_one_file_which_is_replaced_only_when_damaged(tmp_path):
    workers = [start("-c", SCRIPT, ABLATE_CACHE=tmp_path) for _ in range(3)]
    (result,) = set(map(last_line, workers))
    (file,) = tmp_path.rglob("*.step")
    content, written = file.read_bytes(), file.stat().st_mtime_ns

    assert last_line(start("-c", SCRIPT, ABLATE_CACHE=tmp_path)) == result
    assert file.stat().st_mtime_ns == written

    file.write_bytes(content[:-200] + bytes(100))
    assert last_line(start("-c", SCRIPT, ABLATE_CACHE=tmp_path)) == result
    assert file.read_bytes() == content


def test_a_cache_that_cannot_be_written(tmp_path):
    (tmp_path / "steps").mkdir(mode=0o555)
    if os.access(tmp_path / "steps", os.W_OK):  # as root, whom only a file in its place stops
        (tmp_path / "steps").rmdir()
        (tmp_path / "steps").touch()
    assert float.fromhex(last_line(start("-c", SCRIPT, ABLATE_CACHE=tmp_path)))
    assert not list(tmp_path.rglob("*.step"))


RUN_TESTS = """
import sys, pytest
from ablate.models.simd.compiler import LANES
assert LANES == 4
sys.exit(pytest.main(["-q", "-p", "no:cacheprovider", "-m", "not slow", *sys.argv[1:]]))
"""

COMPILE_ONLY = """
from ablate.models.compiler.compiled import require_compilable
from ablate.models.compiler.emit import _compile
from ablate.models.compiler.loop import ScanRequest
from ablate.models.simd.compiler import LANES
from tests.models.compiler.test_rules import cell, inputs_for

names = "sigmoid", "log", "sin", "masks", "sort", "scatter_add", "embedding", "linear", "cumsum"
program = require_compilable(ScanRequest.of(cell, inputs_for(names, "ordinary", 0), (), None))
print(LANES, bool(_compile(program.layout)))
"""

on_x86 = pytest.mark.skipif("sse4.2" not in binding.get_host_cpu_features(), reason="not on x86")


@on_x86
def test_the_rules_on_the_128_bit_build():
    build = {"NUMBA_CPU_NAME": "nehalem", "NUMBA_CPU_FEATURES": "+sse4.2"}
    files = [f"tests/models/compiler/test_{name}.py" for name in ("rules", "cells")]
    assert " passed" in last_line(start("-c", RUN_TESTS, *files, **build))


@on_x86
def test_the_avx512_build_compiles():
    build = {"NUMBA_CPU_NAME": "skylake-avx512", "NUMBA_CPU_FEATURES": "+avx,+avx2,+fma,+avx512f"}
    assert last_line(start("-c", COMPILE_ONLY, **build)) == "16 True"
