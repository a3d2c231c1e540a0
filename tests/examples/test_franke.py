import math

import pytest
import torch

from ablate import Batch
from examples.franke.franke import TheirBabi, TheirDNC, TheirRMSprop


def test_the_optimiser_clips_each_element_and_starts_its_mean_square_at_one():
    weight = torch.zeros(2, dtype=torch.float64, requires_grad=True)
    optimizer = TheirRMSprop([weight], lr=1.0)
    for _ in range(2):
        weight.grad = torch.tensor([50.0, -1.0], dtype=torch.float64)
        optimizer.step()
    # The first gradient counts as 10, so its mean square goes 1, 10.9, 19.81. The other stays 1.
    clipped = 1.9 * 10 / math.sqrt(10.9) + 10 / math.sqrt(19.81)
    assert weight.tolist() == pytest.approx([-clipped, 2.9])


def test_the_loss_has_a_term_for_each_word_of_an_answer():
    chances = torch.tensor([[[0.9, 0.05, 0.05], [0.5, 0.3, 0.2]]])  # [1, steps, words]
    words = torch.tensor([[2, 0]])
    batch = Batch(words, words, torch.tensor([[False, True]]))
    loss = TheirBabi.loss(None, chances.log(), batch)
    assert loss.item() == pytest.approx(-math.log(0.5 * 0.7 * 0.8))


def test_the_controller_sees_only_what_dropout_left_of_its_output():
    def last_memory(training):
        torch.manual_seed(0)
        model = TheirDNC(3, 3, hidden_size=8, cells=4, word_size=4, bypass_dropout=0.5)
        model.use_backend("reference")
        return [model.train(training).run(torch.ones(1, steps, 3))[1].memory for steps in (1, 2)]

    (first, second), (first_dropped, second_dropped) = last_memory(False), last_memory(True)
    assert torch.equal(first, first_dropped)
    assert not torch.allclose(second, second_dropped)
