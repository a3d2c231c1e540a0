"""The commands that the page gives for a run."""

import json
import shlex
import subprocess
import sys

import pandas as pd
import pytest

from ablate.analysis.study import Analysis
from ablate.config.options import SWEEP_OPTIONS
from ablate.report.formats.runs import list_runs
from ablate.study.collect import collect
from ablate.study.request import read_request
from tests.report.stretched import ERROR, HOSTILE_NAMES, hostile_study, script_study
from tests.support.simulation import named_plan, simulate


def as_a_shell_reads(command):
    program = [sys.executable, "-S", "-c", "import json, sys; print(json.dumps(sys.argv[1:]))"]
    return json.loads(subprocess.check_output(f"{shlex.join(program)} {command}", shell=True))


@pytest.mark.parametrize(
    "name", [*HOSTILE_NAMES, "1e-3", "null", "true", "a,b", " a ", 'say "hi"\\"', "two\nlines"]
)
def test_a_name_reaches_the_sweep_through_the_shell_and_hydra(name):
    plan = named_plan([name], 1, command="ablate sweep study=s.yaml")
    plan = plan.model_copy(update={"tasks": {name: plan.tasks["copy"]}})
    (run,) = list_runs(Analysis(simulate(plan, {}))).runs
    arguments = as_a_shell_reads(dict(run.commands)["Repeat"])
    only = read_request(arguments[2:], SWEEP_OPTIONS).options.only
    assert (only.variants, only.tasks, only.seeds) == ([name], [name], [0])


def test_a_failed_run_is_named_and_retried_in_place():
    (run,) = list_runs(Analysis(hostile_study())).faulty
    assert (run.key[2], run.run_id, run.state, run.error) == (1, "run0-s1", "failed", ERROR)
    assert "results_dir" not in dict(run.commands)["Run"]


def test_a_scripts_run_is_finished_and_cannot_be_inspected():
    runs = list_runs(Analysis(script_study())).runs
    assert {(run.state, *dict(run.commands)) for run in runs} == {("finished", "Repeat")}


@pytest.mark.slow
def test_the_commands_repeat_and_inspect_that_one_run(lab):
    name = "it's [a, b] $(id)"
    lab.write(variants={name: {"model.width": 6}})
    lab.train()
    results = collect(lab.grid())
    (run,) = (r for r in list_runs(Analysis(results)).runs if r.key[::2] == (name, 1))
    for _, command in run.commands:
        lab.run_here(*as_a_shell_reads(command)[1:])
    assert [path.name for path in (lab.folder / "repeat" / "runs").iterdir()] == [run.run_id]
    again = pd.read_csv(lab.folder / "repeat" / "toy" / "runs.csv").set_index("run_id")["final"]
    assert again[run.run_id] == pytest.approx(results.runs.set_index("run_id")["final"][run.run_id])
    assert (lab.results / "runs" / run.run_id / "inspect.html").exists()
