"""Delayed cue: one piece of information has to cross a lag."""

import numpy as np
from torch import Tensor

from ablate.interfaces import Batch
from ablate.tasks.bits import BitTask, random_bits, summed_bit_loss
from ablate.tasks.options import MAX_STEPS, MAX_WIDTH, check_longest, within

CUE, QUERY = -2, -1  # the flag channels


class DelayedCue(BitTask):
    """A marked cue is shown, then random distractors. On the last step, which is marked as the
    query, the model must give the cue."""

    def __init__(self, bits: int = 4, lag: int = 20) -> None:
        self.bits = within("bits", bits, 1, MAX_WIDTH)
        super().__init__(bits + 2, bits, range(within("lag", lag, 0, MAX_STEPS), lag + 1))
        check_longest(lag + 2, self.input_size, "bits or lag")

    def draw(self, batch_size: int, size: int, rng: np.random.Generator) -> Batch:
        vectors = random_bits(rng, batch_size, 1 + size, self.bits)
        sequences = self.blank(batch_size, size + 2)
        sequences.inputs[:, :-1, : self.bits] = vectors
        sequences.inputs[:, 0, CUE] = True
        sequences.inputs[:, -1, QUERY] = True
        sequences.expect(size + 1, vectors[:, :1])
        return sequences.batch()

    def loss(self, outputs: Tensor, batch: Batch) -> Tensor:
        """Score the query step alone, so that every gradient has to cross the lag."""
        return summed_bit_loss(outputs[:, -1], batch.targets[:, -1])
