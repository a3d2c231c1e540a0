"""A process that imports the user's modules once, and forks for each order."""

import gc
import logging
import os
from dataclasses import replace
from multiprocessing.connection import Connection
from pathlib import Path
from typing import NamedTuple

import psutil
import torch

from ablate.launch.messages import Audited, Began, Checked, Order, Reply, Spent, Trained
from ablate.launch.orders import Reporter, failure, obey, report_compiling
from ablate.launch.processes import Child, adopt_orphans, end_children
from ablate.runs.spec import RunSpec
from ablate.training import audit, loading
from ablate.training.execute import record_audit, run
from ablate.training.loop import TrainingLoop
from ablate.training.preflight import preflight

log = logging.getLogger(__name__)


class _Holdings(NamedTuple):
    """What forks would share, or lack. A GPU's context counts among the open files."""

    open_files: int
    threads: int
    processes: int


def serve_template(worker: Connection) -> None:
    adopt_orphans()
    report_compiling(worker)
    order, with_probes = worker.recv()
    code = order.job.code  # It goes on describing the modules as they were imported here.
    try:
        with code.imports.watching():
            if not _load(order.job, worker, with_probes=with_probes):
                obey(order, worker, _reply_to)
                return
            while True:
                _fork_for(order._replace(job=replace(order.job, code=code)), worker)
                order, _ = worker.recv()
    except (EOFError, ConnectionError):
        raise
    except (Exception, SystemExit) as error:
        worker.send(Spent())
        worker.send(failure(error, order.job))
    finally:
        end_children()


def _load(job: RunSpec, worker: Connection, *, with_probes: bool) -> bool:
    """Import the job's code. Return whether runs can be forked from what that leaves."""
    worker.send(Began(os.getpid(), "importing"))
    torch.set_num_threads(1)  # A pool of OpenMP's threads would not survive a fork.
    before = _holdings()
    loading.require_planned_code(job)
    loading.import_code(job, with_probes=with_probes)
    worker.send(Began(os.getpid(), "compiling"))
    loading.preload(job.loop)
    gc.collect()  # closes the files that were merely dropped
    held = [
        kind
        for kind, *counts in zip(before._fields, before, _holdings(), strict=True)
        if counts[1] > counts[0]
    ]
    if held:
        with Reporter(worker):
            log.warning(
                "Importing the study's modules leaves %s behind, which runs cannot share. Each "
                "run imports them again.",
                " and ".join(held).replace("_", " "),
            )
        worker.send(Spent())
    gc.freeze()  # A collection would touch every page, and each run would have to copy them all.
    return not held


def _holdings() -> _Holdings:
    process = psutil.Process()
    # An allocator's thread, which pyarrow starts, is made anew after a fork.
    names = (path.read_text() for path in Path("/proc/self/task").glob("*/comm"))
    threads = process.num_threads() - sum(name.startswith("jemalloc") for name in names)
    return _Holdings(process.num_fds(), threads, len(process.children()))


def _fork_for(order: Order, worker: Connection) -> None:
    child = Child(lambda template: obey(order, template, _reply_to), [worker])
    for message in child.messages(worker):
        if isinstance(message, Reply):  # First, let go of all that it held, such as its lock.
            child.end()
            end_children()
        worker.send(message)


def _reply_to(order: Order, reporter: Reporter) -> Reply:
    job = order.job
    loading.require_planned_code(job)
    if order.action == "train":
        return Trained(run(job, TrainingLoop(job), reporter))
    if order.action in ("audit", "replay"):
        fault = audit.audit(job) if order.action == "audit" else audit.replay(job)
        if fault != audit.SUSPECT:
            record_audit(job, fault)
        return Audited(fault == audit.SUSPECT)
    return Checked(*preflight(job, here=order.action == "check", timed=order.action == "time"))
