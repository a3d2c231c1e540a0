"""The text of a first study for a model."""

import glob
import shlex
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ablate.cli.scaffold.draft import SEEDS
from ablate.cli.scaffold.layers import Kind, layers_of
from ablate.cli.scaffold.model import build_model
from ablate.cli.scaffold.yaml_text import StudyText, literal, one_line, quoted

_SIZES = ("input_size", "output_size")  # A run's model gets these from its task.
_MOST_SUGGESTED = 4


def name_of(target: str) -> str:
    """Such as `Bert`, from `nets.Bert.from_pretrained`."""
    words = [word.strip("_") or "model" for word in target.split(".")]
    return next((word for word in reversed(words) if word[0].isupper()), words[-1])


class ModelDraft(StudyText):
    def __init__(self, target: str, options: Mapping[str, Any], study: Path) -> None:
        super().__init__()
        model = build_model(target, options, study.parent)
        self._layers = layers_of(model)
        self.kinds = [kind for kind in self._layers.kinds if not kind.doubt]

        name = type(model).__name__
        self._comment(f"Which layers of {name} matter? To see what each edit matches:")
        self._add(one_line(f"# ablate sweep {shlex.quote(f'study={study.name}')} dry_run=true"))
        self._add(f"name: {quoted(name)}")
        self._add("")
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
            self._add(f"  {_removal(kind)}", _count(kind))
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


def _removal(kind: Kind) -> str:
    return _switch(f"no_{kind.name}", "remove", [f"*:{name}" for name in kind.classes])


def _switch(name: str, action: str, patterns: list[str]) -> str:
    listed = ", ".join(map(literal, patterns))
    value = listed if len(patterns) == 1 else f"[{listed}]"
    return f"{quoted(name)}: {{{quoted(f'edits.{name}')}: {{{action}: {value}}}}}"


def _count(kind: Kind) -> str:
    total = sum(kind.classes.values())
    return f"{total:,} module{'s' * (total > 1)}"
