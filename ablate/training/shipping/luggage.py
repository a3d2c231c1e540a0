"""The sweep's side: what its runs take to other machines, and the record that they bring back."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import NamedTuple

from ablate.runs.files import digest, read_stored
from ablate.runs.folder import Result
from ablate.runs.git import git_commit
from ablate.runs.inputs import NOT_FOUND, Input
from ablate.runs.spec import RunSpec
from ablate.training.project.snapshot import Snapshot
from ablate.training.project.view import BY_SIZES, Project
from ablate.training.runners import runner_for
from ablate.training.shipping.needs import needs_of, project_for
from ablate.training.shipping.parcel import Packer, Parcel
from ablate.training.watch.places import is_within


class Wanted(NamedTuple):
    """Data that a machine must have, with its portable mark. "" stands for any content."""

    spec_json: str  # of a run that needs it
    path: str  # as messages give it
    data: Input


class Load(NamedTuple):
    """What some runs need of a machine, beyond what earlier runs did."""

    parcel: Parcel
    wanted: list[Wanted]
    modules: set[str]  # those that their code imports
    libraries: set[str]  # those that earlier runs were seen to import


class Luggage:
    """Gathers what one command's runs need on other machines."""

    def __init__(self) -> None:
        self.packer = Packer()
        self._packed: set[object] = set()

    def pack(self, specs: Iterable[RunSpec], earlier: Mapping[str, Result]) -> Load | None:
        """Return what is new in these runs' needs. `earlier` has a finished run for some pairs."""
        wanted, modules, libraries = list[Wanted](), set[str](), set[str]()
        before = len(self._packed)
        for spec in (stage for each in specs for stage in each.chain):
            if not self._is_new(spec.pair, spec.code_copy, digest(spec.overlay)):
                continue
            spec = spec if spec.code_copy else runner_for(spec).prepared()
            needs = needs_of(spec, earlier.get(spec.pair))
            self._pack_files(spec, [each.name for each in needs.data] + [*needs.code])
            wanted += filter(None, (self._wanted(spec, each) for each in needs.data))
            modules |= needs.modules
            libraries |= needs.libraries
        is_new = len(self._packed) > before
        return Load(self.packer.take(), wanted, modules, libraries) if is_new else None

    def unsent_changes(self, spec: RunSpec, result: Result) -> list[str]:
        """Return what a run found otherwise on its machine than it is here, and was not sent."""
        project, inputs = project_for(spec), set(result.inputs)
        files = (each for each in inputs if each.kind not in ("module", "variable", "ref"))
        unsent = [each for each in files if not self._is_sent(each, project)]
        changed = runner_for(spec).changes(result.changed(inputs=unsent)) if unsent else []
        labels = {each.label for each in unsent} - set(result.kept_for or ())
        return sorted(labels.intersection(each.label for each in changed))

    def _is_new(self, *key: object) -> bool:
        is_new = key not in self._packed
        self._packed.add(key)
        return is_new

    def _is_sent(self, used: Input, project: Project) -> bool:
        """Whether a run gets an input from what was sent. A whole path leads to the machine's."""
        path = project.path_of(used.name)
        return used.name[0] not in "/~" and (self.packer.has_sent(path) or path in project.overlay)

    def _pack_files(self, spec: RunSpec, named: list[str]) -> None:
        """Pack a run's project, and those of the `named` paths that lie beside it."""
        project, secrets = project_for(spec), spec.config.secret_values()
        snapshot = read_stored(spec.code_copy, Snapshot) if spec.code_copy else None
        if not (snapshot or named or spec.overlay):  # It is made of built-in parts.
            return
        paths = {project.path_of(name) for name in named if name.startswith("../")}
        if snapshot:
            levels = project.root.parents[: snapshot.levels]
            paths |= {f"{level}/{name}" for level in levels for name in snapshot.neighbours}
            self.packer.add_snapshot(str(spec.code_copy), snapshot)
        results, root = str(project.results_dir), str(project.root)
        beside = [p for p in paths if not is_within(p, root) or is_within(p, f"{results}/runs")]
        beside = sorted(p for p in beside if os.path.lexists(p) and not is_within(root, p))
        if self._is_new(root, spec.code_copy, *beside):
            self.packer.add_project(project, beside, secrets, snapshot)
        self.packer.add_overlay(spec.overlay, secrets)

    def _wanted(self, spec: RunSpec, data: Input) -> Wanted | None:
        project = project_for(spec)
        if self._is_sent(data, project):
            return None
        if (mark := project.portable_mark(data)) == NOT_FOUND:  # as large data is from a laptop
            if not data.may_be_absent:
                return None
            mark = data.mark if data.kind == "file" and data.mark.isalnum() else ""
        return Wanted(spec_for_the_journey(spec), project.path_of(data.name), data.marked(mark))


def spec_for_the_journey(spec: RunSpec) -> str:
    """Return a spec as JSON, with the real paths of its folders, as the parcels have them."""

    def resolved(stage: RunSpec) -> RunSpec:
        origin, before = stage.origin and stage.origin.resolve(), stage.before
        follows = before and resolved(before)
        return replace(stage, code_dir=stage.code_dir.resolve(), origin=origin, follows=follows)

    return resolved(spec).to_json()


def result_for_the_journey(spec: RunSpec, result: Result) -> Result:
    """Return a result without the inputs that are unchanged here. No other machine can tell."""
    changed = {each.label for each in runner_for(spec).changes(result)}
    kept = (e for e in result.inputs if e.kind == "module" or e.is_assumed or e.label in changed)
    return result.changed(inputs=list(kept))


def back_home(spec: RunSpec, result: Result, stored: Result | None) -> Result:
    """Return a result from another machine as it would be here, where the run has `stored`."""
    project = project_for(spec)

    def with_times(found: Input) -> Input:
        if found.mark.startswith(BY_SIZES) and project.portable_mark(found) == found.mark:
            return found.marked(project.mark(found.marked("")))
        return found

    inputs = list(map(with_times, result.inputs))
    # One that has started again has another starting time. Earlier releases recorded none.
    is_old = stored and stored.started_at is None and (stored.steps or stored.has_ended)
    if stored and (is_old or stored.started_at == result.started_at):
        labels = {each.label for each in inputs}
        left_here = (e for e in stored.inputs if e.kind != "module" and not e.is_assumed)
        inputs += [each for each in left_here if each.label not in labels]
    return result.changed(
        inputs=inputs, git_commit=result.git_commit and git_commit(project.folder)
    )
