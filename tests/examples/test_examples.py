import shutil
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
import torch

from examples.departures.departures import GroupClippedRMSprop, OneMatrixDNC
from examples.transformer.transformer import HELD_OUT, Sorting, Transformer

EXAMPLES = Path(__file__).parents[2] / "examples"
PARTS = {"positions": True, "residual": True, "norm": True, "feedforward": True, "dropout": 0.5}


def transformer(**changes):
    torch.manual_seed(0)
    return Transformer(4, 10, layers=2, heads=2, max_length=5, **PARTS | changes)


@pytest.mark.parametrize("part", PARTS)
def test_leaving_out_any_part_changes_what_the_transformer_computes(part):
    inputs = torch.linspace(-1, 1, 20).view(1, 5, 4)
    full, ablated = transformer(), transformer(**{part: type(PARTS[part])()})
    ablated.load_state_dict(full.state_dict(), strict=False)
    outputs = []
    for model in (full, transformer(), ablated):
        torch.manual_seed(1)
        outputs.append(model(inputs))
    assert torch.equal(outputs[0], outputs[1])
    assert not torch.allclose(outputs[0], outputs[2], atol=1e-3)


def test_without_positions_the_transformer_is_blind_to_order():
    model, inputs = transformer(positions=False).eval(), torch.randn(3, 5, 4)
    torch.testing.assert_close(model(inputs.flip(1)), model(inputs).flip(1))


def test_sorting_has_sorted_targets_and_three_disjoint_splits():
    task = Sorting(length=4, training_size=200, width=4)
    batch = task.train_batch(8, torch.Generator())
    assert batch.targets.tolist() == [sorted(row) for row in batch.inputs.tolist()]
    rows = [
        tuple(row)
        for split in (task.test, task.validation, task.training)
        for row in split.tolist()
    ]
    assert len(set(rows)) == len(rows) > 2 * HELD_OUT


def test_each_group_is_clipped_by_its_own_norm():
    large, small = torch.zeros(2, requires_grad=True), torch.zeros(2, requires_grad=True)
    large.grad, small.grad = torch.tensor([30.0, 40.0]), torch.tensor([3.0, 4.0])
    GroupClippedRMSprop([{"params": [large]}, {"params": [small]}], clip_norm=10.0).step()
    assert large.grad.tolist() == pytest.approx([6, 8])
    assert small.grad.tolist() == [3, 4]
    assert (large < 0).all()


def test_one_xavier_matrix_has_the_bound_of_its_whole_width_and_stays_on_the_kernel():
    torch.manual_seed(0)
    model = OneMatrixDNC(9, 9, masking=True, sharpness=True)
    hidden, plain, masks, sharpness = 32, 72, 32, 2
    bound = (6 / (hidden + plain + masks + sharpness)) ** 0.5
    assert 0.99 * bound < model.interface.linear.weight.abs().max() <= bound
    assert model.use_backend("auto") == "fused"


def ablate(folder, *arguments):
    command = [sys.executable, "-m", "ablate", *arguments]
    finished = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    assert finished.returncode == 0, finished.stdout + finished.stderr


def sweep_and_inspect(folder, example, variant, *overrides):
    """Return the first seed's runs by variant, and the page of `variant`."""
    shutil.copytree(EXAMPLES / example, folder / "my éxample")
    study = [f"study=my éxample/{example}.yaml", "study.seeds=1", *overrides]
    ablate(folder, "sweep", *study, "workers=1")
    ablate(folder, "inspect", *study, f"model={variant}", "out=page.html")
    runs = pd.read_csv(folder / "results" / example / "runs.csv", index_col="variant")
    return runs, (folder / "page.html").read_text(encoding="utf-8")


@pytest.mark.slow
def test_the_transformer_study_finds_that_sorting_needs_positions(tmp_path):
    blind = "Transformer without positions"
    runs, page = sweep_and_inspect(tmp_path, "transformer", blind, "train.steps=120")
    assert len(runs) == 6
    assert runs["final"]["Transformer"] < 0.3 < 0.6 < runs["final"][blind]
    assert "attention, layer 2" in page


@pytest.mark.slow
def test_the_cell_mask_study_adds_one_interface_field(tmp_path):
    runs, page = sweep_and_inspect(tmp_path, "cell_mask", "DNC-MC", "train.steps=25")
    assert runs["backend"].to_dict() == {
        "DNC": "fused",
        "DNC-M": "fused",
        "DNC-C": "reference",
        "DNC-MC": "reference",
    }
    hidden_size, word_size = 32, 12
    assert runs["parameters"]["DNC-C"] - runs["parameters"]["DNC"] == (hidden_size + 1) * word_size
    assert "Read mask" in page and "cell_masks" in page
