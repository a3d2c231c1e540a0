"""The runs of an MLflow experiment that other code wrote."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from ablate.errors import InputError, suggest
from ablate.logs.axis import as_log
from ablate.logs.log import FoundRun, Log, MetricNotFound, Points, Reading
from ablate.logs.mlflow_experiments import StoredRun, open_store
from ablate.logs.names import find_name, listed
from ablate.logs.paths import FIELDS, Query, is_template, joined
from ablate.runs.mlflow.faults import Fault, explained
from ablate.runs.mlflow.location import Location

RUN_NAME = "run_name"


def read_experiment(name: str | None, results_dir: Path, query: Query) -> Iterator[FoundRun]:
    known: list[str] = []
    for location in _locations(results_dir):
        mistake = None
        try:
            with explained(location), open_store(location) as store:
                if (runs := store.runs(name) if name else None) is None:
                    known += store.experiments()
                    continue
                try:
                    yield from _found(runs, f"the experiment {name}", query)
                except InputError as error:  # `explained` would blame the store for it.
                    mistake = error
        except Fault as fault:
            advice = fault.fix or "Is it MLflow's, and is it up?"
            raise InputError(
                f"Cannot read MLflow at {location} ({fault.cause}). {advice}"
            ) from None
        if mistake:
            raise mistake
        return
    if name is None:
        raise InputError(f"Name the runs with experiment=. Choose from: {listed(known, 30)}.")
    raise InputError(f"MLflow has no experiment {name}. {suggest(name, known[:100])}")


def _locations(results_dir: Path) -> list[Location]:
    """Without MLFLOW_TRACKING_URI, look where MLflow keeps runs by default, and where we do."""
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


def _found(runs: Sequence[StoredRun], origin: str, query: Query) -> Iterator[FoundRun]:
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
        values = run.fields | {RUN_NAME: run.name}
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
            yield FoundRun(variant, task, seed, place, _log(run, place, origin, query, task))


def _keys(field: str, runs: Sequence[StoredRun], query: Query) -> list[str]:
    known = {key: None for run in runs for key in run.fields} | {RUN_NAME: None}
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


def _varying(runs: Sequence[StoredRun]) -> list[str]:
    keys = {key for run in runs for key in run.fields if not key.startswith("tags.mlflow.")}
    return sorted(key for key in keys if len({run.fields.get(key) for run in runs}) > 1)


def _log(run: StoredRun, place: str, origin: str, query: Query, task: str) -> Log | InputError:
    wanted = query.wanted(task)
    if wanted.metric and run.status != "FINISHED":
        return InputError(f"MLflow has {place} as {run.status}.")
    if (name := find_name(wanted.metric, run.metrics) if wanted.metric else None) is None:
        return MetricNotFound.among(wanted.metric, {place: run.metrics})
    kept = filter(wanted.keeps, run.metrics)
    series = {key: Points.of(*zip(*run.history(key), strict=True)) for key in kept}
    try:
        return as_log(Reading("", [], series), name, wanted.metric, f"{origin}, as MLflow runs")
    except InputError as error:
        return InputError(f"{place}: {error}")
