"""What a study says of its variants' code: each switch's diff, and which switches conflict."""

import json
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from itertools import islice
from typing import Any

from ablate.code.build import Builder
from ablate.code.changes import Conflict
from ablate.code.git import WORKING_TREE, Commit
from ablate.code.runs import builder_of
from ablate.config.code import CODE_KEYS, CodeChange
from ablate.config.groups import Groups
from ablate.config.overrides import dotted
from ablate.config.run import Settings
from ablate.config.secrets import hide, redact
from ablate.errors import InputError
from ablate.runs.spec import RunSpec
from ablate.study.design import Expansion, Pair
from ablate.training.project.credentials import literal_secrets
from ablate.training.project.kinds import is_credential

MOST_LINES, MOST_COMMITS, _WIDEST = 500, 30, 400
Sample = Callable[[dict[str, Any]], RunSpec]  # from a variant's overrides to one of its runs


def conflict_error(conflict: Conflict, pair: Pair, expansion: Expansion) -> InputError:
    """Return an error that names the switches behind a conflict, and the line that avoids it."""
    levels = next(each.levels for each in expansion.variants if each.name == pair.variant)
    keys = {f"changes.{name}" for name in conflict.names}
    keys |= {"commit"} if len(keys) == 1 else set()
    factors = expansion.design.factors
    owners = {name: at for name, at in levels.items() if keys & factors[name][at].keys()}
    if len(owners) < 2:
        return InputError(f"{pair.variant}: {conflict}")
    entry = ", ".join(
        f"{_as_yaml(name)}: {_as_yaml(at, 'on', 'off')}" for name, at in owners.items()
    )
    return InputError(
        f"The switches {' and '.join(owners)} conflict in {conflict.where}. Merge them in one "
        f"branch, or leave out the variants with both:\n  exclude: [{{{entry}}}]"
    )


def _as_yaml(text: str, *bare: str) -> str:
    is_plain = re.fullmatch(r"(?!(on|off|yes|no|true|false|null)$)[a-z][\w./-]*", text, re.I)
    return text if is_plain or text in bare else json.dumps(text)


def refuse_changed_groups(spec: RunSpec, groups: Groups) -> None:
    """Refuse code that changes a file of `--config-dir`, since settings come from the user's."""
    for path in spec.overlay if groups.folder and spec.config.has_network else ():
        file = builder_of(spec).repository.root / path
        if groups.folder and file.parents[1] == groups.folder.resolve() and file.suffix == ".yaml":
            raise InputError(
                f"{spec.variant}: its code changes {path}, but --config-dir is read from your "
                "working tree. Give those settings in the switch, and leave the file alike."
            )


def code_changes(expansion: Expansion, sample: Sample) -> Iterator[CodeChange]:
    """Yield what each level of a factor, and each variant outside the design, does to the code."""
    design = expansion.design

    def made_by(levels: dict[str, str]) -> RunSpec:
        return sample(design.recipe(levels).overrides)

    for factor, levels in design.factors.items():
        first, *others = levels
        for level in (each for each in others if _sets_code(levels[first] | levels[each])):
            # A change may build on another, and so apply only beside it.
            beside = (v.levels for v in expansion.variants if v.levels.get(factor) == level)
            for rest in (design.reference_levels, *beside):
                with suppress(InputError):
                    old, new = (made_by(rest | {factor: at}) for at in (first, level))
                    yield _change(old, new, factor=factor, level=level, against=first)
                    break
    for name, own in (design.file.variants | design.file.baselines).items():
        if _sets_code(overrides := dotted(own)):
            with suppress(InputError):  # It is excluded, and so need not build.
                old = made_by(design.reference_levels)
                yield _change(old, sample(overrides), variant=name, against=design.reference)


def _sets_code(overrides: Mapping[str, Any]) -> bool:
    return any(key.removeprefix("~").partition(".")[0] in CODE_KEYS for key in overrides)


def _change(old: RunSpec, new: RunSpec, **names: Any) -> CodeChange:
    builder, configs = builder_of(new), (old.config, new.config)
    trees = [builder.build(each.commit, each.changes, each.constants).tree for each in configs]
    patch = builder.repository.git("diff-tree", "-p", "-M", *trees, "--").decode(errors="replace")
    files = re.split(r"^(?=diff --git )", patch, flags=re.MULTILINE)[1:]
    lines = list(islice((line for file in files for line in _shown(file)), MOST_LINES))
    added, reverted = _commits(builder, old.config, new.config)
    dropped, restored = _commits(builder, new.config, old.config)
    secrets = new.config.secret_names, new.config.secret_values()
    return CodeChange(
        **names,
        files=len(files),
        diff="\n".join(hide(lines, *secrets)),
        more_lines=(len(lines) == MOST_LINES)
        * max(0, patch.count("\n") - patch.count("\nindex ") - MOST_LINES),
        commits=hide(_listed(added + restored), *secrets),
        commits_removed=hide(_listed(reverted + dropped), *secrets),
    )


def _shown(file: str) -> Iterator[str]:
    """Yield the lines of one file's diff that a report may show."""
    heading, *lines = file.removesuffix("\n").split("\n")
    yield heading
    if any(map(is_credential, re.split(r'[/" ]', heading))):
        yield "(not shown, since it may hold credentials)"
        return
    for line in (line.rstrip("\r") for line in lines if not line.startswith("index ")):
        is_long = len(line) > _WIDEST
        yield f"{line[0]}(a long line)" if is_long else redact(line, literal_secrets(heading, line))


def _commits(builder: Builder, old: Settings, new: Settings) -> tuple[list[Commit], list[Commit]]:
    """Return the commits that `new` has beyond `old`, and those that it reverts."""
    repository = builder.repository
    added: list[Commit] = []
    reverted: list[Commit] = []
    if old.commit != new.commit:
        names = (each.commit or WORKING_TREE for each in (old, new))
        added += repository.commits(
            *(repository.resolve("HEAD" if n == WORKING_TREE else n) for n in names)
        )
    own = {name: each for name, each in new.changes.items() if each not in old.changes.values()}
    for name, commits in builder.commits(new.commit, own).items():
        (added if isinstance(own[name], str) else reverted).extend(commits)
    return added, reverted


def _listed(commits: list[Commit]) -> list[str]:
    lines = [f"{commit.id[:10]} {commit.subject[:_WIDEST]}" for commit in dict.fromkeys(commits)]
    rest = len(lines) - MOST_COMMITS
    return lines if rest <= 0 else [f"({rest:,} earlier)", *lines[rest:]]
