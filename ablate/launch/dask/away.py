"""One run while it is on another machine: sending its folders, and taking back what comes."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import NamedTuple

from ablate.errors import InputError
from ablate.launch.dask.folders import RESULT, Edits, Incoming, Outgoing, Unusable, contents
from ablate.launch.dask.host import Host
from ablate.launch.dask.messages import Fetch, Folder, Stop, Train, Update
from ablate.launch.launcher import Failed, Reply
from ablate.runs.files import Damaged, writing
from ablate.runs.folder import Result
from ablate.runs.scrub import scrub
from ablate.runs.spec import RunSpec
from ablate.training.runners import runner_for
from ablate.training.shipping.luggage import (
    Luggage,
    back_home,
    result_for_the_journey,
    spec_for_the_journey,
)

_LANES = 16


class Away:
    """A run that a host has. The sweep holds its lock meanwhile, so it shows as running here."""

    def __init__(self, spec: RunSpec, host: Host, lock: ExitStack) -> None:
        self.spec, self.host, self._lock = spec, host, lock
        self.incoming = Incoming(spec.results_dir, spec.run_id)
        self.incoming.discard()
        self.is_fetched = False  # whether it had finished there, unknown to a sweep that was killed
        self.has_landed = False
        self._fault = ""  # why its folder cannot be taken
        host.take(spec)

    def fetch(self) -> None:
        self.is_fetched = True
        self.host.channel.send(Fetch(self.spec.run_id))

    def train(self) -> None:
        """Send the run, with its folder as it stands, and with the stages that the host lacks."""
        spec, host = self.spec, self.host
        for stage in spec.chain[:-1]:
            signature = stage.folder.signature()
            if stage.folder.path.exists() and host.stages.get(stage.run_id) != signature:
                host.stages[stage.run_id] = signature
                self._send_folder(stage)
        host.stages.pop(spec.run_id, None)
        if spec.folder.path.exists():
            spec.folder.remove_leftovers()
            runner_for(spec).take_over()
            self._send_folder(spec)
        else:  # By this, a later sweep knows that the run was sent.
            with writing(spec.folder.path):
                spec.folder.path.mkdir(parents=True)
        host.channel.send(Train(spec_for_the_journey(spec)))

    def receive(self, update: Update, luggage: Luggage) -> Reply | None:
        """Put what has come in the run's folder. Return the run's end, if this is it."""
        try:
            if not self._fault and (reply := self._receive(update, luggage)):
                return reply
        except (Unusable, ValueError) as error:
            if isinstance(error, InputError):
                raise
            reason = error if isinstance(error, Unusable) else "its result is damaged"
            self.host.channel.send(Stop({self.spec.run_id}))
            self._fault = f"its folder from {self.host.name} was refused: {reason}"
        return Failed(self._fault) if self._fault and update.reply else None

    def release(self, *, is_lost: bool = False) -> None:
        """Let go of the run here. One that `is_lost` had no time to hide its secrets."""
        folder = self.spec.folder.path
        self.host.runs.pop(self.spec.run_id, None)
        self.incoming.discard()
        with self._lock:
            if is_lost:
                written = (folder / name for name in contents(folder) if "/" in name)
                scrub(written, self.spec.config.secret_values())

    def _send_folder(self, spec: RunSpec) -> None:
        edits: Edits = {}
        if result := spec.folder.read().result:
            text = result_for_the_journey(spec, result).model_dump_json().encode()
            edits = {RESULT: lambda _: text}
        self.host.channel.send_each(_whole(spec.run_id, spec.folder.path, edits))

    def _receive(self, update: Update, luggage: Luggage) -> Reply | None:
        spec, incoming, entries = self.spec, self.incoming, update.entries
        if update.starts_afresh and spec.folder.path.exists():
            spec.folder.set_aside()
        stored = result = None
        with suppress(Damaged):
            stored = spec.folder.read_result()
        for part in (incoming.part(e.source) for e in entries if e.name == RESULT and e.source):
            if not part.is_file():
                raise Unusable(f"its {RESULT} did not arrive")
            result = back_home(spec, Result.model_validate_json(part.read_bytes()), stored)
            part.write_text(f"{result.model_dump_json(indent=1)}\n", "utf-8")
        if self.is_fetched and (not result or runner_for(spec).changes(result)):
            return update.reply  # The sweep finds it unfinished, and trains it.
        if update.reply is None and stored:
            incoming.update(entries)
        elif entries:
            incoming.install(incoming.assemble(entries, is_durable=update.reply is not None))
        if isinstance(update.reply, Failed):
            return update.reply._replace(is_recorded=bool(result and result.state != "running"))
        if update.reply and result and (differing := luggage.unsent_changes(spec, result)):
            spec.folder.set_aside()
            return Failed(
                f"on {self.host.name} it found {', '.join(differing)} otherwise than here, so its "
                "result was set aside. Make them the same",
                is_refusal=True,
            )
        with suppress(OSError):  # It is empty if the run never began.
            if update.reply:
                spec.folder.path.rmdir()
        return update.reply


class Landed(NamedTuple):
    """All that has come back of a run is in its folder."""

    away: Away
    end: Reply | Exception | None  # None if its host was lost first


class Lanes:
    """Threads that put updates in their places, so that the sweep never waits for its disk."""

    def __init__(self, luggage: Luggage, report: Callable[[Host, Landed], None]) -> None:
        self._luggage, self._report = luggage, report
        self._lanes = [ThreadPoolExecutor(1) for _ in range(_LANES)]

    def pass_on(self, away: Away, update: Update | None) -> None:
        """Have a run receive an update, after its earlier ones. None says that no more comes."""
        self._lanes[hash(away.spec.run_id) % _LANES].submit(self._land, away, update)

    def close(self) -> None:
        for lane in self._lanes:
            lane.shutdown()

    def _land(self, away: Away, update: Update | None) -> None:
        try:
            end = away.receive(update, self._luggage) if update else None
            if (end or not update) and not away.has_landed:
                away.has_landed = True
                away.incoming.discard()
                self._report(away.host, Landed(away, end))
        except Exception as error:
            self._report(away.host, Landed(away, error))


def _whole(run_id: str, folder: Path, edits: Edits) -> Iterator[object]:
    entries = yield from Outgoing(run_id).pieces(folder, contents(folder), edits)
    yield Folder(run_id, entries)
