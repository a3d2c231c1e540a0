"""The folder that a user's script lives in: what its files are now, and a copy of them to run."""

import re
import shutil
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from hashlib import sha256
from pathlib import Path
from uuid import uuid4

from pydantic import Field

from ablate.errors import InputError
from ablate.runs.files import digest, read_stored, writing
from ablate.runs.fingerprint import Fingerprint
from ablate.runs.imports import NOT_FOUND, content_digest
from ablate.training.scripts.layout import Layout, is_code, lay_out

COPIES = "code.copies"  # in the results folder
EDITED = "size and time changed in mid-run"  # a mark that no file matches
_STAMPED = "size "  # starts the mark of a file that is never read
_MOST_LEVELS = 3
_UPWARDS = re.compile(r"(?:(?<![.\w])\.\.(?:/|['\"][,/ ]*['\"]?))+")
_FROM_OWN_FILE = re.compile(r"\.parent\b|dirname\(|\.parents\[(\d)\]")


class FrozenLayout(Layout):
    """The layout of a copy, as its layout.json stores it."""

    levels_up: int  # how far above its folder the code may reach
    marks: Fingerprint = Field(default_factory=dict)  # of the copies, so that no run parses them


@dataclass
class Project:
    """A script's folder, which it fingerprints and copies.

    It reads each file once. After `freeze`, its answers describe the copy, whatever is edited.
    """

    folder: Path
    inputs: Sequence[str] = ()
    outputs: Sequence[str] = ()
    generated: Mapping[str, str] = field(default_factory=dict)  # modules from a notebook, by file
    study_file: Path | None = None
    copy: Path | None = None
    _marks: dict[tuple[str, bool], str | None] = field(default_factory=dict, repr=False)

    def freeze(self, results_dir: Path) -> FrozenLayout:
        """Copy the code as it is now into `results_dir`, unless such a copy is there already."""
        if self.folder.is_relative_to(results_dir):
            raise InputError(
                f"The results would lie among the files of {self.folder}. Give results_dir= a "
                "folder of its own."
            )
        layout = lay_out(self.folder, results_dir, self.inputs, self.outputs)
        originals = {name: self.folder / name for name in layout.copies}
        contents = {
            name: path.read_bytes() for name, path in originals.items() if path != self.study_file
        }
        contents |= {name: source.encode() for name, source in self.generated.items()}
        modes = {name: path.stat().st_mode & 0o777 | 0o600 for name, path in originals.items()}
        levels_up = max((_levels_up(*each) for each in contents.items()), default=0)
        frozen = FrozenLayout.model_validate(
            layout.model_dump() | {"copies": list(contents), "levels_up": levels_up}
        )
        hashes = [sha256(content).hexdigest() for content in contents.values()]
        copy = results_dir / COPIES / digest([frozen.model_dump(exclude={"marks"}), hashes, modes])
        if not copy.exists():
            frozen.marks = {name: content_digest(Path(name), it) for name, it in contents.items()}
            _write_copy(copy, frozen, contents, modes)
        self.use_copy(copy)
        return frozen

    def use_copy(self, copy: Path) -> None:
        """Read the project's files from a copy that `freeze` made, here or in another process."""
        self.copy = copy
        self._marks = {(name, False): mark for name, mark in self.layout().marks.items()}

    def layout(self) -> FrozenLayout:
        assert self.copy, "Only a frozen project can be run."
        return read_stored(self.copy / "layout.json", FrozenLayout)

    def copy_of(self, name: str) -> Path:
        assert self.copy
        return self.copy / "files" / name

    def has(self, name: str) -> bool:
        return name in self.generated or (self.folder / name).exists()

    def fingerprint(self, names: Iterable[str]) -> Fingerprint:
        """Fingerprint the named files: code and copies by content, data by size and time."""
        marks = {
            name: self._mark(name, is_stamped=not is_code(name) and not self._is_copied(name))
            for name in sorted(names)
        }
        return {name: mark for name, mark in marks.items() if mark}

    def present(self, stored: Fingerprint) -> Fingerprint:
        """Return the fingerprint that the files named in `stored` have now.

        Data, and code from elsewhere, may just not be on this machine. That changes nothing.
        """
        present = {}
        for name, mark in stored.items():
            is_stamped = mark.startswith(_STAMPED)
            absent = mark if is_stamped or name.startswith("../") else NOT_FOUND
            present[name] = self._mark(name, is_stamped=is_stamped) or absent
        return present

    def _is_copied(self, name: str) -> bool:
        return bool(self.copy) and not name.startswith("../") and self.copy_of(name).is_file()

    def _mark(self, name: str, *, is_stamped: bool) -> str | None:
        if (name, is_stamped) not in self._marks:
            self._marks[name, is_stamped] = self._read_mark(name, is_stamped=is_stamped)
        return self._marks[name, is_stamped]

    def _read_mark(self, name: str, *, is_stamped: bool) -> str | None:
        path = self.folder / name
        if name in self.generated:
            return content_digest(path, self.generated[name].encode())
        if not path.is_file() and not self._is_copied(name):
            return None
        with suppress(OSError):
            if is_stamped:
                status = path.stat()
                return f"{_STAMPED}{status.st_size}, time {int(status.st_mtime)}"
            source = self.copy_of(name) if self._is_copied(name) else path
            return content_digest(path, source.read_bytes())
        return None


def levels_named(text: str) -> int:
    """Return how many levels the relative paths in `text` climb."""
    return min(_MOST_LEVELS, max((each.count("..") for each in _UPWARDS.findall(text)), default=0))


def _levels_up(name: str, content: bytes) -> int:
    if not is_code(name):
        return 0
    text, levels = content.decode(errors="replace"), 0
    for line in (line for line in text.splitlines() if "__file__" in line):
        climbed = sum(int(each or 0) + 1 for each in _FROM_OWN_FILE.findall(line))
        levels = max(levels, climbed - 1 - name.count("/"))
    return min(_MOST_LEVELS, max(levels, levels_named(text)))


def _write_copy(
    copy: Path, layout: FrozenLayout, contents: Mapping[str, bytes], modes: Mapping[str, int]
) -> None:
    temporary = copy.with_name(f".{uuid4().hex}.tmp")
    with writing(copy):
        try:
            (temporary / "files").mkdir(parents=True)
            for name, content in contents.items():
                (path := temporary / "files" / name).parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(content)
                path.chmod(modes.get(name, 0o644))
            (temporary / "layout.json").write_text(layout.model_dump_json(), encoding="utf-8")
            try:
                temporary.rename(copy)
            except OSError:
                if not copy.exists():  # If it does, another sweep has just made the same.
                    raise
        finally:
            shutil.rmtree(temporary, ignore_errors=True)
