"""Text as LaTeX, and an estimate of how wide it is set."""

import re
import string
import unicodedata
from collections.abc import Iterator
from functools import lru_cache

from ablate.report.document import TICK, Strong, one_line

LONGEST_WORD = 10  # in ems, about 20 letters; a longer one may be broken anywhere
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
# Nor does it know these signs, or raised and lowered characters such as that of β₂.
_MATHEMATICS = (
    "≈approx ≠neq ∞infty √surd ∇nabla ∂partial ∑sum ∏prod ∈in ∝propto ≪ll ≫gg ∼sim ⋅cdot "  # noqa: RUF001
    "∙bullet ∗ast ⊙odot ⊗otimes ⊕oplus ∅emptyset ★star ↔leftrightarrow ⇒Rightarrow ℓell ∆Delta "  # noqa: RUF001
    "ϵepsilon ϕphi ϑvartheta ςvarsigma"
)
_SIGNS = {entry[0]: rf"$\{entry[1:]}$" for entry in _MATHEMATICS.split()}
_SIGNS |= {"\N{PRIME}": "$'$", "✗": r"$\times$", "\N{THIN SPACE}": r"\,"}
_ESCAPES = str.maketrans(_COMMANDS | _GREEK | _SIGNS)
_SHIFTS = {"<sub>": r"\textsubscript", "<super>": r"\textsuperscript"}


def escape(text: str) -> str:
    """Return LaTeX that prints `text` as it is."""
    text = re.sub(r"(?<![^\s(\[])-(?=\d)", "\N{MINUS SIGN}", one_line(text))
    hyphens_apart = re.split("(?<=-)(?=-)", text)  # TeX would join -- into a dash
    escaped = "{}".join(part.translate(_ESCAPES) for part in hyphens_apart)
    return re.sub(r"[^\x00-\x7f]", lambda found: _shifted(found[0]), escaped)


def _shifted(character: str) -> str:
    """Return LaTeX for a subscript or superscript character, and any other as it is."""
    if command := _SHIFTS.get(unicodedata.decomposition(character).partition(" ")[0]):
        return f"{command}{{{escape(unicodedata.normalize('NFKC', character))}}}"
    return character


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
    lines, longest = [""], max(width - indent, LONGEST_WORD)
    for word in _words(text, longest):
        for part in word if ems(word.rstrip()) > longest else [word]:
            room = width - indent * (len(lines) > 1)
            if lines[-1] and ems((lines[-1] + part).rstrip()) > max(room, (part != word) * 5):
                lines.append("")
            lines[-1] += part
    return [type(text)(line.strip()) for line in lines if line.strip()] or [""]


def _words(text: str, longest: float) -> Iterator[str]:
    """Yield the words and the parts of names. One of over `longest` ems is cut at its hyphens."""
    for word in re.findall(r"[^\s_/]*[\s_/]?", one_line(text)):
        yield from re.split(r"(?<=\w-)", word) if ems(word.rstrip()) > longest else [word]
