"""Text and tables as LaTeX. The tables need the booktabs package and nothing else.

The paper's table is fitted to one column of a two-column article. Its widths are estimated from
the letters, so that the result is a plain tabular that can be edited.
"""

import re
import string
import textwrap
import unicodedata
from collections.abc import Iterator
from dataclasses import replace
from itertools import groupby
from typing import NamedTuple

from ablate.report.document import NO_VALUE, PAPERS_TABLE, TICK, Column, Strong, Table, one_line
from ablate.report.wording.phrases import sentences, when

TABLE_WIDTH = 80  # characters, which fit the line of a one-column article
PROSE_LINE = 50  # characters, in all the columns that wrap
MOST_LINES = 42  # in a float, which cannot run over a page
PROSE_SHARE = 0.7  # of the line, divided among the columns that wrap

COLUMN_WIDTH = 219  # points: ACL's, the narrowest of the usual styles
ARTICLE_WIDTH = 229  # that of LaTeX's own article, which is used only to avoid cutting a table
GAPS = (5, 4, 3, 2.5, 2, 1.5, 1.2)
MOST_ROWS_TO_STACK = 20
LONGEST_NAME = 20  # characters on a line
# In ems of Computer Modern, rounded up. Any other character counts as 0.56.
_WIDTHS = {
    **dict.fromkeys(string.digits + "*/", 0.5),
    **dict.fromkeys(string.ascii_uppercase + "w+±><-=#&" + TICK, 0.8),
    **dict.fromkeys("MWm%@\N{GREEK CAPITAL LETTER DELTA}", 0.95),
    **dict.fromkeys("fjrt()_I", 0.4),
    **dict.fromkeys(".,:;il", 0.28),
    " ": 0.34,
}
BOLD = 1.16

CHECKMARK = r"\checkmark"
_COMMANDS = {
    **{character: rf"\{character}" for character in "&%$#_{}"},
    **{character: f"{{{character}}}" for character in "[]*"},  # or a \\ before them would read them
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "`": r"\textasciigrave{}",
    '"': r'\texttt{"}',
    "±": r"$\pm$",
    "\N{MULTIPLICATION SIGN}": r"$\times$",
    "≤": r"$\leq$",
    "≥": r"$\geq$",
    "\N{MINUS SIGN}": "$-$",
    "\N{EN DASH}": "--",
    "\N{DAGGER}": r"$^\dagger$",
    "\N{DOUBLE DAGGER}": r"$^\ddagger$",
    TICK: r"\ifdefined\checkmark\checkmark\else$\surd$\fi{}",
}
# pdfLaTeX has Greek only in mathematics, and no command for letters that look like Latin ones.
_GREEK = {
    character: rf"$\{name.title() if character.isupper() else name}$"
    for character in "αβγδεζηθικλμνξπρστυφχψωΓΔΘΛΞΠΣΥΦΨΩ"
    if (name := unicodedata.name(character).split()[-1].lower().replace("lamda", "lambda"))
}
_ESCAPES = str.maketrans(_COMMANDS | _GREEK)


def escape(text: str) -> str:
    """Return LaTeX that prints `text` as it is."""
    text = re.sub(r"(?<![^\s(\[])-(?=\d)", "\N{MINUS SIGN}", one_line(text))
    hyphens_apart = re.split("(?<=-)(?=-)", text)  # TeX would join -- into a dash
    return "{}".join(part.translate(_ESCAPES) for part in hyphens_apart)


def _cell(text: str) -> str:
    if text == TICK:
        return CHECKMARK
    return rf"\textbf{{{escape(text)}}}" if isinstance(text, Strong) else escape(text)


def _row(cells: list[str]) -> str:
    return " & ".join(cells) + r" \\"


def table(whole: Table) -> str:
    """Return a table as one float, or as several if it is longer than a page."""
    if whole.name == PAPERS_TABLE:
        style, fitted, key = _fit(whole)
        tabulars = [(tabular, tabular.count("\n")) for tabular in fitted]
    else:
        style, key = r"\footnotesize\setlength{\tabcolsep}{4pt}", ""
        pieces = (page for piece in whole.split(TABLE_WIDTH) for page in _pages(piece))
        tabulars = [(_tabular(piece), sum(_heights(piece)) + 4) for piece in pieces]
    caption = escape(sentences(f"{whole.title}.", whole.note, key))
    if any(TICK in cells for cells in whole.rows):  # amssymb has a better one.
        style += rf"\providecommand{{{CHECKMARK}}}{{$\surd$}}"
    lines = [r"% Needs \usepackage{booktabs}."]
    for place, together in enumerate(_packed([height for _, height in tabulars])):
        lines += [
            r"\begin{table}[htbp]",
            rf"\centering{style}",
            rf"\caption{{{f'{escape(whole.title)}, continued.' if place else caption}}}",
            rf"\label{{tab:{whole.name}{f'_{place + 1}' if place else ''}}}\smallskip",
            "\n\\par\\medskip\n".join(tabulars[each][0] for each in together),
            r"\end{table}",
        ]
    return "\n".join(lines) + "\n"


