"""The report and its tables as Markdown."""

import html
import re
from collections.abc import Iterator

import pandas as pd

from ablate.report.document import (
    MOST_ACROSS,
    Answer,
    Block,
    Bullets,
    Chapter,
    Code,
    Column,
    Document,
    Finding,
    Heading,
    Passage,
    Picture,
    Statement,
    Strong,
    Subject,
    Table,
    one_line,
)
from ablate.report.wording.phrases import sentences, when

TABLE_WIDTH = 120
# An underscore inside a word is not markup, and repeat_copy reads better without a backslash.
_MARKUP = re.compile(r"[\\`*\[\]<|&#~$]|(?<![^\W_])_|_(?![^\W_])")
_BLOCK_START = re.compile(r"^(\d+(?=[.)])|(?=[-+=>]))")


def escape(text: str) -> str:
    """Return Markdown that shows `text` as it is, on one line."""
    return _MARKUP.sub(r"\\\g<0>", one_line(text).strip())


def _paragraph(text: str) -> str:
    """Escape text, and keep its first word from starting a list or a quotation."""
    return _BLOCK_START.sub(r"\1\\", escape(text))


def page(document: Document) -> str:
    """Return report.md."""
    parts = [f"# {escape(document.title)}"]
    parts += [_statement(alert, "> ", "> ") for alert in document.alerts]
    parts += map(_paragraph, filter(None, [document.description, document.scope]))
    parts += [_statement(notice, "> ", "> ") for notice in document.notices]
    for section in document.sections:
        parts += _section(section)
    return "\n\n".join(parts) + "\n"


def _statement(statement: Statement, start: str, indent: str) -> str:
    """Return a statement as a quotation or a list's item, with its command as a block of code."""
    text, headline, command = statement
    words = f"**{escape(headline)}** {escape(text)}" if headline else _paragraph(text)
    return start + words + when(command, f"\n{indent.rstrip()}\n{indent}    {one_line(command)}")


def _section(section: Chapter) -> Iterator[str]:
    if section.is_folded:
        about = f": {_as_html(section.summary)}" if section.summary else ""
        yield f"<details>\n<summary><b>{_as_html(section.title)}</b>{about}</summary>"
    else:
        yield f"## {section.title}"
    title = section.title
    for block in section.blocks:
        if isinstance(block, Table | Passage) and block.title != title:
            yield f"### {escape(title := block.title)}"
        elif isinstance(block, Heading):
            title = block.text
        yield from _block(block)
    if section.is_folded:
        yield "</details>"


def _as_html(text: str) -> str:
    return html.escape(one_line(text), quote=False)


def _block(block: Block) -> Iterator[str]:
    match block:
        case Table():
            yield table(block).rstrip()
        case Answer():
            yield table(answer_table(block)).rstrip()
        case Passage():
            yield f"> {_paragraph(block.text)}"
        case Picture():
            yield f"![{escape(block.title)}](figures/{block.name}.png)"
            yield f"**{escape(block.title)}.** {escape(block.note)}"
        case Bullets():
            yield f"### {escape(block.heading)}"
            yield "\n".join(_statement(each, "- ", "  ") for each in block.statements)
        case Heading():
            yield f"### {escape(block.text)}"
        case Code():
            yield "\n".join(
                f"    {one_line(line.expandtabs(4))}" for line in block.text.splitlines()
            )
        case str():
            yield _paragraph(block)


def table(whole: Table) -> str:
    """Return a table and its note, in pieces if it is wide."""
    parts = [*map(_grid, whole.split(TABLE_WIDTH)), _paragraph(whole.note)]
    return "\n\n".join(filter(None, parts)) + "\n"


def _grid(piece: Table) -> str:
    """Return a table as the lines of a Markdown table.

    Markdown has one row of headings and no spans. So a group's name heads its first column, and
    the columns' own labels follow in italics.
    """
    rules = [{"l": ":--", "c": ":-:", "r": "--:"}[side] for side in piece.alignments]
    labels = [escape(column.label) for column in piece.columns]
    lines = [labels, rules]
    if piece.groups:
        groups = [
            cell for name, size in piece.groups for cell in [escape(name), *[""] * (size - 1)]
        ]
        lines = [groups, rules, [label and f"*{label}*" for label in labels]]
    lines += [[*map(_cell, row)] for row in piece.rows]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def _cell(text: str) -> str:
    return f"**{escape(text)}**" if isinstance(text, Strong) else escape(text)


def answer_table(answer: Answer, separator: str = " ") -> Table:
    """Return the grid of verdicts as a plain table, with `separator` before each cell's details."""
    rows, columns, findings = answer.laid_out()
    is_full = len(columns) <= MOST_ACROSS
    labels = [_subject(each, separator) if is_full else one_line(each.name) for each in columns]
    return Table(
        "answer",
        "Answer",
        answer.note,
        [Column(""), *(Column(label, wraps=True) for label in labels)],
        [
            [_subject(row, separator), *(_finding(each, separator, is_full) for each in line)]
            for row, line in zip(rows, findings, strict=True)
        ],
        pd.DataFrame(),
    )


def _subject(subject: Subject, separator: str) -> str:
    return one_line(subject.name) + when(subject.about, f"{separator}({one_line(subject.about)})")


def _finding(finding: Finding | None, separator: str, is_full: bool) -> str:
    if finding is None:
        return "not run"
    verdict = ", ".join(filter(None, [finding.verdict, finding.size]))
    asides = [when(is_full or not verdict, finding.detail), one_line(finding.qualifier)]
    asides.append(when(is_full and finding.need, f"needs {finding.need}"))
    aside = "; ".join(filter(None, asides))
    text = f"{verdict}{separator}({aside})" if verdict and aside else sentences(verdict, aside)
    return Strong(text) if finding.verdict in ("helps", "hurts") else text
