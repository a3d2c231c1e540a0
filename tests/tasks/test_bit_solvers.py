"""Each task's targets follow from its inputs. The solvers read one step at a time, as a model
does, and share no code with the tasks. They return one answer per step, or None."""

import pytest
import torch

from ablate.tasks.associative_recall import AssociativeRecall
from ablate.tasks.copy import Copy
from ablate.tasks.delayed_cue import DelayedCue
from ablate.tasks.key_value import KeyValue
from ablate.tasks.key_value_two_way import KeyValueTwoWay
from ablate.tasks.repeat_copy import RepeatCopy


def solve_copy(steps):
    stored, playing = [], False
    for step in steps:
        if playing:
            assert not any(step)
            yield stored.pop(0)
            playing = bool(stored)
        else:
            stored.append(step)
            playing = step[-1] == 1
            assert not (playing and any(step[:-1]))
            yield None
    assert not stored


def solve_associative_recall(steps):
    items, item, ends, answer = [], [], 0, []
    for step in steps:
        if ends == 2:
            assert not any(step)
            yield answer.pop(0)
            continue
        if step[-2:] == (0, 0):
            item.append(step)
        else:
            assert sum(step) == 1
            ends += step[-1]
            if ends == 2:
                assert items.count(item) == 1
                answer = list(items[items.index(item) + 1])
            items, item = [*items, item], []
        yield None
    assert ends == 2 and not answer


def solve_key_value(steps, flag_steps=((1,), (1,))):
    width = len(flag_steps[0])
    bits = (len(steps[0]) - width) // 2
    by_key, by_value, phase = {}, {}, 0
    for step in steps:
        first, second, flags = step[:bits], step[bits : 2 * bits], step[-width:]
        if any(flags):
            assert flags == flag_steps[phase] and not any(first + second)
            phase += 1
            yield None
        elif phase == 0:
            assert first not in by_key and second not in by_value
            by_key[first], by_value[second] = second, first
            yield None
        else:
            assert not any(second)
            yield (by_key if phase == 1 else by_value).pop(first)
    assert phase == len(flag_steps) and not by_key
    assert width == 1 or not by_value


def solve_two_way(steps):
    return solve_key_value(steps, flag_steps=((1, 0), (0, 1), (1, 1)))


def solve_delayed_cue(steps):
    (cue,) = [step[:-2] for step in steps if step[-2]]
    for step in steps:
        assert not (step[-1] and any(step[:-1]))
        yield cue if step[-1] else None


CASES = [
    (Copy(), solve_copy),
    (Copy(bits=1, min_length=1, max_length=3), solve_copy),
    (RepeatCopy(), solve_copy),
    (RepeatCopy(bits=3, min_length=1, max_length=2, min_repeats=2, max_repeats=3), solve_copy),
    (AssociativeRecall(), solve_associative_recall),
    (AssociativeRecall(bits=2, item_length=1, max_items=4), solve_associative_recall),
    (AssociativeRecall(bits=3, item_length=3, max_items=11), solve_associative_recall),
    (AssociativeRecall(bits=20, item_length=4, max_items=3), solve_associative_recall),
    (KeyValue(), solve_key_value),
    (KeyValue(bits=2, min_words=1, max_words=4, sorted_keys=False), solve_key_value),
    (KeyValueTwoWay(), solve_two_way),
    (KeyValueTwoWay(bits=9, max_words=11, sorted_keys=False), solve_two_way),
    (DelayedCue(), solve_delayed_cue),
    (DelayedCue(bits=1, lag=0), solve_delayed_cue),
]


@pytest.mark.parametrize(("task", "solve"), CASES, ids=[type(task).__name__ for task, _ in CASES])
def test_targets_follow_from_inputs(task, solve):
    generator = torch.Generator().manual_seed(0)
    batches = [task.train_batch(5, generator) for _ in range(12)]
    for batch in [*batches, *task.test_batches(2, generator)]:
        assert batch.inputs.shape[-1] == task.input_size
        assert batch.inputs.unique().tolist() == [-1, 1]
        for inputs, targets, mask in zip(batch.inputs, batch.targets, batch.mask, strict=True):
            answers = list(solve([tuple(step) for step in (inputs > 0).int().tolist()]))
            assert mask.tolist() == [answer is not None for answer in answers]
            assert targets.tolist() == [list(a or [0] * task.output_size) for a in answers]
