"""A study as a report needs it: names, design and goals, with no model or training settings."""

from collections.abc import Iterator
from typing import Literal

from pydantic import BaseModel, ConfigDict

from ablate.tidy.claims import Claim, Published
from ablate.tidy.outcome import Goal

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


class Plan(_Record):
    """Stored as `study.yaml` beside a report's tables."""

    format_version: Literal[1] = 1
    study: str  # the report's folder and the MLflow experiment, such as "quick"
    name: str  # such as "DNC"
    description: str = ""
    design: Design
    factors: dict[str, list[str]]  # factor -> levels, the base's first; SWITCH_LEVELS for a switch
    variants: list[Variant]
    reference: str  # the variant that others are compared with: all on for leave_one_out
    tasks: dict[str, Goal]
    seeds: list[int]
    excluded: list[tuple[str, str]] = []  # (variant, task) pairs that the study leaves out
    probes: dict[str, ProbeDisplay] = {}
    ladder: Ladder | None = None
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
