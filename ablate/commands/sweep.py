"""`ablate sweep`."""

import signal
import textwrap
from collections.abc import Iterable
from pathlib import Path

from ablate.commands.report import refresh_report
from ablate.config.options import SWEEP_OPTIONS, Options, read_request
from ablate.console import count, say, warn
from ablate.errors import InputError, RunsFailed
from ablate.scripts.holds import HELD_BACK
from ablate.signals import Stopped, stop_on
from ablate.store.job import Job
from ablate.store.manifest import ADHOC, latest_members, read_manifests, write_manifest
from ablate.store.script_job import ScriptJob
from ablate.study.grid import Cell, Grid, expand
from ablate.sweep import local, slurm
from ablate.sweep.placement import describe_placement, pool_for
from ablate.sweep.preview import print_preview
from ablate.sweep.restarts import describe_restarts, describe_unkept
from ablate.sweep.status import (
    Status,
    describe_caveats,
    listing,
    require_code,
    status_of,
)
from ablate.sweep.twins import Twins
from ablate.tracking.mirror import Mirror
from ablate.workers.pool import Pool


def run_sweep(*overrides: str) -> Path | None:
    """Train what a study is missing. Return the folder of its report, if there is one yet.

    Raises `RunsFailed` after the report is written, if any run failed.
    """
    request = read_request(overrides, [*SWEEP_OPTIONS, "dry_run"])
    options = request.options
    if options.study == ADHOC:
        raise InputError("The study adhoc is made by `ablate train`. Name another to sweep.")
    return sweep_grid(expand(request), options)


main = run_sweep


def sweep_grid(grid: Grid, options: Options) -> Path | None:
    cells = grid.select(options.only)
    require_code(cell.job for cell in cells)
    statuses = [status_of(cell.job) for cell in cells]
    if restarts := describe_restarts(grid.plan.study, zip(cells, statuses, strict=True)):
        say(restarts)
    if unkept := describe_unkept(statuses):
        say(unkept)

    with stop_on(signal.SIGINT, signal.SIGTERM) as stop, pool_for(options, cells, stop) as pool:
        if options.devices:
            say(describe_placement(options, pool))
        if options.dry_run:
            timings = local.preflight(pool, _samples(cells, statuses), "time")
            print_preview(
                grid, list(zip(cells, statuses, strict=True)), timings, options, pool.size
            )
            return None
        if options.launcher:
            slurm.require_slurm(options.results)
            slurm.check_options(options.launcher, (s.job for s in statuses if not s.is_done))
        statuses = local.settle(pool, statuses)
        samples = _samples(cells, statuses)
        local.preflight(pool, samples, "check for elsewhere" if options.launcher else "check")
        freeze(status.job for status in statuses if not status.is_done)
        failures = {} if stop else _train(grid, statuses, options, pool)
    if stop.signal:
        raise Stopped(stop.signal)
    if failures is None:
        return None

    folder = refresh_report(grid, options.results)
    if caveats := describe_caveats(statuses):
        warn(caveats)
    if failures:
        raise RunsFailed(_describe_failures(failures))
    return folder


def _train(
    grid: Grid, statuses: list[Status], options: Options, pool: Pool
) -> dict[str, str] | None:
    """Return the failures, or None if the jobs are left to Slurm."""
    study, results_dir = grid.plan.study, options.results
    # A script's failure holds back its other seeds, so a seed that has failed must not lead.
    in_turn = sorted(statuses, key=lambda s: isinstance(s.job, ScriptJob) and s.state == "failed")
    jobs = [status.job for status in in_turn if not status.is_done]
    write_manifest(results_dir, study, grid.members(), grid.plan.command)
    mirror = Mirror(results_dir, latest_members(read_manifests(results_dir, study)))
    heading = f"{study}: {count(len(statuses), 'cell')}, {len(statuses) - len(jobs):,} done"
    if not jobs:
        say(f"{heading}. Nothing to train.")
        mirror.catch_up()
        return {}

    if options.launcher is None:
        say(f"{heading}. Training {len(jobs):,} on {count(min(pool.size, len(jobs)), 'worker')}.")
        with mirror.following():
            return local.train(
                pool, jobs, fail_fast=options.fail_fast, on_finish=Twins(grid.cells).finished
            )

    pool.close()
    say(f"{heading}. Training {len(jobs):,} on Slurm.")
    slurm_jobs = slurm.submit(
        study, jobs, options.launcher, fail_fast=options.fail_fast, by_gpu=bool(options.devices)
    )
    failures = None
    if options.launcher.wait:
        with mirror.following():
            failures = slurm.follow(jobs, slurm_jobs, pool.stop, fail_fast=options.fail_fast)
    if failures is None or pool.stop:
        say("The jobs go on. `ablate status` shows them, and this command collects their results.")
    return failures


def freeze(jobs: Iterable[Job]) -> None:
    """Copy the scripts' folders, so that edits from here on do not reach this sweep."""
    scripts = {id(job.project): job for job in jobs if isinstance(job, ScriptJob)}
    left_out = set()
    for job in scripts.values():
        left_out.update(job.project.freeze(job.folder.results_dir).left_out)
    if left_out:
        names = textwrap.shorten(", ".join(sorted(left_out)), 200, placeholder=" ...")
        say(f"Runs start without what looks like output: {names}. List any input under `inputs`.")


def _describe_failures(failures: dict[str, str]) -> str:
    failed = [f"{label}: {summary}" for label, summary in failures.items() if summary != HELD_BACK]
    held = len(failures) - len(failed)
    others = f", and {held:,} more did not start" * bool(held)
    heading = f"{count(len(failed), 'run')} failed{others}; the same command retries"
    return f"{heading}:\n{listing(failed)}"


def _samples(cells: Iterable[Cell], statuses: Iterable[Status]) -> dict[str, Job]:
    """One job for each variant of the tasks that have work left: seeds share their settings."""
    pairs = list(zip(cells, statuses, strict=True))
    open_tasks = {cell.task for cell, status in pairs if not status.is_done}
    return {cell.pair: cell.job for cell, _ in pairs if cell.task in open_tasks}
