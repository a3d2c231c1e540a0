"""Keras. Source: `keras/src/utils/progbar.py` and `callbacks/history.py` in 3.16.

`fit` and `evaluate` draw the same bar, so a closing `evaluate()` is a second value for the last
epoch, and gives a question.
"""

import re
from collections.abc import Collection

BAR = re.compile(r"\s*(?P<done>\d+)/(?P<total>\d+) (?:\[[=>.]+\]|━+|- \d+m?s)")


def is_full(bar: re.Match[str], text: str) -> bool:
    return bar["done"] == bar["total"] and "ETA:" not in text


def is_history(names: Collection[str]) -> bool:
    """Return whether lists of these names are `History.history`, with a value for each epoch."""
    return {"loss", "val_loss"} <= {*names}
