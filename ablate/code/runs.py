"""Giving a run the code that its settings ask for."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from ablate.code.build import Builder
from ablate.code.git import Repository
from ablate.config.code import CODE_KEYS
from ablate.config.run import flatten
from ablate.config.secrets import HIDDEN
from ablate.errors import InputError
from ablate.runs.files import digest
from ablate.runs.spec import RunSpec


class Revision(NamedTuple):
    """What a run's spec and its result record of its code, as their `revision`."""

    tree: str = ""  # git's id of the code
    key: str = ""  # ends the run's id; empty for the working tree as it is
    asked: str = ""  # a digest of `commit` and `constants`
    changes: Sequence[str] = ()  # the values of that setting
    variant: str = ""
    opaque: str = ""  # a digest of all its files that a run may read unseen

    @classmethod
    def of(cls, stored: Mapping[str, Any]) -> "Revision":
        return cls(**{name: stored[name] for name in cls._fields if name in stored})


def sets_code(spec: RunSpec) -> bool:
    return any(getattr(spec.config, key) for key in CODE_KEYS)


def builder_of(spec: RunSpec) -> Builder:
    """Return the builder for a run's repository. One command's runs share it."""
    start, folder = spec.origin or spec.code_dir, getattr(spec.config, "folder", ".")
    if (key := (Builder, start, folder)) not in spec.cache:
        spec.cache[key] = Builder(Repository(start / Path(folder).expanduser()), [start])
    return spec.cache[key]  # type: ignore[no-any-return]


def with_code(spec: RunSpec) -> RunSpec:
    """Return the spec with the `overlay` and the `revision` that its settings give."""
    config, builder = spec.config, builder_of(spec)
    for name, value in config.constants.items():
        if HIDDEN in repr(value) and value != config.revealed().constants[name]:
            raise InputError(
                f"constants.{name} is taken for a secret, and a run's code is stored. Have the "
                f"code read it from the environment, or add `not_secrets: [{name}]`."
            )
    _refuse_replaced(spec)
    code = builder.build(config.commit, config.changes, config.constants)
    results = _results_folder(spec)
    files = {path: entry for path, entry in code.files.items() if not path.startswith(results)}
    # Changes to the working tree keep their ids through edits to other files, as any run does.
    key = code.tree if config.commit else files and digest(files)
    revision = Revision(
        tree=code.tree,
        key=key[:10] if key else "",
        asked=digest(repr([config.commit, config.constants])) if key else "",
        changes=sorted(map(str, config.changes.values())),
        variant=spec.variant,
        opaque=builder.opaque(files, results),
    )
    overlay = {path: code.overlay[path] for path in files}
    return replace(spec, overlay=overlay, revision=revision._asdict())


def opaque_of(spec: RunSpec, revision: Mapping[str, Any]) -> str:
    """Return a revision's `opaque`. Without a revision, it is that of `spec`'s working tree."""
    if revision:
        return Revision.of(revision).opaque
    if (key := (opaque_of, builder := builder_of(spec))) not in spec.cache:
        spec.cache[key] = builder.opaque({}, _results_folder(spec))
    return str(spec.cache[key])


def _results_folder(spec: RunSpec) -> str:
    """Return the start of the results' paths in the repository. Some users commit them."""
    return os.path.relpath(spec.results_dir.resolve(), builder_of(spec).repository.root) + "/"


def _refuse_replaced(spec: RunSpec) -> None:
    """Refuse a constant that is also an option on the run's command line, since the option wins."""
    config = spec.config
    if not (script := getattr(config, "script", None)):
        return
    given = [*getattr(config, "args", {}), *re.findall(r"(?<!\S)--([\w.-]+)", script)]
    options = {name.lstrip("-").replace("-", "_"): name for name in given}
    for key in flatten(config.constants):
        if option := options.get(key.rpartition(".")[2]):
            raise InputError(
                f"constants.{key} would be replaced by the script's option {option}, which this "
                f"study gives too. Vary args.{option} instead."
            )


def id_ending(spec: RunSpec) -> str:
    """Return what a run's code adds to the id that its other settings give."""
    key = Revision.of(spec.revision).key
    return key and f"-{key}"
