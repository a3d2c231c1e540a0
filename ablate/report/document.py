"""The blocks that a report is made of. They hold plain text, which each format escapes."""

import hashlib
import json
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from typing import NamedTuple, Protocol, TypeVar

import pandas as pd

from ablate.analysis.results.tables import RunKey

T = TypeVar("T")
NO_VALUE = "\N{EN DASH}"
TICK = "\N{CHECK MARK}"
LOST = "Lost"  # heads the count of lost runs, in every table
PAPERS_TABLE = "results"  # the name of the one that is cut, if need be, to fit a paper's column


class Strong(str):
    """The text of a table cell, to be set in bold."""


class Ruling(str):
    """Table cell text that is a verdict, such as "helps", so that the HTML page can style it."""


class Column(NamedTuple):
    """A table's column heading, and how its cells are aligned."""

    label: str
    group: str = ""  # a heading above neighbouring columns, such as their task
    wraps: bool = False  # prose, where other columns hold figures
    centred: bool = False


@dataclass(frozen=True)
class Table:
    """A table of the report, as cells of text and as the numbers behind them."""

    name: str  # of its files
    title: str
    note: str
    columns: list[Column]
    rows: list[list[str]]
    data: pd.DataFrame  # the unrounded numbers, for its CSV file
    breaks: tuple[int, ...] = ()  # rows with a rule above them
    on_page: "Table | None" = None  # a fuller one for the HTML page, such as with verdicts
    in_paper: "Table | None" = None  # a plainer one for LaTeX, such as without advice

    @property
    def groups(self) -> list[tuple[str, int]]:
        """Each heading that groups columns, with how many it spans. Empty if none is grouped."""
        if not any(column.group for column in self.columns):
            return []
        return [(name, len(list(run))) for name, run in groupby(c.group for c in self.columns)]

    @property
    def alignments(self) -> list[str]:
        """Each column's alignment: l, c or r. Words go left, and so does all beside prose."""
        has_prose = any(column.wraps for column in self.columns)

        def has_words(place: int) -> bool:
            cells = [row[place] for row in self.rows if row[place] != NO_VALUE]
            return not place or all(cell[:1].isalpha() for cell in cells)

        return [
            "c" if column.centred else "l" if has_prose or has_words(place) else "r"
            for place, column in enumerate(self.columns)
        ]

    def with_columns(self, places: Sequence[int]) -> "Table":
        """Return the table with only the columns at these places."""
        rows = [[row[place] for place in places] for row in self.rows]
        return replace(self, columns=[self.columns[place] for place in places], rows=rows)

    def split(self, width: int, widths: Sequence[int] = ()) -> list["Table"]:
        """Split the table by columns into tables up to `width` characters wide.

        Each repeats the first column. A table with a prose column is not split. The columns'
        `widths` are by default those of their text.
        """
        if any(column.wraps for column in self.columns):
            return [self]
        widths = widths or [
            2 + max(map(len, [*column.label.split(), *cells]), default=0)
            for column, *cells in zip(self.columns, *self.rows, strict=True)
        ]
        pieces = self._pieces(width, widths)
        while width > 0 and len(even := self._pieces(width := width - 4, widths)) == len(pieces):
            pieces = even
        return [self.with_columns(piece) for piece in pieces]

    def _pieces(self, width: int, widths: Sequence[int]) -> list[list[int]]:
        pieces, used = [[0]], widths[0]
        for _, run in groupby(range(1, len(self.columns)), lambda c: self.columns[c].group or c):
            together = list(run)
            heading = self.columns[together[0]].group
            needed = max(2 + len(heading), sum(widths[c] for c in together))
            if len(pieces[-1]) > 1 and used + needed > width:
                pieces.append([0])
                used = widths[0]
            pieces[-1] += together
            used += needed
        return pieces


class Rendering(NamedTuple):
    """A drawn figure, as SVG, PDF and PNG."""

    svg: str  # two elements for the page: one for wide screens, and one for phones
    pdf: bytes
    png: bytes


class Drawing(Protocol):
    """A figure that has yet to be drawn."""

    def __len__(self) -> int:
        """Return the number of its panels."""

    def render(self) -> Rendering:
        """Draw the figure, and return it as SVG, PDF and PNG."""


@dataclass(frozen=True)
class Picture:
    """A figure with its caption."""

    name: str  # of its files
    title: str
    note: str
    figure: Drawing


class Statement(NamedTuple):
    """One item of a report's bullet list, or one warning, with an optional bold headline."""

    text: str
    headline: str = ""  # set in bold before the text; kept for what is settled
    command: str = ""  # that acts on it


