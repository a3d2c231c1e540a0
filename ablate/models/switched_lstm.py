"""An LSTM whose gates and activations can each be switched off, as in Greff and others."""

from typing import Literal

import torch
from torch import Tensor, nn

from ablate.errors import InputError, suggest
from ablate.models.building import Streams, check_inputs, check_layer, linear, zero_padding
from ablate.models.compiler.scan import BACKENDS, backend_for, scan

_BLOCKS = ("input", "forget", "candidate", "output")  # the rows of a whole LSTM's weight


class SwitchedCell(nn.Module):
    """One step of a `SwitchedLSTM`. Only the gates named in `gates` are learned."""

    def __init__(
        self,
        weight: Tensor,
        bias: Tensor,
        gates: list[str],
        input_activation: bool,
        output_activation: bool,
        peepholes: bool,
        coupled: bool,
    ) -> None:
        super().__init__()
        self.input_activation, self.output_activation = input_activation, output_activation
        self.coupled = coupled
        self.blocks = [name for name in _BLOCKS if name in (*gates, "candidate")]
        rows = torch.arange(len(bias), device=bias.device).view(len(_BLOCKS), -1)
        kept = rows[[_BLOCKS.index(name) for name in self.blocks]].flatten()
        self.linear = linear(weight[kept], bias[kept])
        self.peepholes = nn.ParameterDict(
            {gate: nn.Parameter(torch.zeros(rows.shape[1])) for gate in gates if peepholes}
        )

    def forward(
        self, x: Tensor, state: tuple[Tensor, Tensor]
    ) -> tuple[Tensor, tuple[Tensor, Tensor]]:
        """Return the output and the next (hidden, cell), each [batch, hidden_size]."""
        hidden, cell = state
        blocks = self.linear(torch.cat([x, hidden], -1)).chunk(len(self.blocks), -1)
        sums = dict(zip(self.blocks, blocks, strict=True))
        candidate = sums["candidate"].tanh() if self.input_activation else sums["candidate"]
        keep = self._gate("forget", sums, cell)
        admit = 1 - keep if self.coupled else self._gate("input", sums, cell)
        cell = keep * cell + admit * candidate
        shown = cell.tanh() if self.output_activation else cell
        hidden = self._gate("output", sums, cell) * shown
        return hidden, (hidden, cell)

    def _gate(self, name: str, sums: dict[str, Tensor], cell: Tensor) -> Tensor | float:
        if name not in sums:
            return 1.0
        if name in self.peepholes:
            return torch.sigmoid(sums[name] + self.peepholes[name] * cell)
        return torch.sigmoid(sums[name])


class SwitchedLSTM(nn.Module):
    """One peephole LSTM layer, any part of which can be taken out, and a linear read-out.

    Args:
        input_size: features of each step's input.
        output_size: logits of each step's output.
        hidden_size: units in the recurrent layer.
        input_gate: whether it is learned. A gate that is off is always open.
        forget_gate: the same for the forget gate.
        output_gate: the same for the output gate.
        input_activation: the tanh of the candidate.
        output_activation: the tanh of the cell, on its way to the output.
        peepholes: each gate also sees its own cell.
        coupled: the input gate is one minus the forget gate.
        backend: that of `ablate.scan`: "auto", "compiled" or "reference".

    Example:
        >>> import torch, ablate
        >>> model = ablate.SwitchedLSTM(3, 2, peepholes=False, backend="reference")
        >>> model(torch.zeros(4, 10, 3)).shape
        torch.Size([4, 10, 2])
    """

    def __init__(
        self,
        input_size: int,
        output_size: int,
        *,
        hidden_size: int = 32,
        input_gate: bool = True,
        forget_gate: bool = True,
        output_gate: bool = True,
        input_activation: bool = True,
        output_activation: bool = True,
        peepholes: bool = True,
        coupled: bool = False,
        backend: Literal["auto", "compiled", "reference"] = "auto",
    ) -> None:
        super().__init__()
        check_layer(input_size, output_size, hidden_size, gates=4)
        if coupled and not (input_gate and forget_gate):
            raise InputError("coupled ties input_gate to forget_gate. Turn both on, or it off.")
        self.input_size, self.hidden_size = input_size, hidden_size

        streams = Streams()
        # Every variant draws the whole LSTM, so that those of one seed share what they keep.
        weight, bias = streams.lstm("lstm", input_size, hidden_size)
        learned = {
            "input": input_gate and not coupled,
            "forget": forget_gate,
            "output": output_gate,
        }
        gates = [name for name, is_learned in learned.items() if is_learned]
        self.cell = SwitchedCell(
            weight, bias, gates, input_activation, output_activation, peepholes, coupled
        )
        self.output = linear(streams.xavier("output.hidden", output_size, hidden_size))
        self._backend = _checked(backend)

    def use_backend(self, requested: str) -> Literal["compiled", "reference"]:
        """Choose `scan`'s backend, and return the one that will run on the current device."""
        inputs = next(self.parameters()).new_zeros(2, 1, self.input_size)
        chosen = backend_for(self.cell, inputs, self._first_state(inputs), _checked(requested))
        self._backend = requested
        return chosen

    def forward(self, inputs: Tensor, lengths: Tensor | None = None) -> Tensor:
        """Map inputs [batch, time, input_size] to logits [batch, time, output_size].

        `lengths` [batch] counts the steps before each sequence's padding, where outputs are zero.
        """
        check_inputs("LSTM", inputs, self.input_size)
        hidden, _ = scan(self.cell, inputs, self._first_state(inputs), lengths, self._backend)
        return zero_padding(self.output(hidden), lengths)

    def _first_state(self, inputs: Tensor) -> tuple[Tensor, Tensor]:
        hidden, cell = inputs.new_zeros(2, len(inputs), self.hidden_size)
        return hidden, cell


def _checked(backend: str) -> str:
    if backend == "fused":
        raise InputError("The fused kernel is the DNC's alone. Use backend=auto or compiled.")
    if backend not in BACKENDS:
        raise InputError(f"There is no backend {backend!r}. {suggest(backend, BACKENDS)}")
    return backend
