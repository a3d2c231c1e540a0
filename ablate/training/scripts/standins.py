"""A run's own git repository and virtual environment, which stand in for the user's."""

import os
import shutil
import time
from contextlib import suppress
from pathlib import Path

from ablate.runs.git import git
from ablate.training.project.view import folders_above

_LARGEST_SCRIPT = 2**16


def own_repository(original: Path, copy: Path, refs: dict[str, str], linked: list[str]) -> None:
    """Make `copy` a repository with the user's `refs`, index, settings and objects.

    `linked` are the paths in it that are links to the user's, and so would seem to have changed.
    """
    asked = ("--show-object-format", "--git-dir", "--git-common-dir")
    if not (answer := git(original, "rev-parse", *asked)):
        return
    hashing, *places = answer.splitlines()
    private, common = ((original / place).resolve() for place in places)
    head = git(original, "symbolic-ref", "--quiet", "HEAD")
    index_files = (*private.glob("sharedindex.*"), private / "index")
    own = copy / ".git"
    for name in ("objects/info", "refs", "info"):
        (own / name).mkdir(parents=True)
    for file in (*index_files, common / "shallow", common / "info/exclude"):
        with suppress(FileNotFoundError):
            shutil.copy2(file, own / ("info" if file.name == "exclude" else "") / file.name)
    texts = {
        "HEAD": f"ref: {head}" if head else f"{refs.get('HEAD')}\n",
        "packed-refs": "".join(f"{refs[name]} {name}\n" for name in refs if name != "HEAD"),
        "objects/info/alternates": f"{common}/objects\n",
        # By size and time the copies match the index, so git reads none just to check that.
        "config": f"""\
[include]
path = {_quoted(common / "config")}
[core]
repositoryformatversion = 1
bare = false
checkStat = minimal
trustctime = false
fsmonitor = false
untrackedCache = false
[extensions]
objectformat = {hashing}
[lfs]
storage = {_quoted(common / "lfs")}
""",
    }
    for name, text in texts.items():
        (own / name).write_bytes(os.fsencode(text))
    _postdate(own / "index")
    if linked and (listed := git(copy, "ls-files", "-z")):
        tops = set(linked)
        tracked = (
            name for name in listed.split("\0") if name in tops or tops & folders_above([name])
        )
        git(copy, "update-index", "--assume-unchanged", "-z", "--stdin", feeding="\0".join(tracked))
        _postdate(own / "index")


def _postdate(index: Path) -> None:
    """Date an index ahead. Git reads each file that is as new as it, which would make an input."""
    with suppress(FileNotFoundError):
        os.utime(index, (ahead := time.time() + 2, ahead))


def _quoted(path: Path) -> str:
    escaped = str(path).replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n")
    return f'"{escaped}"'


def own_environment(original: Path, copy: Path) -> None:
    """Make `copy` an empty virtual environment that also imports the packages of the user's.

    What a run installs goes into it, and no installer touches what it finds beyond it.
    """
    (copy / "bin").mkdir(parents=True)
    shutil.copy(original / "pyvenv.cfg", copy)
    for packages in original.glob("lib/*/site-packages"):
        (own := copy / packages.relative_to(original)).mkdir(parents=True)
        (own / "_ablate.pth").write_text(f"import site; site.addsitedir({str(packages)!a})\n")
    for path in (*original.glob("*"), *original.glob("bin/*")):
        if os.path.lexists(own := copy / path.relative_to(original)):
            continue
        if path.is_symlink():
            own.symlink_to(path.readlink())
        elif path.is_file() and path.stat().st_size <= _LARGEST_SCRIPT:
            own.write_bytes(path.read_bytes().replace(bytes(original), bytes(copy)))
            shutil.copymode(path, own)
        else:
            own.symlink_to(path)
