"""Choosing the runner of a run. No other module tells the kinds of run apart."""

from typing import Any

from ablate.config.run import RunConfig, Settings
from ablate.training.scripts.settings import ScriptConfig


def parse_settings(values: Any) -> Settings:
    """Check the content of a stored config.yaml against the schema of its runner."""
    is_scripts = isinstance(values, dict) and "script" in values
    return (ScriptConfig if is_scripts else RunConfig).model_validate(values)
