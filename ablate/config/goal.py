"""The rule that turns a curve into an outcome. Training, sweeps and reports all use this one."""

import math
from collections.abc import Iterable, Mapping, Sequence
from itertools import pairwise
from typing import Any, Literal, NamedTuple, Self

from pydantic import BaseModel, PositiveInt

from ablate.config import axis
from ablate.config.metrics import Direction
from ablate.errors import InputError, suggest

Outcome = Literal["solved", "unsolved", "diverged", "missing"]
Score = Literal["last", "best", "steps", "area"]

LEAST_IN_AREA = 1e-9  # An error of 0 has no logarithm.
EVALUATIONS_TO_SOLVE = 3
LOSSES = ("train_loss", "loss")
NO_BUDGET = 2**53  # of an open-ended goal, until its runs have shown how long they are

# Names under which a log gives the time since training began.
CLOCKS = ("train_time", "training_time", "elapsed", "elapsed_time", "time_elapsed", "wall_time")


class Goal(BaseModel, extra="forbid", frozen=True):
    """How a task's runs are scored: the metric, its threshold, and the budget of steps."""

    metric: str
    direction: Direction
    threshold: float | None  # None: runs spend the budget
    worst: float | None = None  # the score of a diverged run
    budget: PositiveInt
    eval_every: PositiveInt
    stop_when_solved: bool = True
    # A script or an old log ends where its own code ended it. In a report, `budget` is then the
    # longest run, and the tidy tables hold no curve of a run that has not ended.
    open_ended: bool = False
    unit: str = "step"  # what the curve's `step` counts, such as "epoch"
    select: str | None = None  # the metric whose best evaluation is scored, in place of the last
    select_direction: Direction = "min"
    patience: PositiveInt | None = None  # evaluations without a new best, after which a run stops
    score: Score | None = None  # by default `steps` with a threshold, and otherwise `last`
    x: str | None = None  # the logged column that is the axis of cost, in place of the steps
    at: float | None = None  # the place on the axis at which runs are scored, if not their end
    window: float | None = None  # what is averaged: a share of the axis, or so many evaluations
    reach: float | None = None  # in a report, the furthest that any run goes on `x`

    def checked(self) -> Self:
        """Return this goal, or raise an InputError if `score` conflicts with its other keys."""
        if self.score == "steps" and self.threshold is None:
            raise InputError("task.score=steps counts the steps to a task.threshold. Set one.")
        if self.select and self.score not in (None, "last"):
            raise InputError(
                f"task.select and task.score={self.score} are two ways to score a run. Remove one."
            )
        if self.window and (self.select or self.scored_by != "last"):
            fix = "Remove task.select" if self.select else "Set task.score=last"
            raise InputError(f"task.window averages a run's last values. {fix}, or remove it.")
        if self.x == self.metric:
            raise InputError(f"task.x and task.metric are both {self.x}. Name a cost in task.x.")
        if self.x in ("step", self.unit):  # Our loop logs its steps where it counts epochs.
            x = None if self.x == self.unit else "train_steps"
            return self.model_copy(update={"x": x}).checked()
        if self.at and not self.x and not self.open_ended and self.at > self.budget:
            raise InputError(
                f"task.at is {self.place(self.at)}, and runs end at {self.place(self.budget)}. "
                "Lower it, or name its column in task.x."
            )
        return self

    @property
    def is_by_cost(self) -> bool:
        """Whether any of `x`, `at` and `window` is set."""
        return bool(self.x or self.at or self.window)

    @property
    def units(self) -> str:
        """What the axis counts, such as "steps" or "tokens"."""
        return f"{self.x or self.unit}s" if self.x in (None, "epoch") else str(self.x)

    @property
    def extent(self) -> float:
        """The length of the axis."""
        return self.reach or self.budget

    @property
    def cap(self) -> float:
        """The place on the axis up to which runs count, and which an unsolved one counts as."""
        return self.at or self.extent

    def place(self, value: float) -> str:
        """Name a place on the axis, such as "step 500" or "6,400 tokens"."""
        if self.x in (None, "epoch"):
            return f"{self.x or self.unit} {axis.shown(value)}"
        return f"{axis.shown(value)} {self.x}"

    @property
    def scored_by(self) -> Score:
        return self.score or ("last" if self.threshold is None else "steps")

    @property
    def by_steps(self) -> bool:
        """Whether runs are scored by the steps that they take to reach the threshold."""
        return self.scored_by == "steps"

    @property
    def worst_score(self) -> float | None:
        """The score of a diverged run, where runs are not scored by their steps."""
        if self.worst is None or self.scored_by != "area":
            return self.worst
        return self.height(self.worst)

    @property
    def takes_logarithm(self) -> bool:
        """Whether the score is the mean logarithm of the metric."""
        return self.scored_by == "area" and self.direction == "min"

    def height(self, value: float) -> float:
        """Return the height that a metric's `value` has in an area-under-the-curve score.

        It is clipped at the threshold, and on a log scale if the metric is minimised.
        """
        if self.threshold is not None and self.is_met(value):
            value = self.threshold
        if self.direction == "max":
            return value
        return math.log(max(value, LEAST_IN_AREA)) if value >= 0 else math.nan

    @property
    def counts_own_epochs(self) -> bool:
        """Whether others' code numbered the epochs, and so may have begun at 0."""
        return self.open_ended and self.unit == "epoch" and not self.x

    @property
    def watched(self) -> str | None:
        """The metric that picks the best evaluation, if `select` or `patience` needs one."""
        return self.select or ("val_loss" if self.patience else None)

    @property
    def metrics(self) -> list[str]:
        """The names of the metrics that every run must log."""
        return [self.metric, *filter(None, [self.watched, self.x])]

    def is_met(self, value: float) -> bool:
        if self.threshold is None:
            return False
        return value <= self.threshold if self.direction == "min" else value >= self.threshold


