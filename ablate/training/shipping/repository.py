"""A small git repository that stands for the user's on another machine.

It has the tips of the branches and the tags that name them, without history, large files or
secrets. That is enough for a script to ask for its commit, see its edits or check a branch out.
"""

from collections.abc import Collection
from pathlib import Path
from tempfile import TemporaryDirectory

from ablate.runs import git
from ablate.training.project.credentials import is_private

_LARGEST_BLOB = "1m"


def small_repository(folder: str, secrets: Collection[str]) -> dict[str, bytes]:
    """Return the files of the stand-in for the repository in `folder`, by their paths in `.git`."""

    def ask(*words: str, feed: str = "") -> str:
        return git.git(folder, *words, feeding=feed) or ""

    every = git.refs(folder)
    tips = {at for name, at in every.items() if name == "HEAD" or name.startswith("refs/heads/")}
    refs = {name: at for name, at in every.items() if at in tips and name != "HEAD"}
    branch = ask("symbolic-ref", "--quiet", "HEAD")
    hashing = ask("rev-parse", "--show-object-format").strip() or "sha1"
    texts = {
        "HEAD": f"ref: {branch}" if branch else f"{every.get('HEAD')}\n",
        "config": f"[core]\nrepositoryformatversion = 1\n[extensions]\nobjectformat = {hashing}\n",
        "packed-refs": "".join(f"{at} {name}\n" for name, at in refs.items()),
        "shallow": "".join(f"{at}\n" for at in sorted(tips)),
        "refs/.keep": "",
        "objects/.keep": "",
    }
    files = {name: text.encode(errors="surrogateescape") for name, text in texts.items()}
    if not tips:
        return files

    small = (
        "--objects",
        "--no-walk",
        f"--filter=blob:limit={_LARGEST_BLOB}",
        "--missing=allow-any",
    )
    lines = ask("rev-list", *small, "--stdin", feed=texts["shallow"]).splitlines()
    paths = {name: path for name, _, path in (line.partition(" ") for line in lines)}
    with TemporaryDirectory() as scratch:
        kept = paths.keys() - _private_blobs(folder, paths, secrets)
        listed = "".join(f"{name}\n" for name in sorted(kept))
        # One thread makes the same pack each time, so that it is sent once.
        pack = git.run(
            folder, "pack-objects", "-q", "--threads=1", "--stdout", feed=listed.encode()
        )
        (path := Path(scratch, "pack-tips.pack")).write_bytes(pack.stdout)
        ask("index-pack", str(path))
        files |= {
            f"objects/pack/{each.name}": each.read_bytes() for each in Path(scratch).iterdir()
        }
        index = Path(scratch, "index")
        unsplit = ("-c", "core.splitIndex=false")
        git.run(folder, *unsplit, "read-tree", "HEAD", env={"GIT_INDEX_FILE": str(index)})
        return files | ({"index": index.read_bytes()} if index.exists() else {})


def _private_blobs(folder: str, paths: dict[str, str], secrets: Collection[str]) -> set[str]:
    """Return those of the objects in `paths` that are files with a secret."""
    output = git.run(folder, "cat-file", "--batch", feed="\n".join(paths).encode()).stdout
    private, start = set(), 0
    while start < len(output):
        end = output.index(b"\n", start)
        name, kind, size = output[start:end].decode().split()
        start = end + int(size) + 2
        if kind == "blob" and is_private(paths[name], output[end + 1 : start - 1], secrets):
            private.add(name)
    return private
