"""How `scan` meets drivers, cards and installations of other kinds, and kernels that are wrong."""

import re
import threading
from collections import OrderedDict

import pytest
import torch

import ablate
from ablate import scan
from ablate.errors import InputError
from ablate.models.compiler import compiled
from ablate.models.compiler import scan as choosing
from ablate.models.compiler.cuda import driver as cuda_driver
from ablate.models.compiler.cuda.source import BARRIER
from examples.cells.gru import GRUCell
from tests.gpu.comparing import assert_like_the_loop, in_both_orders, in_reverse
from tests.gpu.stand_in import STREAMS
from tests.gpu.stand_in.driver import require
from tests.gpu.test_scan import backend_of, plain_cell, sequences
from tests.models.compiler.comparing import outcome

pytestmark = [pytest.mark.gpu, pytest.mark.usefixtures("cuda", "new_process")]


@pytest.fixture
def new_process(monkeypatch, tmp_path):
    """Return a call that forgets all but the cache on disk, which starts empty."""

    def forget():
        monkeypatch.setattr(compiled, "_traces", OrderedDict())
        cuda_driver.card.cache_clear()
        choosing._lack_of.cache_clear()

    monkeypatch.setenv("ABLATE_CACHE", str(tmp_path))
    forget()
    yield forget
    forget()


def edit_source(monkeypatch, edit):
    compile_for = cuda_driver.compile_for
    monkeypatch.setattr(cuda_driver, "compile_for", lambda to, text: compile_for(to, edit(text)))


def assert_takes_the_loop(cause, caplog):
    arguments = plain_cell(), *sequences()
    with pytest.raises(InputError, match=re.escape(cause)):
        scan(*arguments, backend="compiled")
    assert backend_of(*arguments) == "reference"
    assert cause in caplog.text


@pytest.mark.parametrize("name", ["forward", "backward"])
def test_a_missing_barrier_is_caught(driver, monkeypatch, name):
    """The one before the first product, whose threads read what others have written."""

    def without_it(text):
        product = text.index("total = fmaf", text.index(f" {name}("))
        before, _, after = text[:product].rpartition(BARRIER)
        return before + after + text[product:]

    edit_source(monkeypatch, without_it)
    arguments = plain_cell(), *sequences()
    with pytest.raises(InputError, match="gave other results compiled than in the loop"):
        in_reverse(lambda: outcome("compiled", *arguments))

    # The two orders show it too, with no help from the loop.
    monkeypatch.setattr(compiled, "_traces", OrderedDict())
    monkeypatch.setattr(compiled, "disagreement", lambda *_: None)
    with pytest.raises(AssertionError, match="not equal"):
        in_both_orders(lambda: outcome("compiled", *arguments))


def test_a_kernel_that_is_wrong_on_this_gpu_gives_way_to_the_loop(monkeypatch, caplog):
    edit_source(monkeypatch, lambda text: text.replace("= fmaf(", "= 1.1f * fmaf("))
    assert_takes_the_loop("gave other results compiled than in the loop", caplog)


def test_the_check_allows_for_tf32_only_where_the_loop_uses_it(driver, monkeypatch, new_process):
    edit_source(monkeypatch, lambda text: re.sub(r"(outputs0\[[^]]*\] =)", r"\1 1.005f *", text))
    arguments = plain_cell(), *sequences()
    assert backend_of(*arguments) == "reference"
    new_process()
    torch.backends.cuda.matmul.allow_tf32 = True
    try:
        assert backend_of(*arguments) == "compiled"
    finally:
        torch.backends.cuda.matmul.allow_tf32 = False


def test_source_that_nvrtc_refuses_gives_way_to_the_loop(monkeypatch, caplog):
    tried = []
    edit_source(monkeypatch, lambda text: tried.append(text) or f"#error on purpose\n{text}")
    assert_takes_the_loop("on purpose", caplog)
    assert len(tried) == 1


