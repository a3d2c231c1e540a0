"""Tells a script's parser of the options that a study sets to false, as that parser takes it.

Only the parser knows whether `augment: false` is nothing, `--no-augment` or `--augment=False`, and
whether `mode: no` is a word or a switch. So its arguments are completed as it begins to read them.
"""

from __future__ import annotations

import functools
import os
import sys

TYPE_CHECKING = False  # `typing` would add to the start of every process.
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any, NoReturn

# A JSON object: each such option, and the word that the command line has for it, or null.
SWITCHES = "ABLATE_SWITCHES"
_YES, _NO = ("true", "yes", "on", "1"), ("false", "no", "off", "0")
_NEGATIVE = ("no_", "not_", "disable_", "without_", "skip_")
_switches: dict[str, str | None] = {}


def start(when_imported: Callable[[str, Callable[[Any], object]], None]) -> None:
    """Patch the parsers that this process goes on to import, if any option needs it."""
    if SWITCHES not in os.environ:
        return
    import json

    _switches.update(json.loads(os.environ[SWITCHES]))
    when_imported("argparse", _patch_argparse)
    when_imported("click.core", _patch_click)
    when_imported("typer._click.core", _patch_click)
    when_imported("absl.flags", _patch_absl)
    when_imported("tyro", _patch_tyro)
    when_imported("fire", _patch_fire)
    sys.addaudithook(_watch_for_configurator)


def _completed(
    args: list[str],
    is_switch: Callable[[str], bool],
    spell: Callable[[str, bool], list[str]],
) -> list[str]:
    """Return `args` with the words that `spell` gives for each switch that is to be on or off."""
    for option, word in _switches.items():
        if word is None:  # The command's own `--augment` gives way to the study's `false`.
            others = [each for each in args if each != option] if is_switch(option) else args
            args = _with(others, option, spell(option, False))
        elif f"{option}={word}" in args and is_switch(option):
            place = args.index(f"{option}={word}")
            args = [*args[:place], *spell(option, word.lower() in _YES), *args[place + 1 :]]
    return args


def _with(args: list[str], option: str, words: list[str]) -> list[str]:
    """Add `words` first, ahead of any subcommand, unless they must override what is there."""
    is_given = any(each.partition("=")[0] == option for each in args)
    return [*args, *words] if is_given else [*words, *args]


def _is_the_command_line(args: list[str]) -> bool:
    """Whether these are the script's arguments, and not such as it makes up to get defaults."""
    given = {each.partition("=")[0] for each in sys.argv[1:]}
    return not given or any(each.partition("=")[0] in given for each in args)


def _plain(option: str) -> str:
    return option.lstrip("-").replace("-", "_")


def _is_on(default: object) -> bool:
    return bool(default) and str(default).lower() not in _NO


def _refuse(option: str, cause: str) -> NoReturn:
    name = option[2:] if option.startswith("--") else option
    print(
        f"error: args.{name} is false, but {cause}. Give the script a way to turn it off, pass "
        f"the word that does, or leave it out with args.{name}: null.",
        file=sys.stderr,
    )
    raise SystemExit(2)


def _patch_argparse(argparse: Any) -> None:
    parse, depth = argparse.ArgumentParser._parse_known_args, [0]

    @functools.wraps(parse)
    def parse_completed(parser: Any, args: list[str], namespace: Any, *rest: Any, **kw: Any) -> Any:
        if depth[0] or _is_the_command_line(args):  # A subcommand's parser gets what is left.
            told = _Argparse(parser, namespace)
            args = _completed(args, told.is_switch, told.spell)
        depth[0] += 1
        try:
            return parse(parser, args, namespace, *rest, **kw)
        finally:
            depth[0] -= 1

    argparse.ArgumentParser._parse_known_args = parse_completed


