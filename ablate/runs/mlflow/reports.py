"""A study's report in MLflow: its findings in the experiment's description, under a link to it.

Only a run can hold files. The report's lives in an experiment of its own, so that the study's
experiment has one run for each cell and no other.
"""

from contextlib import suppress
from functools import partial
from pathlib import Path

from ablate.runs.files import digest
from ablate.runs.manifest import PAGE, page_digest, read_findings
from ablate.runs.mlflow.client import VERSION, Run, Tracker
from ablate.runs.mlflow.description import DESCRIPTION, as_text, has_ours, rewritten
from ablate.runs.mlflow.faults import Uploads
from ablate.runs.mlflow.location import AS_TRAINING, runs_page
from ablate.runs.mlflow.receipts import owner_name

_FOLDERS = ("tables", "figures")  # MLflow shows a page in a frame that may not download.
_LONGEST = 3_500  # bytes of findings. Some servers take 5,000 in a tag, and notes need room.


def put_report(tracker: Tracker, study: str, experiment: str, uploads: Uploads) -> None:
    client, results_dir = tracker.client, tracker.location.results_dir
    folder = results_dir / study
    findings = read_findings(folder) or []
    version = digest([page_digest(folder), findings])
    written = int((folder / PAGE).stat().st_mtime * 1000)
    run = tracker.run_for_files(f"{study}.report", f"report-{digest(study)}", written)
    description = client.get_experiment(experiment).tags.get(DESCRIPTION, "")
    is_stored = run.data.tags.get(VERSION) == version and tracker.has_artifact(run, PAGE)
    if is_stored and has_ours(description):
        return  # On a shared server, the description stays that of the latest report.

    if not is_stored:
        is_stored = _store(tracker, run, folder, uploads)
        tracker.end(run, "FINISHED", written, written)
        back = f"The report is under Artifacts. [Back to the runs]({runs_page(experiment)})"
        client.set_tag(
            run.info.run_id, DESCRIPTION, rewritten(run.data.tags.get(DESCRIPTION, ""), back)
        )
    lead = _links(run) if is_stored else "MLflow could not store the report."
    if tracker.location.given_uri:
        lead += f" · by {as_text(owner_name(results_dir))}"
    client.set_experiment_tag(
        experiment, DESCRIPTION, rewritten(description, _overview(lead, findings))
    )
    if is_stored:
        client.set_tag(run.info.run_id, VERSION, version)


def _store(tracker: Tracker, run: Run, folder: Path, uploads: Uploads) -> bool:
    """Return whether the page was stored."""

    def replace(name: str) -> None:
        with suppress(Exception):  # Not every store can delete, and each raises its own.
            tracker.artifacts(run).delete_artifacts(name)
        tracker.artifacts(run).log_artifacts(str(folder / name), name)

    def store_page() -> None:
        tracker.artifacts(run).log_artifact(str(folder / PAGE))

    root = tracker.artifact_root(run)
    for name in _FOLDERS:
        if (folder / name).is_dir():
            uploads.attempt(partial(replace, name), name, root)
    return uploads.attempt(store_page, PAGE, root)


def _links(run: Run) -> str:
    shown = f"#/experiments/{run.info.experiment_id}/runs/{run.info.run_id}/artifacts/{PAGE}"
    saved = f"get-artifact?path={PAGE}&run_uuid={run.info.run_id}"
    return f"**[Open the report]({shown}{AS_TRAINING})** · [Download it]({saved})"


def _overview(lead: str, findings: list[str]) -> str:
    """MLflow folds all but the first lines, so the link and the first finding share those."""
    lines, room = [], _LONGEST
    for finding in map(as_text, findings):
        room -= len(finding.encode()) + 2
        if room < 0:
            lines.append("The report has the rest.")
            break
        lines.append(finding)
    return "\n\n".join([" · ".join([lead, *lines[:1]]), *lines[1:]])
