"""The meters of timm, DeiT and torchvision.

Sources: timm's `train.py`, and the `MetricLogger` in `utils.py` of THU-MIG/RepViT.

`Test: [3/63] Acc@1: 100.0 (73.0)` gives one batch's value and then the mean so far, which is the
evaluation's only at its last batch. A line such as `* Acc@1 73.4` sums an evaluation up.
"""

import re

_TRAINING = re.compile(r"\bTrain: (?=\d+ \[)")
_EPOCHS = re.compile(r"^\[(\d+/\d+)\](?= ?\[\d+/)")  # as in `[1/5][50/99]`
_SUMMARY = re.compile(r"(?<!\*)\* +(?=(?:Acc|Prec)@1 )")
_BATCHES = re.compile(r"\b((?:val|test|eval)[a-z]*:? ?)\((\d+/\d+)\)", re.IGNORECASE)
_MEAN = re.compile(r"(?<=\d) ?\((?:avg|average|mean)[:= ]*(?=[-\d.]+%?\))", re.IGNORECASE)


def in_plain_words(text: str) -> str:
    """Rewrite `Train: 3 [5/9]` as `Train epoch 3 [5/9]`, and other meters in timm's form."""
    if "/" not in text:
        return _SUMMARY.sub("Test: ", text) if "*" in text else text
    text = _EPOCHS.sub(r"epoch \1 ", text)
    text = _BATCHES.sub(r"\1[\2]", _TRAINING.sub("Train epoch ", text))
    return _MEAN.sub(" (", text) if "]" in text else text


class Batches:
    """Tells the last batch of an evaluation, which is 63/63, or 62/63 where they count from 0."""

    def __init__(self) -> None:
        self._counts_from_zero = self._reaches_total = False

    def is_last(self, done: float, total: float) -> bool:
        """Return whether no batch is known to follow. An unknown `total` is NaN."""
        self._counts_from_zero |= done == 0
        self._reaches_total |= done == total  # timm counts from 0, and prints the last as the total
        return not done < total - (self._counts_from_zero and not self._reaches_total)
