"""What the bit tasks share: their scoring, their evaluation data, and drawing bit vectors.

Batches are laid out in NumPy, whose calls on small arrays cost a fraction of torch's.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

from ablate.errors import InputError
from ablate.interfaces import Batch

Bits = NDArray[np.bool_]

TEST_BATCHES = 16
_CODE_BITS = 32  # wider vectors are told apart by this many of their bits


class BitTask(ABC):
    """A task on sequences of bit vectors, which differ in one size: a number of items, say."""

    def __init__(self, input_size: int, output_size: int, sizes: range) -> None:
        self.input_size = input_size
        self.output_size = output_size
        self.sizes = sizes

    @abstractmethod
    def draw(self, batch_size: int, size: int, rng: np.random.Generator) -> Batch:
        """Draw sequences that all have the given size."""

    def train_batch(self, batch_size: int, generator: torch.Generator) -> Batch:
        rng = numpy_generator(generator)
        return self.draw(batch_size, int(rng.integers(self.sizes.start, self.sizes.stop)), rng)

    def test_batches(self, batch_size: int, generator: torch.Generator) -> Iterator[Batch]:
        rng = numpy_generator(generator)
        for size in spread(self.sizes, TEST_BATCHES):
            yield self.draw(batch_size, size, rng)

    def loss(self, outputs: Tensor, batch: Batch) -> Tensor:
        return summed_bit_loss(outputs, batch.targets)

    def metrics(self, outputs: Tensor, batch: Batch) -> dict[str, tuple[float, float]]:
        assert batch.mask is not None
        wrong = (outputs > 0).ne_(batch.targets.bool()).logical_and_(batch.mask.unsqueeze(-1))
        answer_bits = int(batch.mask.count_nonzero()) * self.output_size
        return {"bit_error": (int(wrong.count_nonzero()), answer_bits)}

    def blank(self, batch_size: int, steps: int) -> "Sequences":
        return Sequences(batch_size, steps, self.input_size, self.output_size)


class Sequences:
    """A batch being filled in. It starts with every bit off and no answer steps."""

    def __init__(self, batch_size: int, steps: int, input_size: int, output_size: int) -> None:
        self.inputs = np.zeros((batch_size, steps, input_size), np.bool_)
        self.targets = np.zeros((batch_size, steps, output_size), np.bool_)
        self.mask = np.zeros((batch_size, steps), np.bool_)

    def expect(self, start: int, answer: Bits) -> None:
        """Make `answer` [batch, steps, channels] the first channels' target, from step `start`."""
        _, steps, channels = answer.shape
        self.targets[:, start : start + steps, :channels] = answer
        self.mask[:, start : start + steps] = True

    def batch(self) -> Batch:
        """Return the finished batch, with inputs of -1 and +1, and targets of 0 and 1."""
        inputs = self.inputs.astype(np.float32)
        inputs *= 2
        inputs -= 1
        targets = self.targets.astype(np.float32)
        return Batch(*map(torch.from_numpy, (inputs, targets, self.mask)))


def summed_bit_loss(outputs: Tensor, targets: Tensor) -> Tensor:
    """Binary cross-entropy, summed over each sequence and averaged over the batch."""
    return binary_cross_entropy_with_logits(outputs, targets, reduction="sum") / outputs.shape[0]


def numpy_generator(generator: torch.Generator) -> np.random.Generator:
    return np.random.default_rng(int(torch.randint(2**62, (), generator=generator)))


def spread(sizes: range, count: int) -> list[int]:
    """Return `count` ascending values of `sizes`, spread evenly from its first to its last."""
    if count >= len(sizes):
        return [sizes[(2 * i + 1) * len(sizes) // (2 * count)] for i in range(count)]
    return [sizes[round(i)] for i in np.linspace(0, len(sizes) - 1, count)]


def random_bits(rng: np.random.Generator, *shape: int) -> Bits:
    return rng.integers(2, size=shape, dtype=np.bool_)


def distinct_vectors(
    rng: np.random.Generator, batch_size: int, count: int, bits: int, *, ascending: bool = False
) -> Bits:
    """Draw [batch, count, bits], with no vector twice in a row of the batch.

    `ascending` orders each row as binary numbers whose first bit is the least significant.
    """
    code_bits = min(bits, _CODE_BITS)
    codes = _distinct_codes(rng, batch_size, count, 2**code_bits)
    if ascending:
        codes.sort(axis=1)
    vectors: Bits = (codes[..., None] & (1 << np.arange(code_bits))) != 0
    if bits == code_bits:
        return vectors
    return np.concatenate([random_bits(rng, batch_size, count, bits - code_bits), vectors], axis=-1)


def _distinct_codes(
    rng: np.random.Generator, batch_size: int, count: int, choices: int
) -> NDArray[np.int64]:
    if choices <= max(256, 4 * count**2):
        return rng.random((batch_size, choices)).argsort(axis=1)[:, :count]
    # With this many choices a repeat is rare, so redrawing is cheaper than shuffling them all.
    codes = rng.integers(choices, size=(batch_size, count))
    while True:
        ordered = np.sort(codes, axis=1)
        repeats = (ordered[:, 1:] == ordered[:, :-1]).any(axis=1)
        if not repeats.any():
            return codes
        codes[repeats] = rng.integers(choices, size=codes[repeats].shape)


def require_distinct(count_option: str, count: int, bits: int) -> None:
    if bits < _CODE_BITS and count > 2**bits:
        raise InputError(
            f"task.{count_option} is {count}, but {bits} bits give only {2**bits} different "
            f"patterns. Lower task.{count_option} or raise task.bits."
        )
