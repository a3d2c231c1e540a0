"""What the page and `runs.csv` say has become of each run."""

import math
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from ablate.analysis import estimate_effects, summarise
from ablate.analysis.results.folder import read_folder, write_folder
from ablate.analysis.results.sources import read_sources
from ablate.analysis.results.tables import Trace
from ablate.analysis.study import Analysis
from ablate.config.adaptive import Looks
from ablate.report import write_report
from ablate.report.figures.axes import links
from ablate.report.figures.seeds import seed_pictures
from ablate.report.formats.runs import list_runs
from tests.report.designs import design_plan, page, printed, trained
from tests.support.open_ended import METRIC, learning, logged, script_plan, with_columns
from tests.support.simulation import named_plan, solving_at


@pytest.fixture(scope="module")
def broken():
    """Seed 3 of Net-N has failed, and its seed 4 is still to come."""

    def log(variant, seed):
        return {} if variant == "Net-N" and seed > 2 else {METRIC: learning(variant, seed)}

    return with_columns(
        logged(script_plan("N", command="ablate sweep study=s.yaml"), log),
        error=lambda *run: "It broke." * (run == ("Net-N", 3)),
        ending=lambda *run: "crashed" * (run == ("Net-N", 3)),
    )


def test_the_table_of_runs_says_finished_and_failed(broken, tmp_path):
    write_folder(broken, tmp_path)
    stored = pd.read_csv(tmp_path / "runs.csv")
    assert stored["outcome"].tolist() == ["finished"] * 8 + ["failed", "missing"]
    for compute in (summarise, estimate_effects):
        as_stored = compute(broken.plan, stored)
        pd.testing.assert_frame_equal(as_stored, compute(broken.plan, broken.runs))


def test_a_table_with_the_outcomes_of_an_earlier_release_reads_alike(broken, tmp_path):
    write_folder(broken, tmp_path)
    new, path = page(read_sources([tmp_path], None)), tmp_path / "runs.csv"
    pd.testing.assert_frame_equal(read_folder(tmp_path).canonical().runs, broken.canonical().runs)
    path.write_text(
        path.read_text().replace(",finished,", ",unsolved,").replace(",failed,", ",missing,")
    )
    assert set(pd.read_csv(path)["outcome"]) == {"unsolved", "missing"}
    assert page(read_sources([tmp_path], None)) == new == page(broken)


def test_a_run_that_ends_past_the_threshold_is_said_to_be_late():
    steps = [3800, 3900, 4000, math.inf]
    results = solving_at(named_plan(["A"], 4), lambda variant, task, seed: steps[seed])
    runs = list_runs(Analysis(results)).runs
    assert [run.state for run in runs] == ["solved", *["unsolved"] * 3]
    assert ["too late to be confirmed" in run.result for run in runs] == [False, True, True, False]


@pytest.mark.parametrize("has_finished_runs", [True, False])
@pytest.mark.usefixtures("blank_figures")
def test_a_running_script_is_drawn_and_never_scored(broken, has_finished_runs, tmp_path):
    key = "Net-N", METRIC, 4
    results = broken if has_finished_runs else logged(broken.plan, lambda *_: {})
    results = with_columns(results, ending=lambda *run: "running" * (run == key[::2]))
    live = replace(results, live={key: {METRIC: Trace(np.array([1, 2]), np.array([0.1, 0.99]))}})
    (picture,) = seed_pictures(Analysis(live))
    drawn = picture.figure.draw().axes[-1].collections
    (dashed,) = (each for each in drawn if each.get_urls() == links([key]))
    assert dashed.get_linestyle()[0][1] and dashed.get_segments()[0][:, 0].tolist() == [1, 2]
    assert printed(live) == printed(results)
    write_report(live, tmp_path)
    assert 'data-state="running"' in (tmp_path / "report.html").read_text("utf-8")
    assert "0.99\n" not in (tmp_path / "curves.csv").read_text()


@pytest.mark.parametrize(("looks", "of_b"), [(None, "not estimable"), ([3, 8], "helps")])
def test_a_stopped_run_voids_only_the_comparisons_that_would_have_had_it(looks, of_b):
    plan = design_plan("add_one", "AB", 8, looks=looks and Looks(at=looks, level=0.03))
    results = trained(plan, {"A": 0.15, "B": 0.15}, has_run=lambda *key: key[::2] != ("Net-B", 6))
    analysis = Analysis(
        with_columns(results, ending=lambda *run: "stopped" * (run == ("Net-B", 6)))
    )
    for a, b in (analysis.effects, analysis.rechecks[0].effects.values()):
        assert (a.verdict.ruling, b.verdict.ruling) == ("helps", of_b)
