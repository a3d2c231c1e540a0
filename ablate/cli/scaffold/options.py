"""A script's options, whether it uses argparse, Hydra, Hugging Face's parser or click."""

import ast
from contextlib import suppress
from pathlib import Path
from typing import Any

from ablate.cli.scaffold.argparse_options import read_argparse
from ablate.cli.scaffold.interface import Interface, Option, Switch, flipped, key_of
from ablate.cli.scaffold.source import Source, keywords, name_of
from ablate.config.run import flatten
from ablate.config.yaml_file import read_yaml
from ablate.errors import InputError

_TAKE_VALUES = {"Fire", "LightningCLI", "DEFINE_bool", "DEFINE_boolean"}  # as in --norm=True


def read_interface(source: Source) -> Interface:
    for call in source.calls("main", "hydra_main", "hydra_runner"):
        if "hydra" in ast.unparse(call.func) or "config_name" in keywords(call):
            return _hydra(source, call)
    if source.calls("HfArgumentParser", "TrlParser"):
        return _hugging_face(source)
    if source.calls("add_argument") and not source.calls("LightningCLI"):
        return read_argparse(source)
    if "click" in source.words:
        return _click(source)
    texts = {node.value for node in source.all(ast.Constant)}
    takes_values = source.words & _TAKE_VALUES or "configurator.py" in texts
    note = "No options were found. Under `args`, give any that the script takes."
    return Interface("values" if takes_values else "argparse", notes=[note])


def _hydra(source: Source, main: ast.Call) -> Interface:
    given = dict(zip(("config_path", "config_name"), main.args, strict=False)) | keywords(main)
    folder, name = source.value(given.get("config_path")), source.value(given.get("config_name"))
    interface = Interface("hydra")
    root = source.script.parent / (folder if isinstance(folder, str) else "")
    settings = _settings(root / f"{str(name).removesuffix('.yaml')}.yaml")
    if not settings:
        interface.notes.append("The app's config was not found. Under `args`, give any overrides.")
    defaults = settings.pop("defaults", None)
    for entry in defaults if isinstance(defaults, list) else ():
        for group, choice in entry.items() if isinstance(entry, dict) else ():
            if isinstance(choice, str) and str(group).isidentifier() and group != "hydra":
                names = tuple(sorted(path.stem for path in (root / group).glob("*.yaml")))
                interface.options.append(Option(group, "", choice == "???", choice, names))
                chosen = _settings(root / group / f"{choice.removesuffix('.yaml')}.yaml")
                settings = flatten({group: chosen} if chosen else {}) | flatten(settings)
    for key, value in flatten(settings).items():
        if key.startswith("hydra.") or key.endswith(("_", ".defaults")):
            continue
        if isinstance(value, bool):
            interface.switches.append(flipped(key, value, not value))
        else:
            interface.options.append(Option(key, is_required=value == "???"))
    return interface


def _settings(path: Path) -> dict[str, Any]:
    """A file that moves its keys with `@package` is left to Hydra."""
    with suppress(InputError):
        content = read_yaml(path)
        is_moved = b"@package" in path.read_bytes().replace(b"@package _group_", b"")
        if isinstance(content, dict) and (not is_moved or "defaults" in content):
            return content
    return {}


def _hugging_face(source: Source) -> Interface:
    interface = Interface("values")
    parsers = source.calls("HfArgumentParser", "TrlParser")
    parsed = {name_of(node) for call in parsers for node in ast.walk(call)}
    classes = [each for each in source.all(ast.ClassDef) if each.name in parsed]
    parsed |= {name_of(base) for each in classes for base in each.bases}
    if any(name.endswith("TrainingArguments") for name in parsed):
        interface.options.append(Option("seed"))
        interface.args["output_dir"] = "out"
        interface.args |= {name: True for name in ("do_train", "do_eval") if name in source.words}
        if any("eval_dataset" in keywords(call) for call in source.all(ast.Call)):
            interface.args["eval_strategy"] = "epoch"
    for line in (line for each in classes for line in each.body):
        if isinstance(line, ast.AnnAssign):
            node, help = line.value, ""
            if isinstance(node, ast.Call) and name_of(node.func) == "field":
                given = keywords(node)
                metadata = source.value(given.get("metadata"))
                help = str(metadata.get("help", "")) if isinstance(metadata, dict) else ""
                node = given.get("default", given.get("default_factory"))
            key, default = name_of(line.target), source.value(node)
            if isinstance(default, bool):
                interface.switches.append(flipped(key, default, not default, help))
            else:
                interface.options.append(Option(key, help, is_required=node is None))
    return interface


def _click(source: Source) -> Interface:
    interface = Interface()
    if len(source.calls("command")) > 1:
        interface.words.append(Option("command", is_required=True))
        interface.notes.append("It has several commands. Keep only the options of the one you run.")
    for call in source.calls("option", "argument"):
        names = [name for name in map(source.value, call.args) if isinstance(name, str)]
        given = {name: source.value(node) for name, node in keywords(call).items()}
        help = given["help"] if isinstance(given.get("help"), str) else ""
        flags, default = [name for name in names if name.startswith("-")], given.get("default")
        if not flags:
            is_required = given.get("required", "default" not in given and given.get("nargs") != -1)
            interface.words += [Option(name, help, True) for name in names[:1] if is_required]
        elif pair := next((flag.split("/") for flag in flags if "/" in flag), None):
            key = key_of([pair[default is True].strip()])
            interface.switches.append(Switch(key.lstrip("-"), key, True, help))
        elif given.get("is_flag") is True:
            interface.switches += [flipped(key_of(flags), False, True, help)] * (not default)
        elif isinstance(default, bool):
            interface.switches.append(flipped(key_of(flags), default, str(not default), help))
        else:
            kind = keywords(call).get("type")
            listed = source.value(kind.args[0]) if isinstance(kind, ast.Call) and kind.args else ()
            choices = tuple(listed) if isinstance(listed, list | tuple) else ()
            is_required = given.get("required") is True or bool(given.get("prompt"))
            interface.options.append(Option(key_of(flags), help, is_required, default, choices))
    return interface
