"""A sweep's process on another machine. It trains what it is sent, with a local launcher.

Its folder, `launcher.folder`, holds:

    files/      the contents that sweeps have sent, by digest
    sweeps/     a folder for each sweep under way, which stands for that sweep's disk
    finished/   runs that have ended, until their sweep says that it has them
"""

import math
import os
import re
import shutil
import socket
import sys
import threading
import time
import traceback
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from hashlib import sha256
from pathlib import Path
from queue import Empty, SimpleQueue
from uuid import uuid4

from filelock import Timeout

from ablate.config.options import Dask, Options
from ablate.errors import InputError
from ablate.launch.dask.channel import Channel, Closed, Stream
from ablate.launch.dask.folders import Incoming, Outgoing, Piece, contents
from ablate.launch.dask.hardware import Hardware, hardware_here
from ablate.launch.dask.homeward import Homeward
from ablate.launch.dask.messages import (
    Begin,
    Content,
    Fetch,
    Folder,
    Forget,
    Happened,
    Lacks,
    Printed,
    Ready,
    Refused,
    Stop,
    Train,
    Update,
    greeting,
)
from ablate.launch.launcher import Event, Failed, Note, Progress, Trained
from ablate.launch.local import LocalLauncher, local_launcher
from ablate.launch.orders import Order
from ablate.launch.placement import devices_of, visible_gpus
from ablate.runs.files import write_atomically, writing
from ablate.runs.git import repository_root
from ablate.runs.locks import file_lock
from ablate.runs.recorder import HOST
from ablate.runs.signals import StopRequest
from ablate.runs.spec import RunSpec
from ablate.training.shipping.luggage import Load
from ablate.training.shipping.needs import packages_of, with_requirements
from ablate.training.shipping.site import Site

UPDATE_SECONDS = 2.0  # between the updates of the runs under way
_KEPT_SECONDS = 30 * 86_400  # for what no sweep has asked for
_BUSY_SECONDS, _EAGER_SECONDS = 0.2, 0.02  # between looks for messages: if no slot is free, or is
_PARTING_SECONDS = 5.0
_FINISHED = Trained("finished")


def serve(stream: Stream) -> None:
    """Work for the sweep at the other end of `stream`, until that is gone."""
    inbox: SimpleQueue[object] = SimpleQueue()
    channel = Channel(stream, inbox.put)
    channel.send(greeting())
    try:
        if isinstance(begin := inbox.get(), Begin):
            _pass_output_to(channel)
            with ExitStack() as stack:
                Agent(begin, channel, stack).work(inbox)
    except InputError as error:
        channel.send(Refused(str(error)))
    except Exception:
        channel.send(Refused(f"ablate crashed there.\n{traceback.format_exc()}"))
    channel.close(_PARTING_SECONDS)


class Agent:
    """Keeps a copy of the sweep's project, trains runs in it, and sends their folders back."""

    def __init__(self, begin: Begin, channel: Channel, stack: ExitStack) -> None:
        """`stack` ends its runs, and deletes the copy."""
        options = begin.options.launcher
        assert isinstance(options, Dask)
        os.environ[HOST], self._channel = begin.name, channel
        home = Path(options.folder).expanduser().resolve()
        self._top = stack.enter_context(_own_folder(home))
        self._site = Site(self._top, home / "files", begin.sender)
        self._results_dir = Path(f"{self._top}{begin.results_dir}")
        self._finished = home / "finished" / begin.origin
        specs = [Order(each, "train").spec() for each in begin.samples]
        self._pool = stack.enter_context(_pool(begin.options, specs, begin.threads))
        self._hardware = Hardware()
        if "hardware" not in options.may_differ:
            is_for_gpus = all(spec.config.device != "cpu" for spec in specs)
            gpus = self._pool.gpus or visible_gpus()[:1]
            self._hardware = hardware_here(gpus, is_for_gpus=is_for_gpus)
        self._runs: dict[str, Homeward] = {}
        self._update_at = 0.0
        self._load: Load | None = None  # while it lacks some of its contents ...
        self._lacking: set[str] = set()  # ... which are these

    def work(self, inbox: SimpleQueue[object]) -> None:
        """Follow the sweep's messages and the runs, until the sweep has gone."""
        is_wanted = True
        while is_wanted:
            with suppress(Empty):
                while not isinstance(message := inbox.get(block=not self._runs), Closed):
                    self._follow(message)
                if not isinstance(message.error, EOFError | ConnectionError):
                    raise message.error
                is_wanted = False  # A last look keeps the runs that have just finished.
            has_room = len(self._runs) < self._pool.size
            self._pool.poll_seconds = _EAGER_SECONDS if has_room else _BUSY_SECONDS
            for spec, event in self._pool.poll():
                self._report(self._runs[spec.run_id], event)
            if time.monotonic() >= self._update_at:
                self._update_at = math.inf
                self._channel.send_each(self._updates(list(self._runs.values())))

    def _updates(self, runs: list[Homeward]) -> Iterator[object]:
        """Yield the news of all runs together, since each exchange with the sweep has a cost."""
        for run in runs:
            yield from run.update()
        self._update_at = time.monotonic() + UPDATE_SECONDS

    def _follow(self, message: object) -> None:
        match message:
            case Load():
                self._load = message
                self._lacking = {f.digest for f in message.parcel.files.values() if self._lacks(f)}
                self._channel.send(Lacks(set(self._lacking)))
            case Content(data):
                write_atomically(
                    self._site.store / (name := sha256(data).hexdigest()), data, is_durable=False
                )
                self._lacking.discard(name)
            case Piece():
                Incoming(self._results_dir, message.run_id).store(message)
            case Folder(run_id, entries):
                incoming = Incoming(self._results_dir, run_id)
                incoming.install(incoming.assemble(entries, is_durable=False))
            case Train(text):
                # The sweep decides which runs a failure holds back, so each has a sweep of its own.
                spec = replace(self._site.settle(Order(text, "train").spec()), sweep_id=uuid4().hex)
                self._runs[spec.run_id] = Homeward(spec, self._site)
                self._pool.add(spec)
            case Fetch(run_id):
                self._channel.send_each(self._left_over(run_id))
            case Stop(run_ids):
                self._pool.stop_runs(run_ids & self._runs.keys())
            case Forget(run_id):
                for folder in (self._finished, self._top / ".ended"):
                    shutil.rmtree(folder / run_id, ignore_errors=True)
        if self._load and not self._lacking:
            self._channel.send(self._unpack(self._load))
            self._load = None

    def _lacks(self, file: tuple[str, int, int]) -> bool:
        """Whether the store lacks a file. A crash of the machine may have left one empty."""
        with suppress(OSError):
            if sha256((path := self._site.store / file[0]).read_bytes()).hexdigest() == file[0]:
                path.touch()
                return False
        return True

    def _unpack(self, load: Load) -> Ready:
        with writing(self._top):
            self._site.unpack(load.parcel)
        variables = dict(os.environ)
        self._site.enter()
        if os.environ != variables:  # Its workers have the earlier ones.
            self._pool.close()
        specs = {text: Order(text, "train").spec() for text in {w.spec_json for w in load.wanted}}
        specs = {text: self._site.settle(spec) for text, spec in specs.items()}
        imported = packages_of(load.modules)
        return Ready(
            slots=len(self._pool.gpus) or self._pool.size,
            by_gpu=bool(self._pool.gpus),
            hardware=self._hardware,
            marks=[self._site.mark(specs[each.spec_json], each.data) for each in load.wanted],
            imported=imported,
            required=with_requirements([*imported, *load.libraries]),
            finished={path.name for path in self._finished.glob("*")},
        )

    def _report(self, run: Homeward, event: Event) -> None:
        run_id, top = run.spec.run_id, str(self._top)
        if isinstance(event, Progress):
            run.progress = event
            return
        if isinstance(event, Note):
            text = re.sub(r"Moved to .*", "It was set aside.", event.text.replace(top, ""))
            self._channel.send(Happened(run_id, Note(text)))
            return
        if isinstance(event, Failed):
            summary, lines = (text.replace(top, "") for text in (event.summary, event.traceback))
            event = event._replace(summary=summary, traceback=lines, pickled_error=b"")
        del self._runs[run_id]
        kept = (self._finished if event == _FINISHED else self._top / ".ended") / run_id
        with writing(kept):
            run.leave_for(kept)
        self._channel.send_each(run.ending(kept, event))

    def _left_over(self, run_id: str) -> Iterator[object]:
        folder = self._finished / run_id
        entries = yield from Outgoing(run_id).pieces(folder, contents(folder), {})
        yield Update(run_id, entries, False, _FINISHED)


