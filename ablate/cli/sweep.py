"""`ablate sweep`."""

import signal
import textwrap
from collections.abc import Iterable
from pathlib import Path

from ablate.cli.preview import Statuses, print_preview, print_variants
from ablate.cli.report import refresh_report
from ablate.cli.stages import describe_rest, print_choices, print_rulings
from ablate.config.options import SWEEP_OPTIONS, Options, read_request
from ablate.console import count, say, warn
from ablate.errors import InputError, RunsFailed
from ablate.launch import local, slurm
from ablate.launch.placement import describe_placement, pool_for
from ablate.launch.pool import Pool
from ablate.runs.manifest import ADHOC, latest_members, read_manifests, write_manifest
from ablate.runs.mlflow.mirror import Mirror
from ablate.runs.signals import Stopped, stop_on
from ablate.runs.spec import RunSpec
from ablate.study.notices import Twins, describe_restarts, describe_unkept
from ablate.study.stages import Course, Look, Stage, Tuned
from ablate.study.status import Status, describe_caveats, listing, require_code, status_of
from ablate.training.runners import parse_settings
from ablate.training.scripts.holds import HELD_BACK
from ablate.training.scripts.job import ScriptJob

_LEFT_TO_SLURM = (
    "The jobs go on. `ablate status` shows them, and this command collects their results."
)
_NOTHING_WANTED = "The `only` options leave no cell that the study needs yet. Widen them."


def run_sweep(*overrides: str) -> Path | None:
    """Train what a study is missing. Return the folder of its report, if there is one yet.

    Raises `RunsFailed` after the report is written, if any run failed.
    """
    request = read_request(overrides, [*SWEEP_OPTIONS, "dry_run"])
    options = request.options
    if options.study == ADHOC:
        raise InputError("The study adhoc is made by `ablate train`. Name another to sweep.")
    return sweep_course(Course(request), options)


main = run_sweep


def sweep_course(course: Course, options: Options) -> Path | None:
    cells = [*course.trial_cells, *course.cells]
    require_code(cell.job for cell in cells)
    with stop_on(signal.SIGINT, signal.SIGTERM) as stop, pool_for(options, cells, stop) as pool:
        if options.devices:
            say(describe_placement(options, pool))
        if options.dry_run:
            _preview(course, options, pool)
            return None
        sweep = _Sweep(course, options, pool)
        has_ended = sweep.run()
    if stop.signal:
        raise Stopped(stop.signal)
    if not has_ended:
        return None

    folder = refresh_report(
        course.replay() if sweep.was_cut_short else course.grid, options.results
    )
    if sweep.mirror:
        sweep.mirror.catch_up()
    if caveats := describe_caveats(sweep.statuses):
        warn(caveats)
    if sweep.failures:
        raise RunsFailed(_describe_failures(sweep.failures))
    return folder


def _preview(course: Course, options: Options, pool: Pool) -> None:
    """Show the first stage that has work left. What the later ones hold depends on it."""
    is_tuning, statuses = False, []
    for stage in (each for each in course.stages() if isinstance(each, Stage)):
        is_tuning = stage.is_tuning
        cells = stage.cells if is_tuning else course.cells
        statuses = [(cell, status_of(cell.job)) for cell in cells]
        if not all(status.is_done for _, status in statuses):
            break
    if not statuses:
        raise InputError(_NOTHING_WANTED)
    _announce(stage.study, statuses)
    timings = local.preflight(pool, _samples(statuses), "time")
    if pool.stop.signal:  # An estimate would blame the cells that were not reached.
        raise Stopped(pool.stop.signal)
    if is_tuning:
        say(f"{stage.title}:")
    else:
        print_variants(course.grid, statuses)
    print_preview(statuses, timings, options, pool.size)
    has_work = not all(status.is_done for _, status in statuses)
    if has_work and (rest := describe_rest(course, is_tuning=is_tuning)):
        say(rest)


