"""The JSON Schema of a study file, put where an editor finds it.

A study points to a copy beside it. A path into the package would hold on one machine only.
"""

import json
import os
from importlib.resources import files
from pathlib import Path

from ablate.runs.files import write_atomically

SCHEMA = "study.schema.json"
SCHEMA_LINE = f"# yaml-language-server: $schema=./{SCHEMA}"
MARK = "Written by ablate init."  # which tells any release's copy from a user's own file


def write_schema(folder: Path) -> Path:
    write_atomically(folder / SCHEMA, (files("ablate.conf") / SCHEMA).read_bytes())
    return folder / SCHEMA


def is_someone_elses(path: Path) -> bool:
    try:
        content = json.loads(path.read_bytes())
    except (OSError, ValueError):
        return os.path.lexists(path)
    return not isinstance(content, dict) or content.get("$comment") != MARK
