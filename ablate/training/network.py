"""A model behind its task's encoder."""

import inspect

from torch import Tensor, nn

from ablate.interfaces import Batch


class Network(nn.Module):
    def __init__(self, encoder: nn.Module, model: nn.Module) -> None:
        super().__init__()
        self.encoder = encoder
        self.model = model
        self._takes_lengths = "lengths" in inspect.signature(model.forward).parameters

    def forward(self, batch: Batch) -> Tensor:
        inputs = self.encoder(batch.inputs)
        extras = {"lengths": batch.lengths} if self._takes_lengths else {}
        outputs: Tensor = self.model(inputs, **extras)
        return outputs
