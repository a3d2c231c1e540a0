"""What a dry run and `ablate status` print: the variants, the runs, and the time left."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from statistics import fmean

from rich.table import Table
from rich.text import Text

from ablate.config.components import short_name
from ablate.config.options import Options
from ablate.config.run import GROUPS, RunConfig, flatten
from ablate.console import console, count, duration, say, warn
from ablate.study.grid import Cell, Grid
from ablate.study.status import State, Status, describe_stale
from ablate.training.scripts.command import describe
from ablate.training.scripts.job import ScriptJob
from ablate.training.scripts.settings import Config

Statuses = Sequence[tuple[Cell, Status]]
MARKS: dict[State, tuple[str, str]] = {
    "solved": ("+", "green"),
    "finished": ("+", "green"),
    "unsolved": ("-", "none"),
    "diverged": ("~", "magenta"),
    "running": (">", "bold cyan"),
    "queued": ("q", "cyan"),
    "paused": ("p", "yellow"),
    "dead": ("x", "bold yellow"),
    "failed": ("!", "bold red"),
    "damaged": ("?", "bold red"),
    "waiting": (".", "dim"),
}
_MOST_MARKS = 20  # With more seeds than this, a cell gives counts.


def print_preview(
    statuses: Statuses, timings: Mapping[str, float], options: Options, workers: int
) -> None:
    _print_commands(statuses)
    print_table(statuses)
    pending = [(cell, status) for cell, status in statuses if not status.is_done]
    done = len(statuses) - len(pending)
    say(f"{count(len(statuses), 'cell')}: {done:,} done, {len(pending):,} to train.")
    if pending:
        if slurm := options.launcher:
            jobs = min(slurm.array_width, -(-len(pending) // slurm.cells_per_job))
            workers = jobs * max(1, slurm.cpus // pending[0][0].job.config.threads)
            if options.devices:
                workers = jobs * max(1, slurm.gpus) * options.runs_per_device
        say(_estimate(statuses, timings, min(workers, len(pending))))
    stale = [each for _, each in statuses if each.is_outdated]
    if stale and options.stale == "ask":
        warn(describe_stale(stale))


def print_variants(grid: Grid, statuses: Statuses) -> None:
    samples = {cell.variant: cell for cell, _ in reversed(statuses)}
    reference = grid.plan.reference
    bases = {(c.task, c.seed): c.job.config for c in grid.cells if c.variant == reference}
    if not bases:  # The comparisons that ask for seeds do not include it.
        return
    table = Table("Variant", f"Difference from {reference}", box=None, pad_edge=False)
    for cell in (samples[each.name] for each in grid.plan.variants if each.name in samples):
        base = bases.get((cell.task, cell.seed), next(iter(bases.values())))
        table.add_row(cell.variant, ", ".join(_differences(base, cell.job.config)) or "none")
    console.print(table, "")


def _print_commands(statuses: Statuses) -> None:
    scripts = [(c.job.label, c.job.config) for c, _ in statuses if isinstance(c.job, ScriptJob)]
    for label, config in scripts:
        say(f"{label}: {describe(config)}")
    if scripts:
        say("")


def _differences(base: Config, variant: Config) -> list[str]:
    before, after = flatten(base.model_dump()), flatten(variant.model_dump())
    names = {f"{group}._target_": group for group in GROUPS}
    after.pop("edits", None)  # there only if empty
    if isinstance(base, RunConfig) and isinstance(variant, RunConfig):
        after |= {f"edits.{name}": "null" for name in base.edits if name not in variant.edits}
    return [
        f"{names[key]}={short_name({'_target_': value})}" if key in names else f"{key}={value}"
        for key, value in after.items()
        if key not in before or before[key] != value
    ]


def _estimate(statuses: Statuses, timings: Mapping[str, float], workers: int) -> str:
    recorded = defaultdict(list)
    for cell, status in statuses:
        if status.result and status.result.has_ended:  # A script's rate is for a whole run.
            recorded[cell.pair].append(status.result.seconds)
        elif status.result and status.result.steps:
            recorded[cell.pair].append(status.result.seconds / status.result.steps)
    rates = dict(timings) | {pair: fmean(values) for pair, values in recorded.items()}

    seconds, unknown, can_stop_early = 0.0, 0, False
    for cell, status in statuses:
        if not status.needs_training:
            continue
        restarts = status.is_stale and cell.job.stale == "rerun"
        reached = status.result.steps if status.result and not restarts else 0
        left = 1 if cell.job.goal.open_ended else max(0, cell.job.goal.budget - reached)
        seconds += left * rates.get(cell.pair, 0.0)
        unknown += cell.pair not in rates
        can_stop_early |= cell.job.goal.threshold is not None and cell.job.goal.stop_when_solved
    untimed = f"{count(unknown, 'cell')} could not be timed, for lack of data or a working model."
    # Neither a script nor a GPU is timed by a dry run.
    if statuses[0][0].job.goal.open_ended or statuses[0][0].job.config.device != "cpu":
        untimed = f"{count(unknown, 'cell')} cannot be timed until a seed of their variant has run."
    if not seconds and unknown:
        return untimed
    estimate = f"About {duration(seconds / workers)} on {count(workers, 'worker')}"
    estimate += (
        " if every run spends its budget; solved runs stop sooner." if can_stop_early else "."
    )
    return f"{estimate} {untimed}" if unknown else estimate


def print_table(statuses: Sequence[tuple[Cell, Status]]) -> None:
    states: dict[tuple[str, str], list[State]] = defaultdict(list)
    for cell, status in statuses:
        states[cell.variant, cell.task].append(status.state)
    tasks = list(dict.fromkeys(task for _, task in states))
    table = Table(box=None, pad_edge=False)
    for heading in ("Variant", *tasks):
        table.add_column(heading, overflow="fold")
    for variant in dict.fromkeys(variant for variant, _ in states):
        table.add_row(variant, *(_marks(states.get((variant, task), [])) for task in tasks))

    totals = Counter(status.state for _, status in statuses)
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
