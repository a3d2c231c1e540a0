"""The checked settings of one run, and the keys that say how it is scored."""

import re
from abc import abstractmethod
from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal, Self, get_args

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    PositiveFloat,
    PositiveInt,
    TypeAdapter,
    field_validator,
    model_validator,
)

from ablate.config import axis
from ablate.config.code import Changes, Commit, Constants
from ablate.config.components import DECLARATION_KEYS, traits
from ablate.config.edits import Edits, canonical
from ablate.config.goal import Goal, Score, open_goal
from ablate.config.metrics import Direction, required_direction, split_of
from ablate.config.schema import Schema, is_target, validated
from ablate.config.withheld import HasSecrets
from ablate.errors import InputError

GROUPS = ("model", "task", "optimizer", "schedule")
STAGES = ("before", "after")  # Each holds the settings of a run of its own.
BEFORE_DIR = "${before_dir}"  # stays as it is until a run of our loop starts, and so out of its id
Seed = Annotated[int, Field(ge=0, lt=2**63)]
# Of `task`: which evaluations are scored.
SELECTION_KEYS = ("select", "select_direction", "score", "x", "at", "window")
EPOCHS = re.compile(r"(\d+(?:\.\d+)?) epochs?")  # a number of steps that only the data can tell
_PRECISIONS = {
    **dict.fromkeys(("32", "fp32", "32-true"), "float32"),
    **dict.fromkeys(("bf16", "bf16-mixed"), "bfloat16"),
    **dict.fromkeys(("16", "fp16", "16-mixed"), "float16"),
}
Precision = Annotated[
    Literal["float32", "bfloat16", "float16"],
    BeforeValidator(lambda name: _PRECISIONS.get(str(name), name)),
]
Keep = Annotated[
    Literal["scored", "last", "best", "none"], BeforeValidator(lambda name: name or "none")
]
# What a check refuses unless `train.allow` names it. docs/reference/training.md describes each.
Fault = Literal[
    "overlap", "unseeded_data", "seen_targets", "unused_inputs", "selection",
    "doubled_input", "other_outputs", "idle_edit", "lost_state",
]  # fmt: skip
Faults = Annotated[
    list[Fault], BeforeValidator(lambda names: [names] if isinstance(names, str) else names or [])
]


def _is_on_validation(metric: str) -> str:
    if not metric.startswith("val_"):
        raise ValueError(f"choosing by {metric} would flatter the test score. Use val_{metric}")
    return metric


class Scoring(Schema):
    """The keys under `task` that say how its runs are scored. They are not passed to the task."""

    metric: str = "loss"
    direction: Literal["min", "max"] = "min"
    threshold: float | None = None
    worst: float | None = None
    select: Annotated[str, AfterValidator(_is_on_validation)] | None = None
    select_direction: Direction | None = None
    score: Score | None = None
    x: axis.Name | None = None
    at: axis.Place | None = None
    window: axis.Window | None = None
    hints: dict[str, Any] = Field(default_factory=dict)
    """The task's defaults for `steps`, `batch_size`, `eval_every` and the built-in models'
    sizes."""


def _is_no_test(metric: str) -> str:
    if split_of(metric) == "test":
        raise ValueError(f"choosing by {metric} would flatter the score. Use a validation metric")
    return metric


class LogScoring(Schema):
    """The keys under `task` that say how a script's runs, or imported logs, are scored."""

    metric: Annotated[str, Field(min_length=1)] | None = None
    """The metric to score. A script needs it. The default is `score` for a function, and `loss` in
    the built-in loop, where `val_loss` and the like score the validation split."""
    direction: Direction | None = None
    """Whether the metric is better at its `min` or its `max`. It may be left out for common names,
    such as `loss` and `accuracy`."""
    threshold: float | None = None
    """A run whose metric reaches this value has solved the task."""
    worst: float | None = None
    """The score to give a run that diverged or crashed."""
    select: Annotated[str, Field(min_length=1), AfterValidator(_is_no_test)] | None = None
    """A validation metric. The score is taken at the evaluation where this was best, so a script
    must log both at each evaluation. It cannot be `task.metric`."""
    select_direction: Direction | None = None
    """Whether `task.select` is better at its `min` or its `max`. By default its name decides."""
    score: Score | None = None
    """The number to take from each curve: `steps`, `last`, `best` or `area`. The default is `steps`
    with a threshold, and `last` without."""
    x: axis.Name | None = None
    """A logged running total, such as `tokens`, to use as the axis in place of steps or epochs."""
    at: axis.Place | None = None
    """The point on the axis at which every run is scored. By default, each is scored at its end."""
    window: axis.Window | None = None
    """Score the mean over the end of the curve: a fraction of the axis, such as `0.1`, or a whole
    number of evaluations."""
    folds: Literal["mean"] | None = None
    """`mean` averages the folds, ranks or batches in the log of a script or an imported run."""

    def goal(self, metric: str, direction: Direction) -> Goal:
        rules = self.model_dump(exclude={"metric", "direction", "folds"}, exclude_none=True)
        if self.select and self.select.lower() in (metric.lower(), str(self.metric).lower()):
            raise InputError(
                f"task.select and task.metric are both {self.select}, so noise would flatter each "
                "run's score. Score a metric of the test data, or remove task.select. If each "
                "run's best value is meant, set task.score=best in its place."
            )
        if self.select and not self.select_direction:
            is_same = self.select.lower() == f"val_{metric.lower()}"
            key = "task.select_direction"
            rules["select_direction"] = (
                direction if is_same else required_direction(self.select, key)
            )
        return open_goal(metric, direction, **rules)


