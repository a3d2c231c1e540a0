"""Jobs wait in Slurm's queue as pickles, perhaps across an upgrade."""

import pickle

import pytest

from ablate.config.goal import open_goal


@pytest.mark.parametrize("model", [open_goal("f1", "max", 0.9)])
def test_a_field_that_an_earlier_release_lacked_takes_its_default(model):
    earlier = model.model_copy()
    del vars(earlier)["score"]
    assert pickle.loads(pickle.dumps(earlier)).model_dump() == model.model_dump()
