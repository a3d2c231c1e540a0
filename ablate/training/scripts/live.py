"""Following a script's logs while it trains, to show its curve so far.

The run's score is read anew once it has ended, so nothing here can change it.
"""

import logging
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from fnmatch import fnmatchcase
from pathlib import Path

from ablate.config.goal import LOSSES
from ablate.errors import InputError
from ablate.logs import Curve, PrintedLines
from ablate.logs.choice import curve_of
from ablate.logs.curves import Log, Wanted
from ablate.logs.formats import Sources, read_logs
from ablate.runs.files import signature, write_atomically
from ablate.runs.folder import LIVE, OUTPUT, Live
from ablate.runs.thinning import WHOLE, kept_places
from ablate.training.project.kinds import is_environment
from ablate.training.scripts.launch import RETURNED
from ablate.training.scripts.metrics import FunctionSource, wanted_of, with_logged
from ablate.training.scripts.settings import RUN_DIR
from ablate.training.scripts.workspace import NEVER_READ, Workspace

log = logging.getLogger(__name__)

_PAUSE_SECONDS = 2.0
_MOST_OF_A_CORE = 0.05  # Long logs are read less often, so that training keeps the rest.
_LEAST_GROWTH = 0.001  # of a run's age, between two readings of a curve that is thinned
_UNSEEN = getattr(os, "O_NOATIME", 0)  # Access times tell what the run itself has read.


class LiveCurve:
    """Keeps a running script's live.json up to date with its files and its printed lines."""

    def __init__(self, workspace: Workspace, printed: PrintedLines) -> None:
        self._job, self._workspace, self._printed = workspace.job, workspace, printed
        self._wanted = replace(
            wanted_of(self._job), needed=(), needs_curve=False, earlier_bytes=self._earlier_bytes
        )
        self._sources: Sources = {}
        self._given = FunctionSource([self._job.folder / RETURNED], self._wanted)
        self._earlier: dict[Path, int] = {}
        self._seen: object = None
        self._live = Live()
        self._began = time.monotonic()
        self._due = self._began + _PAUSE_SECONDS

    def glance(self, step: int | None) -> None:
        """Store the curve so far, if that is due. `step` is the latest that the script gave."""
        if time.monotonic() < self._due:
            return
        used = time.process_time()
        try:
            self._refresh(step)
        except Exception:  # A half-written file may fail in any way, and must not fail the run.
            log.debug("The live curve of %s is unreadable.", self._job.spec.label, exc_info=True)
            self._sources.clear()
        now, is_long = time.monotonic(), any(len(c) > WHOLE for c in self._live.curves.values())
        cost, age = time.process_time() - used, now - self._began
        self._due = now + max(_PAUSE_SECONDS, cost / _MOST_OF_A_CORE, age * _LEAST_GROWTH * is_long)

    def _refresh(self, step: int | None) -> None:
        files = [path for path in self._written(self._workspace.tree) if self._is_named(path)]
        seen = files, signature(*files, *self._given.files), self._printed.line
        if seen == self._seen:
            return
        self._seen, live = seen, self._live.model_copy(update={"step": step})
        with self._unnoticed(files):
            curve = self._curve(self._logs(files))
        if curve and curve.metrics:
            places = kept_places({name: each.steps for name, each in curve.metrics.items()})
            live.unit, live.curves = curve.unit, {}
            for name, (steps, values) in curve.metrics.items():
                if at := places[name]:
                    live.curves[name] = [*zip(steps[at].tolist(), values[at].tolist(), strict=True)]
        if (text := live.model_dump_json()) != self._live.model_dump_json():
            write_atomically(self._job.folder / LIVE, text, is_durable=False)
            self._live = live

    def _logs(self, files: list[Path]) -> list[Log]:
        wanted, work = self._wanted, self._workspace.work
        if wanted.is_named:
            return read_logs(files, wanted, work, sources=self._sources)[0]
        output = replace(self._printed.log(wanted.metric), place=OUTPUT)
        files = [] if wanted.pattern else files
        logs, _ = read_logs(files, wanted, work, output, sources=self._sources)
        self._given.poll()
        return with_logged(logs, self._given.logs()[0])

    def _curve(self, logs: list[Log]) -> Curve | None:
        """Return the curve of the scored metric, or of the loss until that has been logged."""
        for wanted in (self._wanted, *map(Wanted, LOSSES)):
            with suppress(InputError):
                if (curve := curve_of(logs, wanted)).metrics:
                    return curve
        return None

    def _written(self, folder: Path) -> Iterator[Path]:
        """Yield the files below `folder` that the run has written. Links are not followed."""
        try:
            descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | _UNSEEN)
        except OSError:  # The script has just removed it.
            return
        try:
            entries = [
                (each.name, each.is_dir(follow_symlinks=False))
                for each in os.scandir(descriptor)
                if not each.is_symlink()
            ]
        finally:
            os.close(descriptor)
        for name, is_folder in sorted(entries):
            if not is_folder and not self._workspace.is_as_given(f"{folder}/{name}"):
                yield folder / name
            elif is_folder and name not in (".git", "__pycache__"):
                yield from (
                    () if is_environment(f"{folder}/{name}") else self._written(folder / name)
                )

    def _is_named(self, path: Path) -> bool:
        """Whether a file may be a log: any, unless `read.file` names it or a folder above it."""
        if not (pattern := self._job.config.read.file):
            return True
        name = self._workspace.name_of(path)
        pattern = os.path.normpath(pattern.removeprefix(f"{RUN_DIR}/"))
        patterns = (pattern, f"{pattern}/*", pattern.replace("**/", ""))
        return pattern in (name, ".") or any(fnmatchcase(name, each) for each in patterns)

    @contextmanager
    def _unnoticed(self, files: list[Path]) -> Iterator[None]:
        """Leave the user's files that the run has written over as unread as they were."""
        given = (path for path in files if str(path) in self._workspace.sources)
        unread = [path for path in given if path.stat().st_atime_ns == NEVER_READ]
        try:
            yield
        finally:
            for path in unread:
                with suppress(OSError):
                    os.utime(path, ns=(NEVER_READ, path.stat().st_mtime_ns))

    def _earlier_bytes(self, path: Path) -> int:
        """Return the size that a log of the user's came with, if the run has only added to it."""
        if path not in self._earlier:
            source = self._workspace.sources.get(str(path))
            given = Path(source).read_bytes() if source else b""
            is_added_to = given and path.read_bytes().startswith(given)
            self._earlier[path] = len(given) if is_added_to else self._workspace.earlier_bytes(path)
        return self._earlier[path]
