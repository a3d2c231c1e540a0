"""Writing runs and reports to MLflow, through its client and with as few writes as it takes."""

import math
import os
import time
from collections.abc import Iterator
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from tempfile import TemporaryDirectory
from urllib.parse import unquote, urlparse
from uuid import uuid4

from ablate.console import count, say, warn
from ablate.runs.files import digest
from ablate.runs.manifest import PAGE, page_digest, read_findings
from ablate.runs.mlflow.client import (
    CURVE,
    HOLDS,
    OWNER,
    TOKEN,
    Experiment,
    Metric,
    MlflowException,
    Param,
    Run,
    RunFiles,
    RunTag,
    ViewType,
    all_pages,
    experiment_name,
    is_mirrored,
    new_token,
    open_client,
    owner_name,
    owns,
    token_file,
)
from ablate.runs.mlflow.entry import (
    ARTIFACTS,
    DESCRIPTION,
    OPTIONAL_TAGS,
    PARTIAL,
    RECORDS_FOLDER,
    STARTED,
    SUMMARIES,
    THINNED,
    UNSTORED,
    Entry,
    as_text,
    has_ours,
    is_same_point,
    rewritten,
)
from ablate.runs.mlflow.location import (
    AS_TRAINING,
    PREFIX,
    Location,
    MlflowFault,
    Uploads,
    cause_of,
    runs_page,
)
from ablate.runs.mlflow.points import is_retraced, mark_of, new_points, rows_in, was_misread

_VERSION = "ablate.version"  # of the entry or the report that a run shows
_KIND = "mlflow.experimentKind"  # Without it, the UI takes an experiment for one of traces.
_REFUSALS = ("INVALID_PARAMETER_VALUE", "RESOURCE_DOES_NOT_EXIST", "NOT_FOUND")  # of a name
_REPORT_FOLDERS = ("tables", "figures")  # MLflow shows a page in a frame that may not download.
_LONGEST_FINDINGS = 3_500  # bytes. Some servers take 5,000 in a tag, and notes need room.


