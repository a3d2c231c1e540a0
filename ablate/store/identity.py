"""A run's id: a readable prefix, and a hash of the settings that determine its curve."""

import re
from typing import Any

from ablate.config.builtins import BUILTINS
from ablate.config.components import file_options, model_label, short_name
from ablate.config.run import GROUPS, RunConfig
from ablate.store.data import DataFile
from ablate.store.files import digest


class RunNamer:
    """Names runs, reading each data file once however many runs use it."""

    def __init__(self) -> None:
        self._data_digests: dict[str, str] = {}

    def run_id(self, config: RunConfig) -> str:
        settings = config.curve_settings()
        # From the settings alone, so that a model can be relabelled and keep its runs.
        names = f"{model_label(settings['model'])[:40]} {short_name(config.task)[:40]}".lower()
        prefix = re.sub(r"[^a-z0-9 ]", "_", names).replace(" ", "-")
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


def _canonical(value: Any) -> Any:
    """Hash `0` and `0.0` alike."""
    if isinstance(value, dict):
        return {str(key): _canonical(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_canonical(item) for item in value]
    return int(value) if isinstance(value, float) and value.is_integer() else value
