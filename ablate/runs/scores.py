"""One number for a finished run, for the places that show runs one by one."""

import math

from ablate.config.goal import Goal, Judgement


def score_of(judgement: Judgement, goal: Goal) -> float | None:
    """Return the score that a run counts with, or None if it has none."""
    score: float | None = judgement.final if goal.scored_by == "last" else judgement.score
    if judgement.outcome == "missing":
        return None
    if goal.by_steps:
        score = judgement.solved_at if goal.x else judgement.solved_step
        if judgement.outcome != "solved":
            score = goal.at or (None if goal.open_ended or goal.x else goal.budget)
    elif judgement.outcome == "diverged":
        score = goal.worst_score
    return float(score) if score is not None and math.isfinite(score) else None
