"""A run's id: a readable prefix, and a hash of the settings that determine its curve."""

import re
from hashlib import file_digest
from pathlib import Path
from typing import Any

from ablate.config.builtins import BUILTINS, is_babi, model_label, short_name
from ablate.config.compose import file_options
from ablate.config.run import GROUPS, RunConfig
from ablate.errors import InputError
from ablate.store.files import digest
from ablate.tasks import babi_files


class RunNamer:
    """Names runs, reading each data file once however many runs use it."""

    def __init__(self) -> None:
        self._data_digests: dict[str, str] = {}

    def run_id(self, config: RunConfig) -> str:
        names = f"{model_label(config.model)[:40]} {short_name(config.task)[:40]}".lower()
        prefix = re.sub(r"[^a-z0-9 ]", "_", names).replace(" ", "-")
        return f"{prefix}-s{config.seed}-{digest(_canonical(self.identity(config)))}"

    def identity(self, config: RunConfig) -> dict[str, Any]:
        """The curve's settings, with built-ins by their names and data files by their content."""
        identity = config.curve_settings()
        for group in GROUPS:
            component = getattr(config, group)
            if builtin := BUILTINS.get(component["_target_"]):
                identity[group]["_target_"] = builtin.name
            for option in file_options(component):
                identity[group][option] = self._data(component, option)
        return identity

    def _data(self, component: dict[str, Any], option: str) -> str:
        key = f"{option} of {component}"
        if key not in self._data_digests:
            self._data_digests[key] = _data_digest(component, option)
        return self._data_digests[key]


def _data_digest(component: dict[str, Any], option: str) -> str:
    path = component[option]
    if not isinstance(path, str | None):
        raise InputError(f"{option} cannot be {path!r}: it should be the path of a file or folder.")
    if is_babi(component):
        subset, tasks = component["subset"], component["tasks"]
        is_list = isinstance(tasks, list) and all(isinstance(task, int) for task in tasks)
        if not isinstance(subset, str) or not (tasks is None or is_list):
            raise InputError("Give bAbI a subset and a list: task.subset=en task.tasks=[1,2].")
        return babi_files.digest(path, subset, tasks)
    return "" if path is None else _content_digest(Path(path))


def _content_digest(path: Path) -> str:
    if path.is_dir():
        visible = (file for file in path.iterdir() if not file.name.startswith("."))
        return digest({file.name: _content_digest(file) for file in visible})
    if not path.is_file():
        raise InputError(f"There is no data file {path}. Correct its path.")
    with path.open("rb") as file:
        return file_digest(file, "sha256").hexdigest()


def _canonical(value: Any) -> Any:
    """Hash `0` and `0.0` alike."""
    if isinstance(value, dict):
        return {str(key): _canonical(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_canonical(item) for item in value]
    return int(value) if isinstance(value, float) and value.is_integer() else value