def open_goal(
    metric: str,
    direction: Direction,
    threshold: float | None = None,
    worst: float | None = None,
    **scoring: Any,
) -> Goal:
    """Return the goal of runs that declare no budget, such as scripts and imported logs."""
    return Goal(
        metric=metric,
        direction=direction,
        threshold=threshold,
        worst=worst,
        budget=NO_BUDGET,
        eval_every=1,
        stop_when_solved=False,
        open_ended=True,
        **scoring,
    ).checked()


class Judgement(NamedTuple):
    """A run's outcome and score under a goal."""

    outcome: Outcome
    steps: int  # the last evaluation that the study counts; 0 if there is none
    solved_step: int | None
    final: float  # the goal's metric at `steps`, or as selected; NaN if diverged or not evaluated
    score: float = math.nan  # under `best` and `area`, which `final` does not give
    solved_at: float = math.nan  # the place of `solved_step` on the goal's `x`


class BestEvaluation:
    """Tracks the evaluation at which a goal's watched metric was best; the first, if they tie."""

    def __init__(self, goal: Goal, curve: Iterable[Mapping[str, float]] = ()) -> None:
        self.step: int | None = None
        self.score = math.nan  # the goal's metric there
        self.evaluations_since = 0
        self._goal, self._lowest = goal, math.inf
        for row in curve:
            self.see(row)

    def see(self, row: Mapping[str, float]) -> None:
        goal = self._goal
        if goal.watched is None or goal.watched not in row:
            return
        value = row[goal.watched] if goal.select_direction == "min" else -row[goal.watched]
        self.evaluations_since += 1
        if value < self._lowest:
            self.step, self.score = int(row["step"]), row.get(goal.metric, math.nan)
            self._lowest, self.evaluations_since = value, 0


