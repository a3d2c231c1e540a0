"""Each mechanism measurement on a constructed trace whose answer is known."""

import math

import pytest
import torch
from torch import nn

from ablate import DNC, LSTM, Batch, InputError, probes
from ablate.models.tracing import without_padding
from ablate.tasks.copy import Copy
from ablate.tasks.key_value_two_way import KeyValueTwoWay
from tests.support.in_memory import InMemory

MECHANISMS = [
    probes.mask_shift,
    probes.freed_cell_lookups,
    probes.freed_cell_match,
    probes.freed_cell_size,
    probes.link_entropy,
    probes.read_modes,
]
SMALL = {"hidden_size": 8, "cells": 4, "word_size": 4, "backend": "reference"}


def measure(probe, *, mask=None, groups=None, **trace):
    """Run a probe on one sequence. Each argument lists that sequence's values step by step."""
    trace = {name: torch.tensor([steps], dtype=torch.float32) for name, steps in trace.items()}
    zeros = torch.zeros(1, next(iter(trace.values())).shape[1], 1)
    mask, groups = (None if labels is None else torch.tensor([labels]) for labels in (mask, groups))

    class Scripted(nn.Module):
        def __init__(self, input_size, output_size):
            super().__init__()

        def trace(self, inputs):
            return zeros, trace

    class OneSequence:
        input_size = output_size = 1

        def test_batches(self, batch_size, generator):
            yield Batch(zeros, zeros, mask, groups=groups)

    return {name: value for name, value, _ in probe(InMemory(Scripted, OneSequence))}


LEFT, RIGHT, WHOLE = [[1, 1, 0, 0]], [[0, 0, 1, 1]], [[1, 1, 1, 1]]


@pytest.mark.parametrize(
    ("masks", "between", "within"),
    [
        ([LEFT, LEFT, RIGHT, RIGHT], 1, 0),
        ([LEFT, LEFT, WHOLE, WHOLE], 0.5, 0),
        ([LEFT, RIGHT, LEFT, RIGHT], 0, 1),
        ([WHOLE, WHOLE, [[0.1] * 4], [[0.1] * 4]], 0, 0),  # a lookup ignores the mask's scale
        ([[[1, 0.5, 0, 0]]] * 2 + [[[0.5, 1, 0, 0]]] * 2, 0.6, 0),  # and sees its square
        ([LEFT + LEFT] * 2 + [RIGHT + LEFT] * 2, 0.5, 0),  # one head of two switches
    ],
)
def test_mask_shift(masks, between, within):
    found = measure(probes.mask_shift, read_masks=[masks[-1], *masks], groups=[0, 1, 1, 2, 2])
    assert found == pytest.approx({"between phases": between, "within a phase": within})


def test_link_entropy_is_in_bits_and_counts_answer_steps_only():
    found = measure(
        probes.link_entropy,
        mask=[False, True, True],
        forward_weights=[WHOLE, [[0, 1, 0, 0]], [[0.1, 0.1, 0, 0]]],
        backward_weights=[LEFT, [[0, 0, 0, 0]], [[0.5, 0.25, 0.25, 0]]],
    )
    assert found == pytest.approx({"forward": (0 + 1) / 2, "backward": (2 + 1.5) / 2}, abs=1e-3)


def test_read_modes_average_over_answer_steps_and_heads():
    modes = [[[1, 0, 0], [1, 0, 0]], [[0, 1, 0], [0.2, 0, 0.8]]]
    found = measure(probes.read_modes, mask=[False, True], read_modes=modes)
    assert found == pytest.approx({"backward": 0.1, "content": 0.5, "forward": 0.4})


# Cells 0 and 1 are written, cell 0 is free on steps 2 and 3, and step 4 writes it again.
# Cells 2 and 3 are never used, so they are not freed either.
LIFE_OF_A_CELL = {
    "write_weights": [[1, 0, 0, 0], [0, 1, 0, 0], [0] * 4, [0] * 4, [1, 0, 0, 0]],
    "usage": [[0] * 4, [1, 0, 0, 0], [0.05, 1, 0, 0], [0.05, 1, 0, 0], [0.05, 1, 0, 0]],
}


def test_lookups_on_freed_cells_count_as_much_as_the_head_uses_them():
    on_cell_0 = [1, 1, 0.8, 0.2, 1]
    found = measure(
        probes.freed_cell_lookups,
        read_content=[[[weight, 0, 1 - weight, 0]] for weight in on_cell_0],
        read_modes=[[[0, content, 1 - content]] for content in [1, 1, 1, 0.5, 1]],
        **LIFE_OF_A_CELL,
    )
    assert found == pytest.approx({"on freed cells": (0.8 + 0.5 * 0.2) / 1.5, "if blind": 0.25})


def test_without_read_modes_every_lookup_counts_in_full():
    content = [[[weight, 0, 1 - weight, 0]] for weight in [1, 1, 0.8, 0.2, 1]]
    found = measure(probes.freed_cell_lookups, read_content=content, **LIFE_OF_A_CELL)
    assert found == pytest.approx({"on freed cells": 0.5, "if blind": 0.25})


def test_a_stored_mask_shrinks_both_its_cell_and_the_key():
    found = measure(
        probes.freed_cell_size,
        memory=[[[6, 8]] * 4] * 5,
        stored_masks=[[[0.5, 0]] * 4] * 5,
        read_keys=[[[3, 4]]] * 5,
        **LIFE_OF_A_CELL,
    )
    assert found["freed cells"] == pytest.approx(math.log10(4.5 / 1e-6))


