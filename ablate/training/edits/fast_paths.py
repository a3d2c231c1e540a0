"""Making torch's own Transformer classes heed an edit inside them."""

from collections.abc import Collection

import torch
from torch import nn

from ablate.training.edits.matching import Modules, owners
from ablate.training.edits.remove import Removed


class _WithoutFastPath:
    """In evaluation, an encoder runs one fused operation in place of its modules."""

    def __init__(self, module: nn.Module) -> None:
        self._was_enabled = True
        module.register_forward_pre_hook(self._enter)
        module.register_forward_hook(self._leave, always_call=True)

    def _enter(self, *_: object) -> None:
        self._was_enabled = torch.backends.mha.get_fastpath_enabled()
        torch.backends.mha.set_fastpath_enabled(False)

    def _leave(self, *_: object) -> None:
        torch.backends.mha.set_fastpath_enabled(self._was_enabled)


def turn_off(changed: Collection[str], before: Modules) -> None:
    """`changed` are the paths that will hold another module than they did `before`."""
    for module in _around(changed, before).values():
        if isinstance(module, nn.TransformerEncoder | nn.TransformerEncoderLayer):
            _WithoutFastPath(module)


def lend_layouts(changed: Collection[str], before: Modules) -> None:
    """A stack reads `self_attn.batch_first` of its first layer, whatever that now is."""
    for path, stack in _around(changed, before).items():
        old = before.get(f"{path}.layers.0.self_attn".lstrip("."))
        if old is None or not isinstance(stack, nn.TransformerEncoder | nn.TransformerDecoder):
            continue
        first = stack.layers[0]
        if not hasattr(first, "self_attn"):
            vars(first)["self_attn"] = Removed(old)
        elif not hasattr(first.self_attn, "batch_first"):
            vars(first.self_attn)["batch_first"] = old.batch_first


def _around(changed: Collection[str], before: Modules) -> Modules:
    return {owner: before[owner] for path in changed for owner in owners(path)}
