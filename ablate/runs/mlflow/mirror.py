"""Keeping MLflow equal to the run folders. Training never waits for it, or fails with it."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from ablate.config.run import ParseSettings
from ablate.console import warn
from ablate.runs.files import digest, signature, write_atomically
from ablate.runs.folder import RunFolder
from ablate.runs.manifest import FINDINGS, PAGE, Member, read_manifests
from ablate.runs.mlflow.entry import entry_of
from ablate.runs.mlflow.location import Location, MlflowFault, Uploads, as_fault

if TYPE_CHECKING:
    from ablate.runs.mlflow.writer import MlflowWriter

Studies = dict[str, list[Member]]
_POLL_SECONDS = 3.0
_MOST_OF_A_CORE = 0.04  # Polls are spaced so that training keeps the rest.
_LONGEST_PAUSE = 30.0
# While scripts log, their points are due sooner, which may take a larger share of a core.
_LIVE_PAUSE, _MOST_WHILE_LIVE = 4.0, 0.25
_LAYOUT = 3  # of what is shown. Raising it has mirrors that were up to date looked at again.


class Mirror:
    """Copies the runs and reports of some studies from a results folder to its MLflow.

    With `is_whole=False`, it writes only the given runs, and looks at no other run or report.
    """

    def __init__(
        self, results_dir: Path, studies: Studies, parse: ParseSettings, *, is_whole: bool = True
    ) -> None:
        self.location = Location.of(results_dir)
        self._parse = parse
        self.studies = dict(studies)
        self.is_whole = is_whole
        self.experiments: dict[str, str] = {}  # the ids of those that were written, by study
        self._commands: dict[tuple[str, str], str] = {}  # what made each run of each study
        self._reports: dict[str, object] = {}  # signatures of the reports that are shown
        self._shown: dict[str, dict[str, str | None]] = {}  # study -> run id -> version
        self._settled: dict[tuple[str, str], object] = {}  # signatures of runs that are at rest
        self._live: set[str] = set()  # the ids of the scripts that are running
        self._fault: MlflowFault | None = None  # why the last try failed
        self._uploads = Uploads(self.location)

    def add(self, studies: Studies) -> None:
        """Mirror these studies too. One that is mirrored already gets its new list of runs."""
        self.studies |= studies

    def sync(self) -> None:
        """Bring MLflow up to date, or raise an `MlflowFault`."""
        if self.location.is_off_limits:
            return
        try:
            with self.location.lock():
                if self.location.given_uri is None and not self.location.database.exists():
                    self._forget()
                for study, members in self.studies.items():
                    self._sync_study(study, members)
                    self._sync_report(study)
        except Exception as error:  # MLflow, SQLAlchemy and requests each raise their own.
            raise as_fault(error, self.location) from None

    def try_sync(self) -> bool:
        """Bring MLflow up to date, and return whether that worked. Each fault is warned of once."""
        try:
            self.sync()
        except MlflowFault as fault:
            self._forget()
            if self._fault is None or self._fault.fix != fault.fix:
                advice = (
                    f"This will not pass by itself. {fault.fix} The next sweep then catches up."
                    if fault.fix
                    else "Nothing is lost: it catches up when it can, or at the next sweep."
                )
                warn(f"MLflow at {self.location} cannot be written ({fault.cause}). {advice}")
            self._fault = fault
        else:
            self._fault = None
        return self._fault is None

    @contextmanager
    def following(self) -> Iterator[None]:
        """Sync to MLflow in a thread during the block, and once more after it, unless on Ctrl-C."""
        finished = threading.Event()

        def poll() -> None:
            pause = _POLL_SECONDS
            while not finished.wait(pause) and not (self._fault and self._fault.fix):
                began, was_open = time.thread_time(), bool(self._shown)
                self.try_sync()
                cost = time.thread_time() - began if was_open else 0.0
                pause = min(_LONGEST_PAUSE, max(_POLL_SECONDS, cost / _MOST_OF_A_CORE))
                if self._live:
                    pause = min(pause, max(_LIVE_PAUSE, cost / _MOST_WHILE_LIVE))

        thread = threading.Thread(target=poll, daemon=True)
        thread.start()
        is_interrupted = False
        try:
            yield
        except KeyboardInterrupt:
            is_interrupted = True
            raise
        finally:
            finished.set()
            if not is_interrupted:
                thread.join()
                self.catch_up()

    def catch_up(self) -> None:
        """Sync to MLflow, skipping its slow import if the local database is known to be current."""
        if self.location.given_uri or self.location.is_off_limits or not self.is_whole:
            self.try_sync()
            return
        results_dir, database = self.location.results_dir, self.location.database
        stamp = results_dir / "locks" / f"mirrored-{digest(list(self.studies))}"
        members = [(study, m) for study, members in self.studies.items() for m in members]
        runs = digest([(self._signature(member), member.model_dump()) for _, member in members])
        reports = [self._report_signature(study) for study in self.studies]

        def state() -> str:
            return digest([_LAYOUT, runs, reports, str(results_dir), signature(database)])

        if (
            stamp.is_file()
            and stamp.read_bytes() == state().encode()
            and self.location.artifacts.exists()
        ):
            return
        is_complete = self.try_sync() and not self._uploads.has_failed
        if is_complete and all((study, m.run_id) in self._settled for study, m in members):
            write_atomically(stamp, state())

    def catch_up_if_in_use(self) -> None:
        """Sync to MLflow, unless that would begin a database."""
        if self.location.given_uri or self.location.database.exists():
            self.try_sync()

    def _sync_study(self, study: str, members: list[Member]) -> None:
        signatures = {member.run_id: self._signature(member) for member in members}
        changed = [
            m for m in members if self._settled.get((study, m.run_id)) != signatures[m.run_id]
        ]
        if not changed:
            return
        writer = self._open()
        experiment = self.experiments[study] = writer.experiment(study)
        if any((study, member.run_id) not in self._commands for member in changed):
            for manifest in read_manifests(self.location.results_dir, study):
                self._commands |= {(study, m.run_id): manifest.command for m in manifest.members}
        if study not in self._shown:
            self._shown[study] = writer.versions(experiment) if self.is_whole else {}
        shown = self._shown[study]
        for member in changed:
            folder = RunFolder(self.location.results_dir, member.run_id)
            entry = entry_of(
                folder, member, self._parse, self._commands.get((study, member.run_id), "")
            )
            if entry is None and member.run_id in shown:
                writer.close(experiment, member.run_id)
            if entry and shown.get(entry.run_id) != entry.version:
                writer.put(experiment, entry)
                shown[entry.run_id] = entry.version
            if entry and entry.status == "RUNNING" and member.goal.open_ended:
                self._live.add(member.run_id)
            if entry is None or entry.status != "RUNNING":
                self._live.discard(member.run_id)
                self._settled[study, member.run_id] = signatures[member.run_id]

    def _sync_report(self, study: str) -> None:
        page, _ = marks = self._report_signature(study)
        if self.is_whole and page and self._reports.get(study) != marks:
            self._open().put_report(study)
            self._reports[study] = marks

    def _report_signature(self, study: str) -> list[tuple[int, int] | None]:
        folder = self.location.results_dir / study
        return signature(folder / PAGE, folder / FINDINGS) if folder.is_dir() else [None, None]

    def _open(self) -> "MlflowWriter":
        from ablate.runs.mlflow.writer import MlflowWriter  # MLflow takes seconds to import.

        return MlflowWriter(self.location, self._uploads)

    def _forget(self) -> None:
        self._shown.clear()
        self._settled.clear()
        self._reports.clear()

    def _signature(self, member: Member) -> object:
        return RunFolder(self.location.results_dir, member.run_id).signature()
