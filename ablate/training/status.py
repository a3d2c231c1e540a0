"""Working out a run's state, such as done, failed or stale, from its spec and its folder."""

from collections.abc import Collection
from typing import Literal, NamedTuple

from ablate.config.goal import BestEvaluation, Goal, Judgement
from ablate.runs.files import Damaged
from ablate.runs.folder import Reading, Result, Snapshot
from ablate.runs.inputs import Input
from ablate.runs.spec import RunSpec
from ablate.training.runner import Runner
from ablate.training.runners import runner_for

State = Literal[
    "solved", "finished", "unsolved", "diverged",  # These four are done.
    "running", "queued", "stopped", "paused", "dead", "failed", "damaged", "waiting",
]  # fmt: skip


class Status(NamedTuple):
    """A run's state, the reason for it, and what training or probing it still needs."""

    spec: RunSpec
    state: State
    reason: str  # the error or the damage, if there is one
    judgement: Judgement
    result: Result | None
    is_trained: bool
    is_done: bool
    needs_training: bool  # One that is not done may lack only a probe's reading.
    changed: list[Input]  # the inputs that differ since it was trained, with their present marks
    fault: str  # why the release that trained it cannot be trusted with it
    is_stale: bool
    is_kept: bool  # whether `stale=keep` has accepted it under today's code
    readings: dict[str, Reading]  # by probe: what today's code has measured at the study's stop
    probes_due: list[str]
    caveat: str  # how it falls short of what the study asks, though it is done
    starts_afresh: bool  # whether a sweep will set it aside as stale
    before: "Status | None"  # of the stage that it goes on from

    @property
    def changes(self) -> list[str]:
        """The names of the inputs that have changed."""
        return sorted({each.label for each in self.changed})

    @property
    def is_outdated(self) -> bool:
        """Whether the run's inputs changed since training, and `stale=keep` has not accepted it."""
        return self.is_stale and not self.is_kept

    @property
    def needs_choice(self) -> bool:
        """Whether a sweep must be told `stale=rerun` or `stale=keep` before it can go on."""
        return self.is_outdated and self.spec.stale == "ask" and not self.starts_afresh


def status(
    spec: RunSpec, snapshot: Snapshot | None = None, *, queued: Collection[str] = ()
) -> Status:
    """Return where a run stands.

    Args:
        spec: The run.
        snapshot: Its folder's contents, if the caller has read them. The run's lock is then left
            alone, so a dead run counts as running.
        queued: The ids of the runs that wait in a scheduler's queue.
    """
    run, runner = snapshot or spec.folder.read(), runner_for(spec)
    result, judgement, is_trained = run.result, runner.judge(run), runner.is_trained(run)

    stage = spec.before
    before = status(stage, snapshot and stage.folder.read(), queued=queued) if stage else None
    own = runner.changes(result) if result else []
    changes = own + before.changed if result and before and before.is_stale else own
    # What no checkpoint holds is trained again anyway, and so is not stale.
    is_stale = bool(
        result
        and changes
        and (result.steps or is_trained or run.judge(spec.goal).outcome != "missing")
    )
    is_kept = bool(result and changes and is_accepted(result, own))
    is_kept &= not (before and before.is_outdated)
    # An evaluation is repeated unasked, since that trains nothing.
    is_repeated = spec.stage == "after" and spec.stale == "ask" and not is_kept
    is_repeated &= not (before and before.is_outdated)
    starts_afresh = is_stale and (spec.stale == "rerun" or is_repeated)
    needs_training = not is_trained or starts_afresh

    readings, lost_readings = _readings(runner, judgement.steps) if result else ({}, "")
    can_measure = judgement.outcome not in ("diverged", "missing")
    unmeasured = [name for name in spec.probes if can_measure and name not in readings]
    is_past = bool(result and result.is_past(judgement.steps))
    is_at_stop = bool(result and result.steps == judgement.steps) and not is_past
    probes_due = unmeasured if is_at_stop else []
    is_done = not needs_training and not probes_due and not (before and before.probes_due)

    state: State
    if is_done and judgement.outcome != "missing":
        has_no_threshold = judgement.outcome == "unsolved" and spec.goal.threshold is None
        has_no_threshold |= judgement.outcome != "diverged" and not spec.is_scored
        state = "finished" if has_no_threshold else judgement.outcome
    elif result and result.state == "running" and (snapshot or spec.folder.is_claimed()):
        state = "running"
    elif result and result.state == "failed" and not run.damage:
        state = "failed"
    elif not run.damage and spec.folder.is_stopped:
        state = "stopped"
    elif spec.run_id in queued:
        state = "queued"
    elif result and result.state == "running":
        state = "dead"
    else:
        state = "damaged" if run.damage else "paused" if result and not starts_afresh else "waiting"

    return Status(
        spec=spec,
        state=state,
        reason=result.error if result and state == "failed" else run.damage or lost_readings,
        judgement=judgement,
        result=result,
        is_trained=is_trained,
        is_done=is_done,
        needs_training=needs_training,
        changed=changes,
        fault=runner.release_fault(result) if result else "",
        is_stale=is_stale,
        is_kept=is_kept,
        readings=readings,
        probes_due=probes_due,
        caveat=_caveat(spec.goal, run, judgement, unmeasured) if is_past else "",
        starts_afresh=starts_afresh,
        before=before,
    )


def is_accepted(result: Result, changes: list[Input]) -> bool:
    """Whether `stale=keep` has accepted a run with its inputs as they are now."""
    return all((result.kept_for or {}).get(each.label) == each.mark for each in changes)


def _readings(runner: Runner, step: int) -> tuple[dict[str, Reading], str]:
    """Return the up-to-date probe results at `step` by name, and any error in reading them."""
    spec = runner.spec
    try:
        stored = spec.folder.read_readings() if spec.probes else []
    except Damaged as damage:
        return {}, str(damage)
    return {
        name: reading
        for reading in stored
        if reading.step == step and not runner.changed(reading.inputs)
        for name, probe in spec.probes.items()
        if reading.probe in (probe.key, probe.last_key)
    }, ""


def _caveat(goal: Goal, run: Snapshot, judgement: Judgement, unmeasured: list[str]) -> str:
    """Return a warning if a run lacks its score or probes at this study's budget, else ''.

    That happens when another study, which shares the run, has trained it for longer.
    """
    caveats = []
    spends_budget = ("unsolved",) if goal.stop_when_solved else ("unsolved", "solved")
    has_stopped_early = (
        BestEvaluation(goal, run.until(judgement.steps)).evaluations_since == goal.patience
    )
    is_short = judgement.steps < goal.budget and not has_stopped_early
    if judgement.outcome in spends_budget and is_short:
        caveats.append(f"scored at {goal.unit} {judgement.steps:,} and not {goal.budget:,}")
    if unmeasured:
        caveats.append(f"left out of {', '.join(unmeasured)}")
    return f"trained on for a longer study, so {' and '.join(caveats)}" if caveats else ""
