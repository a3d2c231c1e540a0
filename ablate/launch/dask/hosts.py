"""The machines of one sweep: bringing them in, checking each, and noticing when one is lost."""

import platform
import sys
import threading
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import NamedTuple, Protocol

from ablate.config.options import Dask, Options
from ablate.console import listing, warn
from ablate.errors import InputError
from ablate.launch.dask.channel import Closed, Stream
from ablate.launch.dask.host import Host, Seat, cause_of
from ablate.launch.dask.messages import Begin, Lacks, Printed, Ready, Refused
from ablate.runs.files import digest
from ablate.runs.signals import StopRequest
from ablate.runs.spec import RunSpec
from ablate.training.shipping.luggage import Load, Luggage
from ablate.training.shipping.site import Sender

PATIENCE_SECONDS = 60.0  # for a worker to appear, to come back, or to have a thread for us
_MUSTER_SECONDS = 2.0
_POLL_SECONDS = 0.2
_MOST_SECONDS = 0.1  # that one call of `messages` goes on for, while more keep coming
_MOST_LOSSES = 5  # of one worker, before it has finished a run


class Workers(Protocol):
    """A cluster, as `cluster.Cluster` gives it."""

    def seats(self) -> list[Seat]: ...

    def stream_to(self, seat: Seat) -> Stream: ...

    def close(self) -> None: ...


class Lost(NamedTuple):
    """The last message of a host."""


class _Own(NamedTuple):
    content: object


class Hosts:
    """Keeps an agent on each of a cluster's workers, and each agent supplied."""

    def __init__(self, cluster: Workers, options: Options, samples: Sequence[RunSpec]) -> None:
        assert isinstance(options.launcher, Dask)
        self._cluster, self._options = cluster, options.launcher
        results_dir = samples[0].results_dir
        origin = digest([platform.node(), str(results_dir)])
        texts = [spec.to_json() for spec in samples]
        self._begin = Begin("", Sender.here(), options, results_dir, origin, texts, None)
        self.luggage, self._loads = Luggage(), list[Load]()
        self._hosts: dict[str, Host] = {}  # by address
        self._faults: dict[str, list[str]] = {}  # by name: why a machine is not used
        self._seats: set[Seat] | None = set()  # None without a scheduler
        self.losses = Counter[str]()
        self._inbox: SimpleQueue[tuple[Host | None, object]] = SimpleQueue()
        self._is_starting, self._is_closed = True, threading.Event()
        threading.Thread(target=self._muster, daemon=True).start()

    @property
    def ready(self) -> list[Host]:
        """The hosts that have, and have been checked for, all that the runs need."""
        return [each for each in self._hosts.values() if each.loads_checked == len(self._loads)]

    def supply(self, load: Load, stop: StopRequest) -> None:
        """Have every host unpack a load. Raise if any is unfit, or if there is none."""
        self._loads.append(load)
        self._is_starting, since, known = True, time.monotonic(), set(self._faults)
        for host in self._hosts.values():
            host.offer(self._loads)
        while not stop:
            list(self.messages())
            hosts, faults = self._hosts.values(), self._faults.keys() - known
            is_late = time.monotonic() - since > PATIENCE_SECONDS
            awaited = [each for each in hosts if each.has_answered or not is_late]
            if (hosts or faults or is_late) and all(each in self.ready for each in awaited):
                break
        self._is_starting = False
        if lines := [
            f"{k}: {text}" for k in sorted(self._faults.keys() - known) for text in self._faults[k]
        ]:
            raise InputError(
                f"Nothing was trained, since not every host can be used:\n{listing(lines)}"
            )
        if not (self.ready or stop):
            raise InputError(
                "The cluster has no worker with a free thread. Start one, or try later."
            )

    def messages(self) -> Iterator[tuple[Host, object]]:
        """Wait a moment, and yield the hosts' messages about runs."""
        with suppress(Empty):
            host, message = self._inbox.get(timeout=_POLL_SECONDS)
            deadline = time.monotonic() + _MOST_SECONDS
            while True:
                if host is None:
                    yield from self._take_seats()
                elif isinstance(message, _Own):
                    yield host, message.content
                elif not host.is_gone and (passed := self._follow(host, message)) is not None:
                    yield host, passed
                if time.monotonic() > deadline:
                    break
                host, message = self._inbox.get_nowait()

    def report(self, host: Host, message: object) -> None:
        """Have `messages` yield one of the sweep's own, from any thread, even if `host` is gone."""
        self._inbox.put((host, _Own(message)))

    def _dismiss(self, host: Host, faults: list[str]) -> Lost:
        """Use a machine no more."""
        self._faults[host.name] = faults
        if not self._is_starting:
            warn(f"{host.name} is left out: {' '.join(faults)}")
        return self._drop(host)

    def close(self) -> None:
        self._is_closed.set()
        for host in self._hosts.values():
            host.channel.close(_POLL_SECONDS)
            host.is_gone = True
        self._cluster.close()

    def _follow(self, host: Host, message: object) -> object:
        """Deal with a message about the host itself. Return any other, or `Lost`."""
        faults = []
        match message:
            case dict():
                faults = host.greet(message)
            case Lacks():
                host.supply(message, self.luggage.packer.contents)
            case Ready():
                others = (each for each in self._hosts.values() if each is not host)
                load = self._loads[host.loads_checked]
                faults = host.check(message, load, others, self._options.may_differ)
            case Printed(text):
                sys.stderr.write(f"{host.name}: {text}")
            case Refused(reason):
                faults = [reason]
            case Closed(InputError() as error):  # This machine's disk is full.
                raise error
            case Closed():
                return self._lose(host, cause_of(message))
            case _:
                return message
        if faults:
            return self._dismiss(host, faults)
        host.offer(self._loads)
        return None

    def _lose(self, host: Host, cause: str) -> Lost:
        self.losses[host.name] += 1
        if "No module named" in cause:
            return self._dismiss(host, [f"{cause.removesuffix('.')}. Install ablate there."])
        if self.losses[host.name] >= _MOST_LOSSES:
            return self._dismiss(host, [f"{cause}, {_MOST_LOSSES} times over."])
        warn(
            f"Lost {host.name}: {cause}."
            + " Its runs go on elsewhere, or when it is back." * bool(host.runs)
        )
        return self._drop(host)

    def _drop(self, host: Host) -> Lost:
        host.close()
        del self._hosts[host.seat.address]
        return Lost()

    def _take_seats(self) -> Iterator[tuple[Host, Lost]]:
        """Start an agent on each worker that has none. Yield the hosts whose worker has gone."""
        if (seats := self._seats) is None:
            raise InputError(
                "The connection to Dask's scheduler has broken. The same command goes on from "
                "what has come back."
            )
        for host in [each for each in self._hosts.values() if each.seat not in seats]:
            yield host, self._lose(host, "its worker has ended") if host.slots else self._drop(host)
        for seat in seats:
            if seat.address not in self._hosts and seat.name not in self._faults:
                stream = self._cluster.stream_to(seat)
                self._hosts[seat.address] = Host(seat, stream, self._begin, self._inbox.put)

    def _muster(self) -> None:
        while not self._is_closed.is_set():
            try:
                self._seats = set(self._cluster.seats())
            except ConnectionError:
                self._seats = None
            self._inbox.put((None, None))
            self._is_closed.wait(_MUSTER_SECONDS)
