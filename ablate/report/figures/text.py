"""Measuring and shortening a figure's text, and finding fonts for its letters."""

import re
from bisect import bisect_right
from functools import cache
from pathlib import Path

import matplotlib
from matplotlib.font_manager import FontProperties, findfont, findSystemFonts, fontManager
from matplotlib.ft2font import FT2Font
from matplotlib.textpath import text_to_path

from ablate.console import warn
from ablate.report.document import one_line

FONTS = Path(matplotlib.get_data_path(), "fonts", "ttf")
MOST_LINES = 6  # of one label


def wrapped(lines: list[str], width: float, size: float) -> list[str]:
    """Break lines to `width` points at font `size`. Only what needs very many is shortened."""
    shown = []
    for line in filter(str.strip, map(one_line, lines)):
        for _ in range(MOST_LINES - 1):
            if text_width(line, size) <= width:
                break
            cut = _break(line, width, size)
            shown.append(line[:cut].rstrip())
            line = line[cut:].strip()
        shown.append(fitted(line, width, size))
    return shown


def _break(line: str, width: float, size: float) -> int:
    """Return where to break a line: between a comparison's sides, after a word, or inside one."""
    fits = bisect_right(range(1, len(line)), width, key=lambda end: text_width(line[:end], size))
    for pattern in (" (?=vs )", " ", "[_/-]"):
        if ends := [
            found.end() for found in re.finditer(pattern, line) if 0 < found.start() < fits
        ]:
            return ends[-1]
    return max(1, fits)


def fitted(text: str, width: float, size: float) -> str:
    """Shorten text to `width` points at font `size`, by putting an ellipsis in its middle."""
    whole = short = one_line(text)
    while len(short) > 4 and (excess := text_width(short, size) / width) > 1:
        room = max(4, int(len(short) / excess))
        short = f"{whole[: room // 2]}…{whole[1 - (room + 1) // 2 :]}"
    return short


@cache
def text_width(text: str, size: float) -> float:
    """Return the width in points of a line of text at font `size`."""
    font = FontProperties(family=font_families(text), size=size)
    return float(text_to_path.get_text_width_height_descent(one_line(text), font, False)[0])


def font_families(text: str) -> list[str]:
    """Return the usual font, and installed ones for the letters of `text` that it lacks."""
    letters = "" if text.isascii() else filter(str.isprintable, dict.fromkeys(text))
    found = [_family_with(letter) for letter in letters]
    if None in found:
        _warn_of_boxes()
    return list(dict.fromkeys(["DejaVu Sans", *filter(None, found)]))


def pdf_font_type(families: list[str]) -> int:
    """Return how a PDF embeds these fonts: as TrueType, which publishers ask for, if all are."""
    paths = (findfont(FontProperties(family=[family])) for family in families)
    return 42 if all(path.lower().endswith(".ttf") for path in paths) else 3


@cache
def _family_with(letter: str) -> str | None:
    if ord(letter) in _letters(str(FONTS / "DejaVuSans.ttf")):
        return "DejaVu Sans"
    for path in _installed():
        if ord(letter) in _letters(path):
            fontManager.addfont(path)  # It may be newer than Matplotlib's cached list.
            return FT2Font(path).family_name
    return None


@cache
def _installed() -> list[str]:
    """Return the system's font files to try as fallbacks, plain sans-serif faces first."""

    def rank(path: str) -> tuple[bool, bool, str]:
        name = Path(path).name.lower()
        is_styled = any(word in name for word in ("bold", "italic", "oblique", "thin", "light"))
        return is_styled, "sans" not in name, name

    return sorted([*findSystemFonts(), str(FONTS / "STIXGeneral.ttf")], key=rank)


@cache
def _letters(path: str) -> frozenset[int]:
    try:
        font = FT2Font(path)
    except (OSError, RuntimeError):
        return frozenset()
    # Colour emoji are bitmaps, and macOS's last resort has a box for every letter.
    has_outlines = font.scalable and not re.search("Color|LastResort", font.family_name)
    return frozenset(font.get_charmap() if has_outlines else ())


@cache
def _warn_of_boxes() -> None:
    warn(
        "Some letters in the study's names are in no installed font, so the PDF and PNG figures "
        "show boxes for them. Install a font that has them, or give the study other labels."
    )
