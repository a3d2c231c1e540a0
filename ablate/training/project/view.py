"""The user's project as a run would get it now, and the present mark of any of a run's inputs."""

import os
import re
import stat
import sys
from collections import deque
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from functools import cached_property
from importlib.machinery import PathFinder
from pathlib import Path

from ablate.config.secrets import Names, hide, is_secret, redact
from ablate.runs import git
from ablate.runs.digests import (
    WORTH_CACHING,
    Stamp,
    content_digest,
    digest_of_file,
    remembered,
    stamp_of,
)
from ablate.runs.files import digest
from ablate.runs.inputs import NOT_FOUND, STAMPED, Input, is_code
from ablate.runs.libraries import package_of
from ablate.runs.spec import RunSpec
from ablate.training.project.credentials import LARGEST_CREDENTIAL, credentials_in
from ablate.training.project.kinds import is_credential, is_foreign, is_ours, is_results, is_study
from ablate.training.watch.places import is_within

# A folder with more than this counts by its files' sizes and times, and is not read.
MOST_READ_FILES, MOST_READ_BYTES = 5_000, 2 * 2**30
MOST_LISTED = 200_000
_NOT_ENTERED = -1  # in place of the size of a folder past that
_NOT_SET = "not set"
BY_SIZES = "sizes:"  # starts the mark of such a folder without the times, which a copy may lack

Listing = dict[str, Stamp | None]  # by the path from the listed folder; None for a folder


