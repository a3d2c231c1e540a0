import numpy as np
import pytest
import torch

from ablate import DNC
from ablate.models.dnc.mechanisms.page import freeing_moments, read_sources, share_kept
from tests.models.parity import set_field


def test_reads_are_traced_back_to_the_writes_that_still_fill_their_cells():
    first, second, neither = [1.0, 0.0], [0.0, 1.0], [0.0, 0.0]
    # One number per cell. Step 2 adds 3 to a cell that holds 1, and step 3 wipes the other cell.
    trace = {
        "write_weights": torch.tensor([first, second, first, neither]),
        "write_vector": torch.tensor([[1.0], [2.0], [3.0], [9.0]]),
        "memory": torch.tensor([[1.0, 0.0], [1.0, 2.0], [4.0, 2.0], [4.0, 0.0]])[..., None],
        "read_weights": torch.tensor([second, second, first, [0.5, 0.5]])[:, None],
    }
    expected = [[0, 0, 0, 0], [0, 1, 0, 0], [0.25, 0, 0.75, 0], [0.25, 0, 0.75, 0]]
    assert read_sources(trace).numpy() == pytest.approx(np.array(expected))


def test_a_cell_is_freed_only_if_it_was_in_use():
    # Cell 0 is written, then freed twice. Cell 1 is freed before its only write.
    trace = {
        "write_weights": torch.tensor([[1.0, 0.0], [0.0, 0.0], [0.0, 0.0], [0.0, 1.0]]),
        "usage": torch.tensor([[0.0, 0.0], [0.1, 0.0], [0.0, 0.0], [0.0, 0.0]]),
        "retention": torch.tensor([[1.0, 0.0], [0.1, 1.0], [0.0, 0.0], [1.0, 1.0]]),
    }
    assert freeing_moments(trace).nonzero().tolist() == [[1, 0]]


@pytest.mark.parametrize("deallocation", [False, True])
def test_unerased_content_is_kept_whole_or_under_d_by_its_retention(deallocation):
    torch.manual_seed(0)
    model = DNC(3, 2, cells=4, word_size=5, deallocation=deallocation)
    set_field(model, "erase_vector", -30.0)
    with torch.no_grad():
        trace = {name: rows[0] for name, rows in model.trace(torch.randn(1, 6, 3))[1].items()}
    expected = trace["retention"] if deallocation else torch.ones(6, 4)
    torch.testing.assert_close(share_kept(trace)[1:], expected[1:], atol=1e-4, rtol=0)
