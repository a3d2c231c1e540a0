"""A job that a user's script or function does, in a copy of its folder."""

import math
from dataclasses import dataclass

from ablate.config.goal import Judgement
from ablate.runs.files import digest
from ablate.runs.fingerprint import Fingerprint
from ablate.runs.folder import Result, Snapshot
from ablate.runs.spec import RunSpec
from ablate.training.scripts.project import Project
from ablate.training.scripts.settings import ScriptConfig

WORK, OUTPUT = "work", "output.log"  # in the run's folder


@dataclass(frozen=True, kw_only=True)
class ScriptJob(RunSpec):
    """Its curve is read once the script has ended, and read again if the study asks otherwise."""

    config: ScriptConfig
    project: Project
    pair: str  # its variant on its task
    sweep: str  # differs from one command to the next

    @property
    def way_of_reading(self) -> str:
        return digest(self.config.read.model_dump())

    @property
    def other_metrics(self) -> list[str]:
        """Those that its curve must have beside the score."""
        return [name for name in (self.goal.select, self.tuned_by) if name]

    def judge(self, run: Snapshot) -> Judgement:
        ways = run.result.read_by if run.result else {}
        if ways.get(self.goal.metric, self.way_of_reading) != self.way_of_reading:
            return Judgement("missing", 0, None, math.nan)
        judgement = run.judge(self.goal)
        lacks = not all(any(name in row for row in run.rows) for name in self.other_metrics)
        is_unread = lacks and judgement.outcome != "diverged"
        return Judgement("missing", 0, None, math.nan) if is_unread else judgement

    def present_code(self, result: Result) -> Fingerprint:
        return self.project.present(result.fingerprint)

    def changes(self, result: Result) -> list[str]:
        present = self.present_code(result)
        return [name for name, mark in result.fingerprint.items() if present[name] != mark]

    def is_trained(self, run: Snapshot) -> bool:
        way = run.result.read_by.get(self.goal.metric) if run.result else None
        is_read = way == self.way_of_reading and self.judge(run).outcome != "missing"
        return is_read and super().is_trained(run)

    def has_saved(self, result: Result) -> bool:
        return result.has_ended or (self.folder / WORK).exists()
