"""The grid at a glance: variants by tasks, with one mark for each seed."""

from collections import Counter, defaultdict
from collections.abc import Sequence

from rich.table import Table
from rich.text import Text

from ablate.console import console
from ablate.study.grid import Cell
from ablate.sweep.status import State, Status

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
