"""Choose a table's type, headings and pieces, so that it fits an article.

A table takes one column if it can, and otherwise the width of the page. The table of results is
made to fit a column. Lengths are in points, and are estimated from the letters, so that the result
is a plain tabular that can be edited.
"""

import string
from collections.abc import Iterator
from itertools import groupby
from typing import NamedTuple

from ablate.report.document import NO_VALUE, PAPERS_TABLE, Table, one_line
from ablate.report.formats.latex.text import ems, wrapped
from ablate.report.wording.phrases import sentences, when

COLUMN_WIDTH = 219  # ACL's, the narrowest of the usual styles
ARTICLE_COLUMN = 229  # that of LaTeX's own article, which is used only to avoid cutting a table
PAGE_WIDTH = 345  # of a one-column article, and so less than that of any with two
GAPS = (5, 4, 3, 2.5, 2, 1.5, 1.2)
MOST_ROWS_TO_STACK = 20
# In ems: of a name on one line, of a cell that is not prose, and of a column of prose.
WHOLE_NAME, LONGEST_CELL, LEAST_PROSE = 18, 12, 7
INDENT = 1  # of a name's later lines, so that they do not read as rows of their own


class Style(NamedTuple):
    """A size of type and a layout, which trade legibility against width."""

    size: str
    em: float
    leading: float  # from one line to the next
    gap: float  # on each side of a column
    heading: float  # the ems on a line of a heading, unless its column is wider
    name: float  # likewise of a row's name
    has_names: bool = True  # or else the ticks alone say which variant a row is
    has_key: bool = False  # Letters head the ticks, and the caption explains them.
    is_stacked: bool = False  # What follows a task's score goes on the line below it.


SIZES = (
    Style("footnotesize", 8.5, 9.5, 3, 11, WHOLE_NAME),
    Style("footnotesize", 8.5, 9.5, 3, 3.5, WHOLE_NAME),
    Style("scriptsize", 8, 8, 2, 3.5, WHOLE_NAME),
    Style("footnotesize", 8.5, 9.5, 3, 3.5, 11.5),
    Style("scriptsize", 8, 8, 2, 3.5, 8),
)


class Cells(NamedTuple):
    """A column, with its text broken into lines."""

    heading: list[str]
    rows: list[list[str]]
    side: str  # l, c or r; or p for prose, which TeX breaks


class Group(NamedTuple):
    """Neighbouring columns, under a heading if they have one."""

    name: str
    columns: list[Cells]


class Fitted(NamedTuple):
    """A table as it is set: the columns that name its rows, and the others in pieces."""

    style: Style
    width: float
    stub: Group
    pieces: list[list[Group]]
    key: str  # what the caption must add


def fit(table: Table) -> Fitted:
    """Set a table in the roomiest style that fits, or cut it into pieces if none does."""
    is_papers = table.name == PAPERS_TABLE
    styles = list(_styles(table) if is_papers else SIZES)
    tries = [(style, COLUMN_WIDTH) for style in (styles if is_papers else styles[:2])]
    last = styles[-1]._replace(gap=GAPS[-1], is_stacked=False)
    tries += [(last, ARTICLE_COLUMN)] if is_papers else [(each, PAGE_WIDTH) for each in styles]
    for style, width in tries:
        stub, groups, key = _columns(table, style)
        if _fits([stub, *groups], style, width):
            roomy = (style._replace(gap=gap) for gap in GAPS)  # Spend what is left.
            limit = PAGE_WIDTH if width == PAGE_WIDTH else COLUMN_WIDTH
            style = next((each for each in roomy if _fits([stub, *groups], each, limit)), style)
            return Fitted(style, limit, stub, [groups], key)
    style = (last if is_papers else SIZES[3])._replace(gap=3)
    width = COLUMN_WIDTH if is_papers else PAGE_WIDTH
    stub, groups, key = _columns(table, style)
    return Fitted(style, width, stub, _pieces(stub, groups, style, width), key)


def _fits(groups: list[Group], style: Style, width: float) -> bool:
    """Whether the groups fit, with enough room for any prose that it takes but a few lines."""
    prose = [each for group in groups for each in group.columns if each.side == "p"]
    longest = (max((ems(text) for (text,) in each.rows), default=0) for each in prose)
    wanted = sum(min(length, max(LEAST_PROSE, length / 3)) for length in longest)
    wanted = wanted if width < PAGE_WIDTH else min(wanted, LEAST_PROSE * len(prose))
    return total_width(groups, style) + wanted * style.em <= width


