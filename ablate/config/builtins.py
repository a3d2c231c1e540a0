"""The models and tasks that ship with the package, as the runner knows them without torch."""

from collections.abc import Mapping
from typing import Any, NamedTuple

# A revision is raised only when results change, which makes stored runs stale.
# tests/training/curves.json holds each one to a short curve.
TRAINING_REVISION = 1


class Builtin(NamedTuple):
    name: str  # its config file, and what a run id hashes in place of the import path
    revision: int = 1
    declares: Mapping[str, Any] = {}  # `Declarations`, which a user's component has in its config
    reader: str | None = None  # a module that says which files it reads; see store/data.py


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
