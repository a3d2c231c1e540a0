"""Work out which tensors get a gradient in the loop, given the results that a loss uses.

Compiled code gives every tensor a gradient, if only of zeros. Optimisers treat zeros and no
gradient differently, so those that autograd would not reach in the loop are dropped.
"""

from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from torch import Tensor


class Flow(NamedTuple):
    """What each result of one step is differentiable in.

    The results are the outputs and then the new state. The sources are the inputs, the old state
    and then the cell's own tensors. Both are named by their places in those orders.
    """

    sources: tuple[frozenset[int], ...]  # of each result
    inputs: int
    outputs: int

    @classmethod
    def of(
        cls, results: Sequence[Tensor], sources: Sequence[Tensor], inputs: int, outputs: int
    ) -> "Flow":
        """Read the flow from the autograd graph of a step whose `sources` are leaves."""
        found = [leaves_behind([each]) for each in results]
        own = (frozenset(n for n, each in enumerate(sources) if id(each) in ids) for ids in found)
        return cls(tuple(own), inputs, outputs)


@lru_cache(4096)
def reached(flow: Flow, used: tuple[bool, ...], steps: int, has_lengths: bool) -> frozenset[int]:
    """Return the sources that get a gradient when the loss of `steps` steps has the `used` results.

    With lengths, each part of the state also depends on its old value, which it may keep.
    """
    results = {place for place, is_used in enumerate(used) if is_used}
    outputs = {place for place in results if place < flow.outputs}
    shift = flow.outputs - flow.inputs  # from a part of the old state to that of the new
    state = set(range(flow.inputs, len(flow.sources) - shift))
    carried = {place - shift for place in results - outputs}
    found: set[int] = set()
    for _ in range(steps):
        needed = outputs | {place + shift for place in carried}
        sources: set[int] = set().union(*(flow.sources[place] for place in needed))
        found |= sources - state
        later, carried = carried, (sources & state) | (carried if has_lengths else set())
        if carried == later:
            break
    return frozenset(found | carried)


@lru_cache(4096)
def results_by_sources(
    flow: Flow, needs_gradient: tuple[bool, ...], steps: int, has_lengths: bool
) -> dict[frozenset[int], list[int]]:
    """Group the results that need a gradient in the loop by the sources that they reach."""
    groups: dict[frozenset[int], list[int]] = {}
    for own in (places := range(len(flow.sources))):
        found = reached(flow, tuple(place == own for place in places), steps, has_lengths)
        if sources := frozenset(each for each in found if needs_gradient[each]):
            groups.setdefault(sources, []).append(own)
    return groups


def leaves_behind(results: Iterable[Tensor], ends: Iterable[Tensor] = ()) -> set[int]:
    """Return the ids of the leaf tensors that a backward pass reaches without passing `ends`."""
    results, seen = list(results), {None, *(each.grad_fn for each in ends)}
    found = {id(each) for each in results if each.requires_grad and each.is_leaf}
    pending: list[Any] = [each.grad_fn for each in results]
    while pending:
        if (node := pending.pop()) not in seen:
            seen.add(node)
            if hasattr(node, "variable"):
                found.add(id(node.variable))
            pending += [earlier for earlier, _ in node.next_functions]
    return found
