"""The user's own regular expression for the lines that hold a metric."""

import re
from collections.abc import Iterator

from ablate.errors import InputError
from ablate.logs.lines import Line, read_captured

UNNAMED = ""  # the name of an unnamed group's values, which are the scored metric's
_EXAMPLE = r"epoch (?P<epoch>\d+).*acc (?P<accuracy>\S+)"


class LinePattern:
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
            groups[UNNAMED] = unnamed[0]
        if not groups:
            count = f"{len(unnamed)} unnamed groups" if unnamed else "no group for a metric"
            raise InputError(f"The pattern has {count}. Name each, as in {_EXAMPLE}")
        self._metrics = groups

    def read(self, text: str) -> Iterator[Line]:
        for found in self._regex.finditer(text):
            values = [
                (name, *read_captured(found[group]))
                for name, group in self._metrics.items()
                if found[group]
            ]
            counts = {
                name: read_captured(found[group].replace(",", ""))[0]
                for name, group in self._counters.items()
                if found[group]
            }
            yield Line(values, counts.get("epoch"), counts.get("step"))
