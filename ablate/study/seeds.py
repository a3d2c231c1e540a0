"""Reading a study's `seeds`: a count, a list, or as many as its comparisons need."""

from collections import Counter
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, PositiveFloat, StrictInt, TypeAdapter, model_validator

from ablate.config.adaptive import (
    DEFAULT_MOST_SEEDS,
    FRESH_SEEDS,
    MOST_SEEDS,
    SCREEN_SEEDS,
    Looks,
    level_for,
    looks_up_to,
    screen_looks,
)
from ablate.config.plan import Plan, Text
from ablate.config.schema import MAX_RUNS, Schema, validated

PLANS: dict[str, dict[str, bool]] = {"auto": {}, "screen": {"screen": True}}  # and their options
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
    """The options of `seeds: auto` and `seeds: screen`."""

    screen: bool = False
    """Set it to true for `seeds: screen` with options. It goes with `fresh`, `first` and `within`,
    but not with `max`, `compare` or `hours`."""
    fresh: Annotated[int, Field(ge=3, le=100)] = FRESH_SEEDS
    """How many new seeds a variant gets once it has passed the screen, from 3 to 100."""
    max: Annotated[int, Field(ge=3, le=MOST_SEEDS)] = DEFAULT_MOST_SEEDS
    """The most seeds that a variant may get, from 3 to 1,000. Choose it before you start: it sets
    the significance level of every test, so changing it can reopen a verdict."""
    first: Annotated[int, Field(ge=0, lt=2**62)] = 0
    """The first seed. Raise it for a study that must not reuse another study's runs."""
    within: Margins = Field(default_factory=dict)
    """The same as the study's `within`. Without a margin, a switch that has no effect takes `max`
    seeds."""
    compare: NamesByTask = Field(default_factory=dict)
    """The comparisons that may ask for more seeds: a list, or a list for each task. By default they
    are the switches, the variants outside the design, and the claims."""
    hours: PositiveFloat | None = None
    """A limit on the total training time of all runs, tuning included."""

    @model_validator(mode="after")
    def _is_one_plan(self) -> Self:
        plan, others = (
            ("screen", {"max", "compare", "hours"}) if self.screen else ("auto", {"fresh"})
        )
        for key in sorted(others & self.model_fields_set):
            raise ValueError(f"`seeds: {plan}` takes no `{key}`. Remove it, or change `screen`")
        return self

    @property
    def every(self) -> list[int]:
        """All the seeds that the study may come to use."""
        most = screen_looks(self.fresh).at[-1] if self.screen else self.max
        return list(range(self.first, self.first + most))

    def looks(self) -> Looks:
        if self.screen:
            return screen_looks(self.fresh)
        at, level = looks_up_to(self.max), level_for(self.max)
        return Looks(at=at, level=level, compare=self.compare, hours=self.hours)


def read_seeds(value: object) -> list[int] | AutoSeeds:
    if isinstance(value := as_options(value), dict):
        return validated(AutoSeeds, value, "seeds.")
    if not isinstance(value, list) and type(value) is not int:
        raise ValueError(
            f"give a count such as 10, a list such as [0, 1, 2], auto or screen, not {value!r}"
        )
    return distinct_seeds(value)


def as_options(value: object) -> object:
    """Return `auto` or `screen` as the options that it stands for, and anything else as it is."""
    return (
        dict(PLANS[value.lower()]) if isinstance(value, str) and value.lower() in PLANS else value
    )


def describe_plans(plan: Plan) -> str:
    """Say how many runs a study would take under each choice of `seeds`; "" if it has no rivals."""
    sizes = [len(plan.variants_of(task)) for task in plan.tasks]
    if max(sizes, default=0) < 2:
        return ""
    looks = plan.looks if plan.looks and plan.looks.is_screen else screen_looks()
    screened = plan.model_copy(update={"looks": looks, "seeds": list(range(SCREEN_SEEDS))})
    each, screening = sum(sizes), len(list(screened.run_keys()))
    return (
        "The study's size for each choice of seeds:\n"
        f"  seeds: 3       {3 * each:,} runs\n"
        f"  seeds: 5       {5 * each:,} runs\n"
        f"  seeds: auto    {3 * each:,} to {DEFAULT_MOST_SEEDS * each:,} runs\n"
        f"  seeds: screen  {screening:,} runs, then {looks.at[1] - SCREEN_SEEDS} more each for the "
        "base and any variant that stands out"
    )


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
