"""`train.precision`: autocast, and the scaling that float16's gradients need."""

from contextlib import AbstractContextManager, nullcontext

import torch


class Precision:
    def __init__(self, name: str = "float32", device: str = "cpu") -> None:
        self._dtype: torch.dtype = getattr(torch, name)
        self._device = torch.device(device).type
        is_narrow = self._dtype == torch.float16
        self.scaler = torch.GradScaler(self._device) if is_narrow else None

    def casting(self) -> AbstractContextManager[object]:
        if self._dtype == torch.float32:
            return nullcontext()
        return torch.autocast(self._device, self._dtype)
