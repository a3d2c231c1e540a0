"""One command line composed by Hydra itself, as `ablate train` has it, and by us."""

from pathlib import Path

from hydra import compose, initialize_config_module
from omegaconf import OmegaConf

from ablate.config.compose import Composition, Layer
from ablate.config.run import RunConfig
from ablate.study.request import read_request


def hydras(*overrides, config_dir=None):
    search = [f"hydra.searchpath=['file://{config_dir}']"] if config_dir else []
    with initialize_config_module("ablate.conf", version_base="1.3"):
        settings = OmegaConf.to_container(compose("config", [*overrides, *search]), resolve=True)
    return {key: settings[key] for key in RunConfig.model_fields if key in settings}


def ours(*arguments):
    request = read_request(arguments, ["results_dir"])
    layer = Layer(request.run_overrides, Path.cwd())
    return Composition([layer], request.context).config().model_dump()
