"""How a study gives a script its seed: by the script's own option, or else by `reseed`."""

import ast
import re
import shlex
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from ablate.cli.scaffold.command_line import read_command_line
from ablate.cli.scaffold.options import seed_among
from ablate.cli.scaffold.source import ScriptSource, name_of
from ablate.errors import InputError

_SEEDING = re.compile(r"(manual_|set_(random_)?)?seed(_all|_everything)?")


def fixed_seed(source: ScriptSource) -> str:
    """Return the first call that seeds with a literal, such as `manual_seed(0)`, or nothing."""
    for call in source.all(ast.Call):
        if call.args and _SEEDING.fullmatch(name_of(call.func)):
            given = call.args[0].left if isinstance(call.args[0], ast.BinOp) else call.args[0]
            if type(source.value(given)) is int:
                return ast.unparse(call)
    return ""


def seed_setting(
    command: str, folder: Path, overlay: Mapping[Path, str | None] = {}
) -> dict[str, Any]:
    """Return the settings that pass the seed by a script's option, or {} if it has none.

    `command` is run in `folder`. `overlay` has the files that stand in for some of the user's.
    """
    try:
        words = shlex.split(command)
    except ValueError:  # The check of its settings says what is wrong with it.
        return {}
    paths = [word for word in words if word.endswith(".py")]
    if "-m" in words[:-1]:
        module = words[words.index("-m") + 1].replace(".", "/")
        paths += [f"{module}.py", f"{module}/__main__.py"]
    for path in paths:
        with suppress(InputError, RecursionError):  # Its first run says what is wrong with it.
            cli = read_command_line(ScriptSource((folder / path).resolve(), folder, overlay))
            if seed := seed_among(option.key for option in cli.options):
                style = {} if cli.style == "argparse" else {"args_style": cli.style}
                return {f"args.{seed}": "${seed}", **style}
    return {}
