"""The kernel as other CPUs compile it, and its cache on disk. Each needs a process of its own."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import grimp
import pytest
from llvmlite import binding

import ablate
from ablate.models.dnc.kernel import sequence

ROOT = Path(__file__).parents[2]
HOST = {name for name, present in binding.get_host_cpu_features().items() if present}

# CPU name, features, floats per register
BUILDS = {
    "avx2": ("haswell", ["avx", "avx2", "fma"], 8),
    "sse": ("nehalem", ["sse4.2"], 4),
}

RUN_TESTS = """
import sys, pytest
from ablate.models.simd.compiler import LANES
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
@pytest.mark.parametrize("build", BUILDS)
def test_golden_and_property_tests_on_other_builds(build):
    files = [f"tests/models/test_kernel_{name}.py" for name in ("parity", "safety")]
    run_on_build(build, "tests/golden", *files)


FORWARD_PASS = """
import torch, ablate
from ablate.models.dnc.kernel import autograd, sequence
autograd.preload = lambda: None  # it would compile the backward pass too
torch.manual_seed(0)
total = ablate.DNC(3, 3, backend="fused")(torch.ones(1, 4, 3)).sum().item()
print("cached" if sequence.forward.dispatcher.stats.cache_hits else "compiled", total)
"""


@pytest.mark.slow
def test_the_cache_is_used_until_any_source_of_the_kernel_changes(tmp_path):
    package = Path(ablate.__file__).parent
    shutil.copytree(package, tmp_path / "ablate", ignore=shutil.ignore_patterns("__pycache__"))

    def run():
        return python(FORWARD_PASS, cwd=tmp_path, NUMBA_CACHE_DIR=str(tmp_path / "cache")).split()

    how, original = run()
    assert how == "compiled" and run() == ["cached", original]

    callee = tmp_path / "ablate/models/simd/tiles.py"
    callee.write_text(callee.read_text().replace("1 / (1 + exp(-x))", "0.5 / (1 + exp(-x))"))
    how, edited = run()
    assert how == "compiled" and edited != original


@pytest.fixture(scope="module")
def graph():
    return grimp.build_graph("ablate", cache_dir=None)


@pytest.mark.parametrize(
    "entry", [sequence.forward, sequence.backward, sequence.pack_weights, sequence.unpack_gradients]
)
def test_the_digest_covers_every_module_that_an_entry_point_imports(entry, graph):
    home = entry.dispatcher.py_func.__module__
    files = {
        Path(sys.modules[name].__file__) for name in {home, *graph.find_upstream_modules(home)}
    }
    assert len(files) > 5 and files <= set(entry.sources)


SECOND_KERNEL = """
from types import SimpleNamespace
import numpy as np
import constants
from constants import FACTOR
from ablate.models.dnc.kernel import layout
from ablate.models.simd.compiler import LANES, entry_point
from ablate.models.simd.records import Placement, Record, vector
from ablate.models.simd.views import lanes

class Frame(Record):
    values = vector("width")

@entry_point(constants)
def scale(frame):
    for n in lanes(LANES):
        frame.values[n] = FACTOR * frame.values[n]

dncs = Placement(layout.Frame, layout.Sizes(*[16] * len(layout.Sizes._fields)), 1).over(0)
buffer, placed = np.ones(256, np.float32), Placement(Frame, SimpleNamespace(width=LANES), 1)
scale(placed.over(buffer.ctypes.data))
print("cached" if scale.dispatcher.stats.cache_hits else "compiled", buffer[0], buffer[LANES])
"""


@pytest.mark.slow
def test_a_second_kernel_has_its_own_records_and_its_own_cache(tmp_path):
    (tmp_path / "second").mkdir()
    (tmp_path / "second/kernel.py").write_text(SECOND_KERNEL)

    def run(factor):
        (tmp_path / "constants.py").write_text(f"FACTOR = {factor}")
        return python("import second.kernel", cwd=tmp_path, PYTHONDONTWRITEBYTECODE="1").split()

    assert run(2.0) == ["compiled", "2.0", "1.0"]
    assert run(2.0) == ["cached", "2.0", "1.0"]
    assert run(3.0) == ["compiled", "3.0", "1.0"]


PRELOAD = """
import os, sys, numpy, psutil, random, torch
from ablate import DNC

def state():
    generators = torch.get_rng_state().tolist(), random.getstate(), numpy.random.get_state()[1]
    return psutil.Process().num_threads(), repr(generators)

before = state()
DNC.preload("reference")
assert not {"numba", "matplotlib"} & sys.modules.keys()
DNC.preload("auto")
assert state() == before
if not os.fork():
    from numba.core.dispatcher import Dispatcher
    Dispatcher.compile = None  # loading from disk goes through it too
    model, inputs = DNC(5, 4, sharpness=True, backend="fused"), torch.randn(3, 20, 5)
    outputs = model(inputs, torch.tensor([20, 20, 7]))
    outputs.sum().backward()
    torch.testing.assert_close(outputs[:2], model.trace(inputs)[0][:2])
    print("trained", flush=True)
    os._exit(0)
os.wait()
"""


@pytest.mark.slow
def test_a_process_forked_after_preload_has_nothing_left_to_load():
    assert python(PRELOAD, OPENBLAS_NUM_THREADS="1") == "trained\n"


FIRST_SCAN = """
import random, torch, ablate
cell, before = torch.nn.RNNCell(3, 7), random.getstate()
ablate.scan(lambda x, h: (cell(x, h),) * 2, torch.ones(2, 3, 3), torch.zeros(2, 7))
print(random.getstate() == before)
"""


@pytest.mark.slow
def test_a_first_compilation_leaves_pythons_generator_alone(tmp_path):
    assert python(FIRST_SCAN, ABLATE_CACHE=str(tmp_path)) == "True\n"