def _pool(options: Options, specs: list[RunSpec], threads: int | None) -> LocalLauncher:
    """Return this machine's launcher. `threads` stands for its cores, if it is given."""
    is_by_cores = not devices_of(options, specs) and all(s.config.device == "cpu" for s in specs)
    if threads and is_by_cores and not options.workers:
        workers = max(1, threads // max(spec.config.threads for spec in specs))
        options = options.model_copy(update={"workers": workers})
    return local_launcher(options, specs, StopRequest())


@contextmanager
def _own_folder(home: Path) -> Iterator[Path]:
    """Give a folder for this sweep during the block. First delete what others have left behind."""
    if repository := repository_root(home):
        raise InputError(
            f"{home} lies in the repository {repository}. Choose another launcher.folder."
        )
    with writing(home):
        for name in ("files", "sweeps", "finished"):
            (home / name).mkdir(0o700, parents=True, exist_ok=True)
    for folder in home.glob("sweeps/*/"):
        with suppress(Timeout), file_lock(lock := folder.with_suffix(".lock")).acquire(timeout=0):
            shutil.rmtree(folder, ignore_errors=True)
            lock.unlink(missing_ok=True)
    for path in (*home.glob("files/*"), *home.glob("finished/*/*")):
        with suppress(OSError):
            if time.time() - path.stat().st_mtime > _KEPT_SECONDS:
                shutil.rmtree(path) if path.is_dir() else path.unlink()
    folder = home / "sweeps" / uuid4().hex[:8]
    with file_lock(lock := folder.with_suffix(".lock")):
        folder.mkdir()
        try:
            yield folder
        finally:
            shutil.rmtree(folder, ignore_errors=True)
            lock.unlink(missing_ok=True)


def _pass_output_to(channel: Channel) -> None:
    """Send the sweep all that this process and its children print. No log here keeps it."""
    reading, printing = os.pipe()
    for stream in (sys.stdout, sys.stderr):
        os.dup2(printing, stream.fileno())
    os.close(printing)

    def forward() -> None:
        with os.fdopen(reading, errors="replace") as lines:
            for line in lines:
                channel.send(Printed(line))

    threading.Thread(target=forward, daemon=True).start()


class Socket:
    """A `Stream` on a socket."""

    def __init__(self, connection: socket.socket) -> None:
        self._connection = connection

    def read(self) -> bytes:
        if not (data := self._connection.recv(2**20)):
            raise EOFError
        return data

    def write(self, data: bytes) -> None:
        self._connection.sendall(data)

    def close(self) -> None:
        with suppress(OSError):
            self._connection.shutdown(socket.SHUT_RDWR)


if __name__ == "__main__":
    to_sweep = socket.socket(fileno=os.dup(0))
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    serve(Socket(to_sweep))
    os._exit(0)  # A thread may still be reading.
