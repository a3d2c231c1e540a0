"""`ablate explain`: which commits of a range earned its gain, and a smaller patch that keeps it."""

from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from ablate.analysis.study import Analysis
from ablate.cli.answers import Comparison, answering, builder_for, choose_seeding, keep_out_of_git
from ablate.cli.scaffold.draft import escaped, one_line
from ablate.cli.sweep import describe_failures, report_on, train_rounds
from ablate.config.options import Options
from ablate.console import count, say
from ablate.errors import InputError, RunsFailed
from ablate.runs.owned import own_files
from ablate.study.collect import collect
from ablate.study.revisions.commits import Commits
from ablate.study.revisions.groups import Group, together
from ablate.study.revisions.outline import Draft, Outline, Settings, write_if_changed
from ablate.study.revisions.screened import lost_runs
from ablate.study.rounds import Rounds
from ablate.study.sweep import Sweep

PATCH = "smaller.patch"
_SMALLER, _START, _END = "the smaller patch", "the start", "all commits"
_HARMLESS = "all that do not hurt"


@dataclass(frozen=True)
class Part(Comparison):
    """The verdict on a commit or a group: the range's end with it, against that without it."""

    commits: tuple[str, ...] = ()  # oldest first
    kept: bool = True


@dataclass(frozen=True)
class Explanation:
    """What `ablate explain` found. Its fields are those of the JSON output."""

    comparisons: list[Part]
    checks: list[Comparison]  # of the patch against the start and against larger code
    patch: Path | None  # None if the kept commits change nothing
    seeding: str
    report: Path | None


def explain(*arguments: str) -> Explanation:
    """Find the commits of a range that earned its gain, as `ablate explain` does.

    Args:
        *arguments: The command's arguments: a range such as `v1.0..HEAD`, and settings such as
            `script=python train.py` and `metric=val_loss`.

    Returns:
        The `comparisons`, one for each commit or group, and the path of the smaller `patch`.

    Raises:
        RunsFailed: If the code at the range's end fails.

    Example:
        >>> import ablate, os, pathlib
        >>> def commit(subject, file, text):
        ...     pathlib.Path(file).write_text(text)
        ...     os.system(f"git init -q && git add {file} && git -c user.name=Me"
        ...               f" -c user.email=me@host commit -qm {subject}")
        >>> commit("Start", "train.py", "import random; print('loss:', 9 + random.random() ** 2)")
        >>> commit("Improve", "train.py", "import random; print('loss:', 1 + random.random())")
        >>> commit("Describe", "README.md", "A model.")
        >>> found = ablate.explain("HEAD~2..HEAD", "script=python train.py", "metric=loss")
        No seed option was found...
        >>> [(each.variant[8:], each.kept) for each in found.comparisons], found.patch.name
        ([('Improve', True), ('Describe', False)], 'smaller.patch')
    """
    with answering(arguments) as give:
        explanation = _Explaining(Outline(arguments, ["format"])).explanation()
        give(explanation)
        _print(explanation)
    return explanation


main = explain


