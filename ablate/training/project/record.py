"""Turning what a run used into the record of its inputs."""

import os
import re
import tempfile
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from fnmatch import fnmatchcase
from itertools import product
from pathlib import Path

from ablate.errors import InputError
from ablate.runs import git
from ablate.runs.digests import WORTH_CACHING
from ablate.runs.files import digest
from ablate.runs.inputs import CHANGED, NOT_FOUND, SUBMITTED, Input, Kind, is_code, suffix
from ablate.runs.libraries import package_of
from ablate.training.project import named
from ablate.training.project.kinds import is_own_name, is_shared_disk, is_study
from ablate.training.project.named import SHELLS, Named
from ablate.training.project.uses import Uses
from ablate.training.project.view import Project, find_module, folders_above
from ablate.training.watch.journal import MOST_READS
from ablate.training.watch.places import is_within

# These say where and how a run is started, and differ between machines, shells and workers.
OF_THE_MACHINE = re.compile(
    r"(SLURM|SLURMD|SRUN|PBS|LSB|SSH|XDG|LC|NCCL|OMPI|PMIX?|TORCHELASTIC|CONDA|BASH|KMP|G?OMP|MKL"
    r"|ABLATE|_?MLFLOW|MASTER|TMUX|TERM|GIT|UV|TORCHINDUCTOR)_.*|.*_(NUM_THREADS|VISIBLE_DEVICES)"
    r"|(LOCAL_|GROUP_|NODE_)?(RANK|WORLD_SIZE)|(LD_LIBRARY_|PYTHON)?PATH|(OLD)?PWD|TE?MP(DIR)?"
    r"|HOME|USER(NAME)?|LOGNAME|HOST(NAME)?|SHELL|SHLVL|TERM|COLUMNS|LINES|LANG(UAGE)?|DISPLAY|_"
    r"|VIRTUAL_ENV|PYTHON(UNBUFFERED|HASHSEED)?|DO_NOT_TRACK|CUBLAS_WORKSPACE_CONFIG"
    r"|OPENBLAS_THREAD_TIMEOUT|(NO|FORCE)_COLOR|RANDOM|SECONDS|IFS|OPTARG|OPTIND"
)


