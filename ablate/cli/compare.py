"""`ablate compare`: rule on revisions of the code against the first, with no study file."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path

from ablate.analysis.study import Analysis
from ablate.cli.answers import (
    Comparison,
    answering,
    builder_for,
    choose_seeding,
    keep_out_of_git,
)
from ablate.cli.scaffold.draft import escaped
from ablate.cli.sweep import describe_failures, report_on, train_rounds
from ablate.code.build import Builder
from ablate.code.git import WORKING_TREE
from ablate.code.patches import SUFFIXES
from ablate.console import say
from ablate.errors import InputError, RunsFailed, naming
from ablate.study.collect import collect
from ablate.study.reuse import repeats
from ablate.study.revisions.outline import Draft, Outline, Settings, runs_of
from ablate.study.revisions.proposals import Call, first_seed, gains_of, noise_of
from ablate.study.revisions.screened import History, ScreenedRounds, lost_runs
from ablate.study.rounds import Rounds
from ablate.study.seeds import AutoSeeds
from ablate.study.sweep import Sweep

NOT_MET = 3  # the exit code


@dataclass(frozen=True)
class Answer:
    """What `ablate compare` found. Its fields are those of the JSON output."""

    base: str
    comparisons: list[Comparison]
    require: str | None
    met: bool | None  # None if nothing is required
    seeding: str
    report: Path | None = None
    study: Path | None = None


def compare(*arguments: str) -> Answer:
    """Rule on each revision of the code against the first, as `ablate compare` does.

    Args:
        *arguments: The command's arguments: two or more revisions, and settings such as
            `script=python train.py`, `metric=val_loss` and `require=helps`.

    Returns:
        The `comparisons`, whether the requirement is `met`, and the folder of the `report`.

    Raises:
        RunsFailed: If a run of the base failed or, with nothing required, any run.

    Example:
        >>> import ablate, os, pathlib
        >>> script = pathlib.Path("train.py")
        >>> _ = script.write_text("import random; print('loss:', 9 + random.random() ** 2)")
        >>> _ = os.system("git init -q && git add . && git -c user.name=Me -c user.email=me@host"
        ...               " commit -qm Start")
        >>> _ = script.write_text("import random; print('loss:', 1 + random.random())")
        >>> answer = ablate.compare("HEAD", ".", "script=python train.py", "metric=loss")
        No seed option was found for 'python train.py', so reseed=true moves the seeds...
        >>> [(each.variant, each.verdict) for each in answer.comparisons]
        [('working tree', 'helps')]
    """
    with answering(arguments) as give:
        answer, failure = _Comparing(Outline(arguments, ["format", "require", "dry_run"])).answer()
        give(answer)
        _print(answer)
        if failure:
            raise RunsFailed(failure)
    return answer


def main(*arguments: str) -> int:
    return NOT_MET if compare(*arguments).met is False else 0


class _Comparing:
    """One call: the code of each side, and the study that rules on those that differ."""

    def __init__(self, outline: Outline) -> None:
        if len(outline.revisions) < 2:
            raise InputError("Name a base and what to compare with it, as in: main my-idea.")
        if outline.options.require:
            outline.require_verdicts("require=")
        self._outline, self._options = outline, outline.options
        builder = builder_for(outline, "`ablate compare`")
        self._sides = _sides(outline.revisions, builder)
        self._refused: dict[str, str] = {}  # why a side's code could not be tried
        self._base, *self._others = self._sides
        versions = {}
        for name, side in self._sides.items():
            with naming(name):
                patches = {"patch": side["changes.patch"]} if "changes.patch" in side else {}
                versions[name] = builder.build(side["commit"], patches)
        owners: dict[str, str] = {}
        # Sides with equal code are one variant, under the first of their names.
        self._variant = {name: owners.setdefault(c.tree, name) for name, c in versions.items()}
        self._seeding = choose_seeding(outline, builder, versions.values())
        self._codes = {name: outline.digest(tree) for tree, name in owners.items()}
        base = versions[self._base].tree
        self._reworded = {
            n for tree, n in owners.items() if tree != base and builder.is_reworded(base, tree)
        }
        # The proposal's untracked modules are in the base's tree too, and must not rename it.
        commit = builder.repository.resolve(self._sides[self._base]["commit"])
        self._codes[self._base] = outline.digest(builder.repository.line("rev-parse", f"{commit}:"))

    def answer(self) -> tuple[Answer, str]:
        """Train what is missing. Return the answer, and any failure that the command ends in."""
        try:
            return self._ruled()
        except InputError as error:
            _, *proposals = self._codes
            named = [n for n in proposals if str(error).startswith((f"{n}:", f"{n} on "))]
            if not (named and self._options.require):
                raise
            self._refused[named[0]] = str(error).removeprefix(f"{named[0]}: ")
        # Code that is refused, as for a syntax error, is a failed proposal if the base does run.
        self._try_base(self._outline.file.every_seed[0])
        del self._codes[named[0]]
        return self.answer()

    def _try_base(self, seed: int) -> None:
        draft = self._draft([self._base], [seed])
        sweep = self._train(Rounds(draft.request, draft.study), draft)
        if sweep and sweep.failures:
            raise RunsFailed(describe_failures(sweep.failures))

    def _idle(self, rounds: Rounds) -> list[str]:
        """Return the sides that would only repeat the base, going by its finished runs.

        If a side changes only docs or comments, the base gets its first run now, to tell that.
        """
        specs = rounds.trials or rounds.runs
        base, *others = self._codes

        def found() -> list[str]:
            return [name for name in others if repeats(runs_of(name, specs), runs_of(base, specs))]

        idle = found()
        if self._reworded.intersection(others).difference(idle) and not self._options.dry_run:
            self._try_base(rounds.grid.plan.seeds[0])
            return found()
        return idle

    def _ruled(self) -> tuple[Answer, str]:
        outline, options, seeds = self._outline, self._options, self._outline.file.seeds
        screened = seeds if options.require == "helps" and isinstance(seeds, AutoSeeds) else None
        history = History(options.results, [[*self._codes.values()], bool(screened)])
        first = _first_seed(screened, history, self._codes[self._base]) if screened else None
        is_alone = len(self._codes) == 1
        draft = self._draft(self._codes, [0] if is_alone else first and outline.seeds_from(first))
        rounds = Rounds(draft.request, draft.study)
        plan = rounds.grid.plan
        if options.require == "no_worse" and not all(map(plan.margin, plan.tasks)):
            raise InputError("require=no_worse needs the loss that you accept: add within=.")
        answer = Answer(self._base, [], options.require, None, self._seeding)
        if is_alone:
            return self._completed(answer, [*plan.tasks], []), ""
        if idle := self._idle(rounds):
            self._variant |= {n: self._base for n, each in self._variant.items() if each in idle}
            self._codes = {name: code for name, code in self._codes.items() if name not in idle}
            return self._ruled()
        if screened and not options.dry_run:
            noise = {task: noise_of(history.earlier, outline.digest(task)) for task in plan.tasks}
            rounds = ScreenedRounds(draft, noise)

        if not (sweep := self._train(rounds, draft)):
            return answer, ""
        draft.save()
        report = report_on(rounds, sweep, options)
        answer = replace(answer, report=report, study=draft.path)
        analyses = [Analysis(collect(rounds.grid))]
        if isinstance(rounds, ScreenedRounds) and rounds.screened:
            analyses.insert(0, rounds.screened)
        history.add(self._call(analyses, first))

        lost = lost_runs(*analyses)
        dropped = rounds.dropped if isinstance(rounds, ScreenedRounds) else []
        answer = self._completed(answer, [*plan.tasks], _comparisons(analyses, lost, dropped))
        if sweep.failures and (lost.get(self._base) or not options.require):
            return replace(answer, met=answer.met and False), describe_failures(sweep.failures)
        return answer, ""

    def _draft(self, names: Iterable[str], seeds: object) -> Draft:
        sides = {n: {key: escaped(value) for key, value in self._sides[n].items()} for n in names}
        return self._outline.study("-".join(["compare", *self._sides]), sides, seeds)

    def _train(self, rounds: Rounds, draft: Draft) -> Sweep | None:
        if not self._options.dry_run:
            keep_out_of_git(self._outline)
        return train_rounds(rounds, draft.request.options)

    def _call(self, analyses: list[Analysis], first: int | None) -> Call:
        base, *others = self._codes
        scores = [each for analysis in analyses for each in analysis.scores.values()]
        gains = {
            self._outline.digest(task): [gains_of(scores, task, name, base) for name in others]
            for task in analyses[0].plan.tasks
        }
        return Call(base=self._codes[base], first_seed=first, gains=gains)

    def _completed(self, answer: Answer, tasks: list[str], ruled: list[Comparison]) -> Answer:
        """Return `answer` with a comparison for each side that was named, and with `met`."""
        comparisons: list[Comparison] = []
        for name in self._others:
            variant = self._variant[name]
            text = f"{name} runs the same code as {variant}."
            if variant == self._base:
                comparisons += (Comparison.of_same_code(name, task, text) for task in tasks)
            if error := self._refused.get(variant):
                failed: Settings = {"status": "crashed", "error": error, "text": error}
                comparisons += (Comparison(name, t, "not estimable", None, **failed) for t in tasks)
            for each in (each for each in ruled if each.variant == variant):
                comparisons.append(
                    each if name == variant else replace(each, variant=name, text=text)
                )
        shown = {
            "helps": all(c.verdict == "helps" and c.status == "tested" for c in comparisons),
            "no_worse": all(each.no_worse for each in comparisons),
        }
        is_whole = len(comparisons) == len(self._others) * len(tasks)
        met = is_whole and shown[answer.require] if answer.require else None
        return replace(answer, comparisons=comparisons, met=met)


def _sides(revisions: list[str], builder: Builder) -> dict[str, Settings]:
    """Return the `commit` of each side by its name. A patch file is a change to the first."""
    sides: dict[str, Settings] = {}
    for revision in revisions:
        path = Path(revision).expanduser()
        if (
            sides
            and (path.suffix in SUFFIXES or path.is_file())
            and not builder.repository.find(revision)
        ):
            side = {
                "commit": next(iter(sides.values()))["commit"],
                "changes.patch": str(path.absolute()),
            }
        elif revision == WORKING_TREE:
            side, revision = {"commit": revision}, "working tree"
        else:
            side = {"commit": builder.repository.resolve(revision)}
        if revision in sides:
            raise InputError(f"{revision} is named twice. Remove one.")
        sides[revision] = side
    return sides


def _first_seed(seeds: AutoSeeds, history: History, base: str) -> int:
    if seeds.screen:
        raise InputError("require=helps screens by a rule of its own. Remove seeds=screen.")
    if seeds.hours:
        raise InputError("require=helps drops poor ideas early. Use seeds.max, not seeds.hours.")
    return seeds.first if "first" in seeds.model_fields_set else first_seed(history.every, base)


def _comparisons(
    analyses: list[Analysis], lost: dict[str, str], dropped: list[str]
) -> list[Comparison]:
    """Describe each variant's effect, from the last of `analyses` that has a run of it."""
    found = {}
    for analysis in analyses:
        for effect in analysis.effects:
            name, task = effect.contrast.subject, effect.task
            if analysis.plan.seed_count(name, task):
                found[name, task] = Comparison.of(analysis, effect, name, error=lost.get(name))
    return [
        replace(each, status="dropped") if each.status == "tested" and name in dropped else each
        for (name, _), each in found.items()
    ]


def _print(answer: Answer) -> None:
    for each in answer.comparisons:
        notes = {
            "crashed": f"{each.variant} failed: {each.error}",
            "diverged": f"{each.text} A run of it diverged.",
            "dropped": f"{each.text} It was dropped, as unlikely to be shown to help.",
        }
        say(notes.get(each.status, each.text), "bold")
    if answer.met is not None:
        say(f"require={answer.require} is {'met' if answer.met else 'not met'}.", "bold")
