"""The page of `ablate inspect`, which shows what one or two trained runs do on one example."""

import inspect
import math
from base64 import b64encode
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from io import BytesIO
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple

import matplotlib.style
import numpy as np
import torch
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from torch import Tensor, nn
from torch.nn.functional import one_hot

from ablate.errors import InputError
from ablate.interfaces import Batch, Task, TrainedRun
from ablate.models.tracing import Traced, has_phases, run_traced, select
from ablate.panels import (
    BLUE,
    INK,
    MAX_ROWS,
    RED,
    Heatmap,
    Panel,
    Section,
    as_table,
    heatmap,
    is_binary,
    paint,
    shade,
    values_panel,
)
from ablate.probes.gradients import STAGES, gradient_norms
from ablate.report.formats.webpage import render
from ablate.runs.files import write_atomically
from ablate.training.tasks import example_scores

SUPERSCRIPTS = str.maketrans("-0123456789", "⁻⁰¹²³⁴⁵⁶⁷⁸⁹")


class Observation(NamedTuple):
    """What one run does on one example. Its tensors keep a batch axis of length 1."""

    task: Task
    model: nn.Module
    traced: Traced
    gradients: Mapping[str, Tensor]  # stage -> [1, steps up to the last answer]; may be empty

    @property
    def steps(self) -> int | None:
        """The length of the time axis, or None if inputs and outputs do not share one."""
        inputs, outputs = self.traced.batch.inputs, self.traced.outputs
        is_sequence = inputs.ndim == (3 if inputs.is_floating_point() else 2) and outputs.ndim == 3
        return inputs.shape[1] if is_sequence and inputs.shape[1] == outputs.shape[1] else None

    @property
    def vocabulary(self) -> Sequence[str] | None:
        """The task's words, if the example is a sequence of tokens with a token for each target."""
        batch = self.traced.batch
        is_text = not batch.inputs.is_floating_point() and batch.inputs.shape == batch.targets.shape
        return getattr(self.task, "vocabulary", None) if is_text and self.steps else None

    @property
    def sentence_ends(self) -> set[str]:
        return set(getattr(self.task, "sentence_ends", ".?"))


class Word(NamedTuple):
    """One token of a text example, or the model's predicted token with the expected one."""

    text: str
    expected: str | None = None  # set where `text` is the model's answer


class Row(NamedTuple):
    """One row of the inspection page: each run's panel with the same title, side by side."""

    title: str
    caption: str
    panels: Sequence[Panel | None]  # one per run; None where a run has nothing to show


class Block(NamedTuple):
    """One section of the page, with the runs' panels side by side in its rows."""

    title: str
    about: str
    rows: Sequence[Row]
    folded: bool = False


class Span(NamedTuple):
    """A labelled range of the example's time steps: input only, or one phase of its targets."""

    start: int
    steps: int
    label: str  # empty between answers


def write_page(subjects: Mapping[str, TrainedRun], path: Path, *, example: int = 0) -> None:
    """Write an HTML page that shows what one or two trained runs do on one test example.

    The keys of `subjects` label the columns. `example` indexes the first run's test data, where
    example 0 is of a typical length.
    """
    if len(subjects) not in {1, 2}:
        raise InputError(f"A page shows one run or two, not {len(subjects)}.")
    runs = _observe(subjects, example)
    first = next(iter(runs.values()))
    vocabulary = first.vocabulary
    sections = [block for block in _blocks(list(runs.values())) if block.rows]
    tokens = first.traced.batch.inputs[0]
    page = render(
        "inspection.html",
        summaries={label: _summary(subjects[label], run) for label, run in runs.items()},
        task=type(first.task).__name__,
        about=inspect.cleandoc(type(first.task).__doc__ or "").partition("\n\n")[0],
        example=example,
        steps=first.steps,
        spans=list(_spans(first)),
        ticks=_time_ticks(first.steps or 1),
        words=[vocabulary[token] for token in tokens.tolist()] if vocabulary else [],
        sentence_ends=first.sentence_ends,
        stories=[_story(run, vocabulary) for run in runs.values()] if vocabulary else [],
        sections=sections,
        gutter=_gutter(sections),
    )
    write_atomically(path, page)


def _observe(subjects: Mapping[str, TrainedRun], example: int) -> dict[str, Observation]:
    """Run each trained model on one test example of the first, recording traces and gradients."""
    tasks = {label: subject.task() for label, subject in subjects.items()}
    batches = {label: subject.batches(tasks[label]) for label, subject in subjects.items()}
    first, *others = subjects
    for label, subject in subjects.items():
        _require_tensors(subject, batches[label][0])
    batch = _choose(batches[first], example)
    for other in others:
        ours, theirs = (_format(tasks[label], batches[label][0]) for label in (first, other))
        if differences := [aspect for aspect in ours if ours[aspect] != theirs[aspect]]:
            raise InputError(
                f"{first} and {other} cannot run on the same input: their tasks differ in "
                f"{' and '.join(differences)}. Inspect them one at a time."
            )

    observations = {}
    for label, subject in subjects.items():
        networks = {trained: subject.network(trained=trained) for trained in STAGES.values()}
        norms = {stage: gradient_norms(networks[key], batch) for stage, key in STAGES.items()}
        gradients = {stage: values for stage, values in norms.items() if values is not None}
        traced = run_traced(networks[True], batch)
        observations[label] = Observation(tasks[label], networks[True].model, traced, gradients)
    return observations


