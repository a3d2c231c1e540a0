"""`ablate status`."""

from collections import Counter

from ablate.cli.preview import print_table
from ablate.cli.stages import describe_rest
from ablate.config.options import SWEEP_OPTIONS, Request, read_request
from ablate.console import count, say, warn
from ablate.launch import slurm
from ablate.runs.manifest import ADHOC
from ablate.study.adhoc import adhoc_of
from ablate.study.grid import Cell
from ablate.study.stages import Course
from ablate.study.status import (
    Status,
    describe_caveats,
    describe_stale,
    describe_unaudited,
    listing,
    status_of,
)
from ablate.training.scripts.job import OUTPUT, ScriptJob
from ablate.training.scripts.output import last_lines

_WORTH_A_LINE = {
    "running": "Running",
    "dead": "Dead: the process is gone. The next sweep resumes them or starts them again",
    "failed": "Failed. The next sweep tries again",
    "damaged": "Damaged. The next sweep restores them or trains them again",
}


def show_status(*overrides: str) -> dict[str, int]:
    """Print where each cell of a study stands, and return the number of cells in each state."""
    request = read_request(overrides, SWEEP_OPTIONS)
    study, cells, rest = _cells(request)
    in_queue = slurm.queued(request.options.results)
    statuses = [_with_queue(status_of(cell.job), in_queue) for cell in cells]

    done = sum(status.is_done for status in statuses)
    say(f"{study}: {done:,} of {count(len(cells), 'cell')} done\n")
    print_table(list(zip(cells, statuses, strict=True)))
    for state, heading in _WORTH_A_LINE.items():
        if lines := [_line(each) for each in statuses if each.state == state]:
            say(f"\n{heading}:\n{listing(lines)}")
    if stale := [each for each in statuses if each.is_outdated]:
        warn(f"\n{describe_stale(stale)}")
    for remark in filter(
        None, [describe_unaudited(cell.job for cell in cells), describe_caveats(statuses)]
    ):
        warn(f"\n{remark}")
    if kept := sum(each.is_stale and each.is_kept for each in statuses):
        say(f"\nKept from older code: {count(kept, 'run')}.")
    if rest and done < len(cells):
        say(f"\n{rest}")
    return dict(Counter(status.state for status in statuses))


main = show_status


def _cells(request: Request) -> tuple[str, list[Cell], str]:
    """Return a heading, the cells that matter now, and what comes after them."""
    if request.options.study == ADHOC:
        return ADHOC, adhoc_of(request).select(request.options.only), ""
    course = Course(request)
    plan = course.replay().plan
    trials = (status_of(cell.job) for cell in course.trial_cells)
    is_tuning = any(each.is_outdated or not each.is_done for each in trials)
    rest = describe_rest(course, is_tuning=is_tuning)
    if is_tuning:
        return f"{plan.study}, with its trials", [*course.trial_cells, *course.cells], rest
    return plan.study, course.cells, rest


def _with_queue(status: Status, in_queue: dict[str, str]) -> Status:
    is_idle = not status.is_done and status.state not in ("running", "failed")
    is_queued = is_idle and status.job.folder.run_id in in_queue
    return status._replace(state="queued") if is_queued else status


def _line(status: Status) -> str:
    progress = f"{status.job.goal.unit} {status.judgement.steps:,} of {status.job.goal.budget:,}"
    if isinstance(status.job, ScriptJob):
        progress = "".join(last_lines(status.job.folder / OUTPUT)[-1:]) or "nothing printed yet"
    return f"{status.job.label}: {status.trouble or progress}"
