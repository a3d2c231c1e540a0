"""What programs may rely on: public names and signatures, commands, options and config keys."""

import inspect
import re
import subprocess
import sys
from dataclasses import fields, is_dataclass
from importlib import import_module
from importlib.resources import files

import yaml

PACKAGES = ("ablate", "ablate.analysis", "ablate.probes", "ablate.models.dnc")
COMMANDS = ("sweep", "status", "report", "train", "inspect", "ui", "init")


def parameters(function):
    """As [name, kind, default], where a required one has the default None."""
    return [
        [each.name, each.kind.name, None if each.default is each.empty else repr(each.default)]
        for each in inspect.signature(function).parameters.values()
    ]


def describe(name, value):
    """Yield each callable's parameters, and None for any other member, by dotted name."""
    if not inspect.isclass(value):
        yield name, parameters(value) if inspect.isfunction(value) else None
        return
    is_built = "__init__" in vars(value) or hasattr(value, "_fields")
    yield name, parameters(value) if is_built and not hasattr(value, "_is_protocol") else None
    declared = [field.name for field in fields(value)] if is_dataclass(value) else []
    for member in dict.fromkeys([*vars(value), *declared]):
        if not member.startswith("_"):
            yield from describe(f"{name}.{member}", vars(value).get(member))


def configs():
    root = files("ablate.conf")
    paths = [root / "config.yaml"]
    for group in ("model", "task", "optimizer", "schedule", "launcher"):
        paths += sorted((root / group).iterdir())
    loaded = {str(path.relative_to(root)): yaml.safe_load(path.read_text()) for path in paths}
    del loaded["config.yaml"]["hydra"]
    return loaded


def names():
    found = {}
    for package in map(import_module, PACKAGES):
        for name in package.__all__:
            found |= describe(f"{package.__name__}.{name}", getattr(package, name))
    for target in (config.get("_target_", "") for config in configs().values()):
        module, _, name = target.rpartition(".")
        if module.startswith("ablate."):
            found |= describe(target, getattr(import_module(module), name))
    equations = import_module("ablate.models.dnc.equations")
    for name, function in inspect.getmembers(equations, inspect.isfunction):
        if function.__module__ == equations.__name__ and not name.startswith("_"):
            found |= describe(f"{equations.__name__}.{name}", function)
    return found


def options(command, folder):
    """The keys that `command` offers in answer to one that it does not know."""
    arguments = [sys.executable, "-m", "ablate", command, "+zzz=1"]
    answer = subprocess.run(arguments, cwd=folder, capture_output=True, text=True)
    listed = re.search(r"Choose from: (.*)\.", answer.stderr)
    return listed[1].split(", ") if listed else []


def study_keys():
    from ablate.study.file import StudyFile

    schema = StudyFile.model_json_schema()
    sections = {"": schema, **schema["$defs"]}
    return sorted(
        f"{name}.{key}".lstrip(".") for name, of in sections.items() for key in of["properties"]
    )


def studies():
    return sorted(path.name for path in (files("ablate.conf") / "study").iterdir())


def surface(folder):
    return {
        "names": names(),
        "commands": {command: options(command, folder) for command in COMMANDS},
        "configs": configs(),
        "study keys": study_keys(),
        "studies": studies(),
    }
