"""A long-lived process that takes orders from a launcher, and has each done in a new process.

    worker       has imported the runner's libraries, such as torch, and nothing of the user's
      template   has imported one set of the user's modules, and built nothing
        run      one order: training, probing or a check

So a run starts from the same state whatever went before it, and pays for no import. A script or
a function has a Python of its own, so its run needs no template, and its worker no torch.
"""

import gc
import os
import signal
from collections.abc import Hashable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from multiprocessing.connection import Connection
from pathlib import Path

import psutil

from ablate.errors import InputError
from ablate.launch.failures import failure
from ablate.launch.launcher import Note, Reply
from ablate.launch.orders import Began, Order, Spent, obey, report_compiling, take_turns
from ablate.launch.processes import Child, adopt_orphans, end_children
from ablate.training.runner import Loader, Runner
from ablate.training.runners import runner_for

_MOST_TEMPLATES = 8


def serve(launcher: Connection) -> None:
    """Execute the launcher's orders until it disconnects. An order of None resets the imports."""
    adopt_orphans()
    report_compiling(launcher)
    # A `multiprocessing.Pool` of the user's ends its processes with SIGTERM.
    os.register_at_fork(after_in_child=lambda: signal.signal(signal.SIGTERM, signal.SIG_DFL))
    worker = _Worker(launcher)
    try:
        while True:
            if (order := launcher.recv()) is None:
                worker.forget()
            else:
                launcher.send(take_turns(partial(worker.take_turn, order)))
    except (EOFError, ConnectionError):
        end_children()
        os._exit(0)


class _Worker:
    def __init__(self, launcher: Connection) -> None:
        self._launcher = launcher
        self._warm: set[type[Runner]] = set()
        self._templates: dict[Hashable, Child] = {}  # the most recently used last
        self._stamps: dict[str, str] = {}  # of the data files, which a module may read at import

    def take_turn(self, order: Order) -> Reply:
        runner = runner_for(spec := order.spec())
        if type(runner) not in self._warm:
            runner.warm_up()
            self._warm.add(type(runner))
        # Training must not feel what a probe's module does as it is imported.
        with_probes = order.action != "train"
        with suppress(InputError, OSError):  # The run itself will meet it, and say so.
            with_probes |= bool(spec.probes) and runner.is_trained(spec.folder.read())
        if loader := runner.loader(with_probes=with_probes):
            return self._ask_template(loader, order, with_probes=with_probes)
        child = Child(partial(obey, spec, order.action), self._connections())
        reply, _ = self._relay(child)
        self._end(child)
        return reply

    def forget(self) -> None:
        """End the processes that hold imported user code, so the next run imports it afresh."""
        while self._templates:
            self._end(self._templates.popitem()[1])

    def _ask_template(self, loader: Loader, order: Order, *, with_probes: bool) -> Reply:
        with suppress(InputError, OSError):
            stamps = loader.data_stamps()
            if any(self._stamps.get(key, stamp) != stamp for key, stamp in stamps.items()):
                self.forget()
            self._stamps |= stamps
        template = self._template(key := loader.key)
        with suppress(ConnectionError):  # Its messages report its death.
            template.connection.send((order, with_probes))
        reply, is_spent = self._relay(template)
        if is_spent or not template.process.is_alive():
            self._end(self._templates.pop(key))
        return reply

    def _template(self, key: Hashable) -> Child:
        if key in self._templates and not self._templates[key].process.is_alive():
            self._end(self._templates.pop(key))
        if key not in self._templates:
            if len(self._templates) == _MOST_TEMPLATES:
                self._end(self._templates.pop(next(iter(self._templates))))
            self._templates[key] = Child(_serve_template, self._connections())
        self._templates[key] = self._templates.pop(key)
        return self._templates[key]

    def _relay(self, child: Child) -> tuple[Reply, bool]:
        """Pass a child's messages on. Return its reply, and whether it will take no more orders."""
        is_spent = False
        for message in child.messages(self._launcher):
            if isinstance(message, Spent):
                is_spent = True
            elif not isinstance(message, Reply):
                self._launcher.send(message)
        assert isinstance(message, Reply)
        return message, is_spent

    def _connections(self) -> list[Connection]:
        return [self._launcher, *(each.connection for each in self._templates.values())]

    def _end(self, child: Child) -> None:
        child.end()
        end_children(sparing=(each.process.pid for each in self._templates.values()))


def _serve_template(worker: Connection) -> None:
    """Import the code of the first order's run, then fork for that order and each later one."""
    adopt_orphans()
    report_compiling(worker)
    order, with_probes = worker.recv()
    spec = order.spec()
    try:
        loader = runner_for(spec).loader(with_probes=with_probes)
        assert loader
        with loader.watching():
            if not _load(loader, worker):
                obey(spec, order.action, worker)
                return
            while True:
                child = Child(partial(obey, spec, order.action), [worker])
                for message in child.messages(worker):
                    if isinstance(message, Reply):  # First, let go of its lock and all else.
                        child.end()
                        end_children()
                    worker.send(message)
                order, _ = worker.recv()
                # The first spec's cache goes on describing the modules as they were imported.
                spec = replace(order.spec(), cache=spec.cache)
    except (EOFError, ConnectionError):
        raise
    except (Exception, SystemExit) as error:
        worker.send(Spent())
        worker.send(failure(error, spec))
    finally:
        end_children()


def _load(loader: Loader, worker: Connection) -> bool:
    """Import the run's code, and return whether this process is still safe to fork."""
    worker.send(Began(os.getpid(), "importing"))
    before = _resources()
    loader.import_code()
    worker.send(Began(os.getpid(), "compiling"))
    loader.preload()
    gc.collect()  # closes the files that were merely dropped
    if held := [kind for kind, number in _resources().items() if number > before[kind]]:
        left = f"Importing the study's modules leaves {' and '.join(held)} behind"
        worker.send(Note(f"{left}, which runs cannot share. Each run imports them again."))
        worker.send(Spent())
    gc.freeze()  # A collection would touch every page, and each run would have to copy them all.
    return not held


def _resources() -> dict[str, int]:
    """Count this process's open files, threads and children, which make forking unsafe."""
    process = psutil.Process()
    # An allocator's thread, which pyarrow starts, is made anew after a fork.
    names = (path.read_text() for path in Path("/proc/self/task").glob("*/comm"))
    threads = process.num_threads() - sum(name.startswith("jemalloc") for name in names)
    children = len(process.children())
    return {"open files": process.num_fds(), "threads": threads, "processes": children}
