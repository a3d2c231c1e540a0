"""Finding a script's options in its source: argparse's, Hydra's, click's or a dataclass's."""

import ast
import re
from contextlib import suppress
from pathlib import Path
from typing import Any

from ablate.cli.scaffold.add_argument import read_argparse
from ablate.cli.scaffold.fields import Field, fields_of, lineage
from ablate.cli.scaffold.options import (
    CommandLine,
    Option,
    Switch,
    flipped,
    key_of,
)
from ablate.cli.scaffold.source import ScriptSource, keywords, name_of
from ablate.config.run import flatten
from ablate.config.schema import read_yaml
from ablate.errors import InputError

_TAKE_VALUES = {"Fire", "LightningCLI", "DEFINE_bool", "DEFINE_boolean"}  # as in --norm=True


def read_command_line(source: ScriptSource) -> CommandLine:
    """Return a script's options, as the library that it parses them with defines them."""
    for call in source.calls("main", "hydra_main", "hydra_runner"):
        if "hydra" in ast.unparse(call.func) or "config_name" in keywords(call):
            return _hydra(source, call)
    if source.calls("HfArgumentParser", "TrlParser"):
        return _hugging_face(source)
    for call in source.calls("cli"):
        if call.args and (fields := fields_of(source, name_of(call.args[0]))):
            return _tyro(fields, has_flags="FlagConversionOff" not in ast.unparse(call))
    if source.calls("add_argument") and not source.calls("LightningCLI"):
        return read_argparse(source)
    if "click" in source.words or (source.calls("command") and source.calls("option")):
        return _click(source)
    texts = {node.value for node in source.all(ast.Constant)}
    if "configurator.py" in texts:  # nanoGPT's, which makes an option of each constant
        return CommandLine("values", options=[Option("seed")] * ("seed" in source.constants))
    note = "No options were found. Under `args`, give any that the script takes."
    return CommandLine("values" if source.words & _TAKE_VALUES else "argparse", notes=[note])


def _hydra(source: ScriptSource, main: ast.Call) -> CommandLine:
    given = dict(zip(("config_path", "config_name"), main.args, strict=False)) | keywords(main)
    folder, name = source.value(given.get("config_path")), source.value(given.get("config_name"))
    cli = CommandLine("hydra")
    root = source.script.parent / (folder if isinstance(folder, str) else "")
    settings = _settings(root / f"{str(name).removesuffix('.yaml')}.yaml")
    if not settings:
        cli.notes.append("The app's config was not found. Under `args`, give any overrides.")
    defaults = settings.pop("defaults", None)
    for entry in defaults if isinstance(defaults, list) else ():
        for group, choice in entry.items() if isinstance(entry, dict) else ():
            if isinstance(choice, str) and str(group).isidentifier() and group != "hydra":
                names = tuple(sorted(path.stem for path in (root / group).glob("*.yaml")))
                cli.options.append(Option(group, "", choice == "???", choice, names))
                chosen = _settings(root / group / f"{choice.removesuffix('.yaml')}.yaml")
                settings = flatten({group: chosen} if chosen else {}) | flatten(settings)
    for key, value in flatten(settings).items():
        if key.startswith("hydra.") or key.endswith(("_", ".defaults")):
            continue
        if isinstance(value, bool):
            cli.switches.append(flipped(key, value, not value))
        else:
            cli.options.append(Option(key, is_required=value == "???"))
    return cli


def _settings(path: Path) -> dict[str, Any]:
    """Read a Hydra config file. Return {} if it is unreadable, or has an `@package` line."""
    with suppress(InputError):
        content = read_yaml(path)
        is_moved = b"@package" in path.read_bytes().replace(b"@package _group_", b"")
        if isinstance(content, dict) and (not is_moved or "defaults" in content):
            return content
    return {}


def _hugging_face(source: ScriptSource) -> CommandLine:
    cli = CommandLine("values")
    parsers = source.calls("HfArgumentParser", "TrlParser")
    parsed = dict.fromkeys(name_of(node) for call in parsers for node in ast.walk(call))
    related = {name for each in parsed for name in lineage(source, each)}
    if any(re.search(r"(TrainingArguments|(SFT|[A-Z]+O|Reward)Config)$", name) for name in related):
        cli.options.append(Option("seed"))
        cli.args["output_dir"] = "out"
        cli.args |= {name: True for name in ("do_train", "do_eval") if name in source.words}
        if any("eval_dataset" in keywords(call) for call in source.all(ast.Call)):
            cli.args["eval_strategy"] = "epoch"
    for each in (each for name in parsed for each in fields_of(source, name)):
        if isinstance(each.default, bool):
            cli.switches.append(flipped(each.path[-1], each.default, not each.default, each.help))
        else:
            cli.options.append(_field_option(each.path[-1], each))
    return cli


def _tyro(fields: list[Field], *, has_flags: bool) -> CommandLine:
    cli = CommandLine()
    for each in (each for each in fields if not each.types & {"Suppress", "Fixed"}):
        *above, name = (part.replace("_", "-") for part in each.path)
        key = ".".join([*above, name])
        if "Positional" in each.types:
            cli.words += [_field_option(key, each)] * each.is_required
        elif not isinstance(each.default, bool):
            cli.options.append(_field_option(key, each))
        elif has_flags and not each.types & {"Optional", "FlagConversionOff"}:
            flag = ".".join([*above, f"no-{name}" if each.default else name])
            cli.switches.append(Switch(flag, flag, True, each.help))
        else:
            cli.switches.append(flipped(key, each.default, str(not each.default), each.help))
    return cli


def _field_option(key: str, of: Field) -> Option:
    return Option(key, of.help, of.is_required, of.default, of.choices)


def _click(source: ScriptSource) -> CommandLine:
    cli = CommandLine()
    if len(source.calls("command")) > 1:
        cli.words.append(Option("command", is_required=True))
        cli.notes.append("It has several commands. Keep only the options of the one you run.")
    for call in source.calls("option", "argument"):
        names = [name for name in map(source.value, call.args) if isinstance(name, str)]
        given = source.keyword_values(call)
        help = given["help"] if isinstance(given.get("help"), str) else ""
        flags, default = [name for name in names if name.startswith("-")], given.get("default")
        if not flags:
            is_required = given.get("required", "default" not in given and given.get("nargs") != -1)
            cli.words += [Option(name, help, True) for name in names[:1] if is_required]
        elif pair := next((flag.split("/") for flag in flags if "/" in flag), None):
            key = key_of([pair[default is True].strip()])
            cli.switches.append(Switch(key.lstrip("-"), key, True, help))
        elif given.get("is_flag") is True:
            cli.switches += [flipped(key_of(flags), False, True, help)] * (not default)
        elif isinstance(default, bool):
            cli.switches.append(flipped(key_of(flags), default, str(not default), help))
        else:
            kind = keywords(call).get("type")
            listed = source.value(kind.args[0]) if isinstance(kind, ast.Call) and kind.args else ()
            choices = tuple(listed) if isinstance(listed, list | tuple) else ()
            is_required = given.get("required") is True or bool(given.get("prompt"))
            cli.options.append(Option(key_of(flags), help, is_required, default, choices))
    return cli
