"""What a study file may claim, and the published figures that it may quote."""

from importlib.resources import files
from typing import Annotated, Any, Literal, Self

import yaml
from pydantic import (
    BaseModel,
    BeforeValidator,
    FiniteFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    model_validator,
)

from ablate.errors import suggest

Expectation = Literal["faster", "slower", "better", "worse", "higher", "lower", "similar", "best"]


def _as_text(value: object) -> object:
    """Undo YAML's reading of a bare `on` as true and of a bare `16` as a number."""
    if isinstance(value, bool):
        return "on" if value else "off"
    return str(value) if isinstance(value, int | float) else value


Text = Annotated[str, BeforeValidator(_as_text, json_schema_input_type=str | float | bool)]


class Claim(BaseModel, extra="forbid", frozen=True):
    """A statement about one switch or one variant, which the report puts to the test."""

    text: str
    label: Text = ""  # such as its number in a list; its position by default
    source: str = ""
    task: Text
    expect: Expectation

    switch: Text | None = None  # on against off, over all settings of the other switches ...
    given: dict[Text, Text] = {}  # ... or over these settings only
    variant: Text | None = None
    against: Text | None = None  # another variant; the study's reference by default
    value: FiniteFloat | None = None  # a stated number, in place of another variant
    among: list[Text] = []  # the rivals for `best`; all other variants by default
    within: PositiveFloat | None = None  # for `similar`: a factor of steps, or else a difference

    probe: Text | None = None  # with `measurement`: judge that, and not the task's score
    measurement: Text | None = None
    x: FiniteFloat | None = None  # the point, if the measurement is a curve

    @model_validator(mode="after")
    def _is_one_question(self) -> Self:
        best, measured = self.expect == "best", self.probe is not None
        rivals = [self.against is not None, self.value is not None, best]
        faults = {
            "give either `switch` or `variant`": (self.switch is None) == (self.variant is None),
            "`given` goes with `switch`": self.given and self.switch is None,
            "`against`, `value` and `expect: best` go with `variant`": self.switch and any(rivals),
            "give only one of `against`, `value` and `expect: best`": sum(rivals) > 1,
            "`among` goes with `expect: best`": self.among and not best,
            "`expect: similar` and `within` go together": (
                (self.expect == "similar") != (self.within is not None)
            ),
            "`probe` and `measurement` go together": measured != (self.measurement is not None),
            "`x` goes with `measurement`": self.x is not None and not measured,
            "expect a measurement to be higher, lower or similar": (
                measured and self.expect not in ("higher", "lower", "similar")
            ),
        }
        for fix, is_faulty in faults.items():
            if is_faulty:
                raise ValueError(fix)
        return self


class Published(BaseModel, extra="forbid", frozen=True):
    """Someone else's figures. They are shown beside ours as written, and never tested against.

    `builtin: name` starts from the packaged file `conf/published/name.yaml`.
    """

    source: str
    task: Text
    protocol: str = ""  # how their runs differ from this study's
    metric: str | None = None  # the task's own by default
    step: PositiveInt | None = None  # the values were taken at this step; by default, at the end
    below: FiniteFloat | None = None  # the values are the first step with the metric below this
    above: FiniteFloat | None = None
    values: dict[Text, Text] = {}  # variant -> figure, such as 7540, "> 14,000" or "16.9 ± 5.2"
    parts: dict[Text, dict[Text, Text]] = {}  # variant -> part -> figure
    curves: dict[Text, dict[NonNegativeInt, FiniteFloat]] = {}  # variant -> step -> the metric

    @property
    def is_crossing(self) -> bool:
        """Whether the values are the steps at which the metric first passed a level."""
        return self.below is not None or self.above is not None

    @model_validator(mode="before")
    @classmethod
    def _start_from_builtin(cls, entry: Any) -> Any:
        if not isinstance(entry, dict) or "builtin" not in entry:
            return entry
        own = dict(entry)
        name = str(own.pop("builtin"))
        folder = files("ablate.conf") / "published"
        packaged = {file.name.removesuffix(".yaml"): file for file in folder.iterdir()}
        if name not in packaged:
            raise ValueError(f"no built-in figures are called {name}. {suggest(name, packaged)}")
        return yaml.safe_load(packaged[name].read_text(encoding="utf-8")) | own

    @model_validator(mode="after")
    def _is_one_quantity(self) -> Self:
        if [self.step, self.below, self.above].count(None) < 2:
            raise ValueError("give only one of `step`, `below` and `above`")
        if not (self.values or self.parts or self.curves):
            raise ValueError("give the published `values`, or their `curves`")
        return self
