"""A script's settings: their schema, how overrides compose them, and the command that they give."""

import json
import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from decimal import Decimal
from functools import lru_cache
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Self

from hydra.core.override_parser.types import Quote, QuotedString
from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    PositiveInt,
    SerializerFunctionWrapHandler,
    model_serializer,
    model_validator,
)

from ablate.config.code import Changes, Commit, Constants
from ablate.config.compose import Context, Layer
from ablate.config.goal import Goal
from ablate.config.interpolation import Interpolator
from ablate.config.metrics import required_direction
from ablate.config.overrides import assign
from ablate.config.run import LogScoring, RunConfig, Seed, Settings, flatten
from ablate.config.schema import Schema, validated
from ablate.config.stages import RUN_DIR as RUN_DIR
from ablate.config.typed import meaning, spellings
from ablate.errors import InputError, suggest
from ablate.training.watch.arguments import SWITCHES

RUNNERS = ("script", "function")
PORT = "${MASTER_PORT}"  # what `${port}` stays until a script starts, and so in its run's id
_SHELL_OPERATOR = re.compile(r"&&?|\|\|?|;|[12&]?>>?(&[12])?|<")
_HYDRAS_WORDS = re.compile(r"true|false|null|inf|nan", re.IGNORECASE)


def _is_command(script: str) -> str:
    try:
        words = shlex.split(script)
    except ValueError as error:
        raise ValueError(f"it cannot be split into words: {str(error).lower()}") from None
    if not words:
        raise ValueError("it is empty. Give a command, such as python train.py")
    if re.match(r"\w+=", words[0]):
        raise ValueError(f"no shell runs it. Set {words[0].partition('=')[0]} under `env`")
    for word in shlex.split(script, posix=False):  # with its quotes, which make it a plain word
        if _SHELL_OPERATOR.fullmatch(word):
            raise ValueError(
                f"no shell runs it, so {word} would be an argument. Put the commands in a file, "
                "and write `bash FILE`"
            )
    return script


def _is_dotted(function: str) -> str:
    if "." not in function or not all(part.isidentifier() for part in function.split(".")):
        raise ValueError(f"{function} is not a dotted name such as train.main")
    return function


def _are_variables(env: dict[str, Any]) -> dict[str, Any]:
    for name, value in env.items():
        if not re.fullmatch(r"[^=\0]+", name) or isinstance(value, dict | list):
            raise ValueError(f"{name} cannot be a variable. Give a name and a single value")
    return env


Paths = Annotated[
    list[str],
    BeforeValidator(
        lambda one: [one] if isinstance(one, str) else one, json_schema_input_type=str | list[str]
    ),
]


class Read(Schema):
    """The setting `read`: the file or the pattern that holds a script's metrics."""

    file: Annotated[str, Field(min_length=1)] | None = None
    """Look only in these files among those that the run wrote, such as `out/*/eval.csv`."""
    pattern: Annotated[str, Field(min_length=1)] | None = None
    """Look only in printed lines that match this regular expression."""
    take: Paths = Field(default_factory=list)
    """Your answer when several numbers could be the score: one answer, or a list."""

    @model_serializer(mode="wrap")
    def _without_empty_take(self, dump: SerializerFunctionWrapHandler) -> Any:
        """Keep the digest under which earlier releases noted how a run was read."""
        return {key: value for key, value in dump(self).items() if value or key != "take"}

    @model_validator(mode="after")
    def _is_one(self) -> Self:
        if self.file and self.pattern:
            raise ValueError("give a `file`, or a `pattern` for printed lines, and not both")
        return self


