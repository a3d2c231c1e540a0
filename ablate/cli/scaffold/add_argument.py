"""Finding a script's options in its calls of argparse's `add_argument`."""

import ast
import re
from typing import Any, NamedTuple

from ablate.cli.scaffold.options import (
    CommandLine,
    Option,
    Switch,
    flipped,
    key_of,
    opposite,
    seed_among,
)
from ablate.cli.scaffold.source import UNKNOWN, ScriptSource, keywords, name_of
from ablate.console import count

_CONSTANTS = {"store_true": True, "store_false": False}
_TRUE_WORDS = ("true", "t", "yes", "y", "on", "1")
_TRAP = 'argparse takes any text as true here, even "False"'
_COMPUTED = "its default is worked out when the script runs"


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


def read_argparse(source: ScriptSource) -> CommandLine:
    """Return the options that a script adds to its parsers."""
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
