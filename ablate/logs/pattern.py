"""Parsing printed lines by the user's own pattern."""

import re
from collections.abc import Iterator

from ablate.errors import InputError
from ablate.logs.lines import Label, ParsedLine, Value, read_cell, read_line

_EXAMPLE = r"epoch (?P<epoch>\d+).*acc (?P<accuracy>\S+)"


class LinePattern:
    """The user's regular expression for printed lines, whose groups name counters and metrics."""

    def __init__(self, pattern: str) -> None:
        try:
            self._regex = re.compile(pattern)
        except (re.error, RecursionError, OverflowError) as error:
            raise InputError(
                f"The pattern is not a regular expression: {error}. Write one such as {_EXAMPLE}"
            ) from None
        groups = dict(self._regex.groupindex)
        unnamed = sorted({*range(1, self._regex.groups + 1)} - {*groups.values()})
        self._counters = {name: groups.pop(name) for name in ("epoch", "step") if name in groups}
        if len(unnamed) == 1:
            groups[""] = unnamed[0]
        if not groups:
            count = f"{len(unnamed)} unnamed groups" if unnamed else "no group for a metric"
            raise InputError(f"The pattern has {count}. Name each, as in {_EXAMPLE}")
        self._metrics = groups

    def read(self, text: str) -> Iterator[ParsedLine]:
        """Parse a line's matches. A pattern without counters takes those that the lines have."""
        if not self._counters:
            yield from (line._replace(values=[]) for line in read_line(text))
        for found in self._regex.finditer(text):
            values = [
                Value(Label(name), *read_cell(found[group]))
                for name, group in self._metrics.items()
                if found[group]
            ]
            counts: dict[str, float] = {
                name: read_cell(found[group].replace(",", ""))[1]
                for name, group in self._counters.items()
                if found[group]
            }
            yield ParsedLine(values, counts)
