"""The kernel runs only for a model that it implements exactly."""

import copy
import importlib.util
import inspect
import sys
from functools import partial

import pytest
import torch
from torch import nn
from torch.testing import assert_close

from ablate import DNC, InputError
from ablate.models.compiler.notices import say_once
from ablate.models.dnc import Field, equations
from tests.models.parity import MSD, disagreements, results


class NoLinks(DNC):
    def link(self, state, fields):
        return state


class Named(DNC):
    def extra_repr(self):
        return "a subclass that changes no stage"


class Backwards(DNC):
    def _unroll(self, inputs):
        return super()._unroll(inputs.flip(1))


class WithHead(DNC):
    """Its own names are those of the state's fields and of equations, and no stage reads them."""

    def __init__(self, *sizes, scale=2.0):
        super().__init__(*sizes)
        self.scale, self.usage, self.memory = scale, True, nn.Linear(4, 2)

    def forward(self, inputs):
        return self.scale * self.memory(super().forward(inputs))


def changed(change, **options):
    model = DNC(5, 4, **options)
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
    "own _unroll": lambda: Backwards(5, 4),
    "own split": lambda: changed(
        lambda m: setattr(m.interface, "split", partial(type(m.interface).split, m.interface))
    ),
    "field, write_gate": lambda: changed(
        lambda m: m.interface.fields.update(write_gate=Field((1,), torch.tanh))
    ),
    "field, write_mask": lambda: changed(lambda m: setattr(m, "mask_floor", 0.5), masking=True),
    "replaced or hooked interface.linear": lambda: changed(
        lambda m: nn.utils.parametrizations.weight_norm(m.interface.linear)
    ),
}


DECLINED = {"float64": "float64", "hooked output": "hook on a Linear"}


@pytest.mark.parametrize("reason", UNCOVERED)
def test_an_uncovered_model_leaves_the_kernel_for_scan_or_else_says_why(reason, caplog):
    say_once.cache_clear()
    model = UNCOVERED[reason]()
    is_looped = reason in DECLINED or reason == "own _unroll"
    assert model.use_backend("auto") == ("reference" if is_looped else "compiled")
    if is_looped:
        inputs = torch.randn(2, 5, 5, dtype=model.output.weight.dtype)
        assert torch.equal(model(inputs), model.trace(inputs)[0])
        with pytest.raises(InputError, match=DECLINED.get(reason, "loop of its own")):
            model.use_backend("compiled")
    assert [DECLINED[reason] in each for each in caplog.messages] == [True] * (reason in DECLINED)
    with pytest.raises(InputError, match=reason):
        model.use_backend("fused")


def test_a_subclass_that_changes_no_stage_keeps_the_kernel():
    assert Named(5, 4).use_backend("auto") == "fused"


def test_a_subclass_with_a_head_and_options_of_its_own_keeps_the_kernel():
    model, inputs = copy.deepcopy(WithHead(5, 4)), torch.randn(2, 5, 5)
    assert model.use_backend("auto") == "fused"
    assert_close(model(inputs), 2 * model.memory(model.trace(inputs)[0]))


@pytest.mark.parametrize(("owner", "name"), [(DNC, "link"), (equations, "precedence")])
def test_a_patched_stage_or_equation_leaves_the_kernel(owner, name, monkeypatch):
    monkeypatch.setattr(owner, name, lambda *given: given[1])
    with pytest.raises(InputError, match=name):
        DNC(5, 4, backend="fused")


@pytest.fixture
def edited(tmp_path, monkeypatch):
    """The class that a copy of model.py gives, with a new option `extra` and a line in `step`."""

    def edited(default, line):
        source = inspect.getsource(sys.modules[DNC.__module__])
        for anchor, addition in {
            "        mask_floor: float = 0.0,\n": f"        extra={default},\n",
            "        self.mask_floor = mask_floor\n": "        self.extra = extra\n"
            "        self.norm = nn.LayerNorm(input_size)\n",
            'and the interface."""\n': f"        {line}\n",
        }.items():
            assert source.count(anchor) == 1
            source = source.replace(anchor, anchor + addition)
        (tmp_path / "edited.py").write_text(source)
        spec = importlib.util.spec_from_file_location("edited", tmp_path / "edited.py")
        monkeypatch.setitem(sys.modules, "edited", importlib.util.module_from_spec(spec))
        spec.loader.exec_module(sys.modules["edited"])
        return sys.modules["edited"].DNC

    return edited


@pytest.mark.parametrize(
    ("default", "line", "value", "backend"),
    [
        (False, "x = -x if self.extra else x", True, "reference"),
        (False, "x = -x if self.extra else x", False, "fused"),
        (False, "if self.extra: x = self.norm(x)", True, "reference"),
        (False, "if self.extra: x = self.norm(x)", False, "fused"),
        (False, "x = x if self.extra else self.norm(x)", False, "reference"),
        (True, "x = x if self.extra else -x", False, "reference"),
        (0.0, "x = x * self.extra", 0.0, "reference"),
        (None, "x = self.norm(x)", None, "reference"),
        (None, "x = x * len(self.extra_repr())", None, "reference"),
    ],
)
def test_a_new_option_submodule_or_stage_is_never_ignored(edited, default, line, value, backend):
    model, inputs = edited(default, line)(5, 4, extra=value), torch.randn(2, 5, 5)
    if backend == "fused":
        assert model.use_backend("auto") == "fused"
        assert_close(model(inputs), model.trace(inputs)[0])
    else:
        with pytest.raises(InputError, match="does not cover"):
            model.use_backend("fused")


def test_overriding_any_method_that_a_step_calls_leaves_the_kernel():
    not_stages = {"use_backend", "compile", "forward", "run", "trace", "page_sections", "preload"}
    for name in {name for name in vars(DNC) if not name.startswith("_")} - not_stages:
        method = getattr(DNC, name)
        subclass = type("Sub", (DNC,), {name: lambda *given, method=method: method(*given)})
        with pytest.raises(InputError, match="does not cover"):
            subclass(5, 4).use_backend("fused")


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