class ScriptConfig(Settings):
    """The settings of a run that a script or a function trains."""

    has_network: ClassVar[bool] = False

    script: Annotated[str, AfterValidator(_is_command)] | None = None
    """The command that trains. It is split as a shell would split it, but no shell runs it.
    `python` means the interpreter that runs `ablate`, and any other program works too."""
    function: Annotated[str, AfterValidator(_is_dotted)] | None = None
    """A function to call in place of a script, by its dotted name, such as `train.main`."""
    args: dict[str, Any] = Field(default_factory=dict)
    """The script's options. `${seed}` is the run's seed, and `${run_dir}` its working folder."""
    args_style: Literal["argparse", "values", "hydra"] = "argparse"
    """How the options are written on the command line: `argparse`, `values` or `hydra`."""
    resume_args: dict[str, Any] | None = None
    """Options to add when an interrupted run is started again. Without them, it starts afresh."""
    env: Annotated[dict[str, Any], AfterValidator(_are_variables)] = Field(default_factory=dict)
    """Environment variables to set. `null` removes one."""
    read: Read = Read()
    """Where to read the metric, if it is not found without help."""
    folder: str = "."
    """The folder in which you would run the script by hand, relative to the study file."""
    inputs: Paths = Field(default_factory=list)
    """Paths or patterns that every run should start from, although it writes to them."""
    outputs: Paths = Field(default_factory=list)
    """Paths or patterns that runs start without, and never depend on."""
    commit: Commit = None
    changes: Changes = Field(default_factory=dict)
    constants: Constants = Field(default_factory=dict)
    reseed: bool = False
    task: LogScoring = LogScoring()
    seed: Seed = 0
    device: str = "cpu"
    threads: PositiveInt = 1
    nodes_per_run: PositiveInt = 1
    """How many of Slurm's nodes the run is spread over, which `${nodes}` gives. The default is
    `launcher.nodes`, or 1 for a stage. It is part of the run's id."""
    # No setting, but the text of values such as 1e-3 and `no`, by keys such as `args.lr`.
    as_typed: dict[str, Any] = Field(default_factory=dict)

    @property
    def name(self) -> str:
        """The script's short name, such as `train` from `python -u src/train.py`."""
        return _name_of(self.script or str(self.function))

    @property
    def nodes(self) -> int:
        return self.nodes_per_run

    def goal(self) -> Goal:
        metric = self.task.metric or ("score" if self.function else None)
        if metric is None:
            raise InputError("Name the metric to score, as in `task: {metric: val_accuracy}`.")
        direction = self.task.direction or required_direction(metric, "task.direction")
        return self.task.goal(metric, direction)

    def curve_settings(self) -> dict[str, Any]:
        shaping = {*RUNNERS, "args", "args_style", "env", "folder", "inputs", "outputs", "reseed"}
        shaping |= {"gpus_per_run", "nodes_per_run"}  # A script may take all that it finds.
        return self.model_dump(include=shaping, exclude_defaults=True) | {"seed": self.seed}


@lru_cache(maxsize=2**14)
def _name_of(command: str) -> str:
    words = shlex.split(command)
    named = next((word for word in words if re.search(r"\w\.[A-Za-z]", word)), words[-1])
    return named.rpartition("/")[2].partition(".")[0]


def checked_script(settings: dict[str, Any]) -> ScriptConfig:
    config = validated(ScriptConfig, meaning(settings) | {"as_typed": spellings(settings)})
    if config.script is None and config.function is None:
        raise InputError("There is nothing to run. Set `script` or `function`.")
    if (config.gpus_per_run or 0) % config.nodes:
        raise InputError(
            f"gpus_per_run={config.gpus_per_run} cannot be spread evenly over {config.nodes} "
            f"nodes. It counts the GPUs of all nodes, so give a multiple of {config.nodes}."
        )
    config.goal()
    return config


def _defaults() -> dict[str, Any]:
    return ScriptConfig().model_dump() | {"secrets": [], "not_secrets": []}


_SETTINGS = [name for name in ScriptConfig.model_fields if name != "as_typed"]
_LOOPS_OWN = RunConfig.model_fields.keys() - ScriptConfig.model_fields.keys()


