"""Progress: bars on a terminal, and plain lines in a log."""

import math
import re
import time
from collections.abc import Sequence
from importlib import import_module
from typing import Any, Self

from rich.progress import BarColumn, Progress, TaskID, TextColumn

from ablate.console import console, count, duration, say, warn
from ablate.launch import launcher
from ablate.runs.folder import OUTPUT
from ablate.runs.spec import RunSpec
from ablate.training.runner import OUT_OF_MEMORY
from ablate.training.runners import runner_for
from ablate.training.status import Status, status

_LINE_SECONDS = 10.0  # between one run's lines in a log
_DRAW_SECONDS = 0.5
_MOST_BARS = 20  # of single runs. Others count in the overall bar, and get a place as it is freed.


class Display:
    """Base class that shows the progress, results and warnings of runs in a `with` block."""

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
        self._said: set[str] = set()

    def __enter__(self) -> Self:
        self._bars.start()
        if console.is_jupyter:
            self._cell = import_module("IPython.display").display(self._bars, display_id=True)
        return self

    def __exit__(self, *_: object) -> None:
        self._draw(is_urgent=True)
        if not self._bars.disable:  # Rich would print an empty line.
            self._bars.stop()

    def stepped(self, spec: RunSpec, progress: launcher.Progress) -> None:
        """Show how far a run has come."""

    def finished(self, ended: Status) -> None:
        """Show that a run is done."""

    def failed(self, spec: RunSpec, failure: launcher.Failed) -> None:
        """Show that a run has failed."""

    def interrupted(self, spec: RunSpec) -> None:
        """Show that a run has ended before it was done."""

    def note(self, text: str) -> None:
        """Show a warning, unless it has been shown."""
        if text not in self._said:
            self._said.add(text)
            warn(text)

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


class RunProgress(Display):
    """Shows one run, for `ablate train`."""

    def __init__(self, spec: RunSpec) -> None:
        super().__init__()
        self._bar = self._bars.add_task(spec.label, total=spec.goal.budget, detail="")
        self._first_step: float | None = None
        self._said_at = -math.inf

    def stepped(self, spec: RunSpec, progress: launcher.Progress) -> None:
        goal, now, (step, score) = spec.goal, time.monotonic(), progress
        if self._first_step is None:
            self._first_step, self._began = step, now
        scored = "" if score is None else f"{goal.metric} {score:.3g}"
        left = self._time_left(step - self._first_step, goal.budget - self._first_step)
        detail = "  ".join(filter(None, [f"{goal.unit} {step:,}/{goal.budget:,}", scored, left]))
        self._bars.update(self._bar, completed=step, detail=detail)
        self._draw()
        if not self._has_bars and now - self._said_at >= _LINE_SECONDS:
            self._said_at = now
            say(f"{spec.label}: {detail}")


def describe_ending(ended: Status) -> str:
    """Say how a run that is done has ended, and with what score."""
    judgement, goal, result = ended.judgement, ended.spec.goal, ended.result
    unit = result.unit if result else goal.unit
    if ended.state == "diverged":
        return f"diverged at {unit} {judgement.steps:,}"
    if not ended.spec.is_scored:
        return "finished"
    score = f"{goal.metric} {judgement.final:.3g}" + f" at its best {goal.select}" * bool(
        goal.select
    )
    if tuned_by := ended.spec.tuned_by:  # A trial's test score is for nobody to choose by.
        rows = ended.spec.folder.read().until(judgement.steps)
        last = next((row[tuned_by] for row in reversed(rows) if tuned_by in row), math.nan)
        return f"finished, last {tuned_by} {last:.3g}"
    if ended.state == "solved":
        return f"solved at {unit} {judgement.solved_step:,}, {score}"
    is_late = ended.state == "unsolved" and goal.is_met(judgement.final) and not goal.select
    late = ", met the threshold too late to be confirmed" * is_late
    state = "ended" if is_late else ended.state
    if goal.open_ended:
        return f"{state}{f' at {unit} {judgement.steps:,}' * bool(judgement.steps)}, {score}{late}"
    length = count(judgement.steps, unit)
    if result and (per_epoch := result.steps_per_epoch):
        in_steps = count(judgement.steps * per_epoch, "step")
        length += (
            f" ({in_steps if unit == 'epoch' else f'{judgement.steps / per_epoch:.1f} epochs'})"
        )
    return f"{state} after {length}, {score}{late}"


