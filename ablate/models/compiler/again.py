"""The gradients of a compiled call by way of the loop, for what the compiled pass cannot give."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from ablate.errors import InputError
from ablate.models.compiler.draws import States, generators_at
from ablate.models.compiler.loop import Cell, name_of
from ablate.models.compiler.request import Request
from ablate.models.compiler.stand_ins import StandIns, ends_at
from ablate.models.compiler.trees import flatten


class Again(NamedTuple):
    request: Request  # without its tensors, which autograd holds
    inputs: int  # how many there are
    state_axes: Sequence[int]
    generators: States
    captured_by: Callable[[Cell], list[Tensor] | None]

    def gradients(
        self, tensors: Sequence[Tensor], d_results: Sequence[Tensor | None]
    ) -> list[Tensor | None]:
        """`tensors` are the inputs, the state with its batch first, and the captured ones."""
        with torch.enable_grad():
            # Each gets a view to stop at, since one may have been computed from another.
            sources = [each.view_as(each) for each in tensors]
            results = self._results(sources)
        wanted = [each for each in sources if each.requires_grad]
        if not ends_at(results, wanted):
            raise self._refusal("passes a weight to an autograd.Function")
        pairs = zip(results, d_results, strict=True)
        seeded = [(y, seed) for y, seed in pairs if seed is not None and y.requires_grad]
        found = iter(
            torch.autograd.grad(
                [y for y, _ in seeded],
                wanted,
                [seed for _, seed in seeded],
                create_graph=torch.is_grad_enabled(),
                allow_unused=True,
            )
        )
        return [next(found) if each.requires_grad else None for each in sources]

    def _results(self, sources: list[Tensor]) -> list[Tensor]:
        if (captured := self.captured_by(self.request.cell)) is None:
            raise self._refusal("has changed since the forward pass")
        axes, end = self.state_axes, self.inputs + len(self.state_axes)
        state = [e.movedim(0, n) for e, n in zip(sources[self.inputs : end], axes, strict=True)]
        request = self.request._replace(inputs=sources[: self.inputs], state=state)
        with generators_at(self.generators), StandIns(zip(captured, sources[end:], strict=True)):
            outputs, last = request.looped()
        state = [each.movedim(axis, 0) for each, axis in zip(flatten(last)[0], axes, strict=False)]
        return [*flatten(outputs)[0], *state]

    def _refusal(self, reason: str) -> InputError:
        return InputError(
            f"A second derivative through scan runs the cell again, and "
            f'{name_of(self.request.cell)} {reason}. Use backend="reference".'
        )
