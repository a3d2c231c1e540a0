"""A study as a report needs it: its names, design, goals and claims, with no model settings."""

from collections.abc import Collection, Iterator, Mapping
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

from ablate.config.adaptive import Looks, Tuning
from ablate.config.code import CodeChange
from ablate.config.goal import Goal
from ablate.errors import InputError, suggest

Expectation = Literal["faster", "slower", "better", "worse", "higher", "lower", "similar", "best"]
SwitchDesign = Literal["factorial", "fractional", "cumulative", "leave_one_out", "add_one"]
Design = Literal[SwitchDesign, "none"]
SWITCH_LEVELS = ["off", "on"]
SMALLEST_RATIO_THAT_MATTERS = 1.25


def _as_text(value: object) -> object:
    """Undo YAML's reading of a bare `on` as true and of a bare `16` as a number."""
    if isinstance(value, bool):
        return "on" if value else "off"
    return str(value) if isinstance(value, int | float) else value


Text = Annotated[str, BeforeValidator(_as_text, json_schema_input_type=str | float | bool)]


class Claim(BaseModel, extra="forbid", frozen=True):
    """A statement about one switch or one variant, which the report puts to the test."""

    text: str
    """The claim in words."""
    label: Text = ""
    """What the report numbers it by. The default is its position in the list."""
    source: str = ""
    """Who makes the claim."""
    task: Text
    """The task on which it is tested."""
    expect: Expectation
    """What is claimed: `faster` or `slower` (to reach a threshold), `better` or `worse`, `higher`
    or `lower`, `similar`, or `best`."""

    switch: Text | None = None
    """The switch to compare, on against off."""
    given: dict[Text, Text] = {}
    """The levels of other switches to compare at. By default it averages over them."""
    variant: Text | None = None
    """The variant to compare."""
    against: Text | None = None
    """The variant to compare it with. The default is the study's reference variant."""
    value: FiniteFloat | None = None
    """A number to compare it with, in place of a variant."""
    among: list[Text] = []
    """The rivals of a `best` claim. By default they are all other variants."""
    within: PositiveFloat | None = None
    """The margin of a `similar` claim: a ratio for steps to solve, or else a difference."""

    probe: Text | None = None
    """The probe whose `measurement` is compared, in place of the task's score."""
    measurement: Text | None = None
    """The name of that measurement."""
    x: FiniteFloat | None = None
    """The point to compare at, if the measurement is a curve."""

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
    """Scores that a paper reports for a task. They are shown beside ours, with no test.

    `builtin: name` starts from the packaged file `conf/published/name.yaml`.
    """

    source: str
    """Where the results come from."""
    task: Text
    """The task that they belong to."""
    protocol: str = ""
    """How their runs differ from yours."""
    metric: str | None = None
    """What they measure. The default is the task's metric."""
    step: PositiveInt | None = None
    """The step at which they were measured. The default is the end of training."""
    below: FiniteFloat | None = None
    """Says that each value is the first step at which the metric fell below this."""
    above: FiniteFloat | None = None
    """Says that each value is the first step at which the metric rose above this."""
    values: dict[Text, Text] = {}
    """Each variant's result, as a number or as text such as `16.9 ± 5.2`."""
    parts: dict[Text, dict[Text, Text]] = {}
    """For each variant, the result of each part of the metric."""
    curves: dict[Text, dict[NonNegativeInt, FiniteFloat]] = {}
    """For each variant, the metric's value at each step."""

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


class Variant(BaseModel, extra="forbid", frozen=True):
    name: str
    role: Literal["design", "extra", "baseline"]
    levels: dict[str, str] = {}  # factor -> level, for every factor; empty outside the design


class ProbeDisplay(BaseModel, extra="forbid", frozen=True):
    """How a report presents one probe's measurements."""

    title: str = ""
    """Its heading."""
    about: str = ""
    """A paragraph under the heading."""
    x_label: str = ""
    """The name of its horizontal axis."""
    y_label: str = ""
    """The name of its vertical axis."""
    log_y: bool = False
    """Draw its values on a logarithmic axis."""


class Ladder(BaseModel, extra="forbid", frozen=True):
    """A series of tasks that differ in one number, such as a lag, and so in difficulty."""

    label: str
    """The name of the number in which the tasks differ, such as `width`."""
    rungs: dict[str, float]
    """That number for each task, such as `{small: 128, large: 512}`."""


