"""Repeated copy: copy problems that together outnumber the cells, so memory must be reused."""

from collections.abc import Iterator
from itertools import islice

import numpy as np
import torch

from ablate.interfaces import Batch
from ablate.tasks.bits import TEST_BATCHES, BitTask, numpy_generator, spread
from ablate.tasks.copy import copy_problems
from ablate.tasks.options import MAX_WIDTH, check_longest, size_range, within


class RepeatCopy(BitTask):
    """Several independent copy problems in a row. Each shows random bit vectors and a delimiter on
    the last channel, which the model must repeat on the blank steps that follow."""

    def __init__(
        self,
        bits: int = 8,
        min_length: int = 2,
        max_length: int = 14,
        min_repeats: int = 1,
        max_repeats: int = 8,
    ) -> None:
        channels = within("bits", bits, 1, MAX_WIDTH) + 1
        super().__init__(channels, channels, size_range("repeats", min_repeats, max_repeats))
        self.lengths = size_range("length", min_length, max_length)
        steps = 2 * (max_length + 1) * max_repeats
        check_longest(steps, channels, "bits, max_length or max_repeats")

    def draw(self, batch_size: int, size: int, rng: np.random.Generator) -> Batch:
        lengths = rng.integers(self.lengths.start, self.lengths.stop, size)
        return copy_problems(self, batch_size, lengths.tolist(), rng)

    def test_batches(self, batch_size: int, generator: torch.Generator) -> Iterator[Batch]:
        """Yield test batches that span the problems' lengths as well as their number."""
        rng = numpy_generator(generator)
        repeats = spread(self.sizes, TEST_BATCHES)
        lengths = iter(rng.permutation(spread(self.lengths, sum(repeats))).tolist())
        for count in repeats:
            yield copy_problems(self, batch_size, list(islice(lengths, count)), rng)
