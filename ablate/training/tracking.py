"""Noting the inputs of a run of our own loop, which runs in a process of ours."""

import os
from pathlib import Path
from typing import Self

from ablate.config.run import GROUPS, RunConfig
from ablate.runs.files import write_atomically
from ablate.runs.folder import Result
from ablate.runs.identity import data_files
from ablate.runs.inputs import Input
from ablate.runs.libraries import package_of
from ablate.runs.spec import RunSpec
from ablate.training.project.named import strings_in
from ablate.training.project.record import Recording, libraries_of
from ablate.training.project.uses import JOURNAL, Uses, read_journal
from ablate.training.project.view import project_of
from ablate.training.watch.journal import Journal
from ablate.training.watch.mirror import Mirror
from ablate.training.watch.places import is_library, is_within
from ablate.training.watch.uses import Watch

_GIT_TRACE = "GIT_TRACE2_EVENT"


def watch_of(spec: RunSpec) -> Watch:
    """Return the watch of this process. Make it before any of the user's code is imported."""
    if Watch not in spec.cache:
        project, tree = project_of(spec), ""
        if spec.origin:
            levels = len(project.folder.relative_to(project.root).parts)
            tree = str([spec.code_dir, *spec.code_dir.parents][levels])
        mirror = Mirror(tree, str(project.root), str(project.root), str(project.results_dir))
        spec.cache[Watch] = watch = Watch(mirror, Journal())
        watch.guard.is_strict = False
    return spec.cache[Watch]  # type: ignore[no-any-return]


def is_users_code(path: Path) -> bool:
    """Whether a module is one that its user may edit, as opposed to a library's."""
    package = package_of(path)
    return package.is_own if package else not is_library(str(path))


class Tracking:
    """Keeps a run's journal in its folder for a `with` block, so that data loaders add to it."""

    def __init__(self, spec: RunSpec, config: RunConfig) -> None:
        self._spec, self._config, self._watch = spec, config, watch_of(spec)
        self._path = spec.folder.path.resolve() / JOURNAL
        self._uses, self._length = Uses(), -1

    def __enter__(self) -> Self:
        write_atomically(self._path, "", is_durable=False)
        self._since = self._watch.guard.since = self._path.stat().st_ctime_ns
        self._watch.journal.keep_in(str(self._path))
        self._users_trace = os.environ.get(_GIT_TRACE)
        os.environ[_GIT_TRACE] = str(self._path)
        return self

    def __exit__(self, *_: object) -> None:
        self._watch.journal.path = ""
        self._path.unlink(missing_ok=True)
        os.environ.pop(_GIT_TRACE, None)
        os.environ.update({_GIT_TRACE: self._users_trace} if self._users_trace else {})

    def fields(self, result: Result) -> dict[str, object]:
        """Return the `inputs` and `libraries` of `result`, with what the run has used since."""
        inputs = [*result.inputs, *self.beyond(result.inputs)]
        return {"inputs": inputs, "libraries": libraries_of(self._uses) | result.libraries}

    def beyond(self, known: list[Input]) -> list[Input]:
        """Return the inputs that the run has used besides the `known` ones."""
        text = self._watch.journal.text()
        if len(text) == self._length:
            return []
        self._uses, self._length = read_journal(text), len(text)
        project = project_of(self._spec).afresh()
        sources = {project.path_of(self._name(k)): v for k, v in self._watch.sources.items()}
        project.held = project.held | sources
        uses, tree = self._uses.renamed(self._name), self._watch.mirror.tree
        # A copy's own times say nothing of the user's file.
        uses.read |= {self._name(path): 0 for path in self._uses.read if is_within(path, tree)}
        recording = Recording(project, uses, self._since, os.getcwd())
        options = strings_in([self._config.options(group) for group in GROUPS])
        named = recording.named(options, project.environment)
        # The run's id covers the files that its components declare, and `planned` their modules.
        declared = [os.path.abspath(each.path) for each in data_files(self._config) if each.path]
        declared.append(str(self._path.parent))
        planned = {
            name for name, module in uses.imported.items() if module in self._spec.fingerprint
        }

        def is_new(name: str) -> bool:
            path = project.path_of(name)
            return name not in planned and not any(is_within(path, each) for each in declared)

        uses.read = {name: changed for name, changed in uses.read.items() if is_new(name)}
        uses.listed = {key: when for key, when in uses.listed.items() if is_new(key[0])}
        uses.tested = set(filter(is_new, uses.tested))
        paths = [each for each in named if is_new(each.name)]
        found = map(self._portable, recording.inputs(paths, lambda _: False, known))
        labels = {each.label for each in known}
        return [each for each in found if each.label not in labels]

    def _name(self, path: str) -> str:
        """Return the name of an input that the run reached by `path`."""
        project, mirror = project_of(self._spec), self._watch.mirror
        if is_within(path, mirror.tree):
            return project.name_of(mirror.original(path))
        is_projects = is_within(path, mirror.root) and path not in project.varied
        return project.name_of(path) if is_projects else path

    def _portable(self, found: Input) -> Input:
        """Have a file beside the project looked for there too, should both have been moved."""
        if found.kind != "file" or not found.name.startswith("/") or found.version:
            return found
        project = project_of(self._spec)
        if found.name in project.varied:
            return found
        return found.model_copy(update={"name": project.name_of(found.name), "path": found.name})
