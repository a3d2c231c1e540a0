"""The networks that steer the memory. Each maps (input, state) to (output, next state)."""

from typing import Any

import torch
from torch import Tensor, nn

from ablate.models.building import Streams, layer_norm, linear


class LSTMController(nn.Module):
    """LSTM layers that each see the input and the layer below. Their outputs are concatenated.

    With `norm`, each layer normalises its four gates together, and its cell on the way out.
    """

    def __init__(
        self, input_size: int, hidden_size: int, layers: int, streams: Streams, norm: bool = False
    ) -> None:
        super().__init__()
        self.hidden_size = hidden_size
        self.output_size = layers * hidden_size
        widths = [input_size] + [input_size + hidden_size] * (layers - 1)
        self.layers = nn.ModuleList(
            linear(*streams.lstm(f"controller.{depth}", width, hidden_size))
            for depth, width in enumerate(widths)
        )
        self.norms = nn.ModuleList(map(_norm_taking_bias, self.layers)) if norm else None
        self.cell_norms = nn.ModuleList(layer_norm(hidden_size) for _ in widths) if norm else None

    @staticmethod
    def measure(input_size: int, hidden_size: int, layers: int) -> tuple[int, int]:
        """Return the weight count (without biases) and output size that these sizes would give."""
        columns = layers * input_size + (2 * layers - 1) * hidden_size
        return 4 * hidden_size * columns, layers * hidden_size

    def initial_state(self, like: Tensor) -> tuple[Tensor, ...]:
        """Return zero outputs and cells, each [layers, batch, hidden], for the batch `like`."""
        shape = (len(self.layers), len(like), self.hidden_size)
        return like.new_zeros(shape), like.new_zeros(shape)

    def forward(self, x: Tensor, state: tuple[Tensor, ...]) -> tuple[Tensor, tuple[Tensor, ...]]:
        outputs: list[Tensor] = []
        cells = []
        for depth, (layer, hidden, cell) in enumerate(zip(self.layers, *state, strict=True)):
            gates = layer(torch.cat([x, *outputs[-1:], hidden], -1))
            if self.norms:
                gates = self.norms[depth](gates)
            input_gate, forget_gate, candidate, output_gate = gates.chunk(4, -1)
            cell = forget_gate.sigmoid() * cell + input_gate.sigmoid() * candidate.tanh()
            shown = self.cell_norms[depth](cell) if self.cell_norms else cell
            outputs.append(output_gate.sigmoid() * shown.tanh())
            cells.append(cell)
        return torch.cat(outputs, -1), (torch.stack(outputs), torch.stack(cells))


class FeedForwardController(nn.Module):
    """ReLU layers with no state, so that whatever is remembered is in the memory.

    With `norm`, each layer is normalised before its ReLU.
    """

    def __init__(
        self, input_size: int, hidden_size: int, layers: int, streams: Streams, norm: bool = False
    ) -> None:
        super().__init__()
        self.output_size = hidden_size
        widths = [input_size] + [hidden_size] * (layers - 1)
        gain = nn.init.calculate_gain("relu")
        self.layers = nn.ModuleList(
            linear(gain * streams.xavier(f"controller.{depth}", hidden_size, width))
            for depth, width in enumerate(widths)
        )
        self.norms = nn.ModuleList(map(_norm_taking_bias, self.layers)) if norm else None

    @staticmethod
    def measure(input_size: int, hidden_size: int, layers: int) -> tuple[int, int]:
        return hidden_size * (input_size + (layers - 1) * hidden_size), hidden_size

    def initial_state(self, like: Tensor) -> tuple[Tensor, ...]:
        return ()

    def forward(self, x: Tensor, state: tuple[Tensor, ...]) -> tuple[Tensor, tuple[Tensor, ...]]:
        for depth, layer in enumerate(self.layers):
            x = (self.norms[depth](layer(x)) if self.norms else layer(x)).relu()
        return x, state


def _norm_taking_bias(layer: Any) -> nn.LayerNorm:
    """Return a layer norm that takes over the layer's bias, which it would otherwise rescale."""
    norm = layer_norm(layer.out_features)
    norm.bias, layer.bias = layer.bias, None
    return norm
