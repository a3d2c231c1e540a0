"""A study as a report needs it: names, design and goals, with no model or training settings."""

from collections.abc import Collection, Iterator, Mapping
from typing import Literal

from pydantic import BaseModel, NonNegativeInt, PositiveFloat

from ablate.config.claims import Claim, Published, Text
from ablate.config.goal import Goal
from ablate.config.looks import Looks
from ablate.config.tuning import Tuning
from ablate.errors import InputError, suggest

SwitchDesign = Literal["factorial", "fractional", "cumulative", "leave_one_out", "add_one"]
Design = Literal[SwitchDesign, "none"]
SWITCH_LEVELS = ["off", "on"]
SMALLEST_RATIO_THAT_MATTERS = 1.25


class Variant(BaseModel, extra="forbid", frozen=True):
    name: str
    role: Literal["design", "extra", "baseline"]
    levels: dict[str, str] = {}  # factor -> level, for every factor; empty outside the design


class ProbeDisplay(BaseModel, extra="forbid", frozen=True):
    """How a report presents one probe's measurements."""

    title: str = ""
    about: str = ""
    x_label: str = ""
    y_label: str = ""
    log_y: bool = False


class Ladder(BaseModel, extra="forbid", frozen=True):
    """Tasks that differ in one number, such as a lag, so that a report can say how far each
    variant gets."""

    label: str
    rungs: dict[str, float]  # task -> its number


class Parts(BaseModel, extra="forbid", frozen=True):
    """How a report presents the parts of a task's metric: `error/1`, `error/2` ..."""

    label: str = "Part"
    names: dict[Text, str] = {}  # part -> what to call it
    unit: str = ""
    decimals: NonNegativeInt | None = None  # three significant digits by default
    pass_mark: float | None = None  # a part that ends worse than this has failed


class Labels(BaseModel, extra="forbid", frozen=True):
    """What a report calls things. Its CSV files and commands keep the study's own names."""

    variants: dict[Text, Text] = {}
    switches: dict[Text, Text] = {}
    tasks: dict[Text, Text] = {}
    metrics: dict[Text, Text] = {}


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
    command: str = ""  # the command line that reproduces the study

    def cells(self) -> Iterator[tuple[str, str, int]]:
        """Yield (variant, task, seed), seed by seed, so that a partial sweep is balanced."""
        excluded = set(self.excluded)
        for place, seed in enumerate(self.seeds):
            for task in self.tasks:
                for variant in self.variants:
                    is_planned = (variant.name, task) not in excluded
                    if is_planned and place < self.seed_count(variant.name, task):
                        yield variant.name, task, seed

    def seed_count(self, variant: str, task: str) -> int:
        """Return how many seeds a variant has on a task: under `seeds: auto`, only the first."""
        allotted = self.looks.allotted.get(task, {}) if self.looks else {}
        return allotted.get(variant, len(self.seeds))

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
        """Whether `task` has the whole of a two-level factorial, or of a fraction of one."""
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
        """Return the variants with `switch` on, and their twins with it off, that match `given`.

        A fraction has no two variants that differ in one switch alone, so its halves stand in.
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
