"""Absurd sizes are refused when a task is built, before it draws or downloads anything."""

import inspect

import pytest
import torch

from ablate import InputError
from ablate.tasks import options
from ablate.tasks.associative_recall import AssociativeRecall
from ablate.tasks.babi import Babi
from ablate.tasks.copy import Copy
from ablate.tasks.delayed_cue import DelayedCue
from ablate.tasks.key_value import KeyValue
from ablate.tasks.key_value_two_way import KeyValueTwoWay
from ablate.tasks.repeat_copy import RepeatCopy

BIT_TASKS = [AssociativeRecall, Copy, DelayedCue, KeyValue, KeyValueTwoWay, RepeatCopy]
SIZES = [
    (task, name)
    for task in [*BIT_TASKS, Babi]
    for name, parameter in inspect.signature(task).parameters.items()
    if parameter.annotation is int
]


@pytest.mark.parametrize(("task", "name"), SIZES)
def test_every_size_has_a_limit(task, name, tmp_path):
    data = {"path": tmp_path} if task is Babi else {}
    with pytest.raises(InputError, match=rf"task\.{name} is 10,000,000, and the limit is \d"):
        task(**{name: 10_000_000}, **data)


@pytest.mark.parametrize("task", BIT_TASKS)
def test_the_limit_on_a_sequence_counts_the_longest_that_is_drawn(task, monkeypatch):
    sizes = {"min_length": 14} if task is RepeatCopy else {}
    batches = task(**sizes).test_batches(1, torch.Generator())
    _, steps, channels = max(batch.inputs.shape for batch in batches)
    monkeypatch.setattr(options, "MAX_VALUES", steps * channels - 1)
    with pytest.raises(InputError, match=f"has {steps} steps of {channels} inputs"):
        task(**sizes)
