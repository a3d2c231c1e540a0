"""Text as LaTeX, and an estimate of how wide it is set."""

import re
import string
import unicodedata
from functools import lru_cache

from ablate.report.document import TICK, Strong, one_line

LONGEST_WORD = 8  # in ems; a longer one may be broken anywhere
MAY_BREAK = "\N{ZERO WIDTH SPACE}"
# In ems of Computer Modern, rounded up. Any other character counts as 0.56.
_WIDTHS = {
    **dict.fromkeys(string.digits + "*/", 0.5),
    **dict.fromkeys(string.ascii_uppercase + "w+±><-=#&\N{MULTIPLICATION SIGN}" + TICK, 0.8),
    **dict.fromkeys("MWm%@\N{GREEK CAPITAL LETTER DELTA}", 0.95),
    **dict.fromkeys("fjrt()_I", 0.4),
    **dict.fromkeys(".,:;il", 0.28),
    " ": 0.34,
}
BOLD = 1.16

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
    MAY_BREAK: r"\allowbreak{}",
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


def breakable(text: str) -> str:
    """Return the same for a paragraph, in which even a long name can be broken."""

    def broken(word: str) -> str:
        parts = re.split("(?<=[=._/,])", word) if ems(word) > LONGEST_WORD else [word]
        return MAY_BREAK.join(
            each for part in parts for each in wrapped(part, LONGEST_WORD) if each
        )

    return escape(" ".join(map(broken, one_line(text).split(" "))))


@lru_cache(maxsize=4096, typed=True)
def ems(text: str) -> float:
    """Estimate the width of a line of text."""
    width = sum(_WIDTHS.get(character, 0.56) for character in text)
    return width * (BOLD if isinstance(text, Strong) else 1)


def wrapped(text: str, width: float, indent: float = 0) -> list[str]:
    """Break text into lines of `width` ems: after a word or a part of a name, or in a long one."""
    if ems(text) <= width:
        return [text]
    for halves in (re.split(joint, text, maxsplit=1) for joint in ("(?<=:) ", " (?=vs )")):
        if len(halves) == 2 and max(ems(halves[0]), indent + ems(halves[1])) <= width:
            return halves
    lines = [""]
    for word in re.findall(r"[^\s_/]*[\s_/]?", one_line(text)):
        for part in word if ems(word) > max(width - indent, LONGEST_WORD) else [word]:
            room = width - indent * (len(lines) > 1)
            if lines[-1] and ems((lines[-1] + part).rstrip()) > max(room, (part != word) * 5):
                lines.append("")
            lines[-1] += part
    return [type(text)(line.strip()) for line in lines if line.strip()] or [""]