@dataclass
class Project:
    """The user's files, with those of a variant's own code laid over them.

    It looks at each thing once, so its answers describe the files as they were when first asked.
    """

    folder: Path  # where a run starts, and so do the names of its inputs
    root: Path  # the repository that holds `folder`, or `folder` itself
    results_dir: Path
    overlay: Mapping[str, str | None] = field(default_factory=dict)  # by absolute path
    varied: Collection[str] = ()  # those paths of the overlay that the variant itself changes
    held: dict[str, bytes] = field(default_factory=dict)  # the contents of some, by absolute path
    outputs: Sequence[str] = ()  # patterns of what runs start without
    secret_names: Names = Names()  # noqa: RUF009
    environment: Mapping[str, str] = field(default_factory=lambda: dict(os.environ))
    _listings: dict[tuple[str, str], Listing] = field(default_factory=dict, repr=False)
    _refs: dict[str, dict[str, str]] = field(default_factory=dict, repr=False)
    _marks: dict[Input, str] = field(default_factory=dict, init=False, repr=False)

    def afresh(self, more: Mapping[str, str] = {}) -> "Project":
        """Return a project that looks at the files again, with `more` laid over them."""
        return replace(self, overlay={**self.overlay, **more}, _listings={})

    def path_of(self, name: str) -> str:
        """Return the absolute path of an input's name."""
        start = "" if name.startswith(("/", "~")) else f"{self.folder}/"
        return os.path.normpath(start + (name if start else os.path.expanduser(name)))

    def name_of(self, path: Path | str) -> str:
        """Return a path as it is written from the folder where runs start."""
        inside = str(path).removeprefix(f"{self.folder}/")
        return os.path.relpath(path, self.folder) if inside.startswith("/") else inside

    def source_of(self, name: str) -> str | None:
        """Return where a file's content lies. No overlay reaches one with an absolute name."""
        path = self.path_of(name)
        return path if name.startswith("/") else self.overlay.get(path, path)

    def read(self, name: str, most: int = -1) -> bytes:
        """Return a file's first `most` bytes, or none if it cannot be read."""
        if self.path_of(name) in self.held:
            return self.held[self.path_of(name)]
        with suppress(OSError), open(self.source_of(name) or "", "rb") as file:
            return file.read(most)
        return b""

    def has(self, name: str) -> bool:
        return self.path_of(name) in self.held or os.path.exists(self.source_of(name) or "")

    def is_output(self, path: str) -> bool:
        """Whether the study lists the path under `outputs`."""
        return any(fnmatchcase(path, each) for each in self._withheld)

    @cached_property
    def _withheld(self) -> list[str]:
        return self.patterns(self.outputs)

    def is_secret(self, name: str, value: str | None) -> bool:
        """Whether a variable holds a secret, and so is no input."""
        return is_secret(name, value, self.secret_names)

    def patterns(self, names: Iterable[str]) -> list[str]:
        """Return patterns for the absolute paths that `names` match, and for all below those."""
        start = re.sub(r"[*?[]", r"[\g<0>]", str(self.folder))
        whole = (os.path.normpath(os.path.join(start, os.path.expanduser(each))) for each in names)
        return [pattern + below for pattern in whole for below in ("", "/*")]

    def refs(self, repository: str) -> dict[str, str]:
        """Return the refs of the repository in the folder with this absolute path."""
        if repository not in self._refs:
            self._refs[repository] = git.refs(repository)
        return self._refs[repository]

    def changes(self, inputs: Iterable[Input]) -> list[Input]:
        """Return those of a run's inputs that differ now, each with its present mark."""
        return [each.marked(mark) for each in inputs if (mark := self.mark(each)) != each.mark]

    def mark(self, stored: Input) -> str:
        """Return an input's present mark. One that may be absent, and is, keeps its stored mark."""
        if stored not in self._marks:
            self._marks[stored] = self._mark(stored)
        return self._marks[stored]

    def portable_mark(self, stored: Input) -> str:
        """Return an input's present mark as a copy of it on another machine would have it."""
        return self.mark(stored.model_copy(update={"mark": BY_SIZES, "may_be_absent": False}))

    def _mark(self, stored: Input) -> str:
        if stored.kind == "variable":
            return self._mark_variable(stored)
        if stored.kind == "ref":
            commit = git.resolve(stored.name, self.refs(self.path_of(stored.path)))
            return commit[:12] if commit else stored.mark or NOT_FOUND
        found = find_module(stored.module, self.folder) if stored.module else None
        places = [each for each in (stored.name, stored.path, found) if each]
        if stored.version:  # Another version of the user's own package is an upgrade.
            packages = {name: package_of(Path(self.path_of(name))) for name in places}
            places = [name for name, p in packages.items() if p and p.version == stored.version]
        marks = [mark for name in places if (mark := self._mark_at(name, stored))]
        absent = stored.mark if stored.may_be_absent and stored.mark else NOT_FOUND
        return next((mark for mark in marks if mark != stored.mark), marks[0] if marks else absent)

    def _mark_at(self, name: str, stored: Input) -> str | None:
        if stored.kind == "path":
            source = self.source_of(name) or ""
            if os.path.islink(source):
                return f"a link to {os.readlink(source)}"
            return "there" if self.has(name) else None
        if stored.kind != "file":
            return self._mark_folder(name, stored)
        if self.path_of(name) in self.held:
            return content_digest(name, self.read(name))
        with suppress(OSError):
            status = os.stat(source := self.source_of(name) or "")
            if not stat.S_ISREG(status.st_mode):
                return None
            if stored.mark.startswith(STAMPED):
                return f"{STAMPED}{status.st_size}, time {int(status.st_mtime)}"
            if is_credential(name) and status.st_size <= LARGEST_CREDENTIAL:
                return self._mark_credential(name, stored)
            return digest_of_file(source, stamp_of(status), name)
        return None

    def _mark_credential(self, name: str, stored: Input) -> str:
        """Return a digest of a file without its secrets, so that a new token changes nothing."""
        content = self.read(name)
        if stored.mark == content_digest(name, content):  # as an earlier release recorded it
            return stored.mark
        secrets = credentials_in(content.decode(errors="replace"), self.secret_names)
        return content_digest(name, redact(content, secrets))

    def _mark_variable(self, stored: Input) -> str:
        """Return a salted digest of a variable, or of all that a name such as `EXP_*` covers."""
        values = [
            (name * (name != stored.name)) + hide(value, self.secret_names)
            for name, value in sorted(self.environment.items())
            if fnmatchcase(name, stored.name) and not self.is_secret(name, value)
        ]
        if not values:
            return _NOT_SET
        salt = stored.mark.partition(":")[0] if ":" in stored.mark else os.urandom(8).hex()
        return f"{salt}:{digest([salt, values])}"

    def _mark_folder(self, name: str, stored: Input) -> str | None:
        listing = self.listing(name, stored.pattern)
        if stored.kind == "data":
            listing = {
                inner: each for inner, each in listing.items() if each and not is_code(inner)
            }
        if not listing and not self.has(name):
            return None
        if stored.kind == "names":
            return digest(sorted(listing))
        files = {f"{name}/{inner}": stamp for inner, stamp in listing.items() if stamp}
        size = sum(stamp.size for stamp in files.values())
        is_read = len(files) <= MOST_READ_FILES and size <= MOST_READ_BYTES
        has_times = is_read or not stored.mark.startswith(BY_SIZES)

        def mark_of(inner: str, stamp: Stamp | None) -> object:
            file = f"{name}/{inner}"
            is_own = self.overlay and self.path_of(file) in self.overlay
            if stamp and stamp.size == _NOT_ENTERED:
                return has_times and stamp.modified
            if stamp and (is_read or is_own or is_code(inner)):
                return self._mark_at(file, Input(kind="file", name=file))
            return stamp and (stamp.size, has_times and stamp.modified // 10**9)

        def read() -> str:
            return digest({inner: mark_of(inner, stamp) for inner, stamp in listing.items()})

        key = digest([self.path_of(name), stored.pattern, stored.kind])
        stamps = {inner: stamp or Stamp(0, 0, 0) for inner, stamp in listing.items()}
        is_dear = is_read and size + len(files) * 2**12 >= WORTH_CACHING
        return BY_SIZES * (not has_times) + remembered(key, stamps, read, is_dear=is_dear)

    def listing(self, name: str, pattern: str = "**") -> Listing:
        """Return what lies below a folder and matches a glob, but for what no run depends on."""
        top, parts = self.path_of(name), pattern.split("/")
        if (top, pattern) not in self._listings:
            depth = sys.maxsize if "**" in parts else len(parts)
            self._listings[top, pattern] = _walk(top, depth, self.results_dir)
        listing = self._listings[top, pattern]
        own = {path: file for path, file in self.overlay.items() if is_within(path, top)}
        if own and not name.startswith("/"):
            listing = dict(listing)
            for path, file in own.items():
                listing.pop(inner := path[len(top) + 1 :], None)
                if file and os.path.exists(file) and "/." not in f"/{inner}":
                    listing |= dict.fromkeys(folders_above([inner]))
                    listing[inner] = stamp_of(os.stat(file))
        if pattern == "**" and not self.outputs:
            return listing
        return {
            inner: stamp
            for inner, stamp in listing.items()
            if _matches(inner.split("/"), parts) and not self.is_output(f"{top}/{inner}")
        }


def project_of(spec: RunSpec, folder: Path | None = None, outputs: Sequence[str] = ()) -> Project:
    """Return the project of a run that starts in `folder`. One command's runs share the object."""
    key = (
        Project,
        folder or spec.origin or spec.code_dir,
        digest([outputs, spec.overlay, spec.config.secret_names]),
    )
    if key not in spec.cache:
        start = (folder or spec.origin or spec.code_dir).resolve()
        root = git.repository_root(start) or start
        overlay = {f"{root}/{name}": file for name, file in spec.overlay.items()}
        spec.cache[key] = Project(
            start,
            root,
            spec.results_dir.resolve(),
            overlay,
            overlay.keys(),
            {f"{start}/{name}": source.encode() for name, source in spec.generated.items()},
            outputs,
            spec.config.secret_names,
            _listings=spec.cache.setdefault((Project, "listings"), {}),
            _refs=spec.cache.setdefault((Project, "refs"), {}),
        )
    return spec.cache[key]  # type: ignore[no-any-return]


def folders_above(paths: Iterable[str]) -> set[str]:
    """Return the folders that lead to any of `paths`."""
    found: set[str] = set()
    for path in paths:
        while (path := path.rpartition("/")[0]) and path not in found:
            found.add(path)
    return found


def is_above(name: str) -> bool:
    """Whether a name is that of the folder where runs start, or of one that holds it."""
    return not name.strip("./")


def find_module(name: str, folder: Path) -> str | None:
    """Return the file that importing `name` beside `folder` would run, without running any."""
    package, *inner = name.split(".")
    spec = PathFinder.find_spec(package, [str(folder), *sys.path])
    # An editable install may bring a finder of its own.
    for finder in (each for each in sys.meta_path if "editable" in repr(each).lower()):
        if spec is None or spec.origin is None:
            spec = finder.find_spec(package, None) or spec
    if spec is None or not inner:
        return spec.origin if spec else None
    stems = (Path(place, *inner) for place in spec.submodule_search_locations or ())
    files = (file for stem in stems for file in (stem / "__init__.py", stem.with_suffix(".py")))
    return next((str(file) for file in files if file.is_file()), None)


def _walk(top: str, depth: int, results_dir: Path) -> Listing:
    """List what lies up to `depth` levels below `top`, through links, and level by level.

    Past `MOST_LISTED` entries a folder is not entered, and counts by its own times.
    """
    listing: Listing = {}
    queue, entered = deque([(top, "", depth)]), set()
    while queue:
        folder, name, levels = queue.popleft()
        with suppress(OSError):
            status = os.stat(folder)
            if len(listing) > MOST_LISTED:
                listing[name[:-1]] = stamp_of(status)._replace(size=_NOT_ENTERED)
            elif (status.st_dev, status.st_ino) not in entered:  # A link may lead back.
                entered.add((status.st_dev, status.st_ino))
                for entry, stamp in _relevant(folder, results_dir):
                    if entry.path != str(results_dir):
                        listing[name + entry.name] = stamp
                    if stamp is None and levels > 1:
                        queue.append((entry.path, f"{name}{entry.name}/", levels - 1))
    return listing


def _relevant(folder: str, results_dir: Path) -> Iterator[tuple[os.DirEntry[str], Stamp | None]]:
    """Yield what a run may depend on in a folder, with the stamp of each file."""
    entries = {entry.name: entry for entry in os.scandir(folder)}
    has_results = is_results(folder, entries, results_dir)
    for name, entry in sorted(entries.items()):
        if name[0] == "." or (has_results and is_ours(entry)) or is_foreign(entry):
            continue
        with suppress(OSError):  # a broken link
            if entry.is_dir():
                yield entry, None
            elif not is_study(entry.path):
                yield entry, stamp_of(entry.stat())


def _matches(names: list[str], parts: list[str]) -> bool:
    """Whether a path matches a glob. Both are split at their slashes."""
    if parts[:1] == ["**"]:
        return any(_matches(names[at:], parts[1:]) for at in range(len(names) + 1))
    if not names or not parts:
        return names == parts
    return fnmatchcase(names[0], parts[0]) and _matches(names[1:], parts[1:])
