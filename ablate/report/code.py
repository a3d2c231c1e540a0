"""The report's section on code: each switch's commits and its diff."""

from collections.abc import Iterator

from ablate.config.code import CodeChange
from ablate.config.plan import SWITCH_LEVELS, Plan
from ablate.console import count
from ablate.report.document import Block, Code, Heading
from ablate.report.wording import names


def code_blocks(plan: Plan, stale_runs: int) -> Iterator[Block]:
    if plan.code and stale_runs:
        yield (
            f"These diffs show the code as it is now, which may not be that of the "
            f"{count(stale_runs, 'stale run')}. Each run's card has the command that checks out "
            "its own."
        )
    for change in plan.code:
        title, against = _names(plan, change)
        yield Heading(title)
        if not change.files:
            yield f"Its code is that of {against}."
            continue
        for verb, commits in (("adds", change.commits), ("lacks", change.commits_removed)):
            if commits:
                yield f"It {verb} {'these commits' if commits[1:] else 'this commit'}:"
                yield Code("\n".join(commits))
        yield f"It differs from {against} in {count(change.files, 'file')}:"
        yield Code(change.diff, is_diff=True)
        if change.more_lines:
            rest = count(change.more_lines, "more line")
            yield f"The diff has {rest}. Each run's card has the command that checks out its code."


def _names(plan: Plan, change: CodeChange) -> tuple[str, str]:
    """Return the name of a change, and of what it is compared with."""
    if change.variant:
        return names.variant(plan, change.variant), names.variant(plan, change.against)
    switch = names.switch(plan, change.factor)
    if plan.factors.get(change.factor) == SWITCH_LEVELS:
        return switch, "the code without it"
    return f"{switch}: {change.level}", f"the level {change.against}"
