"""Cells as people write them: torch's own layers, and every kind of state."""

from collections import OrderedDict, namedtuple

import pytest
import torch
from torch import nn
from torch.nn import functional as F
from torch.nn.utils import parametrizations

from ablate import scan
from tests.models.compiler.comparing import (
    Cell,
    assert_like_the_loop,
    assert_same,
    sequences,
    weights,
)

Memory = namedtuple("Memory", "hidden cell")


def test_the_cells_of_torch():
    def step(self, x, state):
        memory = Memory(*self.lstm(x, state["lstm"]))
        gated = self.gru(memory.hidden, state["gru"])
        plain = self.rnn(gated, state["rnn"])
        return (plain, self.bilinear(x, plain)), {"rnn": plain, "gru": gated, "lstm": memory}

    layers = {"lstm": nn.LSTMCell(4, 4), "gru": nn.GRUCell(4, 4), "rnn": nn.RNNCell(4, 4)}
    cell = Cell(step, bilinear=nn.Bilinear(4, 4, 2), **layers)
    inputs, h = sequences(batch=19)
    assert_like_the_loop(cell, inputs, {"lstm": Memory(h, -h), "gru": h, "rnn": h})


@pytest.mark.parametrize(
    ("batch", "layers"), [(3, 2), *(pytest.param(n, n, marks=pytest.mark.slow) for n in (1, 2))]
)
def test_one_step_of_an_lstm_and_a_gru_whose_state_has_its_layers_first(batch, layers):
    def step(self, x, state):
        y, memory = self.lstm(x[None], state[0])
        z, hidden = self.gru(y.transpose(0, 1), state[1])
        return z[:, 0], (memory, hidden)

    cell = Cell(step, lstm=nn.LSTM(4, 4, layers), gru=nn.GRU(4, 4, layers, batch_first=True))
    h, c, g = torch.randn(3, layers, batch, 4)
    assert_like_the_loop(cell, sequences(batch)[0], ((h, c), g))


@pytest.mark.slow
@pytest.mark.parametrize("is_training", [True, False])
def test_a_transformer_layer_over_a_window_of_the_past(is_training):
    def step(self, x, past):
        past = torch.cat([past[:, 1:], x[:, None]], 1)
        attended, shares = self.attention(x[:, None], past, past)
        return (attended, shares, self.layer(past)), past

    attention = nn.MultiheadAttention(4, 2, dropout=0.2, batch_first=True)
    layer = nn.TransformerEncoderLayer(4, 2, 6, batch_first=True)
    cell = Cell(step, attention=attention, layer=layer).train(is_training)
    assert_like_the_loop(cell, sequences()[0], torch.randn(3, 5, 4))


def test_tied_and_normalised_weights_over_tokens():
    def step(self, token, h):
        h = (self.embedding(token) + self.normed(h) + h @ self.normed.weight).tanh()
        return self.readout(h), h

    normed = parametrizations.weight_norm(nn.Linear(4, 4))
    cell = Cell(step, embedding=nn.Embedding(6, 4), readout=nn.Linear(4, 6), normed=normed)
    cell.readout.weight = cell.embedding.weight
    cell.readout.bias.requires_grad_(False)
    tokens = torch.randint(6, (3, 5))
    tokens[0], tokens[1, 2:] = -100, 99  # padding
    assert_like_the_loop(cell, tokens, torch.randn(3, 4), [0, 2, 5])


@pytest.mark.parametrize("batch", [1, 19])
def test_attention_over_a_context_that_an_encoder_made(batch):
    encoder = nn.Linear(2, 4)
    context = encoder(torch.randn(batch, 6, 2))
    is_hidden = torch.arange(6) > torch.randint(6, (batch, 1))

    def step(x, h):
        scores = (context @ (x + h)[..., None])[..., 0].masked_fill(is_hidden, -torch.inf)
        h = (scores.softmax(1)[..., None] * context).sum(1) + encoder(h[:, :2])
        return h, h

    lengths = torch.randint(1, 6, (batch,))
    assert_like_the_loop(step, *sequences(batch), lengths, others=list(encoder.parameters()))


class Spike(torch.autograd.Function):
    @staticmethod
    def forward(context, voltage, threshold):
        context.save_for_backward(voltage - threshold)
        return (voltage > threshold).float()

    @staticmethod
    def backward(context, gradient):
        slope = gradient / (1 + context.saved_tensors[0].abs()) ** 2
        return slope, -slope.sum(0)


def test_a_surrogate_gradient_and_a_state_of_whole_numbers_and_booleans():
    def step(self, x, state):
        voltage, count, has_fired, clock = state
        spikes = Spike.apply(voltage + x, self.threshold)
        voltage = 0.9 * (voltage + x) - spikes + 0.1 * has_fired + 0.01 * clock[:, None]
        return (spikes, count), (
            voltage,
            count + spikes.long(),
            has_fired | (spikes > 0),
            clock + 1,
        )

    inputs, voltage = sequences()
    state = voltage, torch.zeros(3, 4).long(), voltage > 1, torch.zeros(3).int()
    assert_like_the_loop(Cell(step, threshold=weights(4)), inputs, state, [5, 0, 2])


