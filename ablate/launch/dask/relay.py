"""All that runs inside a Dask worker: starting our agent, and passing its bytes on.

It is sent as code, so neither the scheduler nor the worker imports ablate. No function raises,
since Dask would write the arguments, which may hold secrets, to its log.
"""

import asyncio
import socket
import subprocess
import sys
import time
from contextlib import suppress
from typing import Any

from distributed import get_worker

_WAIT_SECONDS = 5.0  # for news, before a call returns with none
_GLANCE_SECONDS = 0.05
_PARTING_SECONDS = 20.0
_MOST_BYTES = 2**23  # in one answer


def attend() -> None:
    """Keep an agent for as long as this task is wanted. Dask drops it when the sweep is gone."""
    worker, (ours, theirs) = get_worker(), socket.socketpair()
    key = worker.get_current_task()
    command = [sys.executable, "-P", "-m", "ablate.launch.dask.agent"]
    with theirs:
        agent = subprocess.Popen(
            command,
            stdin=theirs.fileno(),
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            process_group=0,
        )
    ours.setblocking(False)
    agents = vars(worker).setdefault("ablate_agents", {})
    agents[key] = ours, agent
    while (task := worker.state.tasks.get(key)) and task.state == "executing":
        if worker.status.name in ("closing", "closed"):
            break
        time.sleep(4 * _GLANCE_SECONDS)
    del agents[key]
    with suppress(OSError):
        ours.shutdown(socket.SHUT_RDWR)
    with agent, ours:
        with suppress(subprocess.TimeoutExpired):
            agent.wait(_PARTING_SECONDS)
        agent.kill()


async def put(key: str, data: bytes, dask_worker: Any) -> None:
    """Give bytes to the agent. If it has ended, `get` says so."""
    with suppress(OSError, KeyError):
        connection, _ = dask_worker.ablate_agents[key]
        await asyncio.get_running_loop().sock_sendall(connection, data)


async def get(key: str, dask_worker: Any) -> bytes | str:
    """Return the bytes that the agent has sent, which may be none, or else its last words."""
    for _ in range(round(_WAIT_SECONDS / _GLANCE_SECONDS)):
        if key in getattr(dask_worker, "ablate_agents", ()):
            break
        await asyncio.sleep(_GLANCE_SECONDS)
    else:
        return b""
    connection, agent = dask_worker.ablate_agents[key]
    loop, has_news, data = asyncio.get_running_loop(), asyncio.Event(), bytearray()
    loop.add_reader(number := connection.fileno(), has_news.set)
    with suppress(TimeoutError):
        await asyncio.wait_for(has_news.wait(), _WAIT_SECONDS)
    loop.remove_reader(number)
    try:
        while len(data) < _MOST_BYTES and (more := connection.recv(_MOST_BYTES)):
            data += more
            await asyncio.sleep(0.001 * (len(more) > 2**16))  # More of a large file is coming.
    except BlockingIOError:
        return bytes(data)
    except OSError:
        pass
    with suppress(OSError, ValueError):
        return bytes(data) or (await asyncio.to_thread(agent.stderr.read)).decode(errors="replace")
    return ""
