"""The `ablate` command: dispatch, exit codes and `--help`. It imports little, so help is quick."""

import atexit
import errno
import gc
import io
import os
import signal
import sys
import tomllib
from argparse import ArgumentParser, RawDescriptionHelpFormatter
from collections.abc import Sequence
from functools import partial
from importlib import import_module
from importlib.metadata import version
from importlib.resources import files
from textwrap import indent

from ablate.errors import InputError, RunsFailed, suggest
from ablate.runs.hardware import SHORT_SPIN
from ablate.runs.signals import Stopped

# The state of the user's disk, as opposed to a fault in anyone's code.
_DISK_ERRORS = (errno.ENOSPC, errno.EDQUOT, errno.EACCES, errno.EROFS, errno.ENOTDIR, errno.EFBIG)
_PAGES = tomllib.loads((files("ablate.cli") / "templates" / "help.toml").read_text("utf-8"))
COMMANDS = _PAGES["commands"]


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command, and return its exit code.

    That is 0, 1 if runs failed, 2 for bad input, 3 for an unmet requirement, or 128 plus a signal.
    """
    name, *rest = (sys.argv[1:] if arguments is None else arguments) or ["--help"]
    if name in ("-h", "--help", "help"):
        print(help_text(rest[0] if rest and rest[0] in COMMANDS else None))
    elif name == "--version":
        print(f"ablate {version('ablate')}")
    elif name not in COMMANDS:
        return _fail(f"error: There is no command {name}. {suggest(name, COMMANDS)}", 2)
    elif {"-h", "--help"} & set(rest):
        print(help_text(name))
    else:
        return _run(name, rest)
    return 0


def _run(name: str, arguments: list[str]) -> int:
    os.environ.update(SHORT_SPIN | os.environ)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # for names that the locale lacks
    thresholds = gc.get_threshold()
    if name in ("report", "status"):
        # They make many objects and few cycles. Looking for those took an eighth of their time.
        gc.set_threshold(200_000)
        atexit.register(gc.freeze)
    try:
        outcome = import_module(f"ablate.cli.{name}").main(*arguments)
    except InputError as error:
        return _fail(f"error: {error}", 2)
    except RunsFailed as failure:
        return _fail(str(failure), 1)
    except KeyboardInterrupt as stop:
        number = stop.signal if isinstance(stop, Stopped) else signal.SIGINT
        return _fail("Stopped. The same command carries on from here.", 128 + number)
    except OSError as error:
        if error.errno not in _DISK_ERRORS:
            raise
        where = error.filename or "the results folder"
        return _fail(f"error: {where}: {error.strerror}. Put that right and run this again.", 2)
    finally:
        gc.set_threshold(*thresholds)
    return outcome if isinstance(outcome, int) else 0


def _fail(message: str, code: int) -> int:
    print(message, file=sys.stderr)
    return code


def help_text(command: str | None = None) -> str:
    """Return a command's help, or the overview."""
    page = COMMANDS[command] if command else _PAGES["overview"]
    parser = ArgumentParser(
        usage=page["usage"],
        description=page["description"],
        epilog=f"examples:\n{indent(page['examples'], '  ')}\n{page.get('ending', '')}",
        formatter_class=partial(RawDescriptionHelpFormatter, max_help_position=26),
        add_help=False,
    )
    if command:
        tables = [(_PAGES["shared"] | page)[name] for name in page.get("lists", ["options"])]
        entries = {key: text for table in tables for key, text in table.items()}
    else:
        entries = {name: each["summary"] for name, each in COMMANDS.items()}
    section = parser.add_argument_group("options" if command else "commands")
    for name, text in entries.items():
        section.add_argument("entry", metavar=name, help=text.format_map(_BuiltInNames()))
    return parser.format_help().rstrip()


class _BuiltInNames(dict[str, str]):
    """A format map for help text: `{model}` becomes the list of built-in models, and so on."""

    def __missing__(self, group: str) -> str:
        names = (file.name for file in (files("ablate.conf") / group).iterdir())
        return ", ".join(sorted(n.removesuffix(".yaml") for n in names if n.endswith(".yaml")))