@pytest.mark.parametrize(
    ("freed", "mask", "expected"),
    [
        ([6e-4, 8e-4], None, (math.log10(5e-3 / 1e-6), math.log10(50 / 1e-6))),
        ([6e-4, 8e-4], [0.5, 0], (math.log10(4.5e-4 / 1e-6), math.log10(4.5 / 1e-6))),
        ([0, 0], None, (-12, math.log10(50 / 1e-6))),
    ],
)
def test_size_of_freed_cells_beside_epsilon(freed, mask, expected):
    full, empty = [6, 8], [0, 0]
    found = measure(
        probes.freed_cell_size,
        memory=[[cell_0, full, empty, empty] for cell_0 in (full, full, freed, freed, full)],
        read_keys=[[[3, 4]]] * 5,
        **LIFE_OF_A_CELL,
        **({"read_masks": [[mask]] * 5} if mask else {}),
    )
    assert (found["freed cells"], found["cells in use"]) == pytest.approx(expected)


def test_nothing_is_said_about_freed_cells_where_none_is_freed():
    trace = {"usage": [[1, 0]], "write_weights": [[0, 0]], "read_modes": [[[0, 1, 0]]]}
    assert measure(probes.freed_cell_lookups, read_content=[[[1, 0]]], **trace) == {}


def test_probes_read_a_real_dncs_trace():
    options = SMALL | {"masking": True, "sharpness": True, "read_heads": 2}
    subject = InMemory(DNC, KeyValueTwoWay, model_options=options, max_words=4)
    assert sum(value for _, value, _ in probes.read_modes(subject)) == pytest.approx(1)
    assert [0 < value < 2 for _, value, _ in probes.link_entropy(subject)] == [True] * 2
    assert [0 < value < 1 for _, value, _ in probes.mask_shift(subject)] == [True] * 2


@pytest.mark.parametrize("probe", MECHANISMS)
def test_a_model_without_a_trace_gets_no_measurement(probe):
    assert not list(probe(InMemory(LSTM, KeyValueTwoWay)))


@pytest.mark.parametrize(("task", "masking"), [(Copy, True), (KeyValueTwoWay, False)])
def test_mask_shift_needs_masks_and_phases(task, masking):
    subject = InMemory(DNC, task, model_options=SMALL | {"masking": masking})
    assert not list(probes.mask_shift(subject, batches=1))


def test_a_traced_pass_gives_the_outputs_of_an_untraced_one():
    options = SMALL | {"masking": True, "sharpness": True, "deallocation": True, "backend": "auto"}
    subject = InMemory(DNC, Copy, model_options=options, max_length=4)
    passes = probes.traces(subject, "usage", batches=2)
    assert [traced.batch.inputs.shape[1] for traced in passes] == [8, 8]
    for batch, outputs, _ in passes:
        torch.testing.assert_close(outputs, subject.network()(batch), atol=1e-5, rtol=1e-4)
    with pytest.raises(InputError, match="`batches` must be at least 1"):
        probes.traces(subject, batches=0)


def test_padding_is_never_traced():
    tokens = torch.tensor([[1, 2, 0], [3, 4, 5], [6, 7, 0]])
    batch = without_padding(Batch(tokens, tokens, tokens > 0, torch.tensor([2, 3, 2])))
    assert batch.inputs.tolist() == batch.targets.tolist() == [[1, 2], [6, 7]]
    assert batch.mask.all()


def match_after_freeing(retention, **switches):
    """Two cells hold unrelated words. The second step frees the first, and writes over it."""

    class Scripted(DNC):
        def trace(self, inputs):
            outputs, trace = super().trace(inputs[:, :2])
            given = {
                "memory": [[[1, 0], [0, 1]], [[0, 1], [0, 1]]],
                "usage": [[1, 1], [retention, 1]],
                "retention": [[1, 1], [retention, 1]],
                "write_weights": [[0, 0], [1, 0]],
            }
            for name, steps in given.items():
                trace[name] = torch.tensor(steps).float().expand_as(trace[name])
            return outputs, trace

    options = SMALL | {"cells": 2, "word_size": 2} | switches
    found = probes.freed_cell_match(InMemory(Scripted, Copy, model_options=options))
    return {name: value for name, value, _ in found}


@pytest.mark.parametrize(
    ("retention", "switches", "weight"),
    [
        (0.0, {}, 1 / (1 + math.exp(-10))),
        (0.1, {"deallocation": True}, 1 / (1 + math.exp(-10))),  # a cosine ignores scale
        (0.0, {"deallocation": True, "stored_masks": True}, 0.5),
        (0.1, {"usage_lookup": True, "masking": True}, 0.1 * math.e / (0.1 * math.e + 1)),
    ],
)
def test_how_well_a_freed_cell_still_matches(retention, switches, weight):
    expected = {"still matches": weight * (1 + math.exp(-10)), "retention": retention}
    assert match_after_freeing(retention, **switches) == pytest.approx(expected, abs=1e-4)


def test_a_run_that_frees_nothing_still_has_a_match():
    untrained = InMemory(DNC, Copy, model_options=SMALL)
    assert list(probes.freed_cell_lookups(untrained)) == []
    assert next(probes.freed_cell_match(untrained))[:2] == ("still matches", 1)
