"""The process of a scheduler or a worker that a sweep starts for itself.

It reads its orders as a line of JSON, answers with another, and ends when its input does. It
listens on 127.0.0.1 alone, and only to those who have the sweep's key.
"""

import asyncio
import json
import logging
import os
import shutil
import sys
import threading
from contextlib import ExitStack
from tempfile import TemporaryDirectory
from typing import Any

import dask
from distributed import Scheduler, Security, Worker

LOOPBACK = "127.0.0.1"
ANSWER = "ablate answers: "  # A shell's start-up files may print lines of their own.
_SETTINGS = {
    "distributed.scheduler.http.routes": [],
    "distributed.worker.http.routes": [],
    "distributed.scheduler.reuse-broadcast-comm": True,
    "distributed.scheduler.contact-address": None,
    "distributed.scheduler.idle-timeout": None,
    "distributed.scheduler.worker-ttl": None,  # ssh notices a host that is gone.
    "distributed.worker.profile.enabled": False,
    "distributed.diagnostics.nvml": False,
    "distributed.admin.tick.interval": "1s",
    "distributed.admin.system-monitor.interval": "10s",
}


def security_of(certificate: str, key: str) -> Security:
    """Return settings for TLS in which every side shows, and demands, this one certificate."""
    if hasattr(os, "memfd_create"):  # Given the key as text, Dask would write it to a file.
        os.write(descriptor := os.memfd_create("key"), key.encode())
        key = f"/proc/self/fd/{descriptor}"
    roles = ("client", "scheduler", "worker")
    keys = {f"tls_{role}_key": key for role in roles}
    certificates = {f"tls_{role}_cert": certificate for role in roles}
    return Security(require_encryption=True, tls_ca_file=certificate, **keys, **certificates)


async def _serve(orders: dict[str, str], scratch: str) -> None:
    loop, is_over = asyncio.get_running_loop(), asyncio.Event()

    def wait_for_the_end() -> None:
        sys.stdin.read()
        loop.call_soon_threadsafe(is_over.set)

    threading.Thread(target=wait_for_the_end, daemon=True).start()
    shared: dict[str, Any] = {
        "security": security_of(orders["certificate"], orders["key"]),
        "protocol": "tls",
        "host": LOOPBACK,  # Without one, Dask aims a socket at a public address to find its own.
        "port": 0,
        "dashboard": False,
        "dashboard_address": f"{LOOPBACK}:0",
        "local_directory": scratch,
    }
    server: Any
    if "scheduler" in orders:
        shared |= {"contact_address": orders["address"], "name": orders["name"]}
        server = Worker(orders["scheduler"], nthreads=2, memory_limit=0, **shared)
    else:
        server = Scheduler(**shared)
    starting = asyncio.ensure_future(server.start())
    await asyncio.wait(
        [starting, asyncio.ensure_future(is_over.wait())], return_when="FIRST_COMPLETED"
    )
    if is_over.is_set():
        return
    starting.result()
    server.http_server.stop()  # It opens this port even without a dashboard, and asks no key there.
    print(ANSWER + json.dumps({"port": int(server.listen_address.rpartition(":")[2])}), flush=True)
    ends = [asyncio.ensure_future(each) for each in (is_over.wait(), server.finished())]
    await asyncio.wait(ends, return_when="FIRST_COMPLETED")


def main() -> None:
    dask.config.set(_SETTINGS)
    logging.getLogger("distributed").setLevel(logging.CRITICAL)
    print(ANSWER + "{}", flush=True)
    if not (line := sys.stdin.readline()):
        return
    orders = json.loads(line)
    with ExitStack() as stack:
        stack.callback(shutil.rmtree, orders.get("sockets", ""), ignore_errors=True)
        scratch = stack.enter_context(TemporaryDirectory(prefix="ablate-dask-"))
        asyncio.new_event_loop().run_until_complete(_serve(orders, scratch))
    os._exit(0)  # An agent ends when its connection to this process does.


if __name__ == "__main__":
    main()
