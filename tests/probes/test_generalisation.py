import pytest
import torch
from torch import nn

from ablate import LSTM
from ablate.probes import generalisation
from ablate.tasks.copy import Copy
from ablate.tasks.delayed_cue import DelayedCue
from ablate.tasks.key_value import KeyValue
from ablate.tasks.repeat_copy import RepeatCopy
from tests.support.in_memory import InMemory


class Copier(nn.Module):
    """Copies as many vectors as it has cells, and gets every bit of the others wrong."""

    def __init__(self, input_size, output_size, cells=5):
        super().__init__()
        self.cells = cells

    def forward(self, inputs):
        shown, blank = inputs.chunk(2, dim=1)
        return torch.cat([blank, shown[:, : self.cells], -shown[:, self.cells :]], 1)


def points(subject, **options):
    return {(name, x): value for name, value, x in generalisation(subject, **options)}


def test_error_by_length_with_the_trained_and_a_larger_memory():
    found = points(InMemory(Copier, Copy, max_length=4), cell_factor=2)
    assert found == pytest.approx(
        {
            (name, length): max(0, 1 - cells / (length + 1))
            for name, cells in [("length", 5), ("length, 2x cells", 10)]
            for length in (4, 6, 8, 12, 16)
        }
    )


def test_each_size_of_a_task_grows_in_turn():
    subject = InMemory(LSTM, RepeatCopy, max_length=3, max_repeats=2)
    assert list(points(subject, factors=[1, 4])) == [
        ("length", 3),
        ("length", 12),
        ("repeats", 2),
        ("repeats", 8),
    ]


def test_a_single_option_can_be_named_as_the_size():
    subject = InMemory(LSTM, DelayedCue, lag=5)
    assert not points(subject)
    assert list(points(subject, sizes=["lag", "items"], factors=[2])) == [("lag", 10)]


def test_sizes_that_the_task_refuses_are_left_out():
    subject = InMemory(LSTM, KeyValue, bits=3, max_words=4)
    assert [words for _, words in points(subject)] == [4, 6, 8]
