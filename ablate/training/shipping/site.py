"""The other machine's side: a folder that stands for the sweep's disk, and runs moved into it.

What the sweep has at `/home/me/project` lies at `<top>/home/me/project`, so relative paths hold.
"""

import os
import re
import sys
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from ablate.config.run import RunConfig, Settings
from ablate.runs.digests import stamp_of
from ablate.runs.files import write_atomically
from ablate.runs.folder import WORK
from ablate.runs.git import repository_root
from ablate.runs.identity import data_files
from ablate.runs.inputs import CHANGED, NOT_FOUND, Input
from ablate.runs.spec import RunSpec
from ablate.training.project.layout import copy_file
from ablate.training.project.record import OF_THE_MACHINE
from ablate.training.project.snapshot import COPIES, Snapshot, materialise
from ablate.training.project.view import BY_SIZES, project_of
from ablate.training.runners import parse_settings
from ablate.training.scripts.settings import ScriptConfig
from ablate.training.scripts.standins import own_environment
from ablate.training.scripts.workspace import ScriptRun, Workspace
from ablate.training.shipping.needs import project_for
from ablate.training.shipping.parcel import Parcel
from ablate.training.watch.places import is_within

_STAYS = re.compile(r"(DASK|LD|DYLD|DBUS|CUDA)_(?!LAUNCH).*|PYTHON.*|.*_proxy", re.IGNORECASE)


class Sender(NamedTuple):
    """The sweep's process, as far as a run would feel it."""

    home: str
    working_folder: str
    prefix: str  # of its Python
    environment: dict[str, str]
    paths: set[str]  # the variables whose values are paths that exist

    @classmethod
    def here(cls) -> "Sender":
        own = {name: value for name, value in os.environ.items() if not name.startswith("DASK_")}
        paths = {name for name, value in own.items() if value[:1] == "/" and os.path.exists(value)}
        return cls(os.path.expanduser("~"), os.getcwd(), sys.prefix, own, paths)