@torch.no_grad()
def _require_tensors(subject: TrainedRun, batch: Batch) -> None:
    is_plain = all(isinstance(each, Tensor) and len(each) for each in batch[:2])
    if not is_plain or not isinstance(subject.network(trained=False)(batch), Tensor):
        raise InputError(
            "A page needs one tensor each as input, output and target. To look inside this model, "
            "use ablate.load_model."
        )


def _choose(batches: Sequence[Batch], example: int) -> Batch:
    """Return test example number `example`, as a batch of one.

    Numbering starts at the middle batch and takes one example from each batch in turn, so that
    example 0 is of a typical length and the next ones differ from it.
    """
    middle = len(batches) // 2
    turns = [*batches[middle:], *batches[:middle]]
    places = sorted((row, i) for i, batch in enumerate(turns) for row in range(len(batch.inputs)))
    if not 0 <= example < len(places):
        raise InputError(f"example must lie between 0 and {len(places) - 1}, not {example}.")
    row, turn = places[example]
    return select(turns[turn], [row])


def _format(task: Task, batch: Batch) -> dict[str, object]:
    """Return the input size, output size and vocabulary, which compared runs' tasks must share."""
    inputs = batch.inputs
    width = task.input_size if inputs.is_floating_point() else None  # an embedding is a run's own
    return {
        "input size": (width, inputs.ndim),
        "output size": (task.output_size, batch.targets.ndim),
        "vocabulary": tuple(getattr(task, "vocabulary", ())),
    }


