"""A small Transformer whose parts can be left out, and a task for it: sorting digits."""

from collections.abc import Iterator

import torch
from torch import Tensor, nn

from ablate import Batch

HELD_OUT = 256  # sequences in the validation split, and again in the test split


class Block(nn.Module):
    """Self-attention, then a feed-forward layer, each after its own layer norm."""

    def __init__(
        self, width: int, heads: int, dropout: float, residual: bool, norm: bool, feedforward: bool
    ) -> None:
        super().__init__()
        self.residual, self.feedforward = residual, feedforward
        self.norms = nn.ModuleList(nn.LayerNorm(width) if norm else nn.Identity() for _ in range(2))
        self.attention = nn.MultiheadAttention(width, heads, batch_first=True)
        self.dropout = nn.Dropout(dropout)
        if feedforward:
            self.mlp = nn.Sequential(
                nn.Linear(width, 2 * width), nn.ReLU(), nn.Linear(2 * width, width)
            )

    def forward(self, hidden: Tensor) -> tuple[Tensor, Tensor]:
        """[batch, time, width] -> the same, and the heads' mean attention [batch, time, time]."""
        normed = self.norms[0](hidden)
        attended, attention = self.attention(normed, normed, normed)
        hidden = self._join(hidden, attended)
        if self.feedforward:
            hidden = self._join(hidden, self.mlp(self.norms[1](hidden)))
        return hidden, attention

    def _join(self, hidden: Tensor, update: Tensor) -> Tensor:
        dropped: Tensor = self.dropout(update)
        return hidden + dropped if self.residual else dropped


class Transformer(nn.Module):
    def __init__(
        self,
        input_size: int,
        output_size: int,
        *,
        layers: int,
        heads: int,
        max_length: int,
        positions: bool,
        residual: bool,
        norm: bool,
        feedforward: bool,
        dropout: float,
    ) -> None:
        super().__init__()
        self.blocks = nn.ModuleList(
            Block(input_size, heads, dropout, residual, norm, feedforward) for _ in range(layers)
        )
        self.read_out = nn.Linear(input_size, output_size)
        self.positions = nn.Parameter(torch.randn(max_length, input_size)) if positions else None

    def forward(self, inputs: Tensor) -> Tensor:
        """[batch, time, input_size] -> logits [batch, time, output_size]."""
        return self.trace(inputs)[0]

    def trace(self, inputs: Tensor) -> tuple[Tensor, dict[str, Tensor]]:
        """Optional: `ablate inspect` draws whatever is named here."""
        hidden = inputs if self.positions is None else inputs + self.positions[: inputs.shape[1]]
        trace = {}
        for layer, block in enumerate(self.blocks, 1):
            hidden, trace[f"attention, layer {layer}"] = block(hidden)
        return self.read_out(hidden), trace


class Sorting:
    """Digits are shown in random order, and the model must give them in ascending order.

    The training set is fixed and small, so that a model can overfit it.
    """

    output_size = 10

    def __init__(self, length: int, training_size: int, width: int) -> None:
        self.input_size = width
        # Torch is seeded alike for every run's task, so all seeds get the same three splits.
        drawn = torch.randint(10, (training_size + 2 * HELD_OUT, length)).unique(dim=0)
        drawn = drawn[torch.randperm(len(drawn))]
        self.test, self.validation, self.training = drawn.tensor_split([HELD_OUT, 2 * HELD_OUT])

    def make_encoder(self) -> nn.Module:
        return nn.Embedding(10, self.input_size)

    def train_batch(self, batch_size: int, generator: torch.Generator) -> Batch:
        rows = torch.randint(len(self.training), (batch_size,), generator=generator)
        return _to_sort(self.training[rows])

    def validation_batches(self, batch_size: int, generator: torch.Generator) -> Iterator[Batch]:
        yield _to_sort(self.validation)

    def test_batches(self, batch_size: int, generator: torch.Generator) -> Iterator[Batch]:
        yield _to_sort(self.test)

    def loss(self, outputs: Tensor, batch: Batch) -> Tensor:
        return nn.functional.cross_entropy(outputs.flatten(0, 1), batch.targets.flatten())

    def metrics(self, outputs: Tensor, batch: Batch) -> dict[str, tuple[float, float]]:
        wrong = outputs.argmax(-1) != batch.targets
        return {"error": (wrong.sum().item(), wrong.numel())}


def _to_sort(digits: Tensor) -> Batch:
    return Batch(inputs=digits, targets=digits.sort().values)
