"""Reading a study's `seeds`: a count, a list, or as many as its comparisons need."""

from collections import Counter
from typing import Annotated, Any

from pydantic import BeforeValidator, Field, PositiveFloat, StrictInt, TypeAdapter

from ablate.config.adaptive import DEFAULT_MOST_SEEDS, MOST_SEEDS, Looks, level_for, looks_up_to
from ablate.config.plan import Text
from ablate.config.schema import MAX_RUNS, Schema, validated

AUTO = "auto"
SeedList = list[Annotated[StrictInt, Field(ge=0, lt=2**63)]]
Names = Annotated[
    list[Text],
    BeforeValidator(
        lambda one: one if isinstance(one, list) else [one],
        json_schema_input_type=Text | list[Text],
    ),
]
_LIST = TypeAdapter(SeedList)


def by_task(value: Any) -> Any:
    """Return `value` as a dict by task name. A non-dict, meant for all tasks, gets the key ""."""
    return (
        {str(task): each for task, each in value.items()}
        if isinstance(value, dict)
        else {"": value}
    )


def _margins(value: Any) -> Any:
    for each in (margins := by_task(value)).values():
        if isinstance(each, bool) or not isinstance(each, int | float) or not 0 < each < 1e300:
            raise ValueError(f"give a number above 0, such as 0.01 for a difference, not {each!r}")
    return margins


Margins = Annotated[
    dict[str, float], BeforeValidator(_margins, json_schema_input_type=float | dict[str, float])
]
NamesByTask = Annotated[
    dict[str, Names], BeforeValidator(by_task, json_schema_input_type=Names | dict[str, Names])
]


class AutoSeeds(Schema):
    """The options of `seeds: auto`."""

    max: Annotated[int, Field(ge=3, le=MOST_SEEDS)] = DEFAULT_MOST_SEEDS
    first: Annotated[int, Field(ge=0, lt=2**62)] = 0
    within: Margins = Field(default_factory=dict)
    compare: NamesByTask = Field(default_factory=dict)
    hours: PositiveFloat | None = None

    def looks(self) -> Looks:
        at, level = looks_up_to(self.max), level_for(self.max)
        return Looks(at=at, level=level, compare=self.compare, hours=self.hours)


def read_seeds(value: object) -> list[int] | AutoSeeds:
    if is_auto(value) or isinstance(value, dict):
        return validated(AutoSeeds, value if isinstance(value, dict) else {}, "seeds.")
    if not isinstance(value, list) and type(value) is not int:
        raise ValueError(
            f"give a count such as 10, a list such as [0, 1, 2], or auto, not {value!r}"
        )
    return distinct_seeds(value)


def is_auto(value: object) -> bool:
    return isinstance(value, str) and value.lower() == AUTO


def distinct_seeds(value: int | list[Any]) -> list[int]:
    """Return a list of seeds, or as many as a count asks for."""
    if isinstance(value, int) and value > MAX_RUNS:
        raise ValueError(f"{value:,} seeds exceed the limit of {MAX_RUNS:,} runs. Use fewer")
    seeds = list(range(value)) if isinstance(value, int) else value
    if not _LIST.validate_python(seeds):
        raise ValueError("the grid is empty. Give at least one seed")
    seed, count = Counter(seeds).most_common(1)[0]
    if count > 1:
        raise ValueError(f"{seed} is listed twice, and a repeat is no new evidence. Remove one")
    return seeds
