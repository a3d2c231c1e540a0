"""Finding a script's options in its source: argparse's, Hydra's, click's or a dataclass's."""

import ast
import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from ablate.cli.scaffold.fields import Field, fields_of, lineage
from ablate.cli.scaffold.source import UNKNOWN, ScriptSource, keywords, name_of
from ablate.config.run import flatten
from ablate.config.schema import read_yaml
from ablate.console import count
from ablate.errors import InputError

_TAKE_VALUES = {"Fire", "LightningCLI", "DEFINE_bool", "DEFINE_boolean"}  # as in --norm=True
_CONSTANTS = {"store_true": True, "store_false": False}
_TRUE_WORDS = ("true", "t", "yes", "y", "on", "1")
_TRAP = 'argparse takes any text as true here, even "False"'
_COMPUTED = "its default is worked out when the script runs"
_SEEDS = ("seed", "randomseed", "manualseed", "rngseed", "randseed", "globalseed", "randomstate")
# Wherever one of these stands in a name, the option is about where or how a run is carried out.
_MACHINERY = {
    *("cuda", "gpu", "gpus", "cpu", "mps", "tpu", "xpu", "accel", "device", "cudnn", "workers"),
    *("distributed", "dist", "ddp", "deepspeed", "parallel", "pin", "deterministic", "benchmark"),
    *("compile", "torchscript", "amp", "fp16", "bf16", "tf32", "profile", "verbose", "quiet"),
    *("silent", "debug", "dry", "dryrun", "resume", "save", "overwrite", "download", "cache"),
    *("wandb", "tensorboard", "tb", "mlflow", "comet", "neptune", "tracking", "logging", "plot"),
    *("visualize", "visualise", "render", "video", "progress", "tqdm", "print", "show", "hub"),
    *("export", "onnx", "token", "trust"),
}
# These are only when they stand alone: `--test`, and not `--test-time-augmentation`.
_MODES = {
    *("train", "eval", "evaluate", "test", "predict", "validate", "inference", "log", "track"),
    *("v", "q", "force", "version", "help", "checkpoint", "smoke", "run", "fast", "dev", "level"),
}
_FILLERS = {"no", "not", "do", "use", "only", "skip", "disable", "enable", "with", "is", "mode"}


class Switch(NamedTuple):
    """A true/false option of a script, with the value that differs from its default."""

    name: str
    key: str  # under `section`
    value: Any
    help: str = ""
    doubt: str = ""  # why it may not work
    rivals: object = None  # shared by switches that cannot be on together
    section: str = "args"


class Option(NamedTuple):
    """An option or positional argument of a script that takes a value."""

    key: str
    help: str = ""
    is_required: bool = False
    default: Any = None
    choices: tuple[Any, ...] = ()


@dataclass
class CommandLine:
    """What a script takes on its command line, whichever library reads it."""

    style: str = "argparse"
    words: list[str | Option] = field(default_factory=list)  # after the script; options are unknown
    args: dict[str, Any] = field(default_factory=dict)  # that any run needs
    options: list[Option] = field(default_factory=list)  # that take a value
    switches: list[Switch] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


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
        return _argparse(source)
    if "click" in source.words or (source.calls("command") and source.calls("option")):
        return _click(source)
    texts = {node.value for node in source.all(ast.Constant)}
    if "configurator.py" in texts:  # nanoGPT's, which makes an option of each constant
        return CommandLine("values", options=[Option("seed")] * ("seed" in source.constants))
    note = "No options were found. Under `args`, give any that the script takes."
    return CommandLine("values" if source.words & _TAKE_VALUES else "argparse", notes=[note])


def flipped(key: str, default: bool, value: Any, help: str = "") -> Switch:
    """Return a study switch that sets the script's boolean option `key` to non-default `value`."""
    return Switch(opposite(key) if default else key.lstrip("-"), key, value, help)


def opposite(key: str) -> str:
    name = key.lstrip("-")
    if name.startswith(("no-", "no_")):
        return name[3:]
    return f"no{'_' if '_' in name else '-'}{name}"


def key_of(flags: list[str]) -> str:
    """Return an option's key in a study's `args`: `lr` for `--lr`, or else a short flag, `-l`."""
    return next((flag[2:] for flag in flags if flag.startswith("--")), flags[0])


