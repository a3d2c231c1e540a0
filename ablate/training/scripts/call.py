"""The program that calls a user's function, so that it is run just as a script is."""

import inspect
import json
import os
import pkgutil
import random
import signal
import sys
from collections.abc import Callable, Mapping
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from typing import Any, NoReturn

from ablate.errors import suggest

# A variable with the arguments of `call`. Lightning starts its other ranks without our arguments.
CALL = "ABLATE_CALL"
_IMPORT_SEED = 2**31 - 1  # for what a module draws as it loads, which is alike for every run


class Run:
    """The object passed to a user's training function as `run`, with which it logs metrics."""

    def __init__(self, seed: int, device: str, record: Path) -> None:
        self.seed = seed
        self.device = device
        self.folder = Path.cwd()  # this run's own working folder
        self.should_stop = False  # true once the sweep is stopping: save, and return
        self._record = record

    def log(self, step: int, **metrics: float) -> None:
        """Record an evaluation. Each value is a number, or a tensor that holds one."""
        if (number := _as_number(step)) is None or not number.is_integer() or number < 0:
            raise ValueError(f"run.log takes a whole step from 0, and not {step!r}")
        values = {name: _as_number(value) for name, value in metrics.items()}
        for name in (name for name, value in values.items() if value is None):
            raise TypeError(f"run.log takes numbers, and {name} is {metrics[name]!r:.60}")
        self._write({"step": int(number), "metrics": values})

    def _write(self, entry: dict[str, Any]) -> None:
        with self._record.open("a", encoding="utf-8") as file:
            file.write(json.dumps(entry) + "\n")


def _as_number(value: Any) -> float | None:
    if isinstance(value, str | bytes | bool):
        return None
    with suppress(TypeError, ValueError, RuntimeError):
        return float(value.item() if hasattr(value, "item") else value)
    return None


def _seeder() -> Callable[[int], None]:
    """Return a function that seeds `random`, and NumPy and torch as soon as they are imported."""
    seeds, when_imported = [0], import_module("_ablate.libraries").when_imported
    seeders: dict[str, Callable[[Any], object]] = {
        "numpy.random": lambda module: module.seed(seeds[-1] % 2**32),
        "torch": lambda module: module.manual_seed(seeds[-1]),
    }

    def seed(value: int) -> None:
        seeds.append(value)
        random.seed(value)
        for name, seeder in seeders.items():
            when_imported(name, seeder)

    return seed


def _refuse(message: str) -> NoReturn:
    print(message, file=sys.stderr)
    sys.exit(2)


def _locate(name: str) -> Callable[..., Any]:
    owner_name, _, last = name.rpartition(".")
    with suppress(ModuleNotFoundError):  # `resolve_name` would hide a failure inside the module.
        import_module(owner_name)
    owner = pkgutil.resolve_name(owner_name)
    function = getattr(owner, last, None)
    if not callable(function):
        public = [each for each in vars(owner) if callable(getattr(owner, each)) and each[0] != "_"]
        _refuse(f"{owner_name} has no function {last}. {suggest(last, public)}")
    return function  # type: ignore[no-any-return]


def _check_arguments(name: str, signature: inspect.Signature, args: Mapping[str, Any]) -> None:
    try:
        signature.bind(**args)
    except TypeError as error:
        unknown = [each for each in args if each not in signature.parameters]
        is_open = any(each.kind is each.VAR_KEYWORD for each in signature.parameters.values())
        if unknown and not is_open:
            _refuse(f"{name} takes no {unknown[0]}. {suggest(unknown[0], signature.parameters)}")
        _refuse(f"{name}: {error}. Set it under `args`.")


def call(function: str, args: dict[str, Any], seed: int, device: str, record: str) -> None:
    run, set_seed = Run(seed, device, Path(record)), _seeder()
    sys.path.insert(0, str(run.folder))
    sys.argv[:] = [function]
    set_seed(_IMPORT_SEED)
    target = _locate(function)
    signature = inspect.signature(target)
    if "run" in signature.parameters and "run" not in args:
        args["run"] = run
        signal.signal(signal.SIGTERM, lambda *_: setattr(run, "should_stop", True))
        os.register_at_fork(after_in_child=lambda: signal.signal(signal.SIGTERM, signal.SIG_DFL))
    _check_arguments(function, signature, args)
    set_seed(seed)
    answer = target(**args)
    if run.should_stop:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        signal.raise_signal(signal.SIGTERM)
    if isinstance(answer, Mapping):
        values = {str(name): _as_number(value) for name, value in answer.items()}
        run._write({"returned": {k: value for k, value in values.items() if value is not None}})
    elif (number := _as_number(answer)) is not None:
        run._write({"number": number})


if __name__ == "__main__":
    _given = json.loads(os.environ[CALL])
    # A process that this one starts again is another rank, and only the first speaks for the run.
    os.environ[CALL] = json.dumps(_given | {"record": os.devnull})
    call(**_given)
