"""Records that are too long for a tag come back whole."""

import shutil

import pandas as pd
import pytest

from ablate import load_results
from ablate.runs.folder import RunFolder
from ablate.runs.mlflow.download import download
from ablate.runs.mlflow.location import Location
from tests.support.lab import carry
from tests.support.tracking import mirror, runs_in

LIBRARIES = {f"bibliothèque_{number}": "1.0" for number in range(900)}

pytestmark = pytest.mark.slow


def with_long_result(lab):
    job = lab.jobs()[0]
    carry(job)
    job.folder.write_result(job.folder.read_result().changed(versions=LIBRARIES, error="é" * 9000))
    return job.folder


def downloaded(folder, scratch):
    download(Location.of(folder.results_dir), "toy", scratch, None)
    return RunFolder(scratch, folder.run_id).read()


@pytest.mark.parametrize("where", ["database", "server"])
def test_a_long_result_comes_back_whole(lab, where, request, tmp_path, capfd):
    study = request.getfixturevalue("experiment") if where == "server" else "toy"
    folder = with_long_result(lab)
    capfd.readouterr()
    [run] = runs_in(mirror(lab), study).values()
    assert run.data.tags["error"] == "é" * 2498 + "..."
    assert downloaded(folder, tmp_path / "long") == folder.read()

    folder.write_result(folder.read_result().changed(versions={}, error=""))
    mirror(lab)
    assert downloaded(folder, tmp_path / "short") == folder.read()
    assert "WARNING" not in capfd.readouterr().err


def test_hundreds_of_renamed_metrics_keep_their_names(lab):
    names = '{f"recall@{k}": (k, 1) for k in range(400)}'
    lab.edit('return {"miss@1"', f'return {names} | {{"miss@1"')
    carry(lab.jobs()[0])
    mirror(lab)
    tables = [load_results(*lab.arguments(*each)).canonical() for each in ([], ["source=mlflow"])]
    pd.testing.assert_frame_equal(*(each.curves for each in tables))


def test_without_its_artifact_a_result_loses_only_its_long_fields(lab, tmp_path, capsys):
    folder = with_long_result(lab)
    mirror(lab)
    shutil.rmtree(*lab.results.glob("mlartifacts/toy/*/artifacts/records"))
    run = downloaded(folder, tmp_path / "again")
    assert run.result == folder.read_result().changed(versions={}, error="")
    assert run.rows == folder.read().rows
    assert "cannot give some files of 1 run" in capsys.readouterr().err


def test_a_tag_that_mlflow_has_already_cut_is_read_from_the_file(lab, tmp_path):
    folder = with_long_result(lab)
    client = mirror(lab)
    [run] = runs_in(client).values()
    client.set_tag(run.info.run_id, "ablate.result", folder.read_result().model_dump_json()[:8000])
    client.delete_tag(run.info.run_id, "ablate.records")
    assert downloaded(folder, tmp_path / "again") == folder.read()
