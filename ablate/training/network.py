"""The module that a run trains: its task's encoder, followed by its model."""

import inspect
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import torch
from torch import nn
from torch.nn.parameter import is_lazy

from ablate.interfaces import Batch

Call = Callable[[nn.Module, Batch], Any]


class Network(nn.Module):
    """Maps a `Batch` to the model's outputs. `call`, if given, passes it to the model."""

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

    @torch.no_grad()
    def dry_run(
        self, batch: Batch, is_enough: Callable[[], bool], *ignored: type[Exception]
    ) -> None:
        """Pass `batch` in evaluation mode, and then in training mode unless `is_enough()`.

        Some modules are used only in training. Modes and running statistics stay as they were.
        """
        modes = [(module, module.training) for module in self.modules()]
        with suppress(*ignored):
            self.eval()(batch)
        if not is_enough():
            buffers = [(each, each.clone()) for each in self.buffers() if not is_lazy(each)]
            with suppress(*ignored):
                self.train()(batch)
            for buffer, before in buffers:
                if not torch.equal(buffer, before):
                    buffer.copy_(before)
        for module, mode in modes:
            module.training = mode

    def load_weights(self, state: dict[str, Any]) -> None:
        """Load a state dict, whose buffers may have been filled in or resized during training."""
        device = next((parameter.device for parameter in self.parameters()), None)
        for path, module in self.named_modules():
            for name, buffer in module._buffers.items():
                saved = state.get(f"{path}.{name}")
                if saved is not None and (buffer is None or buffer.shape != saved.shape):
                    module._buffers[name] = saved.to(device, copy=True)
        self.load_state_dict(state)
