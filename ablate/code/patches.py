"""Reading a user's patch file, and applying it to a tree with `git apply`."""

import codecs
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from ablate.code.git import GitError, Repository, fields
from ablate.errors import InputError

SUFFIXES = (".diff", ".patch")
MAX_PATCH_BYTES = 64 * 2**20


class Patch:
    """A patch from `git diff`, `git format-patch` or `diff -u`, however an editor saved it.

    Its paths start at the repository's root, or else at the project's folder.
    """

    def __init__(self, repository: Repository, path: Path) -> None:
        self._repository = repository
        try:
            if path.stat().st_size > MAX_PATCH_BYTES:
                raise InputError(f"a patch may hold {MAX_PATCH_BYTES // 2**20} MiB. Use a branch.")
            content = path.read_bytes()
        except OSError as error:
            raise InputError(f"cannot read {path}: {error.strerror}.") from None
        if content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):  # as PowerShell's `>`
            content = content.decode("utf-16", errors="replace").encode()
        content = content.removeprefix(codecs.BOM_UTF8)
        content += b"" if content.endswith(b"\n") else b"\n"
        self._texts = list(dict.fromkeys([content, content.replace(b"\r\n", b"\n")]))
        self.paths: set[str] = set()  # that it may mean
        said = ""
        for text, options in self._readings():
            try:
                listed = repository.git("apply", "--numstat", "-z", *options, feed=text)
                self.paths.update(line.split("\t", 2)[-1] for line in fields(listed))
            except GitError as error:
                said = said or error.said.partition(" (allow with")[0]
        if not self.paths:
            raise InputError(f"{path} is no patch: {said}. Write one with `git diff`.")

    def applied(self, tree: str, *, backwards: bool) -> str:
        """Return `tree` with the patch applied. Raises `GitError` if it does not apply."""
        repository, errors = self._repository, []
        # The user's own settings could rewrite or refuse its whitespace.
        command = ["apply", "--cached", "--whitespace=nowarn", *["--reverse"] * backwards]
        for text, options in self._readings():
            try:
                with repository.index(tree) as index:
                    repository.git(*command, *options, feed=text, index=index)
                    return repository.line("write-tree", index=index)
            except GitError as error:
                errors.append(error)
        for text, options in self._readings():  # The lines around its edits may have changed.
            with suppress(GitError), repository.index(tree) as index:
                repository.git(*command, "--3way", *options, feed=text, index=index)
                return repository.line("write-tree", index=index)
        raise next((each for each in errors if "does not apply" in each.said), errors[0])

    def _readings(self) -> Iterator[tuple[bytes, list[str]]]:
        inside = self._repository.folder.relative_to(self._repository.root).parts
        for text in self._texts:
            has_prefix = b"\n+++ b/" in text or b"--- a/" in text or b"diff --git a/" in text
            for depth in ["-p1"] if has_prefix else ["-p0", "-p1"]:
                yield text, [depth]
                if inside:
                    yield text, [depth, f"--directory={'/'.join(inside)}"]
