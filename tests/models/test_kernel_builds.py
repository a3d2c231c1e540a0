"""The kernel as other CPUs compile it, and its cache on disk. Each needs a process of its own."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from llvmlite import binding

import ablate

ROOT = Path(__file__).parents[2]
HOST = {name for name, present in binding.get_host_cpu_features().items() if present}

# CPU name, features, floats per register
BUILDS = {
    "avx2": ("haswell", ["avx", "avx2", "fma"], 8),
    "sse": ("nehalem", ["sse4.2"], 4),
}

RUN_TESTS = """
import sys, pytest
from ablate.simd.compiler import LANES
print(f"{LANES} lanes")
sys.exit(pytest.main(["-q", "-p", "no:cacheprovider", *sys.argv[1:]]))
"""


def python(code, *arguments, cwd=ROOT, **environment):
    command = [sys.executable, "-c", code, *arguments]
    done = subprocess.run(
        command, cwd=cwd, env=os.environ | environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def run_on_build(build, *arguments):
    name, features, lanes = BUILDS[build]
    if not HOST.issuperset(features):
        pytest.skip(f"this CPU cannot run {build}")
    flags = ",".join(f"+{feature}" for feature in features)
    output = python(RUN_TESTS, *arguments, NUMBA_CPU_NAME=name, NUMBA_CPU_FEATURES=flags)
    assert output.startswith(f"{lanes} lanes") and " passed" in output


@pytest.mark.slow
def test_golden_cases_on_the_avx2_build():
    run_on_build("avx2", "tests/golden", "-k", "fused")


@pytest.mark.slow
@pytest.mark.parametrize("build", BUILDS)
def test_golden_and_property_tests_on_other_builds(build):
    files = [f"tests/models/test_kernel_{name}.py" for name in ("parity", "safety")]
    run_on_build(build, "tests/golden", *files)


@pytest.mark.slow
def test_the_cache_is_used_until_any_source_of_the_kernel_changes(tmp_path):
    package = Path(ablate.__file__).parent
    shutil.copytree(package, tmp_path / "ablate", ignore=shutil.ignore_patterns("__pycache__"))
    code = """
import torch, ablate
from ablate.models.dnc.kernel import sequence
torch.manual_seed(0)
total = ablate.DNC(3, 3, backend="fused")(torch.ones(1, 4, 3)).sum().item()
print("cached" if sequence.forward.dispatcher.stats.cache_hits else "compiled", total)
"""

    def run():
        return python(code, cwd=tmp_path, NUMBA_CACHE_DIR=str(tmp_path / "cache")).split()

    how, original = run()
    assert how == "compiled" and run() == ["cached", original]

    callee = tmp_path / "ablate/simd/functions.py"
    callee.write_text(callee.read_text().replace("1 / (1 + exp(-x))", "0.5 / (1 + exp(-x))"))
    how, edited = run()
    assert how == "compiled" and edited != original