class _Argparse:
    """What a parser of argparse, or of a library that builds on it, takes for on and off."""

    def __init__(self, parser: Any, namespace: Any) -> None:
        self._namespace = namespace
        self._actions = [each for each in parser._actions if each.option_strings]
        self._is_extended = type(parser).__module__ != "argparse"

    def _action(self, option: str) -> Any:
        name = _plain(option)
        named = [each for each in self._actions if name in map(_plain, each.option_strings)]
        return next(iter(named or [each for each in self._actions if each.dest == name]), None)

    def is_switch(self, option: str) -> bool:
        action = self._action(option)
        return action is not None and (action.nargs == 0 or action.type is bool)

    def spell(self, option: str, is_on: bool) -> list[str]:
        action, name = self._action(option), _plain(option)
        if action is None:
            return []
        if is_on:
            return [option] if action.nargs == 0 else [f"{option}=True"]
        default = getattr(self._namespace, action.dest, action.default)
        if action.nargs != 0:
            return self._as_value(action, option, default)
        own = [word for word in action.option_strings if _is_negation(word, name)]
        sets_another = action.dest != name and action.const is not True
        if own or sets_another or (action.const is False and name.startswith(_NEGATIVE)):
            return own[:1]
        opposites = [
            word
            for each in self._actions
            if each.dest == action.dest and each.nargs == 0
            for word in each.option_strings
            if _plain(word) != name and (each.const is False or _is_negation(word, name))
        ]
        if not opposites and default != "==SUPPRESS==" and _is_on(default):
            _refuse(option, f"{option} is on by default, and no option turns it off")
        return opposites[:1]

    def _as_value(self, action: Any, option: str, default: object) -> list[str]:
        is_boolean = "bool" in getattr(action.type, "__name__", "").lower()
        if not (action.required or is_boolean or _is_on(default)):
            return []
        if action.type not in (None, str):
            words = [w for w in ("False", "false", "0", "") if _converted(action, w) in (False, 0)]
        elif isinstance(default, str) and default.lower() in _YES:
            words = [_opposite(default)]
        else:  # A library may convert it later. To argparse itself, any word is true.
            words = ["false"] * (self._is_extended and default in (True, "==SUPPRESS=="))
        own = [each for each in action.option_strings if _plain(each) == _plain(option)]
        for word in words:
            if not action.choices or _converted(action, word) in action.choices:
                return [f"{(own or action.option_strings)[0]}={word}"]
        _refuse(option, f"{option} takes a value, and is {default!r} without one")


def _converted(action: Any, word: str) -> object:
    try:
        return action.type(word) if callable(action.type) else word
    except Exception:  # Each converter raises its own.
        return None


def _opposite(word: object) -> str:
    opposite = _NO[_YES.index(str(word).lower())]
    return opposite.capitalize() if str(word).istitle() else opposite


def _is_negation(word: str, name: str) -> bool:
    group, _, last = name.rpartition(".")
    return _plain(word) in (f"no_{name}", f"no{name}", f"{group}.no_{last}", f"{group}.no{last}")


def _patch_click(core: Any) -> None:
    parse = core.Command.parse_args

    @functools.wraps(parse)
    def parse_completed(command: Any, context: Any, args: list[str]) -> Any:
        options = {
            _plain(name): each
            for each in command.params
            if each.param_type_name == "option"
            for name in (each.name or "", *each.opts)
        }

        def is_switch(option: str) -> bool:
            return bool(getattr(options.get(_plain(option)), "is_flag", False))

        def spell(option: str, is_on: bool) -> list[str]:
            found = options.get(_plain(option))
            if is_on or found is None:
                return [option] * is_on
            if found.secondary_opts:
                return list(found.secondary_opts[:1])
            default = found.get_default(context)
            is_unset = type(default).__name__ == "Sentinel"
            if found.type.name == "boolean" and not found.is_flag:
                return [found.opts[0], "False"]
            if is_unset or not _is_on(default) or _plain(option).startswith(_NEGATIVE):
                return []
            if found.is_flag and _plain(option) not in map(_plain, found.opts):
                return [found.opts[0]]  # as in `--no-augment`, whose parameter is `augment`
            _refuse(option, f"{option} is {default!r} by default, and no option turns it off")

        if context.parent or _is_the_command_line(args):
            args = _completed(list(args), is_switch, spell)
        return parse(command, context, args)

    core.Command.parse_args = parse_completed


