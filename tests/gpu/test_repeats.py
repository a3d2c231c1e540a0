"""Our own loop on a GPU repeats bit for bit, or says why it may not."""

import pytest
import torch

from ablate.config.compose import Composition, Layer
from ablate.config.overrides import dotted
from ablate.training.determinism import deterministic
from tests.support.lab import Lab, carry

pytestmark = [pytest.mark.gpu, pytest.mark.usefixtures("cuda")]


def test_a_resumed_dnc_equals_an_unbroken_one(tmp_path):
    base = {"model": "dnc_msd", "task": "copy", "task.max_length": 2, "device": "cuda"}
    base["train"] = {"steps": 4, "eval_every": 4, "batch_size": 16}
    curves = []
    for stops in ([None], [2, None]):
        lab = Lab(tmp_path / str(len(stops)))
        lab.write(base=base, switches={}, tasks=None, seeds=1)
        [job] = lab.jobs()
        for until in stops:
            carry(job, until)
        result = job.folder.read_result()
        assert (result.steps, result.backend, result.warnings) == (4, "compiled", [])
        curves.append(lab.curves())
    assert curves[0] == curves[1]


def test_an_operation_that_cannot_repeat_is_recorded_once(lab):
    line = "        fault = self.faults"
    lab.edit(
        line, f"        inputs.clone().put_(inputs.new_zeros(1).long(), inputs.new_ones(1))\n{line}"
    )
    job = lab.jobs("device=cuda")[0]
    carry(job, until=10), carry(job)
    [warning] = job.folder.read_result().warnings
    assert warning.startswith("put_ is not deterministic on this GPU")


def test_attention_takes_its_deterministic_form(driver, tmp_path):
    """Torch gives that only to a program that lets it raise for every other operation."""
    modes, name = [], "_scaled_dot_product_efficient_attention_backward"
    config = Composition([Layer(dotted({"device": "cuda"}), tmp_path)]).config()
    x = torch.ones(1, 1, 2, 8, device="cuda")

    def kernel(*_, **__):
        modes.append(torch.get_deterministic_debug_mode())
        return x, x, x, None

    with torch.library._scoped_library("aten", "IMPL") as library:
        library.impl(name, kernel, "CUDA")
        for is_on in (True, False):
            with deterministic(config.model_copy(update={"deterministic": is_on}), print):
                getattr(torch.ops.aten, name)(*[x] * 4, None, *[x] * 4, 0, [True] * 4, scale=1.0)
                modes.append(torch.get_deterministic_debug_mode())
    assert modes == [2, 1, 0, 0]
