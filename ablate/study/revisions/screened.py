"""A study's rounds under the rule for proposals, and the history of calls that the rule reads."""

import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from ablate.analysis.scores import Scores
from ablate.analysis.study import Analysis
from ablate.config.adaptive import Looks
from ablate.console import count
from ablate.runs.files import Damaged, digest, read_stored, write_atomically
from ablate.study.collect import collect
from ablate.study.grid import Grid, Planner, members
from ablate.study.revisions.outline import Draft
from ablate.study.revisions.proposals import Call, Screening, screening_seed
from ablate.study.rounds import Look, Round, Rounds
from ablate.training.status import status

HISTORY = "compare.history"


class History:
    """The calls of `ablate compare` that came before this one, in one results folder.

    A call that is repeated keeps its place, so that it sees the same calls and answers alike.
    """

    def __init__(self, results_dir: Path, call: object) -> None:
        self._path = results_dir / HISTORY / f"{digest(call)}.json"
        calls = {}
        for path in self._path.parent.glob("*.json"):
            with suppress(Damaged):
                calls[path] = read_stored(path, Call)
        self._written = calls[self._path].written if self._path in calls else time.time()
        self.every = sorted(calls.values(), key=lambda each: each.written)
        self.earlier = [each for each in self.every if each.written < self._written]

    def add(self, call: Call) -> None:
        call = call.model_copy(update={"written": self._written})
        write_atomically(self._path, call.model_dump_json())


def lost_runs(*analyses: Analysis) -> dict[str, str]:
    """Return the variants that lost a run, with its error, or with "" if none crashed."""
    lost: dict[str, str] = {}
    for analysis in analyses:
        for scores in analysis.scores.values():
            if scores.lost is not None:
                lost = {scores.variants[place]: "" for place in scores.lost.nonzero()[1]} | lost
        failed = analysis.results.runs.query("error != ''")
        lost |= dict(zip(failed["variant"], failed["error"], strict=True))
    return lost


class ScreenedRounds(Rounds):
    """Gives each variant a screening run and then its looks, for as long as it may yet help."""

    def __init__(self, draft: Draft, noise: Mapping[str, float]) -> None:
        super().__init__(draft.request, draft.study)
        self._draft, self.noise = draft, noise  # by task
        self.dropped: list[str] = []
        self.screened: Analysis | None = None  # of the screening seed, once the grid is past it

    def _looks(self, whole: Grid, looks: Looks) -> Iterator[Round | Look]:
        name, base = whole.plan.study, whole.plan.reference
        proposals = [each.name for each in whole.plan.variants if each.name != base]
        screening = Screening(base, proposals, looks, self.noise)

        def is_trained(proposal: str, seeds: int) -> bool:
            runs = _cut(whole, {proposal: seeds}).runs
            return all(status(spec).is_done for spec in runs)

        study = self._draft.study
        file = study.file.model_copy(update={"seeds": [screening_seed(whole.plan.seeds[0])]})
        planner = Planner(self._draft.request, study._replace(file=file))
        self.grid = first = planner.grid(whole.plan.tuning)
        unknown = {each for each in proposals if not is_trained(each, looks.at[0])}
        wanted = [spec for spec in first.runs if unknown and spec.variant in {base, *unknown}]
        yield Round(name, f"{name}, screening", wanted, members(wanted))

        screened = analysis = Analysis(collect(first))
        given: set[tuple[str, str, int]] = set()
        while True:
            for variant, error in lost_runs(analysis).items():
                for proposal in proposals if variant == base and error else [variant]:
                    screening.drop(proposal)
            scores: list[Scores] = [*screened.scores.values()]
            scores += analysis.scores.values() if given else []
            if not screening.extend(scores, analysis.effects if given else [], is_trained):
                break
            self.grid = _cut(whole, screening.seeds)
            new = [spec for spec in self.grid.runs if spec.key not in given]
            given.update(spec.key for spec in new)
            title = f"{name}, up to {count(len(self.grid.plan.seeds), 'seed')}"
            yield Round(name, title, new, members([*wanted, *self.grid.runs]))
            analysis = Analysis(collect(self.grid))
        self.dropped = screening.dropped
        self.screened = screened if given else None
        if self.dropped:
            self.grid = _ended_early(self.grid, screening)


def _cut(whole: Grid, seeds: Mapping[str, int]) -> Grid:
    """Return the grid in which these variants have so many seeds, and the base the most."""
    plan, most = whole.plan, max(seeds.values())
    assert plan.looks
    counts = {each.name: seeds.get(each.name, 0) for each in plan.variants} | {plan.reference: most}
    looks = plan.looks.model_copy(update={"allotted": dict.fromkeys(plan.tasks, counts)})
    plan = plan.model_copy(update={"seeds": plan.seeds[:most], "looks": looks})
    planned = set(plan.run_keys())
    return replace(whole, plan=plan, runs=[spec for spec in whole.runs if spec.key in planned])


def _ended_early(grid: Grid, screening: Screening) -> Grid:
    """Return a grid whose report names the dropped proposals, and promises them no more seeds."""
    looks, most = grid.plan.looks, len(grid.plan.seeds)
    if looks:
        furthest = [name for name, seeds in screening.seeds.items() if seeds == most]
        at = [seeds for seeds in looks.at if seeds < most] + [most]
        looks = looks.model_copy(update={"at": at, "compare": {"": furthest}})
    remark = f"Dropped early, as unlikely to be shown to help: {', '.join(screening.dropped)}."
    changes = {"looks": looks, "remarks": [*grid.plan.remarks, remark]}
    return replace(grid, plan=grid.plan.model_copy(update=changes))
