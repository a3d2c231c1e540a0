"""How a run without a budget is scored: a script's, or one that is read from logs."""

from typing import Annotated

from pydantic import AfterValidator, Field

from ablate.config.goal import Direction, Goal, Score, open_goal, split_of
from ablate.config.run import required_direction
from ablate.config.schema import Schema


def _is_no_test(metric: str) -> str:
    if split_of(metric) == "test":
        raise ValueError(f"choosing by {metric} would flatter the score. Use a validation metric")
    return metric


class ScriptScoring(Schema):
    metric: Annotated[str, Field(min_length=1)] | None = None
    direction: Direction | None = None
    threshold: float | None = None
    worst: float | None = None
    select: Annotated[str, Field(min_length=1), AfterValidator(_is_no_test)] | None = None
    select_direction: Direction | None = None
    score: Score | None = None

    def goal(self, metric: str, direction: Direction) -> Goal:
        rules = self.model_dump(exclude={"metric", "direction"}, exclude_none=True)
        if self.select and not self.select_direction:
            is_same = self.select.lower() in (metric.lower(), f"val_{metric.lower()}")
            key = "task.select_direction"
            rules["select_direction"] = (
                direction if is_same else required_direction(self.select, key)
            )
        return open_goal(metric, direction, **rules)
