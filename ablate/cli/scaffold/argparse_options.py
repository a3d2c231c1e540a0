"""A script's argparse options."""

import ast
import re
from typing import Any, NamedTuple

from ablate.cli.scaffold.interface import Interface, Option, Switch, flipped, key_of, opposite
from ablate.cli.scaffold.names import seed_among
from ablate.cli.scaffold.source import UNKNOWN, Source, keywords, name_of
from ablate.console import count

_CONSTANTS = {"store_true": True, "store_false": False}
_TRUE_WORDS = ("true", "t", "yes", "y", "on", "1")
_TRAP = 'argparse takes any text as true here, even "False"'
_COMPUTED = "its default is worked out when the script runs"


class _Owner(NamedTuple):
    """The parser or the group that an option is added to."""

    command: str | None = None
    exclusive: ast.Call | None = None


class _Argument(NamedTuple):
    flags: list[str]
    given: dict[str, ast.expr]
    dest: str
    owner: _Owner
    receiver: str


def read_argparse(source: Source) -> Interface:
    interface = Interface()
    arguments, defaults = _arguments(source, interface.notes)
    if tops := {_receiver(call) for call in source.calls("add_subparsers")}:
        arguments = _choose_command(source, arguments, tops, interface)
    for argument in arguments:
        default = defaults[argument.dest]
        option = _option(source, argument, default)
        if not argument.flags[0].startswith("-"):
            interface.words += [option] * option.is_required
        elif switch := _switch(source, argument, option):
            interface.switches.append(switch)
            interface.options += [option] * option.is_required
        elif _action(source, argument) in ("store", "append", "extend"):
            interface.options.append(option)
    return interface


def _arguments(source: Source, notes: list[str]) -> tuple[list[_Argument], dict[str, Any]]:
    """Return the options in the order of the source, and the default of each destination."""
    owners: dict[str, _Owner] = {}
    targets = {each.value: ast.unparse(each.targets[0]) for each in source.all(ast.Assign)}
    defaults: dict[str, Any] = {}
    arguments, unread = [], 0
    for call in source.all(ast.Call):
        method, given = name_of(call.func), keywords(call)
        if not method.startswith(("add_", "set_defaults")):
            continue
        owner = owners.get(_receiver(call), _Owner())
        if method == "add_parser" and call.args:
            owners[targets.get(call, "")] = _Owner(str(source.value(call.args[0])))
        elif method == "add_argument_group":
            owners[targets.get(call, "")] = owner
        elif method == "add_mutually_exclusive_group":
            owners[targets.get(call, "")] = owner._replace(exclusive=call)
        elif method == "set_defaults":
            defaults |= {dest: source.value(node) for dest, node in given.items()}
        elif method == "add_argument":
            flags = [source.value(node) for node in call.args]
            if not flags or not all(isinstance(flag, str) and flag.strip("-") for flag in flags):
                unread += 1
                continue
            dest = source.value(given.get("dest")) or key_of(flags).lstrip("-").replace("-", "_")
            arguments.append(argument := _Argument(flags, given, dest, owner, _receiver(call)))
            implied = {"store_true": False, "store_false": True}.get(_action(source, argument))
            defaults.setdefault(dest, source.value(given.get("default"), implied))
    if unread:
        notes.append(f"Left out: {count(unread, 'add_argument call')} with a computed name.")
    return arguments, defaults


def _choose_command(
    source: Source, arguments: list[_Argument], tops: set[str], interface: Interface
) -> list[_Argument]:
    """Keep the options of the subcommand that trains. The main parser's must come before it."""
    commands = [source.value(call.args[0]) for call in source.calls("add_parser") if call.args]
    names = [name for name in commands if isinstance(name, str)]
    chosen = next((name for name in names if name in ("train", "fit") or len(names) == 1), None)
    early = [each for each in arguments if each.receiver in tops and not each.owner.command]
    options = [_option(source, each, None) for each in early]
    seed = seed_among(option.key for option in options)
    for argument, option in zip(early, options, strict=True):
        if option.is_required or option.key == seed:
            interface.words += [*argument.flags[:1] * argument.flags[0].startswith("-"), option]
    interface.words.append(chosen or Option("command", is_required=True, choices=tuple(names)))
    if others := [each.key for each in options if not each.is_required and each.key != seed]:
        interface.notes.append(f"These go in `script`, before the command: {', '.join(others)}.")
    return [
        each for each in arguments if each not in early and each.owner.command in (None, chosen)
    ]


def _receiver(call: ast.Call) -> str:
    return ast.unparse(call.func).rpartition(".")[0]


def _action(source: Source, argument: _Argument) -> str:
    action = source.value(node := argument.given.get("action"), "store")
    return action if isinstance(action, str) else name_of(node)


def _option(source: Source, argument: _Argument, default: Any) -> Option:
    given = {name: source.value(node) for name, node in argument.given.items()}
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


def _switch(source: Source, argument: _Argument, option: Option) -> Switch | None:
    action, default, key = _action(source, argument), option.default, option.key
    if action in (*_CONSTANTS, "store_const"):
        constant = _CONSTANTS.get(action, source.value(argument.given.get("const")))
        if constant == default:  # It changes nothing. Another flag may turn it the other way.
            return None
        is_reversed = constant is False and key.replace("-", "_") == argument.dest
        is_reversed &= not re.match(r"no[-_]|disable|without", key)
        switch = flipped(key, is_reversed, True, option.help)
    elif action == "BooleanOptionalAction":
        is_on = default is not UNKNOWN and bool(default)
        switch = Switch(opposite(key) if is_on else key, f"no-{key}" if is_on else key, True)
        switch = switch._replace(help=option.help)
    elif (
        action != "store"
        or option.is_required
        or not (found := _by_value(source, argument, option))
    ):
        return None
    else:
        switch = found
    doubt = _COMPUTED if default is UNKNOWN else ""
    return switch._replace(doubt=doubt, rivals=argument.owner.exclusive or argument.dest)


def _by_value(source: Source, argument: _Argument, option: Option) -> Switch | None:
    """Read an option that takes true or false as a word, in the spelling that it understands."""
    node, default, key = argument.given.get("type"), option.default, option.key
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
