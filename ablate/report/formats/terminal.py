"""Print a study's verdicts and main tables in a terminal."""

from io import StringIO

from rich import box
from rich.cells import cell_len
from rich.console import Console
from rich.table import Table as Grid
from rich.text import Text

from ablate.analysis.results.tables import Results
from ablate.analysis.study import Analysis, analyse
from ablate.report.document import Answer, Finding, Statement, Strong, Subject, Table, one_line
from ablate.report.formats.markdown import answer_table
from ablate.report.prose import answer, caveats
from ablate.report.prose.alerts import alerts
from ablate.report.prose.opening import lists, notices
from ablate.report.tables.results import headline_tables
from ablate.report.wording.protocol import scope

WIDEST_PROSE = 100
MOST_TABLE_LINES = 36
NARROWEST_CELL = 14
GAP = 2  # between columns


def print_summary(results: Results, console: Console) -> None:
    """Print a study's verdicts, their caveats, and the tables that fit on a screen."""
    draft = Console(
        file=(text := StringIO()),
        width=console.width,
        force_terminal=True,
        force_jupyter=False,
        color_system="standard",
        legacy_windows=False,
    )
    _print(analyse(results), draft)
    # Rich pads each line to its table's width, which wraps badly once it is pasted.
    for line in Text.from_ansi(text.getvalue().removesuffix("\n")).split(allow_blank=True):
        line.rstrip()
        console.print(line, soft_wrap=True)


def summary_text(results: Results) -> str:
    """Return the terminal summary of a study's verdicts and tables, as plain text."""
    console = Console(file=(text := StringIO()), width=WIDEST_PROSE, force_jupyter=False)
    print_summary(results, console)
    return text.getvalue()


def _print(analysis: Analysis, console: Console) -> None:
    width = min(console.width, WIDEST_PROSE)
    warnings = alerts(analysis)
    for text, headline, command in warnings:
        alert = Text.assemble((one_line(headline), "bold red"), " ", one_line(text))
        console.print(alert, width=width)
        _print_command(command, console)
        console.print()
    console.print(_text(scope(analysis)), width=width, end="\n\n")
    if grid := answer.grid(analysis):
        _print_answer(grid, analysis, console)
    for heading, statements in lists(analysis, with_notes=False):
        console.print(_text(heading, "bold"))
        for statement in statements:
            console.print(_bullets([statement]), width=width)
            _print_command(statement.command, console)
        console.print()
    for table in headline_tables(analysis):
        pieces = table.split(console.width)
        if len(pieces) * len(table.rows) > MOST_TABLE_LINES:
            console.print(_text(f"{table.title}: see the report."), width=width, end="\n\n")
            continue
        console.print(_text(table.title, "bold"))
        for piece in pieces:
            console.print(_grid(piece), "")
        console.print(_text(table.note, "dim"), width=width, end="\n\n")
    if reading := caveats.descriptions(analysis.plan):
        console.print(_text(" ".join(reading), "dim"), width=width, end="\n\n")
    # The first lines may have scrolled away by now.
    for text, _, command in [*notices(analysis), *(Statement(each.headline) for each in warnings)]:
        console.print(_text(text, "yellow"), width=width)
        _print_command(command, console)


def _print_command(command: str, console: Console) -> None:
    """Print a command on one line, however long, so that it can be copied."""
    if command:
        console.print(_text(f"     {command}", "cyan"), soft_wrap=True)


