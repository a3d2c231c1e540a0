"""The report and its tables as Markdown."""

import re
from collections.abc import Iterator

from ablate.report.document import (
    Block,
    Bullets,
    Code,
    Document,
    Heading,
    Picture,
    Strong,
    Table,
    one_line,
)

TABLE_WIDTH = 120
# An underscore inside a word is not markup, and repeat_copy reads better without a backslash.
_MARKUP = re.compile(r"[\\`*\[\]<|&#~$]|(?<![^\W_])_|_(?![^\W_])")
_BLOCK_START = re.compile(r"^(\d+(?=[.)])|(?=[-+=>]))")


def escape(text: str) -> str:
    return _MARKUP.sub(r"\\\g<0>", one_line(text).strip())


def _paragraph(text: str) -> str:
    """Also keep its first word from starting a list or a quotation."""
    return _BLOCK_START.sub(r"\1\\", escape(text))


def page(document: Document) -> str:
    parts = [f"# {escape(document.title)}", *map(_paragraph, document.introduction)]
    parts += [f"> {_paragraph(notice)}" for notice in document.notices]
    for section in document.sections:
        parts.append(f"## {section.title}")
        for block in section.blocks:
            parts += _block(block)
    return "\n\n".join(parts) + "\n"


def _block(block: Block) -> Iterator[str]:
    match block:
        case Table():
            yield from (f"#### {escape(block.title)}", table(block).rstrip())
        case Picture():
            yield f"![{escape(block.title)}](figures/{block.name}.png)"
            yield _paragraph(f"{block.title}. {block.note}")
        case Bullets():
            yield f"### {escape(block.heading)}"
            yield "\n".join(
                f"- **{escape(headline)}** {escape(text)}" if headline else f"- {_paragraph(text)}"
                for text, headline in block.statements
            )
        case Heading():
            yield f"### {escape(block.text)}"
        case Code():
            yield "\n".join(f"    {one_line(line)}" for line in block.text.splitlines())
        case str():
            yield _paragraph(block)


def table(whole: Table) -> str:
    return "\n\n".join([*map(_grid, whole.split(TABLE_WIDTH)), _paragraph(whole.note)]) + "\n"


def _grid(piece: Table) -> str:
    """Markdown has no cells that span columns, so a group's name heads its first column."""
    header, rules, previous = [], [], ""
    for place, column in enumerate(piece.columns):
        starts_group = column.group not in ("", previous)
        header.append(f"{column.group}: {column.label}" if starts_group else column.label)
        rules.append(":--" if column.wraps or not place else "--:")
        previous = column.group
    lines = [list(map(escape, header)), rules, *([*map(_cell, row)] for row in piece.rows)]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def _cell(text: str) -> str:
    return f"**{escape(text)}**" if isinstance(text, Strong) else escape(text)
