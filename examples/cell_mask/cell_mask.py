"""A fourth DNC switch, added from outside the package: a learned mask for each memory cell.

Switch M lets a query say which parts of a word to compare. Here the writer says so instead: each
cell stores a mask beside its content, and that mask weights every later lookup of the cell.
"""

from typing import Any

import torch
from torch import Tensor

from ablate.models.dnc import DNC, Field, Fields, State, equations


class CellMaskDNC(DNC):
    def __init__(
        self, input_size: int, output_size: int, *, cell_masking: bool = False, **options: Any
    ) -> None:
        self.cell_masking = cell_masking  # first, as the constructor calls interface_fields
        super().__init__(input_size, output_size, **options)

    def interface_fields(self) -> dict[str, Field]:
        fields = super().interface_fields()
        if self.cell_masking:
            fields["cell_mask"] = Field((self.word_size,), torch.sigmoid)
        return fields

    def initial_state(self, inputs: Tensor) -> State:
        state = super().initial_state(inputs)
        return state.with_extra(cell_masks=torch.ones_like(state.memory))  # [batch, cells, word]

    def write(self, state: State, fields: Fields) -> State:
        if self.cell_masking:
            mask = fields["cell_mask"]
            erase_all = torch.ones_like(mask)
            masks = equations.write(state.extra["cell_masks"], state.write_weights, erase_all, mask)
            state = state.with_extra(cell_masks=masks)
        return super().write(state, fields)

    def lookup(self, state: State, keys: Tensor, strengths: Tensor, masks: Tensor) -> Tensor:
        return super().lookup(state, keys, strengths, masks * state.extra["cell_masks"][:, None])
