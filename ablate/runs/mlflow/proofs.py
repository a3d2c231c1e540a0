"""What shows that a run which the first release mirrored, with no receipt, came from a folder.

Two people can get the same curve, but not in the same number of nanoseconds, and not in files
that were written in the same nanosecond.
"""

import re
from collections.abc import Mapping
from typing import Self

from ablate.runs.files import Stored, digest, signature
from ablate.runs.folder import RunFolder

_SIGNED = ("result.json", "metrics.jsonl", "measurements.json", "inspect.html")
_NUMBERS = ("seed", "solved_step", "budget")
_TEXTS = ("run_id", "variant", "task", "outcome", "backend", "error")
_RECORDS = ("ablate.goal", "ablate.result", "ablate.metrics")


class Proof(Stored):
    timings: list[str]  # of the run, and of its forerunners in set-aside/
    files: list[tuple[int, int] | None]  # their sizes and times

    @classmethod
    def of(cls, folder: RunFolder) -> Self:
        aside = folder.results_dir.glob(f"set-aside/{folder.run_id}-*/result.json")
        paths = [path for path in (folder / "result.json", *aside) if path.exists()]
        timings = {_timing(path.read_text("utf-8", "replace")) for path in paths} - {""}
        return cls(timings=sorted(timings), files=signature(*(folder / name for name in _SIGNED)))

    def fits(self, tags: Mapping[str, str], status: str) -> bool:
        """Return whether the MLflow run with these tags was mirrored from that folder."""
        if _timing(tags.get("ablate.result", "")) in self.timings:
            return True
        # A run that ended before its first checkpoint has no timing. Its version signs its files.
        shown = {
            key: int(text) if key in _NUMBERS and re.fullmatch(r"-?\d+", text) else text
            for key, text in tags.items()
            if key in (*_NUMBERS, *_TEXTS, *_RECORDS) or key.startswith("switch.")
        }
        name = f"{tags.get('variant')} {tags.get('task')} s{tags.get('seed')}"
        return digest([name, status, shown, self.files]) == tags.get("ablate.version")


def _timing(result: str) -> str:
    """The text is searched and not parsed, since MLflow may have cut off its end."""
    found = re.search(r'"seconds": ?([\d.e+-]+),', result)
    return found[1] if found and float(found[1]) > 0 else ""
