"""A run's id: a readable prefix, and a hash of the settings and data that determine its curve."""

import re
from collections.abc import Iterator, Mapping
from hashlib import file_digest
from importlib import import_module
from pathlib import Path
from typing import Any, Protocol, cast

from ablate.config.components import BUILTINS, file_options, model_label, short_name
from ablate.config.run import BEFORE_DIR, GROUPS, RunConfig
from ablate.errors import InputError
from ablate.runs.digests import WORTH_CACHING, Stamp, remembered, stamp_of
from ablate.runs.files import digest


class Reader(Protocol):
    """A built-in task's functions that list and hash the data it reads, for use in run ids."""

    def data_files(self, path: str) -> list[Path]: ...

    def data_selection(self, options: Mapping[str, Any]) -> tuple[Any, ...]: ...

    def digest(self, path: str | None, *selection: Any) -> str: ...


class DataFile:
    """A data file or folder named in a run's settings, whose content is hashed into the run id."""

    def __init__(self, component: Mapping[str, Any], option: str) -> None:
        path = component[option]
        if not isinstance(path, str | None):
            raise InputError(f"{option} cannot be {path!r}: give the path of a file or folder.")
        self.path = path
        builtin = BUILTINS.get(component["_target_"])
        module = builtin.reader if builtin else None
        self._reader = cast(Reader, import_module(module)) if module else None
        self._selection = self._reader.data_selection(component) if self._reader else ()
        self.key = digest([path, module, self._selection])

    def stamp(self) -> str:
        """Return a digest of the files' sizes and times, which costs no read."""
        return digest(self._marks())

    def content(self) -> str:
        """Return a digest of the files' content. Large ones are read only after a change."""
        marks = self._marks()
        is_dear = sum(size for size, *_ in marks.values()) >= WORTH_CACHING
        return remembered(self.key, marks, self._read, is_dear=is_dear)

    def _marks(self) -> dict[str, Stamp]:
        if self.path is None:
            return {}
        files = self._reader.data_files(self.path) if self._reader else _files(Path(self.path))
        return {str(file): stamp_of(file.stat()) for file in files}

    def _read(self) -> str:
        if self._reader:
            return self._reader.digest(self.path, *self._selection)
        return "" if self.path is None else _content_digest(Path(self.path))


def data_files(config: RunConfig) -> list[DataFile]:
    """Return the files and folders that the run's components declare under `_files_`."""
    components = (getattr(config, group) for group in GROUPS)
    return [DataFile(each, option) for each in components for option in _data_options(each)]


def _data_options(component: Mapping[str, Any]) -> list[str]:
    """Return the options that name data files, but for those that an earlier stage writes."""
    return [name for name in file_options(component) if BEFORE_DIR not in str(component.get(name))]


def _visible(folder: Path) -> list[Path]:
    return [path for path in folder.iterdir() if not path.name.startswith(".")]


def _files(path: Path) -> Iterator[Path]:
    if path.is_dir():
        for inner in _visible(path):
            yield from _files(inner)
    elif path.is_file():
        yield path
    else:
        raise InputError(f"There is no data file {path}. Correct its path.")


def _content_digest(path: Path) -> str:
    if path.is_dir():
        return digest({inner.name: _content_digest(inner) for inner in _visible(path)})
    with path.open("rb") as file:
        return file_digest(file, "sha256").hexdigest()


def run_id(names: list[str], seed: int, settings: dict[str, Any]) -> str:
    """Return an id such as `dnc-copy-s3-5f0c1d2e3a4b`."""
    words = re.sub(r"[^a-z0-9 ]", "_", " ".join(name[:40] for name in names).lower())
    return f"{words.replace(' ', '-')}-s{seed}-{digest(settings)}"


class RunNamer:
    """Computes run ids for the built-in training loop, hashing each data file only once."""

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
            for option in _data_options(component):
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
