"""The copy of a project's code that a sweep makes as it begins, so that its user may edit on."""

import os
import re
import shutil
from collections import Counter
from collections.abc import Collection
from contextlib import suppress
from dataclasses import replace
from hashlib import sha256
from pathlib import Path
from tempfile import mkdtemp
from typing import NamedTuple

from ablate.config.secrets import Names
from ablate.errors import InputError
from ablate.runs import git
from ablate.runs.digests import Stamp, stamp_of
from ablate.runs.files import Stored, digest, write_atomically, writing
from ablate.runs.inputs import is_code
from ablate.training.project.credentials import holds_secret, secrets_of
from ablate.training.project.kinds import is_credential
from ablate.training.project.layout import Layout, copy_file, lay_out
from ablate.training.project.view import Project

COPIES = "code.copies"  # in the results folder
MOST_LEVELS = 3  # above the project, that a run can reach with `..`
_LARGEST_CODE, _LARGEST_JSON = 16 * 2**20, 2**20
_UPWARDS = re.compile(r"((?:(?<![.\w])\.\.(?:/|['\"][,/ ]*['\"]?))+)([\w.-]*)")
_OWN_PLACE = re.compile("__file__|cwd|PWD")
_FROM_OWN_FILE = re.compile(r"\.parent\b|dirname\b|\.parents\[(\d)\]")
_MOST_JSON = 20  # files in one folder. More are data.


class Frozen(NamedTuple):
    """A file of the snapshot: the name of its copy, and its stamp and mode at the time."""

    copy: str
    stamp: Stamp
    mode: int


class Reach(NamedTuple):
    """How far above its project some code reaches, and the names that it gives there."""

    levels: int = 0
    names: frozenset[str] = frozenset()

    def joined(self, other: "Reach") -> "Reach":
        return Reach(max(self.levels, other.levels), self.names | other.names)


class Snapshot(Stored):
    """The list of a snapshot's files. Snapshots share the copies of equal files."""

    folder: str  # where runs start, as its links led at the time
    files: dict[str, Frozen]  # by the path from the project's root
    levels: int
    neighbours: list[str]
    sets_pythonpath: bool
    with_secrets: list[str]  # the paths of the project's credentials, and of code that holds one

    def secrets(self, names: Names) -> set[str]:
        """Return the secrets that the project's own files hold."""
        credentials = set(filter(is_credential, self.with_secrets))
        return secrets_of(credentials, set(self.with_secrets) - credentials, names)

    def originals(self, project: Project) -> dict[str, Frozen]:
        """Return the files that `project`'s overlay leaves alone, by their absolute paths."""
        copies = project.results_dir / COPIES / "files"
        paths = {f"{project.root}/{name}": file for name, file in self.files.items()}
        return {
            path: file._replace(copy=f"{copies}/{file.copy}")
            for path, file in paths.items()
            if path not in project.overlay
        }

    def view(self, project: Project) -> Project:
        """Return the project with each file that was edited since as the snapshot has it."""
        edited = {}
        for path, file in self.originals(project).items():
            if not os.path.exists(path) or stamp_of(os.stat(path)) != file.stamp:
                edited[path] = file.copy
        return project.afresh(edited)


def freeze(project: Project, secrets: Collection[str]) -> Path:
    """Copy a project's code into the results, and return the path of the `Snapshot`.

    It leaves out what git ignores and what holds a secret. Runs take those from the project itself.
    """
    if project.folder.is_relative_to(project.results_dir):
        raise InputError(
            f"The results would lie among the files of {project.folder}. Give results_dir= a "
            "folder of its own."
        )
    store, files, reach = project.results_dir / COPIES, {}, Reach()
    sets_pythonpath = False
    layout = lay_out(replace(project, overlay={}))
    code = _code(layout, project)
    private = _ignored(project, code)
    with_secrets = [path for path in layout.links if is_credential(path)]
    secrets = {*secrets, *secrets_of(with_secrets, (), project.secret_names)}
    for name in code:
        with suppress(OSError):
            status = (path := project.root / name).stat()
            text = (content := path.read_bytes()).decode(errors="replace")
            reach = reach.joined(reach_of(text, name.count("/")))
            sets_pythonpath |= "PYTHONPATH" in text
            if holds_secret(name, text, secrets):
                with_secrets.append(str(path))
            elif name not in private:
                copy = sha256(content).hexdigest()
                files[name] = Frozen(copy, stamp_of(status), status.st_mode & 0o777)
                if not (store / "files" / copy).exists():
                    write_atomically(store / "files" / copy, content, is_durable=False)
    snapshot = Snapshot(
        folder=str(project.folder),
        files=files,
        levels=reach.levels,
        neighbours=sorted(reach.names),
        sets_pythonpath=sets_pythonpath,
        with_secrets=with_secrets,
    )
    text = snapshot.model_dump_json()
    write_atomically(path := store / f"{digest(text)}.json", text)
    return path


