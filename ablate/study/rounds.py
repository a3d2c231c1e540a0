"""A study's rounds: its trials, then its runs, with more seeds after each look at them.

Each round follows from the run folders of those before it. So a sweep trains each round in turn,
and every other command finds the study's runs by going the same way and training nothing.
"""

# pandas takes a second to import, and a study with fixed seeds plans without it.
import json
import math
import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from ablate.config.adaptive import Looks, TunedTask, Tuning
from ablate.config.goal import score_of_curve, why_unscored
from ablate.config.secrets import hide, hide_override
from ablate.console import warn
from ablate.errors import InputError
from ablate.runs.manifest import ADHOC, Member, Origin
from ablate.runs.spec import RunSpec
from ablate.study.adhoc import adhoc_of
from ablate.study.chains import every_stage
from ablate.study.file import TRIALS_SUFFIX, LoadedStudy
from ablate.study.grid import Grid, Planner, members, selector
from ablate.study.request import Request
from ablate.study.setup import stray_labels
from ablate.training.runners import SETTINGS, runner_for
from ablate.training.status import status

if TYPE_CHECKING:
    from ablate.analysis.answers import ClaimResult
    from ablate.analysis.effects import Effect
    from ablate.analysis.study import Analysis

_CHANGES = ("study", *SETTINGS)  # the overrides that decide which runs a study has
Trials = Mapping[tuple[str, str], list[list[RunSpec]]]  # by variant and task, then trial and seed


class Round(NamedTuple):
    """A batch of runs, such as the tuning trials, that must finish before the next is planned."""

    study: str  # the name of its manifest and its MLflow experiment
    title: str
    runs: list[RunSpec]  # those that are new at this round, and that `only` keeps
    members: list[Member]  # all that the manifest holds by now

    @property
    def is_tuning(self) -> bool:
        return self.study.endswith(TRIALS_SUFFIX)


class Tuned(NamedTuple):
    """The event that tuning has ended, with the trials' outcomes."""

    tuning: Tuning


class Look(NamedTuple):
    """An interim analysis under `seeds: auto`, with the comparisons that it has settled."""

    settled: list["Effect | ClaimResult"]
    still_open: int
    analysis: "Analysis"


class Rounds:
    """Iterates over a study's rounds, and over what each has decided."""

    def __init__(self, request: Request, built: LoadedStudy | None = None) -> None:
        self._planner = Planner(request, built)
        self._request = request
        self._tuning = self._planner.tuning()
        self._trials = self._planner.trials(self._tuning) if self._tuning else {}
        self._whole = self._planner.grid(self._tuning)
        self.grid = self._whole  # as far as the rounds have come
        self._is_wanted = selector(self.grid.plan, request.options.only)
        self._names_seeds = request.options.only.seeds is not None
        self.most_runs = sum(self._is_wanted(*key) for key in self.grid.plan.run_keys())
        if not request.study_overrides:  # They may take away what a label is for.
            for remark in stray_labels(self.grid.plan):
                warn(remark)
        if looks := self.grid.plan.looks:
            from ablate.study.allocation import SeedAllocator

            SeedAllocator(self.grid.plan, looks)  # A mistake in `compare` shows before any trial.

    @property
    def trials(self) -> list[RunSpec]:
        """The tuning runs that pass the `only.*` filters, sorted by seed."""
        wanted = {pair: each for pair, each in self._trials.items() if self._is_wanted(*pair, None)}
        return sorted(_runs_of(wanted), key=lambda spec: spec.seed)

    @property
    def runs(self) -> list[RunSpec]:
        """The runs planned so far that pass the `only.*` filters, without the tuning runs."""
        return [spec for spec in self.grid.runs if self._is_wanted(*spec.key)]

    @property
    def origin(self) -> Origin:
        """What lets a later command plan this study again, besides its sweep's command."""
        request, study = self._request, self._planner.study
        folder = os.path.relpath(
            Path.cwd() if study.path else study.code_folder, request.options.results
        )
        origin = Origin(folder=folder, results_dir=request.options.results_dir)
        if study.path:
            return origin
        configs = [spec.config for spec in every_stage([*self.trials, *self._whole.runs])]
        names, secrets = configs[0].secret_names, {v for c in configs for v in c.carried()[1]}
        changes = [a for a in request.arguments if re.split("[.=]", a.lstrip("+~"))[0] in _CHANGES]
        origin.keys = json.dumps(hide(study.keys, names, secrets))
        origin.overrides = [*(hide_override(a, names, secrets) for a in changes), *request.flags()]
        origin.functions = list(study.generated)
        return origin

    @property
    def later(self) -> list[RunSpec]:
        """The runs that later looks may add, as far as they pass the `only.*` filters."""
        if self.grid.runs is self._whole.runs:
            return []
        planned = {spec.key for spec in self.grid.runs}
        return [s for s in self._whole.runs if s.key not in planned and self._is_wanted(*s.key)]

    def __iter__(self) -> Iterator[Round | Tuned | Look]:
        """Yield each batch of runs, then its outcome. The caller trains a batch before going on."""
        name = self.grid.plan.study
        if self._tuning:
            every = members(_runs_of(self._trials))
            yield Round(name + TRIALS_SUFFIX, f"{name}, tuning", self.trials, every)
            tuning = with_outcomes(self._tuning, self._trials)
            self.grid = self._whole = self._planner.grid(tuning)
            yield Tuned(tuning)
        if looks := self.grid.plan.looks:
            yield from self._looks(self._whole, looks)
        else:
            yield Round(name, name, self.runs, self.grid.members())

    def replay(self) -> Grid:
        """Return the study's current grid, worked out from stored results without training."""
        if self._tuning or self.grid.plan.looks:
            for _ in self:
                pass
        return self.grid

    def _looks(self, whole: Grid, looks: Looks) -> Iterator[Round | Look]:
        from ablate.analysis.study import Analysis
        from ablate.study.allocation import SeedAllocator
        from ablate.study.collect import collect

        allotment, name = SeedAllocator(whole.plan, looks), whole.plan.study
        seconds = seconds_spent(self._trials) if looks.hours else 0.0
        given: set[tuple[str, str, int]] = set()
        told: set[object] = set()
        has_grown = True
        while has_grown:
            plan = allotment.apply(whole.plan)
            planned = set(plan.run_keys())
            self.grid = replace(whole, plan=plan, runs=[c for c in whole.runs if c.key in planned])
            new = [spec for spec in self.runs if spec.key not in given]
            seeds = 1 + max(plan.seeds.index(seed) for *_, seed in planned - given)
            title = f"up to {seeds} seeds"
            if looks.is_screen:
                title = f"{seeds - looks.at[0]} fresh seeds" if given else "screening"
            yield Round(name, f"{name}, {title}", new, self.grid.members())
            given = planned

            analysis = Analysis(collect(self.grid))
            findings = allotment.findings(analysis)
            ended = [each for each, finding in findings.items() if finding.verdict.is_settled]
            settled = [findings[each] for each in ended if each not in told]
            told.update(ended)
            has_grown = allotment.extend(analysis, seconds)
            self.grid = replace(self.grid, plan=plan if has_grown else allotment.apply(whole.plan))
            yield Look(settled, len(findings) - len(ended), analysis)
        # Seeds that are asked for by name are trained anyway, and count once a look needs them.
        asked = [spec for spec in whole.runs if self._names_seeds and self._is_wanted(*spec.key)]
        if ahead := [spec for spec in asked if spec.key not in given]:
            every = replace(whole, runs=[*self.grid.runs, *ahead]).members()
            yield Round(name, f"{name}, ahead of its looks", ahead, every)


