"""Python state that changes between calls. The compiled step must follow it."""

import contextvars
import ctypes
import dataclasses
import enum
import functools
import inspect
import logging
import operator
import os
import sys
import threading
import types
import weakref
from collections import UserDict
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from omegaconf import OmegaConf
from torch import nn

from ablate import scan
from ablate.errors import InputError
from tests.models.compiler.comparing import (
    Cell,
    assert_like_the_loop,
    assert_same,
    sequences,
    weights,
)

temperature = 3.0


@dataclasses.dataclass
class Settings:
    scale: float = 3.0


@dataclasses.dataclass(slots=True)
class Slotted:
    scale: float = 3.0


def attribute_of(holder):
    return lambda: holder.scale, lambda value: setattr(holder, "scale", value)


def item_of(holder, key):
    return lambda: float(holder[key]), lambda value: holder.__setitem__(key, value)


def a_global():
    return lambda: temperature, lambda value: globals().update(temperature=value)


def a_closure():
    scale = 3.0

    def change(value):
        nonlocal scale
        scale = value

    return lambda: scale, change


def a_class_attribute():
    base = type("Base", (), {"scale": 3.0})
    return attribute_of(type("Derived", (base,), {})())[0], attribute_of(base)[1]


def a_shadowed_class_attribute():
    return attribute_of(type("Base", (), {"scale": 3.0})())


def a_property():
    settings = Settings()
    holder = type("Holder", (), {"scale": property(lambda _: settings.scale)})()
    return attribute_of(holder)[0], attribute_of(settings)[1]


def a_callable_object():
    settings = Settings()
    return type("Holder", (), {"__call__": lambda _: settings.scale})(), attribute_of(settings)[1]


def a_computed_name():
    kind, name = type("Holder", (), {"level_2": 3.0}), "level_" + str(2)
    return lambda: getattr(kind, name), lambda value: setattr(kind, name, value)


def a_dataclass_as_a_dict():
    kind = dataclasses.make_dataclass("Unnamed", ["never_named"])
    settings = kind(3.0)
    return lambda: sum(dataclasses.asdict(settings).values()), settings.__init__


def a_module_that_the_step_imports():
    def read():
        import settings_of_a_test

        return settings_of_a_test.scale

    module = sys.modules["settings_of_a_test"] = types.ModuleType("settings_of_a_test")
    return read, attribute_of(module)[1]


def a_weak_reference():
    settings = Settings()
    reference = weakref.ref(settings)
    return lambda: reference().scale, attribute_of(settings)[1]


def a_method_of_a_dict():
    settings = {}
    return functools.partial(settings.get, "scale"), item_of(settings, "scale")[1]


def a_view_of_a_dict():
    settings = {}
    return item_of(types.MappingProxyType(settings), "scale")[0], item_of(settings, "scale")[1]


def a_context_variable():
    variable = contextvars.ContextVar("scale")
    return variable.get, variable.set


def a_variable_of_the_environment():
    def change(value):
        os.environ["SCALE_OF_A_TEST"] = str(value)

    return lambda: float(os.getenv("SCALE_OF_A_TEST")), change


def a_default_argument():
    def read(scale=3.0):
        return scale

    return read, lambda value: setattr(read, "__defaults__", (value,))


def a_reference_in_a_config():
    config = OmegaConf.create({"scale": 3.0, "inner": {"gain": "${scale}"}})
    return lambda: config.inner.gain, attribute_of(config)[1]


def a_config_beside_a_stream():
    holder = types.SimpleNamespace(config=OmegaConf.create({}), stream=sys.stdout)
    return lambda: holder.config.get("scale"), attribute_of(holder.config)[1]


def a_member_of_an_enum():
    kind, holder = enum.Enum("Level", {"LOW": 3.0, "HIGH": 5.0}), Settings()
    return lambda: holder.scale.value, lambda value: setattr(holder, "scale", kind(value))


def a_scalar_of_numpy():
    holder = Settings()
    return lambda: np.abs(holder.scale), lambda value: setattr(holder, "scale", np.float32(value))


def a_sentinel():
    high, holder = Settings(), Settings()

    def change(value):
        holder.scale = high if value == 5 else Settings()

    return lambda: 5.0 if holder.scale is high else 3.0, change


def a_module_that_gains_an_attribute():
    module = types.ModuleType("settings")

    def change(value):
        vars(module).update(scale=value) if value == 5 else vars(module).pop("scale", None)

    return lambda: getattr(module, "scale", 3.0), change


def a_member_of_a_set():
    holder = nn.Identity()
    members = {holder}
    return lambda: sum(each.scale for each in members), attribute_of(holder)[1]


def a_cached_result():
    settings = functools.lru_cache(lambda: Settings())
    return lambda: settings().scale, attribute_of(settings())[1]


def a_transform_of_torch():
    transform = torch.distributions.AffineTransform(0.0, 3.0)
    return lambda: transform(1.0), attribute_of(transform)[1]


def a_registry_of_python():
    return lambda: logging.getLogger("of a test").scale, attribute_of(
        logging.getLogger("of a test")
    )[1]


