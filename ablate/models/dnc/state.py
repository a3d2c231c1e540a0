"""What one step of the DNC hands to the next."""

from collections.abc import Mapping
from typing import NamedTuple

from torch import Tensor

from ablate.models.compiler.trees import map_tensors


class State(NamedTuple):
    """Everything that a step of the DNC computes, in the order in which its stages replace it.

    A stage therefore sees this step's value of the fields above its own, and the previous step's
    value of the rest. B is the batch, N the cells, W the word size and R the read heads.
    A content-only memory has no links, so `links` to `backward_weights` are empty there: N is 0.

    Args:
        controller: the controller's own state.
        hidden: [B, units], the controller's output.
        retention: [B, N], the share of each cell that no head frees.
        usage: [B, N], how far each cell is in use.
        allocation: [B, N], weights on the least used cells.
        write_content: [B, N], the write key's lookup.
        write_weights: [B, N], how far each cell is written.
        memory: [B, N, W], the cells.
        links: [B, N, N], how far cell i was written just after cell j.
        precedence: [B, N], how far each cell was the last one written.
        forward_raw: [B, R, N], the last read weights moved one write forwards.
        backward_raw: [B, R, N], the same moved one write backwards.
        forward_weights: [B, R, N], `forward_raw` after sharpening, or unchanged without S.
        backward_weights: [B, R, N], the same of `backward_raw`.
        read_content: [B, R, N], the read keys' lookups.
        read_weights: [B, R, N], how far each head reads each cell.
        reads: [B, R, W], what the heads read.
        extra: the stored masks and a subclass's own state, each [B, ...].

    Example:
        >>> import torch, ablate
        >>> ablate.DNC(3, 2, cells=8).initial_state(torch.zeros(4, 10, 3)).memory.shape
        torch.Size([4, 8, 16])
    """

    controller: tuple[Tensor, ...]
    hidden: Tensor
    retention: Tensor
    usage: Tensor
    allocation: Tensor
    write_content: Tensor
    write_weights: Tensor
    memory: Tensor
    links: Tensor
    precedence: Tensor
    forward_raw: Tensor
    backward_raw: Tensor
    forward_weights: Tensor
    backward_weights: Tensor
    read_content: Tensor
    read_weights: Tensor
    reads: Tensor
    extra: Mapping[str, Tensor]

    def with_extra(self, **values: Tensor) -> "State":
        return self._replace(extra={**self.extra, **values})

    def detach(self) -> "State":
        """Return the same state, cut off from autograd's graph."""
        detached: State = map_tensors(Tensor.detach, self)
        return detached

    def traced(self) -> dict[str, Tensor]:
        """Return the fields that `DNC.trace` records, by name. The N x N links are too large."""
        named = {name: value for name, value in self._asdict().items() if isinstance(value, Tensor)}
        del named["links"]
        return {**{name: value for name, value in named.items() if value.numel()}, **self.extra}
