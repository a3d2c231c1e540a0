"""Keeps the stores at which torch's ranks meet on the run's own ports, and on the loopback.

Every launcher and `init_process_group` ends in a `TCPStore`, however it came by its port. A store
has no authentication, and by itself it listens on every interface, whatever host it is given.
"""

from __future__ import annotations

import os
import sys
from importlib import import_module

TYPE_CHECKING = False  # `typing` would add to the start of every process.
if TYPE_CHECKING:
    from typing import Any

PORTS = 8  # that a run owns, from its `${port}` on
LOOPBACK = "127.0.0.1"
_PARAMETERS = ("host_name", "port", "world_size", "is_master")
_INTERFACES = ("GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME", "TP_SOCKET_IFNAME")


def keep_private(meeting: dict[str, Any], distributed: Any) -> None:
    """Patch torch's `TCPStore` for the stores that are on this machine."""
    if not hasattr(distributed, "TCPStore"):
        return
    create = distributed.TCPStore.__init__
    # A job with several nodes has chosen its own ports, which the other nodes rely on.
    is_alone = meeting["nodes"] == 1 and os.environ.get("SLURM_JOB_NUM_NODES", "1") == "1"

    def create_privately(store: Any, *args: Any, **kwargs: Any) -> None:
        given = dict(zip(_PARAMETERS, args), **kwargs)  # noqa: B905 - Python 3.8
        host, port = given.get("host_name", ""), given.get("port")
        is_here = _is_loopback(host) or (is_alone and _is_own_name(host))
        if not is_here or port is None or given.get("master_listen_fd") is not None:
            create(store, *args, **kwargs)
            return
        for name in _INTERFACES if is_alone or host == meeting["address"] else ():
            os.environ.setdefault(name, "lo" if sys.platform == "linux" else "lo0")
        given.update(host_name=LOOPBACK, port=_own(meeting, port) if is_alone and port else port)
        if given.get("is_master") and "master_listen_fd" in (create.__doc__ or ""):  # from 2.1
            given.update(_listening(given["port"]))
        first = [given.pop(name) for name in _PARAMETERS[: len(args)]]
        create(store, *first, *args[len(first) :], **given)
        if port == 0:  # Its clients will be told the port that it got.
            _own(meeting, store.port, is_kept=True)

    distributed.TCPStore.__init__ = create_privately


def _is_loopback(host: str) -> bool:
    return host in ("localhost", "::1", "[::1]") or host.startswith("127.")


def _is_own_name(host: str) -> bool:
    socket = import_module("socket")
    return host in ("0.0.0.0", socket.gethostname()) or host == socket.getfqdn()


def _own(meeting: dict[str, Any], asked: int, *, is_kept: bool = False) -> int:
    """Return the run's port that stands for the one `asked` for, alike in all its processes."""
    if asked == meeting["port"] or not os.path.isdir(meeting["place"]):
        return asked
    fcntl = import_module("fcntl")
    with open(f"{meeting['place']}/ports", "a+") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        file.seek(0)
        given = {int(line.split()[0]): int(line.split()[1]) for line in file}
        if asked not in given:
            spare = set(range(meeting["port"] + 1, meeting["port"] + PORTS)) - set(given.values())
            given[asked] = asked if is_kept else min(spare, default=asked)
            file.write(f"{asked} {given[asked]}\n")
        return given[asked]


def _listening(port: int) -> dict[str, int]:
    """Return the arguments that make a store serve on the loopback alone."""
    try:
        server = import_module("socket").create_server((LOOPBACK, port), backlog=4096)
    except OSError:  # torch shares a server that this process has there, or says that it is taken.
        return {}
    return {"port": server.getsockname()[1], "master_listen_fd": server.detach()}
