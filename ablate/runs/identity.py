"""A run's id: a readable prefix, and a hash of the settings that determine its curve."""

import re
from typing import Any

from ablate.config.components import BUILTINS, file_options, model_label, short_name
from ablate.config.run import GROUPS
from ablate.runs.data import DataFile
from ablate.runs.files import digest
from ablate.training.scripts.settings import Config, ScriptConfig


class RunNamer:
    """Names runs, reading each data file once however many runs use it."""

    def __init__(self) -> None:
        self._data_digests: dict[str, str] = {}

    def run_id(self, config: Config) -> str:
        settings = config.curve_settings()
        if isinstance(config, ScriptConfig):
            # A script gets `1` and `1.0` as different words, so they are hashed apart.
            return f"{_prefix(config.name)}-s{config.seed}-{digest(settings)}"
        # From the settings alone, so that a model can be relabelled and keep its runs.
        prefix = _prefix(model_label(settings["model"]), short_name(config.task))
        # Built-ins count by their names, and data files by their content.
        for group in GROUPS:
            component = getattr(config, group)
            if builtin := BUILTINS.get(component["_target_"]):
                settings[group]["_target_"] = builtin.name
            for option in file_options(component):
                settings[group][option] = self._content(DataFile(component, option))
        return f"{prefix}-s{config.seed}-{digest(_canonical(settings))}"

    def _content(self, data: DataFile) -> str:
        if data.key not in self._data_digests:
            self._data_digests[data.key] = data.content()
        return self._data_digests[data.key]


def _prefix(*names: str) -> str:
    words = " ".join(name[:40] for name in names).lower()
    return re.sub(r"[^a-z0-9 ]", "_", words).replace(" ", "-")


def _canonical(value: Any) -> Any:
    """Hash `0` and `0.0` alike."""
    if isinstance(value, dict):
        return {str(key): _canonical(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_canonical(item) for item in value]
    return int(value) if isinstance(value, float) and value.is_integer() else value
