"""A study's way through its trials and its looks.

Each stage follows from the run folders of those before it. So a sweep trains each stage in turn,
and every other command finds the study's cells by going the same way and training nothing.
"""

# pandas takes a second to import, and a study with fixed seeds plans without it.
import math
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

from ablate.config.goal import Best, curve_score
from ablate.config.looks import Looks
from ablate.config.options import Request
from ablate.config.tuning import TunedTask, Tuning
from ablate.console import warn
from ablate.runs.manifest import ADHOC, Member
from ablate.runs.spec import RunSpec
from ablate.study.adhoc import adhoc_of
from ablate.study.file import TRIALS_SUFFIX, Study
from ablate.study.grid import Cell, Grid, Planner, members, selector
from ablate.study.setup import stray_labels

if TYPE_CHECKING:
    from ablate.analysis.answers import Answer
    from ablate.analysis.claims import Verdict
    from ablate.analysis.effects import Effect
    from ablate.analysis.study import Analysis

Trials = Mapping[tuple[str, str], list[list[Cell]]]  # by variant and task, then trial and seed


class Stage(NamedTuple):
    """Cells to train before the study can go on."""

    study: str  # the name of its manifest and its MLflow experiment
    title: str
    cells: list[Cell]  # those that are new at this stage, and that `only` keeps
    members: list[Member]  # all that the manifest holds by now

    @property
    def is_tuning(self) -> bool:
        return self.study.endswith(TRIALS_SUFFIX)


class Tuned(NamedTuple):
    tuning: Tuning


class Look(NamedTuple):
    """What the last stage has settled."""

    settled: list["Answer | Effect | Verdict"]
    still_open: int
    analysis: "Analysis"


class Course:
    def __init__(self, request: Request, built: Study | None = None) -> None:
        self._planner = Planner(request, built)
        self._tuning = self._planner.tuning()
        self._trials = self._planner.trials(self._tuning) if self._tuning else {}
        self._whole = self._planner.grid(self._tuning)
        self.grid = self._whole  # as far as the stages have come
        self._is_wanted = selector(self.grid.plan, request.options.only)
        self._names_seeds = request.options.only.seeds is not None
        self.most_cells = sum(self._is_wanted(*cell) for cell in self.grid.plan.cells())
        if not request.study_overrides:  # They may take away what a label is for.
            for remark in stray_labels(self.grid.plan):
                warn(remark)
        if looks := self.grid.plan.looks:
            from ablate.study.allocation import Allotment

            Allotment(self.grid.plan, looks)  # A mistake in `compare` shows before any trial.

    @property
    def trial_cells(self) -> list[Cell]:
        """Those that `only` keeps, seed by seed."""
        wanted = {pair: each for pair, each in self._trials.items() if self._is_wanted(*pair, None)}
        return sorted(cells_of(wanted), key=lambda cell: cell.seed)

    @property
    def cells(self) -> list[Cell]:
        """The study's own so far, as far as `only` keeps them."""
        return [cell for cell in self.grid.cells if self._is_wanted(*cell[:3])]

    def stages(self) -> Iterator[Stage | Tuned | Look]:
        """Each step reads the run folders only once the stage before it has been handed back."""
        name = self.grid.plan.study
        if self._tuning:
            every = members(cells_of(self._trials))
            yield Stage(name + TRIALS_SUFFIX, f"{name}, tuning", self.trial_cells, every)
            tuning = with_outcomes(self._tuning, self._trials)
            self.grid = self._whole = self._planner.grid(tuning)
            yield Tuned(tuning)
        if looks := self.grid.plan.looks:
            yield from self._looks(self._whole, looks)
        else:
            yield Stage(name, name, self.cells, self.grid.members())

    def replay(self) -> Grid:
        """Return the study as it stands."""
        for _ in self.stages():
            pass
        return self.grid

    def _looks(self, whole: Grid, looks: Looks) -> Iterator[Stage | Look]:
        from ablate.analysis.study import Analysis
        from ablate.study.allocation import Allotment, has_ended
        from ablate.study.collect import collect

        allotment, name = Allotment(whole.plan, looks), whole.plan.study
        seconds = seconds_spent(self._trials) if looks.hours else 0.0
        given: set[tuple[str, str, int]] = set()
        told: set[object] = set()
        has_grown = True
        while has_grown:
            plan = allotment.apply(whole.plan)
            planned = set(plan.cells())
            self.grid = replace(
                whole, plan=plan, cells=[c for c in whole.cells if c[:3] in planned]
            )
            new = [cell for cell in self.cells if cell[:3] not in given]
            seeds = 1 + max(plan.seeds.index(seed) for *_, seed in planned - given)
            yield Stage(name, f"{name}, up to {seeds} seeds", new, self.grid.members())
            given = planned

            analysis = Analysis(collect(self.grid))
            findings = allotment.findings(analysis)
            ended = [each for each, finding in findings.items() if has_ended(finding)]
            answers: dict[object, Answer] = {
                (task, answer.question.contrast.name): answer
                for task, each in analysis.answers.items()
                for answer in each
            }
            settled = [answers.get(each[:2], findings[each]) for each in ended if each not in told]
            told.update(ended)
            has_grown = allotment.extend(analysis, seconds)
            self.grid = replace(self.grid, plan=plan if has_grown else allotment.apply(whole.plan))
            yield Look(settled, len(findings) - len(ended), analysis)
        # Seeds that are asked for by name are trained anyway, and count once a look needs them.
        asked = [cell for cell in whole.cells if self._names_seeds and self._is_wanted(*cell[:3])]
        if ahead := [cell for cell in asked if cell[:3] not in given]:
            every = replace(whole, cells=[*self.grid.cells, *ahead]).members()
            yield Stage(name, f"{name}, ahead of its looks", ahead, every)


