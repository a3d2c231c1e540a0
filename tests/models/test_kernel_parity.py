"""The kernel against the reference: outputs, and every gradient by name."""

import pytest
import torch

from ablate import DNC
from tests.models.parity import (
    MSD,
    VARIANTS,
    disagreements,
    random_case,
    results,
    set_field,
    variant_name,
)

TOLERANCE = 3e-4
SHUT, OPEN = -30.0, 30.0  # beyond the interface's clamp


def assert_backends_agree(model, inputs, lengths=None, tolerance=TOLERANCE):
    fused, reference = (results(model, name, inputs, lengths) for name in ("fused", "reference"))
    assert not disagreements(fused, reference, tolerance)


@pytest.mark.parametrize("seed", range(96))
def test_random_sizes_switches_and_lengths(seed):
    assert_backends_agree(*random_case(seed))


@pytest.mark.parametrize(
    ("hidden", "cells", "word", "heads", "batch", "time"),
    [
        (32, 16, 16, 1, 16, 81),
        (128, 64, 32, 1, 16, 43),
        (32, 16, 32, 1, 16, 30),
        (256, 256, 64, 4, 2, 20),
    ],
)
def test_the_papers_sizes(hidden, cells, word, heads, batch, time):
    model = DNC(9, 9, hidden_size=hidden, cells=cells, word_size=word, read_heads=heads, **MSD)
    assert_backends_agree(model, torch.randn(batch, time, 9).sign(), tolerance=2e-3)


@pytest.mark.parametrize("switches", VARIANTS, ids=variant_name)
def test_the_smallest_sizes(switches):
    model = DNC(1, 1, hidden_size=1, cells=1, word_size=1, **switches)
    assert_backends_agree(model, torch.randn(1, 4, 1))


@pytest.mark.parametrize("switches", VARIANTS, ids=variant_name)
@pytest.mark.parametrize(
    "logits",
    [
        {"write_vector": 0.0},
        {"write_key": 0.0, "read_keys": 0.0},
        {"write_gate": SHUT},
        {"write_gate": OPEN, "allocation_gate": OPEN, "free_gates": SHUT, "erase_vector": OPEN},
        {"write_gate": OPEN, "allocation_gate": SHUT, "write_strength": OPEN},
        {"free_gates": OPEN, "read_strengths": OPEN, "read_modes": [SHUT, OPEN, SHUT] * 2},
        {"read_masks": SHUT, "write_mask": OPEN, "forward_sharpness": OPEN},
    ],
    ids=["zero-memory", "zero-keys", "no-writes", "full", "by-content", "freeing", "masked-out"],
)
def test_zero_vectors_and_saturated_gates(switches, logits):
    model = DNC(5, 4, hidden_size=12, cells=6, word_size=7, read_heads=2, **switches)
    for name in logits.keys() & model.interface.fields.keys():
        set_field(model, name, logits[name])
    # Some gradients are exactly zero here, so both backends return only their rounding.
    assert_backends_agree(model, torch.randn(3, 10, 5), tolerance=1e-3)


def test_a_saturated_controller():
    model = DNC(5, 4, **MSD)
    assert_backends_agree(model, 300 * torch.randn(3, 6, 5))


@pytest.mark.parametrize("threads", [2, 3])
@pytest.mark.parametrize("lengths", [[14, 14], [3, 14, 0, 9, 14], [14]], ids=str)
def test_threads_give_the_same_gradients_to_rounding(threads, lengths):
    model = DNC(20, 30, hidden_size=128, cells=256, word_size=32, read_heads=4, **MSD)
    inputs, lengths = torch.randn(len(lengths), 14, 20), torch.tensor(lengths)
    alone = results(model, "fused", inputs, lengths)
    torch.set_num_threads(threads)
    assert not disagreements(results(model, "fused", inputs, lengths), alone, 1e-5)


@pytest.mark.parametrize("seed", range(16))
def test_evaluation_gives_the_outputs_of_training(seed):
    model, inputs, _ = random_case(seed)
    inputs = inputs.repeat(1, 5, 1)  # long enough to use the untaped slots more than once
    lengths = torch.randint(inputs.shape[1] + 1, (len(inputs),))
    model.use_backend("fused")
    with torch.no_grad():
        evaluated = model(inputs, lengths)
    assert torch.equal(evaluated, model(inputs, lengths))


def test_the_comparison_notices_a_switch():
    model, inputs = DNC(5, 4, deallocation=True), torch.randn(2, 6, 5)
    with_switch = results(model, "fused", inputs)
    model.deallocation = False
    assert "outputs" in disagreements(with_switch, results(model, "reference", inputs), TOLERANCE)
