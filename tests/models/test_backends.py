"""The kernel runs only for a model that it implements exactly."""

import pytest
import torch
from torch import nn
from torch.testing import assert_close

from ablate import DNC, InputError
from ablate.models.dnc import backends
from tests.models.parity import MSD, disagreements, results


class NoLinks(DNC):
    def link(self, state, fields):
        return state


class Named(DNC):
    def extra_repr(self):
        return "a subclass that changes no stage"


def changed(change):
    model = DNC(5, 4)
    change(model)
    return model


UNCOVERED = {
    "own link": lambda: NoLinks(5, 4),
    "own emit": lambda: changed(lambda m: setattr(m, "emit", lambda state: state.hidden[:, :4])),
    "single LSTM layer": lambda: DNC(5, 4, layers=2),
    "a controller other": lambda: DNC(5, 4, controller="feedforward"),
    "float64": lambda: DNC(5, 4).double(),
    "hooked output": lambda: changed(lambda m: m.output.register_forward_hook(lambda *a: -a[2])),
    "without a bias": lambda: changed(lambda m: setattr(m.output, "bias", None)),
    "replaced or hooked interface.linear": lambda: changed(
        lambda m: nn.utils.parametrizations.weight_norm(m.interface.linear)
    ),
}


@pytest.mark.parametrize("reason", UNCOVERED)
def test_an_uncovered_model_runs_the_reference_and_says_so_once(reason, caplog):
    backends._say_once.cache_clear()
    model = UNCOVERED[reason]()
    inputs = torch.randn(2, 5, 5, dtype=model.output.weight.dtype)
    outputs = model(inputs)
    assert model.use_backend("auto") == "reference"
    (message,) = caplog.messages
    assert reason in message
    assert torch.equal(outputs, model.trace(inputs)[0])
    with pytest.raises(InputError, match=reason):
        model.use_backend("fused")


def test_a_subclass_that_changes_no_stage_keeps_the_kernel():
    assert Named(5, 4).use_backend("auto") == "fused"


def test_overriding_any_method_that_a_step_calls_leaves_the_kernel():
    not_stages = {"use_backend", "compile", "forward", "trace", "page_sections"}
    for name in {name for name in vars(DNC) if not name.startswith("_")} - not_stages:
        method = getattr(DNC, name)
        subclass = type("Sub", (DNC,), {name: lambda *given, method=method: method(*given)})
        assert subclass(5, 4).use_backend("auto") == "reference", name


def test_a_change_after_the_first_call_is_noticed():
    model, inputs = DNC(5, 4), torch.randn(2, 5, 5)
    before = model(inputs)
    model.output.register_forward_hook(lambda module, given, output: -output)
    assert_close(model(inputs), -before)


@pytest.mark.slow
def test_a_compiled_step_gives_the_same_results():
    model, inputs = DNC(5, 4, **MSD), torch.randn(2, 5, 5)
    plain = results(model, "reference", inputs)
    model.compile(backend="aot_eager")
    assert not disagreements(results(model, "reference", inputs), plain, 1e-5)