def current_grid(request: Request) -> Grid:
    """Return the cells that a study has by now. It may be `adhoc`."""
    if request.options.study == ADHOC:
        return adhoc_of(request)
    return Course(request).replay()


class _Unfinished(Exception):
    pass


def with_outcomes(tuning: Tuning, trials: Trials) -> Tuning:
    """A variant has no outcomes until all its trials have ended, so that budgets are equal."""
    tasks = {
        task: tuned.model_copy(update={"outcomes": {}}) for task, tuned in tuning.tasks.items()
    }
    for (variant, task), by_trial in trials.items():
        try:
            outcomes = [[_outcome(cell.job, tasks[task]) for cell in cells] for cells in by_trial]
        except _Unfinished:
            continue
        tasks[task].outcomes[variant] = outcomes
    stale = sum(job.is_stale(job.folder.read()) for *_, job in cells_of(trials))
    return tuning.model_copy(update={"tasks": tasks, "stale_runs": stale})


def cells_of(trials: Trials) -> list[Cell]:
    return [cell for by_trial in trials.values() for cells in by_trial for cell in cells]


def seconds_spent(trials: Trials) -> float:
    results = (job.folder.read().result for *_, job in cells_of(trials))
    return sum(result.seconds for result in results if result)


def _outcome(job: RunSpec, tuned: TunedTask) -> float | None:
    """Read `by` as the study reads its own metric. A run that diverged has no outcome."""
    run = job.folder.read()
    judgement = job.judge(run)
    if judgement.outcome == "missing":
        raise _Unfinished
    if judgement.outcome == "diverged":
        return None
    rows = [row for row in run.until(judgement.steps) if tuned.by in row]
    changes = {"metric": tuned.by, "direction": tuned.direction, "score": tuned.reading}
    goal = job.goal.model_copy(update=changes | {"threshold": None})
    if goal.select:
        value = Best(goal, rows).score
    elif tuned.reading == "last":
        value = rows[-1][tuned.by] if rows else math.nan
    else:
        value = curve_score([row[tuned.by] for row in rows], judgement.steps, goal)
    return value if math.isfinite(value) else None
