"""The baselines against their recurrences, written out."""

import pytest
import torch
from torch.testing import assert_close

from ablate import LSTM, RNN


def rnn_step(total, cell):
    return total.tanh(), cell


def lstm_step(total, cell):
    i, f, g, o = total.chunk(4, -1)
    cell = f.sigmoid() * cell + i.sigmoid() * g.tanh()
    return o.sigmoid() * cell.tanh(), cell


@pytest.mark.parametrize(("kind", "step"), [(RNN, rnn_step), (LSTM, lstm_step)])
@pytest.mark.parametrize(("batch", "time", "size"), [(1, 1, 1), (3, 9, 6), (16, 20, 37)])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_outputs_and_gradients_follow_the_recurrence(kind, step, batch, time, size, dtype):
    model = kind(5, 4, hidden_size=size).to(dtype)
    inputs = torch.randn(batch, time, 5, dtype=dtype, requires_grad=True)
    layer, outputs = model.recurrence, []
    hidden = cell = inputs.new_zeros(batch, size)
    for x in inputs.unbind(1):
        total = x @ layer.weight_ih_l0.T + hidden @ layer.weight_hh_l0.T + layer.bias_ih_l0
        hidden, cell = step(total, cell)
        outputs.append(model.output(hidden))
    got, wanted = model(inputs), torch.stack(outputs, 1)
    assert_close(got, wanted)

    leaves = [inputs, *(parameter for parameter in model.parameters() if parameter.requires_grad)]
    upstream = torch.randn_like(got)
    gradients = (torch.autograd.grad(result, leaves, upstream) for result in (got, wanted))
    assert_close(*gradients, rtol=1e-4, atol=1e-4)


def test_the_lstm_starts_with_a_forget_bias_of_one_and_trains_one_bias():
    layer = LSTM(5, 4, hidden_size=2).recurrence
    assert (layer.bias_ih_l0 + layer.bias_hh_l0).tolist() == [0, 0, 1, 1, 0, 0, 0, 0]
    assert layer.bias_ih_l0.requires_grad and not layer.bias_hh_l0.requires_grad
