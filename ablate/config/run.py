"""The settings of one run."""

from collections.abc import Iterator, Mapping
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, Field, PositiveFloat, PositiveInt

from ablate.config.components import DECLARATION_KEYS
from ablate.config.edits import Edits, canonical
from ablate.config.schema import Schema, validated
from ablate.spec.goal import Goal

GROUPS = ("model", "task", "optimizer", "schedule")
Seed = Annotated[int, Field(ge=0, lt=2**63)]


class Scoring(Schema):
    """The keys of a task's config that are meant for the runner and not for the task."""

    metric: str = "loss"
    direction: Literal["min", "max"] = "min"
    threshold: float | None = None
    worst: float | None = None
    hints: dict[str, Any] = Field(default_factory=dict)


def _has_target(component: dict[str, Any]) -> dict[str, Any]:
    target = component.get("_target_")
    if not isinstance(target, str) or "." not in target:
        raise ValueError("it needs a `_target_` such as my_file.MyClass")
    if not all(part.isidentifier() for part in target.split(".")):
        raise ValueError(f"the `_target_` {target} is not a dotted name such as my_file.MyClass")
    return component


Component = Annotated[dict[str, Any], AfterValidator(_has_target)]


KEEPS_CURVE = object()  # marks a setting that changes no point of a curve


class Train(Schema):
    """A setting enters a run's id unless it is marked `KEEPS_CURVE`.

    One with a default enters only away from it, so that adding a setting changes no stored id.
    """

    steps: Annotated[PositiveInt, KEEPS_CURVE]
    batch_size: PositiveInt
    eval_every: PositiveInt
    clip_norm: PositiveFloat | None
    stop_when_solved: Annotated[bool, KEEPS_CURVE]
    checkpoint_seconds: Annotated[PositiveFloat, KEEPS_CURVE]
    decay_everything: bool = False

    @classmethod
    def shaping_curve(cls) -> list[str]:
        return [name for name, of in cls.model_fields.items() if KEEPS_CURVE not in of.metadata]

    def curve_settings(self) -> dict[str, Any]:
        return self.model_dump(include=set(self.shaping_curve()), exclude_defaults=True)


class RunConfig(Schema):
    """The schema of a component is the signature of its `_target_`, checked when it is built."""

    model: Component
    task: Component
    optimizer: Component
    schedule: Component
    seed: Seed
    train: Train
    backend: Literal["auto", "fused", "reference"]
    device: str
    threads: PositiveInt
    compile: bool
    edits: Edits = Field(default_factory=dict)

    def goal(self) -> Goal:
        given = {key: value for key, value in self.task.items() if key in Scoring.model_fields}
        scoring = validated(Scoring, given, "task.")
        return Goal(
            **scoring.model_dump(exclude={"hints"}),
            budget=self.train.steps,
            eval_every=self.train.eval_every,
            stop_when_solved=self.train.stop_when_solved,
        )

    def options(self, group: str) -> dict[str, Any]:
        """What the `_target_` of `group` is called with."""
        reserved = {
            "_target_",
            *DECLARATION_KEYS,
            *(Scoring.model_fields if group == "task" else ()),
        }
        return {key: value for key, value in getattr(self, group).items() if key not in reserved}

    def curve_settings(self) -> dict[str, Any]:
        """Leave out the budget, the threshold, the backend and all else that keeps the curve."""
        components = {
            group: {"_target_": getattr(self, group)["_target_"]} | self.options(group)
            for group in GROUPS
        }
        if self.edits:  # Only then, so that the ids of other runs stay as they were.
            components["edits"] = canonical(self.edits)
        return components | {"train": self.train.curve_settings(), "seed": self.seed}

    def targets(self, *groups: str) -> list[str]:
        """Every `_target_` that building `groups` would import. A model's include its edits'."""
        parts = [getattr(self, group) for group in groups]
        return list(targets_in([*parts, canonical(self.edits)] if "model" in groups else parts))


def targets_in(value: object) -> Iterator[str]:
    if isinstance(value, dict):
        if "_target_" in value:
            yield str(value["_target_"])
        value = list(value.values())
    if isinstance(value, list):
        for item in value:
            yield from targets_in(item)


def flatten(settings: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Turn nested settings into dotted keys."""
    flat: dict[str, Any] = {}
    for key, value in settings.items():
        if isinstance(value, dict) and value:
            flat |= flatten(value, f"{prefix}{key}.")
        else:
            flat[f"{prefix}{key}"] = value
    return flat
