"""Turning a script's settings into its command line and variables, with no shell."""

import json
import re
import shlex
from collections.abc import Iterator
from typing import Any

from hydra.core.override_parser.types import Quote, QuotedString

from ablate.config.run import flatten
from ablate.training.scripts.settings import RUN_DIR, ScriptConfig

_HYDRAS_WORDS = re.compile(r"true|false|null|inf|nan", re.IGNORECASE)


def command(
    config: ScriptConfig, run_dir: str = RUN_DIR, *, is_resuming: bool = False
) -> list[str]:
    assert config.script
    words = with_run_dir(shlex.split(config.script), run_dir)
    for name, value in arguments(config, run_dir, is_resuming=is_resuming).items():
        if config.args_style == "hydra":
            words.append(name if name.startswith("~") else f"{name}={_for_hydra(value)}")
        else:
            words += _as_options(name, value, has_flags=config.args_style == "argparse")
    return ["python", *words] if words[0].endswith(".py") else words


def arguments(config: ScriptConfig, run_dir: str, *, is_resuming: bool) -> dict[str, Any]:
    more = config.resume_args or {} if is_resuming else {}
    args: dict[str, Any] = with_run_dir(
        config.args | (flatten(more) if config.script else more), run_dir
    )
    return args


def variables(config: ScriptConfig, run_dir: str = RUN_DIR) -> dict[str, str]:
    given = {name: value for name, value in config.env.items() if value is not None}
    return {
        name: str(value).lower() if isinstance(value, bool) else str(value)
        for name, value in with_run_dir(given, run_dir).items()
    }


def describe(config: ScriptConfig) -> str:
    """Return a script's command line, or a function's call, as its user would type it."""
    settings = [f"{name}={shlex.quote(value)}" for name, value in variables(config).items()]
    if config.script:
        return " ".join([*settings, shlex.join(command(config))])
    listed = ", ".join(f"{name}={value!r}" for name, value in config.args.items())
    return " ".join([*settings, f"{config.function}({listed})"])


def with_run_dir(value: Any, run_dir: str) -> Any:
    if isinstance(value, dict):
        return {key: with_run_dir(item, run_dir) for key, item in value.items()}
    if isinstance(value, list):
        return [with_run_dir(item, run_dir) for item in value]
    return value.replace(RUN_DIR, run_dir) if isinstance(value, str) else value


def _as_options(name: str, value: Any, *, has_flags: bool) -> Iterator[str]:
    option = name if name.startswith("-") else f"--{name}"
    if value is None or (has_flags and value is False):
        return
    if has_flags and value is True:
        yield option
    elif isinstance(value, list):
        yield from (option, *map(_plain, value))
    elif option.startswith("--"):
        yield f"{option}={_plain(value)}"
    else:
        yield from (option, _plain(value))


def _plain(value: Any) -> str:
    return json.dumps(value) if isinstance(value, dict | list) else str(value)


def _for_hydra(value: Any) -> str:
    if isinstance(value, list):
        return f"[{','.join(map(_for_hydra, value))}]"
    if isinstance(value, dict):
        return "{" + ",".join(f"{key}:{_for_hydra(item)}" for key, item in value.items()) + "}"
    if not isinstance(value, str):
        return json.dumps(value) if value is None or isinstance(value, bool) else str(value)
    is_plain = re.fullmatch(r"[A-Za-z_/][\w./-]*", value, re.ASCII)
    if is_plain and not _HYDRAS_WORDS.fullmatch(value):
        return value
    return QuotedString(value, Quote.single).with_quotes()
