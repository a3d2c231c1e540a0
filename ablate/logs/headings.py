"""How far a heading on a line of its own, such as `Train epoch 1`, reaches."""

import math
import re
from collections.abc import Sequence

from ablate.logs.lines import NEW_BEST, ParsedLine, heading_of, label_of, splits_in
from ablate.logs.names import TRAINING

_LETTER = re.compile(r"[^\W\d_]")


class Heading:
    """The split that stands over the lines being printed, or a `New best!` over the next one.

    It waits for its values across blank lines, rules and bars. It ends at other text, and at a
    line with its own count. One of training also stands over the steps and bars of its epoch.
    """

    def __init__(self) -> None:
        self._split = ""
        self._has_values = self._is_spaced = self._is_new_best = False

    def follow(self, text: str, lines: Sequence[ParsedLine]) -> None:
        """Take note of a line without values."""
        if lines and lines[0].is_bar:
            if self._split and self._ends_at_bar(text):
                self._split = ""
        elif _LETTER.search(text):
            self._split, self._is_new_best = heading_of(text), bool(NEW_BEST.search(text))
            self._has_values = self._is_spaced = False
        elif not self._has_values:
            self._is_spaced = self._split in TRAINING
        elif not self._is_spaced:  # A gap closes a block, unless it also opened it.
            self._split = ""

    def _ends_at_bar(self, text: str) -> bool:
        if self._split in TRAINING:
            return not splits_in(text) <= TRAINING
        return self._has_values or bool(splits_in(text) & TRAINING)

    def over(self, line: ParsedLine, epoch: float) -> ParsedLine:
        """Return a line with the heading that it stands under. `epoch` is the latest before it."""
        if self._is_new_best and line.values:
            self._is_new_best = False
            line = line if line.counts else line._replace(best="new")
        if self._split and line.counts and (line.values or line.is_bar):
            is_within = math.isfinite(epoch) and line.counts.get("epoch", epoch) == epoch
            is_step = self._split in TRAINING and "epoch" not in line.counts
            if not (is_within and (line.is_bar or is_step)):
                self._split = ""
        if not (self._split and line.values):
            return line
        self._has_values |= not (line.is_bar and self._split in TRAINING)
        values = []
        for value in line.values:
            name, own, kind = value.label
            values.append(value._replace(label=label_of(name, own or self._split, kind)))
        return line._replace(values=values)