def test_a_launch_that_the_driver_refuses_gives_way_to_the_loop(driver, monkeypatch, caplog):
    monkeypatch.setattr(driver, "cuLaunchKernel", lambda *_: require(0, "LAUNCH_OUT_OF_RESOURCES"))
    assert_takes_the_loop("cuLaunchKernel gave CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES", caplog)


def test_without_the_extra_auto_takes_the_loop_and_says_nothing(monkeypatch, caplog):
    monkeypatch.setattr(choosing, "distributions", lambda name: iter(()))
    assert (backend_of(plain_cell(), *sequences()), caplog.text) == ("reference", "")
    with pytest.raises(InputError, match=r"needs the extra: pip install .*cuda"):
        scan(plain_cell(), *sequences(), backend="compiled")


def test_a_driver_of_an_older_cuda_than_nvrtc_gets_the_fix(driver, monkeypatch, caplog):
    monkeypatch.setattr(driver, "version", 11080)
    monkeypatch.setattr(torch.version, "cuda", "11.8")
    assert_takes_the_loop("too new for a CUDA 11 driver", caplog)
    assert "pip install 'cuda-bindings==11.*'" in caplog.text


def test_a_gpu_that_nvrtc_has_dropped_takes_the_loop(driver, monkeypatch, caplog):
    monkeypatch.setattr(driver, "capability", (3, 5))
    assert_takes_the_loop("has dropped compute capability 3.5", caplog)


def test_the_cache_serves_one_kind_of_gpu(driver, monkeypatch, new_process, tmp_path):
    """A GPU that NVRTC does not know gets PTX, which its driver compiles."""
    built = []
    edit_source(monkeypatch, lambda text: built.append(driver.capability) or text)
    for capability in (7, 5), (99, 0), (7, 5):
        monkeypatch.setattr(driver, "capability", capability)
        new_process()
        assert backend_of(plain_cell(), *sequences()) == "compiled"
    assert built == [(7, 5), (99, 0)]
    images = [path.read_bytes() for path in tmp_path.rglob("*.step")]
    assert sorted(b"\x7fELF" in image for image in images) == [False, True]


def test_a_damaged_file_in_the_cache_is_compiled_again(new_process, tmp_path):
    scan(plain_cell(), *sequences(), backend="compiled")
    [path] = tmp_path.rglob("*.step")
    path.write_bytes(path.read_bytes()[:-100])
    new_process()
    assert backend_of(plain_cell(), *sequences()) == "compiled"


def test_both_passes_go_to_the_tensors_gpu_and_its_current_stream(driver):
    """Its backward pass runs in a thread that has no context, as this forward pass does."""
    arguments = plain_cell("cuda:1"), *sequences(device="cuda:1")
    outcome("compiled", *arguments)  # The first call is checked, with launches of its own.
    driver.launches.clear()
    thread = threading.Thread(target=outcome, args=("compiled", *arguments))
    thread.start(), thread.join()
    assert [launch[:2] for launch in driver.launches] == [(1, STREAMS[1])] * 2


def test_a_gpu_with_little_shared_memory_does_without(driver, monkeypatch):
    monkeypatch.setattr(driver, "chip_bytes", 16)
    assert_like_the_loop(GRUCell(4, 4).cuda(), *sequences(), [5, 0, 3])
    assert driver.launches[-1][2] == 0


def test_a_graph_that_is_being_captured_gets_the_loop(monkeypatch, caplog):
    monkeypatch.setattr(torch.cuda, "is_current_stream_capturing", lambda: True)
    assert_takes_the_loop("while a CUDA graph is captured", caplog)


def test_the_dnc_compiles_with_full_optimisation(monkeypatch):
    """The stand-in asks NVRTC to hurry, which a user's process does not."""
    monkeypatch.setattr(cuda_driver, "OPTIONS", [o for o in cuda_driver.OPTIONS if "fast" not in o])
    model = ablate.DNC(4, 3, hidden_size=8, cells=8, word_size=4, backend="compiled").cuda()
    assert model(sequences()[0]).isfinite().all()