def current_grid(request: Request) -> Grid:
    """Return the requested study's current runs; for `adhoc`, those of `ablate train`."""
    if request.options.study == ADHOC:
        return adhoc_of(request)
    return Rounds(request).replay()


class _Unfinished(Exception):
    pass


def with_outcomes(tuning: Tuning, trials: Trials) -> Tuning:
    """Return `tuning` with the outcomes of each variant whose trials have all ended."""
    tasks = {
        task: tuned.model_copy(update={"outcomes": {}, "safer": {}})
        for task, tuned in tuning.tasks.items()
    }
    for (variant, task), by_trial in trials.items():
        try:
            outcomes = [[_outcome(spec, tasks[task]) for spec in runs] for runs in by_trial]
        except _Unfinished:
            continue
        tasks[task].outcomes[variant] = outcomes
        safest = tuning.model_copy(update={"tasks": tasks}).safest(variant, task)
        # An earlier release went by the mean alone, and has trained the runs of that choice.
        is_new = all((r := runs[0].folder.read().result) and r.started_at for runs in by_trial)
        if is_new and safest != tasks[task].choice(variant):
            tasks[task].safer[variant] = safest
    stale = sum(status(spec, spec.folder.read()).is_stale for spec in _runs_of(trials))
    return tuning.model_copy(update={"tasks": tasks, "stale_runs": stale})


def _runs_of(trials: Trials) -> list[RunSpec]:
    return [spec for by_trial in trials.values() for runs in by_trial for spec in runs]


def seconds_spent(trials: Trials) -> float:
    results = (spec.folder.read().result for spec in every_stage(_runs_of(trials)))
    return sum(result.seconds for result in results if result)


def _outcome(spec: RunSpec, tuned: TunedTask) -> float | None:
    """Return a tuning run's score on the metric `tuned.by`, or None if it diverged."""
    run = spec.folder.read()
    judgement = runner_for(spec).judge(run)
    if judgement.outcome == "missing":
        raise _Unfinished
    if judgement.outcome == "diverged":
        return None
    rows = [row for row in run.until(judgement.steps) if tuned.by in row or spec.goal.x in row]
    changes = {"metric": tuned.by, "direction": tuned.direction, "score": tuned.reading}
    goal = spec.goal.model_copy(update=changes | {"threshold": None})
    if goal.is_by_cost and (fault := why_unscored(rows, "unsolved", goal)):
        raise InputError(f"{spec.label}: {fault}")
    value = score_of_curve(rows, judgement.steps, goal)
    return value if math.isfinite(value) else None
