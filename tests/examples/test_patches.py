"""The example whose ideas are patches. test_tutorial.py trains it."""

from pathlib import Path

import torch

from tests.support.history import History

EXAMPLE = Path(__file__).parents[2] / "examples" / "patches"


def test_the_ideas_apply_together_and_none_lets_the_model_see_ahead(tmp_path):
    history = History(tmp_path, {path.name: path.read_text() for path in EXAMPLE.glob("*.py")})
    ideas = sorted(EXAMPLE.glob("ideas/*.patch"))
    assert len(ideas) == 6
    for idea in ideas:
        history.git("apply", str(idea))
    exec((tmp_path / "model.py").read_text(), names := {})
    model, text = names["Transformer"](5), torch.zeros(1, names["CONTEXT"], dtype=torch.long)
    is_moved = (model(text) != model(text.index_fill(1, torch.tensor(9), 1))).any(dim=2)[0]
    assert is_moved.nonzero().min() == 9
