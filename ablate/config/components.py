"""What is known of a model or a task without importing it: built-ins, labels and data files."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from pydantic import Field

from ablate.config.schema import Schema, validated
from ablate.errors import InputError

# A revision is raised only when results change, which makes stored runs stale.
# tests/training/curves.json holds each one to a short curve.
TRAINING_REVISION = 1


class Declarations(Schema):
    """Metadata in a model's or task's config, such as its `_label_` and its data `_files_`."""

    label: str = ""
    """What `ablate train` and the study `adhoc` call a model. The default is its class's name."""
    letters: dict[str, str] = Field(default_factory=dict)
    """What each option adds to the label: `{norm: N}` turns `Net` into `Net-N` when `norm` is
    on."""
    files: list[str] = Field(default_factory=list)
    """The options that hold paths, such as `[path]`. A run's id then covers those files'
    content."""
    downloads: bool = False
    """Whether it downloads data unless all its `_files_` are given. If so, a dry run skips it."""


DECLARATION_KEYS = {f"_{name}_": name for name in Declarations.model_fields}
_NONE = Declarations()


class Builtin(NamedTuple):
    """A model, task, optimiser or schedule that has a config file in the package."""

    name: str  # its config file, and what a run id hashes in place of the import path
    revision: int = 1
    declares: Mapping[str, Any] = {}  # `Declarations`, which a user's component has in its config
    reader: str | None = None  # a module that says which files it reads; see runs/data.py


BUILTINS = {
    "ablate.DNC": Builtin(
        "dnc",
        declares={
            "label": "DNC",
            "letters": {
                "masking": "M",
                "sharpness": "S",
                "deallocation": "D",
                "interface_norm": "N",
                "controller_norm": "L",
                "content_only": "O",
                "bypass_dropout": "B",
                "stored_masks": "C",
                "usage_lookup": "U",
                "plain_xavier": "X",
            },
        },
    ),
    "ablate.LSTM": Builtin("lstm", declares={"label": "LSTM"}),
    "ablate.RNN": Builtin("rnn", declares={"label": "RNN"}),
    "ablate.SwitchedLSTM": Builtin("switched_lstm", declares={"label": "SwitchedLSTM"}),
    "ablate.tasks.associative_recall.AssociativeRecall": Builtin("associative_recall"),
    "ablate.tasks.babi.Babi": Builtin(
        "babi", declares={"files": ["path"], "downloads": True}, reader="ablate.tasks.babi_files"
    ),
    "ablate.tasks.copy.Copy": Builtin("copy"),
    "ablate.tasks.delayed_cue.DelayedCue": Builtin("delayed_cue"),
    "ablate.tasks.key_value.KeyValue": Builtin("key_value"),
    "ablate.tasks.key_value_two_way.KeyValueTwoWay": Builtin("key_value_two_way"),
    "ablate.tasks.repeat_copy.RepeatCopy": Builtin("repeat_copy"),
    "ablate.training.schedules.constant": Builtin("constant"),
    "ablate.training.schedules.cosine": Builtin("cosine"),
    "ablate.training.schedules.linear": Builtin("linear"),
    "ablate.training.schedules.stairs": Builtin("stairs"),
    "torch.optim.Adam": Builtin("adam"),
    "torch.optim.RMSprop": Builtin("rmsprop"),
    "torch.optim.SGD": Builtin("sgd"),
}


class Traits(NamedTuple):
    """How a built-in task's options affect its name, its run ids and its loss."""

    named_after: str | None = None  # the option whose `_target_` gives the task its short name
    keeps_curve: tuple[str, ...] = ()  # options that change no result, and so no run's id
    loss_options: tuple[str, ...] = ()  # options that choose its loss function


# Apart from `BUILTINS`, since such a task has no config file, and its runs hold a user's code.
TRAITS = {
    "ablate.Supervised": Traits("train", keeps_curve=("workers",), loss_options=("loss",)),
}


def declarations(component: Mapping[str, Any]) -> Declarations:
    """Return a component's `Declarations`, from its config or else from `BUILTINS`."""
    builtin = BUILTINS.get(component["_target_"])
    given = dict(builtin.declares) if builtin else {}
    given |= {name: component[key] for key, name in DECLARATION_KEYS.items() if key in component}
    names = given.get("files", [])
    if not isinstance(names, list) or not all(name in list(component) for name in names):
        raise InputError(f"`_files_` lists options of {component['_target_']}, such as [path].")
    return validated(Declarations, given, f"{component['_target_']}'s ") if given else _NONE


def short_name(component: Mapping[str, Any]) -> str:
    """Return a built-in's name, such as `repeat_copy`, or else the last word of the `_target_`."""
    target: str = component["_target_"]
    if (option := traits(component).named_after) and isinstance(component.get(option), dict):
        target = str(component[option].get("_target_", target))
    return BUILTINS[target].name if target in BUILTINS else target.rpartition(".")[2]


def model_label(model: Mapping[str, Any]) -> str:
    """Return a model's display name, with a letter per enabled option, such as `Net-RN`."""
    declared = declarations(model)
    letters = "".join(letter for option, letter in declared.letters.items() if model.get(option))
    label = declared.label or short_name(model)
    return f"{label}-{letters}" if letters else label


def file_options(component: Mapping[str, Any]) -> list[str]:
    """Return the names of a component's options that hold paths of data files."""
    return declarations(component).files


def downloads(component: Mapping[str, Any]) -> bool:
    """Return whether building the component may download data."""
    declared = declarations(component)
    is_local = declared.files and all(component[option] for option in declared.files)
    return declared.downloads and not is_local


def traits(component: Mapping[str, Any]) -> Traits:
    """Return how a built-in task's options affect its name, run ids and loss."""
    return TRAITS.get(component["_target_"], Traits())
