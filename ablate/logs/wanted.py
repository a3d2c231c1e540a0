"""What a reader is asked to find."""

from collections.abc import Collection
from dataclasses import dataclass

from ablate.logs.names import fold


@dataclass(frozen=True)
class Wanted:
    metric: str  # empty: only list the names
    others: Collection[str] | None = None  # the other metrics to keep; by default all
    step: str | None = None  # the column that counts steps, if the user named it
    pattern: str | None = None  # for lines of text
    is_named: bool = False  # The user named the files, so a fault in one is no reason to skip it.
    is_only_file: bool = False

    def is_scored(self, name: str) -> bool:
        return bool(self.metric) and fold(name) == fold(self.metric)

    def keeps(self, name: str) -> bool:
        return self.others is None or fold(name) in map(fold, self.others) or self.is_scored(name)
