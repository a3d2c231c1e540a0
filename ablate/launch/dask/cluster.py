"""Reaching Dask's workers: our own over ssh, or those of a scheduler that runs already."""

import logging
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any
from uuid import uuid4

import cloudpickle
from distributed import Client, Security

from ablate.config.options import Dask
from ablate.console import listing
from ablate.errors import InputError, summarise
from ablate.launch.dask import relay
from ablate.launch.dask.host import Seat
from ablate.launch.dask.node import LOOPBACK
from ablate.launch.dask.ssh import Tunnels

_CONNECT_SECONDS = 20
_RETRY_SECONDS = 10.0  # between the tries to start a lost host's worker again
_MOST_CONNECTIONS = 4096  # Each worker takes two.


class _Relayed:
    """A `Stream` to a new agent, which a worker keeps while it has our task."""

    def __init__(self, client: Client, worker: str) -> None:
        self._client, self._worker, self._key = client, worker, f"ablate-{uuid4().hex}"
        self._task = client.submit(relay.attend, key=self._key, workers=[worker])
        self._is_closed = False

    def read(self) -> bytes:
        while not self._is_closed:
            if isinstance(news := self._call(relay.get), str):
                raise EOFError(news.strip().rpartition("\n")[2])
            if news:
                return bytes(news)  # type: ignore[call-overload, no-any-return]
            if self._task.status == "error":
                raise EOFError(str(self._task.exception()))
        raise EOFError

    def write(self, data: bytes) -> None:
        self._call(relay.put, data)

    def close(self) -> None:
        self._is_closed = True
        self._task.release()

    def _call(self, function: object, *arguments: object) -> object:
        answers = self._client.run(function, self._key, *arguments, workers=[self._worker])
        return answers[self._worker]


class Cluster:
    """The workers that a sweep may use."""

    def __init__(self, options: Dask) -> None:
        """Connect, with a worker on each of the `hosts`. Raise `InputError` if any fails."""
        cloudpickle.register_pickle_by_value(relay)
        logging.getLogger("distributed").setLevel(logging.CRITICAL)  # We say what was lost.
        self._hosts, self._is_closed = options.hosts, False
        self._tunnels = Tunnels(options) if options.hosts else None
        self._starting: set[str] = set()
        try:
            if self._tunnels:
                self._start_all(self._tunnels)
                address = f"tls://{LOOPBACK}:{self._tunnels.port}"
            else:
                address = str(options.address)
            self._client: Any = _connect(address, self._tunnels.security if self._tunnels else None)
        except BaseException:
            if self._tunnels:
                self._tunnels.close()
            raise

    def seats(self) -> list[Seat]:
        """Return the workers that are there now. Raise `ConnectionError` without a scheduler."""
        client = self._client
        try:
            if client.status != "running":
                raise ConnectionError
            workers = client.sync(client.scheduler.identity, n_workers=-1)["workers"]
        except Exception as error:
            raise ConnectionError from error
        if self._tunnels:
            for host in set(self._hosts) - self._starting:
                if not self._tunnels.is_up(host):
                    self._starting.add(host)
                    threading.Thread(target=self._restart, args=[host], daemon=True).start()
            named = {str(about["name"]): address for address, about in workers.items()}
            return [Seat(h, named[h], None) for h in named.keys() - self._starting]
        return [Seat(_name(each), address, each["nthreads"]) for address, each in workers.items()]

    def stream_to(self, seat: Seat) -> _Relayed:
        return _Relayed(self._client, seat.address)

    def close(self) -> None:
        self._is_closed = True
        with suppress(Exception):
            self._client.close(timeout=2)
        if self._tunnels:
            self._tunnels.close()

    def _start_all(self, tunnels: Tunnels) -> None:
        with ThreadPoolExecutor(len(self._hosts)) as pool:
            tries = {host: pool.submit(tunnels.start, host) for host in self._hosts}
        errors = {host: error for host, each in tries.items() if (error := each.exception())}
        if errors:
            lines = listing(f"{host}: {summarise(error)}" for host, error in errors.items())
            raise InputError(f"Nothing was trained, since not every host can be used:\n{lines}")

    def _restart(self, host: str) -> None:
        assert self._tunnels
        while not self._is_closed:
            with suppress(InputError):
                self._tunnels.start(host)
                break
            time.sleep(_RETRY_SECONDS)
        self._starting.discard(host)


def _connect(address: str, security: Security | None) -> Client:
    """Return a client of a scheduler. Without `security`, Dask's settings give that."""
    is_secure = address.startswith("tls://")
    security = security or Security(**({"require_encryption": True} if is_secure else {}))
    files = security.get_tls_config_for_role("client")
    if is_secure and not (files["ca_file"] and files["cert"]):
        raise InputError(
            f"{address} needs your certificates. Name their files in Dask's settings, as "
            "distributed.comm.tls.ca-file, .client.cert and .client.key."
        )
    try:
        return Client(
            address,
            security=security,
            timeout=_CONNECT_SECONDS,
            set_as_default=False,
            direct_to_workers=False,
            connection_limit=_MOST_CONNECTIONS,
        )
    except Exception as error:
        cause = summarise(error.__cause__ or error).removesuffix(".")
        raise InputError(
            f"Cannot reach a scheduler at {address}: {cause}. Check launcher.address"
            f"{', and your certificates' * is_secure}."
        ) from None


def _name(worker: dict[str, object]) -> str:
    """Return a worker's name, or without one its host and port."""
    name = str(worker["name"]).rpartition("://")[2]
    return f"{worker['host']} (worker {name})" if name.isdigit() else name