class _Sweep:
    """Trains a study's stages in turn."""

    def __init__(self, course: Course, options: Options, pool: Pool) -> None:
        self._course, self._options, self._pool = course, options, pool
        self._is_checked = False
        self.statuses: list[Status] = []
        self.failures: dict[str, str] = {}
        self.mirror: Mirror | None = None
        self.was_cut_short = False

    def run(self) -> bool:
        """Return False if jobs are left to Slurm, or the sweep was stopped."""
        for step in self._course.stages():
            if isinstance(step, Tuned):
                print_choices(step.tuning)
            elif isinstance(step, Look):
                print_rulings(self._course.grid.plan, step)
            elif step.cells:
                if not self._train(step) or self._pool.stop:
                    return False
                if self.failures and self._options.fail_fast:
                    self.was_cut_short = True
                    break
        if not self.statuses:
            raise InputError(_NOTHING_WANTED)
        return True

    def _train(self, stage: Stage) -> bool:
        options, pool = self._options, self._pool
        statuses = self._prepare(stage)
        if pool.stop:
            return False
        self.statuses += statuses
        # A script's failure holds back its other seeds, so a seed that has failed must not lead.
        in_turn = sorted(
            statuses, key=lambda s: isinstance(s.job, ScriptJob) and s.state == "failed"
        )
        jobs = [status.job for status in in_turn if not status.is_done]
        write_manifest(options.results, stage.study, stage.members, self._course.grid.plan.command)
        studies = latest_members(read_manifests(options.results, stage.study))
        self.mirror = self.mirror or Mirror(options.results, {}, parse_settings)
        self.mirror.add(studies)
        done = len(statuses) - len(jobs)
        heading = f"{stage.title}: {count(len(statuses), 'cell')}, {done:,} done"
        if not jobs:
            say(f"{heading}. Nothing to train.")
            return True

        work = _describe_work(statuses)
        if options.launcher is None:
            workers = count(min(pool.size, len(jobs)), "worker")
            say(f"{heading}. {work} on {workers}.")
            # Two trials may well agree, as when neither of two clipping norms is ever reached.
            twins = Twins([] if stage.is_tuning else stage.cells)
            with self.mirror.following():
                self.failures |= local.train(
                    pool, jobs, fail_fast=options.fail_fast, on_finish=twins.finished
                )
            return True

        pool.close()
        say(f"{heading}. {work} on Slurm.")
        fail_fast, by_gpu = options.fail_fast, bool(options.devices)
        queue = slurm.submit(
            stage.study, jobs, options.launcher, fail_fast=fail_fast, by_gpu=by_gpu
        )
        if options.launcher.wait:
            with self.mirror.following():
                self.failures |= slurm.follow(jobs, queue, pool.stop, fail_fast=fail_fast)
        if not options.launcher.wait or pool.stop:
            say(_LEFT_TO_SLURM)
            if self._course.grid.plan.looks or stage.is_tuning:
                say("It also submits the next stage, so repeat it until nothing is left to train.")
        return options.launcher.wait

    def _prepare(self, stage: Stage) -> list[Status]:
        """Refuse what cannot be trained, and return where the stage's cells stand."""
        options, pool = self._options, self._pool
        statuses = [status_of(cell.job) for cell in stage.cells]
        _announce(stage.study, list(zip(stage.cells, statuses, strict=True)))
        if options.launcher:
            slurm.require_slurm(options.results)
            slurm.check_options(options.launcher, (s.job for s in statuses if not s.is_done))
        statuses = local.settle(pool, statuses)
        # Later stages only add seeds, or take settings that were among the trials.
        if not self._is_checked and (
            samples := _samples(list(zip(stage.cells, statuses, strict=True)))
        ):
            local.preflight(pool, samples, "check for elsewhere" if options.launcher else "check")
            self._is_checked = True
        freeze(status.job for status in statuses if not status.is_done)
        return statuses


def _announce(study: str, statuses: Statuses) -> None:
    unkept = describe_unkept([status for _, status in statuses])
    for remark in filter(None, [describe_restarts(study, statuses), unkept]):
        say(remark)


def freeze(jobs: Iterable[RunSpec]) -> None:
    """Copy the scripts' folders, so that edits from here on do not reach this sweep."""
    scripts = {
        id(job.project): job for job in jobs if isinstance(job, ScriptJob) and not job.project.copy
    }
    left_out = set()
    for job in scripts.values():
        left_out.update(job.project.freeze(job.folder.results_dir).left_out)
    if left_out:
        names = textwrap.shorten(", ".join(sorted(left_out)), 200, placeholder=" ...")
        say(f"Runs start without what looks like output: {names}. List any input under `inputs`.")


def _describe_work(statuses: list[Status]) -> str:
    trained = sum(status.needs_training for status in statuses)
    measured = sum(not status.is_done for status in statuses) - trained
    parts = [f"training {trained:,}" * bool(trained), f"measuring {measured:,}" * bool(measured)]
    return " and ".join(filter(None, parts)).capitalize()


def _describe_failures(failures: dict[str, str]) -> str:
    failed = [f"{label}: {summary}" for label, summary in failures.items() if summary != HELD_BACK]
    held = len(failures) - len(failed)
    others = f", and {held:,} more did not start" * bool(held)
    heading = f"{count(len(failed), 'run')} failed{others}; the same command retries"
    return f"{heading}:\n{listing(failed)}"


def _samples(statuses: Statuses) -> dict[str, RunSpec]:
    """One job for each variant of the tasks that have work left: seeds share their settings."""
    open_tasks = {cell.task for cell, status in statuses if not status.is_done}
    return {cell.pair: cell.job for cell, _ in statuses if cell.task in open_tasks}