class ScriptComposition:
    """Merges layers of overrides, later ones winning, into a `ScriptConfig` for each seed."""

    def __init__(self, layers: Sequence[Layer], context: Context) -> None:
        self._context = context
        self.settings = _defaults()
        self.settings["nodes_per_run"] = context.options.get("launcher", {}).get("nodes", 1)
        self.origins: dict[str, Path] = {}
        for layer in layers:
            if all(layer.overrides.get(runner) for runner in RUNNERS):
                raise InputError("Give a `script` or a `function`, and not both.")
        self._runner = [key for layer in layers for key in layer.overrides if key in RUNNERS][-1]
        for layer in layers:
            for key, value in layer.overrides.items():
                self._set(key, value)
                self.origins[key] = layer.origin
        self.settings |= dict.fromkeys(set(RUNNERS) - {self._runner})

    def configs(self, seeds: Sequence[int]) -> Iterator[ScriptConfig]:
        others = {
            "run_dir": f"\\{RUN_DIR}",
            "port": f"\\{PORT}",
            "nodes": "${nodes_per_run}",
            "results_dir": self._context.options.get("results_dir", "results"),
        }
        interpolator = Interpolator(self.settings | others, self._context.clock, {})
        return interpolator.configs(
            ScriptConfig.model_fields,
            seeds,
            lambda each: checked_script(each).hidden(self.settings),
        )

    def _set(self, key: str, value: Any) -> None:
        section, _, option = key.removeprefix("~").partition(".")
        if section in _LOOPS_OWN or (key == "task" and value is not None):
            raise InputError(
                f"{key} is a setting of ablate's own loop. A {self._runner} takes its settings "
                "from `args`, and its `task` says only how it is scored."
            )
        if section not in _SETTINGS:
            raise InputError(
                f"There is no setting {section}. {suggest(section, _SETTINGS)} "
                f"To pass it to the {self._runner}, write args.{key.removeprefix('~')}."
            )
        if value is None and not option and not key.startswith("~"):  # an empty heading
            self.settings[section] = _defaults()[section]
        elif section != "args" or not option or self._runner == "function":
            assign(self.settings, key, value)
        elif key.startswith("~"):
            if option not in (args := self.settings["args"]):
                raise InputError(
                    f"There is no setting args.{option} to remove. {suggest(option, args)}"
                )
            del args[option]
        else:  # A command line is flat: Hydra takes `model=vit` beside `model.depth=6`.
            self.settings.setdefault("args", {}).update(flatten({option: value}))


def command(
    config: ScriptConfig, run_dir: str = RUN_DIR, *, is_resuming: bool = False
) -> list[str]:
    """Return the words that start a script. They hold its secrets, so never store or show them."""
    return _words(config.revealed(), run_dir, is_resuming=is_resuming)


def arguments(config: ScriptConfig, run_dir: str, *, is_resuming: bool) -> dict[str, Any]:
    """Return a function's arguments, with their secrets."""
    given = _given(config.revealed(), run_dir, is_resuming=is_resuming)
    return {name: value for name, (value, _) in given.items()}


def variables(config: ScriptConfig, run_dir: str = RUN_DIR) -> dict[str, str]:
    """Return the variables that a run is given, with their secrets."""
    switches = json.dumps(found) if (found := _switches(config)) else None
    return _variables(config.revealed(), run_dir) | ({SWITCHES: switches} if switches else {})


def describe(config: ScriptConfig) -> str:
    """Return a script's command line, or a function's call, with *** for each secret."""
    settings = [f"{name}={shlex.quote(value)}" for name, value in _variables(config).items()]
    if config.script:
        return " ".join([*settings, shlex.join(_words(config, RUN_DIR, is_resuming=False))])
    listed = ", ".join(f"{name}={value!r}" for name, value in config.args.items())
    return " ".join([*settings, f"{config.function}({listed})"])


