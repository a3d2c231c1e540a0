"""Two-way key-value retrieval: either half of a word can be the query."""

import numpy as np
import torch

from ablate.interfaces import Batch
from ablate.tasks.key_value import KeyValue


class KeyValueTwoWay(KeyValue):
    """Words made of a key and a value are shown. First the keys come again, shuffled, each to be
    answered with its value. Then the values come, each to be answered with its key.

    `Batch.groups` is 1 on the first round of queries, 2 on the second and 0 elsewhere.
    """

    phases = 2

    def draw(self, batch_size: int, size: int, rng: np.random.Generator) -> Batch:
        sequences, keys, values = self.show_words(batch_size, size, rng)
        first, second = size + 1, 2 * (size + 1)
        self.ask(sequences, first, keys, values, rng)
        self.ask(sequences, second, values, keys, rng)
        sequences.inputs[:, size :: size + 1, -2:] = [[True, False], [False, True], [True, True]]

        phase = sequences.mask.astype(np.int64)
        phase[:, second:] *= 2
        return sequences.batch()._replace(groups=torch.from_numpy(phase))
