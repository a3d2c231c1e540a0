"""Descriptions of runs and experiments: Markdown, which we share with whoever types notes there."""

import re
from html import escape

from ablate.runs.files import digest

DESCRIPTION = "mlflow.note.content"
LONGEST_TAG = 5_000  # bytes. MLflow cuts a tag at 8,000 characters and a parameter at 6,000.
_END = "\n\n<!-- ablate rewrites what is above, so write below. {length}:{digest} -->"
_ANY_END = re.compile(r"\s*<!-- ablate rewrites what is above[^>]* (\d+):(\w+) -->")
# MLflow's Markdown also makes links of addresses and @names, and pictures of :names:.
_MEANINGFUL = re.compile(r"[\\`*\[\]<>&#|~@]|:(?! )|(?<=www)\.|(?<![^\W_])_|_(?![^\W_])", re.I)


def as_text(text: str) -> str:
    """Return Markdown that shows `text` as it is, on one line."""
    line = _MEANINGFUL.sub(_reference, " ".join(text.split()))
    return re.sub(r"^[-+=]|^\d(?=\d*[.)] )", _reference, line)


def as_code(command: str) -> str:
    """Return HTML that shows a command as code, even one with backticks that would end a fence."""
    return "<pre>" + re.sub(r"[\r\n]", _reference, escape(command, quote=False)) + "</pre>"


def has_ours(description: str) -> bool:
    return bool(_ANY_END.search(description))


def rewritten(description: str, ours: str) -> str:
    """Return a description with `ours` in place of what we last wrote, and all notes kept.

    What someone has edited counts as a note.
    """
    notes = description
    if end := _ANY_END.search(description):
        above, below = description[: end.start()], description[end.end() :]
        start = max(0, len(above) - int(end[1]))
        notes = (above[:start] if digest(above[start:]) == end[2] else above) + below
    marked = ours + _END.format(length=len(ours), digest=digest(ours))
    both = f"{marked}\n\n{notes.strip()}".strip()
    return both if fits(both) else notes.strip()  # MLflow would cut the notes.


def fits(text: str) -> bool:
    return len(text.encode(errors="replace")) <= LONGEST_TAG


def _reference(found: re.Match[str]) -> str:
    return f"&#{ord(found[0])};"
