"""Tags that are too long for MLflow: the tag holds what fits, and an artifact the whole."""

import json
from collections.abc import Mapping
from contextlib import suppress

from ablate.runs.files import digest

RECORDS = "ablate.records"  # tag -> the artifact with its whole text, and that text's digest
FOLDER = "records"
_LONGEST = 5_000  # bytes. MLflow cuts a tag at 8,000 characters and a parameter at 6,000.


def fit(tags: Mapping[str, str]) -> tuple[dict[str, str], dict[str, str]]:
    """Return the tags as MLflow can hold them, and the whole of each long one by file name."""
    long = {key: text for key, text in tags.items() if not fits(text)}
    if not long:
        return dict(tags), {}
    names = {key: f"{key.replace('/', '_')}.txt" for key in long}
    index = {key: [names[key], digest(text)] for key, text in long.items()}
    brief = {key: _abridge(text) for key, text in long.items()}
    return {**tags, **brief, RECORDS: json.dumps(index)}, {names[k]: long[k] for k in long}


def index_of(tags: Mapping[str, str]) -> dict[str, list[str]]:
    """Return the file name and the digest of each tag that was too long."""
    return dict(json.loads(tags.get(RECORDS) or "{}"))


def shorten(text: str) -> str:
    return text if fits(text) else text.encode()[: _LONGEST - 3].decode(errors="ignore") + "..."


def _abridge(text: str) -> str:
    """A JSON object loses its longest fields, so that the rest can still be read."""
    with suppress(ValueError):
        if isinstance(fields := json.loads(text), dict):
            by_length = sorted(fields, key=lambda key: len(json.dumps(fields[key])))
            while not fits(text := json.dumps(fields)):
                del fields[by_length.pop()]
    return shorten(text)


def fits(text: str) -> bool:
    return len(text.encode(errors="replace")) <= _LONGEST