def _has_target(component: dict[str, Any]) -> dict[str, Any]:
    target = component.get("_target_")
    if not isinstance(target, str) or "." not in target:
        raise ValueError("it needs a `_target_` such as my_file.MyClass")
    if not is_target(target):
        raise ValueError(f"the `_target_` {target} is not a dotted name such as my_file.MyClass")
    return component


Component = Annotated[dict[str, Any], AfterValidator(_has_target)]


_STEPS = TypeAdapter[int](PositiveInt, config={"strict": True})
KEEPS_CURVE = object()  # marks a setting that changes no point of a curve


class Train(Schema):
    """The settings under `train`.

    Each enters a run's id unless it is marked `KEEPS_CURVE`. One with a default enters only when
    it has another value, so that adding a setting changes no stored id.
    """

    steps: Annotated[int | str, KEEPS_CURVE]  # beside `epochs`, text such as "10 epochs"
    """The budget, in optimiser steps. The default is the task's hint, or 1,000."""
    batch_size: PositiveInt
    """The number of examples in a batch. The default is the task's hint, or 16."""
    eval_every: PositiveInt
    """The number of steps between evaluations; the default is the task's hint, or 100. Under
    `train.epochs` it counts epochs, and the default is 1."""
    clip_norm: PositiveFloat | None
    """The norm to which the whole gradient is clipped. `null` turns clipping off."""
    stop_when_solved: Annotated[bool, KEEPS_CURVE]
    """Stop once three evaluations in a row have met `task.threshold`."""
    checkpoint_seconds: Annotated[PositiveFloat, KEEPS_CURVE]
    """The time between checkpoints."""
    decay_everything: bool = False
    """Apply weight decay to biases, norms and embeddings too."""
    epochs: Annotated[PositiveInt | None, KEEPS_CURVE] = None
    """The budget in epochs, in place of `steps`, for a task made of data sets."""
    accumulate: PositiveInt = 1
    """The number of batches in each step. The last step of an epoch may have fewer."""
    precision: Precision = "float32"
    """`float32`, or `bfloat16` or `float16` by autocast, in evaluation too. `float16` scales the
    loss. With either of those, the DNC runs as plain PyTorch."""
    patience: Annotated[PositiveInt | None, KEEPS_CURVE] = None
    """Stop after this many evaluations without a better `task.select`, or else `val_loss`."""
    keep: Annotated[Keep, KEEPS_CURVE] = "scored"
    """The weights that a finished run keeps: `scored`, `last`, `best` or `none`."""
    allow: Annotated[Faults, KEEPS_CURVE] = Field(default_factory=list)
    """Checks whose findings you accept: `overlap`, `unseeded_data`, `seen_targets`,
    `unused_inputs`, `selection`, `doubled_input`, `other_outputs`, `idle_edit`, `lost_state`."""
    fork_at: PositiveInt | None = None  # The run that the variants go on from has it as its budget.
    """Train the base once for each seed up to this step (or epoch, under `train.epochs`), and start
    every variant from there."""

    @field_validator("steps", mode="plain")
    @classmethod
    def _is_a_length(cls, steps: Any) -> Any:
        return steps if str(steps).endswith(" epochs") else _STEPS.validate_python(steps)

    @model_validator(mode="after")
    def _has_one_budget(self) -> Self:
        if self.epochs is None and isinstance(self.steps, str):
            raise ValueError("`steps` is a number. To count in epochs, set train.epochs")
        if self.epochs and self.eval_every > self.epochs != self.fork_at:
            raise ValueError(
                f"beside `epochs`, `eval_every` counts epochs, and {self.eval_every} is more than "
                "there are. Leave it out to evaluate after each"
            )
        return self

    @property
    def is_trunk(self) -> bool:
        """Whether the run is the shared start of a study's variants, which ends at the fork."""
        return self.fork_at == (self.epochs or self.steps)

    @property
    def kept_file(self) -> str:
        """`keep`, as a result records it: the checkpoint of `last` holds the scored weights too."""
        return "last" if self.keep == "scored" else self.keep

    @classmethod
    def shaping_curve(cls) -> list[str]:
        """Return the names of the settings that can change a run's curve."""
        return [name for name, of in cls.model_fields.items() if KEEPS_CURVE not in of.metadata]

    def curve_settings(self) -> dict[str, Any]:
        settings = self.model_dump(include=set(self.shaping_curve()), exclude_defaults=True)
        return settings | ({"unit": "epoch"} if self.epochs else {})


