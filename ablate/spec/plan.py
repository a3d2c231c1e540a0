"""A study as a report needs it: names, design and goals, with no model or training settings."""

from collections.abc import Iterator, Mapping
from typing import Literal

from pydantic import BaseModel, ConfigDict, NonNegativeInt

from ablate.spec.claims import Claim, Published, Text
from ablate.spec.goal import Goal

Design = Literal["factorial", "leave_one_out", "add_one", "none"]
SWITCH_LEVELS = ["off", "on"]


class _Record(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)


class Variant(_Record):
    name: str
    role: Literal["design", "extra", "baseline"]
    levels: dict[str, str] = {}  # factor -> level, for every factor; empty outside the design


class ProbeDisplay(_Record):
    """How a report presents one probe's measurements."""

    title: str = ""
    about: str = ""
    x_label: str = ""
    y_label: str = ""
    log_y: bool = False


class Ladder(_Record):
    """Tasks that differ in one number, such as a lag, so that a report can say how far each
    variant gets."""

    label: str
    rungs: dict[str, float]  # task -> its number


class Parts(_Record):
    """How a report presents the parts of a task's metric: `error/1`, `error/2` ..."""

    label: str = "Part"
    names: dict[Text, str] = {}  # part -> what to call it
    unit: str = ""
    decimals: NonNegativeInt | None = None  # three significant digits by default
    pass_mark: float | None = None  # a part that ends worse than this has failed


class Plan(_Record):
    """Stored as `study.yaml` beside a report's tables."""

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
    command: str = ""  # the command line that reproduces the study

    def cells(self) -> Iterator[tuple[str, str, int]]:
        """Yield (variant, task, seed), seed by seed, so that a partial sweep is balanced."""
        excluded = set(self.excluded)
        for seed in self.seeds:
            for task in self.tasks:
                for variant in self.variants:
                    if (variant.name, task) not in excluded:
                        yield variant.name, task, seed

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

    def switch_pairs(
        self, task: str, switch: str, given: Mapping[str, str]
    ) -> list[tuple[str, str]]:
        """Return the (on, off) variants that differ in `switch` alone and agree with `given`."""
        design = self.design_of(task)
        off, on = self.factors[switch]
        pairs = []
        for key, name in design.items():
            levels = dict(zip(self.factors, key, strict=True))
            twin = design.get(tuple((levels | {switch: off}).values()))
            if levels[switch] == on and twin is not None and given.items() <= levels.items():
                pairs.append((name, twin))
        return pairs