class MlflowWriter:
    """Writes a results folder's runs and reports to MLflow, and changes nobody else's.

    The caller holds the location's lock.
    """

    def __init__(self, location: Location, uploads: Uploads) -> None:
        self._location, self._uploads, self._client = location, uploads, open_client(location)

    def experiment(self, study: str) -> str:
        """Return the id of the study's experiment, which is made, restored or moved if need be."""
        name = experiment_name(self._location, study)
        folder = None if self._location.is_server else self._location.artifacts / study
        try:
            experiment = self._client.get_experiment_by_name(name) or self._create(name, folder)
        except MlflowException as error:
            if error.error_code not in _REFUSALS:
                raise
            raise MlflowFault(
                f"it refuses the experiment {name}: {cause_of(error, self._location)}",
                f"Set {PREFIX}; on Databricks, to a folder that exists, such as /Users/NAME/.",
            ) from None
        if experiment.lifecycle_stage != "active":
            if not self._is_ours_alone(experiment):  # Restoring it restores all of its runs.
                fix = f"Restore it in MLflow, or set {PREFIX} to start another."
                raise MlflowFault(f"the experiment {name} is deleted, and is not ours alone", fix)
            self._client.restore_experiment(experiment.experiment_id)
        if _KIND not in experiment.tags:
            with suppress(MlflowException):  # It may be someone else's to change.
                kind = "custom_model_development"
                self._client.set_experiment_tag(experiment.experiment_id, _KIND, kind)
        if folder and self._location.is_database and (other := _other_folder(experiment, folder)):
            # A copy of a results folder must not take a shared experiment from the original.
            is_in_use = self._location.given_uri and os.access(other, os.F_OK)
            if not is_in_use and self._is_ours_alone(experiment):
                return self._move(self._client.get_experiment(experiment.experiment_id), folder)
            _warn_of_elsewhere(name, folder)
        return str(experiment.experiment_id)

    def _create(self, name: str, folder: Path | None) -> Experiment:
        try:
            number = self._client.create_experiment(name, folder.as_uri() if folder else None)
        except MlflowException:
            if experiment := self._client.get_experiment_by_name(name):  # Another was quicker.
                return experiment
            raise
        return self._client.get_experiment(number)

    def _is_ours_alone(self, experiment: Experiment) -> bool:
        runs = self._search(experiment.experiment_id, "", ViewType.ALL)
        return not self._location.given_uri or all(owns(self._location, r.data.tags) for r in runs)

    def _move(self, old: Experiment, folder: Path) -> str:
        """Copy an experiment to one whose files are in `folder`, and return the copy's id.

        MLflow keeps the absolute paths of files, and has no call that changes them. The copy takes
        the name only once it is whole, and the old experiment stays, under another name.
        """
        client, mark = self._client, uuid4().hex[:8]
        new = client.create_experiment(f"{old.name}.moving-{mark}", folder.as_uri(), old.tags)
        copies = {}
        for run in list(self._search(old.experiment_id)):
            info, data = run.info, run.data
            tags = {key: text for key, text in data.tags.items() if key != _VERSION}
            copy = copies[info.run_id] = client.create_run(new, info.start_time, tags).info.run_id
            points = [
                p for key in data.metrics for p in client.get_metric_history(info.run_id, key)
            ]
            client.log_batch(copy, points, [Param(*each) for each in data.params.items()])
            if info.status != "RUNNING":
                client.set_terminated(copy, info.status, info.end_time)
        client.rename_experiment(old.experiment_id, kept := f"{old.name}.before-move-{mark}")
        client.rename_experiment(new, old.name)
        for original, copy in copies.items():
            with suppress(FileNotFoundError):
                (folder / original).rename(folder / copy)
        say(
            f"MLflow now finds the files of {count(len(copies), 'run')} in {folder}. They are "
            f"copies of those in the experiment {kept}, which you may delete."
        )
        return str(new)

    def _search(
        self, experiment: str, condition: str = "", view: int = ViewType.ACTIVE_ONLY
    ) -> Iterator[Run]:
        return all_pages(self._client.search_runs, [experiment], condition, view)

    def _own_runs(self, experiment: str, run_id: str | None = None) -> list[Run]:
        # A run id needs no escaping: it is letters, digits, `_` and `-`.
        runs = self._search(experiment, f"tags.run_id = '{run_id}'" if run_id else "")
        return [r for r in runs if is_mirrored(r.data.tags) and owns(self._location, r.data.tags)]

    def _files(self, run: Run) -> RunFiles:
        return RunFiles(self._location, run.info.run_id, run.info.artifact_uri, run.data.tags)

    def versions(self, experiment: str) -> dict[str, str | None]:
        """Return each run's version tag in MLflow, to skip unchanged runs; None forces a write."""
        versions: dict[str, str | None] = {}
        owner = owner_name(self._location.results_dir)
        for run in self._own_runs(experiment):
            tags, run_id = run.data.tags, run.data.tags["run_id"]
            is_sound = run_id not in versions and self._files(run).has("config.yaml")
            versions[run_id] = tags.get(_VERSION) if is_sound else None
            if TOKEN in tags and tags.get(OWNER) != owner:
                self._client.set_tag(run.info.run_id, OWNER, owner)  # The folder has moved.
        return versions

    def put(self, experiment: str, entry: Entry) -> None:
        """Write the entry's new points, tags, files and status to its MLflow run."""
        runs = self._own_runs(experiment, entry.run_id)
        if len(runs) == 1 and is_retraced(self._location, runs[0], entry):
            # To replace it now would lose its address and its notes, for points that come back.
            self._client.update_run(runs[0].info.run_id, "RUNNING")
            return
        run = self._run_to_extend(experiment, entry, runs)
        mlflow_id, logged = run.info.run_id, rows_in(run)
        points, now = new_points(self._location, run, entry), int(time.time() * 1000)
        if points and PARTIAL in entry.tags and PARTIAL not in run.data.tags:
            self._client.set_tag(mlflow_id, PARTIAL, "true")  # before any point that it speaks of
        elif points and PARTIAL not in entry.tags:
            # Points cannot be removed, so a run whose writer died in here gets replaced.
            marks = {CURVE: "writing"} | new_token(self._location, entry.run_id)
            self._client.log_batch(mlflow_id, tags=[RunTag(*mark) for mark in marks.items()])
            if TOKEN in marks:
                token_file(self._location, entry.run_id, run.data.tags[TOKEN]).unlink(
                    missing_ok=True
                )
            run.data.tags.update(marks)
        if points:
            self._client.log_batch(mlflow_id, [Metric(k, v, now, step) for k, v, step in points])

        tags = entry.tags | {CURVE: mark_of(entry.rows)}
        description = entry.description.replace(ARTIFACTS, _artifacts(run))
        tags[DESCRIPTION] = rewritten(run.data.tags.get(DESCRIPTION, ""), description)
        self._client.log_batch(
            mlflow_id,
            metrics=list(_changed_summaries(run, entry)),
            params=[Param(k, v) for k, v in entry.params.items() if k not in run.data.params],
            tags=[RunTag(k, v) for k, v in tags.items() if run.data.tags.get(k) != v],
        )
        for key in run.data.tags.keys() & {*OPTIONAL_TAGS} - tags.keys():
            self._client.delete_tag(mlflow_id, key)
        is_known = logged or PARTIAL in run.data.tags
        files = [] if entry.status == "RUNNING" and is_known else entry.files
        unstored = self._attach(self._files(run), files, entry.records)
        if entry.name != run.info.run_name:
            self._client.update_run(mlflow_id, name=entry.name)
        start, end = entry.times
        self._end(run, entry.status, end - start)
        # Without its version, the next command writes the run again.
        if not unstored:
            self._client.set_tag(mlflow_id, _VERSION, entry.version)
            return
        self._client.set_tag(mlflow_id, UNSTORED, ", ".join(unstored))
        if _VERSION in run.data.tags:
            self._client.delete_tag(mlflow_id, _VERSION)

    def close(self, experiment: str, run_id: str) -> None:
        """Mark a run as KILLED in MLflow if it is RUNNING there and has no folder any more."""
        for run in self._own_runs(experiment, run_id):
            if run.info.status == "RUNNING":
                self._client.set_terminated(run.info.run_id, "KILLED")

    def _run_to_extend(self, experiment: str, entry: Entry, runs: list[Run]) -> Run:
        """Return the MLflow run to append `entry`'s points to, maybe new. Delete other `runs`."""
        runs = sorted(runs, key=rows_in, reverse=True)
        alike = [run for run in runs if run.data.tags[CURVE] == mark_of(entry.rows[: rows_in(run)])]
        same = (run for run in alike if not _has_restarted(run, entry))
        kept = next((run for run in same if not was_misread(self._location, run, entry)), None)
        if kept is None:
            # A run that was trained again takes over the notes of the one that it repeats.
            notes = alike[0].data.tags if alike else {}
            own = (_VERSION, "mlflow.runName", PARTIAL, THINNED)
            tags = {key: text for key, text in notes.items() if key not in own}
            tags |= {"run_id": entry.run_id, CURVE: mark_of([])}
            tags |= new_token(self._location, entry.run_id)
            kept = self._client.create_run(experiment, entry.times[0], tags, entry.name)
        for run in runs:
            if run is not kept:
                self._client.set_terminated(run.info.run_id, "KILLED")
                self._client.delete_run(run.info.run_id)
        return kept

    def _attach(self, files: RunFiles, paths: list[Path], texts: dict[str, str]) -> list[str]:
        """Upload `paths`, and `texts` by file name, as artifacts. Return the names that failed."""

        def store(path: Path) -> None:
            files.repository.log_artifact(str(path))

        def store_text(name: str) -> None:
            with TemporaryDirectory() as scratch:
                Path(scratch, name).write_bytes(texts[name].encode())
                files.repository.log_artifact(str(Path(scratch, name)), RECORDS_FOLDER)

        tasks = {name: partial(store_text, name) for name in texts}
        tasks |= {path.name: partial(store, path) for path in paths}
        return [name for name in tasks if not self._uploads.attempt(tasks[name], name, files.root)]

    def _end(self, run: Run, status: str, duration: int) -> None:
        """Set a run's status and its duration in milliseconds. MLflow lets no start be changed."""
        end = run.info.start_time + duration
        if status == "RUNNING":
            if status != run.info.status:
                self._client.update_run(run.info.run_id, status)
        elif (status, end) != (run.info.status, run.info.end_time):
            self._client.set_terminated(run.info.run_id, status, end)

    def put_report(self, study: str) -> None:
        """Store a study's report, and link it with its findings in the experiment's description."""
        client, folder = self._client, self._location.results_dir / study
        experiment, findings = self.experiment(study), read_findings(folder) or []
        version, run = digest([page_digest(folder), findings]), self._report_run(study)
        description = client.get_experiment(experiment).tags.get(DESCRIPTION, "")
        is_stored = run.data.tags.get(_VERSION) == version and self._files(run).has(PAGE)
        if is_stored and has_ours(description):
            return  # On a shared server, the description stays that of the latest report.

        if not is_stored:
            is_stored = self._store_report(self._files(run), folder)
            self._end(run, "FINISHED", 0)
            back = f"The report is under Artifacts. [Back to the runs]({runs_page(experiment)})"
            notes = run.data.tags.get(DESCRIPTION, "")
            client.set_tag(run.info.run_id, DESCRIPTION, rewritten(notes, back))
        lead = _links(run) if is_stored else "MLflow could not store the report."
        if self._location.given_uri:
            lead += f" · by {as_text(owner_name(self._location.results_dir))}"
        overview = rewritten(description, _overview(lead, findings))
        client.set_experiment_tag(experiment, DESCRIPTION, overview)
        if is_stored:
            client.set_tag(run.info.run_id, _VERSION, version)

    def _report_run(self, study: str) -> Run:
        """Return the MLflow run that holds the report's files, since an experiment can hold none.

        It is in an experiment of its own, so that the study's has the study's runs and no other.
        """
        experiment, key = self.experiment(f"{study}.report"), f"report-{digest(study)}"
        for run in self._search(experiment, f"tags.`{HOLDS}` = '{key}'"):
            if owns(self._location, run.data.tags):
                return run
        tags = {HOLDS: key} | new_token(self._location, key)
        return self._client.create_run(experiment, tags=tags, run_name="Report")

    def _store_report(self, files: RunFiles, folder: Path) -> bool:
        """Store the page with its tables and figures. Return whether the page was stored."""

        def replace(name: str) -> None:
            with suppress(Exception):  # Not every store can delete, and each raises its own.
                files.repository.delete_artifacts(name)
            files.repository.log_artifacts(str(folder / name), name)

        for name in _REPORT_FOLDERS:
            if (folder / name).is_dir():
                self._uploads.attempt(partial(replace, name), name, files.root)
        page = str(folder / PAGE)
        return self._uploads.attempt(lambda: files.repository.log_artifact(page), PAGE, files.root)


