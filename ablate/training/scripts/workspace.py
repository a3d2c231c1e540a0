"""A script's run and its working folder: copies of the code, links to the rest, and its output."""

import os
import shutil
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path

from ablate.runs.files import digest, signature, writing
from ablate.runs.spec import RunSpec
from ablate.training.scripts.project import Project, levels_named, looks_like_output
from ablate.training.scripts.settings import ScriptConfig

WORK, OUTPUT = "work", "output.log"  # in the run's folder
_SURROUNDINGS = "surroundings"  # holds `work`, for a script that reaches for `../data`
_MOST_NEIGHBOURS = 1_000
_UNTOUCHED = 10**9  # the time that copies get. One that is written again, even alike, loses it.


class ScriptRun:
    """A view of a `RunSpec` for a run that a user's script or function trains."""

    def __init__(self, spec: RunSpec) -> None:
        assert isinstance(spec.config, ScriptConfig)
        self.spec, self.config, self.goal, self.folder = spec, spec.config, spec.goal, spec.folder

    @property
    def project(self) -> Project:
        """The folder that the script lives in. One command's runs share the object."""
        spec, config = self.spec, self.config
        key = Project, config.folder, repr([config.inputs, config.outputs])
        if key not in spec.cache:
            folder = (spec.code_dir / Path(config.folder).expanduser()).resolve()
            spec.cache[key] = Project(
                folder, config.inputs, config.outputs, spec.generated, spec.study_file
            )
            if spec.code_copy:
                spec.cache[key].use_copy(spec.code_copy)
        return spec.cache[key]  # type: ignore[no-any-return]

    @property
    def way_of_reading(self) -> str:
        """A hash of the `read` setting. When it changes, the run's metrics are parsed again."""
        return digest(self.config.read.model_dump())

    @property
    def other_metrics(self) -> list[str]:
        """The metrics needed besides the score: for choosing the best epoch, and for tuning."""
        return [name for name in (self.goal.select, self.spec.tuned_by) if name]


class Workspace:
    """The private working folder of one script's run, which mirrors the user's folder.

    The script runs in `work`. `tree` mirrors the user's folder `origin`, and is `work` itself
    unless the script uses paths such as `../data`, which need parent folders mirrored too.
    """

    def __init__(self, job: ScriptRun) -> None:
        self.project = project = job.project
        self.layout = project.layout()
        self._run, self._results_dir = job.folder.path.resolve(), job.folder.results_dir
        entrance = self._run / WORK
        if entrance.exists():
            levels = len(entrance.resolve().relative_to(self._run).parts) - 1
        else:
            named = levels_named(repr(job.config.curve_settings() | {"folder": ""}))
            levels = min(max(self.layout.levels_up, named), len(project.folder.parents))
        self.origin = project.folder.parents[levels - 1] if levels else project.folder
        self.tree = self._run / (_SURROUNDINGS if levels else WORK)
        self.work = self.tree / project.folder.relative_to(self.origin)
        self._linked_files: dict[str, object] = {}

    def set_up(self) -> None:
        """Fill the folder with copies of and links to the script's files. Earlier output stays."""
        with writing(self.work):
            for name in ("", *self.layout.folders):
                (self.work / name).mkdir(parents=True, exist_ok=True)
            if not (self._run / WORK).exists():
                (self._run / WORK).symlink_to(self.work.relative_to(self._run))
            for name in self.layout.copies:
                if not os.path.lexists(self.work / name):
                    shutil.copy(self.project.copy_of(name), self.work / name)
                    os.utime(self.work / name, (_UNTOUCHED, _UNTOUCHED))
            for path in (*(self.work / name for name in self.layout.links), *self._neighbours()):
                with suppress(FileExistsError):
                    path.symlink_to(self.original(path))
        self._linked_files = self._stamps()

    def original(self, path: Path) -> Path:
        return self.origin / path.relative_to(self.tree)

    def name_of(self, path: Path) -> str:
        """Return the path of the user's original of `path`, relative to the script's folder."""
        original = self.original(path) if path.is_relative_to(self.tree) else path
        return os.path.relpath(original, self.project.folder)

    def is_given(self, path: Path) -> bool:
        """Whether the file came from the user's folder, as opposed to from the run."""
        if not path.is_relative_to(self.tree):
            return not path.is_relative_to(self._results_dir)
        name = self.name_of(path)
        return name in self.layout.copies or path.resolve() == self.original(path).resolve()

    def starts_with(self, name: str) -> bool:
        """Whether the user's file `name` is copied or linked into the working folder."""
        given = {*self.layout.copies, *self.layout.links}
        return any(each.as_posix() in given for each in (Path(name), *Path(name).parents))

    def earlier_bytes(self, path: Path) -> int:
        """Return how many bytes at the start of an output were there before the run added to it."""
        name = self.name_of(path)
        is_copy = name in self.layout.copies
        original = self.project.copy_of(name) if is_copy else self.original(path)
        if not self.starts_with(name) or not original.is_file():
            return 0
        if not 0 < (size := original.stat().st_size) < path.stat().st_size:
            return 0
        with original.open("rb") as old, path.open("rb") as new:
            return size * all(line == new.read(len(line)) for line in old)

    def changed_links(self) -> list[str]:
        """Name the user's files, symlinked into the working folder, that changed since `set_up`."""
        return [name for name, now in self._stamps().items() if now != self._linked_files.get(name)]

    def clear(self) -> bool:
        """Remove all but the run's output, and the folder if empty. Return whether it has any."""
        with writing(self.tree):
            for name in self.layout.copies:
                path = self.work / name
                if path.is_file() and path.stat().st_mtime == _UNTOUCHED:
                    path.unlink()
            for folder, folders, files in os.walk(self.tree, topdown=False):
                for path in (Path(folder, name) for name in (*folders, *files)):
                    is_cache = path.parent.name == "__pycache__" and path.suffix == ".pyc"
                    if is_cache or (path.is_symlink() and path.readlink() == self.original(path)):
                        path.unlink()
                if Path(folder) != self.work and not any(Path(folder).iterdir()):
                    Path(folder).rmdir()
            if not (has_output := bool(self.outputs())):
                remove(self._run)
        return has_output

    def outputs(self) -> list[Path]:
        """Return the files that the run wrote, once the folder has been cleared."""
        paths = (Path(folder, name) for folder, _, files in os.walk(self.tree) for name in files)
        return sorted(path for path in paths if not path.is_symlink())

    def _neighbours(self) -> Iterator[Path]:
        for level in (each for each in self.work.parents if each.is_relative_to(self.tree)):
            with suppress(PermissionError):
                for original in islice(self.original(level).iterdir(), _MOST_NEIGHBOURS):
                    if original == self._results_dir or (level / original.name).exists():
                        continue
                    name = self.name_of(level / original.name)
                    is_output = name in self.project.outputs or (
                        name not in self.project.inputs
                        and looks_like_output(original, original.name)
                    )
                    if not is_output:
                        yield level / original.name
                    elif original.is_dir():
                        (level / original.name).mkdir()

    def _stamps(self) -> dict[str, object]:
        paths = {name: self.project.folder / name for name in self.layout.links}
        return {
            name: signature(path)
            for name, path in paths.items()
            if path.is_file() and path.suffix != ".ipynb" and not path.name.startswith(".")
        }


def remove(run: Path) -> None:
    """Remove a run's working folder. Links are removed, and never followed."""
    if (run / WORK).is_symlink():
        (run / WORK).unlink()
    for name in (WORK, _SURROUNDINGS):
        if (run / name).exists():
            shutil.rmtree(run / name)
