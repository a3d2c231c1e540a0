"""A study that is built and run in Python."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from importlib import import_module
from os import PathLike, fspath
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from ablate.analysis.effects import effects_frame
from ablate.analysis.study import Analysis
from ablate.analysis.summary import summaries_frame
from ablate.cli.sweep import sweep_study
from ablate.config.options import SWEEP_OPTIONS, Options
from ablate.config.schema import MAX_DEPTH, TOO_DEEP
from ablate.errors import InputError
from ablate.report.formats.terminal import summary_text
from ablate.report.formats.webpage import fragment
from ablate.study import file
from ablate.study.collect import collect
from ablate.study.grid import Grid
from ablate.study.notebook import portable
from ablate.study.request import read_request
from ablate.study.swept import Recalled

_OPTIONS = [*SWEEP_OPTIONS, "dry_run", "again", "run"]


@dataclass(frozen=True, repr=False)
class Tables:
    """A study's results as DataFrames, from `Study.run`. In a notebook it shows as its table.

    Args:
        _analysis: The study's numbers.
        report: The folder of report.html and tables/*.tex, once there is one.

    Example:
        >>> import ablate
        >>> tables = ablate.Study(base={"model": "lstm", "task": "copy"}, seeds=2).tables()
        >>> tables.runs["seed"].tolist(), tables.report
        ([0, 1], None)
    """

    _analysis: Analysis
    report: Path | None

    @cached_property
    def summary(self) -> pd.DataFrame:
        """A row for each variant and task."""
        return summaries_frame(self._analysis.summaries)

    @cached_property
    def effects(self) -> pd.DataFrame:
        """A row for each comparison, as in `effects.csv`."""
        return effects_frame(self._analysis.effects)

    @property
    def runs(self) -> pd.DataFrame:
        return self._analysis.results.runs

    @property
    def curves(self) -> pd.DataFrame:
        return self._analysis.results.curves

    def __repr__(self) -> str:
        return summary_text(self._analysis.results)

    def _repr_html_(self) -> str:
        return fragment(self._analysis)


class Study:
    """A study that is written in Python, for notebooks and scripts.

    Args:
        name: The name of the base variant, and of the report's folder.
        **keys: The keys of a study file. Where that has a dotted name, this takes the function or
            the class too. Relative paths start from the working folder.

    Example:
        >>> import ablate
        >>> base = {"model": "lstm", "task": "copy"}
        >>> study = ablate.Study("Net", base=base, factors={"hidden_size": [8, 16]}, seeds=3)
        >>> len(study.tables().runs)  # `study.run()` trains them
        6
    """

    def __init__(self, name: str = "Base", **keys: Any) -> None:
        self._keys = {"name": name, **keys}
        self._folder = Path.cwd()
        self._built({})  # so that a mistake shows in the cell that made it

    def run(self, *overrides: str) -> Tables:
        """Train what is missing and write the report. `overrides` are those of `ablate sweep`.

        Raises `RunsFailed` if any run failed. `tables` then gives the rest.
        """
        study = self._study(overrides)
        return _tables(sweep_study(study)[0].replay(), study.request.options)

    def tables(self, *overrides: str) -> Tables:
        """Return what has been trained so far, and train nothing."""
        study = self._study(overrides)
        return _tables(study.plan().grid, study.request.options)

    def _study(self, overrides: tuple[str, ...]) -> Recalled:
        request = read_request(overrides, _OPTIONS)
        if "study" in request.options.model_fields_set:
            raise InputError("This study is built in Python. Remove study=.")
        return Recalled(request, self._built(request.study_overrides))

    def _built(self, overrides: Mapping[str, Any]) -> file.LoadedStudy:
        """Build the study anew, since a notebook's cells may have changed what its code uses."""
        modules: dict[str, str] = {}
        content = file.checked_file(keys := _plain(self._keys, (), modules), overrides)
        title = re.sub(r"[^\w.-]+", "_", content.name).strip("_.-")
        if not title or file.is_taken(title):
            raise InputError(f"A study's results cannot be called {content.name}. Rename it.")
        return file.LoadedStudy(title, content, None, self._folder, modules, keys)


def _tables(grid: Grid, options: Options) -> Tables:
    folder = options.results / grid.plan.study
    return Tables(Analysis(collect(grid)), folder if (folder / "report.html").exists() else None)


def _plain(value: Any, place: tuple[str, ...], modules: dict[str, str]) -> Any:
    """Convert a `Study` argument to plain YAML data, with functions as their import paths.

    `place` is its key path. Source generated for notebook functions is added to `modules`.
    """
    if len(place) > MAX_DEPTH:
        raise InputError(f"{place[0]}: {TOO_DEEP}")
    if isinstance(value, np.generic) or (isinstance(value, np.ndarray) and value.size <= 1000):
        value = value.tolist()
    if isinstance(value, Mapping):
        return {key: _plain(item, (*place, str(key)), modules) for key, item in value.items()}
    if isinstance(value, list | tuple | range):
        return [_plain(item, place, modules) for item in value]
    if isinstance(value, PathLike):
        return fspath(value)
    if value is None or type(value) in (str, int, float, bool):
        return value
    key = ".".join(place)
    if callable(value) and key.endswith(("function", "_target_")):
        return _dotted_name(value, key, modules)
    raise InputError(
        f"{key} is a {type(value).__name__}, and settings are plain values, which name a run. "
        "Pass a name or a path, and build the object inside the function."
    )


def _dotted_name(value: Any, key: str, modules: dict[str, str]) -> str:
    own = getattr(value, "__name__", "")
    if getattr(value, "__module__", "").startswith("ablate."):
        for package in ("ablate", "ablate.probes"):
            if hasattr(import_module(package), own):
                return f"{package}.{own}"  # as a study file names it, so that they share their runs
    name, needed = portable(value)
    if needed and key.endswith("_target_"):
        raise InputError(
            f"{key} is defined in the notebook or the main script, and ablate's own loop imports "
            "its parts from files. Put it in one (%%writefile my_model.py), and import it."
        )
    if not needed:
        return name
    # Each function has a module of its own, so that editing one leaves the others' runs alone.
    [(file_name, source)], function = needed.items(), name.rpartition(".")[2]
    module = f"{file_name.removesuffix('.py')}_{function}"
    modules[f"{module}.py"] = source
    return f"{module}.{function}"
