"""What a dry run and `ablate status` print: the variants, the runs, and the time left."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from statistics import fmean

from rich.table import Table
from rich.text import Text

from ablate.config.components import short_name
from ablate.config.run import GROUPS, Settings, flatten
from ablate.console import console, count, duration, say, warn
from ablate.errors import InputError
from ablate.launch.launcher import Launcher
from ablate.runs.signals import Stopped
from ablate.runs.spec import RunSpec
from ablate.study.chains import family_of
from ablate.study.grid import Grid
from ablate.study.notices import describe_stale
from ablate.study.rounds import Round, Rounds
from ablate.study.seeds import describe_plans
from ablate.study.sweep import NOTHING_WANTED, announce_restarts, preflight, samples, with_stages
from ablate.training.runners import runner_for
from ablate.training.status import State, Status, status

MARKS: dict[State, tuple[str, str]] = {
    "solved": ("+", "green"),
    "finished": ("+", "green"),
    "unsolved": ("-", "none"),
    "diverged": ("~", "magenta"),
    "running": (">", "bold cyan"),
    "queued": ("q", "cyan"),
    "paused": ("p", "yellow"),
    "stopped": ("s", "yellow"),
    "dead": ("x", "bold yellow"),
    "failed": ("!", "bold red"),
    "damaged": ("?", "bold red"),
    "waiting": (".", "dim"),
}
_MOST_MARKS = 20  # With more seeds than this, the table gives counts.


def print_preview(rounds: Rounds, launcher: Launcher) -> None:
    """Print a dry run: the runs of the first unfinished round, and an estimate of their time."""
    for round_ in (each for each in rounds if isinstance(each, Round)):
        statuses = [status(spec) for spec in (round_.runs if round_.is_tuning else rounds.runs)]
        if pending := [each.spec for each in statuses if not each.is_done]:
            break
    if not statuses:
        raise InputError(NOTHING_WANTED)
    announce_restarts(round_.study, statuses)
    runs, statuses = statuses, with_stages(statuses)
    timings = preflight(launcher, samples(statuses), "time")
    if launcher.stop.signal:  # An estimate would blame the runs that were not reached.
        raise Stopped(launcher.stop.signal)

    if round_.is_tuning:
        say(f"{round_.title}:")
    else:
        _print_variants(rounds.grid, runs)
    commands = {each.spec.label: runner_for(each.spec).command() for each in statuses}
    if lines := [f"{label}: {command}\n" for label, command in commands.items() if command]:
        say("".join(lines))
    print_table(statuses)
    done = len(runs) - len(pending)
    left = {each.spec.stage for each in statuses if not each.is_done}
    verb = "evaluate" if left == {"after"} else "train"
    say(f"{count(len(runs), 'run')}: {done:,} done, {len(pending):,} to {verb}.")
    _print_stages(runs, statuses, _rates(statuses, timings))
    if pending:
        say(_estimate(statuses, _rates(statuses, timings), launcher.workers_for(pending)))
    if stale := [each for each in statuses if each.needs_choice]:
        warn(describe_stale(stale))
    if pending and (rest := describe_rest(rounds, is_tuning=round_.is_tuning)):
        say(rest)
    if plans := describe_plans(rounds.grid.plan):
        say(plans)


def describe_rest(rounds: Rounds, *, is_tuning: bool) -> str:
    """Return a sentence on the runs that follow tuning, or that `seeds: auto` may add, or ""."""
    looks, most = rounds.grid.plan.looks, count(rounds.most_runs, "run")
    if looks is None:
        return f"Then the study's {most} are trained with the chosen settings." * is_tuning
    if looks.is_screen:
        then = "Then each variant is screened, and what" if is_tuning else "What"
        return f"{then} stands out from the base's noise gets fresh seeds."
    hours = f", or {looks.hours:g} hours of runs" if looks.hours else ""
    return (
        f"{'Then seeds' if is_tuning else 'Seeds'} are added where a comparison is open, up to "
        f"{looks.at[-1]}: at most {most} in the study{hours}."
    )


def _print_stages(runs: list[Status], statuses: list[Status], rates: Mapping[str, float]) -> None:
    """Print how many runs each stage has, and how many more it would have if none were shared."""
    uses = Counter(stage.run_id for run in runs for stage in run.spec.chain)
    for name in dict.fromkeys(run.spec.stage for run in statuses) if len(uses) > len(runs) else ():
        own = [run for run in statuses if run.spec.stage == name]
        spared = [run.spec for run in own for _ in range(uses[run.spec.run_id] - 1)]
        left = sum(not run.is_done for run in own)
        line = f"  {name or 'training'}: {count(len(own), 'run')}, {left:,} to do."
        seconds = sum(rates.get(each.pair, 0) * _length(each) for each in spared)
        if spared:
            line += f" Sharing saves {len(spared):,} of {len(spared) + len(own):,}"
            line += f", or about {duration(seconds)}." if seconds >= 1 else "."
        say(line)
    early = (run.spec.run_id for run in statuses if not (run.spec.is_scored or run.is_done))
    if any(family_of(run_id) != run_id for run_id in early):
        say("  There may be fewer: variants share a stage that reads none of their changed code.")


def _length(spec: RunSpec) -> int:
    """Return the steps that a run takes itself. A script counts as one."""
    forked = spec.before.goal.budget if spec.before and spec.before.stage == "fork" else 0
    return 1 if spec.goal.open_ended else spec.goal.budget - forked


def _print_variants(grid: Grid, statuses: Sequence[Status]) -> None:
    firsts = {each.spec.variant: each.spec for each in reversed(statuses)}
    reference = grid.plan.reference
    bases = {(s.task, s.seed): s for s in grid.runs if s.variant == reference}
    if not bases:  # The comparisons that ask for seeds do not include it.
        return
    table = Table("Variant", f"Difference from {reference}", box=None, pad_edge=False)
    for spec in (firsts[each.name] for each in grid.plan.variants if each.name in firsts):
        base = bases.get((spec.task, spec.seed), next(iter(bases.values())))
        table.add_row(spec.variant, ", ".join(_stage_differences(base, spec)) or "none")
    console.print(table, "")


def _stage_differences(base: RunSpec, variant: RunSpec) -> list[str]:
    theirs, ours = ({s.stage: s.config for s in each.chain} for each in (base, variant))
    inherited = _differences(theirs[""], ours[""])
    found = [f"{name}=null" for name in theirs if name not in ours and name != "fork"]
    for name in (name for name in ours if name not in ("", "fork")):
        own = _differences(theirs[name], ours[name]) if name in theirs else []
        found += [f"{name}.{each}" for each in own if each not in inherited]
        found += [f"with {name}"] * (name not in theirs)
    return [*inherited, *found]


def _differences(base: Settings, variant: Settings) -> list[str]:
    before, after = flatten(base.model_dump()), flatten(variant.model_dump())
    names = {f"{group}._target_": group for group in GROUPS}
    after.pop("edits", None)  # there only if empty
    after = {key: value for key, value in after.items() if not key.startswith("as_typed")}
    had, has = (each.model_dump().get("edits", {}) for each in (base, variant))
    after |= {f"edits.{name}": "null" for name in had if name not in has}
    return [
        f"{names[key]}={short_name({'_target_': value})}" if key in names else f"{key}={value}"
        for key, value in after.items()
        if key not in before or before[key] != value
    ]


def _rates(statuses: Sequence[Status], timings: Mapping[str, float]) -> dict[str, float]:
    """Return the seconds for a step by `RunSpec.pair`, from runs if there are any."""
    recorded = defaultdict(list)
    for run in statuses:
        if run.result and run.result.has_ended:  # Without a budget, the rate is for a whole run.
            recorded[run.spec.pair].append(run.result.seconds)
        elif run.result and run.result.steps:
            recorded[run.spec.pair].append(run.result.seconds / run.result.steps)
    return dict(timings) | {pair: fmean(values) for pair, values in recorded.items()}


def _estimate(statuses: Sequence[Status], rates: Mapping[str, float], workers: int) -> str:
    seconds, unknown, can_stop_early = 0.0, 0, False
    for run in statuses:
        if not run.needs_training:
            continue
        reached = run.result.steps if run.result and not run.starts_afresh else 0
        left = 1 if run.spec.goal.open_ended else max(0, run.spec.goal.budget - reached)
        left = min(left, _length(run.spec))
        seconds += left * rates.get(run.spec.pair, 0.0)
        unknown += run.spec.pair not in rates
        can_stop_early |= run.spec.goal.threshold is not None and run.spec.goal.stop_when_solved
    untimed = f"{count(unknown, 'run')} could not be timed, for lack of data or a working model."
    # Neither a script nor a GPU is timed by a dry run.
    if statuses[0].spec.goal.open_ended or statuses[0].spec.config.device != "cpu":
        untimed = f"{count(unknown, 'run')} cannot be timed until a seed of their variant has run."
    if not seconds and unknown:
        return untimed
    estimate = f"About {duration(seconds / workers)} on {count(workers, 'worker')}"
    estimate += (
        " if every run spends its budget; solved runs stop sooner." if can_stop_early else "."
    )
    return f"{estimate} {untimed}" if unknown else estimate


def print_table(statuses: Sequence[Status]) -> None:
    """Print variants by tasks, with one mark for each seed's state."""
    states: dict[tuple[str, str], list[State]] = defaultdict(list)
    for run in statuses:
        name = run.spec.variant + f" ({run.spec.stage})" * bool(run.spec.stage)
        states[name, run.spec.task].append(run.state)
    tasks = list(dict.fromkeys(task for _, task in states))
    table = Table(box=None, pad_edge=False)
    for heading in ("Variant", *tasks):
        table.add_column(heading, overflow="fold")
    for variant in dict.fromkeys(variant for variant, _ in states):
        table.add_row(variant, *(_marks(states.get((variant, task), [])) for task in tasks))

    totals = Counter(run.state for run in statuses)
    legend = (
        Text.assemble(mark, f" {state} {totals[state]:,}")
        for state, mark in MARKS.items()
        if totals[state]
    )
    console.print(table, "", Text("   ").join(legend), sep="\n")


def _marks(states: list[State]) -> Text:
    if len(states) <= _MOST_MARKS:
        return Text.assemble(*(MARKS[state] for state in states))
    counts = Counter(states).items()
    return Text(" ").join(Text.assemble(MARKS[state], str(number)) for state, number in counts)
