"""Mirroring a lab, and what MLflow then holds, read with its own client."""

import json
from collections import Counter
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

from ablate.runs.manifest import latest_members, read_manifests, write_manifest
from ablate.runs.mlflow.client import MlflowClient  # imported here with its telemetry off
from ablate.runs.mlflow.location import Location, sqlite_uri
from ablate.runs.mlflow.mirror import Mirror
from ablate.training.runners import parse_settings


@cache
def _empty_database():
    with TemporaryDirectory() as folder:
        client_for(Path(folder)).search_experiments()
        return Path(folder, "mlflow.db").read_bytes()


def start_database(path):
    """Put an empty database at `path` if none is there, since MLflow takes seconds to make one."""
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(_empty_database())


def mirror_of(lab, *overrides):
    write_manifest(lab.results, "toy", lab.grid(*overrides).members(), "")
    return Mirror(lab.results, latest_members(read_manifests(lab.results)), parse_settings)


def mirror(lab, *overrides):
    location = Location.of(lab.results)
    if location.given_uri is None:
        start_database(location.database)
    mirror_of(lab, *overrides).sync()
    return MlflowClient(location.uri)


def client_for(results):
    return MlflowClient(sqlite_uri(results / "mlflow.db"))


def runs_in(client, study="toy"):
    experiment = client.get_experiment_by_name(study)
    runs = client.search_runs([experiment.experiment_id]) if experiment else []
    assert len({run.data.tags["run_id"] for run in runs}) == len(runs), "a run is doubled"
    return {run.data.tags["run_id"]: run for run in runs}


def all_runs(client, study="toy"):
    """Everything about every run that is not deleted, by MLflow's id."""
    runs = client.search_runs([client.get_experiment_by_name(study).experiment_id])
    return {run.info.run_id: (run.to_dictionary(), points_in(client, run)) for run in runs}


def points_in(client, run):
    return Counter(
        (point.key, point.step, point.value)
        for key in run.data.metrics
        if not key.startswith("result/")
        for point in client.get_metric_history(run.info.run_id, key)
    )


def points_of(curve):
    return Counter(
        (key.replace("@", "_"), row["step"], value)
        for row in map(json.loads, curve.splitlines())
        for key, value in row.items()
        if key != "step"
    )


def assert_mirrors(client, curves, study="toy", saved="checkpoint.pt"):
    """Every curve is in MLflow once, finished, with each point once and its files attached."""
    runs = runs_in(client, study)
    assert curves
    assert runs.keys() == curves.keys()
    for run_id, run in runs.items():
        assert run.info.status == "FINISHED"
        assert points_in(client, run) == points_of(curves[run_id])
        files = {artifact.path for artifact in client.list_artifacts(run.info.run_id)}
        assert files >= {"config.yaml", "metrics.jsonl", "result.json", saved}
