import inspect
from importlib.resources import files
from pkgutil import resolve_name

import pytest
import yaml

RESERVED = {"_target_", "metric", "direction", "threshold", "worst", "hints"}
CONFIGS = sorted(files("ablate.conf").joinpath("task").iterdir(), key=str)


@pytest.mark.parametrize("path", CONFIGS, ids=lambda path: path.name)
def test_a_config_lists_every_option_at_its_python_default(path):
    config = yaml.safe_load(path.read_text())
    parameters = inspect.signature(resolve_name(config["_target_"])).parameters
    options = {key: value for key, value in config.items() if key not in RESERVED}
    assert options == {name: parameter.default for name, parameter in parameters.items()}