def a_match_statement():
    settings = dataclasses.make_dataclass("Unnamed", ["never_named"])(3.0)
    kind = type(settings)

    def read():
        match settings:
            case kind(value):
                return value

    return read, settings.__init__


# Each gives a function that reads a number, and one that changes it.
PLACES = {
    "dataclass": lambda: attribute_of(Settings()),
    "slots": lambda: attribute_of(Slotted()),
    "namespace": lambda: attribute_of(types.SimpleNamespace()),
    "module": lambda: attribute_of(types.ModuleType("settings")),
    "nn.Module": lambda: attribute_of(nn.Identity()),
    "OmegaConf": lambda: attribute_of(OmegaConf.create({})),
    "tensor": lambda: attribute_of(torch.ones(1)),
    "thread": lambda: attribute_of(threading.local()),
    "dict": lambda: item_of({}, "scale"),
    "UserDict": lambda: item_of(UserDict(), "scale"),
    "list": lambda: item_of([0, 0], 1),
    "array": lambda: item_of(np.zeros(2), 1),
} | {name: place for name, place in globals().items() if name.startswith("a_")}


@pytest.mark.parametrize("place", PLACES)
def test_a_number_that_changes(place, monkeypatch):
    environment = type(os.environ)  # An earlier test's run leaves its watcher on this.
    monkeypatch.setattr(environment, "__getitem__", inspect.unwrap(environment.__getitem__))
    read, change = PLACES[place]()
    inputs, state = sequences()

    def step(x, h):
        return x * read(), h

    for value in (3.0, 5.0, 3.0):
        change(value)
        assert_same(scan(step, inputs, state, backend="compiled")[0], inputs * value)


def hidden_places(folder):
    """Each is a way to read a number that guards cannot follow, and a way to change it."""
    number, row, settings = ctypes.c_double(), pd.Series({"scale": 0.0}), Settings()
    getter, proxy, file = operator.attrgetter("scale"), weakref.proxy(settings), folder / "scale"
    lists = np.array([[0.0], None], object)
    change = attribute_of(settings)[1]
    return {
        "ctypes": (lambda: number.value, lambda value: setattr(number, "value", value)),
        "Series": item_of(row, "scale"),
        "attrgetter": (lambda: getter(settings), change),
        "proxy": (lambda: proxy.scale, change),
        "objects": (lambda: lists[0][0], item_of(lists[0], 0)[1]),
        "globals": (lambda: globals()["temperature"], a_global()[1]),
        "sys.modules": (lambda: sys.modules[__name__].temperature, a_global()[1]),
        "file": (lambda: float(file.read_text()), lambda value: file.write_text(str(value))),
    }


@pytest.mark.parametrize("place", hidden_places(Path()))
def test_a_number_that_guards_cannot_follow_is_left_to_the_loop(place, tmp_path):
    (read, change), (inputs, state) = hidden_places(tmp_path)[place], sequences()

    def step(x, h):
        return x * read(), h

    for value in (5.0, 3.0):
        change(value)
        assert_same(scan(step, inputs, state)[0], inputs * value)
    with pytest.raises(InputError, match=r"hides changes|outside"):
        scan(step, inputs, state, backend="compiled")


def recurrent(self, x, h):
    h = self.activation(self.drop(x) + h * self.w) / self.temperature
    return h, h


@pytest.fixture
def cell():
    parts = {"activation": torch.tanh, "drop": nn.Dropout(0.25), "temperature": 3.0}
    return Cell(recurrent, w=weights(4), **parts)


@pytest.mark.parametrize(
    "change",
    [
        lambda cell: cell.eval(),
        lambda cell: setattr(cell.drop, "p", 0.4),
        lambda cell: setattr(cell, "temperature", 7.0),
        lambda cell: setattr(cell, "activation", torch.relu),
        lambda cell: setattr(cell, "drop", nn.Identity()),
        lambda cell: setattr(cell, "w", weights(4)),
        lambda cell: setattr(cell.w, "data", torch.randn(4, 2)[:, 1]),
        lambda cell: cell.w.data.mul_(2),
        lambda cell: cell.requires_grad_(False),
        lambda cell: setattr(cell, "forward", lambda x, h: (x + h, h)),
    ],
)
def test_a_cell_that_changes(cell, change):
    assert_like_the_loop(cell, *sequences())
    change(cell)
    assert_like_the_loop(cell, *sequences())


def test_weights_that_are_tied_and_untied():
    cell = Cell(lambda self, x, h: (x * self.a + h * self.b, h), a=weights(4), b=weights(4))
    for other in (cell.a, weights(4), cell.a):
        cell.b = other
        assert_like_the_loop(cell, *sequences())


def test_an_annealed_number_is_followed_and_a_buffer_is_suggested(cell, caplog):
    for step in range(18):
        cell.temperature = 3 + step / 7
        assert_like_the_loop(cell, *sequences(batch=2, time=2))
    (message,) = caplog.messages
    assert "whenever self.temperature changes" in message


def test_an_annealed_buffer_is_not_traced_again(cell, caplog):
    del cell.temperature
    cell.temperature = nn.Buffer(torch.tensor(3.0))
    for _ in range(18):
        cell.temperature = cell.temperature * 0.9
        assert_like_the_loop(cell, *sequences(time=2))
    assert not caplog.messages