def _styles(table: Table) -> Iterator[Style]:
    """Yield the possible layouts of the table of results, the roomiest first."""
    ticks, in_design = _ticks(table), table.rows[: min(table.breaks, default=len(table.rows))]
    patterns = {tuple(line[place] for place in ticks) for line in in_design}
    needs_names = not ticks or len(patterns) < len(in_design)
    can_key = any(len(table.columns[place].label) > 1 for place in ticks)
    for is_stacked in dict.fromkeys([False, len(table.rows) <= MOST_ROWS_TO_STACK]):
        for has_names, has_key in ((True, False), (needs_names, False), (needs_names, can_key)):
            for size in SIZES:
                yield size._replace(has_names=has_names, has_key=has_key, is_stacked=is_stacked)


def _ticks(table: Table) -> list[int]:
    return [place for place, column in enumerate(table.columns) if column.centred]


def _columns(table: Table, style: Style) -> tuple[Group, list[Group], str]:
    """Return the columns that name the rows, the other groups, and a key for the caption."""
    ticks, designed = _ticks(table), min(table.breaks, default=len(table.rows))
    names = [
        wrapped(line[0], style.name, INDENT) if style.has_names or place >= designed else [""]
        for place, line in enumerate(table.rows)
    ]
    labels = [one_line(table.columns[place].label) for place in ticks]
    headings = list(string.ascii_uppercase[: len(ticks)]) if style.has_key else labels
    stub = [Cells(wrapped(when(style.has_names, table.columns[0].label), style.name), names, "l")]
    for place, heading in zip(ticks, headings, strict=True):
        stub.append(Cells(wrapped(heading, 5.5), [[line[place]] for line in table.rows], "c"))
    letters = "; ".join(f"{each}: {label}" for each, label in zip(headings, labels, strict=True))
    first = "" if style.has_names else f"The first row is {table.rows[0][0]}."
    rest = range(1 + len(ticks), len(table.columns))
    runs = groupby(rest, lambda place: table.columns[place].group or -place * bool(table.groups))
    groups = [_group(table, list(places), style) for _, places in runs]
    return Group("", stub), groups, sentences(first, when(style.has_key, f"{letters}."))


def _group(table: Table, places: list[int], style: Style) -> Group:
    columns, sides = [], table.alignments
    for place in places:
        column, texts = table.columns[place], [line[place] for line in table.rows]
        if column.wraps:
            columns.append(Cells([column.label], [[text] for text in texts], "p"))
            continue
        rows = [wrapped(type(text)(text.replace(" ± ", "±")), LONGEST_CELL) for text in texts]
        room = max([style.heading, *(ems(line) for lines in rows for line in lines)])
        columns.append(Cells(wrapped(column.label, room), rows, sides[place]))
    if style.is_stacked and len(columns) > 1:
        score, *others = columns
        # Another mean has no room beside a difference.
        below = [each for each in others[:2] if not any("±" in text for text, *_ in each.rows)]
        rows = [
            [*lines, ", ".join(" ".join(text) for text in rest if text != [NO_VALUE])]
            for lines, *rest in zip(score.rows, *(each.rows for each in below), strict=True)
        ]
        heading = [*score.heading, ", ".join(" ".join(each.heading) for each in below)]
        columns = [Cells(heading, rows, "r"), *(each for each in others if each not in below)]
    return Group(table.columns[places[0]].group, columns)


def _widths(group: Group, style: Style) -> list[float]:
    """Return each column's width. Prose takes what the others leave, so it counts only its gaps."""

    def widest(column: Cells) -> float:
        indent = INDENT * (column.side == "l")
        lines = (each for lines in [column.heading, *column.rows] for each in enumerate(lines))
        return max(ems(text) + indent * bool(place) for place, text in lines)

    return [style.em * widest(each) * (each.side != "p") + 2 * style.gap for each in group.columns]


def title(group: Group, style: Style) -> list[str]:
    return wrapped(group.name, sum(_widths(group, style)) / style.em)


def total_width(groups: list[Group], style: Style) -> float:
    """Return the width of these groups side by side, without that of any prose."""
    total = -2 * style.gap  # none at the table's edges
    for group in groups:
        widths = _widths(group, style)
        if group.columns[-1].side == "c" and not style.has_names:  # Names lie across the ticks.
            widths = [max(widths[0], sum(widths[1:]))]
        total += max(sum(widths), style.em * max(map(ems, title(group, style))) + 2 * style.gap)
    return total


def _pieces(stub: Group, groups: list[Group], style: Style, width: float) -> list[list[Group]]:
    """Split groups of columns into tables that each fit `width` beside `stub`."""
    pieces: list[list[Group]] = [[]]
    for group in groups:
        parts = [group]
        if not _fits([stub, group], style, width):
            parts = [group._replace(columns=[column]) for column in group.columns]
        for part in parts:
            if pieces[-1] and not _fits([stub, *pieces[-1], part], style, width):
                pieces.append([])
            is_joined = pieces[-1] and pieces[-1][-1].name == part.name
            before = pieces[-1].pop().columns if is_joined else []
            pieces[-1].append(part._replace(columns=before + part.columns))
    return pieces