def _blocks(runs: Sequence[Observation]) -> Iterator[Block]:
    if not runs[0].vocabulary:
        yield Block("Input, target and output", "", _rows(map(_behaviour_panels, runs)))
    own = [_own_sections(run) for run in runs]
    for title, about in {each.title: each.about for column in own for each in column}.items():
        columns = (
            [panel for each in column if each.title == title for panel in each.panels]
            for column in own
        )
        yield Block(title, about, _rows(columns))
    ticks = _shared_ticks(runs)
    yield Block("Reach into the past", "", _rows(_gradient_panels(run, ticks) for run in runs))
    yield Block(
        "Other traced values",
        "Under the names that the model's trace gives them.",
        _rows(map(_other_panels, runs, own)),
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
    """Return the width in pixels of the margin that holds the heatmaps' row labels."""
    panels = (panel for block in sections for row in block.rows for panel in row.panels if panel)
    labels = (label for panel in panels for heatmap in panel.heatmaps for label in heatmap.labels)
    return min(140, max([48, *(7 * len(label) + 8 for label in labels)]))


def _summary(subject: TrainedRun, run: Observation) -> str:
    """Say how long the run has trained, and what it scores on this example."""
    batch, outputs, _ = run.traced
    scores = [f"{name} {x:.3g}" for name, x in example_scores(run.task, outputs, batch).items()]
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


def _behaviour_panels(observation: Observation) -> Iterator[Panel]:
    """Yield the panels of the input, the target and the output."""
    batch, outputs, _ = observation.traced
    inputs, targets, outputs = batch.inputs[0], batch.targets[0], outputs[0]
    timed = observation.steps is not None
    answers = torch.tensor(True) if batch.mask is None else batch.mask[0]

    if timed and not inputs.is_floating_point() and inputs.min() >= 0 and inputs.max() < MAX_ROWS:
        inputs = one_hot(inputs.long())
    yield values_panel("Input", inputs, timed=timed)

    if targets.shape == outputs.shape and is_binary(targets):
        wanted, given = targets.float(), outputs.sigmoid()
        wrong = (outputs > 0) != targets.bool()
    elif not targets.is_floating_point() and targets.shape == outputs.shape[:-1]:
        classes = torch.arange(outputs.shape[-1])
        wanted, given = (targets[..., None] == classes).float(), outputs.softmax(-1)
        guesses = outputs.argmax(-1, keepdim=True)
        wrong = (guesses == classes) & (guesses != targets[..., None]) & (targets[..., None] >= 0)
    else:
        yield values_panel("Target", targets, timed=timed and targets.shape[:1] == answers.shape)
        yield values_panel("Output", outputs, timed=timed)
        return

    if answers.shape == wrong.shape[:-1]:
        wrong &= answers[..., None]
    pictures = {
        "Target": ("What it should answer.", shade(as_table(wanted, timed), INK)),
        "Output": (
            "What it does answer, as probabilities. Mistakes are red.",
            paint(shade(as_table(given, timed), INK), as_table(wrong, timed), RED),
        ),
    }
    for title, (caption, pixels) in pictures.items():
        yield Panel(title, caption, [heatmap(pixels, "channel" if timed else "", timed=timed)])


def _story(observation: Observation, vocabulary: Sequence[str]) -> list[list[Word]]:
    """Decode a text example into lines of words, inserting the model's answer to each question."""
    batch, outputs, _ = observation.traced
    answers = torch.ones_like(batch.inputs, dtype=torch.bool) if batch.mask is None else batch.mask
    columns = (batch.inputs, batch.targets, outputs.argmax(-1), answers)
    lines: list[list[Word]] = [[]]
    line_is_over = False
    for shown, wanted, given, is_answer in zip(*(c[0].tolist() for c in columns), strict=True):
        if word := vocabulary[shown]:
            if line_is_over:
                lines.append([])
            lines[-1].append(Word(word))
            line_is_over = word in observation.sentence_ends
        if is_answer:
            lines[-1].append(Word(vocabulary[given] or "(blank)", vocabulary[wanted] or "(blank)"))
    return lines


def _own_sections(run: Observation) -> list[Section]:
    """Return the custom page sections that the model, or a submodule, draws in `page_sections`."""
    for module in run.model.modules():
        if hasattr(module, "page_sections"):
            if module is run.model:
                return _drawn_by(module, run)
            with suppress(KeyError):  # the wrapper does not pass this module's trace on
                return _drawn_by(module, run)
    return []


def _other_panels(run: Observation, own: list[Section]) -> Iterator[Panel]:
    """Yield a default heatmap for each traced tensor that the model's `own` sections leave out."""
    covered = {name for section in own for name in section.covers}
    for name, values in run.traced.trace.items():
        timed = values.shape[1:2] == run.traced.batch.inputs.shape[1:2]
        if name not in covered and values.numel():
            yield values_panel(name, values[0], timed=timed)


def _drawn_by(model: Any, run: Observation) -> list[Section]:
    def listed(things: Any, kind: type) -> list[Any]:
        found = list(things) if hasattr(things, "__iter__") else [things]
        if not all(isinstance(each, kind) for each in found):
            raise InputError(
                f"{type(model).__name__}.page_sections must yield ablate.panels.Section, each "
                "with a list of Panel. docs/reference/inspection.md has an example."
            )
        return found

    sections = listed(model.page_sections(run.traced), Section)
    return [section._replace(panels=listed(section.panels, Panel)) for section in sections]


def _shared_ticks(observations: Iterable[Observation]) -> list[int]:
    """Return the exponents of ten for the ticks of an axis that covers all gradient norms."""
    norms = [values.flatten() for each in observations for values in each.gradients.values()]
    powers = torch.cat([torch.ones(1), *norms]).log10()
    powers = powers[powers.isfinite()]
    low, high = math.floor(powers.min()), math.floor(powers.max()) + 1
    return [round(tick) for tick in MaxNLocator(5, integer=True).tick_values(low, high)]


def _gradient_panels(run: Observation, powers: list[int]) -> Iterator[Panel]:
    """Yield the plot of the gradient norms, with a grid line at each of the powers of ten."""
    if not run.gradients:
        return
    margin = (powers[1] - powers[0]) / 2  # The page centres each label in its share of the height.
    with matplotlib.style.context({"svg.hashsalt": "gradient"}, after_reset=True):
        figure = Figure()
        ax = figure.add_axes((0, 0, 1, 1), xlim=(0, run.steps))
        ax.set_ylim(powers[0] - margin, powers[-1] + margin)
        ax.set_axis_off()
        ax.hlines(powers, *ax.get_xlim(), color="#eef1f4", linewidth=1)
        for norms, colour in zip(run.gradients.values(), ("#9aa5b1", BLUE), strict=True):
            heights = norms[0].log10().clamp(powers[0], powers[-1]).tolist()
            ax.plot(np.arange(len(heights)) + 0.5, heights, color=colour, linewidth=2)
        figure.savefig(file := BytesIO(), format="svg", metadata={"Date": None})
    # The page stretches it along the time axis, which must not thicken the lines.
    svg = file.getvalue().replace(b"<svg ", b'<svg preserveAspectRatio="none" ')
    svg = svg.replace(b"<path ", b'<path vector-effect="non-scaling-stroke" ')
    labels = [f"10{str(power).translate(SUPERSCRIPTS)}" for power in reversed(powers)]
    yield Panel(
        "Gradient",
        "How much the last answer changes with each earlier input, on a log scale. A line that "
        "falls steadily to the left is a vanishing gradient; one that climbs is exploding.",
        [Heatmap(f"data:image/svg+xml;base64,{b64encode(svg).decode()}", 180, labels, timed=True)],
        note="Grey is before training, and blue after.",
    )
