"""Values and comments written so that a study file reads them back as the same text."""

import math
import re
from textwrap import wrap

import yaml

from ablate.cli.scaffold.editors import SCHEMA_LINE

WIDTH = 100
_PLAIN = re.compile(r"[A-Za-z_][\w./-]*( [\w./-]+)*", re.ASCII)
_YAMLS_WORDS = re.compile(r"y|n|yes|no|on|off|true|false|null", re.IGNORECASE)


def quoted(text: str) -> str:
    if _PLAIN.fullmatch(text) and not _YAMLS_WORDS.fullmatch(text):
        return text
    return yaml.safe_dump(text, default_style='"', allow_unicode=True, width=math.inf).rstrip()


def escaped(text: str) -> str:
    """Keep `${` from being read as an interpolation."""
    return re.sub(r"(\\*)\$\{", r"\1\1\\${", text)


def literal(value: object) -> str:
    if isinstance(value, str):
        return quoted(escaped(value))
    return yaml.safe_dump([value], default_flow_style=True, width=math.inf).strip()[1:-1]


def one_line(text: str) -> str:
    return " ".join("".join(c if c.isprintable() else " " for c in text).split())


def remarked(line: str, remark: str) -> str:
    """Add a comment, cut to fit."""
    text, room = one_line(remark), max(WIDTH - len(line) - 4, 50)
    if len(text) > room:
        text = text[: room - 3].rsplit(" ", 1)[0] + "..."
    return f"{line}  # {text}" if text else line


class StudyText:
    """A study file that is written line by line."""

    def __init__(self) -> None:
        self._lines = [SCHEMA_LINE]
        self.blanks: list[tuple[int, str]] = []  # the line, and what it needs

    @property
    def text(self) -> str:
        return "\n".join(self._lines) + "\n"

    def _add(self, line: str, remark: str = "") -> None:
        self._lines.append(remarked(line, remark))

    def _comment(self, text: str, indent: int = 0) -> None:
        self._lines += (f"{' ' * indent}# {row}" for row in wrap(one_line(text), WIDTH - 4))

    def _blank(self, line: str, wanted: str, hint: str) -> None:
        self._lines.append(f"{line}  # FILL IN: {one_line(hint or wanted)}")
        self.blanks.append((len(self._lines), one_line(wanted)))
