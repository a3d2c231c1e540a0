"""What a study file may claim, and the published figures that it may quote."""

from collections.abc import Collection
from importlib.resources import files
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

import yaml
from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    FiniteFloat,
    PositiveFloat,
    PositiveInt,
    model_validator,
)

from ablate.errors import InputError, suggest

if TYPE_CHECKING:
    from ablate.tidy.plan import Plan

Expectation = Literal["faster", "slower", "better", "worse", "higher", "lower", "similar", "best"]


def _as_text(value: object) -> object:
    """Undo YAML's reading of a bare `on` as true and of a bare `16` as a number."""
    if isinstance(value, bool):
        return "on" if value else "off"
    return str(value) if isinstance(value, int | float) else value


Text = Annotated[str, BeforeValidator(_as_text)]


class Claim(BaseModel):
    """A statement about one switch or one variant, which the report puts to the test."""

    model_config = ConfigDict(extra="forbid", frozen=True)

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


class Published(BaseModel):
    """Someone else's figures. They are shown beside ours as written, and never tested against.

    `builtin: name` starts from the packaged file `conf/published/name.yaml`.
    """

    model_config = ConfigDict(extra="forbid", frozen=True)

    source: str
    task: Text
    protocol: str = ""  # how their runs differ from this study's
    metric: str | None = None  # the task's own by default
    step: PositiveInt | None = None  # the values were taken at this step; by default, at the end
    below: FiniteFloat | None = None  # the values are the first step with the metric below this
    above: FiniteFloat | None = None
    values: dict[Text, Text]  # variant -> figure, such as 7540, "> 14,000" or "16.9 ± 5.2"
    parts: dict[Text, dict[Text, Text]] = {}  # variant -> part -> figure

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
        return self


def check_claims(plan: "Plan") -> None:
    """Refuse claims, published figures and display settings that do not fit the study."""
    for claim in plan.claims:
        _check_claim(claim, plan)
    for entry in plan.published:
        _require(f"The figures from {entry.source}", "task", entry.task, plan.tasks)
    for task in plan.parts:
        _require("`parts`", "task", task, plan.tasks)
    for task, looser in plan.looser_thresholds.items():
        _require("`looser_thresholds`", "task", task, plan.tasks)
        if plan.tasks[task].threshold is None:
            raise InputError(f"`looser_thresholds`: {task} has no threshold. Remove its entry.")
        if plan.tasks[task].is_met(looser):
            raise InputError(
                f"`looser_thresholds`: {looser:g} is no looser than the threshold of {task}, "
                f"{plan.tasks[task].threshold:g}. Give a value that is easier to reach."
            )


def _check_claim(claim: Claim, plan: "Plan") -> None:
    where = f'The claim "{claim.text}"'
    _require(where, "task", claim.task, plan.tasks)
    _require(where, "probe", claim.probe, plan.probes)
    for variant in (claim.variant, claim.against, *claim.among):
        _require(where, "variant", variant, plan.variants_of(claim.task))
    for factor in (claim.switch, *claim.given):
        _require(where, "switch", factor, plan.factors)
    for factor, level in claim.given.items():
        _require(where, f"level of {factor}", level, plan.factors[factor])

    if claim.switch is not None:
        if len(plan.factors[claim.switch]) != 2:
            raise InputError(f"{where}: {claim.switch} has several levels. Name two variants.")
        if not plan.switch_pairs(claim.task, claim.switch, claim.given):
            raise InputError(
                f"{where}: no two variants on {claim.task} differ in {claim.switch} alone at "
                "those settings. Change `given`, or name two variants."
            )
    has_one_rival = claim.expect != "best" and claim.value is None
    if has_one_rival and claim.variant == (claim.against or plan.reference):
        raise InputError(f"{where} compares {claim.variant} with itself. Set `against`.")

    if claim.probe is None and plan.tasks[claim.task].threshold is not None:
        if claim.expect in ("higher", "lower"):
            raise InputError(f"{where}: {claim.task} is scored by steps. Expect faster or slower.")
        if claim.within is not None and claim.within <= 1:
            raise InputError(f"{where}: `within` is a factor of steps above 1, such as 1.25.")
        if claim.value is not None and claim.value <= 0:
            raise InputError(f"{where}: `value` is a number of steps, so it must be above 0.")
    elif claim.expect in ("faster", "slower"):
        raise InputError(f"{where}: {claim.task} has no threshold. Expect better or worse.")


def _require(where: str, kind: str, name: str | None, known: Collection[str]) -> None:
    if name is not None and name not in known:
        raise InputError(f"{where}: {name} is not a {kind} in this study. {suggest(name, known)}")
