"""`ablate report` on the folders of two studies, and on the only study there is."""

import shutil
from contextlib import chdir

import pytest

from ablate import InputError, load_results
from ablate.analysis.effects import effects_frame
from ablate.analysis.results.folder import write_folder
from ablate.analysis.study import Analysis
from ablate.study.collect import collect
from tests.support.bench import Bench
from tests.support.staged import sweep
from tests.support.tracking import client_for, mirror


@pytest.fixture
def bench(tmp_path):
    with Bench(tmp_path) as bench, chdir(bench.folder):
        bench.script('print(f"epoch 1: accuracy={score + float(args.resume or 0)}")')
        yield bench


def reported(bench, name, *overrides, **study):
    bench.study = bench.folder / f"{name}.yaml"
    bench.write(**study)
    sweep(bench, *overrides)
    (folder := bench.outside / name).mkdir()
    write_folder(collect(bench.grid(*overrides)), folder)
    return folder


def test_two_studies_are_joined_on_their_task_and_their_common_seeds(bench):
    first = reported(bench, "first", seeds=3)
    switches = {"W": {"args.resume": 0.125}, "V": {"args.wide": True}}
    second = reported(bench, "second", switches=switches, design="add_one")
    joined = load_results(f"source=[{first},{second}]")
    assert (joined.plan.study, joined.plan.seeds) == ("first+second", [0, 1])
    # Toy is shared, and so is the wide variant under two names. The two Toy-W are not the same.
    effects = effects_frame(Analysis(joined).effects).set_index("effect")["difference"].to_dict()
    assert effects == {"Toy-W vs Toy": 0.25, "Toy-W (second) vs Toy": 0.125}
    assert "Of the seeds of first, only the 2 that every study has count." in joined.plan.remarks

    other = reported(bench, "other", "task.score=best", switches={})
    with pytest.raises(InputError, match="score accuracy differently: its score is None and best"):
        load_results(f"source=[{first},{other}]")


@pytest.mark.slow
def test_a_report_of_the_only_study_brings_mlflow_s_findings_up_to_date(bench):
    sweep(bench, "study.seeds=1")
    mirror(bench, "study.seeds=1")
    shutil.rmtree(bench.results / "studies")
    descriptions = []
    for seeds in (1, 2):
        sweep(bench, f"study.seeds={seeds}")
        bench.run_here("report")
        tags = client_for(bench.results).get_experiment_by_name("toy").tags
        descriptions.append(tags["mlflow.note.content"])
    assert all("Open the report" in each for each in descriptions)
    assert descriptions[0] != descriptions[1]
