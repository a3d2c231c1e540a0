"""Write a fitted table as floats, none of which is higher than a page."""

import math
from collections.abc import Iterator

from ablate.report.document import TICK, Strong, Table
from ablate.report.formats.latex.fitting import (
    COLUMN_WIDTH,
    Cells,
    Fitted,
    Group,
    fit,
    title,
    total_width,
)
from ablate.report.formats.latex.text import breakable, ems, escape
from ablate.report.wording.phrases import sentences, when

PAGE_HEIGHT = 520  # points, of the 550 that an article has
CAPTION_EM, CAPTION_LEADING = 10, 12
AROUND = 32  # a tabular's rules, and the space after it
ROW_GAP = 2  # between rows, if some take several lines
RAGGED = 1.2  # Broken into lines, text takes this much more room.
CHECKMARK = r"\checkmark"


def table(whole: Table) -> str:
    """Return a table as one float, or as several if it is longer than a page."""
    fitted = fit(whole := whole.in_paper or whole)
    style, kind = fitted.style, "table" if fitted.width == COLUMN_WIDTH else "table*"
    commands = rf"\centering\{style.size}\setlength{{\tabcolsep}}{{{style.gap:g}pt}}"
    if any(TICK in cells for cells in whole.rows):  # amssymb has a better one.
        commands += rf"\providecommand{{{CHECKMARK}}}{{$\surd$}}"
    caption = sentences(f"{whole.title}.", whole.note, fitted.key)
    lines = [r"% Needs \usepackage{booktabs}."]
    for place, tabulars in enumerate(_floats(whole, fitted, caption)):
        lines += [
            rf"\begin{{{kind}}}[{'htbp' if kind == 'table' else 'tp'}]",
            commands,
            rf"\caption{{{breakable(f'{whole.title}, continued.' if place else caption)}}}",
            rf"\label{{tab:{whole.name}{when(place, f'_{place + 1}')}}}\smallskip",
            "\n\\par\\medskip\n".join(tabulars),
            rf"\end{{{kind}}}",
        ]
    return "\n".join(lines) + "\n"


def _floats(whole: Table, fitted: Fitted, caption: str) -> Iterator[list[str]]:
    """Yield the tabulars of each float. A piece is cut between rows only if no float holds it."""

    def room_under(text: str) -> float:
        lines = math.ceil(RAGGED * CAPTION_EM * (5 + ems(text)) / fitted.width)
        return PAGE_HEIGHT - CAPTION_LEADING * lines

    tabulars: list[str] = []
    room, later = room_under(caption), room_under(f"{whole.title}, continued.")
    for groups in fitted.pieces:
        piece, start = _Piece(fitted, groups, whole.breaks), 0
        while True:
            end = piece.end_within(start, room)
            if tabulars and piece.height(start, len(piece.heights)) > room:
                yield tabulars
                tabulars, room = [], later
                continue
            tabulars.append(piece.tabular(start, end))
            room -= piece.height(start, end)
            if (start := end) >= len(piece.heights):
                break
            yield tabulars
            tabulars, room = [], later
    yield tabulars


