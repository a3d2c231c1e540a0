"""Drafting a study that removes each kind of layer from a model in turn.

Without data to run the model on, layers are told apart by their classes' names alone.
"""

import glob
import re
import sys
from collections import Counter, defaultdict
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from torch import nn

from ablate.cli.scaffold.draft import SEEDS, StudyDraft, literal, quoted
from ablate.config.schema import is_target
from ablate.console import count
from ablate.errors import InputError, require_extra, summarise
from ablate.training.targets import prepare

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
    "MultiheadAttention": "this drops a residual branch",
}
_SIZES = ("input_size", "output_size")  # A run's model gets these from its task.
_MOST_SUGGESTED = 4


def name_of(target: str) -> str:
    """Return a model's name from its `_target_`: `Bert` from `nets.Bert.from_pretrained`."""
    words = [word.strip("_") or "model" for word in target.split(".")]
    return next((word for word in reversed(words) if word[0].isupper()), words[-1])


def build_model(target: str, options: Mapping[str, Any], folder: Path) -> nn.Module:
    """Build the user's model, whose module may lie in the study's `folder`."""
    if not is_target(target) or target.endswith(".py"):
        raise InputError(
            f"{target} does not name a model. Give its module and its class or function, such as "
            "net.Net for the class Net in net.py."
        )
    sys.path.insert(0, str(folder))
    try:
        require_extra(target.partition(".")[0])
        make, checked = prepare(target, options, "model.")
        model = make(**checked)
    except InputError:
        raise
    except Exception as error:
        raise InputError(
            f"{target} cannot be built: {summarise(error).removesuffix('.')}. Give its options as "
            "KEY=VALUE, and check that it runs."
        ) from None
    finally:
        sys.path.remove(str(folder))
    if not isinstance(model, nn.Module):
        raise InputError(f"{target} gives no torch.nn.Module. Name what builds the model.")
    return model


class LayerKind(NamedTuple):
    name: str
    classes: dict[str, int]  # how many modules each has
    doubt: str  # why it is not tried unasked


class ModelLayers(NamedTuple):
    kinds: list[LayerKind]
    reshaping: list[str]  # the classes that an identity cannot stand in for
    last_blocks: list[str]  # of each stack of like blocks
    parts: list[str]  # the model's main parts that have weights


def layers_of(model: nn.Module) -> ModelLayers:
    """Sort a model's layers into kinds that can be removed, and find its blocks and main parts."""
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
    kinds = [LayerKind(name, dict(classes), doubt) for (name, doubt), classes in counts.items()]
    order = {name: place for place, name in enumerate(_BY_NAME)}
    kinds.sort(key=lambda kind: order.get(kind.name, len(order)))
    parts = [name for name, part in model.named_children() if list(part.parameters())]
    return ModelLayers(kinds, list(reshaping), last_blocks, parts)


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


class ModelDraft(StudyDraft):
    """A first study for a model, with a switch that removes each kind of layer."""

    def __init__(self, target: str, options: Mapping[str, Any], study: Path) -> None:
        model = build_model(target, options, study.parent)
        self._layers = layers_of(model)
        self.kinds = [kind for kind in self._layers.kinds if not kind.doubt]

        name = type(model).__name__
        heading = f"Which layers of {name} matter? To see what each edit matches:"
        super().__init__(study, name, heading)
        self._write_base(target, options)
        self._add("")
        self._write_switches()
        self._add("design: add_one", "each change alone; factorial tries every combination")
        self._add(f"seeds: {SEEDS}")

    def _write_base(self, target: str, options: Mapping[str, Any]) -> None:
        self._add("base:")
        self._add("  model:")
        self._add(f"    _target_: {target}")
        for key in (key for key in options if key not in _SIZES):
            self._add(f"    {quoted(key)}: {literal(options[key])}")
        self._add("  task:")
        self._add("    _target_: ablate.Supervised")
        for split in ("train", "validation", "test"):
            example = f"a Dataset, such as {{_target_: data.load, split: {split}}}"
            self._blank(f"    {split}: ???", f"the {split} data", example)
        for size in (size for size in _SIZES if size in options):
            self._add(f"    {size}: {literal(options[size])}")
        self._add("    loss: cross_entropy", "or mse, or a _target_")
        self._add("    metric: accuracy")
        self._add("    direction: max")
        self._add("    select: val_accuracy", "each run is scored where this is best")
        self._add("  optimizer: adam")
        self._add("  train: {epochs: 10, batch_size: 64}")

    def _write_switches(self) -> None:
        layers = self._layers
        self._comment(
            "Each switch puts an identity in place of one kind of layer. A function that forward() "
            "calls, such as F.relu, is no module and stays."
        )
        self._add("switches:")
        for kind in self.kinds:
            self._add(f"  {_removal(kind)}", count(sum(kind.classes.values()), "module"))
        if not self.kinds:
            self._blank("  change: ???", "a change to try", "such as a line below")
        if layers.reshaping:
            names = ", ".join(layers.reshaping)
            self._comment(f"Left out, since they usually change shapes: {names}.", indent=2)
        self._comment("More to try:", indent=2)
        for kind in (kind for kind in layers.kinds if kind.doubt):
            self._add(f"  # {_removal(kind)}", kind.doubt)
        for path in layers.last_blocks[-_MOST_SUGGESTED:]:
            name = path.replace(".", "_")
            self._add(f"  # {_switch(f'no_{name}', 'remove', [glob.escape(path)])}")
        for path in layers.parts[:_MOST_SUGGESTED]:
            self._add(f"  # {_switch(f'frozen_{path}', 'freeze', [glob.escape(path)])}")


def _removal(kind: LayerKind) -> str:
    action = "zero" if "MultiheadAttention" in kind.classes else "remove"
    return _switch(f"no_{kind.name}", action, [f"*:{name}" for name in kind.classes])


def _switch(name: str, action: str, patterns: list[str]) -> str:
    listed = ", ".join(map(literal, patterns))
    value = listed if len(patterns) == 1 else f"[{listed}]"
    return f"{quoted(name)}: {{{quoted(f'edits.{name}')}: {{{action}: {value}}}}}"
