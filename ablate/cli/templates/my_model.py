"""A model and a task to start from. Neither needs a base class from ablate."""

from collections.abc import Iterator

import torch
from torch import Tensor, nn

from ablate import Batch


class MLP(nn.Module):
    """A deep, narrow network. The task gives its input and output sizes, and the study the rest."""

    def __init__(
        self, input_size: int, output_size: int, width: int, depth: int, residual: bool, norm: bool
    ) -> None:
        super().__init__()
        self.residual = residual
        self.embed = nn.Linear(input_size, width)
        self.blocks = nn.ModuleList(
            nn.Sequential(
                nn.LayerNorm(width) if norm else nn.Identity(), nn.Linear(width, width), nn.ReLU()
            )
            for _ in range(depth)
        )
        self.read_out = nn.Linear(width, output_size)

    def forward(self, points: Tensor) -> Tensor:  # [batch, 2] -> [batch, 2]
        hidden = self.embed(points)
        for block in self.blocks:
            hidden = hidden + block(hidden) if self.residual else block(hidden)
        logits: Tensor = self.read_out(hidden)
        return logits


class Spirals:
    """A task: say which of two interleaved spirals a point lies on."""

    input_size = 2
    output_size = 2

    def __init__(self, turns: float) -> None:
        self.turns = turns

    def train_batch(self, batch_size: int, generator: torch.Generator) -> Batch:
        # All randomness comes from `generator`, so every variant sees the same batches.
        arm = torch.randint(2, (batch_size,), generator=generator)
        radius = 0.1 + 0.9 * torch.rand(batch_size, generator=generator)
        angle = torch.pi * (2 * self.turns * radius + arm)
        points = radius[:, None] * torch.stack([angle.cos(), angle.sin()], dim=1)
        noise = 0.02 * torch.randn(batch_size, 2, generator=generator)
        return Batch(inputs=3 * (points + noise), targets=arm)

    def test_batches(self, batch_size: int, generator: torch.Generator) -> Iterator[Batch]:
        yield self.train_batch(1000, generator)

    def loss(self, outputs: Tensor, batch: Batch) -> Tensor:
        return nn.functional.cross_entropy(outputs, batch.targets)

    def metrics(self, outputs: Tensor, batch: Batch) -> dict[str, tuple[float, float]]:
        """Return each metric as a sum and a count."""
        correct = outputs.argmax(dim=1) == batch.targets
        return {"accuracy": (correct.sum().item(), len(correct))}