def _print_answer(whole: Answer, analysis: Analysis, console: Console) -> None:
    """Print the grid of verdicts, or a sentence for each row if the grid does not fit."""
    width, table = min(console.width, WIDEST_PROSE), answer_table(_terse(whole), "\n")
    console.print(_text("Answer", "bold"))
    lines = [[column.label for column in table.columns], *table.rows]
    widths = _widths([*map(list, zip(*lines, strict=True))], console.width)
    if len(table.rows) > answer.MOST_ROWS or not widths:
        console.print(_bullets([*map(Statement, answer.in_sentences(analysis))]), "", width=width)
        return
    grid = Grid(box=box.HORIZONTALS, show_edge=False, pad_edge=False, padding=(0, 0, 0, 1))
    for column, room in zip(table.columns, widths, strict=True):
        grid.add_column(Text(column.label), overflow="fold", max_width=room)
    for row in table.rows:
        grid.add_row(*(Text(cell, "bold" if isinstance(cell, Strong) else "") for cell in row))
    console.print(grid, "")
    sets = [f"{name} sets {about}." for name, about in whole.switches if about]
    if note := " ".join([*sets, table.note]).strip():
        console.print(_text(note, "dim"), width=width, end="\n\n")


def _terse(whole: Answer) -> Answer:
    """Shorten the grid of verdicts: drop switch descriptions, and write intervals as "a to b"."""

    def short(finding: Finding) -> Finding:
        detail = finding.detail.removeprefix("between ").replace(" and ", " to ")
        return finding._replace(detail=detail)

    return whole._replace(
        switches=[Subject(each.name) for each in whole.switches],
        findings=[[each and short(each) for each in line] for line in whole.findings],
    )


def _widths(columns: list[list[str]], room: int) -> list[int]:
    """Return column widths that fit in `room` characters, or [] if a word would have to break."""
    widths = [max(map(cell_len, "\n".join(cells).split("\n"))) for cells in columns]
    words = [max(map(cell_len, " ".join(cells).split()), default=0) for cells in columns]
    while sum(widths) + GAP * (len(widths) - 1) > room:
        loose = [n for n, width in enumerate(widths) if width > max(words[n], NARROWEST_CELL)]
        if not loose:
            return []
        widths[max(loose, key=widths.__getitem__)] -= 1
    return widths


def _bullets(statements: list[Statement]) -> Grid:
    bullets = Grid.grid(padding=(0, 1))
    bullets.add_column()
    bullets.add_column(overflow="fold")
    for text, headline, _ in statements:
        lead = f"{one_line(headline)} " if headline else ""
        bullets.add_row(" -", Text.assemble((lead, "bold"), one_line(text)))
    return bullets


def _text(text: str, style: str = "") -> Text:
    """Return text that Rich prints as it is. In a str, it would read markup and emoji codes."""
    return Text(one_line(text), style)


def _grid(table: Table) -> Grid:
    """Convert a table to a Rich table. Rich cannot span columns, so each group becomes one."""
    grid = Grid(box=box.HORIZONTALS, show_edge=False, pad_edge=False, padding=(0, 0, 0, 1))
    grid.add_column(_text(table.columns[0].label), overflow="fold")
    spans = table.groups[1:] or [("", 1)] * (len(table.columns) - 1)
    rows = [[_text(row[0])] for row in table.rows]
    start = 1
    for name, size in spans:
        places = range(start, start + size)
        labels = [one_line(table.columns[place].label).rpartition(" ") for place in places]
        if not name:
            labels = [("", "", "".join(label)) for label in labels]
        lines = [[upper for upper, _, _ in labels], [lower for _, _, lower in labels]]
        lines += [[one_line(row[place]) for place in places] for row in table.rows]
        widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
        upper, lower = ("  ".join(map(str.rjust, line, widths)) for line in lines[:2])
        width = max(len(name), len(lower))
        heading = [one_line(name).center(width), upper.rjust(width), lower.rjust(width)]
        grid.add_column(Text("\n".join(filter(str.strip, heading))), overflow="fold")
        for row, cells in zip(rows, table.rows, strict=True):
            parts = (
                _text(cells[place].rjust(room), "bold" if isinstance(cells[place], Strong) else "")
                for place, room in zip(places, widths, strict=True)
            )
            row.append(Text(" " * (width - len(lower))) + Text("  ").join(parts))
        start += size
    for place, row in enumerate(rows, start=1):
        grid.add_row(*row, end_section=place in table.breaks)
    return grid