class Recording:
    """Makes the inputs of one run from its `Uses`, whose paths are by now the inputs' names."""

    def __init__(self, project: Project, uses: Uses, since: int, start: str) -> None:
        """The run began at the time `since`, in nanoseconds, in the folder `start`."""
        self._project, self._uses, self._since, self._start = project, uses, since, start
        self._wrote = {project.path_of(name) for name in uses.wrote}
        self._written_in = folders_above(self._wrote)
        self._variables = set(uses.variables)
        self.shell_globs: set[Named] = set()

    def named(self, arguments: Iterable[str], environment: Mapping[str, str]) -> set[Named]:
        """Return the paths that the run's arguments, its variables and the code it read name.

        Call it before `inputs`, which counts the variables that it finds. It fills `shell_globs`.
        """
        project, found = self._project, set[Named]()
        arguments = [*arguments, *self._uses.commands]
        environment = {**environment, "PWD": ".", "SLURM_SUBMIT_DIR": "."}
        pending = {name: "" for name in self._uses.read if named.is_text(name, project)}
        pending[""] = "\n".join(arguments)  # as a shell's script without a name
        seen = set(pending)
        while pending:
            name, text = pending.popitem()
            text, is_shell = text or named.text_of(name, project), suffix(name) in ("", *SHELLS)
            self._variables |= (variables := named.variables_in(text, is_shell=is_shell))
            text = named.without_unused_defaults(text, arguments)
            words = named.words_in(text, environment, is_python=name.endswith(".py"))
            read = variables if name else variables | self._uses.variables
            words |= {
                environment[each]
                for each in read & environment.keys()
                if not OF_THE_MACHINE.fullmatch(each)
            }
            words |= set(() if name else arguments)
            starts = {self._start, os.path.dirname(project.path_of(name)) if name else self._start}
            places = {p for w in words for s in starts if (p := named.locate(w, project, s))}
            found |= places
            self.shell_globs |= {each for each in places if each.pattern and is_shell}
            for each in places:  # A shell's script may run another.
                if is_shell and suffix(each.name) in SHELLS and each.name not in seen:
                    seen.add(each.name)
                    pending[each.name] = ""
        return found

    def inputs(
        self, paths: Iterable[Named], is_given: Callable[[str], bool], known: Iterable[Input] = ()
    ) -> list[Input]:
        """Return the run's inputs with their marks, but for those that are `known` already.

        `paths` count as read. `is_given` says whether the study itself sets a variable.
        """
        project, uses = self._project, self._uses
        files, crowded = self._files()
        folders = [*self._listed(), *(self._folder("data", name, "**") for name in crowded)]
        # The code may put another project on the import path.
        others = {Named(name) for name in uses.searched if name.startswith(("/", "../"))}
        read_in = folders_above(name for name in files if not is_code(name))
        parts = {part for each in set(paths) - others for part in self._parts_used(each, read_in)}
        for name, pattern in sorted(parts):
            path = project.path_of(name)
            if self._is_excluded(name) or path in self._wrote or is_study(path):
                continue
            if pattern or os.path.isdir(path):
                folder = self._folder("data", name, pattern or "**")
                holds_data = any(map(_is_data, project.listing(name, folder.pattern).items()))
                if holds_data and not self._has_changed(folder):
                    folders.append(folder)
            elif not self._has_changed(Input(kind="file", name=name)):
                files.add(name)
        read_in = folders_above(files)
        folders = [part for each in folders for part in self._without_output(each, files, read_in)]
        wholes = {(each.name, each.pattern) for each in folders if each.kind != "names"}

        def is_covered(name: str, pattern: str = "") -> bool:
            is_plain = not is_code(name) and "/." not in f"/{name}".replace("/..", "")
            above = folders_above([name]) | ({name} if pattern not in ("", "**") else set())
            patterns = ("**", f"**/*{suffix(name)}") if not pattern else ("**",)
            return is_plain and not wholes.isdisjoint(product(above, patterns))

        found = [
            *(self._file(name) for name in sorted(files) if not is_covered(name)),
            *(each for each in folders if not is_covered(each.name, each.pattern)),
            *self._tested(files | {each.name for each in folders}),
            *self._refs(),
            *self._own_packages(),
            *(
                Input(kind="variable", name=name)
                for name in sorted(self._variables)
                if not (is_given(name) or OF_THE_MACHINE.fullmatch(name))
                and not project.is_secret(name, project.environment.get(name))
                and not _is_the_jobs_own(name, project.environment)
            ),
        ]
        labels = {each.label for each in known}
        unique = {each.label: each for each in reversed(found) if each.label not in labels}
        self._require_own_code(uses.read)
        return [self._marked(each) for each in reversed(unique.values())]

    def _parts_used(self, place: Named, read_in: set[str]) -> list[Named]:
        """Return the parts of a named path that count. `read_in` are the folders of files read.

        A root of data sets counts by those that are there now, so that another may be added. Of a
        disk that many share, only those count in which the run read.
        """
        name, is_shared = place.name, place.name.startswith("/") and is_shared_disk(place.name)
        if place.pattern or not (is_shared or name in read_in):
            return [place]
        parts = [f"{name}/{each}" for each in self._project.listing(name, "*")]
        if is_shared:
            return [
                Named(each) for each in parts if each in read_in and not self._holds_project(each)
            ]
        return (
            [Named(each) for each in parts if not is_code(each)]
            if len(parts) <= MOST_READS
            else [place]
        )

    def _marked(self, unmarked: Input) -> Input:
        is_changed = self._has_changed(unmarked)
        return unmarked.marked(CHANGED if is_changed else self._project.mark(unmarked))

    def _has_changed(self, each: Input) -> bool:
        """Whether a file or folder is no longer as the run found it."""
        project = self._project
        if each.kind in ("folder", "data"):
            since = self._uses.listed.get((each.name, each.pattern)) or self._since
            listing = project.listing(each.name, each.pattern)
            changed = (inner for inner, stamp in listing.items() if stamp and stamp.changed > since)
            paths = (project.path_of(f"{each.name}/{inner}") for inner in changed)
            return any(path not in self._wrote and path not in project.overlay for path in paths)
        path = project.path_of(each.name)
        if each.kind != "file" or path in project.held or project.source_of(each.name) != path:
            return False
        with suppress(OSError):
            now, then = os.stat(path).st_ctime_ns, self._uses.read.get(each.name)
            return now != then if then else now > self._since
        return False

    def _is_excluded(self, name: str) -> bool:
        """Whether a path is listed as output, or is one of ablate's own but no finished run's."""
        path, results = self._project.path_of(name), f"{self._project.results_dir}/"
        inside = path[len(results) :] if path.startswith(results) else ""
        is_ours = is_own_name(inside.partition("/")[0]) and not inside.startswith("runs/")
        return is_ours or self._project.is_output(path)

    def _is_runs_own(self, name: str) -> bool:
        """Whether the run made, outside its working folder, a file that it then read."""
        if self._uses.read[name] <= self._since:
            return False
        path = self._project.path_of(name)
        is_temporary = is_within(path, tempfile.gettempdir())
        is_passing = is_temporary and not is_within(path, str(self._project.root))
        return is_passing or path in self._wrote or not os.path.exists(path)

    def _files(self) -> tuple[set[str], list[str]]:
        """Return the files that the run read, and the folders in which it read too many."""
        read = {n for n in self._uses.read if not self._is_excluded(n) and not self._is_runs_own(n)}
        counts = Counter(os.path.dirname(name) for name in read if not is_code(name))
        counts.update(
            {os.path.dirname(name): MOST_READS for name in read if not name.isprintable()}
        )
        crowded = []
        for depth in range(max((name.count("/") for name in counts), default=0), -1, -1):
            for folder in [each for each in counts if each.count("/") == depth]:
                is_crowded = counts[folder] > MOST_READS and not self._holds_project(folder)
                if is_crowded:
                    crowded.append(folder)
                if (above := os.path.dirname(folder)) != folder:
                    counts[above] += 1 if is_crowded or folder[0] == "/" else counts[folder]
        return read, crowded

    def _listed(self) -> Iterator[Input]:
        for name, pattern in sorted(self._uses.listed):
            if self._is_excluded(name):
                continue
            if not self._holds_project(name):
                yield self._folder("folder", name, pattern)
            elif is_within(self._project.path_of(name), str(self._project.root)):
                # All that is the user's lies below it, so its files count only if they were read.
                yield Input(kind="names", name=name, pattern="*" if pattern == "**" else pattern)

    def _without_output(self, folder: Input, files: set[str], read_in: set[str]) -> list[Input]:
        """Return what counts of a folder, given the `files` that the run read and where they lie.

        Of one in which runs write, that is nothing if they read nothing there.
        """
        path = self._project.path_of(folder.name)
        if path not in self._written_in and path not in self._wrote:
            return [folder]
        if self._holds_project(folder.name):
            made = (each[len(path) + 1 :] for each in self._wrote if is_within(each, path))
            is_own = folder.pattern != "*" and any(fnmatchcase(e, folder.pattern) for e in made)
            return [] if is_own else [folder]
        if folder.name not in read_in:
            return []
        if folder.pattern != "**":
            return [folder]
        # It holds output too, so only files of the kinds that the run read there count.
        inside = (name for name in files - self._uses.wrote.keys() if is_within(name, folder.name))
        kinds = set(map(suffix, inside))
        if "" in kinds:
            return [] if folder.name.startswith("/") else [folder]
        return [folder.model_copy(update={"pattern": f"**/*{kind}"}) for kind in sorted(kinds)]

    def _holds_project(self, name: str) -> bool:
        path = self._project.path_of(name)
        homes = (
            str(self._project.folder),
            self._start,
            tempfile.gettempdir(),
            os.path.expanduser("~"),
        )
        return any(is_within(home, path) for home in homes)

    def _file(self, name: str) -> Input:
        project, source = self._project, self._project.source_of(name) or ""
        is_outside = not is_within(project.path_of(name), str(project.root))
        is_large = os.path.exists(source) and os.path.getsize(source) > WORTH_CACHING
        module = self._uses.imported.get(name, "") if is_outside else ""
        is_on_path = module and find_module(module, project.folder) == project.path_of(name)
        return Input(
            kind="file",
            name=name,
            module=module if is_on_path else "",
            may_be_absent=is_outside or is_large,
        )

    def _folder(self, kind: Kind, name: str, pattern: str) -> Input:
        return Input(kind=kind, name=name, pattern=pattern, may_be_absent=True)

    def _tested(self, counted: set[str]) -> Iterator[Input]:
        """Yield the paths that the run only looked for. Those of a kind that it made are output."""
        used = counted | folders_above(counted)
        made = {named.series(path) for path in (*self._wrote, *self._written_in)}
        for name in sorted(self._uses.tested - used):
            path = self._project.path_of(name)
            is_made = named.series(path) in made
            if not (is_made or self._is_excluded(name) or self._holds_project(name)):
                yield Input(kind="path", name=name, may_be_absent=name.startswith("/"))

    def _refs(self) -> Iterator[Input]:
        for repository, name in sorted(self._uses.refs):
            if git.resolve(name, self._project.refs(self._project.path_of(repository))):
                yield Input(kind="ref", name=name, path=repository)

    def _own_packages(self) -> Iterator[Input]:
        """Yield the packages that pip built from the user's own source, which count as code."""
        for path in map(Path, sorted(self._uses.libraries)):
            if (package := package_of(path)) and package.is_own:
                whole = self._folder("folder", str(path), "**/*.py") if path.is_dir() else None
                found = whole or Input(kind="file", name=str(path), may_be_absent=True)
                yield found.model_copy(update={"version": package.version})

    def _require_own_code(self, read: Iterable[str]) -> None:
        """Raise if a run read the user's own version of a file that its variant changes."""
        project = self._project
        for path in (name for name in read if name in project.varied):
            own, users = (Input(kind="file", name=each) for each in (project.name_of(path), path))
            if project.mark(users) not in (project.mark(own), NOT_FOUND):
                raise InputError(
                    f"it read {path} from your working tree, and not as this variant has it. "
                    "Have the code find that file from its own place, as with `__file__`."
                )


def libraries_of(uses: Uses) -> dict[str, str]:
    """Return the version of each installed package that a run imported."""
    packages = filter(None, (package_of(Path(path)) for path in uses.libraries))
    return {package.name: package.version for package in sorted(packages)}


def _is_the_jobs_own(name: str, environment: Mapping[str, str]) -> bool:
    """Whether a job's set-up gave a variable its value, which no sweep's shell would match."""
    if name not in environment or SUBMITTED not in environment:
        return False
    return digest((name, environment[name])) not in environment[SUBMITTED]


def _is_data(entry: tuple[str, object]) -> bool:
    return entry[1] is not None and not is_code(entry[0])
