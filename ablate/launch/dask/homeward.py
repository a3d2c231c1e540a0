"""Sending a run's folder back to its sweep: as it grows, and whole when the run has ended."""

import os
import shutil
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from ablate.errors import InputError
from ablate.launch.dask.folders import RESULT, Edits, Outgoing, Unusable, contents, move
from ablate.launch.dask.messages import Happened, Update
from ablate.launch.launcher import Progress, Reply
from ablate.runs.files import write_atomically
from ablate.runs.folder import SET_ASIDE, Readings, Result
from ablate.runs.inputs import Input
from ablate.runs.spec import RunSpec
from ablate.training.shipping.site import Site, saved_so_far

_SAVED_SECONDS = 5.0  # between the updates of what a script has saved


class Homeward:
    """A run on this machine, and how much of its folder the sweep has."""

    def __init__(self, spec: RunSpec, site: Site) -> None:
        self.spec, self._site, folder = spec, site, spec.folder
        self._outgoing = Outgoing(spec.run_id)
        self._outgoing.note_as_sent(folder.path)
        # The inputs that came with the folder have the sweep's marks already.
        self._given = set(result.inputs if (result := folder.read().result) else ())
        with suppress(InputError):
            self._given.update(*(reading.inputs for reading in folder.read_readings()))
        self._starts_afresh = self._has_ended = False
        self._saved_at = time.monotonic()
        self.progress: Progress | None = None  # until it has been sent
        self._edits: Edits = {
            RESULT: self._result,
            "measurements.json": self._readings,
            "config.yaml": self._without_top,
        }

    def update(self) -> Iterator[object]:
        """Yield the messages that bring the sweep up to date, if the folder can be sent now."""
        folder, outgoing = self.spec.folder.path, self._outgoing
        progress, self.progress = self.progress, None
        if progress:
            yield Happened(self.spec.run_id, progress)
        with suppress(Unusable, InputError, OSError, ValueError):
            self._note_new_start()
            # The result is read first, so that it claims no more than the other files hold.
            files = (each.name for each in os.scandir(folder) if each.is_file())
            names = [RESULT, *(name for name in files if name != RESULT and name[0] != ".")]
            if time.monotonic() - self._saved_at >= _SAVED_SECONDS:
                self._saved_at = time.monotonic()
                names += saved_so_far(self.spec)
            before, edits = outgoing.sent, {**self._edits, RESULT: self._running_result}
            entries = yield from outgoing.pieces(folder, names, edits)
            if self._has_ended:
                outgoing.sent = before
            elif not self._note_new_start() and outgoing.sent != before:
                yield Update(self.spec.run_id, entries, self._starts_afresh, None)
                self._starts_afresh = False

    def leave_for(self, kept: Path) -> None:
        """Move the folder of the run, which has ended, to `kept`, as the sweep is to have it."""
        self._has_ended, folder = True, self.spec.folder.path
        for name, edit in self._edits.items():
            with suppress(FileNotFoundError, ValueError):  # The sweep sees any damage for itself.
                content = edit((folder / name).read_bytes())
                write_atomically(folder / name, content, is_durable=False)
        if folder.exists():
            move(folder, kept)

    def ending(self, kept: Path, reply: Reply) -> Iterator[object]:
        """Yield the messages with the whole folder, which lies in `kept`."""
        self._note_new_start()
        entries = yield from self._outgoing.pieces(kept, contents(kept), {})
        yield Update(self.spec.run_id, entries, self._starts_afresh, reply)

    def _note_new_start(self) -> bool:
        """Return whether the run has set its folder aside since the last call."""
        earlier = list(self.spec.results_dir.glob(f"{SET_ASIDE}/{self.spec.run_id}-????????T*"))
        for folder in earlier:
            shutil.rmtree(folder)
            self._starts_afresh, self._outgoing.sent = True, {}
        return bool(earlier)

    def _running_result(self, content: bytes) -> bytes:
        result = Result.model_validate_json(content)
        if result.state != "running" or result.has_ended:
            raise Unusable("What a run has ended with goes back whole.")
        return self._result(content)

    def _result(self, content: bytes) -> bytes:
        result = Result.model_validate_json(content)
        result = result.changed(inputs=self._for_sweep(result.inputs))
        return self._without_top(f"{result.model_dump_json(indent=1)}\n".encode())

    def _readings(self, content: bytes) -> bytes:
        stored = Readings.model_validate_json(content)
        for reading in stored.readings:
            reading.inputs = self._for_sweep(reading.inputs)
        return stored.model_dump_json().encode()

    def _for_sweep(self, inputs: list[Input]) -> list[Input]:
        return [e if e in self._given else self._site.for_sender(self.spec, e) for e in inputs]

    def _without_top(self, content: bytes) -> bytes:
        return content.replace(os.fsencode(self._site.top), b"")
