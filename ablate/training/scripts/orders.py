"""Doing an order for a script or a function."""

from ablate.launch.messages import Checked, Failed, Order, Reply, Trained
from ablate.launch.orders import Reporter, failure
from ablate.logs import MetricNotFound, PrintedLines
from ablate.runs.files import digest
from ablate.training.execute import run
from ablate.training.scripts.command import describe
from ablate.training.scripts.holds import HELD_BACK, is_held_back
from ablate.training.scripts.job import ScriptJob
from ablate.training.scripts.launch import require_program
from ablate.training.scripts.runner import ScriptRunner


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
