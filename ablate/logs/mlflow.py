"""Reading what other code logged to MLflow: a script's own database, or a whole experiment."""

import sys
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from ablate.errors import InputError, suggest
from ablate.logs.choice import curve_of
from ablate.logs.curves import Curve, CurveSource, FoundRun, Log, Points, Question, Series, Wanted
from ablate.logs.libraries.trackers import ending_of
from ablate.logs.names import listed
from ablate.logs.paths import FIELDS, Query, is_template, joined
from ablate.runs.mlflow.location import Location, reading, sqlite_uri

if TYPE_CHECKING:  # SQLAlchemy takes longer to import than most logs take to read.
    from ablate.runs.mlflow.store import History, MlflowRun, MlflowStore

RUN_NAME = "run_name"
_DATABASE = "MLflow's database"


class MlflowSource(CurveSource):
    """The SQLite database that a script's own MLflow calls wrote."""

    max_bytes = sys.maxsize
    is_binary = True

    def __init__(self, files: Sequence[Path], wanted: Wanted) -> None:
        super().__init__(files, wanted)
        self._histories: dict[str, History] = {}  # of the runs that have a metric

    @classmethod
    def owns_name(cls, path: Path) -> bool:
        return path.name == "mlflow.db"

    @classmethod
    def fits(cls, head: str, wanted: Wanted) -> bool:
        return head.startswith("SQLite format 3")

    def _read_new(self, path: Path, is_finished: bool) -> bool:
        from sqlalchemy.exc import DBAPIError

        from ablate.runs.mlflow.store import open_store

        before = self._count()
        try:
            with open_store(Location(path.parent, sqlite_uri(path.resolve()))) as store:
                runs = [run for name in store.experiments() for run in store.runs(name) or ()]
                self._histories = {r.id: store.history(r.id, r.metrics) for r in runs if r.metrics}
        except DBAPIError as error:
            if is_finished:  # Until then, MLflow may still be making its tables.
                cause = f"it cannot be read as {_DATABASE} ({error.orig})"
                raise InputError(f"{cause}. Name another file.") from None
        return self._count() != before

    def _count(self) -> int:
        return sum(len(points) for each in self._histories.values() for points in each.values())

    def logs(self) -> list[Log]:
        """Return one log, in which the database's runs are told apart as folds are."""
        is_alone = len(self._histories) == 1
        runs = enumerate(self._histories.values(), start=1)
        series = [each for at, run in runs for each in _series(run, "" if is_alone else f"run{at}")]
        return [Log(_DATABASE, self.files, series)]


def _series(history: "History", kind: str = "") -> list[Series]:
    points = {key: Points.of(*zip(*each, strict=True)) for key, each in history.items()}
    return [Series(key, each, kind=kind) for key, each in points.items()]


def read_experiment(name: str | None, results_dir: Path, query: Query) -> Iterator[FoundRun]:
    """Yield the runs of the MLflow experiment `name`, which other code wrote."""
    from ablate.runs.mlflow.store import open_store

    known: list[str] = []
    for location in _locations(results_dir):
        with reading(location), open_store(location) as store:
            if (runs := store.runs(name) if name else None) is not None:
                yield from _found(store, runs, f"the experiment {name}", query)
                return
            known += store.experiments()
    if name is None:
        raise InputError(f"Name the runs with experiment=. Choose from: {listed(known, 30)}.")
    raise InputError(f"MLflow has no experiment {name}. {suggest(name, known[:100])}")


def _locations(results_dir: Path) -> list[Location]:
    """Return the MLflow stores to search: MLFLOW_TRACKING_URI, or else those found on disk."""
    ours = Location.of(results_dir)
    if ours.given_uri:
        return [ours]
    database, folder = Path("mlflow.db").resolve(), Path("mlruns").resolve()
    places = {
        database: Location(database.parent, None),
        folder: Location(results_dir, folder.as_uri()),
        ours.database: ours,
    }
    if found := [location for path, location in places.items() if path.exists()]:
        return found
    raise InputError("There is no mlflow.db or mlruns here. Set MLFLOW_TRACKING_URI.")


def _found(
    store: "MlflowStore", runs: Sequence["MlflowRun"], origin: str, query: Query
) -> Iterator[FoundRun]:
    if not runs:
        raise InputError(f"There is no run in {origin}. Name another with experiment=.")
    if "step" in query.columns or query.pattern:
        raise InputError("MLflow has steps of its own. Remove columns.step= and pattern=.")
    keys = {field: _keys(field, runs, query) for field in FIELDS}
    if not keys["variant"] and query.metric_of(""):
        raise InputError(
            "Say what tells the variants apart, with columns.variant=. "
            f"Choose from: {listed([*_varying(runs), RUN_NAME], 30)}."
        )
    for run in sorted(runs, key=lambda run: (run.name, run.id)):
        values = _fields(run) | {RUN_NAME: run.name}
        fields = {
            field: joined({key.partition(".")[2]: values.get(key, "").strip() for key in of})
            for field, of in keys.items()
            if of
        }
        if keys["variant"] == [RUN_NAME]:
            fields |= query.split_name(run.name)
        variant, task, seed = (fields.get(field, "") for field in FIELDS)
        place = f"{run.name} ({run.id:.8})"
        lacking = [key for field in FIELDS for key in keys[field] if not values.get(key)]
        if lacking:
            yield FoundRun("", "", "", place, InputError(f"It has no {lacking[0]}."))
        else:
            yield FoundRun(
                variant, task, seed, place, _curve(store, run, place, origin, query, task)
            )


def _keys(field: str, runs: Sequence["MlflowRun"], query: Query) -> list[str]:
    known = {key: None for run in runs for key in _fields(run)} | {RUN_NAME: None}
    given = query.columns.get(field)
    if given is None:
        return [key for key in (f"params.{field}", f"tags.{field}") if key in known][:1]
    if field == "variant" and is_template(given):
        return [RUN_NAME]
    keys = []
    for name in [given] if given in known else map(str.strip, given.split(",")):
        spellings = [key for key in (name, f"params.{name}", f"tags.{name}") if key in known]
        if not spellings:
            hint = suggest(name, [*_varying(runs), RUN_NAME])
            raise InputError(f"columns.{field}={name}: no run has that. {hint}")
        keys.append(spellings[0])
    return keys


def _fields(run: "MlflowRun") -> dict[str, str]:
    """Return a run's parameters and tags, as `params.NAME` and `tags.NAME`."""
    params = {f"params.{key}": value for key, value in run.params.items()}
    return params | {f"tags.{key}": value for key, value in run.tags.items()}


def _varying(runs: Sequence["MlflowRun"]) -> list[str]:
    every = list(map(_fields, runs))
    keys = {key for fields in every for key in fields if not key.startswith("tags.mlflow.")}
    return sorted(key for key in keys if len({fields.get(key) for fields in every}) > 1)


def _curve(
    store: "MlflowStore", run: "MlflowRun", place: str, origin: str, query: Query, task: str
) -> Curve | InputError:
    wanted = query.wanted(task)
    series = _series(store.history(run.id, list(filter(wanted.keeps, run.metrics))))
    log = Log("MLflow runs", [], series, [], run.metrics, ending_of(run.status), place)
    try:
        return replace(curve_of([log], wanted), origin=f"{origin}, as {log.writer}")
    except Question:
        raise
    except InputError as error:
        return error
