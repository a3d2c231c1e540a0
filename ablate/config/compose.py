"""Layers of overrides, composed over Hydra's config groups into one run's settings."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from copy import deepcopy
from functools import cache
from importlib.resources import files
from pathlib import Path
from typing import Any, NamedTuple, cast

from hydra._internal.config_loader_impl import ConfigLoaderImpl
from hydra._internal.utils import create_config_search_path
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from ablate.config.builtins import BUILTINS
from ablate.config.components import file_options
from ablate.config.run import GROUPS, RunConfig, Scoring
from ablate.config.schema import refuse_unknown, validated
from ablate.errors import InputError, suggest

CONFIG_PACKAGE = "pkg://ablate.conf"


class Layer(NamedTuple):
    """Overrides from one place. A group's value is an option's name or a whole component."""

    overrides: Mapping[str, Any]  # by dotted key
    origin: Path  # the folder that its relative paths start from


def dotted(overrides: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Read `model: {cells: 8}` as `model.cells: 8`. A mapping with a `_target_` stays whole."""
    flat: dict[str, Any] = {}
    for key, value in overrides.items():
        name = prefix + str(key).lstrip("+")
        is_section = isinstance(value, dict) and "_target_" not in value
        opened = is_section and name in (*GROUPS, "train", "task.hints")
        entries = dotted(value, f"{name}.") if opened else {name: value}
        if repeated := entries.keys() & flat.keys():
            raise InputError(f"{min(repeated)} is set twice in one place. Remove one.")
        flat |= entries
    return flat


class Composition:
    """The settings that `layers` give, later ones winning."""

    def __init__(self, layers: Sequence[Layer]) -> None:
        defaults = _load("config")
        self._settings = {key: deepcopy(defaults[key]) for key in RunConfig.model_fields}
        self.origins: dict[str, Path] = {}  # of every override that took effect
        chosen_in: dict[str, int] = {}
        for depth, layer in enumerate(layers):
            for group in layer.overrides.keys() & GROUPS:
                choice = layer.overrides[group]
                component = choice if isinstance(choice, dict) else group_option(group, choice)
                self._set(group, component, layer)
                chosen_in[group] = depth

        for depth, layer in enumerate(layers):
            for key, value in layer.overrides.items():
                swap = chosen_in.get(key.partition(".")[0], 0)
                if key not in GROUPS and (depth >= swap or self._survives(key, layers[swap])):
                    self._set(key, value, layer)

    def configs(self, seeds: Iterable[int]) -> Iterator[RunConfig]:
        reads_seed = "${seed}" in repr(self._settings)
        config = None
        for seed in seeds:
            if config is None or reads_seed:
                config = checked(resolved(self._settings | {"seed": seed}), self.origins)
            yield config.model_copy(update={"seed": seed})

    def _set(self, key: str, value: Any, layer: Layer) -> None:
        assign(self._settings, key, value)
        self.origins[key] = layer.origin

    def _survives(self, key: str, swapping: Layer) -> bool:
        """Whether an override outlives a later layer's swap of its component.

        After a baseline's `model: lstm`, `model.hidden_size` applies and `model.cells` cannot.
        A component that is written out in full is taken as it stands.
        """
        group, option, *_ = key.split(".")
        is_named = isinstance(swapping.overrides[group], str)
        return is_named and option != "_target_" and option in self._settings[group]


def resolved(settings: dict[str, Any] | DictConfig) -> dict[str, Any]:
    with omegaconf_errors():
        return _plain(OmegaConf.create(settings), resolve=True)


def checked(settings: dict[str, Any], origins: Mapping[str, Path]) -> RunConfig:
    """Check resolved settings, and make the paths of data files absolute."""
    config = validated(RunConfig, settings)
    config.goal()
    for group in GROUPS:
        component = getattr(config, group)
        builtin = BUILTINS.get(component["_target_"])
        # torch's optimisers take more options than their config files list.
        if builtin and group != "optimizer":
            refuse_unknown(component, _builtin_keys(group, builtin.name), f"{group}.")
        for option in file_options(component):
            if isinstance(component.get(option), str):
                origin = origins.get(f"{group}.{option}", origins.get(group, Path.cwd()))
                component[option] = str((origin / Path(component[option]).expanduser()).resolve())
    return config


def group_options(group: str) -> list[str]:
    names = (file.name for file in (files("ablate.conf") / group).iterdir())
    return sorted(name.removesuffix(".yaml") for name in names if name.endswith(".yaml"))


def group_option(group: str, name: object) -> dict[str, Any]:
    """Return the unresolved settings in `conf/<group>/<name>.yaml`."""
    if name not in group_options(group):
        raise InputError(f"There is no {group} {name}. {suggest(name, group_options(group))}")
    option: dict[str, Any] = _load(f"{group}/{name}")[group]
    return deepcopy(option)


def assign(settings: dict[str, Any], key: str, value: Any) -> None:
    *sections, last = key.split(".")
    for section in sections:
        if settings.get(section) is None:
            settings[section] = {}
        settings = settings[section]
        if not isinstance(settings, dict):
            raise InputError(f"There is no setting {key}: {section} is a single value.")
    settings[last] = deepcopy(value)


@contextmanager
def omegaconf_errors() -> Iterator[None]:
    try:
        yield
    except OmegaConfBaseException as error:
        cause = str(error).splitlines()[0]
        raise InputError(f"{error.full_key or 'A setting'} cannot be read: {cause}") from None


@cache
def _load(name: str) -> dict[str, Any]:
    # A loader of our own leaves alone the global Hydra of a program that calls us.
    loader = ConfigLoaderImpl(create_config_search_path(CONFIG_PACKAGE))
    config = loader.load_configuration(name, [], RunMode.RUN, from_shell=False)
    return _plain(config, resolve=False)


@cache
def _builtin_keys(group: str, name: str) -> list[str]:
    if name not in group_options(group):
        raise InputError(
            f"{name} is not a {group}. Choose from: {', '.join(group_options(group))}."
        )
    # A switch need not be in the config file, where it would change every stored run's id.
    (builtin,) = (each for each in BUILTINS.values() if each.name == name)
    keys = group_option(group, name) | builtin.declares.get("letters", {})
    return [*keys, *(Scoring.model_fields if group == "task" else ())]


def _plain(config: DictConfig, *, resolve: bool) -> dict[str, Any]:
    plain = OmegaConf.to_container(config, resolve=resolve, throw_on_missing=resolve)
    return cast(dict[str, Any], plain)
