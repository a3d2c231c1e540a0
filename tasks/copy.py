"""Copy: store a sequence and play it back."""

import numpy as np

from ablate.interfaces import Batch
from ablate.tasks.bits import BitTask, random_bits
from ablate.tasks.options import MAX_WIDTH, check_longest, size_range, within


class Copy(BitTask):
    """Random bit vectors are shown, then a delimiter on the last channel. On the blank steps that
    follow, the model must repeat them, delimiter included."""

    def __init__(self, bits: int = 8, min_length: int = 2, max_length: int = 14) -> None:
        channels = within("bits", bits, 1, MAX_WIDTH) + 1
        super().__init__(channels, channels, size_range("length", min_length, max_length))
        check_longest(2 * (max_length + 1), channels, "bits or max_length")

    def draw(self, batch_size: int, size: int, rng: np.random.Generator) -> Batch:
        return copy_problems(self, batch_size, [size], rng)


def copy_problems(
    task: BitTask, batch_size: int, lengths: list[int], rng: np.random.Generator
) -> Batch:
    """Draw one copy problem of each length, one after another."""
    shown_steps = sum(lengths) + len(lengths)
    delimiters = np.cumsum(lengths) + np.arange(len(lengths))
    vectors = random_bits(rng, batch_size, shown_steps, task.input_size)
    vectors[:, delimiters] = False
    vectors[:, :, -1] = False
    vectors[:, delimiters, -1] = True

    sequences = task.blank(batch_size, 2 * shown_steps)
    used = 0
    for length in lengths:
        problem = vectors[:, used : used + length + 1]
        shown, answered = 2 * used, 2 * used + length + 1
        sequences.inputs[:, shown:answered] = problem
        sequences.expect(answered, problem)
        used += length + 1
    return sequences.batch()