def materialise(project: Project) -> Path:
    """Return a lasting folder that stands for `project.folder`, with its overlay applied.

    It holds copies of the code, and links to all else.
    """
    layout, root = lay_out(project), str(project.root)
    code = [path for path in layout.copies if is_code(path) and path not in project.overlay]
    private = _ignored(project, [path[len(root) + 1 :] for path in code])
    sources = {
        path: path
        for path in code
        if path[len(root) + 1 :] not in private
        and not holds_secret(path, Path(path).read_text("utf-8", "replace"), ())
    }
    sources |= {path: file for path, file in project.overlay.items() if file}
    others = {*layout.copies, *layout.links, *layout.shortcuts, *layout.environments} - {*sources}
    stamps = {path: stamp_of(os.lstat(file)) for path, file in sources.items()}
    tree = project.results_dir / COPIES / "trees" / digest([stamps, sorted(others)])
    if not tree.exists():
        with writing(tree):
            tree.parent.mkdir(parents=True, exist_ok=True)
            fresh = mkdtemp(".tmp", ".", tree.parent)
            for folder in layout.folders:
                os.makedirs(fresh + folder[len(root) :], exist_ok=True)
            for path, source in sources.items():
                if os.path.islink(source):
                    os.symlink(os.readlink(source), fresh + path[len(root) :])
                else:
                    copy_file(source, fresh + path[len(root) :])
            for path in others:
                os.symlink(path, fresh + path[len(root) :])
            os.chmod(fresh, tree.parent.stat().st_mode)
            with suppress(OSError):  # Another sweep has just made the same.
                os.rename(fresh, tree)
            shutil.rmtree(fresh, ignore_errors=True)
    return tree / project.folder.relative_to(root)


def reach_of(text: str, depth: int = 0) -> Reach:
    """Return where the code in `text` reaches. Its file lies `depth` folders into the project."""
    found = _UPWARDS.findall(text) if ".." in text else []
    levels = [dots.count("..") for dots, _ in found]
    for line in (line for line in text.splitlines() if _OWN_PLACE.search(line)):
        climbed = sum(int(each or 0) + 1 for each in _FROM_OWN_FILE.findall(line))
        levels.append(climbed - 1 - depth if "__file__" in line else climbed)
    return Reach(min(MOST_LEVELS, max([0, *levels])), frozenset(name for _, name in found if name))


def _code(layout: Layout, project: Project) -> list[str]:
    """Return the project's code and settings, by their paths from its root."""
    jsons = Counter(os.path.dirname(path) for path in layout.copies if path.endswith(".json"))

    def is_wanted(path: str) -> bool:
        if is_code(path):
            return os.path.getsize(path) <= _LARGEST_CODE
        is_few = path.endswith(".json") and jsons[os.path.dirname(path)] <= _MOST_JSON
        return is_few and os.path.getsize(path) <= _LARGEST_JSON

    return [os.path.relpath(path, project.root) for path in layout.copies if is_wanted(path)]


def _ignored(project: Project, names: list[str]) -> set[str]:
    """Return those of `names` that git ignores. If it cannot say, that may be any but Python."""
    if not (project.root / ".git").exists():
        return set()
    found = git.ignored(project.root, names)
    return {name for name in names if not name.endswith(".py")} if found is None else found