def _heights(piece: Table) -> list[int]:
    """Estimate how many printed lines each row of a table takes."""
    prose = [place for place, column in enumerate(piece.columns) if column.wraps]
    longest = (max((len(cells[place]) for place in prose), default=0) for cells in piece.rows)
    return [1 + length * len(prose) // PROSE_LINE for length in longest]


def _pages(piece: Table) -> Iterator[Table]:
    for places in _packed(_heights(piece)) or [range(0)]:
        breaks = tuple(place - places.start for place in piece.breaks if place > places.start)
        yield replace(piece, rows=piece.rows[places.start : places.stop], breaks=breaks)


def _packed(heights: list[int]) -> list[range]:
    """Split items into index ranges that each fit one LaTeX float, given their heights in lines."""
    groups: list[range] = []
    for place, height in enumerate(heights):
        if groups and sum(heights[groups[-1].start : place]) + height <= MOST_LINES:
            groups[-1] = range(groups[-1].start, place + 1)
        else:
            groups.append(range(place, place + 1))
    return groups


def _tabular(piece: Table) -> str:
    prose_columns = sum(column.wraps for column in piece.columns)
    prose = f"p{{{PROSE_SHARE / max(1, prose_columns):.2f}\\linewidth}}"
    sides = zip(piece.columns, piece.alignments, strict=True)
    alignment = [prose if column.wraps else side for column, side in sides]
    lines = [rf"\begin{{tabular}}{{{''.join(alignment)}}}", r"\toprule"]
    if piece.groups:
        spans, rules, start = [], [], 1
        for name, size in piece.groups:
            spans.append(rf"\multicolumn{{{size}}}{{c}}{{{escape(name)}}}")
            rules += [rf"\cmidrule(lr){{{start}-{start + size - 1}}}"] if name else []
            start += size
        lines += [_row(spans), "".join(rules)]
    lines += [_row([_heading(column) for column in piece.columns]), r"\midrule"]
    for place, cells in enumerate(piece.rows):
        lines += [r"\midrule"] * (place in piece.breaks)
        lines.append(_row([_cell(text) for text in cells]))
    return "\n".join([*lines, r"\bottomrule", r"\end{tabular}"])


def _heading(column: Column) -> str:
    """Return a column heading as LaTeX, on two lines if it is under a group heading."""
    words = [escape(word) for word in column.label.split()]
    if not column.group or len(words) < 2:
        return escape(column.label)
    stacked = r"\\".join([" ".join(words[:-1]), words[-1]])
    return rf"\begin{{tabular}}[b]{{@{{}}r@{{}}}}{stacked}\end{{tabular}}"


class _Style(NamedTuple):
    """A font size and layout for the LaTeX results table, trading legibility against width."""

    size: str
    em: float  # points
    gap: float  # on each side of a column
    heading: int  # the characters on a line of a heading, unless its column is wider
    has_names: bool = True  # or else the ticks alone say which variant a row is
    has_key: bool = False  # Letters head the ticks, and the caption explains them.
    is_stacked: bool = False  # What follows a task's score goes on the line below it.


SIZES = (
    _Style("footnotesize", 8.5, 3, 20),
    _Style("footnotesize", 8.5, 3, 6),
    _Style("scriptsize", 8, 2, 6),
)


class _WrappedColumn(NamedTuple):
    heading: list[str]  # its lines
    cells: list[list[str]]  # by row, then line
    is_tick: bool = False


class _Group(NamedTuple):
    name: str
    columns: list[_WrappedColumn]


def _fit(table: Table) -> tuple[str, list[str], str]:
    """Typeset a table in the roomiest style that fits a paper's column, or split it if too wide.

    Return the LaTeX style commands, the tabulars, and any sentence that the caption must add.
    """
    ticks = [place for place, column in enumerate(table.columns) if column.centred]
    scores = range(1 + len(ticks), len(table.columns))
    by_task = [list(run) for _, run in groupby(scores, lambda place: table.columns[place].group)]

    def width(style: _Style) -> float:
        groups = [_group(table, places, style) for places in by_task]
        return _total([_stub(table, ticks, style)[0], *groups], style)

    styles = list(_styles(table, ticks))
    style = next((each for each in styles if width(each) <= COLUMN_WIDTH), None)
    if style is None:
        style = styles[-1]._replace(gap=GAPS[-1], is_stacked=False)
    is_whole = width(style) <= ARTICLE_WIDTH
    if is_whole:  # Spend the width that is left between the columns.
        roomy = (style._replace(gap=gap) for gap in GAPS)
        style = next((each for each in roomy if width(each) <= COLUMN_WIDTH), style)
    else:
        style = style._replace(gap=3)
    stub, key = _stub(table, ticks, style)
    groups = [_group(table, places, style) for places in by_task]
    pieces = [groups] if is_whole else _pieces(stub, groups, style)
    commands = rf"\{style.size}\setlength{{\tabcolsep}}{{{style.gap:g}pt}}"
    return commands, [_fitted_tabular(table, stub, piece, style) for piece in pieces], key


def _styles(table: Table, ticks: list[int]) -> Iterator[_Style]:
    """Yield a table's possible layouts, roomiest first. `ticks` index its check-mark columns."""
    in_design = table.rows[: min(table.breaks, default=len(table.rows))]
    patterns = {tuple(line[place] for place in ticks) for line in in_design}
    needs_names = not ticks or len(patterns) < len(in_design)
    can_key = any(len(table.columns[place].label) > 1 for place in ticks)
    for is_stacked in dict.fromkeys([False, len(table.rows) <= MOST_ROWS_TO_STACK]):
        for has_names, has_key in ((True, False), (needs_names, False), (needs_names, can_key)):
            for size in SIZES:
                yield size._replace(has_names=has_names, has_key=has_key, is_stacked=is_stacked)


def _stub(table: Table, ticks: list[int], style: _Style) -> tuple[_Group, str]:
    """Return a table's left columns (variant names, check marks) and a caption that explains them.

    `ticks` are the indices of the check-mark columns, one for each switch.
    """
    designed = min(table.breaks, default=len(table.rows))
    names = [
        _wrapped(line[0], LONGEST_NAME if style.size == "footnotesize" else LONGEST_NAME - 6)
        if style.has_names or place >= designed
        else [""]
        for place, line in enumerate(table.rows)
    ]
    labels = [one_line(table.columns[place].label) for place in ticks]
    headings = list(string.ascii_uppercase[: len(ticks)]) if style.has_key else labels
    columns = [
        _WrappedColumn(_wrapped(heading, 10), [[line[place]] for line in table.rows], is_tick=True)
        for place, heading in zip(ticks, headings, strict=True)
    ]
    key = "; ".join(f"{letter}: {label}" for letter, label in zip(headings, labels, strict=True))
    name = _WrappedColumn([table.columns[0].label if style.has_names else ""], names)
    first = when(not style.has_names, f"The first row is {table.rows[0][0]}.")
    return _Group("", [name, *columns]), sentences(first, when(style.has_key, f"{key}."))


def _group(table: Table, places: list[int], style: _Style) -> _Group:
    columns = []
    for place in places:
        cells = [[_tight(line[place])] for line in table.rows]
        room = max(style.heading, *(len(lines[0]) for lines in cells))
        columns.append(_WrappedColumn(_wrapped(table.columns[place].label, room), cells))
    if style.is_stacked and len(columns) > 1:
        score, *others = columns
        # Another mean has no room beside a difference.
        below = [each for each in others[:2] if not any("±" in text for (text,) in each.cells)]
        cells = [
            [*lines, ", ".join(text for (text,) in rest if text != NO_VALUE)]
            for lines, *rest in zip(score.cells, *(each.cells for each in below), strict=True)
        ]
        heading = [*score.heading, ", ".join(" ".join(each.heading) for each in below)]
        columns = [_WrappedColumn(heading, cells), *(each for each in others if each not in below)]
    return _Group(table.columns[places[0]].group, columns)


def _tight(text: str) -> str:
    return type(text)(text.replace(" ± ", "±"))


def _wrapped(text: str, width: int) -> list[str]:
    """Wrap text at spaces, underscores and slashes, and inside a word only if it is long."""
    lines = [""]
    for word in re.findall(r"[^\s_/]*[\s_/]?", one_line(text)):
        for part in textwrap.wrap(word, max(width, 14), drop_whitespace=False):
            if lines[-1] and len((lines[-1] + part).rstrip()) > width:
                lines.append("")
            lines[-1] += part
    return [line.strip() for line in lines if line.strip()] or [""]


def _width(text: str, style: _Style) -> float:
    ems = sum(_WIDTHS.get(character, 0.56) for character in text)
    return ems * style.em * (BOLD if isinstance(text, Strong) else 1)


def _widths(group: _Group, style: _Style) -> list[float]:
    return [
        max(_width(text, style) for lines in [column.heading, *column.cells] for text in lines)
        + 2 * style.gap
        for column in group.columns
    ]


def _title(group: _Group, style: _Style) -> list[str]:
    return _wrapped(group.name, int(sum(_widths(group, style)) / style.em / 0.55))


def _total(groups: list[_Group], style: _Style) -> float:
    total = -2 * style.gap  # none at the table's edges
    for group in groups:
        widths = _widths(group, style)
        if group.columns[-1].is_tick and not style.has_names:  # Names lie across the ticks.
            widths = [max(widths[0], sum(widths[1:]))]
        title = max(_width(line, style) for line in _title(group, style)) + 2 * style.gap
        total += max(sum(widths), title)
    return total


def _pieces(stub: _Group, groups: list[_Group], style: _Style) -> list[list[_Group]]:
    """Split column groups into tables that fit a paper's column with the row labels `stub`."""
    pieces: list[list[_Group]] = [[]]
    for group in groups:
        parts = [group]
        if _total([stub, group], style) > COLUMN_WIDTH:
            parts = [group._replace(columns=[column]) for column in group.columns]
        for part in parts:
            if pieces[-1] and _total([stub, *pieces[-1], part], style) > COLUMN_WIDTH:
                pieces.append([])
            pieces[-1].append(part)
    return pieces


def _fitted_tabular(table: Table, stub: _Group, groups: list[_Group], style: _Style) -> str:
    names, *ticks = stub.columns
    scores = [column for group in groups for column in group.columns]
    first = [names] * style.has_names
    alignment = "l" * len(first) + "c" * len(ticks) + "r" * len(scores)
    lines = [rf"\begin{{tabular}}{{@{{}}{alignment}@{{}}}}", r"\toprule"]
    if any(group.name for group in groups):
        lines += _titles(groups, len(first) + len(ticks), style)
    headings = _lines([column.heading for column in [*first, *ticks, *scores]], is_heading=True)
    lines += [*map(_row, headings), r"\midrule"]
    for place in range(len(table.rows)):
        lines += [r"\midrule"] * (place in table.breaks)
        own = [column.cells[place] for column in [names, *ticks, *scores]]
        for name, *cells in _lines(own):
            if style.has_names:
                cells.insert(0, name)
            elif name:
                cells[: len(ticks)] = [rf"\multicolumn{{{len(ticks)}}}{{@{{}}l}}{{{name}}}"]
            lines.append(_row(cells))
        if style.is_stacked and place + 1 not in (len(table.rows), *table.breaks):
            lines[-1] += "[2pt]"
    return "\n".join([*lines, r"\bottomrule", r"\end{tabular}"])


def _titles(groups: list[_Group], before: int, style: _Style) -> list[str]:
    spans = [len(group.columns) for group in groups]
    edges = [""] * (len(spans) - 1) + ["@{}"]
    lines = []
    for texts in _lines([_title(group, style) for group in groups], is_heading=True):
        titles = zip(spans, edges, texts, strict=True)
        cells = [rf"\multicolumn{{{span}}}{{c{edge}}}{{{text}}}" for span, edge, text in titles]
        lines.append(_row([""] * before + cells))
    starts = [before + 1 + sum(spans[:place]) for place in range(len(spans))]
    rules = (rf"\cmidrule(l){{{a}-{a + span - 1}}}" for a, span in zip(starts, spans, strict=True))
    return [*lines, "".join(rules)]


def _lines(cells: list[list[str]], is_heading: bool = False) -> list[list[str]]:
    """Turn a row of multi-line cells into LaTeX rows, aligned at the bottom if it is a heading."""
    height = max(map(len, cells))
    padded = [
        [""] * (height - len(lines)) + lines if is_heading else lines + [""] * (height - len(lines))
        for lines in cells
    ]
    rows = [[_cell(text) for text in line] for line in zip(*padded, strict=True)]
    return [line for line in rows if any(line)] or rows[:1]
