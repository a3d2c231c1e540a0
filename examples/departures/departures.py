"""The two places where training here departs from the authors' code, put back as they had them."""

from typing import Any

import torch
from torch import nn

from ablate import DNC


class GroupClippedRMSprop(torch.optim.RMSprop):
    """Clips each group of parameters by its own norm: the weights, and then the biases."""

    def __init__(self, params: Any, clip_norm: float, **options: Any) -> None:
        super().__init__(params, **options)
        self.clip_norm = clip_norm

    def step(self, closure: Any = None) -> Any:
        for group in self.param_groups:
            nn.utils.clip_grad_norm_(group["params"], self.clip_norm)
        return super().step(closure)


class OneMatrixDNC(DNC):
    """The interface starts as one Xavier matrix, so a wider interface has smaller weights."""

    def __init__(self, input_size: int, output_size: int, **options: Any) -> None:
        super().__init__(input_size, output_size, **options)
        nn.init.xavier_uniform_(self.interface.linear.weight)
