"""Doing an order for a script or a function."""

from ablate.config.command import describe
from ablate.logs import MetricNotFound, PrintedLines
from ablate.recording.run import run
from ablate.scripts.holds import HELD_BACK, is_held_back
from ablate.scripts.launch import require_program
from ablate.scripts.runner import ScriptRunner
from ablate.store.files import digest
from ablate.store.script_job import ScriptJob
from ablate.workers.messages import Checked, Failed, Order, Reply, Trained
from ablate.workers.orders import Reporter, failure


def reply_to(order: Order, reporter: Reporter) -> Reply:
    job = order.job
    assert isinstance(job, ScriptJob)
    if order.action != "train":
        require_program(job, is_here=order.action != "check for elsewhere")
        PrintedLines(job.config.read.pattern)  # refuses a bad pattern
        effective = job.config.curve_settings() | {"args": describe(job.config)}
        return Checked(digest(effective), None)
    if is_held_back(job):
        return Failed(HELD_BACK, is_recorded=True)
    try:
        return Trained(run(job, ScriptRunner(job), reporter))
    except MetricNotFound as error:
        return failure(error, job)._replace(is_recorded=True, stops_sweep=True)
