"""The tables of docs/reference/study-keys.md, as rows by key."""

import re
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).parents[2]


class Row(NamedTuple):
    default: str
    meaning: str

    def description(self):
        """What an editor shows: plain text, which needs no other page."""
        text = re.sub(r"\[([^][]+)\]\([^)]*\)", r"\1", self.meaning)
        if self.default not in ("", "required"):
            text += f" Default: {self.default}."
        return text.replace("`", "")


def read_rows():
    rows = {}
    for line in (ROOT / "docs/reference/study-keys.md").read_text("utf-8").splitlines():
        if line.startswith("| `"):
            keys, default, meaning = (cell.strip() for cell in line.split("|")[1:-1])
            for key in re.findall("`(.+?)`", keys):
                assert key not in rows, f"{key} is listed twice"
                rows[key] = Row(default, meaning)
    return rows