def seed_among(keys: Iterable[str]) -> str | None:
    """Return the option that seeds a run, if any. Names such as `data_seed` do not count."""
    ranked = [
        (key.count("."), _SEEDS.index(name), key)
        for key in keys
        if (name := re.sub(r"[-_]", "", key.rpartition(".")[2]).lower()) in _SEEDS
    ]
    return min(ranked)[2] if ranked else None


def is_incidental(name: str) -> bool:
    """Return whether an option's name, such as `verbose`, says that it changes no result."""
    words = set(re.findall(r"[a-z0-9]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower()))
    return bool(words & _MACHINERY) or (bool(words & _MODES) and words <= _MODES | _FILLERS)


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


class _Owner(NamedTuple):
    """The subcommand and the mutually exclusive group that an argparse option is added to."""

    command: str | None = None
    exclusive: ast.Call | None = None


class _AddArgument(NamedTuple):
    """One call of argparse's `add_argument`."""

    flags: list[str]
    given: dict[str, Any]  # the values of its keywords
    action: str
    converter: ast.expr | None  # its `type`
    dest: str
    owner: _Owner
    receiver: str


def _argparse(source: ScriptSource) -> CommandLine:
    cli = CommandLine()
    arguments, defaults = _arguments(source, cli.notes)
    if tops := {_receiver(call) for call in source.calls("add_subparsers")}:
        arguments = _choose_command(source, arguments, tops, cli)
    for argument in arguments:
        option = _option(argument, defaults[argument.dest])
        if not argument.flags[0].startswith("-"):
            cli.words += [option] * option.is_required
        elif switch := _switch(source, argument, option):
            cli.switches.append(switch)
            cli.options += [option] * option.is_required
        elif argument.action in ("store", "append", "extend"):
            cli.options.append(option)
    return cli


def _arguments(source: ScriptSource, notes: list[str]) -> tuple[list[_AddArgument], dict[str, Any]]:
    """Return the script's `add_argument` calls in order, and the default of each destination."""
    owners: dict[str, _Owner] = {}
    targets = {each.value: ast.unparse(each.targets[0]) for each in source.all(ast.Assign)}
    defaults: dict[str, Any] = {}
    arguments, unread = [], 0
    for call in source.all(ast.Call):
        method = name_of(call.func)
        if not method.startswith(("add_", "set_defaults")):
            continue
        owner, given = owners.get(_receiver(call), _Owner()), source.keyword_values(call)
        if method == "add_parser" and call.args:
            owners[targets.get(call, "")] = _Owner(str(source.value(call.args[0])))
        elif method == "add_argument_group":
            owners[targets.get(call, "")] = owner
        elif method == "add_mutually_exclusive_group":
            owners[targets.get(call, "")] = owner._replace(exclusive=call)
        elif method == "set_defaults":
            defaults |= given
        elif method == "add_argument":
            flags = [source.value(node) for node in call.args]
            if not flags or not all(isinstance(flag, str) and flag.strip("-") for flag in flags):
                unread += 1
                continue
            dest = given.get("dest") or key_of(flags).lstrip("-").replace("-", "_")
            nodes, action = keywords(call), given.get("action", "store")
            action = action if isinstance(action, str) else name_of(nodes["action"])
            arguments.append(
                _AddArgument(flags, given, action, nodes.get("type"), dest, owner, _receiver(call))
            )
            implied = {"store_true": False, "store_false": True}.get(action)
            defaults.setdefault(dest, given.get("default", implied))
    if unread:
        notes.append(f"Left out: {count(unread, 'add_argument call')} with a computed name.")
    return arguments, defaults


def _choose_command(
    source: ScriptSource, arguments: list[_AddArgument], tops: set[str], cli: CommandLine
) -> list[_AddArgument]:
    """Add the script's training subcommand to `cli`, and return that subcommand's options."""
    commands = [source.value(call.args[0]) for call in source.calls("add_parser") if call.args]
    names = [name for name in commands if isinstance(name, str)]
    chosen = next((name for name in names if name in ("train", "fit") or len(names) == 1), None)
    early = [each for each in arguments if each.receiver in tops and not each.owner.command]
    options = [_option(each, None) for each in early]
    seed = seed_among(option.key for option in options)
    for argument, option in zip(early, options, strict=True):
        if option.is_required or option.key == seed:
            cli.words += [*argument.flags[:1] * argument.flags[0].startswith("-"), option]
    cli.words.append(chosen or Option("command", is_required=True, choices=tuple(names)))
    if others := [each.key for each in options if not each.is_required and each.key != seed]:
        cli.notes.append(f"These go in `script`, before the command: {', '.join(others)}.")
    return [
        each for each in arguments if each not in early and each.owner.command in (None, chosen)
    ]


def _receiver(call: ast.Call) -> str:
    return ast.unparse(call.func).rpartition(".")[0]


def _option(argument: _AddArgument, default: Any) -> Option:
    given = argument.given
    help, choices = given.get("help"), given.get("choices")
    if argument.flags[0].startswith("-"):
        is_required = given.get("required") is True
    else:
        is_required = given.get("nargs") not in ("?", "*", "...", UNKNOWN)
    if isinstance(choices, set):
        choices = sorted(choices, key=str)
    return Option(
        key_of(argument.flags),
        help.replace("%(default)s", str(default)) if isinstance(help, str) else "",
        is_required,
        default,
        tuple(choices) if isinstance(choices, list | tuple | dict) else (),
    )


def _switch(source: ScriptSource, argument: _AddArgument, option: Option) -> Switch | None:
    action, default, key = argument.action, option.default, option.key
    takes_value = action == "store" and not option.is_required
    if action in (*_CONSTANTS, "store_const"):
        constant = _CONSTANTS.get(action, argument.given.get("const"))
        if constant == default:  # It changes nothing. Another flag may turn it the other way.
            return None
        is_reversed = constant is False and key.replace("-", "_") == argument.dest
        is_reversed &= not re.match(r"no[-_]|disable|without", key)
        switch = flipped(key, is_reversed, True, option.help)
    elif action == "BooleanOptionalAction":
        is_on = default is not UNKNOWN and bool(default)
        name, flag = (opposite(key), f"no-{key}") if is_on else (key, key)
        switch = Switch(name, flag, True, option.help)
    elif takes_value and (found := _by_value(source, argument, option)):
        switch = found
    else:
        return None
    doubt = _COMPUTED if default is UNKNOWN else ""
    return switch._replace(doubt=doubt, rivals=argument.owner.exclusive or argument.dest)


def _by_value(source: ScriptSource, argument: _AddArgument, option: Option) -> Switch | None:
    """Return the switch for an option like `--norm true`, spelt as the script's parser reads it."""
    node, default, key = argument.converter, option.default, option.key
    kind, help = ast.unparse(node) if node else "str", option.help
    if kind == "bool" or (kind == "str" and isinstance(default, bool)):
        is_on = default is not UNKNOWN and bool(default)
        return flipped(key, is_on, "" if is_on else "True", f"{_TRAP}. {help}" if is_on else help)
    if kind == "int":
        is_flag = option.choices in ((0, 1), (1, 0)) or re.match(r"(use|with|is|do)[-_]", key)
        return flipped(key, default, 1 - default, help) if is_flag and default in (0, 1) else None
    if kind == "str":
        other = {"true": "false", "false": "true", "True": "False", "False": "True"}
        if not isinstance(default, str) or default not in other:
            return None
        return flipped(key, default.lower() == "true", other[default], help)

    bodies = [each for each in source.all(ast.FunctionDef) if each.name == name_of(node)]
    text = " ".join([kind, *map(ast.unparse, bodies)])
    if not isinstance(default, bool) and not re.search(r"bool|'[Tt]rue'", text):
        return None
    is_on = default.lower() in _TRUE_WORDS if isinstance(default, str) else default in (True,)
    if "'true'" in text and "'True'" not in text:
        spellings = ("true", "false")
    elif re.search(r"\bint\(|'1'", text) and "'True'" not in text:
        spellings = ("1", "0")
    else:
        spellings = ("True", "False")
    return flipped(key, is_on, spellings[is_on], help)
