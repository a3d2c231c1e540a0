"""A run's id: a readable prefix, and a hash of the settings that determine its curve."""

import re
from typing import Any

from ablate.config.components import BUILTINS, file_options, model_label, short_name
from ablate.config.run import GROUPS, RunConfig
from ablate.runs.data import DataFile
from ablate.runs.files import digest


def run_id(names: list[str], seed: int, settings: dict[str, Any]) -> str:
    """Return an id such as `dnc-copy-s3-5f0c1d2e3a4b`."""
    words = re.sub(r"[^a-z0-9 ]", "_", " ".join(name[:40] for name in names).lower())
    return f"{words.replace(' ', '-')}-s{seed}-{digest(settings)}"


class RunNamer:
    """Gives the runs of our loop their ids, reading each data file only once."""

    def __init__(self) -> None:
        self._data_digests: dict[str, str] = {}

    def run_id(self, config: RunConfig) -> str:
        settings = config.curve_settings()
        # From the settings alone, so that a model can be relabelled and keep its runs.
        names = [model_label(settings["model"]), short_name(config.task)]
        # Built-ins count by their names, and data files by their content.
        for group in GROUPS:
            component = getattr(config, group)
            if builtin := BUILTINS.get(component["_target_"]):
                settings[group]["_target_"] = builtin.name
            for option in file_options(component):
                settings[group][option] = self._content(DataFile(component, option))
        return run_id(names, config.seed, _canonical(settings))

    def _content(self, data: DataFile) -> str:
        if data.key not in self._data_digests:
            self._data_digests[data.key] = data.content()
        return self._data_digests[data.key]


def _canonical(value: Any) -> Any:
    """Turn whole floats into integers, so that `0` and `0.0` hash alike."""
    if isinstance(value, dict):
        return {str(key): _canonical(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_canonical(item) for item in value]
    return int(value) if isinstance(value, float) and value.is_integer() else value
