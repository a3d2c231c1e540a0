import pytest

from tests.models.compiler.random_cells import verdict


@pytest.mark.parametrize(
    "seed", [0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(1, 50))]
)
def test_a_random_cell_agrees_with_the_loop(seed):
    assert verdict(seed) == ("agrees", "")
