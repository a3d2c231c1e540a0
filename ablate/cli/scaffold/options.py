"""A script's options and switches, and what their names say of them."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

_SEEDS = ("seed", "randomseed", "manualseed", "rngseed", "randseed", "globalseed", "randomstate")
# Wherever one of these stands in a name, the option is about where or how a run is carried out.
_MACHINERY = {
    *("cuda", "gpu", "gpus", "cpu", "mps", "tpu", "xpu", "accel", "device", "cudnn", "workers"),
    *("distributed", "dist", "ddp", "deepspeed", "parallel", "pin", "deterministic", "benchmark"),
    *("compile", "torchscript", "amp", "fp16", "bf16", "tf32", "profile", "verbose", "quiet"),
    *("silent", "debug", "dry", "dryrun", "resume", "save", "overwrite", "download", "cache"),
    *("wandb", "tensorboard", "tb", "mlflow", "comet", "neptune", "tracking", "logging", "plot"),
    *("visualize", "visualise", "render", "video", "progress", "tqdm", "print", "show", "hub"),
    *("export", "onnx", "token", "trust"),
}
# These are only when they stand alone: `--test`, and not `--test-time-augmentation`.
_MODES = {
    *("train", "eval", "evaluate", "test", "predict", "validate", "inference", "log", "track"),
    *("v", "q", "force", "version", "help", "checkpoint", "smoke", "run", "fast", "dev", "level"),
}
_FILLERS = {"no", "not", "do", "use", "only", "skip", "disable", "enable", "with", "is", "mode"}


class Switch(NamedTuple):
    """A true/false option of a script, with the value that differs from its default."""

    name: str
    key: str  # under `section`
    value: Any
    help: str = ""
    doubt: str = ""  # why it may not work
    rivals: object = None  # shared by switches that cannot be on together
    section: str = "args"


class Option(NamedTuple):
    """An option or positional argument of a script that takes a value."""

    key: str
    help: str = ""
    is_required: bool = False
    default: Any = None
    choices: tuple[Any, ...] = ()


@dataclass
class CommandLine:
    """What a script takes on its command line, whichever library reads it."""

    style: str = "argparse"
    words: list[str | Option] = field(default_factory=list)  # after the script; options are unknown
    args: dict[str, Any] = field(default_factory=dict)  # that any run needs
    options: list[Option] = field(default_factory=list)  # that take a value
    switches: list[Switch] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def flipped(key: str, default: bool, value: Any, help: str = "") -> Switch:
    """Return a study switch that sets the script's boolean option `key` to non-default `value`."""
    return Switch(opposite(key) if default else key.lstrip("-"), key, value, help)


def opposite(key: str) -> str:
    name = key.lstrip("-")
    if name.startswith(("no-", "no_")):
        return name[3:]
    return f"no{'_' if '_' in name else '-'}{name}"


def key_of(flags: list[str]) -> str:
    """Return an option's key in a study's `args`: `lr` for `--lr`, or else a short flag, `-l`."""
    return next((flag[2:] for flag in flags if flag.startswith("--")), flags[0])


def seed_among(keys: Iterable[str]) -> str | None:
    """Return the option that seeds a run, if any. Names such as `data_seed` do not count."""
    ranked = [
        (key.count("."), _SEEDS.index(name), key)
        for key in keys
        if (name := re.sub(r"[-_]", "", key.rpartition(".")[2]).lower()) in _SEEDS
    ]
    return min(ranked)[2] if ranked else None


def is_incidental(name: str) -> bool:
    """Return whether an option's name, such as `verbose`, says that it changes no result."""
    words = set(re.findall(r"[a-z0-9]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower()))
    return bool(words & _MACHINERY) or (bool(words & _MODES) and words <= _MODES | _FILLERS)
