"""MMEngine and MMCV. Source: `mmengine/runner/log_processor.py` in 0.10, and MMCV's logs.

An evaluation's lines and rows count its own batches, under the name that training uses.
"""

import re
from typing import Any

_TAG = re.compile(r"\b(\w+)\((train|val|test)\)\s*\[\s*(\d+)\s*(/\s*\d+)?\](\[\d+\])?")


def in_plain_words(text: str) -> str:
    """Rewrite `Epoch(val) [3][40/40]` as `val epoch 3 [40/40]`, and the like."""
    return _TAG.sub(_in_plain_words, text) if ") " in text else text


def _in_plain_words(tag: re.Match[str]) -> str:
    counter, split, count, total, _ = tag.groups()
    if counter == "Iter" and split == "train":
        return f"train step {count}{total or ''} "
    if total or counter == "Iter":
        return f"{split} [{count}{total}] " if total else f"{split} | "
    return f"{split} epoch {count} "


def place_evaluations(records: dict[int, Any]) -> None:
    """Give each row with `"mode": "val"` the `iter` that training had reached."""
    reached = None
    for record in records.values():
        if isinstance(record, dict) and "iter" in record:
            if record.get("mode") == "train":
                reached = record["iter"]
            elif record.get("mode") == "val" and reached is not None:
                record["iter"] = reached