def judge(curve: Iterable[Mapping[str, float]], goal: Goal) -> Judgement:
    """Return a run's outcome and score, from its evaluations in order of `step`.

    `x`, `at` and `window` change the score, and never whether or where the run has ended.
    """
    if goal.scored_by not in ("best", "area") and not goal.is_by_cost:
        return _follow(curve, goal)
    rows = list(curve)
    judgement = _follow(rows, goal)
    if judgement.outcome == "missing":
        return judgement
    rows = [row for row in rows if row["step"] <= judgement.steps]
    if goal.is_by_cost:
        judgement = _by_cost(judgement, rows, goal)
    if judgement.outcome == "diverged" or goal.scored_by not in ("best", "area"):
        return judgement
    return judgement._replace(score=score_of_curve(rows, judgement.steps, goal))


def _by_cost(judgement: Judgement, rows: Sequence[axis.Row], goal: Goal) -> Judgement:
    """Return the judgement of a whole run as it stands at `goal.at`, on the goal's axis."""
    places, end = axis.places(rows, goal.x), goal.at or math.inf
    evaluated = (row["step"] for row in rows if goal.metric in row)
    needed = next((step for step in evaluated if places.get(step, -math.inf) >= end), None)
    if judgement.outcome == "diverged" and needed:  # It may have done so only later.
        earlier = _follow(rows, goal.model_copy(update={"budget": int(needed)}))
        judgement = earlier._replace(steps=judgement.steps)
    if judgement.outcome == "diverged":
        return judgement
    if (step := judgement.solved_step) is not None:
        # A step that `x` does not cover counts as the next that it does, or as the last.
        place = next((at for own, at in places.items() if own >= step), None)
        place = max(places.values(), default=math.nan) if place is None else place
        if place > end:
            judgement = judgement._replace(outcome="unsolved", solved_step=None)
        elif goal.x:
            judgement = judgement._replace(solved_at=place)
    last = goal.model_copy(update={"score": "last"})
    return judgement._replace(final=score_of_curve(rows, judgement.steps, last))


def score_of_curve(curve: Iterable[Mapping[str, float]], steps: int, goal: Goal) -> float:
    """Return the metric's last, selected or best value up to `steps`, or its mean height.

    In that mean, each value stands for the stretch of the axis since the one before it. A run that
    stopped early keeps its last value for the rest of the budget.
    """
    rows = [row for row in curve if row["step"] <= steps]
    if goal.select:
        places = axis.places(rows, goal.x)
        seen = (r for r in rows if not goal.at or places.get(r["step"], math.inf) <= goal.at)
        return BestEvaluation(goal, seen).score
    needs_axis = goal.at or goal.scored_by == "area" or (goal.window or 1) < 1
    points = axis.placed(rows, goal.metric, goal.x if needs_axis else None)
    if not points or goal.scored_by not in ("best", "area"):
        return axis.last_value(points, goal.at, goal.window)
    if goal.scored_by == "best":
        values = (value for place, value in points if place <= (goal.at or math.inf))
        choose = min if goal.direction == "min" else max
        return choose(filter(math.isfinite, values), default=math.nan)
    points = axis.until(points, goal.at)
    spans = [end - start for (start, _), (end, _) in pairwise([(0, 0), *points])]
    spans[0] = spans[0] or max(spans[1:2], default=0) or 1  # 0 counts for as long as the next.
    if not goal.open_ended:
        end = points[-1][0]
        spans[-1] += (goal.at or end * goal.budget / max(steps, 1)) - end
    heights = [goal.height(value) for _, value in points]
    if not all(map(math.isfinite, heights)):
        return math.nan
    return math.fsum(span * height for span, height in zip(spans, heights, strict=True)) / sum(
        spans
    )


