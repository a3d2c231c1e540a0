"""Arrange the runs' panels side by side, and write them as one self-contained HTML file."""

import inspect
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

import torch
from jinja2 import Environment, PackageLoader, StrictUndefined
from matplotlib.ticker import MaxNLocator

from ablate.errors import InputError
from ablate.inspection import memory
from ablate.inspection.behaviour import behaviour_panels, story
from ablate.inspection.example import Observation, observe
from ablate.inspection.gradient import gradient_panels, shared_ticks
from ablate.inspection.pictures import Panel
from ablate.interfaces import TrainedRun
from ablate.probes.masks import has_phases

_MEMORY_SECTIONS = (
    (
        "Writing and reading",
        "Each row is a memory cell, in the order of first use. White is 0 and full colour is 1.",
        memory.access_panels,
    ),
    (
        "Masks",
        "Switch M lets a lookup compare only part of each cell, and choose the part at every step.",
        memory.mask_panels,
    ),
    (
        "Following the order of writes",
        "Links lead from each cell to the one written next. Switch S sharpens where they point.",
        memory.order_panels,
    ),
    (
        "Freeing cells",
        "A freed cell may be written again. It keeps its old content unless switch D wipes it.",
        memory.freeing_panels,
    ),
)


class Row(NamedTuple):
    title: str
    caption: str
    panels: Sequence[Panel | None]  # one per run; None where a run has nothing to show


class Section(NamedTuple):
    title: str
    about: str
    rows: Sequence[Row]
    folded: bool = False


class Span(NamedTuple):
    """Consecutive steps that play the same part."""

    start: int
    steps: int
    label: str  # empty between answers


def write_page(subjects: Mapping[str, TrainedRun], path: Path, *, example: int = 0) -> None:
    """Show one run, or two side by side, on one example from the first run's test data.

    The keys of `subjects` label the columns. Example 0 is of a typical length.
    """
    if len(subjects) not in {1, 2}:
        raise InputError(f"A page shows one run or two, not {len(subjects)}.")
    runs = observe(subjects, example)
    first = next(iter(runs.values()))
    vocabulary = first.vocabulary
    environment = Environment(
        loader=PackageLoader("ablate.inspection"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    page = environment.get_template("page.html").render(
        summaries={label: _summary(subjects[label], run) for label, run in runs.items()},
        task=type(first.task).__name__,
        about=inspect.cleandoc(type(first.task).__doc__ or "").partition("\n\n")[0],
        example=example,
        steps=first.steps,
        spans=list(_spans(first)),
        ticks=_time_ticks(first.steps or 1),
        words=[vocabulary[i] for i in first.traced.batch.inputs[0].tolist()] if vocabulary else [],
        stories=[story(run, vocabulary) for run in runs.values()] if vocabulary else [],
        sections=[section for section in _sections(list(runs.values())) if section.rows],
    )
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(page, encoding="utf-8")


def _sections(runs: Sequence[Observation]) -> Iterator[Section]:
    def rows(draw: Callable[[Observation], Iterable[Panel]]) -> list[Row]:
        return _rows([list(draw(run)) for run in runs])

    if not runs[0].vocabulary:
        yield Section("Input, target and output", "", rows(behaviour_panels))
    for title, about, draw in _MEMORY_SECTIONS:
        columns = [list(draw(run.traced)) if memory.is_dnc(run.traced) else [] for run in runs]
        yield Section(title, about, _rows(columns))
    ticks = shared_ticks(runs)
    yield Section("Reach into the past", "", rows(lambda run: gradient_panels(run, ticks)))
    yield Section(
        "Other traced values",
        "Under the names that the model's trace gives them.",
        rows(lambda run: memory.other_panels(run.traced)),
        folded=any(memory.is_dnc(run.traced) for run in runs),
    )


def _rows(columns: Sequence[Sequence[Panel]]) -> list[Row]:
    by_title = [{panel.title: panel for panel in column} for column in columns]
    captions = {panel.title: panel.caption for column in columns for panel in column}
    return [
        Row(title, caption, [panels.get(title) for panels in by_title])
        for title, caption in captions.items()
    ]


def _summary(subject: TrainedRun, run: Observation) -> str:
    """How long the run has trained, and its scores on this example."""
    batch, outputs, _ = run.traced
    metrics = run.task.metrics(outputs, batch).items()
    scores = [f"{name} {total / count:.3g}" for name, (total, count) in metrics if count]
    trained = f"After {subject.step:,} training steps. " if hasattr(subject, "step") else ""
    return f"{trained}On this example: {', '.join(scores)}." if scores else trained


def _spans(run: Observation) -> Iterator[Span]:
    batch = run.traced.batch
    if batch.mask is None or batch.mask.shape[1:] != (run.steps,):
        return
    phases = batch.groups if has_phases(batch) else None
    parts = batch.mask[0].long() if phases is None else torch.where(batch.mask, phases, 0)[0]
    start = 0
    for part, steps in groupby(parts.tolist()):
        label = "" if not part else "answer" if phases is None else f"answers, phase {part}"
        count = len(list(steps))
        yield Span(start, count, label)
        start += count


def _time_ticks(steps: int) -> list[int]:
    locator = MaxNLocator(max(8, steps // 50), integer=True, steps=[1, 2, 5, 10])
    return [round(tick) for tick in locator.tick_values(0, steps) if 0 <= tick < steps]
