"""What a worker is asked to do for one run, and whether its folder says that it is done."""

from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from ablate.config.components import BUILTINS
from ablate.config.goal import Best, Goal, Judgement, require_metric
from ablate.config.options import Stale
from ablate.config.run import GROUPS, RunConfig, targets_in
from ablate.errors import InputError
from ablate.runs.files import Damaged, digest
from ablate.runs.fingerprint import Fingerprint, Fingerprinter
from ablate.runs.folder import LAST, Reading, Result, RunFolder, Snapshot
from ablate.training.scripts.settings import Config

# After "again", a new process takes the run on: one that has built nothing.
Ending = Literal["finished", "already done", "busy", "interrupted", "again"]


class ProbeCall(NamedTuple):
    key: str  # a digest of its settings and code, under which its readings are stored
    target: str
    options: dict[str, Any]
    former_keys: tuple[str, ...]  # those that the first release may have used


def probe_call(settings: dict[str, Any], code: Fingerprinter) -> ProbeCall:
    """`settings` are the probe's `_target_` and its options."""
    options = {name: value for name, value in settings.items() if name != "_target_"}
    targets = list(targets_in(settings))
    key, *former = (digest([settings, each]) for each in (code.of(targets), *code.former(targets)))
    return ProbeCall(key, settings["_target_"], options, tuple(former))


@dataclass(frozen=True)
class RunSpec:
    label: str  # such as "Net-R on spirals, seed 3"
    folder: RunFolder
    config: Config
    goal: Goal
    code: Fingerprinter
    fingerprint: Fingerprint  # of the code when the job was planned
    probes: dict[str, ProbeCall] = field(default_factory=dict)
    stale: Stale = "ask"
    timeout: float | None = None  # in seconds
    runs_per_device: int = 1
    tuned_by: str | None = None  # the metric that a trial is judged by

    @property
    def loop(self) -> RunConfig:
        """Its settings, for what only our own loop can do."""
        if not isinstance(self.config, RunConfig):
            raise InputError(f"{self.label} is a script's run, so ablate cannot load its network.")
        return self.config

    @property
    def has_own_code(self) -> bool:
        return not BUILTINS.keys() >= set(self.config.targets(*GROUPS))

    def judge(self, run: Snapshot) -> Judgement:
        first = run.rows[0] if run.rows else {}
        if "loss" in first:  # A run that diverged before its first evaluation has no metrics.
            require_metric(self.goal, first, self.tuned_by)
        return run.judge(self.goal)

    def present_code(self, result: Result) -> Fingerprint:
        """Return the fingerprint, with whatever else has changed since `result` was trained."""
        correction = {result.outdated: "corrected"} if result.outdated else {}
        return self.fingerprint | self.code.imports.changes(result.imported or ()) | correction

    def changes(self, result: Result) -> list[str]:
        """Return the names of the modules, revisions and corrections that `result` lacks."""
        return self.code.differences(result.fingerprint, self.present_code(result))

    def is_stale(self, run: Snapshot) -> bool:
        """Whether other code trained `run`. What no checkpoint holds is trained again anyway."""
        if run.result is None or not self.changes(run.result):
            return False
        return run.result.steps > 0 or run.judge(self.goal).outcome != "missing"

    def is_kept(self, run: Snapshot) -> bool:
        """Whether `stale=keep` has accepted `run` under today's code."""
        if run.result is None or run.result.kept_for is None:
            return False
        return not self.code.differences(run.result.kept_for, self.present_code(run.result))

    def needs_audit(self, result: Result | None) -> bool:
        """Whether the first release trained a user's code here, and may have got it wrong."""
        if result is None or result.imported is not None or result.steps == 0:
            return False
        return self.has_own_code and not self.changes(result)

    def is_trained(self, run: Snapshot) -> bool:
        judgement = run.judge(self.goal)
        is_saved = run.result is not None and run.result.steps >= judgement.steps
        return judgement.outcome != "missing" and is_saved

    def has_saved(self, result: Result) -> bool:
        """Whether there is anything to carry on from, or else to set aside."""
        return result.steps > 0 or (self.folder / LAST).exists()

    def needs_training(self, run: Snapshot) -> bool:
        return not self.is_trained(run) or (self.stale == "rerun" and self.is_stale(run))

    def is_done(self, run: Snapshot) -> bool:
        if self.needs_training(run):
            return False
        try:
            return not self.probes_due(run)
        except Damaged:
            return False

    def probes_due(self, run: Snapshot) -> list[str]:
        """Return the probes that have no reading yet, if the checkpoint is at this study's stop."""
        if not self.probes or run.result is None:
            return []
        stop = run.judge(self.goal).steps
        is_at_stop = run.result.steps == stop and not run.result.is_past(stop)
        return self.unmeasured(run) if is_at_stop else []

    def unmeasured(self, run: Snapshot) -> list[str]:
        if not self.probes or run.judge(self.goal).outcome in ("diverged", "missing"):
            return []
        readings = self.readings(run)
        return [name for name in self.probes if name not in readings]

    def readings(self, run: Snapshot) -> dict[str, Reading]:
        """Return, by probe, what today's code has measured at this study's stop."""
        if not self.probes or run.result is None:
            return {}
        stop = run.judge(self.goal).steps
        return {
            name: reading
            for reading in self.folder.read_readings()
            if reading.step == stop and not self.code.imports.changes(reading.imported)
            for name, probe in self.probes.items()
            if reading.probe in (probe.key, *probe.former_keys)
        }

    def caveat(self, run: Snapshot) -> str:
        """Say where a run that is shared with a longer study cannot serve this one."""
        judgement, goal = run.judge(self.goal), self.goal
        if run.result is None or not run.result.is_past(judgement.steps):
            return ""
        caveats = []
        spends_budget = ("unsolved",) if goal.stop_when_solved else ("unsolved", "solved")
        has_stopped_early = (
            Best(goal, run.until(judgement.steps)).evaluations_since == goal.patience
        )
        is_short = judgement.steps < goal.budget and not has_stopped_early
        if judgement.outcome in spends_budget and is_short:
            caveats.append(f"scored at {goal.unit} {judgement.steps:,} and not {goal.budget:,}")
        with suppress(Damaged):
            if left_out := self.unmeasured(run):
                caveats.append(f"left out of {', '.join(left_out)}")
        return f"trained on for a longer study, so {' and '.join(caveats)}" if caveats else ""
