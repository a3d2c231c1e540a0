"""What happens above torch's operations: calls that leave the graph, and calls in simpler terms."""

from typing import Any

import torch
from torch import Tensor

from ablate.models.compiler.declined import Declined
from ablate.models.compiler.reach import users_line
from ablate.models.compiler.recorder import Recorder
from ablate.models.compiler.rules import COMPOSITES
from ablate.models.compiler.stand_ins import StandIns, as_dead_end
from ablate.models.compiler.trees import flatten

_READS_VALUES = "reads a tensor's values into Python"
_LEAVES_THE_GRAPH = {
    **dict.fromkeys(("numpy", "__array__", "tolist", "__dlpack__", "__repr__"), _READS_VALUES),
    **dict.fromkeys(("data_ptr", "untyped_storage", "storage", "__format__"), _READS_VALUES),
    **dict.fromkeys(
        ("item", "__bool__", "__float__", "__int__", "__index__"),
        "branches on data, or turns a tensor into a number",
    ),
    **dict.fromkeys(("register_hook", "retain_grad"), "puts a hook on a tensor"),
    **dict.fromkeys(
        ("backward", "__set__", "apply_", "map_", "set_"), "changes a tensor outside the graph"
    ),
}
# Given a list of tensors, these copy the numbers without an operation that could be recorded.
_CONSTRUCTORS = {torch.tensor, torch.as_tensor, torch.asarray, Tensor.new_tensor, Tensor.new}


class Rewrites(StandIns):
    def __init__(self, recorder: Recorder) -> None:
        super().__init__()
        self._recorder = recorder

    def of(self, tensor: Tensor) -> Tensor:
        is_new = id(tensor) not in self.by_id and not self._recorder.knows(tensor)
        if is_new and (stand_in := as_dead_end(tensor)) is not tensor:
            self.by_id[id(tensor)] = stand_in  # the recorder keeps the original, and so its id
        return super().of(tensor)

    def __torch_function__(
        self, function: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        name = getattr(function, "__name__", "")
        try:
            if name in _LEAVES_THE_GRAPH:
                raise Declined(_LEAVES_THE_GRAPH[name])
            if function in _CONSTRUCTORS and _lists_tensors([*args, *(kwargs or {}).values()]):
                raise Declined(f"{_READS_VALUES}. Use torch.stack")
            function = COMPOSITES.get(function, function)
            return super().__torch_function__(function, types, args, kwargs)
        except Declined as declined:
            raise Declined(declined.reason, declined.place or f"{name} at {users_line()}") from None


def _lists_tensors(arguments: list[Any]) -> bool:
    lists = [each for each in arguments if isinstance(each, list | tuple)]
    return any(isinstance(each, Tensor) for each in flatten(lists)[0])