class Settings(HasSecrets):
    """The checked settings of one run, whatever trains it. Each runner has its own subclass."""

    has_network: ClassVar[bool]  # whether probes and `ablate inspect` can load the trained model

    gpus_per_run: Annotated[int, Field(gt=0, le=2**16)] | None = None
    """How many GPUs a sweep gives each run. It is part of the run's id. `${gpus}` is the number
    on each of the run's nodes."""

    if TYPE_CHECKING:  # Each subclass declares these, in the order of its config.yaml.
        seed: int
        device: str
        threads: int
        commit: Commit
        changes: Changes
        constants: Constants
        reseed: bool

    @abstractmethod
    def goal(self) -> Goal:
        """Return how the run's curve is scored: its metric, direction, threshold and budget."""

    @abstractmethod
    def curve_settings(self) -> dict[str, Any]:
        """Return the settings that determine the curve, and so the run's id."""

    @property
    def nodes(self) -> int:
        """The number of machines that the run is spread over."""
        return 1

    def loss_settings(self) -> dict[str, Any]:
        """Return the settings that choose the loss function, or {} if they are unknown."""
        return {}

    def targets(self, *groups: str) -> list[str]:
        """Return every `_target_` that building the components `groups` would import."""
        return []


ParseSettings = Callable[[Any], Settings]  # from the content of a stored config.yaml