def option_named(name: str) -> str:
    return name if name.startswith("-") else f"--{name}"


def _words(config: ScriptConfig, run_dir: str, *, is_resuming: bool) -> list[str]:
    assert config.script
    words = with_run_dir(shlex.split(config.script), run_dir)
    for name, (value, text) in _given(config, run_dir, is_resuming=is_resuming).items():
        if config.args_style == "hydra":
            words.append(name if name.startswith("~") else f"{name}={_for_hydra(value, text)}")
        else:
            has_flags = config.args_style == "argparse"
            words += _as_options(option_named(name), text or value, has_flags=has_flags)
    return ["python", *words] if words[0].endswith(".py") else words


def _given(config: ScriptConfig, run_dir: str, *, is_resuming: bool) -> dict[str, list[Any]]:
    """Return each argument's value, and its text if Python would write it otherwise."""
    sections: dict[str, Mapping[str, Any]] = {"args": config.args}
    if is_resuming and (more := config.resume_args):
        sections["resume_args"] = flatten(more) if config.script else more
    return {
        name: with_run_dir([value, config.as_typed.get(f"{section}.{name}")], run_dir)
        for section, values in sections.items()
        for name, value in values.items()
    }


def _variables(config: ScriptConfig, run_dir: str = RUN_DIR) -> dict[str, str]:
    given = {name: value for name, value in config.env.items() if value is not None}
    return {
        name: config.as_typed.get(f"env.{name}")
        or (str(value).lower() if isinstance(value, bool) else str(value))
        for name, value in with_run_dir(given, run_dir).items()
    }


def _switches(config: ScriptConfig) -> dict[str, str | None]:
    """Return the options that only the script's parser can spell, each with its word, if any."""
    if not config.script or config.args_style == "hydra":
        return {}
    usual = "False" if config.args_style == "values" else None
    return {
        option_named(name): word or usual
        for name, value in config.args.items()
        if isinstance(value, bool) and ((word := config.as_typed.get(f"args.{name}")) or not value)
    }


def with_run_dir(value: Any, run_dir: str) -> Any:
    if isinstance(value, dict):
        return {key: with_run_dir(item, run_dir) for key, item in value.items()}
    if isinstance(value, list):
        return [with_run_dir(item, run_dir) for item in value]
    return value.replace(RUN_DIR, run_dir) if isinstance(value, str) else value


def _as_options(option: str, value: Any, *, has_flags: bool) -> Iterator[str]:
    if value is None or (has_flags and value is False):
        return
    if has_flags and value is True:
        yield option
    elif isinstance(value, list):
        yield from (option, *map(_alone, value))
    elif option.startswith("--"):
        yield f"{option}={_plain(value)}"
    else:
        yield from (option, _alone(value))


def _plain(value: Any) -> str:
    return json.dumps(value) if isinstance(value, dict | list) else str(value)


def _alone(value: Any) -> str:
    """Return a word of its own. Argparse would take `-1e-05` for an option."""
    is_negative = re.fullmatch(r"-[\d.]+[eE][-+]?\d{1,3}", word := _plain(value))
    return f"{Decimal(word):f}" if is_negative else word


def _for_hydra(value: Any, text: Any = None) -> str:
    if isinstance(value, list):
        return f"[{','.join(map(_for_hydra, value, text or value))}]"
    if isinstance(value, int | float) and isinstance(text, str):
        return text
    if isinstance(value, dict):
        return "{" + ",".join(f"{key}:{_for_hydra(item)}" for key, item in value.items()) + "}"
    if not isinstance(value, str):
        return json.dumps(value) if value is None or isinstance(value, bool) else str(value)
    is_plain = value == PORT or re.fullmatch(r"[A-Za-z_/][\w./-]*", value, re.ASCII)
    if is_plain and not _HYDRAS_WORDS.fullmatch(value):
        return value
    return QuotedString(value, Quote.single).with_quotes()
