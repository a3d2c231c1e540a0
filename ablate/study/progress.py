"""Progress: bars on a terminal, and plain lines in a log."""

import math
import re
import time
from collections.abc import Sequence
from importlib import import_module
from pathlib import Path
from typing import Any, Self

from rich.progress import BarColumn, Progress, TaskID, TextColumn

from ablate.console import console, count, duration, say, warn
from ablate.runs.spec import RunSpec
from ablate.study.status import Status
from ablate.training.execute import OUT_OF_MEMORY
from ablate.training.scripts.holds import HELD_BACK
from ablate.training.scripts.job import OUTPUT, ScriptJob
from ablate.training.scripts.output import last_lines

_LINE_SECONDS = 10.0  # between one run's lines in a log
_DRAW_SECONDS = 0.5


class _Display:
    def __init__(self) -> None:
        self._began = time.monotonic()
        self._bars = Progress(
            TextColumn("{task.description}", markup=False),
            BarColumn(),
            TextColumn("{task.fields[detail]}", markup=False),
            console=console,
            transient=True,
            disable=console.is_jupyter or not console.is_terminal,
            refresh_per_second=2,
        )
        self._cell: Any = None  # a notebook's output, where rich itself would need ipywidgets
        self._drawn_at = -math.inf

    def __enter__(self) -> Self:
        self._bars.start()
        if console.is_jupyter:
            self._cell = import_module("IPython.display").display(self._bars, display_id=True)
        return self

    def __exit__(self, *_: object) -> None:
        self._draw(is_urgent=True)
        if not self._bars.disable:  # Rich would print an empty line.
            self._bars.stop()

    @property
    def _has_bars(self) -> bool:
        return self._cell is not None or not self._bars.disable

    def _draw(self, *, is_urgent: bool = False) -> None:
        if self._cell and (is_urgent or time.monotonic() - self._drawn_at >= _DRAW_SECONDS):
            self._drawn_at = time.monotonic()
            self._cell.update(self._bars)

    def _time_left(self, done: float, total: float) -> str:
        if not 0 < done < total:
            return ""
        return f"{duration((time.monotonic() - self._began) * (total / done - 1))} left"


class RunProgress(_Display):
    """Shows one run."""

    def __init__(self, job: RunSpec) -> None:
        super().__init__()
        self.job = job
        self._bar = self._bars.add_task(job.label, total=job.goal.budget, detail="")
        self._first_step: float | None = None
        self._said_at = -math.inf

    def stepped(self, step: float, score: float | None) -> None:
        goal, now = self.job.goal, time.monotonic()
        if self._first_step is None:
            self._first_step, self._began = step, now
        scored = "" if score is None else f"{goal.metric} {score:.3g}"
        left = self._time_left(step - self._first_step, goal.budget - self._first_step)
        detail = "  ".join(filter(None, [f"{goal.unit} {step:,}/{goal.budget:,}", scored, left]))
        self._bars.update(self._bar, completed=step, detail=detail)
        self._draw()
        if not self._has_bars and now - self._said_at >= _LINE_SECONDS:
            self._said_at = now
            say(f"{self.job.label}: {detail}")


def describe_ending(status: Status) -> str:
    judgement, goal, result = status.judgement, status.job.goal, status.result
    unit = result.unit if result else goal.unit
    if status.state == "diverged":
        return f"diverged at {unit} {judgement.steps:,}"
    score = f"{goal.metric} {judgement.final:.3g}" + f" at its best {goal.select}" * bool(
        goal.select
    )
    if tuned_by := status.job.tuned_by:  # A trial's test score is for nobody to choose by.
        rows = status.job.folder.read().until(judgement.steps)
        last = next((row[tuned_by] for row in reversed(rows) if tuned_by in row), math.nan)
        return f"finished, last {tuned_by} {last:.3g}"
    if status.state == "solved":
        return f"solved at {unit} {judgement.solved_step:,}, {score}"
    if goal.open_ended:
        return f"{status.state}{f' at {unit} {judgement.steps:,}' * bool(judgement.steps)}, {score}"
    length = count(judgement.steps, unit)
    if result and (per_epoch := result.steps_per_epoch):
        in_steps = count(judgement.steps * per_epoch, "step")
        length += (
            f" ({in_steps if unit == 'epoch' else f'{judgement.steps / per_epoch:.1f} epochs'})"
        )
    return f"{status.state} after {length}, {score}"


class SweepProgress(_Display):
    """Cells run seed by seed, so those behind are a fair sample of the time still ahead."""

    def __init__(self, jobs: Sequence[RunSpec]) -> None:
        super().__init__()
        self.total = total = len(jobs)
        self.ended = 0
        # A run that only lacks a reading ends at once, and says nothing of the time left.
        self._to_train = {
            j.label for j in jobs if not j.probes or j.needs_training(j.folder.read())
        }
        self._trained = 0
        self._overall = self._bars.add_task("All runs", total=total, detail=f"0/{total}")
        self._running: dict[str, TaskID] = {}
        self._said: set[str] = set()

    def stepped(self, job: RunSpec, step: float) -> None:
        budget = None if job.goal.open_ended else job.goal.budget
        if job.label not in self._running:
            self._running[job.label] = self._bars.add_task(job.label, total=budget, detail="")
        detail = f"{step:,}/{budget:,}" if budget else f"{step:,}" * bool(step)
        self._bars.update(self._running[job.label], completed=step, detail=detail)
        self._update()

    def note(self, text: str) -> None:
        if text not in self._said:
            self._said.add(text)
            warn(text)

    def finished(self, status: Status) -> None:
        position = self._end(status.job)
        left = self._training_left()
        ending = f"{position} {status.job.label}: {describe_ending(status)}"
        if not self._cell:  # In a notebook, each line would be an output of its own.
            say(f"{ending} ({left})" if left and not self._has_bars else ending)

    def failed(self, job: RunSpec, summary: str, traceback: str = "") -> None:
        position = self._end(job)
        if summary == HELD_BACK:
            return
        warn(f"{position} {job.label} failed: {summary}", "red")
        if traceback:
            self.note(traceback.rstrip())
        elif isinstance(job, ScriptJob) and not summary.startswith(OUT_OF_MEMORY):
            self._show_last_lines(job.folder / OUTPUT)

    def _show_last_lines(self, log: Path) -> None:
        """Once for each kind of ending. Variants that fail alike differ only in their numbers."""
        lines = last_lines(log)
        if lines and (gist := re.sub(r"\d+", "", lines[-1])) not in self._said:
            self._said.add(gist)
            warn("\n  | ".join([f"The last lines of {log}:", *lines]), "none")

    def _end(self, job: RunSpec) -> str:
        self.ended += 1
        self._trained += job.label in self._to_train
        if job.label in self._running:
            self._bars.remove_task(self._running.pop(job.label))
        self._update()
        return f"[{self.ended:>{len(str(self.total))}}/{self.total}]"

    def _under_way(self) -> float:
        return sum(task.percentage / 100 for task in self._bars.tasks if task.id != self._overall)

    def _training_left(self) -> str:
        return self._time_left(self._trained + self._under_way(), len(self._to_train))

    def _update(self) -> None:
        detail = f"{self.ended}/{self.total}  {self._training_left()}"
        self._bars.update(self._overall, completed=self.ended + self._under_way(), detail=detail)
        self._draw()
