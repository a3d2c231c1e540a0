"""The settings of a run that a user's script or function trains."""

import re
import shlex
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, PositiveInt, model_validator

from ablate.config.goal import Goal
from ablate.config.run import RunConfig, Seed, Settings, required_direction
from ablate.config.schema import Schema, validated
from ablate.config.scoring import ScriptScoring as ScriptScoring
from ablate.errors import InputError

RUNNERS = ("script", "function")
RUN_DIR = "${run_dir}"  # stays as it is until the run starts, and so out of the run's id
_SHELL_OPERATOR = re.compile(r"&&?|\|\|?|;|[12&]?>>?(&[12])?|<")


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
    pattern: Annotated[str, Field(min_length=1)] | None = None

    @model_validator(mode="after")
    def _is_one(self) -> Self:
        if self.file and self.pattern:
            raise ValueError("give a `file`, or a `pattern` for printed lines, and not both")
        return self


class ScriptConfig(Settings):
    """The settings of a run that a script or a function trains."""

    has_network: ClassVar[bool] = False

    script: Annotated[str, AfterValidator(_is_command)] | None = None
    function: Annotated[str, AfterValidator(_is_dotted)] | None = None
    args: dict[str, Any] = Field(default_factory=dict)
    args_style: Literal["argparse", "values", "hydra"] = "argparse"
    resume_args: dict[str, Any] | None = None
    env: Annotated[dict[str, Any], AfterValidator(_are_variables)] = Field(default_factory=dict)
    read: Read = Read()
    folder: str = "."  # where the script is run by hand, from the study file
    inputs: Paths = Field(default_factory=list)  # given to runs, though they look like output
    outputs: Paths = Field(default_factory=list)  # kept from runs, though they do not
    task: ScriptScoring = ScriptScoring()
    seed: Seed = 0
    device: str = "cpu"
    threads: PositiveInt = 1

    @property
    def name(self) -> str:
        """The script's short name, such as `train` from `python -u src/train.py`."""
        words = shlex.split(self.script) if self.script else [str(self.function)]
        named = next((word for word in words if re.search(r"\w\.[A-Za-z]", word)), words[-1])
        return named.rpartition("/")[2].partition(".")[0]

    def goal(self) -> Goal:
        metric = self.task.metric or ("score" if self.function else None)
        if metric is None:
            raise InputError("Name the metric to score, as in `task: {metric: val_accuracy}`.")
        direction = self.task.direction or required_direction(metric, "task.direction")
        return self.task.goal(metric, direction)

    def curve_settings(self) -> dict[str, Any]:
        shaping = {*RUNNERS, "args", "args_style", "env", "folder", "inputs", "outputs"}
        return self.model_dump(include=shaping, exclude_defaults=True) | {"seed": self.seed}


SETTINGS = list(RunConfig.model_fields | ScriptConfig.model_fields)


def checked_script(settings: dict[str, Any]) -> ScriptConfig:
    config = validated(ScriptConfig, settings)
    if config.script is None and config.function is None:
        raise InputError("There is nothing to run. Set `script` or `function`.")
    config.goal()
    return config
