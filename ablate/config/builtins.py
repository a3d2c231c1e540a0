"""The models and tasks that ship with the package, as the runner knows them without torch."""

from collections.abc import Mapping
from typing import Any, NamedTuple

# A revision is raised only when results change, which makes stored runs stale.
# tests/training/curves.json holds each one to a short curve.
TRAINING_REVISION = 1


class Builtin(NamedTuple):
    name: str  # its config file, and what a run id hashes in place of the import path
    revision: int = 1


BUILTINS = {
    "ablate.DNC": Builtin("dnc"),
    "ablate.LSTM": Builtin("lstm"),
    "ablate.RNN": Builtin("rnn"),
    "ablate.tasks.associative_recall.AssociativeRecall": Builtin("associative_recall"),
    "ablate.tasks.babi.Babi": Builtin("babi"),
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
DNC_SWITCHES = {"masking": "M", "sharpness": "S", "deallocation": "D"}


def short_name(component: Mapping[str, Any]) -> str:
    """Such as `repeat_copy`, or the class name of a user's own component."""
    target: str = component["_target_"]
    return BUILTINS[target].name if target in BUILTINS else target.rpartition(".")[2]


def model_label(model: Mapping[str, Any]) -> str:
    """Such as `DNC-MD` or `LSTM`."""
    name = short_name(model)
    if model["_target_"] not in BUILTINS:
        return name
    letters = "".join(letter for option, letter in DNC_SWITCHES.items() if model.get(option))
    return f"{name.upper()}-{letters}".removesuffix("-")


def is_babi(task: Mapping[str, Any]) -> bool:
    """bAbI is the one built-in that reads files, and may download them."""
    return bool(short_name(task) == "babi" and task["_target_"] in BUILTINS)