class Parts(BaseModel, extra="forbid", frozen=True):
    """How a report presents the parts of a task's metric: `error/1`, `error/2` ..."""

    label: str = "Part"
    """The heading of the column that names the parts."""
    names: dict[Text, str] = {}
    """What to call each part."""
    unit: str = ""
    """The unit of their values, such as `%`."""
    decimals: NonNegativeInt | None = None
    """How many decimals to print. The default is three significant digits."""
    pass_mark: float | None = None
    """A part that ends worse than this has failed."""


class Labels(BaseModel, extra="forbid", frozen=True):
    """What a report calls things. Its CSV files and commands keep the study's own names."""

    variants: dict[Text, Text] = {}
    """The name to show for each variant."""
    switches: dict[Text, Text] = {}
    """The name to show for each switch."""
    tasks: dict[Text, Text] = {}
    """The name to show for each task."""
    metrics: dict[Text, Text] = {}
    """The name to show for each metric."""


class Setup(BaseModel, extra="forbid", frozen=True):
    """The training settings that a report shows, each as text under its dotted key."""

    tasks: dict[str, dict[str, str]] = {}  # those of the reference, such as optimizer.lr
    levels: dict[str, dict[str, dict[str, str]]] = {}  # what each level of each factor sets
    variants: dict[str, dict[str, str]] = {}  # what each variant outside the design sets


class Plan(BaseModel, extra="forbid", frozen=True):
    """A study's design, variants, tasks and seeds. It is stored as a report's `study.yaml`."""

    format_version: Literal[1] = 1
    study: str  # the report's folder and the MLflow experiment, such as "quick"
    name: str  # such as "Net"
    description: str = ""
    notes: dict[str, str] = {}  # the authors' own paragraphs, by heading
    remarks: list[str] = []  # what was assumed in reading the runs, which the report states
    design: Design
    factors: dict[str, list[str]]  # factor -> levels, the base's first; SWITCH_LEVELS for a switch
    variants: list[Variant]
    reference: str  # the variant that others are compared with: all on for leave_one_out
    tasks: dict[str, Goal]
    seeds: list[int]
    excluded: list[tuple[str, str]] = []  # (variant, task) pairs that the study leaves out
    # Of imported runs that no seed pairs, by task and variant: how many, numbered from 0.
    unpaired: dict[str, dict[str, NonNegativeInt]] = {}
    independent_runs: bool = False  # The study vouches for runs that no seed is seen to reach.
    libraries_may_differ: list[str] = []  # those whose versions it compares on purpose
    probes: dict[str, ProbeDisplay] = {}
    ladder: Ladder | None = None
    parts: dict[str, Parts] = {}  # by task
    looser_thresholds: dict[str, float] = {}  # by task, for the check of robustness
    claims: list[Claim] = []
    published: list[Published] = []
    within: dict[str, PositiveFloat] = {}  # by task: a factor of steps, or else a difference
    also: list[str] = []  # metrics that the tables show beside the score
    looks: Looks | None = None  # under `seeds: auto`
    tuning: Tuning | None = None
    labels: Labels = Labels()
    setup: Setup = Setup()
    code: list[CodeChange] = []
    command: str = ""  # the command line that reproduces the study

    def run_keys(self) -> Iterator[tuple[str, str, int]]:
        """Yield (variant, task, seed), seed by seed, so that a partial sweep is balanced."""
        excluded = set(self.excluded)
        for place, seed in enumerate(self.seeds):
            for task in self.tasks:
                for variant in self.variants:
                    is_planned = (variant.name, task) not in excluded
                    if is_planned and self._has_seed(variant.name, task, place):
                        yield variant.name, task, seed

    def _has_seed(self, variant: str, task: str, place: int) -> bool:
        if self.looks and self.looks.is_screen and place < self.looks.at[0]:
            return self.screened_on(task) == task and (place == 0 or variant == self.reference)
        return place < self.seed_count(variant, task)

    def screened_on(self, task: str) -> str:
        """Return the task on which `seeds: screen` chooses for `task`: a ladder's lowest rung."""
        rungs = self.ladder.rungs if self.ladder and self.looks and self.looks.is_screen else {}
        present = [rung for rung in rungs if rung in self.tasks]
        return min(present, key=rungs.__getitem__) if task in present else task

    def seed_count(self, variant: str, task: str) -> int:
        """Return a variant's number of seeds on a task, which `seeds: auto` may have cut."""
        counts = self.looks.allotted if self.looks else self.unpaired
        return counts.get(task, {}).get(variant, len(self.seeds))

    def margin(self, task: str) -> float | None:
        """Return the largest negligible effect on a task: a factor of steps, or a difference."""
        usual = SMALLEST_RATIO_THAT_MATTERS if self.tasks[task].by_steps else None
        return self.within.get(task, usual)

    def variants_of(self, task: str) -> list[str]:
        """Return the names of the variants that the study runs on `task`."""
        excluded = set(self.excluded)
        return [variant.name for variant in self.variants if (variant.name, task) not in excluded]

    def design_of(self, task: str) -> dict[tuple[str, ...], str]:
        """Return the design's variants on `task`, keyed by their level of each factor."""
        present = set(self.variants_of(task))
        return {
            tuple(variant.levels[factor] for factor in self.factors): variant.name
            for variant in self.variants
            if variant.levels and variant.name in present
        }

    def is_balanced(self, task: str) -> bool:
        """Whether `task` runs every variant of a two-level full or fractional factorial design."""
        if {len(levels) for levels in self.factors.values()} != {2}:
            return False
        sizes = {
            "factorial": 2 ** len(self.factors),
            "fractional": fraction_size(len(self.factors)),
        }
        return len(self.design_of(task)) == sizes.get(self.design)

    def switch_sides(
        self, task: str, switch: str, given: Mapping[str, str]
    ) -> tuple[list[str], list[str]]:
        """Return the variants with `switch` on, and the matching variants with it off.

        `given` fixes other factors' levels. A fractional design, lacking pairs, is split in half.
        """
        design, (off, on) = self.design_of(task), self.factors[switch]
        if self.design == "fractional" and self.is_balanced(task) and not given:
            place = list(self.factors).index(switch)
            ons, offs = ([v for key, v in design.items() if key[place] == at] for at in (on, off))
            return ons, offs
        ons, offs = [], []
        for key, name in design.items():
            levels = dict(zip(self.factors, key, strict=True))
            twin = design.get(tuple((levels | {switch: off}).values()))
            if levels[switch] == on and twin is not None and given.items() <= levels.items():
                ons.append(name)
                offs.append(twin)
        return ons, offs