class Bullets(NamedTuple):
    """A list of statements under a heading."""

    heading: str
    statements: list[Statement]


class Heading(NamedTuple):
    text: str


class Code(NamedTuple):
    text: str
    is_diff: bool = False


class Subject(NamedTuple):
    """A row or column heading in the report's grid of verdicts: a switch, a variant or a task."""

    name: str
    about: str = ""  # a few words in small type, such as what a switch sets


class Finding(NamedTuple):
    """One cell of the report's grid of verdicts: a switch's effect on a task, in words."""

    verdict: str  # helps, hurts, negligible, open or not estimable
    size: str = ""
    qualifier: str = ""  # such as "helps where S is off"
    detail: str = ""  # such as the interval; a crowded grid shows it only on demand
    need: str = ""  # what would settle it, such as "about 12 seeds"; likewise


MOST_ACROSS = 5  # columns of the answer, beyond which it is turned or its cells are made brief


class Answer(NamedTuple):
    """The grid that opens a report: what each switch does on each task."""

    switches: list[Subject]
    tasks: list[Subject]
    findings: list[list[Finding | None]]  # by switch, then task; None where it is not run
    note: str = ""

    def laid_out(self) -> tuple[list[Subject], list[Subject], list[list[Finding | None]]]:
        """Return the rows, columns and cells. Tasks are the columns, unless there are many."""
        if len(self.tasks) > max(MOST_ACROSS, len(self.switches)):
            return self.tasks, self.switches, [*map(list, zip(*self.findings, strict=True))]
        return self.switches, self.tasks, self.findings


class Passage(NamedTuple):
    """A paragraph that readers can paste into their own paper, such as the method."""

    name: str  # of its files
    title: str
    text: str


Block = Table | Picture | Answer | Passage | Bullets | Heading | Code | str


class Chapter(NamedTuple):
    """A section of the report, which may be folded away."""

    title: str
    blocks: list[Block]
    is_folded: bool = False
    summary: str = ""  # what a folded section holds, shown beside its title


class Document(NamedTuple):
    """A whole report, in no particular format."""

    title: str
    alerts: list[Statement]  # signs that the study does not test what it was meant to
    description: str
    scope: str  # the numbers of variants, seeds and runs
    notices: list[Statement]  # what a reader must know before trusting the numbers
    sections: list[Chapter]
    colours: dict[str, str]  # by variant

    def blocks(self, kind: type[T]) -> list[T]:
        """Return every block of one kind, in reading order."""
        return [b for section in self.sections for b in section.blocks if isinstance(b, kind)]


def crosstab(
    stub: str, entries: Iterable[tuple[str, str, dict[str, str]]], order: Sequence[str] = ()
) -> tuple[list[Column], list[list[str]]]:
    """Return the columns and rows of a pivot table, whose first column is headed `stub`.

    Each entry is a row's name, a group of columns, and the texts there by column label. A column
    with no value in it is left out.
    """
    grid: dict[str, dict[Column, str]] = {row: {} for row in order}
    groups: dict[str, dict[Column, str]] = {}
    for row, group, cells in entries:
        filled = {Column(label, group): text for label, text in cells.items()}
        grid.setdefault(row, {}).update(filled)
        groups.setdefault(group, {}).update(filled)
    used = {column for row in grid.values() for column, text in row.items() if text != NO_VALUE}
    columns = [column for group in groups.values() for column in group if column in used]
    rows = [
        [row, *(filled.get(column, NO_VALUE) for column in columns)]
        for row, filled in grid.items()
        if filled
    ]
    return [Column(stub), *columns], rows


def breaks_between(kinds: Sequence[object]) -> tuple[int, ...]:
    """Return the indices of the table rows that start a new group, given each row's kind."""
    return tuple(row for row in range(1, len(kinds)) if kinds[row] != kinds[row - 1])


def file_name(kind: str, subject: str) -> str:
    """Return "<kind>_<subject>" as a unique file name, safe on any file system and in LaTeX."""
    plain = re.sub(r"[^a-z0-9_]+", "-", subject.lower()).strip("-")[:60]
    if plain != subject:
        plain += "-" + hashlib.sha256(subject.encode()).hexdigest()[:6]
    return f"{kind}_{plain}"


def run_anchor(run: RunKey) -> str:
    """Return the HTML id of a run's entry in the report page, for links to point at."""
    variant, task, seed = run
    return f"run-{hashlib.sha256(json.dumps([variant, task]).encode()).hexdigest()[:10]}-{seed}"


def one_line(text: str) -> str:
    """Replace line breaks and other control characters, which no format shows as text."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f\u2028\u2029]+", " ", text)
