"""Associative recall: find an item by its content, then step to the next."""

import numpy as np

from ablate.interfaces import Batch
from ablate.tasks.bits import BitTask, distinct_vectors, require_distinct
from ablate.tasks.options import MAX_ITEMS, MAX_STEPS, MAX_WIDTH, check_longest, size_range, within

SEPARATOR, END = -2, -1  # the flag channels


class AssociativeRecall(BitTask):
    """A list of items is shown, each a few bit vectors long. Then one of them is shown again, and
    the model must give the item that came after it."""

    def __init__(
        self, bits: int = 8, item_length: int = 3, min_items: int = 2, max_items: int = 16
    ) -> None:
        self.bits = within("bits", bits, 1, MAX_WIDTH)
        self.item_length = within("item_length", item_length, 1, MAX_STEPS)
        items = size_range("items", min_items, max_items, least=2, most=MAX_ITEMS)
        super().__init__(bits + 2, bits + 2, items)
        steps = (max_items + 1) * (item_length + 1) + item_length
        check_longest(steps, self.input_size, "bits, item_length or max_items")
        require_distinct("max_items", max_items, bits * item_length)

    def draw(self, batch_size: int, size: int, rng: np.random.Generator) -> Batch:
        items = distinct_vectors(rng, batch_size, size, self.item_length * self.bits)
        items = items.reshape(batch_size, size, self.item_length, self.bits)
        rows, asked = np.arange(batch_size), rng.integers(size - 1, size=batch_size)

        # The list and the query are blocks of one item and one flag step.
        blocks = np.zeros((batch_size, size + 1, self.item_length + 1, self.input_size), np.bool_)
        blocks[:, :size, :-1, : self.bits] = items
        blocks[:, size, :-1, : self.bits] = items[rows, asked]
        blocks[:, : size - 1, -1, SEPARATOR] = True
        blocks[:, size - 1 :, -1, END] = True

        shown_steps = (size + 1) * (self.item_length + 1)
        sequences = self.blank(batch_size, shown_steps + self.item_length)
        sequences.inputs[:, :shown_steps] = blocks.reshape(batch_size, shown_steps, -1)
        sequences.expect(shown_steps, items[rows, asked + 1])
        return sequences.batch()
