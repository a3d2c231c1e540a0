"""`ablate status`: print the state of each run of a study."""

from collections import Counter

from ablate.cli.preview import describe_rest, print_table
from ablate.config.options import SWEEP_OPTIONS
from ablate.console import count, listing, say, warn
from ablate.launch.slurm import queued
from ablate.runs.manifest import ADHOC
from ablate.runs.spec import RunSpec
from ablate.study.adhoc import adhoc_of
from ablate.study.notices import describe_caveats, describe_repeats, describe_stale
from ablate.study.request import Request, read_request
from ablate.study.rounds import Rounds
from ablate.study.sweep import with_stages
from ablate.training.runners import runner_for
from ablate.training.status import Status, status

_WORTH_A_LINE = {
    "running": "Running",
    "dead": "Dead: the process is gone. The next sweep resumes them or starts them again",
    "failed": "Failed. The next sweep tries again",
    "damaged": "Damaged. The next sweep restores them or trains them again",
}


def show_status(*overrides: str) -> dict[str, int]:
    """Print where each run of a study stands, as `ablate status` does.

    Args:
        *overrides: The command's arguments, which are those that the sweep had.

    Returns:
        The number of runs in each state.

    Example:
        >>> import ablate
        >>> ablate.show_status("study=tour", "only.variants=[DNC]", "only.seeds=[0]")
        tour: 0 of 2 runs done
        ...
        {'waiting': 2}
    """
    request = read_request(overrides, SWEEP_OPTIONS)
    study, specs, rest = _runs(request)
    in_queue = queued(request.options.results)
    runs = [status(spec, queued=in_queue) for spec in specs]
    statuses = with_stages(runs)

    done = sum(each.is_done for each in runs)
    say(f"{study}: {done:,} of {count(len(specs), 'run')} done\n")
    print_table(statuses)
    for state, heading in _WORTH_A_LINE.items():
        if lines := [_line(each) for each in statuses if each.state == state]:
            say(f"\n{heading}:\n{listing(lines)}")
    if stale := [
        each
        for each in statuses
        if each.is_outdated and (each.needs_choice or each.spec.stale != "ask")
    ]:
        warn(f"\n{describe_stale(stale)}")
    if repeats := describe_repeats(statuses):
        say(f"\n{repeats}")
    if caveats := describe_caveats(statuses):
        warn(f"\n{caveats}")
    if kept := sum(each.is_stale and each.is_kept for each in statuses):
        say(f"\nKept from older code: {count(kept, 'run')}.")
    if rest and done < len(specs):
        say(f"\n{rest}")
    return dict(Counter(each.state for each in runs))


main = show_status


def _runs(request: Request) -> tuple[str, list[RunSpec], str]:
    """Return a heading, the study's current runs, and a sentence on the runs planned after them."""
    if request.options.study == ADHOC:
        return ADHOC, adhoc_of(request).select(request.options.only), ""
    rounds = Rounds(request)
    plan = rounds.replay().plan
    is_tuning = any(each.is_outdated or not each.is_done for each in map(status, rounds.trials))
    rest = describe_rest(rounds, is_tuning=is_tuning)
    if is_tuning:
        return f"{plan.study}, with its trials", [*rounds.trials, *rounds.runs], rest
    return plan.study, rounds.runs, rest


def _line(run: Status) -> str:
    runner, goal = runner_for(run.spec), run.spec.goal
    progress = f"{goal.unit} {run.judgement.steps:,} of {goal.budget:,}"
    if runner.log:
        progress = "".join(runner.last_lines()[-1:]) or "nothing printed yet"
    return f"{run.spec.label}: {run.reason or progress}"