class Site:
    """The folder `top`, which stands for the sender's disk. `store` has its files by digest."""

    def __init__(self, top: Path, store: Path, sender: Sender) -> None:
        self.top, self.store, self._sender = str(top), store, sender
        self._home = os.path.expanduser("~")
        self._own_variables = dict(os.environ)
        self._roots: set[str] = set()
        self._import_path: list[str] = []
        self._link_marks: dict[str, str] = {}  # by our link: what the sender has at its place
        self._snapshots: dict[str, Snapshot] = {}
        self._trees: dict[object, Path] = {}
        self._has_private_code = False
        os.makedirs(self.top + sender.working_folder, exist_ok=True)

    def own(self, path: str) -> str:
        """Return this machine's own file for the sender's: at the same path, or from its home."""
        is_at_home = is_within(path, self._sender.home) and not os.path.lexists(path)
        return self._home + path[len(self._sender.home) :] if is_at_home else path

    def unpack(self, parcel: Parcel) -> None:
        """Put a parcel's files in place. Their contents are in the store."""
        for folder in parcel.folders:
            os.makedirs(self.top + folder, exist_ok=True)
        for path, (digest, mode, modified) in parcel.files.items():
            copy_file(str(self.store / digest), place := self._cleared(path))
            os.chmod(place, mode)
            os.utime(place, ns=(modified, modified))
        for path, content in parcel.private.items():
            # A file in memory, which lasts as long as this process and only its user can open.
            with open(descriptor := os.memfd_create("private"), "wb", closefd=False) as file:
                file.write(content)
            self._link(path, f"/proc/{os.getpid()}/fd/{descriptor}", "there")
            self._has_private_code |= path.endswith(".py")
        for path in parcel.unsent:
            if os.path.exists(own := self.own(path)):
                self._link(path, own, "there")
        self._roots |= parcel.roots
        for path, target in parcel.links.items():
            leads_to = os.path.normpath(os.path.join(os.path.dirname(path), target))
            inside = os.path.join(self.top, target[1:]) if target[0] == "/" else target
            is_inside = any(is_within(leads_to, root) for root in self._roots)
            self._link(path, inside if is_inside else self.own(leads_to), f"a link to {target}")
        for path in (each for each in parcel.environments if not os.path.exists(self.top + each)):
            own = sys.prefix if path == self._sender.prefix else self.own(path)
            if os.path.exists(f"{own}/pyvenv.cfg"):
                own_environment(Path(own), Path(self.top + path))
        self._import_path += [self.top + each for each in parcel.import_path]
        self._snapshots |= parcel.snapshots

    def enter(self) -> None:
        """Give this process the sender's working folder and variables, for runs to inherit."""
        os.chdir(self.top + self._sender.working_folder)
        for name, value in self._sender.environment.items():
            if OF_THE_MACHINE.fullmatch(name) or _STAYS.fullmatch(name):
                continue
            moved, exists = self._moved(value), name in self._sender.paths
            if value[:1] != "/" or (moved != value and os.path.exists(moved) >= exists):
                os.environ[name] = moved
            elif os.path.exists(own := self.own(value)) or not exists:
                os.environ.setdefault(name, own)  # The machine knows best where its things lie.
        sys.path[:0] = [each for each in dict.fromkeys(self._import_path) if each not in sys.path]
        if paths := [*self._import_path, *filter(None, [self._own_variables.get("PYTHONPATH")])]:
            os.environ["PYTHONPATH"] = os.pathsep.join(dict.fromkeys(paths))
        if self._has_private_code:
            os.environ["PYTHONDONTWRITEBYTECODE"] = "1"

    def settle(self, spec: RunSpec) -> RunSpec:
        """Return the sender's spec with every path leading here."""
        spec = replace(
            spec,
            config=self._settings(spec),
            results_dir=Path(self.top + str(spec.results_dir)),
            code_dir=Path(self.top + str(spec.origin or spec.code_dir)),
            origin=spec.origin and Path(self.top + str(spec.origin)),
            study_file=spec.study_file and Path(self.top + str(spec.study_file)),
            overlay={name: path and self.top + path for name, path in spec.overlay.items()},
            aside="",
            follows=spec.follows and self.settle(spec.follows),
        )
        os.makedirs(spec.code_dir, exist_ok=True)
        if spec.origin:  # Our loop imports a variant's own code from a folder.
            if (key := (spec.origin, *spec.overlay.items())) not in self._trees:
                self._trees[key] = materialise(project_of(spec))
            spec = replace(spec, code_dir=self._trees[key])
        return replace(spec, code_copy=self._snapshot(spec))

    def mark(self, spec: RunSpec, needed: Input) -> str:
        """Return the portable mark here of one of the sender's inputs."""
        name = self.own(needed.name) if needed.name[0] == "/" else needed.name
        place = needed.path and self.own(needed.path)
        moved = needed.model_copy(update={"name": name, "path": place})
        return project_for(spec).portable_mark(moved)

    def for_sender(self, spec: RunSpec, found: Input) -> Input:
        """Return an input of a run that was trained here, with the sender's name and mark."""
        project = project_for(spec)
        if found.kind == "variable":
            return found.marked(replace(project, environment=self._sender.environment).mark(found))
        if found.kind in ("module", "ref"):
            return found
        path, mark = project.path_of(found.name), found.mark
        if found.kind == "path" and mark != NOT_FOUND:
            mark = self._link_marks.get(path, mark)
        elif found.kind in ("folder", "data") and mark != CHANGED:
            mark = (
                by_sizes
                if (by_sizes := project.portable_mark(found)).startswith(BY_SIZES)
                else mark
            )
        if is_within(path, self.top):
            name, other = found.name.removeprefix(self.top), found.path.removeprefix(self.top)
        elif is_within(path, self._home) and self._home != self._sender.home:
            name, other = "~" + path[len(self._home) :], path
        else:
            name, other = path, ""
        return found.model_copy(update={"name": name, "path": other, "mark": mark})

    def _settings(self, spec: RunSpec) -> Settings:
        """Return a run's settings with their paths into the project leading into its copy."""
        config = spec.config
        # Beside declared data, our loop takes the run's id again, which no other path may change.
        declared = data_files(config) if isinstance(config, RunConfig) else []
        only = {each.path for each in declared if each.path}

        def moved(value: Any) -> Any:
            if isinstance(value, dict):
                return {key: moved(item) for key, item in value.items()}
            if isinstance(value, list):
                return list(map(moved, value))
            return (
                self._moved(value)
                if isinstance(value, str) and value in (only or [value])
                else value
            )

        if (settings := moved(config.model_dump())) == config.model_dump():
            return config
        return parse_settings(settings).carrying(*config.carried())

    def _moved(self, text: str) -> str:
        """Return a text in which each path into one of the projects leads into its copy."""
        roots = "|".join(map(re.escape, self._roots)) or "(?!)"
        return re.sub(rf"(?<![\w./~-])(?:{roots})(?![\w.-])", lambda at: self.top + at[0], text)

    def _snapshot(self, spec: RunSpec) -> Path | None:
        """Write the sender's snapshot of the code as it is here, and return its path."""
        if not spec.code_copy or not (snapshot := self._snapshots.get(str(spec.code_copy))):
            return None
        if not (path := spec.results_dir / COPIES / spec.code_copy.name).exists():
            root = repository_root(folder := Path(self.top + snapshot.folder)) or folder
            changes = {
                "folder": str(folder),
                "with_secrets": [self.top + each for each in snapshot.with_secrets],
                "files": {
                    name: file._replace(stamp=stamp_of(os.stat(root / name)))
                    for name, file in snapshot.files.items()
                },
            }
            write_atomically(path, snapshot.model_copy(update=changes).model_dump_json())
            with suppress(FileExistsError):
                path.with_name("files").symlink_to(self.store)
        return path

    def _link(self, path: str, target: str, mark: str) -> None:
        os.symlink(target, place := self._cleared(path))
        self._link_marks[place] = mark

    def _cleared(self, path: str) -> str:
        os.makedirs(os.path.dirname(place := self.top + path), exist_ok=True)
        with suppress(FileNotFoundError):
            os.unlink(place)
        return place


def saved_so_far(spec: RunSpec) -> Iterator[str]:
    """Yield what a script that could be resumed has written, by the paths in its run's folder."""
    if not isinstance(spec.config, ScriptConfig) or spec.config.resume_args is None:
        return
    if written := Workspace(ScriptRun(spec)).written_so_far():
        yield WORK
        yield from (os.path.relpath(each, spec.folder.path) for each in written)