def why_unscored(rows: Sequence[axis.Row], outcome: Outcome, goal: Goal) -> str:
    """Return why `x`, `at` or `window` cannot score a run that ended well, or "" if they can."""
    if goal.x and (fault := axis.why_no_axis(rows, goal.x)):
        return fault
    if not (places := [place for place, _ in axis.placed(rows, goal.metric, goal.x)]):
        return f"it logs {goal.metric} at no step that {goal.units} covers. Log them together."
    is_done = outcome == "solved" and (goal.by_steps or goal.stop_when_solved)
    if goal.at and goal.at > places[-1] and not is_done:
        return (
            f"it ends at {goal.place(places[-1])}, and never gets to {axis.setting(goal.at)}. "
            f"Set {axis.setting(places[-1])} or less, or train for longer."
        )
    if goal.at and goal.at < places[0]:
        return (
            f"its first {goal.metric} is at {goal.place(places[0])}, after "
            f"{axis.setting(goal.at)}. Raise that, or evaluate earlier."
        )
    seen = sum(place <= (goal.at or math.inf) for place in places)
    if goal.window and (seen < goal.window or len(places) == 1 > goal.window):
        return (
            f"task.window={goal.window:g} needs more values of {goal.metric} than its {seen:,}. "
            "Lower or remove that, or evaluate more often."
        )
    return ""


def _follow(curve: Iterable[Mapping[str, float]], goal: Goal) -> Judgement:
    steps, final, streak_start, streak = 0, math.nan, 0, 0
    solved_step, best = None, BestEvaluation(goal) if goal.watched else None
    first, times_met = None, 0  # the step of the first evaluation; those that met the threshold
    latest: dict[str, float] = {}  # of the metric and the losses, under an open-ended goal
    metric, budget, open_ended = goal.metric, goal.budget, goal.open_ended  # for speed
    followed, has_threshold = (metric, *LOSSES), goal.threshold is not None
    for row in curve:
        if row["step"] > budget:
            break
        steps = int(row["step"])
        if open_ended:  # Others' loops skip a step that overflows, and recover.
            for name in followed:
                if name in row:
                    latest[name] = row[name]
        elif not (math.isfinite(row.get("train_loss", 0)) and math.isfinite(row.get("loss", 0))):
            return Judgement("diverged", steps, None, math.nan)
        if metric not in row:
            continue
        first = steps if first is None else first
        if best:
            best.see(row)
        final = best.score if best and goal.select else row[metric]
        off_grid = steps == budget and steps % goal.eval_every != 0 and not open_ended
        if has_threshold and solved_step is None and not off_grid:
            streak = streak + 1 if goal.is_met(row[goal.metric]) else 0
            times_met += streak > 0
            if streak == 1:
                streak_start = steps
            if streak == EVALUATIONS_TO_SOLVE:
                solved_step = streak_start
                if goal.stop_when_solved:
                    return Judgement("solved", steps, solved_step, final)
        if best and best.evaluations_since == goal.patience:
            break
    else:
        if steps < goal.budget and not goal.open_ended:
            return Judgement("missing", steps, None, final)
        if goal.open_ended and solved_step is None and steps and 0 < streak == times_met:
            solved_step = streak_start  # It ended by itself once it had reached the target.
    if solved_step is not None and first == 0 and goal.counts_own_epochs:
        solved_step += 1  # Epoch 0 is the first that is done.
    if not all(map(math.isfinite, latest.values())):
        return Judgement("diverged", steps, None, math.nan)
    if goal.open_ended and goal.metric not in latest:
        return Judgement("missing", steps, None, final)
    return Judgement("unsolved" if solved_step is None else "solved", steps, solved_step, final)


def require_metric(goal: Goal, row: Mapping[str, float], tuned_by: str | None = None) -> None:
    """Refuse a goal that needs a metric which the evaluation `row` lacks."""
    names = [name for name in row if name != "step"]
    if goal.metric not in row:
        hint = suggest(goal.metric, names)
        raise InputError(f"task.metric is {goal.metric}, which the task does not give. {hint}")
    if goal.x and goal.x not in row:
        raise InputError(f"task.x is {goal.x}, which runs do not log. {suggest(goal.x, names)}")
    watcher = "task.select is" if goal.select else "train.patience watches"
    for key, metric in ((watcher, goal.watched), ("tune.by is", tuned_by)):
        if metric and metric not in row:
            on_validation = [name for name in names if name.startswith("val_")]
            hint = suggest(metric, on_validation) if on_validation else "Give it validation data."
            raise InputError(f"{key} {metric}, which the task does not give. {hint}")
