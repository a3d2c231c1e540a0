"""Arrange the runs' panels side by side, and write them as one self-contained HTML file."""

import inspect
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

import torch
from jinja2 import Environment, PackageLoader, StrictUndefined
from matplotlib.ticker import MaxNLocator

from ablate.errors import InputError
from ablate.interfaces import TrainedRun
from ablate.models.tracing import has_phases
from ablate.panels import Panel
from ablate.report.inspection.behaviour import behaviour_panels, story
from ablate.report.inspection.example import Observation, observe
from ablate.report.inspection.gradient import gradient_panels, shared_ticks
from ablate.report.inspection.sections import other_panels, own_sections
from ablate.runs.files import write_atomically
from ablate.training.supervised.task import Supervised


class Row(NamedTuple):
    title: str
    caption: str
    panels: Sequence[Panel | None]  # one per run; None where a run has nothing to show


class Block(NamedTuple):
    """A section with every run's panels in its rows."""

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
        loader=PackageLoader("ablate.report.inspection"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    sections = [block for block in _blocks(list(runs.values())) if block.rows]
    page = environment.get_template("page.html").render(
        summaries={label: _summary(subjects[label], run) for label, run in runs.items()},
        task=type(first.task).__name__,
        about=inspect.cleandoc(type(first.task).__doc__ or "").partition("\n\n")[0],
        example=example,
        steps=first.steps,
        spans=list(_spans(first)),
        ticks=_time_ticks(first.steps or 1),
        words=[vocabulary[i] for i in first.traced.batch.inputs[0].tolist()] if vocabulary else [],
        sentence_ends=first.sentence_ends,
        stories=[story(run, vocabulary) for run in runs.values()] if vocabulary else [],
        sections=sections,
        gutter=_gutter(sections),
    )
    write_atomically(path, page)


def _blocks(runs: Sequence[Observation]) -> Iterator[Block]:
    if not runs[0].vocabulary:
        yield Block("Input, target and output", "", _rows(map(behaviour_panels, runs)))
    own = [own_sections(run) for run in runs]
    for title, about in {each.title: each.about for column in own for each in column}.items():
        columns = (
            [panel for each in column if each.title == title for panel in each.panels]
            for column in own
        )
        yield Block(title, about, _rows(columns))
    ticks = shared_ticks(runs)
    yield Block("Reach into the past", "", _rows(gradient_panels(run, ticks) for run in runs))
    yield Block(
        "Other traced values",
        "Under the names that the model's trace gives them.",
        _rows(map(other_panels, runs, own)),
        folded=any(own),
    )


def _rows(columns: Iterable[Iterable[Panel]]) -> list[Row]:
    by_title = [{panel.title: panel for panel in column} for column in columns]
    captions = {title: panel.caption for panels in by_title for title, panel in panels.items()}
    return [
        Row(title, caption, [panels.get(title) for panels in by_title])
        for title, caption in captions.items()
    ]


def _gutter(sections: Iterable[Block]) -> int:
    """Return the pixels that the pictures' labels need. One that is very long is wrapped."""
    panels = (panel for block in sections for row in block.rows for panel in row.panels if panel)
    labels = (label for panel in panels for heatmap in panel.heatmaps for label in heatmap.labels)
    return min(140, max([48, *(7 * len(label) + 8 for label in labels)]))


def _summary(subject: TrainedRun, run: Observation) -> str:
    """How long the run has trained, and its scores on this example."""
    batch, outputs, _ = run.traced
    if isinstance(run.task, Supervised):  # Its metrics, such as F1, are those of a whole split.
        metrics = {"loss": (run.task.loss(outputs, batch).item(), 1.0)}.items()
    else:
        metrics = dict(run.task.metrics(outputs, batch)).items()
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
