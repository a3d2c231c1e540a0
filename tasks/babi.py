"""bAbI question answering (Weston et al. 2015), trained on all tasks jointly."""

import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple, cast

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from ablate.errors import InputError
from ablate.interfaces import Batch
from ablate.tasks.babi_download import official_archive
from ablate.tasks.babi_files import read_files, task_numbers
from ablate.tasks.babi_stories import SENTENCE_ENDS, Sentence, Story, parse_stories
from ablate.tasks.options import MAX_WIDTH, within

BLANK = 0  # the token of think steps, answer steps and padding, and the target off the answers
MAX_THINK_STEPS = 1_000
EVALUATION_BATCH = 16  # scores do not depend on it, and the paper's batch of 2 is slow


class TaskStory(NamedTuple):
    task: int
    story: Story


class Babi:
    """A story is shown word by word. After each question come a few blank steps to think, then one
    blank step for each word of the answer.

    Inputs and targets are indices into `vocabulary`, and `Batch.groups` holds each story's task.
    """

    sentence_ends = SENTENCE_ENDS  # where the inspection page starts a new line

    def __init__(
        self,
        path: str | Path | None = None,
        subset: str = "en-10k",
        tasks: Sequence[int] | None = None,
        think_steps: int = 3,
        embedding_size: int | None = 128,
        validation_fraction: float = 0.0,
    ) -> None:
        self.think_steps = within("think_steps", think_steps, 0, MAX_THINK_STEPS)
        self._is_one_hot = embedding_size is None
        if embedding_size is not None:
            within("embedding_size", embedding_size, 1, MAX_WIDTH)
        self.tasks = task_numbers(tasks)
        if not 0 <= validation_fraction < 1:
            raise InputError(
                f"task.validation_fraction must lie in [0, 1), not {validation_fraction}."
            )
        self.splits = _load_splits(
            official_archive() if path is None else path, subset, self.tasks, validation_fraction
        )

        sentences = {s for split in self.splits.values() for _, story in split for s in story}
        words = {word for sentence in sentences for word in sentence.words + sentence.answer}
        self.vocabulary = ("", *sorted(words))
        self.output_size = len(self.vocabulary)
        self.input_size = embedding_size or self.output_size
        if self.input_size > MAX_WIDTH:
            raise InputError(
                f"{self.input_size:,} words are too many to be one-hot. Set task.embedding_size."
            )
        tokens = {word: token for token, word in enumerate(self.vocabulary)}
        self._encoded = {sentence: self._encode(sentence, tokens) for sentence in sentences}

    def make_encoder(self) -> nn.Module:
        words = len(self.vocabulary)
        if self._is_one_hot:
            return cast(nn.Module, nn.Embedding.from_pretrained(torch.eye(words), freeze=True))
        return nn.Embedding(words, self.input_size)

    def train_batch(self, batch_size: int, generator: torch.Generator) -> Batch:
        examples = self.splits["train"]
        chosen = torch.randint(len(examples), (batch_size,), generator=generator)
        return self._batch([examples[index] for index in chosen.tolist()])

    def test_batches(self, batch_size: int, generator: torch.Generator) -> Iterator[Batch]:
        return self._batches_by_length(self.splits["test"], batch_size)

    def validation_batches(self, batch_size: int, generator: torch.Generator) -> Iterator[Batch]:
        return self._batches_by_length(self.splits["valid"], batch_size)

    def loss(self, outputs: Tensor, batch: Batch) -> Tensor:
        answers = batch.mask
        total = cross_entropy(outputs[answers], batch.targets[answers], reduction="sum")
        return total / len(outputs)

    def metrics(self, outputs: Tensor, batch: Batch) -> dict[str, tuple[float, float]]:
        """Return the loss per story, and each task's percentage of wrong answer words."""
        assert batch.mask is not None and batch.groups is not None
        wrong = ((outputs.argmax(-1) != batch.targets) & batch.mask).sum(1)
        asked = batch.mask.sum(1)
        stories = len(outputs)
        metrics = {"loss": (self.loss(outputs, batch).item() * stories, float(stories))}
        for task in sorted(set(batch.groups.tolist())):
            rows = batch.groups == task
            metrics[f"error/{task}"] = 100 * float(wrong[rows].sum()), float(asked[rows].sum())
        return metrics

    def _encode(self, sentence: Sentence, tokens: dict[str, int]) -> tuple[list[int], list[int]]:
        """Return a sentence's inputs and targets, which are equally long."""
        shown = [tokens[word] for word in sentence.words]
        answer = [tokens[word] for word in sentence.answer]
        if answer:
            shown += [BLANK] * self.think_steps
        return shown + [BLANK] * len(answer), [BLANK] * len(shown) + answer

    def _length(self, example: TaskStory) -> int:
        return sum(len(self._encoded[sentence][0]) for sentence in example.story)

    def _batches_by_length(self, examples: list[TaskStory], batch_size: int) -> Iterator[Batch]:
        ordered = sorted(examples, key=self._length)
        size = max(batch_size, EVALUATION_BATCH)
        for start in range(0, len(ordered), size):
            yield self._batch(ordered[start : start + size])

    def _batch(self, examples: list[TaskStory]) -> Batch:
        lengths = np.array([self._length(example) for example in examples])
        inputs, targets = np.full((2, len(examples), lengths.max()), BLANK)
        for row, (_, story) in enumerate(examples):
            encoded = [self._encoded[sentence] for sentence in story]
            inputs[row, : lengths[row]] = [token for shown, _ in encoded for token in shown]
            targets[row, : lengths[row]] = [token for _, wanted in encoded for token in wanted]
        groups = np.array([example.task for example in examples])
        return Batch(*map(torch.from_numpy, (inputs, targets, targets != BLANK, lengths, groups)))


def _load_splits(
    path: str | Path, subset: str, tasks: Sequence[int], validation_fraction: float
) -> dict[str, list[TaskStory]]:
    splits: dict[str, list[TaskStory]] = {"train": [], "valid": [], "test": []}
    files = read_files(path, subset, tasks)
    if validation_fraction and any(part.split == "valid" for part in files):
        raise InputError(
            f"The subset {subset} has its own validation files. Set task.validation_fraction=0."
        )
    for (task, split), file in files.items():
        examples = [TaskStory(task, story) for story in parse_stories(file)]
        if validation_fraction and split == "train":
            kept = len(examples) - math.ceil(round(validation_fraction * len(examples), 6))
            if not kept:
                raise InputError(
                    f"task.validation_fraction leaves nothing of {file.name} to train on. Lower it."
                )
            splits["valid"] += examples[kept:]
            examples = examples[:kept]
        splits[split] += examples
    return splits
