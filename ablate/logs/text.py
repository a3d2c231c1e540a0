"""The source for printed lines that were saved to a file."""

import re
from collections.abc import Sequence
from pathlib import Path

from ablate.logs.curves import HEAD_BYTES, LAST_LINE_CUT, MIB, CurveSource, Log, Wanted
from ablate.logs.printed import PrintedLines
from ablate.logs.stream import Lines

_HALF_A_NUMBER = re.compile(r"(?<![\d.])\d+\.$|\de[-+]?$")


class TextSource(CurveSource):
    """A text file, such as a job's output or a `logging` file."""

    suffixes = (".log", ".txt", ".out", ".err")
    max_bytes = 1024 * MIB

    def __init__(self, files: Sequence[Path], wanted: Wanted) -> None:
        super().__init__(files, wanted)
        self._printed, self._lines = PrintedLines(wanted.pattern, keeps_texts=False), Lines()
        self._offset, self._last_line = 0, ""

    @classmethod
    def fits(cls, head: str, wanted: Wanted) -> bool:
        return True

    @classmethod
    def may_be_log(cls, head: str, wanted: Wanted) -> bool:
        return bool(wanted.pattern or re.search(r"epoch|step|iter|loss", head, re.IGNORECASE))

    def _read_new(self, path: Path, is_finished: bool) -> bool:
        before, earlier = self._printed.line, self.wanted.earlier_bytes(path)
        with path.open("rb") as file:
            file.seek(self._offset)
            while file.tell() < earlier:
                block = file.read(min(HEAD_BYTES, earlier - file.tell()))
                self._printed.line += block.count(b"\n")
            while block := file.read(HEAD_BYTES):
                self._printed.feed(self._lines.take(block).decode("utf-8-sig", "replace"))
            self._offset = file.tell()
        if is_finished and (rest := self._lines.take(b"").decode("utf-8-sig", "replace")):
            self._last_line = rest.removesuffix("\n")
            self._printed.feed("" if self._is_cut_off() else rest)
        if is_finished:
            self._printed.end()
        return self._printed.line > before

    def _is_cut_off(self) -> bool:
        return not self.wanted.has_ended and bool(_HALF_A_NUMBER.search(self._last_line))

    def logs(self) -> list[Log]:
        log = self._printed.log(self.wanted.metric, self._last_line)
        log.notices += [LAST_LINE_CUT] * self._is_cut_off()
        log.files = self.files
        return [log]
