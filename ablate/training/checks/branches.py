"""Finding the removed modules that were a residual branch, and so turn `x + f(x)` into `x + x`."""

from collections.abc import Iterable
from contextlib import ExitStack, suppress
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.weak import WeakIdKeyDictionary

from ablate.interfaces import Batch
from ablate.training.edits.matching import modules_of
from ablate.training.edits.structure import Removed
from ablate.training.supervised.batches import tensors_of
from ablate.training.tasks import Network

_SUMS = ("add", "sub")
_COPIES = ("clone", "_to_copy", "_unsafe_view")
Paths = frozenset[str]  # of removed modules


class _Copy(NamedTuple):
    """Says that a tensor is `source`, but for reshaping, scaling, norms and activations."""

    source: object
    through: Paths = frozenset()


class _History(NamedTuple):
    copy: _Copy
    terms: frozenset[_Copy] = frozenset()  # if it is a sum, what was added up
    after: Paths = frozenset()  # all that it depends on in any way


@torch.no_grad()
def doubling(network: Network, batch: Batch) -> list[str]:
    """Return the paths of the removed modules whose output is added to their own input."""
    removed = {path: m for path, m in modules_of(network.model).items() if isinstance(m, Removed)}
    with ExitStack() as stack:
        flow = stack.enter_context(_Flow())
        for path, module in removed.items():
            if not module.gives_zeros:
                stack.enter_context(module.register_forward_hook(partial(flow.passed, path)))
        with suppress(Exception):  # It has run once, so this is an operation that takes no mode.
            network.eval()(batch)
    return [path for path in removed if path in flow.doubled]


class _Flow(TorchDispatchMode):
    """Follows each tensor through a forward pass, and notes the sums of two copies of one."""

    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.doubled: set[str] = set()
        self._histories = WeakIdKeyDictionary()

    def passed(self, path: str, module: nn.Module, arguments: object, output: object) -> None:
        """Note that the first tensor of `output` has passed the removed module at `path`."""
        if (tensor := next(tensors_of(output), None)) is not None:
            (source, through), _, after = self._of(tensor)
            copy = _Copy(source, through | {path})
            self._histories[tensor] = _History(copy, after=after | {path})

    def __torch_dispatch__(
        self, func: Any, types: object, args: Any = (), kwargs: Any = None
    ) -> Any:
        output = func(*args, **kwargs or {})
        given = [each for each in tensors_of(args) if not isinstance(each, nn.Parameter)]
        after = frozenset[str]().union(*(self._of(each).after for each in given))
        name = func.overloadpacket.__name__.rstrip("_")
        keeps = (
            func.is_view or torch.Tag.pointwise in func.tags or name in _COPIES or "_norm" in name
        )
        for tensor in tensors_of(output):
            whole = [self._of(each) for each in given if each.numel() == tensor.numel()]
            history = _History(_Copy(object()), after=after)
            if name in _SUMS and len(whole) == 2:
                history = history._replace(terms=self._added(*whole))
            elif keeps and len(whole) == 1:
                history = history._replace(copy=whole[0].copy)
            self._histories[tensor] = history
        return output

    def _of(self, tensor: Tensor) -> _History:
        if tensor not in self._histories:
            self._histories[tensor] = _History(_Copy(object()))
        history: _History = self._histories[tensor]
        return history

    def _added(self, left: _History, right: _History) -> frozenset[_Copy]:
        """Note what a sum doubles, and return the terms that a further sum could double."""
        lefts, rights = ({each.copy, *each.terms} for each in (left, right))
        by_source = {each.source: each.through for each in lefts}
        for source, through in rights:
            self.doubled |= through ^ by_source.get(source, through)
        return frozenset([*_branches(lefts, right), *_branches(rights, left)])


def _branches(terms: Iterable[_Copy], other: _History) -> list[_Copy]:
    """Leave out the terms whose removed modules feed the `other` side too: those are the trunk."""
    return [each for each in terms if not each.through or not each.through <= other.after]
