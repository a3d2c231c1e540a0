"""A model behind its task's encoder."""

import inspect
from collections.abc import Callable
from typing import Any

from torch import nn

from ablate.interfaces import Batch

Call = Callable[[nn.Module, Batch], Any]


class Network(nn.Module):
    def __init__(self, encoder: nn.Module, model: nn.Module, call: Call | None = None) -> None:
        super().__init__()
        self.encoder = encoder
        self.model = model
        self.call = call
        self._takes_lengths = "lengths" in inspect.signature(model.forward).parameters

    def forward(self, batch: Batch) -> Any:
        if self.call:
            return self.call(self.model, batch)
        extras = {"lengths": batch.lengths} if self._takes_lengths else {}
        return self.model(self.encoder(batch.inputs), **extras)

    def load_weights(self, state: dict[str, Any]) -> None:
        """Load a state dict, whose buffers may have been filled in or resized during training."""
        device = next((parameter.device for parameter in self.parameters()), None)
        for path, module in self.named_modules():
            for name, buffer in module._buffers.items():
                saved = state.get(f"{path}.{name}")
                if saved is not None and (buffer is None or buffer.shape != saved.shape):
                    module._buffers[name] = saved.to(device, copy=True)
        self.load_state_dict(state)