def test_a_memory_that_is_written_at_a_pointer_and_shifted_in_a_circle():
    def step(self, x, state):
        memory, pointer = state[0].clone(), state[1]
        memory[torch.arange(len(x)), pointer] = x
        memory[:, 0, 1:] *= 0.5
        return self.shift(memory), (memory, (pointer + 1) % 3)

    cell = Cell(step, shift=nn.Conv1d(3, 2, 3, padding=1, padding_mode="circular"))
    assert_like_the_loop(cell, sequences()[0], (torch.randn(3, 3, 4), torch.tensor([0, 2, 2])))


@pytest.mark.parametrize(
    "pick", [lambda h: h.topk(4).indices, lambda h: h.argsort(1)[:, :4]], ids=["topk", "argsort"]
)
def test_units_that_are_picked_among_the_ties_of_a_first_state_of_zeros(pick):
    def step(self, x, h):
        is_active = torch.zeros_like(h).scatter(1, pick(h), 1.0)
        h = torch.lerp(h, self.layer(x).tanh(), is_active)
        return h, h

    assert_like_the_loop(Cell(step, layer=nn.Linear(4, 24)), sequences()[0], torch.zeros(3, 24))


def test_a_lazy_layer_compiles_once_it_has_its_weights():
    cell = Cell(lambda self, x, h: (self.layer(x), h), layer=nn.LazyLinear(2))
    scan(cell, *sequences())
    assert_like_the_loop(cell, *sequences())


def test_empty_tensors():
    def step(self, x, state):
        y = F.linear(torch.cat([x[0], state[0]], 1), self.w) + F.linear(x[1], self.nothing)
        return (y, x[1]), (state[0] * 2, y.tanh() + state[1])

    cell = Cell(step, w=weights(4, 4), nothing=nn.Parameter(torch.empty(4, 0)))
    inputs, h = sequences()
    assert_like_the_loop(cell, (inputs, inputs[..., :0]), (h[:, :0], h))


@pytest.mark.parametrize("heads", [2, pytest.param(4, marks=pytest.mark.slow)])
def test_a_matrix_that_a_few_heads_read_in_both_directions(heads):
    """Its gradient is a sum of outer products, which the compiler writes out."""

    def step(x, matrix):
        rows, columns = x.unflatten(1, (heads, 8)).split([3, 5], -1)
        matrix = (matrix + rows[:, 0, :, None] * columns[:, 1, None]).tanh()
        return (rows @ matrix, columns @ matrix.mT), matrix

    assert_like_the_loop(step, sequences(width=8 * heads)[0], torch.randn(3, 3, 5))


def test_a_cell_without_outputs():
    assert_like_the_loop(Cell(lambda s, x, h: (None, h * s.w + x), w=weights(4)), *sequences())


def test_state_that_is_swapped_repeated_constant_or_cut_from_the_gradient():
    def step(x, state):
        a, b, c, d, e = state
        return (a, x, c * d + e), (b, a, a, torch.ones_like(d), (e + x).detach())

    assert_like_the_loop(step, sequences()[0], tuple(torch.randn(5, 3, 4)), [0, 5, 2])


@pytest.mark.parametrize("time", [1, 4])
def test_a_cell_that_makes_its_own_first_state(time):
    cell = Cell(lambda self, x, h: (self.rnn(x, h),) * 2, rnn=nn.RNNCell(4, 4))
    assert_like_the_loop(cell, sequences(time=time)[0], None)


@pytest.mark.parametrize("backend", ["compiled", "reference"])
@pytest.mark.parametrize("kind", [dict, OrderedDict])
def test_a_dict_keeps_its_kind_and_the_order_of_its_keys(kind, backend):
    def step(x, state):
        total, last = state.values()
        return last, kind(total=total + x, last=x)

    inputs, h = sequences()
    _, state = scan(step, inputs, kind(total=h, last=-h), backend=backend)
    assert type(state) is kind and list(state) == ["total", "last"]
    assert_same(state["total"], h + inputs.sum(1))


@pytest.mark.parametrize("is_in_place", [False, True])
def test_a_finished_sequence_keeps_a_state_that_the_step_overwrites(is_in_place):
    def step(x, state):
        state["sum"] = state["sum"].add_(x) if is_in_place else state["sum"] + x
        return x, state

    _, state = scan(step, torch.ones(3, 5), {"sum": torch.zeros(3)}, [0, 2, 5], "reference")
    assert state["sum"].tolist() == [0, 2, 5]
