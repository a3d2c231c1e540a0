"""What the name of an option says about it."""

import re
from collections.abc import Iterable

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


def seed_among(keys: Iterable[str]) -> str | None:
    """Return the option that seeds a run. `data_seed` and the like fix something else."""
    ranked = [
        (key.count("."), _SEEDS.index(name), key)
        for key in keys
        if (name := re.sub(r"[-_]", "", key.rpartition(".")[2]).lower()) in _SEEDS
    ]
    return min(ranked)[2] if ranked else None


def is_incidental(name: str) -> bool:
    """Whether an option is plainly not about the model or its training."""
    words = set(re.findall(r"[a-z0-9]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower()))
    return bool(words & _MACHINERY) or (bool(words & _MODES) and words <= _MODES | _FILLERS)
