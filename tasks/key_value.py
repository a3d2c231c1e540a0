"""Key-value retrieval: look a word up by one half and give the other."""

import numpy as np

from ablate.interfaces import Batch
from ablate.tasks.bits import Bits, BitTask, Sequences, distinct_vectors, require_distinct
from ablate.tasks.options import MAX_ITEMS, MAX_WIDTH, check_longest, size_range, within


class KeyValue(BitTask):
    """Words made of a key and a value are shown. After a flag step the keys come again, shuffled,
    and the model must answer each with its value in the same step."""

    phases = 1  # rounds of queries; each adds a flag channel

    def __init__(
        self, bits: int = 6, min_words: int = 2, max_words: int = 16, sorted_keys: bool = True
    ) -> None:
        self.bits = within("bits", bits, 1, MAX_WIDTH)
        self.sorted_keys = sorted_keys
        words = size_range("words", min_words, max_words, most=MAX_ITEMS)
        super().__init__(2 * bits + self.phases, bits, words)
        check_longest((1 + self.phases) * (max_words + 1), self.input_size, "bits or max_words")
        require_distinct("max_words", max_words, bits)

    def draw(self, batch_size: int, size: int, rng: np.random.Generator) -> Batch:
        sequences, keys, values = self.show_words(batch_size, size, rng)
        self.ask(sequences, size + 1, keys, values, rng)
        sequences.inputs[:, size :: size + 1, -1] = True
        return sequences.batch()

    def show_words(
        self, batch_size: int, words: int, rng: np.random.Generator
    ) -> tuple[Sequences, Bits, Bits]:
        """Return sequences that show new words, and the keys and values [batch, words, bits]."""
        keys = distinct_vectors(rng, batch_size, words, self.bits, ascending=self.sorted_keys)
        values = distinct_vectors(rng, batch_size, words, self.bits)
        sequences = self.blank(batch_size, (1 + self.phases) * (words + 1))
        sequences.inputs[:, :words, : self.bits] = keys
        sequences.inputs[:, :words, self.bits : 2 * self.bits] = values
        return sequences, keys, values

    def ask(
        self, sequences: Sequences, start: int, cues: Bits, answers: Bits, rng: np.random.Generator
    ) -> None:
        """From step `start`, show the cues shuffled in the key's channels, and expect answers."""
        batch_size, words, _ = cues.shape
        shuffle = np.arange(batch_size)[:, None], rng.random((batch_size, words)).argsort(axis=1)
        sequences.inputs[:, start : start + words, : self.bits] = cues[shuffle]
        sequences.expect(start, answers[shuffle])