class _Piece:
    """Some of a table's columns, beside those that name its rows."""

    def __init__(self, fitted: Fitted, groups: list[Group], breaks: tuple[int, ...]) -> None:
        self._style, self._groups, self._breaks = fitted.style, groups, breaks
        self._names, *self._ticks = fitted.stub.columns
        self._others = [column for group in groups for column in group.columns]
        self._fixed = math.ceil(total_width([fitted.stub, *groups], fitted.style))
        self._left = (fitted.width - self._fixed) / fitted.style.em  # for prose
        self._prose = {id(each): _longest(each) for each in self._others if each.side == "p"}
        lines = [self._lines(column) for column in [self._names, *self._others]]
        counts = [max(row) for row in zip(*lines, strict=True)]
        self._gap = ROW_GAP * (max(counts, default=1) > 1)
        head = max(len(column.heading) for column in [*fitted.stub.columns, *self._others])
        head += max((len(title(group, fitted.style)) for group in groups), default=0)
        self._head = AROUND + head * fitted.style.leading
        self.heights = [count * fitted.style.leading + self._gap for count in counts]

    def _share(self, column: Cells) -> float:
        """Return the part of the width for prose that a column takes, or 0 if it is not broken."""
        if column.side != "p" or sum(self._prose.values()) <= self._left:
            return 0
        weights = sum(map(math.sqrt, self._prose.values()))
        return math.floor(100 * math.sqrt(self._prose[id(column)]) / weights) / 100

    def _lines(self, column: Cells) -> list[int]:
        if share := self._share(column):
            return [math.ceil(RAGGED * ems(text) / (share * self._left)) for (text,) in column.rows]
        return [len(lines) for lines in column.rows]

    def height(self, start: int, end: int) -> float:
        rules = 5 * sum(start < place < end for place in self._breaks)
        return self._head + rules + sum(self.heights[start:end])

    def end_within(self, start: int, room: float) -> int:
        """Return where the rows from `start` end, if as many are taken as fit, and at least one."""
        ends = range(len(self.heights), start, -1)
        return next((end for end in ends if self.height(start, end) <= room), start + bool(ends))

    def tabular(self, start: int, end: int) -> str:
        shown = [*[self._names] * self._style.has_names, *self._ticks, *self._others]
        lines = [rf"\begin{{tabular}}{{@{{}}{''.join(map(self._side, shown))}@{{}}}}", r"\toprule"]
        if any(group.name for group in self._groups):
            lines += self._titles(len(shown) - len(self._others))
        lines += [self._row([_cell(c.heading, c.side, "b") for c in shown]), r"\midrule"]
        for place in range(start, end):
            lines += [r"\midrule"] * (place in self._breaks and place > start)
            cells = [self._text(column, place) for column in shown]
            if not self._style.has_names and any(self._names.rows[place]):
                name, across = self._text(self._names, place), len(self._ticks)
                cells[:across] = [rf"\multicolumn{{{across}}}{{@{{}}l}}{{{name}}}"]
            is_last = place + 1 in (end, *self._breaks)
            lines.append(self._row(cells) + when(self._gap and not is_last, f"[{self._gap}pt]"))
        return "\n".join([*lines, r"\bottomrule", r"\end{tabular}"])

    def _side(self, column: Cells) -> str:
        if share := self._share(column):
            return rf"p{{{share}\dimexpr\linewidth-{self._fixed}pt\relax}}"
        return column.side.replace("p", "l")

    def _text(self, column: Cells, place: int) -> str:
        if self._share(column):
            return rf"\raggedright {breakable(column.rows[place][0])}"
        return _cell(column.rows[place], column.side, "t")

    def _row(self, cells: list[str]) -> str:
        # After \raggedright, \\ would only break the cell's line.
        is_ragged = self._others and self._share(self._others[-1])
        return " & ".join(cells) + (r" \tabularnewline" if is_ragged else r" \\")

    def _titles(self, before: int) -> list[str]:
        cells, rules, start = [""] * before, [], before + 1
        for group in self._groups:
            span, edge = len(group.columns), when(group is self._groups[-1], "@{}")
            text = _cell(title(group, self._style), "c", "b")
            cells.append(rf"\multicolumn{{{span}}}{{c{edge}}}{{{text}}}")
            rules.append(when(group.name, rf"\cmidrule(l){{{start}-{start + span - 1}}}"))
            start += span
        return [self._row(cells), "".join(rules)]


def _longest(column: Cells) -> float:
    return max(ems(text) for (text,) in [column.heading, *column.rows])


def _cell(lines: list[str], side: str, edge: str) -> str:
    """Return a cell, aligned by its `edge`, t or b. A name's later lines are indented."""
    first, *later = (
        CHECKMARK if text == TICK
        else rf"\textbf{{{escape(text)}}}" if isinstance(text, Strong)
        else escape(text)
        for text in [*filter(None, lines)] or [""]
    )  # fmt: skip
    if not later:
        return first
    between = r"\\" + when((side, edge) == ("l", "t"), r"\quad ")
    opening = rf"\begin{{tabular}}[{edge}]{{@{{}}{side}@{{}}}}"
    return opening + between.join([first, *later]) + r"\end{tabular}"
