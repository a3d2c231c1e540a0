"""The kinds of layer in a model, and which of them an identity can stand in for.

There is no data yet, so this goes by classes and their names. The preflight check has the batch.
"""

import re
from collections import Counter, defaultdict
from typing import NamedTuple

from torch import nn

_BY_NAME = {
    "norm": re.compile(r"Norm"),
    "dropout": re.compile(r"Dropout|DropPath|DropBlock|StochasticDepth"),
    "activation": re.compile(r"Activation$|[EeiI]LU|Swish|Mish"),
}
_CONTAINERS = (nn.Sequential, nn.ModuleList, nn.ModuleDict, nn.ParameterList, nn.ParameterDict)
_CHANGES_SHAPES = re.compile(r"Linear|Conv|Embedding|Pool|[fF]latten|Upsample|Pad\d|Shuffle|^GLU$")
_UNKNOWN = "only if it keeps its input's shape"
# Those of torch's that keep a shape, but are more than the kind's name suggests.
_DOUBTS = {
    "Softmax": "the loss may expect it",
    "LogSoftmax": "the loss may expect it",
    "MultiheadAttention": "this leaves x + x in a residual block",
}


class Kind(NamedTuple):
    name: str
    classes: dict[str, int]  # how many modules each has
    doubt: str  # why it is not tried unasked


class Layers(NamedTuple):
    kinds: list[Kind]
    reshaping: list[str]  # the classes that an identity cannot stand in for
    last_blocks: list[str]  # of each stack of like blocks
    parts: list[str]  # the model's main parts that have weights


def layers_of(model: nn.Module) -> Layers:
    counts: dict[tuple[str, str], Counter[str]] = defaultdict(Counter)
    reshaping, last_blocks = {}, []
    for path, module in model.named_modules():
        name, children = type(module).__name__, list(module.named_children())
        if isinstance(module, nn.Sequential | nn.ModuleList) and _is_stack(module):
            last_blocks.append(f"{path}.{children[-1][0]}".lstrip("."))
        is_layer = not children or name in _DOUBTS
        if not path or not is_layer or isinstance(module, (*_CONTAINERS, nn.Identity)):
            continue
        if family := _family(module):
            counts[family, ""][name] += 1
        elif _CHANGES_SHAPES.search(name):
            reshaping[name] = True
        else:
            counts[name, _DOUBTS.get(name, _UNKNOWN)][name] += 1
    kinds = [Kind(name, dict(classes), doubt) for (name, doubt), classes in counts.items()]
    order = {name: place for place, name in enumerate(_BY_NAME)}
    kinds.sort(key=lambda kind: order.get(kind.name, len(order)))
    parts = [name for name, part in model.named_children() if list(part.parameters())]
    return Layers(kinds, list(reshaping), last_blocks, parts)


def _family(module: nn.Module) -> str | None:
    name = type(module).__name__
    if name in _DOUBTS or _CHANGES_SHAPES.search(name):
        return None
    if type(module).__module__ == nn.modules.activation.__name__:
        return "activation"
    return next((family for family, words in _BY_NAME.items() if words.search(name)), None)


def _is_stack(modules: nn.Sequential | nn.ModuleList) -> bool:
    is_alike = len(modules) > 1 and len({type(each) for each in modules}) == 1
    return is_alike and any(True for _ in modules[-1].children())
