"""A long-lived process that takes orders from a pool, and has each done in a new process.

    worker       has imported torch, and nothing of the user's
      template   has imported one set of the user's modules, and built nothing
        run      one order: training, probing or a check

So a run starts from the same state whatever went before it, and pays for no import. A script or
a function has a Python of its own, so its run needs no template, and its worker no torch.
"""

import os
import signal
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from multiprocessing.connection import Connection
from typing import NamedTuple

from ablate.config.components import BUILTINS
from ablate.errors import InputError
from ablate.launch.messages import Failed, Order, Reply, Spent, Trained
from ablate.launch.orders import obey, report_compiling
from ablate.launch.processes import Child, adopt_orphans, end_children
from ablate.runs.data import data_files
from ablate.training.scripts.job import ScriptJob

_MOST_TEMPLATES = 8
_MOST_TURNS = 5  # a run takes three at most: set aside, train, probe


class _Key(NamedTuple):
    """All that a template's state depends on."""

    folder: str
    modules: tuple[str, ...]
    preloaded: tuple[object, ...]


class _Worker:
    def __init__(self, pool: Connection) -> None:
        self.pool = pool
        self._templates: dict[_Key, Child] = {}  # the most recently used last
        self._stamps: dict[str, str] = {}  # of the data files, which a module may read at import

    def obey(self, order: Order) -> Reply:
        take_turn = self._script_turn if isinstance(order.job, ScriptJob) else self._loop_turn
        for _ in range(_MOST_TURNS):
            reply = take_turn(order)
            if not (isinstance(reply, Trained) and reply.ending == "again"):
                return reply
        return Failed("its files are damaged as fast as they are written. Check the disk")

    def forget(self) -> None:
        """Import everything again for the next order."""
        for key in list(self._templates):
            self._discard(key)

    def _script_turn(self, order: Order) -> Reply:
        from ablate.training.scripts.orders import (
            reply_to,  # brings pandas, which our loop does without
        )

        child = Child(lambda worker: obey(order, worker, reply_to), self._connections())
        for message in child.messages(self.pool):
            if not isinstance(message, Reply):
                self.pool.send(message)
        child.end()
        self._end_strays()
        assert isinstance(message, Reply)
        return message

    def _loop_turn(self, order: Order) -> Reply:
        job = order.job
        # Training must not feel what a probe's module does as it is imported.
        with_probes = order.action not in ("train", "audit", "replay")
        with suppress(InputError, OSError):  # The run itself will meet it, and say so.
            stamps = {data.key: data.stamp() for data in data_files(job.config)}
            if any(self._stamps.get(key, stamp) != stamp for key, stamp in stamps.items()):
                self.forget()
            self._stamps |= stamps
            with_probes |= order.action == "train" and job.is_trained(job.folder.read())
        key = _key(order, with_probes=with_probes)
        template = self._template(key)
        with suppress(ConnectionError):  # Its messages report its death.
            template.connection.send((order, with_probes))

        is_spent = False
        for message in template.messages(self.pool):
            if isinstance(message, Spent):
                is_spent = True
            elif not isinstance(message, Reply):
                self.pool.send(message)
        if is_spent or not template.process.is_alive():
            self._discard(key)
        assert isinstance(message, Reply)
        return message

    def _template(self, key: _Key) -> Child:
        if key in self._templates and not self._templates[key].process.is_alive():
            self._discard(key)
        if key not in self._templates:
            if len(self._templates) == _MOST_TEMPLATES:
                self._discard(next(iter(self._templates)))
            self._templates[key] = Child(_with_torch(), self._connections())
        self._templates[key] = self._templates.pop(key)
        return self._templates[key]

    def _discard(self, key: _Key) -> None:
        self._templates.pop(key).end()
        self._end_strays()

    def _connections(self) -> list[Connection]:
        return [self.pool, *(each.connection for each in self._templates.values())]

    def _end_strays(self) -> None:
        end_children(sparing=(each.process.pid for each in self._templates.values()))


@cache
def _with_torch() -> Callable[[Connection], None]:
    """Import all that our loop needs, and return what serves a template."""
    from ablate.launch.template import serve_template
    from ablate.training import fused

    fused.preload()
    return serve_template


def _key(order: Order, *, with_probes: bool) -> _Key:
    from ablate.training.loading import preloaded_for, targets_of

    job, config = order.job, order.job.loop
    targets = targets_of(job, with_probes=with_probes)
    own = (each for each in targets if each not in BUILTINS and not each.startswith("ablate."))
    modules = tuple(dict.fromkeys(each.rpartition(".")[0] for each in own))
    of_task = [each.rpartition(".")[0] in modules for each in config.targets("task")]
    return _Key(str(job.code.folder), modules, (*of_task, *preloaded_for(config)))


def serve(pool: Connection) -> None:
    adopt_orphans()
    report_compiling(pool)
    # A `multiprocessing.Pool` of the user's ends its processes with SIGTERM.
    os.register_at_fork(after_in_child=lambda: signal.signal(signal.SIGTERM, signal.SIG_DFL))
    worker = _Worker(pool)
    try:
        while True:
            if (order := pool.recv()) is None:
                worker.forget()
            else:
                pool.send(worker.obey(order))
    except (EOFError, ConnectionError):  # The pool is gone.
        end_children()
        os._exit(0)