class SweepProgress(Display):
    """Shows a sweep's progress: a bar per active run, an overall bar and the time left."""

    def __init__(self, specs: Sequence[RunSpec]) -> None:
        super().__init__()
        self.total = total = len(specs)
        self.ended = 0
        # A run that only lacks a reading ends at once, and says nothing of the time left.
        self._to_train = {s.label for s in specs if not s.probes or status(s).needs_training}
        self._trained = 0
        self._overall = self._bars.add_task("All runs", total=total, detail=f"0/{total}")
        self._running: dict[str, TaskID] = {}
        self._shares: dict[str, float] = {}  # of each run under way, the part that is done
        self._under_way = 0.0  # their sum

    def stepped(self, spec: RunSpec, progress: launcher.Progress) -> None:
        step, budget = progress.step, None if spec.goal.open_ended else spec.goal.budget
        label, share = spec.label, min(1.0, step / budget) if budget else 0.0
        self._under_way += share - self._shares.get(label, 0.0)
        self._shares[label] = share
        if not self._has_bars:
            return
        if label not in self._running and len(self._running) < _MOST_BARS:
            self._running[label] = self._bars.add_task(label, total=budget, detail="")
        if label in self._running:
            detail = f"{step:,}/{budget:,}" if budget else f"{step:,}" * bool(step)
            self._bars.update(self._running[label], completed=step, detail=detail)
        self._update()

    def finished(self, ended: Status) -> None:
        position = self._end(ended.spec)
        left = self._training_left()
        ending = f"{position} {ended.spec.label}: {describe_ending(ended)}"
        if not self._cell:  # In a notebook, each line would be an output of its own.
            say(f"{ending} ({left})" if left and not self._has_bars else ending)

    def failed(self, spec: RunSpec, failure: launcher.Failed) -> None:
        position = self._end(spec)
        if failure == launcher.HELD_BACK:
            return
        warn(f"{position} {spec.label} failed: {failure.summary}", "red")
        if failure.traceback:
            self.note(failure.traceback.rstrip())
        elif not failure.summary.startswith(OUT_OF_MEMORY):
            # Once for each kind of ending. Variants that fail alike differ only in their numbers.
            lines = runner_for(spec).last_lines()
            if lines and (gist := re.sub(r"\d+", "", lines[-1])) not in self._said:
                self._said.add(gist)
                warn("\n  | ".join([f"The last lines of {spec.folder / OUTPUT}:", *lines]), "none")

    def interrupted(self, spec: RunSpec) -> None:
        self._to_train.discard(spec.label)  # It says nothing of the time left.
        position = self._end(spec)
        if spec.folder.is_stopped and not self._cell:
            say(f"{position} {spec.label}: stopped")

    def _end(self, spec: RunSpec) -> str:
        self.ended += 1
        self._under_way -= self._shares.pop(spec.label, 0.0)
        self._trained += spec.label in self._to_train
        if spec.label in self._running:
            self._bars.remove_task(self._running.pop(spec.label))
        self._update()
        return f"[{self.ended:>{len(str(self.total))}}/{self.total}]"

    def _training_left(self) -> str:
        return self._time_left(self._trained + self._under_way, len(self._to_train))

    def _update(self) -> None:
        detail = f"{self.ended}/{self.total}  {self._training_left()}"
        self._bars.update(self._overall, completed=self.ended + self._under_way, detail=detail)
        self._draw()
