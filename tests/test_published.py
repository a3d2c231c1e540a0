"""The published reports follow from the published data, and that from the studies as planned."""

import re
from pathlib import Path

import pandas as pd
import pytest
import yaml

from ablate import load_results, make_report
from ablate.config.plan import Plan

ROOT = Path(__file__).parents[1]
PUBLISHED = ROOT / "results" / "published"
STUDIES = sorted(path.name for path in PUBLISHED.iterdir())


@pytest.mark.slow
@pytest.mark.usefixtures("blank_figures")
@pytest.mark.parametrize("study", STUDIES)
def test_the_tables_are_rebuilt_from_the_data(study, tmp_path):
    published, rebuilt = PUBLISHED / study, tmp_path / "rebuilt"
    make_report(f"source='{published}'", f"out='{rebuilt}'")

    def tables(folder):
        return {path.relative_to(folder) for path in folder.glob("tables/*.csv")}

    assert tables(published)
    assert tables(rebuilt) == tables(published)
    for table in ["effects.csv", "runs.csv", *tables(published)]:
        pd.testing.assert_frame_equal(pd.read_csv(rebuilt / table), pd.read_csv(published / table))
    assert (rebuilt / "report.md").read_text() == (published / "report.md").read_text()


@pytest.mark.parametrize("study", STUDIES)
def test_the_goals_seeds_and_claims_are_those_of_the_study_file(study, tmp_path):
    source = next(ROOT.glob(f"examples/*/{study}.yaml"), study)
    planned = load_results(f"study='{source}'", f"results_dir='{tmp_path}'").plan
    published = Plan.model_validate(yaml.safe_load((PUBLISHED / study / "study.yaml").read_bytes()))
    later = dict.fromkeys(["description", "notes", "command"], True)
    if any(goal.open_ended for goal in planned.tasks.values()):  # Only its runs tell these.
        later |= {"remarks": True, "tasks": {"__all__": {"budget", "eval_every", "reach"}}}
    if planned.tuning:
        later["tuning"] = {"tasks": {"__all__": {"outcomes"}}}
        later["setup"] = {"tasks": {"__all__": set(planned.tuning.trials[0])}}
    if planned.looks:
        later |= {"seeds": True, "looks": {"allotted", "is_out_of_hours"}}
        first = planned.seeds[0]
        assert published.seeds == list(range(first, first + len(published.seeds)))
    later["code"] = {"__all__": {"diff"}}
    assert published.model_dump(exclude=later) == planned.model_dump(exclude=later)
    assert changed_lines(published) == changed_lines(planned)


def changed_lines(plan):
    """The lines that each change adds or removes. Those around them may have been tidied since."""
    return [re.findall(r"^[-+].*", change.diff, re.MULTILINE) for change in plan.code]


def test_the_table_of_findings_follows_from_the_runs():
    tasks = {
        "Repeated copy": "repeat_copy",
        "Associative recall": "associative_recall",
        "Two-way key-value": "key_value_two_way",
    }
    page = (ROOT / "docs/research/findings.md").read_text("utf-8")
    lines = page[page.index("| Median steps") :].split("\n\n")[0].splitlines()
    (_, *headings), _, *rows = (line.strip("| ").split(" | ") for line in lines)
    runs = pd.read_csv(PUBLISHED / "paper" / "runs.csv")
    assert [row[0] for row in rows] == list(runs["variant"].unique())
    for variant, *cells in rows:
        for heading, cell in zip(headings, cells, strict=True):
            own = runs[(runs["variant"] == variant) & (runs["task"] == tasks[heading])]
            solved = own["solved_step"].count()
            median = own["solved_step"].fillna(own["steps"].max()).median()
            bound = "> " if solved <= len(own) / 2 else ""
            assert cell == f"{bound}{median:,.0f} ({solved}/{len(own)})"


def test_the_published_files_stay_small():
    assert 0 < sum(path.stat().st_size for path in PUBLISHED.rglob("*") if path.is_file()) < 25e6
