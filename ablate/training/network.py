"""A model behind its task's encoder."""

import inspect
from typing import Any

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

    def load_weights(self, state: dict[str, Any]) -> None:
        """Load a state dict, whose buffers may have been filled in or resized during training."""
        device = next((parameter.device for parameter in self.parameters()), None)
        for path, module in self.named_modules():
            for name, buffer in module._buffers.items():
                saved = state.get(f"{path}.{name}")
                if saved is not None and (buffer is None or buffer.shape != saved.shape):
                    module._buffers[name] = saved.to(device, copy=True)
        self.load_state_dict(state)
