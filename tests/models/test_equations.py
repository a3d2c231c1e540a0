"""Each equation of the reference against plain loops over numbers."""

import math
from itertools import product

import pytest
import torch
from torch.testing import assert_close

from ablate.models.dnc import equations

EPSILON = 1e-6
CELLS, WORD, HEADS = range(5), range(3), range(2)


def draw(*axes):
    return torch.rand([len(axis) for axis in axes], dtype=torch.float64)


def one_sample(equation, *arguments):
    """Run the equation on the second sample of a batch, so that a mixed-up axis shows."""
    result = equation(*(torch.stack([torch.rand_like(x), x]) for x in arguments))
    return result[1] if isinstance(result, torch.Tensor) else [part[1] for part in result]


def assert_equal(got, wanted):
    assert_close(got, torch.tensor(wanted, dtype=torch.float64), rtol=1e-10, atol=1e-14)


@pytest.mark.parametrize("scale", [1, 1e-6])  # at the second, the place of epsilon matters
def test_lookup(scale):
    memory, keys = scale * (draw(CELLS, WORD) - 0.5), draw(HEADS, WORD) - 0.5
    strengths, masks = 1 + 5 * draw(HEADS), draw(HEADS, WORD)
    got = one_sample(equations.lookup, memory, keys, strengths, masks[:, None])
    for r in HEADS:
        scores = []
        for i in CELLS:
            key = [keys[r, w] * masks[r, w] for w in WORD]
            word = [memory[i, w] * masks[r, w] for w in WORD]
            dot = sum(key[w] * word[w] for w in WORD)
            cosine = dot / (math.hypot(*key) * math.hypot(*word) + EPSILON)
            scores.append(math.exp(strengths[r] * cosine))
        assert_equal(got[r], [score / sum(scores) for score in scores])


def test_lookup_in_zero_memory_is_uniform_with_finite_gradients():
    memory, keys = torch.zeros(1, 4, 3, requires_grad=True), torch.rand(1, 1, 3, requires_grad=True)
    weights = equations.lookup(memory, keys, torch.ones(1, 1), torch.ones(()))
    weights[0, 0, 0].backward()
    assert weights.flatten().tolist() == [0.25] * 4
    assert memory.grad.isfinite().all() and not keys.grad.any()


def test_retention():
    gates, read = draw(HEADS), draw(HEADS, CELLS)
    wanted = [math.prod(1 - gates[r] * read[r, i] for r in HEADS) for i in CELLS]
    assert_equal(one_sample(equations.retention, gates, read), wanted)


def test_usage_passes_no_gradient_to_the_write():
    before, written, kept = (draw(CELLS).requires_grad_() for _ in range(3))
    got = one_sample(equations.usage, before, written, kept)
    got.sum().backward()
    assert written.grad is None and before.grad.all()
    with torch.no_grad():
        wanted = [(before[i] + written[i] - before[i] * written[i]) * kept[i] for i in CELLS]
    assert_equal(got, wanted)


@pytest.mark.parametrize(
    "usage", [[0.9, 0.2, 0.7, 0.1, 0.4], [0.5, 0.3, 0.5, 0.3, 1.0], [0.0] * 5, [1.0] * 5]
)
def test_allocation_breaks_ties_by_index(usage):
    used = [u * (1 - EPSILON) + EPSILON for u in usage]
    wanted = [
        (1 - used[i]) * math.prod(used[j] for j in CELLS if (used[j], j) < (used[i], i))
        for i in CELLS
    ]
    assert_equal(one_sample(equations.allocation, torch.tensor(usage, dtype=torch.float64)), wanted)


def test_write_weights():
    free, content, allocating, gate = draw(CELLS), draw(CELLS), draw([0]), draw([0])
    wanted = [gate[0] * (allocating[0] * free[i] + (1 - allocating[0]) * content[i]) for i in CELLS]
    assert_equal(one_sample(equations.write_weights, free, content, allocating, gate), wanted)


def test_deallocate():
    memory, kept = draw(CELLS, WORD), draw(CELLS)
    wanted = [[memory[i, w] * kept[i] for w in WORD] for i in CELLS]
    assert_equal(one_sample(equations.deallocate, memory, kept), wanted)


def test_write():
    memory, weights, erase, vector = draw(CELLS, WORD), draw(CELLS), draw(WORD), draw(WORD)
    got = one_sample(equations.write, memory, weights, erase, vector)
    for i, w in product(CELLS, WORD):
        assert_close(got[i, w], memory[i, w] * (1 - weights[i] * erase[w]) + weights[i] * vector[w])


def test_links():
    links, precedence, weights = draw(CELLS, CELLS), draw(CELLS), draw(CELLS)
    got = one_sample(equations.links, links, precedence, weights)
    for i, j in product(CELLS, CELLS):
        updated = (1 - weights[i] - weights[j]) * links[i, j] + weights[i] * precedence[j]
        assert_close(got[i, j], updated * (i != j))


def test_precedence():
    before, weights = draw(CELLS), draw(CELLS) / 5
    wanted = [(1 - sum(weights)) * before[i] + weights[i] for i in CELLS]
    assert_equal(one_sample(equations.precedence, before, weights), wanted)


def test_follow():
    links, read = draw(CELLS, CELLS), draw(HEADS, CELLS)
    forward, backward = one_sample(equations.follow, links, read)
    for r, i in product(HEADS, CELLS):
        assert_close(forward[r, i], sum(links[i, j] * read[r, j] for j in CELLS))
        assert_close(backward[r, i], sum(links[j, i] * read[r, j] for j in CELLS))


def test_links_lead_from_each_write_to_the_next():
    cell, links, precedence = torch.eye(5)[:, None], torch.zeros(1, 5, 5), torch.zeros(1, 5)
    for written in (3, 0, 4):
        links = equations.links(links, precedence, cell[written])
        precedence = equations.precedence(precedence, cell[written])
    forward, backward = equations.follow(links, cell[0][None])
    assert torch.equal(forward[0], cell[4]) and torch.equal(backward[0], cell[3])


@pytest.mark.parametrize("scale", [1, 1e-6, 0])
def test_sharpen(scale):
    weights, sharpness = scale * draw(HEADS, CELLS), 1 + 5 * draw(HEADS)
    got = one_sample(equations.sharpen, weights, sharpness)
    for r in HEADS:
        powers = [(weights[r, i] + EPSILON) ** sharpness[r] for i in CELLS]
        assert_equal(got[r], [power / sum(powers) for power in powers])


def test_read_weights():
    modes, ways = draw(HEADS, range(3)), draw(range(3), HEADS, CELLS)
    got = one_sample(equations.read_weights, modes, *ways)
    for r, i in product(HEADS, CELLS):
        assert_close(got[r, i], sum(modes[r, way] * ways[way, r, i] for way in range(3)))


def test_read():
    memory, weights = draw(CELLS, WORD), draw(HEADS, CELLS)
    wanted = [[sum(weights[r, i] * memory[i, w] for i in CELLS) for w in WORD] for r in HEADS]
    assert_equal(one_sample(equations.read, memory, weights), wanted)
