"""`ablate status`."""

from collections import Counter

from ablate.config.options import SWEEP_OPTIONS, read_request
from ablate.console import count, say, warn
from ablate.study.adhoc import grid_of
from ablate.sweep import slurm
from ablate.sweep.board import print_board
from ablate.sweep.survey import Standing, describe_stale, listing, survey

_WORTH_A_LINE = {
    "running": "Running",
    "dead": "Dead: the process is gone. The next sweep resumes from the checkpoint",
    "failed": "Failed. The next sweep tries again",
    "damaged": "Damaged. The next sweep restores them or trains them again",
}


def show_status(*overrides: str) -> dict[str, int]:
    """Print where each cell of a study stands, and return the number of cells in each state."""
    request = read_request(overrides, SWEEP_OPTIONS)
    grid = grid_of(request)
    cells = grid.select(request.options.only)
    in_queue = slurm.queued(request.options.results)
    standings = [_with_queue(survey(cell.job), in_queue) for cell in cells]

    done = sum(standing.is_done for standing in standings)
    say(f"{grid.plan.study}: {done:,} of {count(len(cells), 'cell')} done\n")
    print_board(list(zip(cells, standings, strict=True)))
    for state, heading in _WORTH_A_LINE.items():
        if lines := [_line(each) for each in standings if each.state == state]:
            say(f"\n{heading}:\n{listing(lines)}")
    if stale := [each for each in standings if each.is_outdated]:
        warn(f"\n{describe_stale(stale)}")
    if kept := sum(each.is_stale and each.is_kept for each in standings):
        say(f"\nKept from older code: {count(kept, 'run')}.")
    return dict(Counter(standing.state for standing in standings))


main = show_status


def _with_queue(standing: Standing, in_queue: dict[str, str]) -> Standing:
    is_idle = not standing.is_done and standing.state not in ("running", "failed")
    is_queued = is_idle and standing.job.folder.run_id in in_queue
    return standing._replace(state="queued") if is_queued else standing


def _line(standing: Standing) -> str:
    progress = f"step {standing.judgement.steps:,} of {standing.job.goal.budget:,}"
    return f"{standing.job.label}: {standing.trouble or progress}"