class _Explaining:
    """One call: a study that takes each group of commits out, and those that check the rest."""

    def __init__(self, outline: Outline) -> None:
        if len(outline.revisions) != 1:
            raise InputError("Name one range of commits, as in: v1.0..HEAD.")
        outline.require_verdicts("`ablate explain`")
        self._outline, builder = outline, builder_for(outline, "`ablate explain`")
        self._range = Commits(outline.revisions[0], outline, builder, self._train)
        ends = [builder.build(commit) for commit in (self._range.end, self._range.start)]
        self._seeding = choose_seeding(outline, builder, ends)

    def explanation(self) -> Explanation:
        span = self._range
        free, needed = span.groups()
        idle = list(filter(span.is_idle, free))
        tested = {span.tree(group): group for group in free if group not in idle}
        sides = {span.side_name(g): span.without(g) for g in [Group(), *tested.values()]}
        draft = self._outline.study(span.title, sides)
        rounds = Rounds(draft.request, draft.study)
        sweep = self._train(rounds, draft.request.options) if tested else None

        found, tasks = dict[Group, list[Comparison]](), rounds.grid.plan.tasks
        for group in [*idle, *needed]:
            found[group] = [_untested(span.name(group), task, group in idle) for task in tasks]
        if sweep:
            analysis = Analysis(collect(rounds.grid))
            if (lost := lost_runs(analysis)).get(rounds.grid.plan.reference):
                raise RunsFailed(describe_failures(sweep.failures))
            for group in (group for group in free if group not in idle):
                side = span.side_name(tested[span.tree(group)])
                found[group] = [
                    Comparison.of(analysis, e.reversed(), span.name(group), error=lost.get(side))
                    for e in analysis.effects
                    if e.contrast.subject == side
                ]

        dropped, checks, patch = self._shrink(found, together(idle), draft.folder)
        report = self._report(draft, rounds, sweep) if sweep else None
        parts = [
            Part(**asdict(each), commits=self._ids(group), kept=not group <= dropped)
            for group in sorted(found, key=min)
            for each in found[group]
        ]
        return Explanation(parts, checks, patch, self._seeding, report)

    def _shrink(
        self, found: dict[Group, list[Comparison]], idle: Group, folder: Path
    ) -> tuple[Group, list[Comparison], Path | None]:
        """Drop as many commits as fresh seeds allow. Return them, the checks and the patch.

        Commits that each seem to do nothing may do something together. If so, only those that hurt
        are dropped, and if that fails too, only the `idle` ones, which change nothing that runs.
        """

        def ruled(is_poor: Callable[[set[str]], bool]) -> Group:
            tested = (g for g, each in found.items() if all(c.status == "tested" for c in each))
            return idle | together(g for g in tested if is_poor({c.verdict for c in found[g]}))

        unhelpful = ruled(lambda verdicts: "helps" not in verdicts)
        harmful = ruled(lambda verdicts: "hurts" in verdicts and "helps" not in verdicts)
        # A commit that hurts would hide, in the range's end, what the patch has lost.
        attempts = {unhelpful: "", harmful: _HARMLESS} | {idle: _END}
        for number, dropped in enumerate(attempts, start=1):
            if not self._range.can_go(dropped):
                continue
            patch = self._write_patch(dropped, folder / PATCH)
            larger = {attempts[g]: g for g in attempts if g < dropped and self._range.can_go(g)}
            checks = self._check(number, patch, larger)
            if not any(each.variant in larger and _beats_the_patch(each) for each in checks):
                return dropped, checks, patch
            say("The commits that were dropped matter together, so more of them are kept.")
        return Group(), [], self._write_patch(Group(), folder / PATCH)

    def _write_patch(self, dropped: Group, path: Path) -> Path | None:
        span = self._range
        if not (diff := span.patch(dropped)):
            if PATCH in own_files(path.parent):
                path.unlink(missing_ok=True)
            return None
        kept = (c for place, c in enumerate(span.commits) if place not in dropped)
        lines = [f"Apply this to {span.start} with `git apply`. It holds these commits:"]
        lines += (f"  * {commit.id[:7]} {one_line(commit.subject)}" for commit in kept)
        write_if_changed(path, "\n".join([*lines, "", ""]).encode() + diff)
        return path

    def _check(self, number: int, patch: Path | None, larger: dict[str, Group]) -> list[Comparison]:
        """Compare the patch file itself with the start and with `larger` code, on fresh seeds."""
        span, seeds = self._range, self._outline.file.every_seed
        sides: dict[str, Settings] = {_SMALLER: {"commit": span.start}}
        if patch:
            sides[_SMALLER]["changes.smaller"] = escaped(str(patch))
            sides[_START] = {"commit": span.start}
        for name, dropped in larger.items():
            sides[name] = span.without(Group() if name == _END else dropped)
        if len(sides) == 1:
            return []
        fresh = self._outline.seeds_from(number * (max(seeds) + 1))
        draft = self._outline.study(f"{span.title}-check", sides, fresh)
        rounds = Rounds(draft.request, draft.study)
        self._report(draft, rounds, self._train(rounds, draft.request.options))
        analysis = Analysis(collect(rounds.grid))
        lost, checks = lost_runs(analysis), []
        for effect in analysis.effects:
            name = effect.contrast.subject
            words = f"Against {name}, {_SMALLER}" if patch else "Dropping every commit"
            check = Comparison.of(analysis, effect.reversed(), words, error=lost.get(_SMALLER))
            checks.append(replace(check, variant=name))
        return checks

    def _train(self, rounds: Rounds, options: Options) -> Sweep:
        keep_out_of_git(self._outline)
        sweep = train_rounds(rounds, options)
        assert sweep  # It is no preview, and the launcher waits.
        return sweep

    def _report(self, draft: Draft, rounds: Rounds, sweep: Sweep) -> Path | None:
        draft.save()
        return report_on(rounds, sweep, draft.request.options)

    def _ids(self, group: Group) -> tuple[str, ...]:
        return tuple(self._range.commits[place].id for place in sorted(group))


def _untested(name: str, task: str, is_idle: bool) -> Comparison:
    if is_idle:
        return Comparison.of_same_code(name, task, f"{name} changes nothing that runs.")
    text = f"{name} cannot be taken out."
    return Comparison(name, task, "not estimable", None, status="needed", text=text)


def _beats_the_patch(check: Comparison) -> bool:
    return check.status != "tested" or (check.verdict == "hurts" and not check.no_worse)


def _print(explanation: Explanation) -> None:
    say("")
    for part in explanation.comparisons:
        lost = f" Without it, a run {part.status}." * (part.status in ("crashed", "diverged"))
        say(f"{'keep' if part.kept else 'drop'}  {part.text}{lost}")
    if explanation.checks:
        say("\nOn fresh seeds:")
    for check in explanation.checks:
        say(f"  {check.text}", "bold")
    commits = {commit: part.kept for part in explanation.comparisons for commit in part.commits}
    share = f"{sum(commits.values()):,} of {count(len(commits), 'commit')}"
    say(f"Patch, with {share}: {explanation.patch}" if explanation.patch else "There is no patch.")
