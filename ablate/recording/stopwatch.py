"""What a process's steps cost, by the clock and in processor time."""

import time
from typing import NamedTuple


class Cost(NamedTuple):
    seconds: float = 0.0
    processor_seconds: float = 0.0


class Stopwatch:
    """Charges a step that compiled or warmed up at the mean of the others."""

    def __init__(self) -> None:
        self._steps = {False: 0, True: 0}  # by whether they were warm-up
        self._costs = {False: Cost(), True: Cost()}
        self.start()

    def start(self) -> None:
        """Start a step's clock, leaving out the time since the last step."""
        self._wall, self._processor = time.perf_counter(), time.process_time()

    def lap(self, steps: int, *, is_warm_up: bool) -> None:
        wall, processor = self._wall, self._processor
        self.start()
        before = self._costs[is_warm_up]
        self._steps[is_warm_up] += steps
        self._costs[is_warm_up] = Cost(
            before.seconds + self._wall - wall,
            before.processor_seconds + self._processor - processor,
        )

    def mean(self, *, of_warm_up: bool = False) -> Cost | None:
        """Return the cost of one step, or None if there has been none of that kind."""
        steps = self._steps[of_warm_up]
        return Cost(*(total / steps for total in self._costs[of_warm_up])) if steps else None
