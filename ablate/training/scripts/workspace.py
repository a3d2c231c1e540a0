"""A script's run and its working folder, which is a copy of the user's project."""

import os
import shutil
import time
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from pydantic import Field

from ablate.runs.files import Stored, digest, read_stored, write_atomically, writing
from ablate.runs.folder import WORK
from ablate.runs.spec import RunSpec
from ablate.training.project.kinds import is_environment
from ablate.training.project.layout import Layout, copy_file, lay_out
from ablate.training.project.named import strings_in, words_in
from ablate.training.project.snapshot import MOST_LEVELS, Reach, Snapshot, reach_of
from ablate.training.project.uses import JOURNAL
from ablate.training.project.view import Project, folders_above, project_of
from ablate.training.scripts.given import given_files
from ablate.training.scripts.settings import ScriptConfig
from ablate.training.scripts.standins import own_environment, own_repository
from ablate.training.watch.mirror import Mirror
from ablate.training.watch.places import is_within

SHIMS = ".shims"  # in the run's folder
DATABASE = "mlflow.db"  # in `work`, for the script's own MLflow calls
NEVER_READ = 10**9  # the access time that a run's files start with, in nanoseconds
_SURROUNDINGS, _CONTENTS = "surroundings", ".contents.json"


class ScriptRun:
    """A view of a `RunSpec` for a run that a user's script or function trains."""

    def __init__(self, spec: RunSpec) -> None:
        assert isinstance(spec.config, ScriptConfig)
        self.spec, self.config, self.goal, self.folder = spec, spec.config, spec.goal, spec.folder

    @cached_property
    def snapshot(self) -> Snapshot:
        """The copy of the code that this run was submitted with."""
        path = self.spec.code_copy
        assert path, "Only a run that has been prepared can start."
        if path not in self.spec.cache:
            self.spec.cache[path] = read_stored(path, Snapshot)
        return self.spec.cache[path]  # type: ignore[no-any-return]

    @cached_property
    def project(self) -> Project:
        """The user's project as it is now."""
        spec, config = self.spec, self.config
        is_own = config.folder != "."
        folder = spec.code_dir / Path(config.folder).expanduser() if is_own else spec.code_dir
        return project_of(
            spec, Path(self.snapshot.folder) if spec.code_copy else folder, config.outputs
        )

    @cached_property
    def secrets(self) -> frozenset[str]:
        """The secrets that the run gets: from its settings, its environment and its project."""
        own = self.snapshot.secrets(self.config.secret_names) if self.spec.code_copy else ()
        return self.config.secret_values().union(own)

    def as_submitted(self) -> Project:
        """Return the project with its code as it was when the run was submitted."""
        return self.snapshot.view(self.project) if self.spec.code_copy else self.project

    @cached_property
    def way_of_reading(self) -> str:
        """A hash of the settings for reading. When it changes, the run's output is read again."""
        read = self.config.read
        answers: dict[str, object] = {"take": read.take, "folds": self.config.task.folds}
        if (training := self.spec.training) is not self.spec and not training.config.has_network:
            answers["training"] = ScriptRun(training).way_of_reading  # Its logs are read too.
        given = {name: answer for name, answer in answers.items() if answer}
        return digest(read.model_dump(exclude={"take"}) | given)

    @property
    def other_metrics(self) -> list[str]:
        """The metrics needed besides the score: to choose the best epoch, tune, and be the axis."""
        return [name for name in (self.goal.select, self.spec.tuned_by, self.goal.x) if name]


class _Contents(Stored):
    """What a working folder was given, by the paths in its tree. It is written before they are."""

    copies: dict[str, tuple[int, int]] = Field(default_factory=dict)  # each one's size and time
    others: list[str] = Field(default_factory=list)  # the user's links, and what stands in for more
    is_set_up: bool = False
    earlier: dict[str, int] = Field(default_factory=dict)  # logs, and the bytes that they came with


