"""`ablate status`: print the state of each run of a study."""

from collections import Counter
from typing import Any, NamedTuple, cast

from ablate.cli.output import json_answer
from ablate.cli.preview import describe_rest, print_table
from ablate.config.options import SWEEP_OPTIONS
from ablate.console import count, say, warn
from ablate.launch.slurm import queued
from ablate.runs.folder import Result
from ablate.runs.spec import RunSpec
from ablate.study.in_shares import map_in_shares
from ablate.study.notices import describe_caveats, describe_repeats, describe_stale
from ablate.study.standing import standing_of
from ablate.study.sweep import with_stages
from ablate.study.swept import Recalled, read_choice, recalled
from ablate.training.runners import runner_for
from ablate.training.status import Status

OPTIONS = (*SWEEP_OPTIONS, "run", "format")
_BEGUN, _MOST_NAMED = Result(state="stopped"), 12
_WORTH_A_LINE = {
    "running": "Running",
    "stopped": "Stopped. The next sweep takes them up again",
    "dead": "Dead: the process is gone. The next sweep resumes them or starts them again",
    "failed": "Failed. `ablate log RUN` shows why, and the next sweep tries again",
    "damaged": "Damaged. The next sweep restores them or trains them again",
}


class _Slim(NamedTuple):
    """A status without its spec and its result. A large study's would not fit in memory."""

    rest: Status
    has_begun: bool
    fields: dict[str, Any] | None
    before: Any  # the same of its earlier stage, or None


def _slim(run: Status, *, with_fields: bool) -> _Slim:
    rest = run._replace(spec=cast(RunSpec, None), result=None, readings={}, before=None)
    before = run.before and _slim(run.before, with_fields=with_fields)
    return _Slim(rest, bool(run.result), standing_of(run).fields() if with_fields else None, before)


def show_status(*overrides: str) -> dict[str, int]:
    """Print where each run of a study stands, as `ablate status` does.

    Args:
        *overrides: The command's arguments, which are those that the sweep had. Without `study=`,
            it shows the only study in the results folder, as that was last swept.

    Returns:
        The number of runs in each state.

    Example:
        >>> import ablate
        >>> ablate.show_status("study=tour", "only.variants=[DNC]", "only.seeds=[0]")
        tour: 0 of 2 runs done
        ...
        {'waiting': 2}
    """
    with json_answer(overrides) as answer, recalled(read_choice(overrides, OPTIONS)) as study:
        answer |= report_status(study)
        return dict(answer["states"])


main = show_status


def report_status(study: Recalled) -> dict[str, Any]:
    """Print where a study's runs stand, or under `format=json` return each run's fields too."""
    options, swept = study.request.options, study.plan()
    in_queue, name = queued(options.results), swept.grid.plan.study

    fields: dict[str, dict[str, Any]] = {}  # by id

    def read(spec: RunSpec) -> _Slim:
        return _slim(study.status(spec, in_queue), with_fields=options.format == "json")

    def whole(spec: RunSpec, slim: _Slim) -> Status:
        rest, has_begun, own, earlier = slim
        if own:
            fields[spec.run_id] = own
        before = whole(spec.before, earlier) if spec.before else None
        return rest._replace(spec=spec, result=_BEGUN if has_begun else None, before=before)

    def statuses_of(specs: list[RunSpec]) -> list[Status]:
        return list(map(whole, specs, map_in_shares(read, specs)))

    trials = statuses_of(swept.trials)
    is_tuning = any(each.is_outdated or not each.is_done for each in trials)
    runs = trials * is_tuning + statuses_of(swept.runs)
    statuses, done = with_stages(runs), sum(each.is_done for each in runs)
    answer = {"study": name, "total": len(runs), "done": done}
    answer |= {"states": dict(Counter(each.state for each in runs))}
    if options.format == "json":
        return answer | {"runs": [fields[each.spec.run_id] for each in statuses]}

    say(f"{name}{', with its trials' * is_tuning}: {done:,} of {count(len(runs), 'run')} done\n")
    print_table(statuses)
    _print_remarks(statuses)
    rest = swept.rounds and describe_rest(swept.rounds, is_tuning=is_tuning)
    if rest and done < len(runs):
        say(f"\n{rest}")
    return answer


def _print_remarks(statuses: list[Status]) -> None:
    for state, heading in _WORTH_A_LINE.items():
        if runs := [each for each in statuses if each.state == state]:
            named = runs if state == "running" else runs[:_MOST_NAMED]
            lines = [_line(each._replace(result=each.spec.folder.read().result)) for each in named]
            lines += [f"... and {len(runs) - len(named):,} more"] * (len(named) < len(runs))
            say("\n  ".join([f"\n{heading}:", *lines]))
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


def _line(run: Status) -> str:
    standing = standing_of(run)
    detail = run.reason or standing.progress()
    if run.result and not run.reason and standing.latest is None and run.spec.goal.open_ended:
        detail = "".join(runner_for(run.spec).last_lines()[-1:]) or detail or "nothing printed yet"
    host = f" on {standing.host}" * bool(standing.host and run.state in ("running", "dead"))
    return f"{standing.id}{host}  {run.spec.label}: {detail or 'it had not begun'}"
