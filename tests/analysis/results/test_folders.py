"""Report folders: written, read back and merged."""

import gzip
import math
from dataclasses import replace

import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

from ablate.analysis.results.curves import results_from_curves
from ablate.analysis.results.folder import write_folder
from ablate.analysis.results.sources import read_sources
from ablate.analysis.results.tables import MEASUREMENT_COLUMNS
from ablate.config.plan import Claim
from ablate.errors import InputError
from tests.support.simulation import AWKWARD_NAMES, TO_SOLVE, factorial_plan, named_plan, simulate

PLAN = factorial_plan("M", 3, tasks={"copy": TO_SOLVE, "sort": TO_SOLVE})


@pytest.fixture(scope="module")
def whole():
    return simulate(PLAN, {"M": 0.5})


@pytest.fixture
def store(tmp_path):
    def store(results, name="report"):
        (tmp_path / name).mkdir()
        write_folder(results.canonical(), tmp_path / name)
        return tmp_path / name

    return store


def part(whole, query, **changes):
    return results_from_curves(whole.curves.query(query), whole.plan.model_copy(update=changes))


def assert_same(found, expected):
    assert found.plan == expected.plan
    for table in ("runs", "curves", "measurements"):
        assert_frame_equal(getattr(found, table), getattr(expected, table), check_exact=True)


def test_a_folder_gives_back_every_digit_name_and_detail(store):
    names = [*AWKWARD_NAMES, "007", "NA", "'quoted", " padded "]
    claim = Claim(text="no: yes", label="1", task="copy", variant="007", expect="best")
    results = simulate(named_plan(names, 1, claims=[claim], notes={"Why": "A.\nB."}), {})
    measured = [("NA", "copy", 0, 900, "=probe", "-name", x, 1 / 3) for x in (math.nan, 2.5)]
    results = replace(
        results,
        runs=results.runs.assign(run_id="1e5", stale=True, parameters=1234, error='a "b",\nc'),
        measurements=pd.DataFrame(measured, columns=MEASUREMENT_COLUMNS),
    ).canonical()
    assert_same(read_sources([store(results)], None), results)


def test_gzipped_curves_serve_as_well(store, whole):
    curves = store(whole) / "curves.csv"
    curves.with_suffix(".csv.gz").write_bytes(gzip.compress(curves.read_bytes()))
    curves.unlink()
    assert_same(read_sources([curves.parent], None), whole)


def test_a_named_study_judges_the_stored_curves_afresh(store, whole):
    short = TO_SOLVE.model_copy(update={"budget": 300})
    plan = PLAN.model_copy(update={"tasks": dict.fromkeys(PLAN.tasks, short)})
    runs = read_sources([store(whole)], plan).runs
    assert set(zip(runs["outcome"], runs["steps"], strict=True)) == {("unsolved", 300)}


@pytest.mark.parametrize(
    "parts",
    [
        [("seed < 2", {"seeds": [0, 1]}), ("seed == 2", {"seeds": [2]})],
        [(f"task == '{task}'", {"tasks": {task: TO_SOLVE}}) for task in PLAN.tasks],
        [("step <= 300", {}), ("seed < 2", {}), ("seed > 0", {})],
    ],
    ids=["by seed", "by task", "overlapping and unfinished"],
)
def test_parts_merge_into_the_whole(store, whole, parts):
    folders = [store(part(whole, q, **changes), str(n)) for n, (q, changes) in enumerate(parts)]
    assert_same(read_sources(folders, None), whole)


def test_a_curves_file_merges_with_a_folder(store, whole):
    folder, other = store(part(whole, "seed < 2")), store(part(whole, "seed == 2"), "other")
    assert_same(read_sources([other / "curves.csv", folder], None), whole)


def test_cells_that_no_source_planned_are_missing(store, whole):
    first = part(whole, "task == 'copy' and seed == 0", tasks={"copy": TO_SOLVE}, seeds=[0])
    second = part(whole, "task == 'sort' and seed == 1", tasks={"sort": TO_SOLVE}, seeds=[1])
    runs = read_sources([store(first, "a"), store(second, "b")], None).runs
    missing = runs.loc[runs["outcome"] == "missing", ["task", "seed"]]
    assert missing.to_numpy().tolist() == [["copy", 1]] * 2 + [["sort", 0]] * 2


def test_two_accounts_of_one_run_must_agree(store, whole):
    other = replace(whole, curves=whole.curves.assign(value=whole.curves["value"] * 0.999))
    with pytest.raises(InputError, match="different runs of Net on copy, seed 0"):
        read_sources([store(whole), store(other, "other")], None)


def test_runs_with_other_settings_are_not_taken_for_one(store, whole):
    folders = [store(replace(whole, runs=whole.runs.assign(run_id=name)), name) for name in "ab"]
    with pytest.raises(InputError, match="different runs"):
        read_sources(folders, None)


def test_sources_must_agree_on_a_tasks_goal(store, whole):
    tasks = PLAN.tasks | {"sort": TO_SOLVE.model_copy(update={"threshold": 0.1})}
    with pytest.raises(InputError, match="disagree on the task sort"):
        read_sources([store(whole), store(part(whole, "seed == 0", tasks=tasks), "other")], None)


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("study.yaml", None, "has no study.yaml"),
        ("study.yaml", lambda text: text.replace("version: 1", "version: 2"), "Upgrade ablate"),
        ("study.yaml", lambda text: text + "colour: red\n", "colour"),
        ("study.yaml", lambda text: "!!python/name:os.getcwd", "not valid YAML"),
        ("curves.csv", None, "Cannot read .*curves.csv"),
        ("runs.csv", lambda text: text + text.splitlines()[1], "row 14 repeats a run"),
    ],
)
def test_a_damaged_folder_is_refused(store, whole, name, change, message):
    path = store(whole) / name
    if change:
        path.write_text(change(path.read_text()))
    else:
        path.unlink()
    with pytest.raises(InputError, match=message):
        read_sources([path.parent], None)


def test_curves_cut_short_do_not_turn_finished_runs_into_missing_ones(store, whole):
    path = store(whole) / "curves.csv"
    path.write_text("".join(path.read_text().splitlines(keepends=True)[:-10]))
    with pytest.raises(InputError, match="Net-M on sort, seed 2"):
        read_sources([path.parent], None)
