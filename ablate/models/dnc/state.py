"""What one step of the DNC hands to the next."""

from collections.abc import Mapping
from typing import NamedTuple

from torch import Tensor

from ablate.models.compiler.trees import map_tensors


class State(NamedTuple):
    """Everything a step computes, in the order in which its stages replace it.

    A stage therefore sees this step's value of the fields above its own, and the previous step's
    value of the rest. B is the batch, N the cells, W the word size and R the read heads.
    A content-only memory has no links, so `links` to `backward_weights` are empty there: N is 0.
    """

    controller: tuple[Tensor, ...]  # the controller's own state
    hidden: Tensor  # [B, controller outputs]
    retention: Tensor  # [B, N]
    usage: Tensor  # [B, N]
    allocation: Tensor  # [B, N]
    write_content: Tensor  # [B, N], the write key's lookup
    write_weights: Tensor  # [B, N]
    memory: Tensor  # [B, N, W]
    links: Tensor  # [B, N, N]
    precedence: Tensor  # [B, N]
    forward_raw: Tensor  # [B, R, N], before sharpening
    backward_raw: Tensor  # [B, R, N]
    forward_weights: Tensor  # [B, R, N], after sharpening; the raw values without S
    backward_weights: Tensor  # [B, R, N]
    read_content: Tensor  # [B, R, N], the read keys' lookups
    read_weights: Tensor  # [B, R, N]
    reads: Tensor  # [B, R, W]
    extra: Mapping[str, Tensor]  # the stored masks and a subclass's own state, each [B, ...]

    def with_extra(self, **values: Tensor) -> "State":
        return self._replace(extra={**self.extra, **values})

    def detach(self) -> "State":
        """The same values, through which no gradient flows back."""
        detached: State = map_tensors(Tensor.detach, self)
        return detached

    def traced(self) -> dict[str, Tensor]:
        """Return the values that a trace keeps. The links, N x N a step, are too large."""
        named = {name: value for name, value in self._asdict().items() if isinstance(value, Tensor)}
        del named["links"]
        return {**{name: value for name, value in named.items() if value.numel()}, **self.extra}