def _patch_absl(flags: Any) -> None:
    parse = flags.FlagValues.__call__

    @functools.wraps(parse)
    def parse_completed(values: Any, argv: Any, *rest: Any, **kw: Any) -> Any:
        def is_switch(option: str) -> bool:
            return option[2:] in values and bool(values[option[2:]].boolean)

        def spell(option: str, is_on: bool) -> list[str]:
            name = option[2:]
            is_in_config = "." in name and name.partition(".")[0] in values  # ml_collections
            if is_switch(option) or is_in_config:
                return [f"{option}={is_on}"]
            if name in values and _is_on(values[name].default):
                _refuse(option, f"{option} takes a value, and is {values[name].default!r}")
            return []

        if argv and _is_the_command_line(argv[1:]):
            completed = _completed(list(argv[1:]), is_switch, spell)
            added = [each for each in completed if each not in argv]
            # A setting of a config file must follow the flag that names the file.
            end = completed.index("--") if "--" in completed else len(completed)
            kept = [each for each in completed[:end] if each not in added]
            argv = [argv[0], *kept, *added, *completed[end:]]
        return parse(values, argv, *rest, **kw)

    flags.FlagValues.__call__ = parse_completed


def _patch_tyro(tyro: Any) -> None:
    cli = tyro.cli

    @functools.wraps(cli)
    def cli_completed(*target: Any, **options: Any) -> Any:
        args = sys.argv[1:] if options.get("args") is None else list(options["args"])
        if not _is_the_command_line(args):
            return cli(*target, **options)
        commands = [each for each in args if not each.startswith("-")]
        listed = _help_of(lambda: cli(*target, **{**options, "args": [*commands, "--help"]}))
        words = [_plain(word) for word in listed]

        def is_switch(option: str) -> bool:
            return bool(spell(option, False))

        def spell(option: str, is_on: bool) -> list[str]:
            name = _plain(option)
            opposite = [word for word in listed if word[:2] == "--" and _is_negation(word, name)]
            if opposite:
                return [option] if is_on else opposite[:1]
            takes = listed[words.index(name) + 1 :][:3] if name in words else []
            return [option, str(is_on)] if "False" in takes else []

        completed = _completed(args, is_switch, spell)
        if commands:  # Their options follow them.
            added = [each for each in completed if each not in args]
            completed = [each for each in completed if each in args] + added
        return cli(*target, **{**options, "args": completed})

    tyro.cli = cli_completed


def _help_of(show: Callable[[], object]) -> list[str]:
    """Return the words of the help that `show` prints before it exits."""
    import contextlib
    import io
    import re
    from unittest.mock import patch

    text = io.StringIO()
    with contextlib.ExitStack() as stack:
        stack.enter_context(contextlib.suppress(SystemExit))
        stack.enter_context(patch.dict(os.environ, COLUMNS="1000"))
        stack.enter_context(contextlib.redirect_stdout(text))
        stack.enter_context(contextlib.redirect_stderr(text))
        show()
    return re.findall(r"[\w.-]+", re.sub(r"\x1b\[[\d;]*m", "", text.getvalue()))


def _patch_fire(fire: Any) -> None:
    run = fire.Fire

    @functools.wraps(run)
    def run_completed(*args: Any, **options: Any) -> Any:
        sys.argv += [f"{option}=False" for option, word in _switches.items() if word is None]
        return run(*args, **options)

    fire.Fire = run_completed


def _watch_for_configurator(event: str, details: tuple[Any, ...]) -> None:
    """Complete `sys.argv` for code that is executed to set globals from it, as in nanoGPT."""
    if event != "exec" or getattr(details[0], "co_filename", "") != "<string>":
        return
    if {"argv", "globals"} <= set(details[0].co_names):
        settings = sys._getframe(1).f_globals
        for option, word in _switches.items():
            if isinstance(settings.get(option[2:]), bool):
                sys.argv[:] = [each for each in sys.argv if each != f"{option}={word}"]
                sys.argv.append(f"{option}={str(word).lower() in _YES}")