def _other_folder(experiment: Experiment, folder: Path) -> Path | None:
    """Return the experiment's artifact folder if it lies in another results folder, else None."""
    address = urlparse(experiment.artifact_location)
    theirs = Path(unquote(address.path))
    is_ablates = address.scheme == "file" and theirs.parent.name == folder.parent.name
    is_here = os.path.realpath(theirs.parent) == os.path.realpath(folder.parent)
    return theirs if is_ablates and not is_here else None


@cache
def _warn_of_elsewhere(name: str, folder: Path) -> None:
    warn(
        f"MLflow's UI may not show your runs' files, which are in {folder}: it looks in the "
        f"results folder that made the experiment {name}. Set {PREFIX} to have one of your own."
    )


def _changed_summaries(run: Run, entry: Entry) -> Iterator[Metric]:
    """Yield the summary metrics that MLflow has out of date, with NaN for a removed one."""
    for key in SUMMARIES:
        value, shown = entry.summaries.get(key, math.nan), run.data.metrics.get(key, math.nan)
        if not is_same_point(value, shown):
            yield Metric(key, value, int(time.time() * 1000), 0)


def _has_restarted(run: Run, entry: Entry) -> bool:
    """Return whether the run was retrained since MLflow's copy was made: its start time differs."""
    return len({run.data.tags.get(STARTED), entry.tags.get(STARTED)} - {None}) > 1


def _artifacts(run: Run) -> str:
    return f"#/experiments/{run.info.experiment_id}/runs/{run.info.run_id}/artifacts"


def _links(run: Run) -> str:
    shown = f"{_artifacts(run)}/{PAGE}"
    saved = f"get-artifact?path={PAGE}&run_uuid={run.info.run_id}"
    return f"**[Open the report]({shown}{AS_TRAINING})** · [Download it]({saved})"


def _overview(lead: str, findings: list[str]) -> str:
    """Return an experiment's Markdown description: `lead`, then as many `findings` as fit."""
    lines, room = [], _LONGEST_FINDINGS
    for finding in map(as_text, findings):
        room -= len(finding.encode()) + 2
        if room < 0:
            lines.append("The report has the rest.")
            break
        lines.append(finding)
    return "\n\n".join([" · ".join([lead, *lines[:1]]), *lines[1:]])
