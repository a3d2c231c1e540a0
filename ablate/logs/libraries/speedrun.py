"""Speedrun scripts. Source: `train_gpt.py` of KellerJordan/modded-nanogpt.

The log opens with the script's own source, and a rule of equals signs ends that.
"""

import re

_CODE = re.compile(r"import \w|from [\w.]+ import |def \w+\(|class \w+[:(]")
_RULE = re.compile(r"={20,}\s*$")


class Listing:
    """Finds the end of the source that a log opens with."""

    def __init__(self) -> None:
        self._is_open: bool | None = None  # None until the log's first words

    def ends_at(self, line: str) -> bool:
        if self._is_open is False:
            return False
        if _RULE.match(line):
            was_open, self._is_open = bool(self._is_open), self._is_open and False
            return was_open
        if self._is_open is None and line.strip() and not line.startswith("#"):
            self._is_open = bool(_CODE.match(line)) or line.startswith('"""')
        return False
