"""A range of commits, and what becomes of the code at its end when some are taken out."""

from collections.abc import Callable, Iterable
from textwrap import shorten

from ablate.code.build import Builder, is_prose
from ablate.code.changes import Conflict
from ablate.config.options import Options
from ablate.console import count, say
from ablate.errors import InputError, RunsFailed
from ablate.runs.spec import RunSpec
from ablate.study.reuse import repeats
from ablate.study.revisions.groups import Group, Groups, grouped
from ablate.study.revisions.outline import Outline, Settings, runs_of
from ablate.study.rounds import Rounds
from ablate.training.status import status

MOST_COMMITS = 200


class Commits:
    """The commits of a range. `train` trains a study's runs, and writes no report."""

    def __init__(
        self,
        span: str,
        outline: Outline,
        builder: Builder,
        train: Callable[[Rounds, Options], object],
    ) -> None:
        self._outline, self._builder, self._train = outline, builder, train
        self._repository = builder.repository
        self.title = f"explain-{span.replace('..', '-')}"
        self.start, self.end = self._repository.ends(span)
        line = self._repository.commits(self.start, self.end)
        if len(line) > MOST_COMMITS:
            found = count(len(line), "commit")
            raise InputError(f"{span} has {found}, and the limit is {MOST_COMMITS}. Take fewer.")
        self.commits = [commit for commit in line if not self._catches_up(commit.id)]
        if not self.commits:
            raise InputError(f"{span} holds no commit. Put the older end first.")
        self._untied: list[str] = []
        self._errors: dict[str, str] = {}  # of the first run of each tree that has been tried
        self._at_end: list[RunSpec] = []  # the first runs, or trials, of the range's end

    def groups(self) -> Groups:
        """Group the commits that conflict, or whose code fails, when they are taken out alone."""
        self._try([Group()])
        if error := self._errors[self.tree(Group())]:
            raise RunsFailed(f"The code at the end of the range failed: {error}")
        singles = [Group([place]) for place in range(len(self.commits))]
        self._untie(file for each in singles for file in self._conflicts(each))
        by_text = grouped(singles, lambda group: not self._conflicts(group))
        self._try(by_text.free)  # all at once, and so in parallel
        by_runs = grouped(by_text.free, self.can_go)
        return Groups(by_runs.free, [*by_text.needed, *by_runs.needed])

    def name(self, group: Group) -> str:
        """Return a group's name, such as `1a2b3c4 Add a warm-up + 5d6e7f8 Shorten it`."""
        commits = [self.commits[place] for place in sorted(group)]
        names = [f"{c.id[:7]} {shorten(c.subject, 40, placeholder='...')}".strip() for c in commits]
        return " + ".join(names if len(names) <= 3 else [*names[:2], f"{len(names) - 2} more"])

    def without(self, group: Group) -> Settings:
        """Return the settings that give the range's end without a group of its commits."""
        reverts = {f"changes.{key}": change for key, change in self._reverts(group).items()}
        return {"commit": self.end} | reverts

    def tree(self, group: Group) -> str:
        return self._builder.build(self.end, self._reverts(group)).tree

    def can_go(self, group: Group) -> bool:
        """Whether a group can be taken out without a conflict, and leaves code that runs."""
        if self._conflicts(group):
            return False
        self._try([group])
        return not self._errors.get(self.tree(group))

    def is_idle(self, group: Group) -> bool:
        """Whether a group changes nothing that a run depends on."""
        return self.tree(group) == self.tree(Group()) or self._repeats(self.without(group))

    def patch(self, dropped: Group) -> bytes:
        """Return the patch from the range's start to its end without `dropped`. It may be empty."""
        repository, start = self._repository, self._builder.build(self.start).tree
        entries = repository.entries(start)
        tree = repository.edited(self.tree(dropped), {f: entries.get(f) for f in self._untied})
        return repository.diff(start, tree)

    def _reverts(self, group: Group) -> Settings:
        reverts = {}
        for commit in (self.commits[place].id for place in sorted(group, reverse=True)):
            revert: Settings = {"revert": f"{commit}^!"}
            if self._untied:
                changed = self._repository.changed(f"{commit}^", commit)
                revert["paths"] = [path for path in changed if path not in self._untied]
            if revert.get("paths") != []:
                reverts[f"without_{commit[:10]}"] = revert
        return reverts

    def _catches_up(self, commit: str) -> bool:
        """Whether a commit is a merge of what the range's start has already."""
        merged = self._repository.find(f"{commit}^2")
        return bool(merged) and not self._repository.commits(self.start, merged)

    def _conflicts(self, group: Group) -> list[str]:
        try:
            self.tree(group)
        except Conflict as conflict:
            return list(conflict.files)
        return []

    def _untie(self, conflicting: Iterable[str]) -> None:
        """Leave alone the conflicting documents that no run reads, whichever commit is taken out.

        Otherwise a changelog, to which each commit adds a line, would make them all one group.
        """
        repository = self._repository
        last = repository.entries(self.end)
        for file in sorted(last.keys() & set(filter(is_prose, conflicting))):
            lacking = repository.commit(repository.edited(self.end, {file: None}), self.end)
            self._untied += [file] * self._repeats({"commit": lacking})

    def _repeats(self, settings: Settings) -> bool:
        """Whether this code's first runs would only repeat those of the range's end."""
        rounds = self._rounds({"it": settings})
        return repeats(rounds.trials or rounds.runs, self._at_end)

    def _rounds(self, sides: dict[str, Settings]) -> Rounds:
        draft = self._outline.study(self.title, sides, self._outline.file.every_seed[:1])
        self._options = draft.request.options
        return Rounds(draft.request, draft.study)

    def _try(self, groups: Iterable[Group]) -> None:
        """Train the first seed without each group, unless that is known or would tell nothing."""
        new = {self.tree(g): g for g in groups if self.tree(g) not in self._errors}
        new = {tree: group for tree, group in new.items() if not (group and self.is_idle(group))}
        if not new:
            return
        names = {tree: self.side_name(group) for tree, group in new.items()}
        rounds = self._rounds({names[tree]: self.without(group) for tree, group in new.items()})
        self._train(rounds, self._options)
        for tree, name in names.items():
            trials, runs = (runs_of(name, each) for each in (rounds.trials, rounds.runs))
            if not new[tree]:
                self._at_end = trials or runs
            failed = (run for run in map(status, [*trials, *runs]) if not run.is_done)
            self._errors[tree] = next((run.reason or run.state for run in failed), "")
            if self._errors[tree] and new[tree]:
                say(f"The code does not run {name}.")

    def side_name(self, group: Group) -> str:
        return f"without {self.name(group)}" if group else "all commits"
