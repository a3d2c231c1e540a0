"""`ablate sweep`: train a study's missing runs and write its report."""

import signal
from collections.abc import Collection
from contextlib import nullcontext
from functools import partial
from pathlib import Path

from ablate.cli.output import json_answer
from ablate.cli.preview import print_preview
from ablate.cli.report import refresh_report
from ablate.cli.status import OPTIONS, report_status
from ablate.config.adaptive import Tuning, describe_trial
from ablate.config.options import Options
from ablate.config.secrets import HIDDEN
from ablate.console import count, listing, say, warn
from ablate.errors import InputError, RunsFailed
from ablate.launch.launcher import HELD_BACK, Failed
from ablate.launch.launchers import open_launcher
from ablate.runs.manifest import ADHOC
from ablate.runs.owned import require_room
from ablate.runs.signals import Stopped, StopRequest, stop_on
from ablate.study.again import chosen_runs, set_aside
from ablate.study.notices import describe_caveats
from ablate.study.request import Request, read_request
from ablate.study.rounds import Look, Rounds, Tuned
from ablate.study.sweep import Sweep, require_code
from ablate.study.swept import Recalled, recalled


def run_sweep(*overrides: str) -> Path | None:
    """Train what a study is missing and write its report, as `ablate sweep` does.

    Args:
        *overrides: The command's arguments, such as `study=tour` and `only.seeds=[0,1]`.

    Returns:
        The folder of the report, or None if there is none yet.

    Raises:
        RunsFailed: If any run failed. The report is written first.

    Example:
        >>> import ablate
        >>> one_variant = "study=quick", "only.variants=[DNC]", "backend=reference"
        >>> ablate.run_sweep(*one_variant, "dry_run=true")
        Variant ...
        About ... on ...
    """
    with json_answer(overrides) as answer:
        request = read_request(overrides, [*OPTIONS, "dry_run", "again"])
        is_known = request.options.again or request.options.run
        with recalled(request) if is_known else nullcontext(Recalled(request)) as study:
            _require_sweepable(study, request)
            try:
                folder = sweep_study(study)[1]
            except RunsFailed:
                answer |= report_status(study) if request.options.format == "json" else {}
                raise
            if request.options.format == "json":
                answer |= report_status(study) | {"report": folder}
            return folder


main = run_sweep


def _require_sweepable(study: Recalled, typed: Request) -> None:
    if study.request.options.study == ADHOC:
        raise InputError("The study adhoc is made by `ablate train`. Name another to sweep.")
    if study.built:
        raise InputError(f"{study.built.name} is built in Python. Give this to its `run`.")
    if any(HIDDEN in each for each in {*study.request.arguments} - {*typed.arguments}):
        raise InputError(
            "Its sweep had a secret, which is not stored. Add study= and its overrides."
        )


def sweep_study(study: Recalled) -> tuple[Rounds, Path | None]:
    """Sweep the chosen runs of a study, or preview that. Return it with its report's folder."""
    options, only = study.request.options, list[str]()
    if options.again or options.run:
        chosen = chosen_runs(study)
        only = [spec.label for spec in chosen if options.run]
        if options.again and options.dry_run:
            lines = [f"{s.run_id}  {s.label}" for s in chosen if s.folder.path.exists()]
            say(f"again=true would set aside {count(len(lines), 'run')}:\n{listing(lines)}\n")
        elif options.again and chosen:
            with open_launcher(options, chosen, StopRequest()) as launcher:
                launcher.validate(chosen)  # A mistake in its options moves nothing.
            set_aside(chosen, study)
    rounds = Rounds(study.request, study.built)
    return rounds, sweep_rounds(rounds, options, only)


def sweep_rounds(rounds: Rounds, options: Options, only: Collection[str] = ()) -> Path | None:
    """Sweep a study that has been planned, or preview it. Return the folder of its report."""
    if not (sweep := train_rounds(rounds, options, only)):
        return None
    folder = report_on(rounds, sweep, options)
    if sweep.failures:
        raise RunsFailed(describe_failures(sweep.failures))
    return folder


def train_rounds(rounds: Rounds, options: Options, only: Collection[str] = ()) -> Sweep | None:
    """Train what a study is missing. Return None after a preview, or if jobs are left running."""
    specs = [*rounds.trials, *rounds.runs]
    require_code(specs)
    require_room(options.results / rounds.grid.plan.study)
    with (
        stop_on(signal.SIGINT, signal.SIGTERM) as stop,
        open_launcher(options, specs, stop) as launcher,
    ):
        if options.dry_run:
            print_preview(rounds, launcher)
            return None
        sweep = Sweep(rounds, options, launcher, only)
        has_ended = sweep.run(partial(_announce, rounds))
    if stop.signal:
        raise Stopped(stop.signal)
    return sweep if has_ended else None


def report_on(rounds: Rounds, sweep: Sweep, options: Options) -> Path | None:
    """Write the report of a sweep that has ended, if any run has begun, and return its folder."""
    grid = rounds.replay() if sweep.was_cut_short else rounds.grid
    folder = refresh_report(grid, options.results, sweep.statuses)
    sweep.mirror.catch_up()
    if caveats := describe_caveats(sweep.statuses):
        warn(caveats)
    return folder


def _announce(rounds: Rounds, step: Tuned | Look) -> None:
    if isinstance(step, Tuned):
        _print_choices(step.tuning)
        return
    from ablate.report.wording.protocol import describe_finding

    for finding in step.settled:
        say(f"  {describe_finding(step.analysis, finding)}")
    if step.still_open:
        say(f"  Still open: {count(step.still_open, 'comparison')}.")
    if (looks := rounds.grid.plan.looks) and looks.is_out_of_hours:
        say(f"  More seeds would pass seeds.hours={looks.hours:g}. Raise it to go on.")


def _print_choices(tuning: Tuning) -> None:
    lines = []
    for task, tuned in tuning.tasks.items():
        for variant in tuned.outcomes:
            where = f"{variant} on {task}" if len(tuning.tasks) > 1 else variant
            edge = " (at the edge of what was tried)" * bool(tuning.edges(variant, task))
            lines.append(f"{where}: {describe_trial(tuning.trials[tuned.choice(variant)])}{edge}")
    if lines:
        say(f"Tuning chose:\n{listing(lines)}")


def describe_failures(failures: dict[str, Failed]) -> str:
    failed = [f"{label}: {each.summary}" for label, each in failures.items() if each != HELD_BACK]
    held = len(failures) - len(failed)
    others = f", and {held:,} more did not start" * bool(held)
    heading = f"{count(len(failed), 'run')} failed{others}; the same command retries"
    return f"{heading}:\n{listing(failed)}"
