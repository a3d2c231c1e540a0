"""Hydra's config groups: the built-in files, and those in a user's `--config-dir`."""

from collections.abc import Iterable
from copy import deepcopy
from functools import cache
from importlib.resources import files
from pathlib import Path
from typing import Any, cast

from hydra._internal.config_loader_impl import ConfigLoaderImpl
from hydra._internal.core_plugins.basic_sweeper import BasicSweeper
from hydra._internal.utils import create_config_search_path
from hydra.core.config_search_path import SearchPathQuery
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override
from hydra.errors import HydraException
from hydra.types import RunMode
from omegaconf import OmegaConf

from ablate.config.run import GROUPS
from ablate.config.schema import read_yaml
from ablate.console import warn
from ablate.errors import InputError, suggest

CONFIG_PACKAGE = "pkg://ablate.conf"
_BUILT_IN = Path(str(files("ablate.conf")))


@cache
def group_options(group: str) -> list[str]:
    """Return the names of a config group's built-in files, such as `adam` in `optimizer`."""
    return _names(_BUILT_IN / group)


def group_option(group: str, name: object) -> dict[str, Any]:
    """Return the unresolved settings in `conf/<group>/<name>.yaml`."""
    return Groups().option(group, name)


def defaults() -> dict[str, Any]:
    """Return the unresolved settings in `conf/config.yaml`, with its choice of each group."""
    return {key: deepcopy(value) for key, value in _built_in("config").items() if key != "hydra"}


def default_choices() -> dict[str, str]:
    """Return the name of the file that `conf/config.yaml` chooses in each group."""
    return {group: _built_in("config")["hydra"]["runtime"]["choices"][group] for group in GROUPS}


class Groups:
    """The config files that a command can choose from: the built-in ones, and those in `folder`."""

    def __init__(self, folder: str | None = None) -> None:
        self.given = folder  # as it was typed
        self.folder = Path(folder).expanduser() if folder else None
        self._loaded: dict[str, dict[str, Any]] = {}
        if self.folder is None:
            return
        if not self.folder.is_dir():
            raise InputError(f"--config-dir names {folder}, which is not a folder. Check the path.")
        self.check_files([*GROUPS, "launcher"])
        if self._is_hidden("config"):
            warn(f"{self.folder / 'config.yaml'} is not read: --config-dir adds options to groups.")

    def names(self, group: str) -> list[str]:
        own = _names(self.folder / group) if self.folder else []
        return sorted({*group_options(group), *own})

    def path(self, group: str, name: str) -> Path:
        self._refuse_hidden([f"{group}/{name}"])
        folder = _BUILT_IN if self.folder is None or name in group_options(group) else self.folder
        return folder / group / f"{name}.yaml"

    def option(self, group: str, name: object) -> dict[str, Any]:
        """Return the unresolved settings in the file `<group>/<name>.yaml`."""
        config = f"{group}/{name}"
        if config not in self._loaded:
            if name not in self.names(group):
                raise InputError(f"There is no {group} {name}. {suggest(name, self.names(group))}")
            loaded = self._own(config) if self.folder else _built_in(config)
            if outside := loaded.keys() - {group, "hydra"}:
                raise InputError(
                    f"{config}.yaml sets {min(outside)}, which is outside its group. "
                    "Only `ablate train` takes such a file. Set that in the study."
                )
            self._loaded[config] = loaded.get(group, {})
        return deepcopy(self._loaded[config])

    def has(self, group: str) -> bool:
        """Return whether the user's config folder has a subfolder for `group`."""
        return self.folder is not None and (self.folder / group).is_dir()

    def check_files(self, groups: Iterable[str]) -> None:
        """Refuse the user's files in `groups` that are not valid UTF-8 YAML, or are too large."""
        folders = [self.folder / group for group in groups if self.folder]
        for path in sorted({path for folder in folders for path in folder.rglob("*.yaml")}):
            try:
                read_yaml(path)
                path.read_text("utf-8")  # Hydra reads no other encoding.
            except UnicodeDecodeError:
                raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
            except InputError as error:
                raise InputError(f"{path}: {error}") from None

    def parse(self, arguments: list[str]) -> list[Override]:
        """Parse command-line overrides with Hydra's parser, whose `glob()` sees these groups."""
        return OverridesParser.create(_loader(self.folder)).parse_overrides(arguments)

    def check_choices(self, overrides: Iterable[Override]) -> None:
        """Check the user's config files that `overrides` choose, before Hydra composes them."""
        if self.folder is None:
            return
        loader = _loader(self.folder)
        choices = [
            each
            for each in overrides
            if loader.repository.group_exists(each.key_or_group)
            and (each.is_choice_sweep() or isinstance(each.value(), str))
        ]
        self.check_files({each.key_or_group for each in choices} - {*GROUPS, "launcher"})
        for chosen in BasicSweeper.split_arguments(choices, max_batch_size=None)[0]:
            used = loader.compute_defaults_list("config", chosen, RunMode.RUN).defaults
            self._refuse_hidden(each.config_path for each in used if each.config_path != "config")

    def _own(self, config: str) -> dict[str, Any]:
        loader = _loader(self.folder)
        try:
            used = loader.compute_defaults_list(config, [], RunMode.RUN).defaults
            self._refuse_hidden(each.config_path for each in used)
            return _load(loader, config)
        except InputError:
            raise
        except (HydraException, ValueError) as error:
            cause = " ".join(str(error).split("\n\n")[0].split())
            raise InputError(f"{config}.yaml cannot be composed: {cause}") from None

    def _is_hidden(self, config: str | None) -> bool:
        """Return whether a different built-in file of the same name shadows the user's `config`."""
        if self.folder is None:
            return False
        own, built_in = self.folder / f"{config}.yaml", _BUILT_IN / f"{config}.yaml"
        return own.is_file() and built_in.is_file() and own.read_bytes() != built_in.read_bytes()

    def _refuse_hidden(self, configs: Iterable[str | None]) -> None:
        for config in filter(self._is_hidden, configs):
            raise InputError(
                f"{self.folder}/{config}.yaml has the name of a built-in, which would be used in "
                "its place. Rename it, and choose it by its new name."
            )


def _names(folder: Path) -> list[str]:
    paths = folder.rglob("*.yaml")
    return sorted(path.relative_to(folder).with_suffix("").as_posix() for path in paths)


@cache
def _built_in(config: str) -> dict[str, Any]:
    return _load(_loader(None), config)


def _loader(folder: Path | None) -> ConfigLoaderImpl:
    # A loader of our own leaves alone the global Hydra of a program that calls us.
    search_path = create_config_search_path(CONFIG_PACKAGE)
    if folder:
        search_path.prepend("command-line", f"file://{folder.resolve()}", SearchPathQuery("schema"))
    return ConfigLoaderImpl(search_path)


def _load(loader: ConfigLoaderImpl, config: str) -> dict[str, Any]:
    loaded = loader.load_configuration(config, [], RunMode.RUN, from_shell=False)
    return cast(dict[str, Any], OmegaConf.to_container(loaded))