def fraction_size(switches: int) -> int:
    """Return the size of the smallest fractional factorial design of resolution IV."""
    return 1 << max(0, 2 * switches - 1).bit_length()


def check_claims(plan: Plan) -> None:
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


def _check_claim(claim: Claim, plan: Plan) -> None:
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
        if not any(plan.switch_sides(claim.task, claim.switch, claim.given)):
            raise InputError(
                f"{where}: no two variants on {claim.task} differ in {claim.switch} alone at "
                "those settings. Change `given`, or name two variants."
            )
    has_one_rival = claim.expect != "best" and claim.value is None
    if has_one_rival and claim.variant == (claim.against or plan.reference):
        raise InputError(f"{where} compares {claim.variant} with itself. Set `against`.")

    if claim.probe is None and plan.tasks[claim.task].by_steps:
        if claim.expect in ("higher", "lower"):
            raise InputError(f"{where}: {claim.task} is scored by steps. Expect faster or slower.")
        if claim.within is not None and claim.within <= 1:
            raise InputError(f"{where}: `within` is a factor of steps above 1, such as 1.25.")
        if claim.value is not None and claim.value <= 0:
            raise InputError(f"{where}: `value` is a number of steps, so it must be above 0.")
    elif claim.expect in ("faster", "slower"):
        goal = plan.tasks[claim.task]
        cause = "has no threshold" if goal.threshold is None else f"is scored by {goal.scored_by}"
        raise InputError(f"{where}: {claim.task} {cause}. Expect better or worse.")


def _require(where: str, kind: str, name: str | None, known: Collection[str]) -> None:
    if name is not None and name not in known:
        raise InputError(f"{where}: {name} is not a {kind} in this study. {suggest(name, known)}")
