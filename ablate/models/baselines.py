"""Recurrent networks without an external memory, each with a linear read-out."""

import torch
from torch import Tensor, nn

from ablate.models.building import Streams, check_layer, linear


class _Baseline(nn.Module):
    def __init__(self, recurrence: nn.RNNBase, weight: Tensor, bias: Tensor, readout: Tensor):
        super().__init__()
        input_weight, hidden_weight = weight.tensor_split([recurrence.input_size], dim=1)
        recurrence.load_state_dict(
            {
                "weight_ih_l0": input_weight,
                "weight_hh_l0": hidden_weight,
                "bias_ih_l0": bias,
                "bias_hh_l0": torch.zeros_like(bias),
            }
        )
        # One trained bias, as in the DNC's controller: two would double its learning rate.
        recurrence.get_parameter("bias_hh_l0").requires_grad_(False)
        self.recurrence = recurrence
        self.output = linear(readout)

    def forward(self, inputs: Tensor) -> Tensor:
        """Map inputs [batch, time, input_size] to logits [batch, time, output_size]."""
        hidden, _ = self.recurrence(inputs)
        outputs: Tensor = self.output(hidden)
        return outputs


class RNN(_Baseline):
    """An Elman network, h = tanh(W [x, h'] + b), with a linear read-out.

    Args:
        input_size: features of each step's input.
        output_size: logits of each step's output.
        hidden_size: units in the recurrent layer.

    Example:
        >>> import torch, ablate
        >>> ablate.RNN(3, 2)(torch.zeros(4, 10, 3)).shape
        torch.Size([4, 10, 2])
    """

    def __init__(self, input_size: int, output_size: int, *, hidden_size: int = 32) -> None:
        check_layer(input_size, output_size, hidden_size, gates=1)
        streams = Streams()
        with torch.random.fork_rng(devices=[]):
            recurrence = nn.RNN(input_size, hidden_size, batch_first=True)
        weight = streams.xavier("rnn", hidden_size, input_size + hidden_size)
        readout = streams.xavier("output.hidden", output_size, hidden_size)
        super().__init__(recurrence, weight, torch.zeros(hidden_size), readout)


class LSTM(_Baseline):
    """One LSTM layer, initialised like the DNC's controller (forget bias 1), and a linear read-out.

    Args:
        input_size: features of each step's input.
        output_size: logits of each step's output.
        hidden_size: units in the recurrent layer.

    Example:
        >>> import torch, ablate
        >>> ablate.LSTM(3, 2)(torch.zeros(4, 10, 3)).shape
        torch.Size([4, 10, 2])
    """

    def __init__(self, input_size: int, output_size: int, *, hidden_size: int = 32) -> None:
        check_layer(input_size, output_size, hidden_size, gates=4)
        streams = Streams()
        with torch.random.fork_rng(devices=[]):
            recurrence = nn.LSTM(input_size, hidden_size, batch_first=True)
        weight, bias = streams.lstm("lstm", input_size, hidden_size)
        readout = streams.xavier("output.hidden", output_size, hidden_size)
        super().__init__(recurrence, weight, bias, readout)
