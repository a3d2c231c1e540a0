"""A study's report and findings in MLflow, beside the notes that people type there."""

import re
import shutil

import pytest

from ablate.runs.manifest import write_findings
from ablate.runs.mlflow.entry import DESCRIPTION, rewritten
from tests.support.lab import Lab, carry
from tests.support.tracking import mirror, runs_in


@pytest.mark.parametrize(
    ("edit", "kept"),
    [
        (lambda text: text, ""),
        (lambda text: f"{text}\n\nBelow.", "Below."),
        (lambda text: f"Above.\n\n{text}", "Above."),
        (lambda text: text.replace("Old", "My old"), "My old finding."),
        (lambda text: "Only mine.", "Only mine."),
    ],
)
def test_rewriting_a_description_keeps_what_people_typed(edit, kept):
    description = rewritten(edit(rewritten("", "Old finding.")), "New finding.")
    assert description == f"{rewritten('', 'New finding.')}\n\n{kept}".strip()
    assert rewritten(description, "New finding.") == description


def test_long_notes_are_never_cut_for_our_sake():
    assert rewritten("n" * 4990, "A finding.") == "n" * 4990


def write_report(lab, text, findings=None):
    folder = lab.results / "toy"
    shutil.rmtree(folder, ignore_errors=True)
    (folder / "tables").mkdir(parents=True)
    (folder / "report.html").write_text(text)
    (folder / "tables" / f"{text}.tex").write_text(text)
    write_findings(folder, findings or [f"The {text} finding."])


def linked(client, study, scratch):
    """Return the description, the page that it links, and the tables beside that."""
    description = client.get_experiment_by_name(study).tags[DESCRIPTION]
    run = re.search(r"/runs/(\w+)/artifacts/report.html", description)[1]
    client.download_artifacts(run, "report.html", str(scratch))
    tables = [each.path for each in client.list_artifacts(run, "tables")]
    return description, (scratch / "report.html").read_text(), tables


def reports_in(client, study):
    return client.search_runs([client.get_experiment_by_name(f"{study}.report").experiment_id])


@pytest.mark.slow
@pytest.mark.parametrize("where", ["database", "server"])
def test_a_new_report_takes_the_place_of_the_last(lab, where, request, tmp_path):
    study = request.getfixturevalue("experiment") if where == "server" else "toy"
    carry(lab.jobs()[0])
    write_report(lab, "first")
    client = mirror(lab)
    description, *files = linked(client, study, tmp_path)
    assert "The first finding." in description and files == ["first", ["tables/first.tex"]]
    experiment = client.get_experiment_by_name(study).experiment_id
    client.set_experiment_tag(experiment, DESCRIPTION, f"{description}\n\nMy note.")

    write_report(lab, "second", ["A long finding. " * 20] * 100)
    description, *files = linked(mirror(lab), study, tmp_path)
    assert "first" not in description and files == ["second", ["tables/second.tex"]]
    assert "The report has the rest." in description and description.endswith("My note.")
    assert len(reports_in(client, study)) == len(runs_in(client, study)) == 1

    (lab.results / "toy" / "report.html").write_text("third")
    description, page, _ = linked(mirror(lab), study, tmp_path)
    assert page == "third" and "finding" not in description


@pytest.mark.slow
def test_people_on_one_server_keep_their_reports_and_the_latest_is_linked(experiment, tmp_path):
    ann, bob = Lab(tmp_path / "ann"), Lab(tmp_path / "bob")
    for lab in (ann, bob):
        carry(lab.jobs()[0])
        write_report(lab, lab.folder.name)
        mirror(lab)
    client = mirror(ann)
    assert linked(client, experiment, tmp_path)[1] == "bob"
    assert len(reports_in(client, experiment)) == 2


@pytest.mark.slow
def test_the_link_to_the_report_follows_a_moved_folder(tmp_path):
    old, new = Lab(tmp_path / "old"), Lab(tmp_path / "new")
    carry(old.jobs()[0])
    write_report(old, "first")
    mirror(old)
    shutil.move(old.results, new.results)
    assert linked(mirror(new), "toy", tmp_path)[1:] == ("first", ["tables/first.tex"])
    assert not old.results.exists()
