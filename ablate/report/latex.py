"""Tables as LaTeX. They need the booktabs package and nothing else."""

import re
import unicodedata

from ablate.report.document import TICK, Column, Strong, Table, one_line

TABLE_WIDTH = 100
PROSE_SHARE = 0.7  # of the line, divided among the columns that wrap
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
    text = re.sub(r"(?<![^\s(\[])-(?=\d)", "\N{MINUS SIGN}", one_line(text))
    hyphens_apart = re.split("(?<=-)(?=-)", text)  # TeX would join -- into a dash
    return "{}".join(part.translate(_ESCAPES) for part in hyphens_apart)


def table(whole: Table) -> str:
    lines = [
        r"% Needs \usepackage{booktabs}.",
        r"\begin{table}[htbp]",
        r"\centering\footnotesize\setlength{\tabcolsep}{4pt}",
        rf"\caption{{{escape(whole.title)}. {escape(whole.note)}}}",
        rf"\label{{tab:{whole.name}}}\smallskip",
        "\n\\par\\medskip\n".join(map(_tabular, whole.split(TABLE_WIDTH))),
        r"\end{table}",
    ]
    return "\n".join(lines) + "\n"


def _tabular(piece: Table) -> str:
    prose_columns = sum(column.wraps for column in piece.columns)
    prose = f"p{{{PROSE_SHARE / max(1, prose_columns):.2f}\\linewidth}}"
    alignment = [
        prose if column.wraps else _alignment(column, bool(prose_columns) or not place)
        for place, column in enumerate(piece.columns)
    ]
    lines = [rf"\begin{{tabular}}{{{''.join(alignment)}}}", r"\toprule"]
    if piece.groups:
        spans, rules, start = [], [], 1
        for name, size in piece.groups:
            spans.append(rf"\multicolumn{{{size}}}{{c}}{{{escape(name)}}}")
            rules += [rf"\cmidrule(lr){{{start}-{start + size - 1}}}"] if name else []
            start += size
        lines += [_row(spans), "".join(rules)]
    lines += [_row([_heading(column) for column in piece.columns]), r"\midrule"]
    for place, row in enumerate(piece.rows):
        lines += [r"\midrule"] * (place in piece.breaks)
        lines.append(_row([_cell(text) for text in row]))
    return "\n".join([*lines, r"\bottomrule", r"\end{tabular}"])


def _alignment(column: Column, is_text: bool) -> str:
    return "c" if column.centred else "l" if is_text else "r"


def _heading(column: Column) -> str:
    """Stack the words of a heading under a group, which keeps its column narrow."""
    words = [escape(word) for word in column.label.split()]
    if not column.group or len(words) < 2:
        return escape(column.label)
    stacked = r"\\".join([" ".join(words[:-1]), words[-1]])
    return rf"\begin{{tabular}}[b]{{@{{}}r@{{}}}}{stacked}\end{{tabular}}"


def _cell(text: str) -> str:
    return rf"\textbf{{{escape(text)}}}" if isinstance(text, Strong) else escape(text)


def _row(cells: list[str]) -> str:
    return " & ".join(cells) + r" \\"
