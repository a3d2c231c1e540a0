"""Notes the seeds that a run gives to Python, NumPy and torch, and moves them under `reseed`."""

from __future__ import annotations

import functools
import gc
import operator
import os
import sys
from importlib import import_module

from .libraries import when_imported
from .places import is_library

TYPE_CHECKING = False  # `typing` would add to the start of every process.
if TYPE_CHECKING:
    from collections.abc import Callable
    from types import FrameType
    from typing import Any

STRIDE = 1_000_003
_STARTED = "ABLATE_RESEEDED"  # a variable that a process hands down to those that it starts
_MOST_NOTED = 100
_ABLATE = os.path.dirname(os.path.dirname(os.path.dirname(__file__))) + "/"
_PYTHON = os.path.dirname(os.__file__) + "/"
# The modules of functions such as `torch.manual_seed`, which only hand a seed on.
_PASSING_ON = (__name__, "random", "torch.random", "torch._compile", "torch._dynamo.eval_frame")
_NUMPY_CLASSES = {  # and what each calls its seed
    **dict.fromkeys(("RandomState", "MT19937", "PCG64", "PCG64DXSM", "Philox", "SFC64"), "seed"),
    "SeedSequence": "entropy",
}


class _Seeds:
    """Sees each seed on its way to a generator."""

    def __init__(self) -> None:
        self.note: Callable[..., None] | None = None
        self.seed: int | None = None
        self.noted = 0
        self.is_seeding = False
        self.draws: list[Any] | None = None  # names the next seed for a generator that has none
        self.is_watching = False

    def given(self, value: Any) -> Any:
        """Return what to seed a generator with, in place of `value`."""
        caller = sys._getframe(1).f_back
        # Compiled code has no frames, and `numpy.random.seed` calls `RandomState.seed`.
        if self.is_seeding or (caller and caller.f_code is sys._getframe(1).f_code):
            return value
        source = _source(caller)
        if value is None:
            return self.drawn() if source == "user" else None
        if self.seed and source != "ablate":
            value = _moved(value, STRIDE * self.seed)
        if self.note and source != "library" and self.noted < _MOST_NOTED:
            self.noted += 1
            for number in _numbers(value):
                self.note("seed", number)
        return value

    def drawn(self) -> int | None:
        """Return a seed that follows from the run's, and that no other generator has had."""
        if self.seed is None or self.draws is None:
            return None
        self.draws[-1] += 1
        return _digest([self.seed, self.draws])

    def start(self, name: str, value: int | None, module: Any) -> None:
        """Seed a module's own generator with `value`, by its function `name`."""
        self.is_seeding = True
        getattr(module, name, bool)(value)  # A file of the user's may have the module's name.
        self.is_seeding = False

    def after_fork(self) -> None:
        if self.seed is not None and self.draws is not None:
            self.draws.append(0)
            self.start("seed", self.drawn(), sys.modules["random"])


_seeds = _Seeds()


def watch(note: Callable[..., None], seed: int | None) -> None:
    """Call `note("seed", n)` for each seed that the user's code causes, once it has been moved.

    With a `seed`, each becomes `n + STRIDE * seed`, and generators that get none are seeded.
    """
    _seeds.note = note
    move(seed, None)
    # Workers that were all seeded alike would draw alike, so one without a rank is left to chance.
    is_first = os.environ.get(_STARTED) in (None, str(os.getpid()))
    rank = os.environ.get("RANK", "0" if is_first else "")
    if seed is None or not rank.isdigit():
        return
    os.environ[_STARTED] = str(os.getpid())
    _seeds.draws, first = [int(rank), 0], (int(rank) + STRIDE * seed) % 2**32
    for module, name in (("random", "seed"), ("numpy.random", "seed"), ("torch", "manual_seed")):
        when_imported(module, functools.partial(_seeds.start, name, first))


def move(seed: int | None, draws: list[Any] | None) -> tuple[int | None, list[Any] | None]:
    """From now on, move seeds by `seed`. Return the arguments that put things as they were.

    `draws` names the seeds for generators that get none, and ends in a counter.
    """
    if not _seeds.is_watching:
        _seeds.is_watching = True
        when_imported("random", _watch_python)
        when_imported("numpy.random", _watch_numpy)
        when_imported("torch", _watch_torch)
    before = _seeds.seed, _seeds.draws
    _seeds.seed, _seeds.draws = seed, draws
    return before


