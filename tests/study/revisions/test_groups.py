"""Grouping commits, where it is known which needs which."""

import random

import pytest

from ablate.study.revisions.groups import Group, grouped, together


def group(count, needs, vital=()):
    """`needs` has pairs (a, b): code with commit a and without commit b fails."""
    asked = set()

    def can_go(gone):
        asked.add(gone)
        return gone.isdisjoint(vital) and all(a in gone or b not in gone for a, b in needs)

    free, needed = grouped([Group([n]) for n in range(count)], can_go)
    return [sorted(each) for each in free], [sorted(each) for each in needed], len(asked)


@pytest.mark.parametrize(
    ("needs", "vital", "free", "needed"),
    [
        ([], [], [[0], [1], [2], [3], [4]], []),
        ([(3, 1)], [], [[0], [1, 3], [2], [4]], []),
        ([(4, 2), (2, 0)], [], [[0, 2, 4], [1], [3]], []),
        ([(4, 0), (2, 0)], [], [[0, 2, 4], [1], [3]], []),
        ([(1, 3)], [], [[0], [1, 3], [2], [4]], []),  # The later one mends the earlier.
        ([(4, 3)], [1], [[0], [2], [3, 4]], [[1]]),
        ([(2, 0)], [2], [[1], [3], [4]], [[0], [2]]),
    ],
)
def test_a_commit_goes_with_those_that_need_it(needs, vital, free, needed):
    assert group(5, needs, vital)[:2] == (free, needed)


@pytest.mark.parametrize("seed", range(30))
def test_groups_are_the_connected_commits(seed):
    draw = random.Random(seed)
    needs = [sorted(draw.sample(range(12), 2), reverse=True) for _ in range(draw.randrange(7))]
    connected = [Group([n]) for n in range(12)]
    for pair in needs:
        joined = [each for each in connected if each.intersection(pair)]
        connected = [each for each in connected if each not in joined] + [together(joined)]
    assert group(12, needs)[0] == sorted(map(sorted, connected))


def test_a_partner_among_many_takes_few_tries():
    assert group(200, [(150, 20)])[2] <= 200 + 12
