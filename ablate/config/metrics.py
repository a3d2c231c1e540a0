"""What a metric's name says: its split, whether it is a share, and which direction is better."""

import re
from collections.abc import Iterable
from functools import lru_cache
from typing import Literal

from ablate.errors import InputError

Direction = Literal["min", "max"]
Split = Literal["test", "validation", "training"]

_SPLITS: dict[Split, set[str]] = {
    "test": {"test", "testing"},
    "validation": {"val", "valid", "validation", "dev", "eval", "cv", "oob"},
    "training": {"train", "training"},
}
# Words that say where or how a metric was averaged, and leave its meaning as it is.
_QUALIFIERS = {
    *(word for words in _SPLITS.values() for word in words),
    *("mean", "avg", "average", "macro", "micro", "weighted", "balanced", "total", "best"),
    *("final", "epoch", "step", "episode", "episodic", "ep", "rollout", "charts", "metrics"),
    *("m", "rate", "score", "pct", "percent"),
}
# The names that cannot mean anything else. A share runs up to 1, or to 100 in percent.
_SHARES = {
    *("accuracy", "acc", "top", "top accuracy", "top acc", "f1", "precision", "recall"),
    *("exact match", "success", "win", "iou", "miou", "map", "dice"),
}
_NAMES: dict[Direction, set[str]] = {
    "min": {
        *("loss", "log loss", "cross entropy", "nll", "perplexity", "ppl", "bpc", "bpb", "fid"),
        *("error", "err", "top error", "top err", "bit error", "miss", "wer", "cer"),
        *("mse", "rmse", "mae", "squared error", "absolute error"),
    },
    "max": {
        *_SHARES,
        *("auc", "auroc", "roc auc", "r2", "bleu", "rouge", "rouge l", "psnr", "ssim"),
        *("reward", "rew", "return"),
    },
}


def names_of_parts(whole: str, metrics: Iterable[str]) -> list[str]:
    """Return the sorted suffixes of the metrics named `<whole>/...`: "2" for `error/2`."""
    prefix = f"{whole}/"
    names = [metric.removeprefix(prefix) for metric in metrics if metric.startswith(prefix)]
    return sorted(names, key=lambda name: re.sub(r"\d+", lambda digits: digits[0].zfill(20), name))


def words_of(metric: str) -> list[str]:
    """Split a metric's name into lowercase words, without numbers: `Top1Acc` gives top and acc."""
    spaced = re.sub(r"(?<=[a-z]{2})(?=[A-Z])", " ", metric).lower()
    return re.findall(r"(?:f1|r2)(?!\d)|[^\W\d_]+", spaced)


def split_of(metric: str) -> Split | None:
    words = set(words_of(metric))
    return next((split for split, known in _SPLITS.items() if words & known), None)


@lru_cache(maxsize=4096)
def _quantity(metric: str) -> str:
    """Return what a metric measures, less its qualifiers: `val/mean_acc@1` gives acc."""
    bare = re.sub(r"\(.\)$", "", metric)  # as in `mAP50(B)` and `acc (%)`
    return " ".join(word for word in words_of(bare) if word not in _QUALIFIERS)


def is_share(metric: str) -> bool:
    """Whether a metric's name marks it as a share of successes, such as an accuracy."""
    return _quantity(metric) in _SHARES


def direction_of(metric: str) -> Direction | None:
    """Return whether a metric is minimised or maximised, if its whole name leaves no doubt."""
    return next((way for way, names in _NAMES.items() if _quantity(metric) in names), None)


def required_direction(metric: str, key: str) -> Direction:
    """Return the direction that a metric's name gives, or raise an error that asks for `key`."""
    if direction := direction_of(metric):
        return direction
    raise InputError(
        f"The name {metric} does not say whether more is better. Add {key}=max if it is, or "
        f"{key}=min if less is."
    )


def describe_guess(metric: str, direction: Direction, key: str) -> str:
    """Return the sentence that states a direction guessed from a name. `key` overrides it."""
    better, other = ("Lower", "max") if direction == "min" else ("Higher", "min")
    return f"{better} {metric} is taken as better, from its name. If not, set {key}={other}."
