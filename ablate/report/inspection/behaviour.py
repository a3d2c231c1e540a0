"""What a model was given, what it should have answered, and what it did answer."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import torch
from torch.nn.functional import one_hot

from ablate.panels import (
    INK,
    MAX_ROWS,
    RED,
    Panel,
    as_table,
    heatmap,
    is_binary,
    paint,
    shade,
    values_panel,
)
from ablate.report.inspection.example import Observation


class Word(NamedTuple):
    text: str
    expected: str | None = None  # set where `text` is the model's answer


def behaviour_panels(observation: Observation) -> Iterator[Panel]:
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


def story(observation: Observation, vocabulary: Sequence[str]) -> list[list[Word]]:
    """Return the example as lines of words, with the model's answers in their places."""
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