def _source(frame: FrameType | None) -> str:
    """Say who is seeding: the `user`, `ablate`, or a `library` for its own ends.

    Lightning or scikit-learn seeds on the user's behalf, unless it is being imported. Python, NumPy
    and torch seed generators of their own, mostly with numbers that they have drawn.
    """
    while frame and frame.f_globals.get("__name__") in _PASSING_ON:
        frame = frame.f_back
    file = frame.f_code.co_filename if frame else ""
    if not is_library(file):
        return "user"
    if file.startswith(_ABLATE) or (
        frame and str(frame.f_globals.get("__name__")).startswith("ablate.")
    ):
        return "ablate"
    while frame and is_library(frame.f_code.co_filename):
        if frame.f_code.co_name == "<module>" and frame.f_globals.get("__name__") != "__main__":
            return "library"
        frame = frame.f_back
    is_pythons = file.startswith(_PYTHON) and "-packages/" not in file
    return "library" if is_pythons or "/torch/" in file or "/numpy/" in file else "user"


def _moved(value: Any, offset: int) -> Any:
    if isinstance(value, (str, bytes, float)):
        return (_digest(value) + offset) % 2**32
    if _is_sequence(value):
        return [_moved(item, offset) for item in value]
    return (operator.index(value) + offset) % 2**32 if hasattr(value, "__index__") else value


def _numbers(value: Any) -> list[int]:
    """Return a seed as a whole number, or nothing for a generator that is passed as one."""
    if _is_sequence(value):
        return [_digest([_numbers(item) for item in value])]
    if isinstance(value, (str, bytes, float)):
        return [_digest(value)]
    return [operator.index(value)] if hasattr(value, "__index__") else []


def _is_sequence(value: Any) -> bool:
    return isinstance(value, (list, tuple)) or bool(getattr(value, "ndim", 0))


def _digest(value: object) -> int:
    return int.from_bytes(import_module("hashlib").sha256(repr(value).encode()).digest()[:4], "big")


def _seen(call: Callable[..., Any], at: int, name: str) -> Callable[..., Any]:
    """Wrap a call whose seed is the argument at position `at`, or the one called `name`."""

    def seeding(*args: Any, **kwargs: Any) -> Any:
        if len(args) > at:
            args = (*args[:at], _seeds.given(args[at]), *args[at + 1 :])
        elif "key" not in kwargs and (seed := _seeds.given(kwargs.get(name))) is not None:
            kwargs[name] = seed  # Philox takes a key in place of a seed.
        return call(*args, **kwargs)

    return seeding


def _watch_python(random: Any) -> None:
    if hasattr(random, "_inst"):  # and so is not the user's own random.py
        random.Random.seed = functools.wraps(random.Random.seed)(_seen(random.Random.seed, 1, "a"))
        random.seed = random._inst.seed
        # `random` seeds itself after a fork, and this comes after that.
        os.register_at_fork(before=_seeds.drawn, after_in_child=_seeds.after_fork)


def _watch_numpy(random: Any) -> None:
    for name in ("seed", "default_rng"):
        function = getattr(random, name)
        seeding = functools.wraps(function)(_seen(function, 0, "seed"))
        seeding.__module__, seeding.__qualname__ = random.__name__, name  # for `pickle`
        setattr(random, name, seeding)
    _replace_method(random.RandomState, "seed")
    for name in _NUMPY_CLASSES.keys() & vars(random).keys():
        setattr(random, name, _stand_in(getattr(random, name), _NUMPY_CLASSES[name]))


def _stand_in(real: type, argument: str) -> type:
    """Return a class whose call sees the seed, and gives an instance of the compiled class."""
    create, kind = _seen(real, 0, argument), type(real)

    class Watched(kind):  # type: ignore[misc,valid-type]
        def __call__(cls, *args: Any, **kwargs: Any) -> Any:
            return (create if cls is stand_in else super().__call__)(*args, **kwargs)

        def __instancecheck__(cls, instance: object) -> bool:
            return cls.__subclasscheck__(type(instance))

        def __subclasscheck__(cls, other: type) -> bool:
            return bool(kind.__subclasscheck__(real if cls is stand_in else cls, other))

    stand_in: type = Watched(real.__name__, (real,), {"__module__": "numpy.random"})
    return stand_in


def _watch_torch(torch: Any) -> None:
    if hasattr(torch, "Generator"):  # All of torch's ways to seed end here, on any device.
        _replace_method(torch.Generator, "manual_seed")


def _replace_method(owner: type, name: str) -> None:
    """Watch a method of a compiled class. That takes no `setattr`, so its dictionary is edited."""
    method = getattr(owner, name)
    (members,) = gc.get_referents(vars(owner))
    members[name] = functools.wraps(method)(_seen(method, 1, "seed"))
    members[name].__module__ = owner.__module__  # for `pickle`
    ctypes = import_module("ctypes")
    ctypes.pythonapi.PyType_Modified(ctypes.py_object(owner))