class RunConfig(Settings):
    """The settings of a run of our own training loop.

    A component's options are checked against the signature of its `_target_` when it is built.
    """

    has_network: ClassVar[bool] = True

    model: Component
    """A built-in model, or your own as `{_target_: file.Class, ...}`."""
    task: Component
    """In the built-in loop, what to train on: a built-in task, data sets or your own class. For a
    script or imported logs, it holds only the keys that say how runs are scored."""
    optimizer: Component
    """`rmsprop` (at the DNC paper's settings), `adam`, `sgd`, or any other by its `_target_`."""
    schedule: Component
    """The learning rate's schedule: `constant`, `linear`, `cosine` or `stairs`."""
    seed: Seed
    train: Train
    """The budget, and how it is spent."""
    backend: Literal["auto", "fused", "compiled", "reference"]
    """The implementation of a recurrent model: `auto`, `fused`, `compiled` or `reference`."""
    device: str
    """`cpu`, `cuda`, `mps` or `xpu`. With a GPU, a sweep starts one worker unless you give it
    `workers=` or `devices=`. A script still chooses its own device."""
    threads: PositiveInt
    """The threads of each run. A script gets `OMP_NUM_THREADS` and the like. By default, a sweep
    starts one worker for every `threads` cores."""
    compile: bool
    """Use `torch.compile` for a model that is not compiled in another way."""
    deterministic: bool = True
    """On a GPU, use torch's deterministic algorithms, so that a run repeats bit for bit. `false`
    may be faster. It is no part of the run's id."""
    edits: Edits = Field(default_factory=dict)
    """Changes to the model's layers, by names of your own. `null` turns one off, or all."""
    commit: Commit = None
    """The git revision to train. The default, or `.`, is the working tree."""
    changes: Changes = Field(default_factory=dict)
    """Changes to merge into the code, by names of your own. Each is a branch, a range `A..B`, one
    commit `A^!` or a patch file. `{revert: ...}` takes one out."""
    constants: Constants = Field(default_factory=dict)
    """New values for constants in the code, such as `{DEPTH: 12}`."""
    reseed: bool = False
    """Vary the seed of code that fixes its own. Each seed `n` that it gives to Python, NumPy or
    torch becomes `n + 1000003 * seed`, and unseeded generators are seeded."""

    def goal(self) -> Goal:
        train, reserved = self.train, self._reserved("task") & Scoring.model_fields.keys()
        given = {key: value for key, value in self.task.items() if key in reserved}
        scoring = validated(Scoring, given, "task.")
        direction, select = scoring.direction, scoring.select
        if "direction" not in given:
            direction = required_direction(scoring.metric, "task.direction")
        if train.keep == "best" and not select:
            raise InputError(
                "train.keep=best needs a metric to choose by. Set task.select, such as val_loss."
            )
        is_same = select == f"val_{scoring.metric}"
        select_direction = scoring.select_direction or (
            direction if is_same else required_direction(select or "loss", "task.select_direction")
        )
        return Goal(
            **scoring.model_dump(exclude={"direction", "select_direction", "hints"}),
            direction=direction,
            select_direction=select_direction,
            patience=train.patience,
            budget=train.epochs or int(train.steps),
            unit="epoch" if train.epochs else "step",
            eval_every=train.eval_every,
            # A value that is read wherever a run happened to stop compares nothing.
            stop_when_solved=train.stop_when_solved and scoring.score not in ("last", "best"),
        ).checked()

    def keeps_best(self) -> bool:
        """Return whether the run keeps the weights of the evaluation that `task.select` picks."""
        return self.train.keep in ("scored", "best") and self.goal().select is not None

    def options(self, group: str) -> dict[str, Any]:
        """Return the keyword arguments for the `_target_` of a group, such as `model`."""
        reserved = self._reserved(group)
        return {key: value for key, value in getattr(self, group).items() if key not in reserved}

    def _reserved(self, group: str) -> set[str]:
        reserved = {"_target_", "_own_", *DECLARATION_KEYS}
        if group != "task":
            return reserved
        return reserved | Scoring.model_fields.keys() - meant_as_options(self.task)

    def curve_settings(self) -> dict[str, Any]:
        """Return the settings that name the run: not its budget, scoring, backend or device."""
        components: dict[str, Any] = {
            group: {"_target_": getattr(self, group)["_target_"]} | self.options(group)
            for group in GROUPS
        }
        for option in traits(self.task).keeps_curve:
            components["task"].pop(option, None)
        if self.edits:  # Only then, so that the ids of other runs stay as they were.
            components["edits"] = canonical(self.edits)
        if self.reseed:
            components["reseed"] = True
        if self.gpus_per_run not in (None, 1):  # A model may split its batches over them.
            components["gpus_per_run"] = self.gpus_per_run
        return components | {"train": self.train.curve_settings(), "seed": self.seed}

    def loss_settings(self) -> dict[str, Any]:
        return {f"task.{key}": self.task.get(key) for key in traits(self.task).loss_options}

    def targets(self, *groups: str) -> list[str]:
        """Return every `_target_` in the components `groups`, and with `model` those in `edits`."""
        parts = [getattr(self, group) for group in groups]
        return list(targets_in([*parts, canonical(self.edits)] if "model" in groups else parts))


def meant_as_options(task: Mapping[str, Any]) -> set[str]:
    """Return the scoring keys, such as `select`, that a user's task uses as its own arguments.

    Only runs stored by earlier releases may have any.
    """
    if task["_target_"].startswith("ablate."):
        return set()
    options = set(task.get("_own_", ()))
    if "select" in options or not str(task.get("select")).startswith("val_"):
        options |= {"select", "select_direction"}
    if task.get("score") not in get_args(Score):
        options.add("score")
    return {key for key in SELECTION_KEYS if key in options and task.get(key) is not None}


def targets_in(value: object) -> Iterator[str]:
    """Yield every `_target_` in nested settings."""
    if isinstance(value, dict):
        if "_target_" in value:
            yield str(value["_target_"])
        value = list(value.values())
    if isinstance(value, list):
        for item in value:
            yield from targets_in(item)


def flatten(settings: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Return nested settings as one flat mapping with dotted keys."""
    flat: dict[str, Any] = {}
    for key, value in settings.items():
        if isinstance(value, dict) and value:
            flat |= flatten(value, f"{prefix}{key}.")
        else:
            flat[f"{prefix}{key}"] = value
    return flat
