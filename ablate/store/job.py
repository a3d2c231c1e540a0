"""What a worker is asked to do for one run, and whether its folder says that it is done."""

from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from ablate.config.options import Stale
from ablate.config.run import RunConfig, targets_in
from ablate.errors import InputError, suggest
from ablate.spec.goal import Goal, Judgement
from ablate.store.files import digest
from ablate.store.fingerprint import Fingerprint, Fingerprinter
from ablate.store.folder import Reading, Row, RunFolder, Snapshot
from ablate.store.stored import Damaged

Ending = Literal["finished", "already done", "busy", "interrupted"]


class ProbeCall(NamedTuple):
    key: str  # a digest of its settings and code, under which its readings are stored
    target: str
    options: dict[str, Any]


def probe_call(settings: dict[str, Any], code: Fingerprinter) -> ProbeCall:
    """`settings` are the probe's `_target_` and its options."""
    options = {name: value for name, value in settings.items() if name != "_target_"}
    return ProbeCall(
        digest([settings, code.of(targets_in(settings))]), settings["_target_"], options
    )


@dataclass(frozen=True)
class Job:
    label: str  # such as "Net-R on spirals, seed 3"
    folder: RunFolder
    config: RunConfig
    goal: Goal
    code: Fingerprinter
    fingerprint: Fingerprint  # of the code when the job was planned
    probes: dict[str, ProbeCall] = field(default_factory=dict)
    stale: Stale = "ask"
    timeout: float | None = None  # in seconds

    def judge(self, run: Snapshot) -> Judgement:
        first = run.rows[0] if run.rows else {}
        if "loss" in first:  # A run that diverged before its first evaluation has no metrics.
            require_metric(self.goal, first)
        return run.judge(self.goal)

    def is_stale(self, run: Snapshot) -> bool:
        """Whether other code trained `run`. What no checkpoint holds is trained again anyway."""
        if run.result is None or run.result.fingerprint == self.fingerprint:
            return False
        return run.result.steps > 0 or run.judge(self.goal).outcome != "missing"

    def is_kept(self, run: Snapshot) -> bool:
        """Whether `stale=keep` has accepted `run` under today's code."""
        return run.result is not None and run.result.kept_for == self.fingerprint

    def is_trained(self, run: Snapshot) -> bool:
        judgement = run.judge(self.goal)
        is_saved = run.result is not None and run.result.steps >= judgement.steps
        return judgement.outcome != "missing" and is_saved

    def is_done(self, run: Snapshot) -> bool:
        if not self.is_trained(run) or (self.stale == "rerun" and self.is_stale(run)):
            return False
        try:
            return not self.probes_due(run)
        except Damaged:
            return False

    def probes_due(self, run: Snapshot) -> list[str]:
        if run.result is None or run.result.state == "diverged":
            return []
        readings = self.readings(run)
        return [name for name in self.probes if name not in readings]

    def readings(self, run: Snapshot) -> dict[str, Reading]:
        """By probe: those taken at this study's stop, or else at the later checkpoint."""
        if not self.probes or run.result is None:
            return {}
        stored = {(reading.probe, reading.step): reading for reading in self.folder.read_readings()}
        return {
            name: stored[probe.key, step]
            for step in (run.result.steps, run.judge(self.goal).steps)
            for name, probe in self.probes.items()
            if (probe.key, step) in stored
        }


def require_metric(goal: Goal, row: Row) -> None:
    if goal.metric not in row:
        hint = suggest(goal.metric, [name for name in row if name != "step"])
        raise InputError(f"task.metric is {goal.metric}, which the task does not give. {hint}")
