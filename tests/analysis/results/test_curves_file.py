"""Curves files as other programs, spreadsheets and people write them."""

import gzip
import math
import re

import pytest

from ablate.analysis.results.sources import read_sources
from ablate.errors import InputError
from tests.support.simulation import TO_SOLVE, named_plan

GOAL = TO_SOLVE.model_copy(update={"budget": 3000, "eval_every": 1000})
PLAN = named_plan(["Net", "Net B"], 1, GOAL)
HEADER = "variant,task,seed,step,metric,value\n"
CLEAN = HEADER + (
    "Net,copy,0,1000,error,0.5\n"
    "Net,copy,0,2000,error,0.25\n"
    "Net,copy,0,3000,error,0.125\n"
    "Net B,copy,0,1000,error,0.01\n"
    "Net B,copy,0,2000,error,0.002\n"
    "Net B,copy,0,3000,error,0\n"
)


@pytest.fixture
def read(tmp_path):
    def read(content, name="curves.csv", plan=PLAN):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return read_sources([tmp_path / name], plan)

    return read


def each_line(change):
    return "".join(f"{change(line)}\n" for line in CLEAN.splitlines())


FORMS = {
    "clean": CLEAN,
    "Excel's UTF-8": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "tabs": CLEAN.replace(",", "\t"),
    "separator hint": "sep=;\n" + CLEAN.replace(",", ";").replace("0.125", "0.1250"),
    "title and empty rows": "Our runs,,,,,\n,,,,,\n" + CLEAN + ",,,,,\n\n",
    "all quoted": each_line(lambda line: '"' + line.replace(",", '","') + '"'),
    "spaces": CLEAN.replace(",", " , "),
    "a stray full stop": CLEAN.replace("error", "error.", 1),
    "capitals": CLEAN.upper(),
    "columns reversed": each_line(lambda line: ",".join(reversed(line.split(",")))),
    "rows reversed": HEADER + "".join(reversed(CLEAN.splitlines(keepends=True)[1:])),
    "another column": each_line(lambda line: f"note,{line},"),
    "thousands": re.sub(r",(\d)000,", r',"\1,000",', CLEAN),
    "steps as decimals": CLEAN.replace("000,", "000.0,"),
    "exponents": CLEAN.replace("0.002", "2.00E-03"),
    "two files joined": CLEAN.replace("Net B", HEADER + "Net B", 1),
    "an empty value": CLEAN + "Net,copy,0,1500,error,\n",
    "past the budget": CLEAN + "Net,copy,0,4000,error,0\n",
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_reads_as_the_same_runs(read, form):
    results = read(FORMS[form])
    assert results.curves["value"].tolist() == [0.5, 0.25, 0.125, 0.01, 0.002, 0]
    assert results.curves["step"].tolist() == [1000, 2000, 3000] * 2
    outcomes = results.runs.set_index("variant")["outcome"].to_dict()
    assert outcomes == {"Net": "unsolved", "Net B": "solved"}


def test_a_gzipped_file_is_read_and_a_cut_one_refused(read):
    packed = gzip.compress(CLEAN.encode())
    assert read(packed, "curves.csv.gz").curves.equals(read(CLEAN).curves)
    with pytest.raises(InputError, match="not a whole gzip file"):
        read(packed[:-20], "curves.csv.gz")


FAULTS = {
    "the file is empty": "",
    "a header and no values": HEADER,
    "missing columns seed, value": CLEAN.replace("seed", "run").replace("value", "y"),
    "two columns are called step": each_line(lambda line: f"{line},step"),
    "rows 3 and 8 are duplicates": CLEAN + "net,copy,0,2000,error,0.3\n",
    "row 5: 'Net C' is not a variant": CLEAN.replace("Net B", "Net C"),
    "'cpy' is not a task of the study trial. Did you mean copy": CLEAN.replace("copy", "cpy"),
    "has no error within 3,000 steps": CLEAN.replace("error", "accuracy"),
    "row 2: the value '50%'": CLEAN.replace("0.5", "50%"),
    "row 2 has 7 cells": CLEAN.replace("0.5", "0,5"),
    "row 7 has 5 cells": CLEAN.removesuffix(",0\n"),
    "row 2: the seed '0.5' is not a whole number": CLEAN.replace(",0,", ",0.5,", 1),
    "row 2: the step '' is not a whole number": CLEAN.replace("1000", "", 1),
    "may hold a decimal mark or a thousands separator": (
        HEADER.replace(",", ";") + "Net;copy;0;1000;error;1.500\n"
    ),
    "not in the format of the file's other numbers": (
        CLEAN.replace(",", ";").replace("0.25", "0,25")
    ),
    "is not valid CSV": CLEAN.replace("Net B", '"Net B', 1),
    "is not UTF-8": CLEAN.encode("utf-16"),
    **{
        f"row 8: the value is a spreadsheet's error, {error}": CLEAN + f"Net,copy,0,1,loss,{error}"
        for error in ("#NUM!", "#DIV/0!", "#N/A", "#VALUE!", "#REF!", "ERR:502")
    },
}


@pytest.mark.parametrize("message", FAULTS)
def test_a_fault_is_named_with_its_file(read, message):
    with pytest.raises(InputError, match=f"curves.csv.*{re.escape(message)}"):
        read(FAULTS[message])


@pytest.mark.parametrize("spelling", ["nan", "NaN", "inf", "-Infinity"])
def test_a_loss_that_is_not_finite_means_diverged(read, spelling):
    run = read(CLEAN + f"Net,copy,0,1000,loss,9\nNet,copy,0,2000,loss,{spelling}\n").runs.iloc[0]
    assert (run["outcome"], run["steps"]) == ("diverged", 2000) and math.isnan(run["final"])


@pytest.mark.parametrize("empty", ["", " ", "NA", "null"])
@pytest.mark.parametrize("losses", [(9, 8, None), (None, 8, 7), (None, None, None)])
def test_an_empty_loss_is_no_value(read, empty, losses):
    rows = [f"Net,copy,0,{n}000,loss,{loss or empty}\n" for n, loss in enumerate(losses, 1)]
    results = read(CLEAN + "".join(rows))
    assert results.runs.iloc[0][["outcome", "final"]].tolist() == ["unsolved", 0.125]
    assert results.curves.query("metric == 'loss'")["value"].tolist() == [*filter(None, losses)]


def test_a_curve_padded_with_empty_cells_is_short(read):
    plan = named_plan(["Net", "Net B"], 1, GOAL.model_copy(update={"metric": "loss"}))
    run = read(CLEAN.replace("error", "loss").replace("0.125", ""), plan=plan).runs.iloc[0]
    assert run["outcome"] == "missing"
    assert run["error"] == "short: it ends at step 2,000, and the budget is 3,000."


@pytest.mark.parametrize(
    ("every", "ours", "theirs", "ends"),
    [
        (1, range(24), range(24), [24, 24]),
        (1, range(24), range(1, 25), [24, 24]),
        (1, range(24), range(10), [24, 10]),
        (8, range(7, 24, 8), range(7, 24, 8), [24, 24]),
        (1, range(24), range(25), [23, 24]),  # Step 0 is an evaluation before training.
        (1, range(1, 24), range(1, 24), [23, 23]),
        (8, range(0, 24, 8), range(0, 24, 8), [16, 16]),
    ],
)
def test_steps_counted_from_zero_reach_the_budget(read, every, ours, theirs, ends):
    plan = named_plan(["A", "B"], 1, GOAL.model_copy(update={"budget": 24, "eval_every": every}))
    steps = {"A": ours, "B": theirs}
    rows = [f"{name},copy,0,{step},error,{step + 1}\n" for name in steps for step in steps[name]]
    results = read(HEADER + "".join(rows), plan=plan)
    assert results.runs["steps"].tolist() == ends
    assert results.runs["final"].tolist() == [ours[-1] + 1, theirs[-1] + 1]
    for run in results.runs.itertuples():
        assert (run.outcome == "missing") == (run.steps < 24) == ("budget is 24" in run.error)
    assert bool(results.plan.remarks) == (ends[0] == 24)


def test_a_short_or_absent_curve_is_missing_and_a_new_seed_joins_the_study(read):
    results = read(CLEAN + "Net,copy,7,1000,error,0.5\n")
    assert results.plan.seeds == [0, 7]
    new = results.runs[results.runs["seed"] == 7]
    assert new[["outcome", "steps"]].to_numpy().tolist() == [["missing", 1000], ["missing", 0]]
    assert new["note"].tolist() == ["", "the file has no curve of it"]


def test_names_that_differ_only_in_case_stay_apart(read):
    plan = named_plan(["net", "NET"], 1, GOAL)
    text = CLEAN.replace("Net B", "NET")
    assert read(text.replace("Net", "net"), plan=plan).runs["final"].tolist() == [0.125, 0]
    with pytest.raises(InputError, match="'Net' is not a variant"):
        read(text, plan=plan)


def test_a_cell_that_the_study_excludes_is_refused(read):
    with pytest.raises(InputError, match="excludes Net B from copy"):
        read(CLEAN, plan=PLAN.model_copy(update={"excluded": [("Net B", "copy")]}))
