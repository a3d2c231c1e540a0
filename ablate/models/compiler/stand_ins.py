"""Keeping a backward pass through the step from going on into whatever lies outside it."""

from collections.abc import Iterable, Sequence
from typing import Any

from torch import Tensor
from torch.overrides import TorchFunctionMode

from ablate.models.compiler.trees import map_tensors


class StandIns(TorchFunctionMode):
    """Torch's functions get the second tensor of a pair wherever they are passed the first."""

    def __init__(self, pairs: Iterable[tuple[Tensor, Tensor]] = ()) -> None:
        super().__init__()
        self.by_id = {id(original): stand_in for original, stand_in in pairs}

    def of(self, tensor: Tensor) -> Tensor:
        return self.by_id.get(id(tensor), tensor)

    def __torch_function__(
        self, function: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        args, kwargs = map_tensors(self.of, (args, kwargs or {}))
        return function(*args, **kwargs)


def as_dead_end(tensor: Tensor) -> Tensor:
    """A trial must not run the user's hooks, or go on into the graph that made the tensor."""
    has_more = tensor.grad_fn is not None or tensor._backward_hooks
    return tensor.detach().requires_grad_() if has_more else tensor


def ends_at(results: Sequence[Tensor], sources: Sequence[Tensor]) -> bool:
    """Whether every path of the gradient meets a source. An autograd.Function gets no stand-ins."""
    leaves, seen = {id(each) for each in sources}, {None, *(each.grad_fn for each in sources)}
    pending: list[Any] = [each.grad_fn for each in results]
    while pending:
        if (node := pending.pop()) not in seen:
            seen.add(node)
            if hasattr(node, "variable") and id(node.variable) not in leaves:
                return False
            pending += [earlier for earlier, _ in node.next_functions]
    return True
