"""The page's list of runs: each one's state, result, log and commands."""

import math
from collections import Counter
from typing import Any, NamedTuple

from ablate.analysis.results.tables import RunKey
from ablate.analysis.study import Analysis
from ablate.config.goal import EVALUATIONS_TO_SOLVE, Goal
from ablate.report.wording import commands, names
from ablate.report.wording.phrases import number
from ablate.report.wording.protocol import is_late, runs_with_states

FAULTS = ("failed", "crashed", "short", "left out", "stopped", "diverged", "no score")


class RunEntry(NamedTuple):
    """One run as the page's list of runs shows it."""

    key: RunKey
    run_id: str
    state: str
    result: str
    source: str  # the line that its score was read from
    error: str
    log: str  # its path, if the run failed
    last_lines: str
    commands: list[tuple[str, str]]  # what each is for, and the command


class RunList(NamedTuple):
    """Every run of a study, for the last section of the page."""

    runs: list[RunEntry]

    @property
    def faulty(self) -> list[RunEntry]:
        return [run for run in self.runs if run.state in FAULTS]

    @property
    def by_task(self) -> dict[str, dict[str, list[RunEntry]]]:
        """The runs, grouped by task and then by variant."""
        grouped: dict[str, dict[str, list[RunEntry]]] = {}
        for run in self.runs:
            variant, task, _ = run.key
            grouped.setdefault(task, {}).setdefault(variant, []).append(run)
        return grouped


def list_runs(analysis: Analysis) -> RunList:
    """Return each run with its state, its result and the commands that repeat or inspect it."""
    rows = runs_with_states(analysis).to_dict("records")
    return RunList([_run(analysis, row) for row in rows])


def tally(runs: list[RunEntry]) -> str:
    """Count runs by state, as in "7 solved, 3 unsolved"."""
    counts = Counter(run.state for run in runs)
    return ", ".join(f"{count:,} {state}" for state, count in counts.most_common())


def _run(analysis: Analysis, row: dict[Any, Any]) -> RunEntry:
    goal = analysis.plan.tasks[row["task"]]
    return RunEntry(
        key=(row["variant"], row["task"], row["seed"]),
        run_id=row["run_id"],
        state=_state(row, goal),
        result=_result(row, goal, names.metric(analysis.plan, goal.metric)),
        source=row["source"],
        error="; ".join(filter(None, [row["error"], row["note"], *row["warnings"].splitlines()])),
        log=commands.log_path(analysis, row),
        last_lines=row["last_lines"],
        commands=list(commands.of_run(analysis, row)),
    )


def _state(row: dict[Any, Any], goal: Goal) -> str:
    if row["state"] == "to come":
        waiting = "unfinished" if row["steps"] else "not started"
        return "running" if row["ending"] == "running" else waiting
    is_judged = row["state"] == "finished" and goal.threshold is not None
    return str(row["outcome" if is_judged else "state"])


def _result(row: dict[Any, Any], goal: Goal, metric: str) -> str:
    facts = []
    if row["outcome"] == "solved":
        facts.append(f"solved at {goal.place(row['solved_at' if goal.x else 'solved_step'])}")
    if is_late(goal, row):
        facts.append(
            "met the threshold too late to be confirmed, which takes "
            f"{EVALUATIONS_TO_SOLVE} evaluations in a row"
        )
    if row["steps"]:
        facts.append(f"last evaluated at {goal.unit} {row['steps']:,}")
    if not math.isnan(row["final"]):
        kind = "selected " if goal.select else "scored " * bool(goal.at or goal.window)
        facts.append(f"{kind}{metric} {number(row['final'])}")
    if not math.isnan(row["score"]):
        facts.append(f"{goal.scored_by} {number(row['score'])}")
    return "; ".join(facts)