class Workspace:
    """The private working folder of one script's run.

    The script runs in `work`, a few levels down in `tree`, so that `..` leads where it does by
    hand. Afterwards only what the run wrote stays.
    """

    def __init__(self, job: ScriptRun) -> None:
        self.job, self.project = job, job.project
        self._run, folder, root = job.folder.path.resolve(), job.project.folder, job.project.root
        self.tree, entrance = self._run / _SURROUNDINGS, self._run / WORK
        levels = min(len(folder.relative_to(root).parts) + MOST_LEVELS, len(folder.parents))
        if entrance.is_symlink():  # An earlier attempt has left something above `work`.
            levels = min(len(entrance.readlink().parts) - 1, len(folder.parents))
        origin = folder.parents[levels - 1] if levels else folder
        root = root if root.is_relative_to(origin) else origin
        self.mirror = Mirror(str(self.tree), str(origin), str(root), str(self.project.results_dir))
        self.layout = Layout()
        self.sources: dict[str, str] = {}  # of the copies that this attempt was given

    @property
    def work(self) -> Path:
        """The folder in which the script runs, or in which its output lies afterwards."""
        return (self._run / WORK).resolve()

    @property
    def is_in_use(self) -> bool:
        """Whether the folder has been set up, and not cleared since."""
        return (self._run / JOURNAL).exists() and self.work.exists()

    def set_up(self) -> None:
        """Fill the folder with the project's files. What an earlier attempt wrote stays."""
        mirror, project, entrance = self.mirror, self.project, self._run / WORK
        reach = reach_of(repr(self.job.config.curve_settings() | {"folder": ""}))
        reach = reach.joined(
            Reach(self.job.snapshot.levels, frozenset(self.job.snapshot.neighbours))
        )
        levels = [str(each) for each in project.root.parents[: reach.levels]]
        levels = [each for each in levels if Path(each).is_relative_to(mirror.origin)]
        neighbours = [os.path.join(level, name) for level in levels for name in reach.names]
        self.layout = lay_out(project, [*neighbours, *self._named_results()])
        with writing(self.tree):
            work = Path(mirror.copy(str(project.folder)))
            work.parent.mkdir(parents=True, exist_ok=True)
            if self.work.exists() and self.work != work:
                self.work.rename(work)
            entrance.unlink(missing_ok=True)
            entrance.symlink_to(work.relative_to(self._run))
            self._fill()
            for level in levels:
                mirror.fill(mirror.copy(level))

    def _named_results(self) -> list[str]:
        """Return the paths in other runs' folders that the run's settings name."""
        config, project = self.job.config, self.project
        words = words_in("\n".join(strings_in([config.script, config.args, config.env])), {})
        paths = (project.path_of(word) for word in words if not word.startswith("/"))
        runs = f"{project.results_dir}/runs/"
        return [p for p in paths if p.startswith(runs) and is_within(p, self.mirror.origin)]

    def _fill(self) -> None:
        mirror, project, layout = self.mirror, self.project, self.layout
        frozen = self.job.snapshot.originals(project)
        taken = {mirror.original(str(each)) for each in self.outputs()}
        taken.add(f"{project.folder}/{DATABASE}")
        files, now = {}, time.time_ns()  # each with its source, mode, size and time
        for path in {*layout.copies, *frozen} - taken - project.held.keys():
            source = project.overlay.get(path) or path
            if file := frozen.get(path):
                files[path] = file.copy, file.mode, file.stamp.size, file.stamp.modified
            elif source != path and os.path.islink(source):
                layout.shortcuts.append(path)
            elif os.path.exists(source):
                status = os.stat(source)
                # A variant's own file must be newer than anything that was built from it.
                modified, mode = (status.st_mtime_ns, 0) if source == path else (now, 0o200)
                files[path] = source, status.st_mode & 0o777 | mode, status.st_size, modified
        earlier = {f"{project.folder}/{each.name}": each for each in given_files(self.job.spec)}
        links = {}  # to the files of earlier stages that are not copied
        for path in earlier.keys() - taken:
            _, source, status, is_copied = earlier[path]
            if is_copied:
                files[path] = source, status.st_mode & 0o777, status.st_size, status.st_mtime_ns
            else:
                links[path] = source
        wholes = [*layout.environments, *(f"{each}/.git" for each in layout.repositories)]
        contents = _Contents(
            copies={self._inside(path): file[2:] for path, file in files.items()},
            others=[self._inside(path) for path in (*wholes, *layout.shortcuts, *project.held)],
            earlier=self._contents.earlier,
        )
        self._store(contents)
        for folder in {
            str(project.folder),
            *layout.folders,
            *map(os.path.dirname, [*frozen, *earlier]),
        }:
            os.makedirs(mirror.copy(folder), exist_ok=True)
        for path, (source, mode, _, modified) in files.items():
            with suppress(FileNotFoundError) if source == path else writing(Path(source)):
                copy_file(source, copy := mirror.copy(path))
                os.chmod(copy, mode)
                os.utime(copy, ns=(NEVER_READ, modified))
                # The source may have grown since it was listed, as a log does.
                made = os.stat(copy)
                contents.copies[self._inside(path)] = made.st_size, made.st_mtime_ns
                if path not in earlier:  # A stage counts as one input, and not by its files.
                    self.sources[copy] = source
        for path, source in links.items():
            with suppress(FileExistsError):
                os.symlink(source, mirror.copy(path))
        for path, content in project.held.items():
            Path(mirror.copy(path)).write_bytes(content)
        for path in {*layout.links, *layout.shortcuts} - taken:
            with suppress(FileExistsError):
                os.symlink(self._target(path), mirror.copy(path))
        # A linked folder in which an earlier attempt wrote is a real one by now.
        opened = folders_above([*taken, *frozen]) - {
            *layout.folders,
            *folders_above([f"{project.root}/"]),
        }
        for folder in opened:
            is_results = is_within(folder, mirror.results)
            if is_within(folder, mirror.origin) and not (is_results or project.is_output(folder)):
                mirror.link_entries(mirror.copy(folder))
        for path in layout.environments:
            own_environment(Path(path), Path(mirror.copy(path)))
        for path in layout.repositories:
            linked = [each[len(path) + 1 :] for each in layout.links if is_within(each, path)]
            own_repository(Path(path), Path(mirror.copy(path)), project.refs(path), linked)
        self._store(contents.model_copy(update={"is_set_up": True}))

    def _target(self, path: str) -> str:
        """Return where the link at `path` leads: into the copy, or else to the user's own."""
        if source := self.project.overlay.get(path):
            return os.readlink(source)
        if path not in self._shortcuts:
            return path
        is_relative = not os.path.isabs(target := os.readlink(path))
        return target if is_relative else self.mirror.copy(os.path.realpath(path))

    @cached_property
    def _shortcuts(self) -> set[str]:
        return set(self.layout.shortcuts)

    def name_of(self, path: Path | str) -> str:
        """Return the path of a file in the working folder, from where the script runs."""
        return os.path.relpath(path, self.work)

    def is_as_given(self, path: str) -> bool:
        """Whether the file at `path` is a copy that the run has not written to."""
        with suppress(OSError):
            status = os.lstat(path)
            given = self._contents.copies.get(path[len(self.mirror.tree) + 1 :])
            return given == (status.st_size, status.st_mtime_ns)
        return False

    def earlier_bytes(self, path: Path) -> int:
        """Return how many bytes at the start of an output were there before the run added to it."""
        return self._contents.earlier.get(self.name_of(path), 0)

    def clear(self, earlier: dict[str, int] | None = None) -> bool:
        """Remove all but the run's output, and the folder if empty. Return whether it has any.

        `earlier` gives the logs that the run added to, by name, with the bytes that they came with.
        """
        contents, tree = self._contents, self.mirror.tree
        with writing(self.tree):
            for name in contents.copies:
                if not contents.is_set_up or self.is_as_given(f"{tree}/{name}"):
                    _delete(f"{tree}/{name}")
            for name in contents.others:
                _delete(f"{tree}/{name}")
            _delete(f"{self._run}/{SHIMS}")
            self._prune(tree)
            earlier = (earlier or {}) | contents.earlier
            if has_output := bool(self.outputs()):
                self._store(_Contents(earlier=earlier))
                self._straighten()
            else:
                remove(self._run)
                self._contents = _Contents()
        return has_output

    def _prune(self, folder: str) -> None:
        """Remove our links, what only stood in for one, caches, and then the empty folders."""
        for entry in list(os.scandir(folder)) if os.path.isdir(folder) else ():
            if entry.is_symlink():
                if self.mirror.is_link(entry.path):
                    os.unlink(entry.path)
                elif (target := os.readlink(entry.path)).startswith(f"{self.tree}/"):
                    os.unlink(entry.path)  # A link such as latest.pt must hold when this moves.
                    os.symlink(os.path.relpath(target, folder), entry.path)
            elif not entry.is_dir():
                if self._is_untouched(entry):
                    os.unlink(entry.path)
            elif entry.name in ("__pycache__", ".git") or is_environment(entry.path):
                _delete(entry.path)
            else:
                self._prune(entry.path)
        if folder != str(self.work):
            with suppress(OSError):  # It holds output.
                os.rmdir(folder)

    def _is_untouched(self, file: os.DirEntry[str]) -> bool:
        """Whether a file is the copy of a link, which the run opened to write and never did."""
        with suppress(OSError):
            ours, theirs = file.stat(), os.stat(self.mirror.original(file.path))
            return (ours.st_size, ours.st_mtime_ns) == (theirs.st_size, theirs.st_mtime_ns)
        return False

    def _straighten(self) -> None:
        """Put the script's folder in the place of the link `work`, if nothing lies above it."""
        work, entrance = self.work, self._run / WORK
        if work != entrance and all(each.is_relative_to(work) for each in self.outputs()):
            entrance.unlink(missing_ok=True)
            work.rename(entrance)
            _delete(str(self.tree))

    def outputs(self) -> list[Path]:
        """Return the files that the run wrote, once the folder has been cleared."""
        top = self.work if self.work == self._run / WORK else self.tree
        paths = (Path(folder, name) for folder, _, files in os.walk(top) for name in files)
        return sorted(path for path in paths if not path.is_symlink())

    def written_so_far(self) -> list[str]:
        """Return the files that the run has made or written to, while the folder is in use."""
        found = []
        for folder, folders, files in os.walk(self.tree) if self._contents.is_set_up else ():
            inner = (name for name in folders if name not in (".git", "__pycache__"))
            folders[:] = [name for name in inner if not is_environment(f"{folder}/{name}")]
            paths = (f"{folder}/{name}" for name in files)
            found += [p for p in paths if not (self.is_as_given(p) or os.path.islink(p))]
        given = {f"{self.tree}/{name}" for name in self._contents.others}
        return [path for path in found if path not in given]

    @cached_property
    def _contents(self) -> _Contents:
        path = self._run / _CONTENTS
        return read_stored(path, _Contents) if path.exists() else _Contents()

    def _store(self, contents: _Contents) -> None:
        self._contents = contents
        if contents == _Contents():
            (self._run / _CONTENTS).unlink(missing_ok=True)
        else:
            write_atomically(self._run / _CONTENTS, contents.model_dump_json(), is_durable=False)

    def _inside(self, path: str) -> str:
        return self.mirror.copy(path)[len(self.mirror.tree) + 1 :]


def remove(run: Path) -> None:
    """Remove a run's working folder. Links are removed, and never followed."""
    for name in (WORK, _SURROUNDINGS, SHIMS, _CONTENTS):
        _delete(f"{run}/{name}")


def _delete(path: str) -> None:
    try:
        os.unlink(path)
    except (FileNotFoundError, NotADirectoryError):
        pass
    except (IsADirectoryError, PermissionError):  # macOS says the second.
        shutil.rmtree(path)
