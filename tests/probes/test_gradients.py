import numpy as np
import pytest
import torch
from torch import nn

from ablate import DNC
from ablate.probes import gradient_by_lag
from ablate.tasks.delayed_cue import DelayedCue
from ablate.tasks.key_value import KeyValue
from tests.support.in_memory import InMemory


class LinearRNN(nn.Module):
    """h = A h' + B x and y = C h, so the Jacobian of y by the input k steps back is C A^k B."""

    def __init__(self, input_size, output_size, radius=1.0, size=12):
        super().__init__()
        a = torch.randn(size, size)
        self.a = radius * a / torch.linalg.eigvals(a).abs().max()
        self.b, self.c = torch.randn(size, input_size), torch.randn(output_size, size)

    def forward(self, inputs):
        hidden, outputs = torch.zeros(len(inputs), len(self.a)), []
        for x in inputs.unbind(1):
            hidden = hidden @ self.a.T + x @ self.b.T
            outputs.append(hidden @ self.c.T)
        return torch.stack(outputs, 1)


def closed_form(model, lags):
    a, b, c = (matrix.double().numpy() for matrix in (model.a, model.b, model.c))
    return {k: np.linalg.norm(c @ np.linalg.matrix_power(a, k) @ b) for k in range(lags)}


def curve(subject, stage):
    return {x: value for name, value, x in gradient_by_lag(subject) if name == stage}


@pytest.mark.parametrize("radius", [0.3, 1.0, 3.0], ids=["vanishing", "steady", "exploding"])
@pytest.mark.parametrize(("stage", "trained"), [("before training", 0), ("after training", 1)])
def test_a_linear_rnn_gives_the_closed_form(radius, stage, trained):
    subject = InMemory(LinearRNN, DelayedCue, model_options={"radius": radius}, lag=50)
    expected = closed_form(subject.network(trained=trained).model, 52)
    assert curve(subject, stage) == pytest.approx(expected, rel=1e-4, abs=0)


def test_lags_count_from_the_last_answer_not_from_a_closing_flag():
    subject = InMemory(LinearRNN, KeyValue, min_words=3, max_words=3)
    expected = closed_form(subject.network().model, 7)
    assert curve(subject, "after training") == pytest.approx(expected, rel=1e-4)


def test_a_wide_output_is_estimated():
    subject = InMemory(LinearRNN, DelayedCue, bits=40, lag=3)
    expected = closed_form(subject.network().model, 5)
    assert curve(subject, "after training") == pytest.approx(expected, rel=0.3)


def test_a_dncs_norms_are_the_median_of_autograds_jacobians():
    subject = InMemory(DNC, DelayedCue, model_options={"cells": 4, "hidden_size": 8}, lag=2)
    model = subject.network(backend="reference").model
    inputs = subject.batches(subject.task())[8].inputs
    jacobian = torch.autograd.functional.jacobian(lambda x: model(x)[:, -1].sum(0), inputs)
    expected = np.median(jacobian.square().sum((0, 3)).sqrt(), axis=0)[::-1]
    assert list(curve(subject, "after training").values()) == pytest.approx(expected, rel=1e-3)


def test_a_model_without_a_time_axis_gets_no_measurement():
    def pooled(input_size, output_size):
        return nn.Sequential(nn.Flatten(), nn.Linear(3 * input_size, output_size))

    assert not list(gradient_by_lag(InMemory(pooled, DelayedCue, lag=1)))
