import math
from collections import Counter

import pytest
import torch

from ablate.errors import InputError
from ablate.tasks.associative_recall import AssociativeRecall
from ablate.tasks.copy import Copy
from ablate.tasks.delayed_cue import DelayedCue
from ablate.tasks.key_value import KeyValue
from ablate.tasks.key_value_two_way import KeyValueTwoWay
from ablate.tasks.repeat_copy import RepeatCopy

TASKS = [Copy, RepeatCopy, AssociativeRecall, KeyValue, KeyValueTwoWay, DelayedCue]


def seeded(seed=0):
    return torch.Generator().manual_seed(seed)


@pytest.mark.parametrize(
    ("task", "channels", "mean_steps"),
    [
        (Copy, (9, 9), 18),
        (RepeatCopy, (9, 9), 81),
        (AssociativeRecall, (10, 10), 43),
        (KeyValue, (13, 6), 20),
        (KeyValueTwoWay, (14, 6), 30),
        (DelayedCue, (6, 4), 22),
    ],
)
def test_defaults_give_the_papers_sizes(task, channels, mean_steps):
    task, generator = task(), seeded()
    assert (task.input_size, task.output_size) == channels
    trained = [task.train_batch(1, generator).inputs.shape[1] for _ in range(1000)]
    tested = [batch.inputs.shape[1] for batch in task.test_batches(1, generator)]
    assert sum(trained) / 1000 == pytest.approx(mean_steps, rel=0.06)
    assert sum(tested) / 16 == pytest.approx(mean_steps, rel=0.01)


@pytest.mark.parametrize("task", TASKS)
def test_a_batch_depends_on_its_generator_alone(task):
    global_state = torch.get_rng_state()
    first, again, other = (task().train_batch(4, seeded(seed)).inputs for seed in (1, 1, 2))
    assert torch.equal(first, again)
    assert not torch.equal(first, other)
    assert not torch.equal(first[0], first[1]) or not torch.equal(first[2], first[3])
    assert torch.equal(global_state, torch.get_rng_state())


@pytest.mark.parametrize("longest", [2, 5, 17, 18, 100])
def test_evaluation_spans_the_lengths_evenly(longest):
    batches = Copy(max_length=longest).test_batches(3, seeded())
    counts = Counter(batch.inputs.shape[1] // 2 - 1 for batch in batches)
    assert (min(counts), max(counts), counts.total()) == (2, longest, 16)
    assert len(counts) == min(16, longest - 1)
    assert max(counts.values()) - min(counts.values()) <= 1


def test_loss_sums_over_all_steps_and_averages_over_the_batch():
    task = Copy(min_length=3, max_length=3)
    batch = task.train_batch(4, seeded())
    outputs = torch.randn(batch.targets.shape, generator=seeded(1))
    pairs = zip(outputs.flatten().tolist(), batch.targets.flatten().tolist(), strict=True)
    expected = sum(math.log1p(math.exp(-logit if bit else logit)) for logit, bit in pairs) / 4
    assert task.loss(outputs, batch).item() == pytest.approx(expected, rel=1e-5)


def test_delayed_cue_scores_only_its_last_step():
    task = DelayedCue(lag=3)
    batch = task.train_batch(2, seeded())
    outputs = torch.zeros(batch.targets.shape)
    outputs[:, :-1] = 50
    assert task.loss(outputs, batch).item() == pytest.approx(4 * math.log(2))


def test_bit_error_counts_every_output_of_the_answer_steps_only():
    task = Copy(min_length=3, max_length=3)
    batch = task.train_batch(2, seeded())
    outputs = batch.targets * 2 - 1
    outputs[:, :4] *= -1
    outputs[0, 5, 2] *= -1
    outputs[1, 7, 8] *= -1
    assert task.metrics(outputs, batch) == {"bit_error": (2, 2 * 4 * 9)}


@pytest.mark.parametrize("sorted_keys", [True, False])
def test_keys_ascend_only_when_asked_and_queries_never_do(sorted_keys):
    task = KeyValue(min_words=16, sorted_keys=sorted_keys)
    numbers = (task.train_batch(8, seeded()).inputs[..., :6] > 0).float() @ 2.0 ** torch.arange(6)
    assert (numbers[:, :16].diff() > 0).all(1).tolist() == [sorted_keys] * 8
    assert not (numbers[:, 17:33].diff() > 0).all(1).any()


def test_two_way_batches_label_their_rounds_of_queries():
    batch = KeyValueTwoWay(min_words=2, max_words=2).train_batch(3, seeded())
    assert batch.groups.tolist() == [[0, 0, 0, 1, 1, 0, 2, 2, 0]] * 3


@pytest.mark.parametrize(
    ("task", "options", "message"),
    [
        (Copy, {"bits": 0}, "task.bits must be at least 1"),
        (Copy, {"max_length": 1}, r"task.max_length \(1\) is below task.min_length \(2\)"),
        (RepeatCopy, {"min_repeats": 0}, "task.min_repeats must be at least 1"),
        (AssociativeRecall, {"min_items": 1}, "task.min_items must be at least 2"),
        (AssociativeRecall, {"bits": 1}, "only 8 different"),
        (KeyValueTwoWay, {"max_words": 65}, "only 64 different"),
        (DelayedCue, {"lag": -1}, "task.lag must be at least 0"),
    ],
)
def test_impossible_options_are_refused(task, options, message):
    with pytest.raises(InputError, match=message):
        task(**options)
