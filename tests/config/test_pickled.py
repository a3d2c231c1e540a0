"""Jobs wait in Slurm's queue as pickles, perhaps across an upgrade."""

import pickle

import pytest

from ablate.config.goal import open_goal
from ablate.training.scripts.settings import ScriptScoring


@pytest.mark.parametrize("model", [open_goal("f1", "max", 0.9), ScriptScoring(metric="f1")])
def test_a_field_that_an_earlier_release_lacked_takes_its_default(model):
    earlier = model.model_copy()
    del vars(earlier)["score"]
    assert pickle.loads(pickle.dumps(earlier)).model_dump() == model.model_dump()
