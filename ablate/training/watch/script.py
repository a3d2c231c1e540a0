"""Starting the watch in each Python process of a script's run, and noting how the process ends."""

from __future__ import annotations

import atexit
import json
import os
import sys
import time
from functools import partial

from . import arguments, device, libraries, ranks, seeds, stores
from .journal import Journal
from .mirror import Mirror
from .places import is_library
from .uses import Watch

TYPE_CHECKING = False  # `typing` would add to the start of every process.
if TYPE_CHECKING:
    from typing import Any

SETTINGS = "ABLATE_RUN"  # a variable with the JSON that `start` reads
_PARENT = "ABLATE_PARENT"


def start(site: str) -> None:
    """Watch this process, if it belongs to a run. `site` is the folder that leads PYTHONPATH."""
    if SETTINGS not in os.environ:
        return
    settings = json.loads(os.environ[SETTINGS])
    journal = Journal(settings["journal"])
    mirror = Mirror(*(settings[key] for key in ("tree", "origin", "root", "results")))
    mirror.redirect_imports(settings["checkouts"])
    watch = Watch(mirror, journal, settings["named"])
    watch.guard.since, watch.guard.outputs = settings["since"], settings["outputs"]
    note = journal.note
    note("version", "python", sys.version.split()[0])
    _watch_ending(watch)
    _watch_rank(watch)
    _stay_on_path(watch, site)
    arguments.start(libraries.when_imported)
    seeds.watch(note, settings["reseed"])
    libraries.when_imported("torch", partial(libraries.count_parameters, note))
    libraries.when_imported("torch", partial(device.watch_steps, note))
    if uri := settings["mlflow"]:
        libraries.when_imported("mlflow", partial(libraries.redirect_mlflow, uri))
        share = partial(libraries.share_tables, uri, settings["copies"])
        libraries.when_imported("mlflow.store.db.utils", share)
    watch.__enter__()


def _watch_ending(watch: Watch) -> None:
    """Note how this process ends, since the program that started it may pass over a crash."""
    process, fault = os.getpid(), [""]
    parent = int(os.environ.get(_PARENT, 0))  # the nearest watched Python above it
    os.environ[_PARENT] = str(process)
    command = getattr(sys, "orig_argv", sys.argv)[1:]

    def crashing(_: object, kind: type, error: BaseException, trace: Any) -> None:
        while trace and not _is_users_file(trace.tb_frame.f_code.co_filename):
            trace = trace.tb_next
        if trace and kind is not KeyboardInterrupt:
            fault[0] = f"{kind.__name__}: {error}".splitlines()[0].rstrip(": ")

    def exiting(code: object = None) -> None:
        if _is_users_file(getattr(sys.modules["__main__"], "__file__", "<")):
            fault[0] = f"exit({code!r})" if code else ""

    def ending() -> None:
        if os.getpid() == process:
            journal = watch.journal
            journal.note("compiled", libraries.has_compiled())
            work = journal.has("parameters"), time.process_time()
            journal.note("ended", process, parent, command, fault[0][:300], *work)

    watch.journal.note("began", process)
    watch.handlers["sys.excepthook"] = crashing
    libraries.before(sys, "exit", exiting)
    atexit.register(ending)


def _watch_rank(watch: Watch) -> None:
    if ranks.MEETING not in os.environ:
        return
    meeting = json.loads(os.environ[ranks.MEETING])
    rank, noting = ranks.Rank(meeting), watch.handlers["sys.excepthook"]

    def crashing(hook: object, kind: type, error: BaseException, trace: Any) -> None:
        noting(hook, kind, error, trace)
        rank.fail(error)

    watch.handlers["sys.excepthook"] = crashing
    watch.handlers["os.kill"] = watch.handlers["os.killpg"] = rank.sending
    libraries.when_imported("torch.distributed.distributed_c10d", rank.watch_groups)
    libraries.when_imported("torch.distributed", partial(stores.keep_private, meeting))


def _is_users_file(file: str) -> bool:
    return not file.startswith("<") and not is_library(file)


def _stay_on_path(watch: Watch, site: str) -> None:
    """Put `site` back when this process starts another with a PYTHONPATH of its own."""
    starting = watch.handlers["subprocess.Popen"]

    def restoring(program: object, words: object, folder: object, given: Any) -> None:
        starting(program, words)
        environment = os.environ if given is None else given
        path = environment.get("PYTHONPATH", "")
        if SETTINGS in environment and site not in path:
            environment["PYTHONPATH"] = os.pathsep.join(filter(None, [site, str(path)]))

    watch.handlers["subprocess.Popen"] = restoring
