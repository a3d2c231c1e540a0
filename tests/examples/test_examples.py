import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
import torch

from examples.departures.departures import GroupClippedRMSprop, OneMatrixDNC
from examples.transformer.transformer import HELD_OUT, Sorting, Transformer
from tests.release.pages import example, write_files
from tests.support.in_process import command, working_in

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


@pytest.fixture
def folder(tmp_path):
    with working_in(tmp_path):
        yield tmp_path


def sweep_and_inspect(files, folder, name, variant, *overrides):
    """Return the first seed's runs by variant, and the page of `variant`."""
    write_files(files, folder / "my éxample")
    study = [f"study=my éxample/{name}.yaml", "study.seeds=1", *overrides]
    command("sweep", *study, "workers=1")
    command("inspect", *study, f"model={variant}", "out=page.html")
    runs = pd.read_csv(folder / "results" / name / "runs.csv", index_col="variant")
    return runs, (folder / "page.html").read_text(encoding="utf-8")


@pytest.mark.slow
@example("transformer")
def test_the_transformer_study_finds_that_sorting_needs_positions(files, folder):
    blind = "Transformer without positions"
    runs, page = sweep_and_inspect(files, folder, "transformer", blind, "train.steps=120")
    assert len(runs) == 6
    assert runs["final"]["Transformer"] < 0.3 < 0.6 < runs["final"][blind]
    assert "attention, layer 2" in page


@pytest.mark.slow
@example("cell_mask")
def test_the_cell_mask_study_adds_one_interface_field(files, folder):
    runs, page = sweep_and_inspect(files, folder, "cell_mask", "DNC-MC", "train.steps=25")
    assert runs["backend"].to_dict() == {
        "DNC": "fused",
        "DNC-M": "fused",
        "DNC-C": "compiled",
        "DNC-MC": "compiled",
    }
    hidden_size, word_size = 32, 12
    assert runs["parameters"]["DNC-C"] - runs["parameters"]["DNC"] == (hidden_size + 1) * word_size
    assert "Read mask" in page and "cell_masks" in page


@pytest.mark.slow
@example("cells")
def test_the_cells_study_trains_every_variant_compiled(files, folder):
    runs, page = sweep_and_inspect(files, folder, "cells", "GRU", "train.steps=50")
    assert len(runs) == 4 and set(runs["backend"]) == {"compiled"}
    assert "Gradient" in page


@pytest.mark.slow
@example("digits")
def test_the_digits_study_trains_a_cnn_on_a_plain_data_set(files, folder):
    write_files(files, folder)
    study = ["study=digits_cnn.yaml", "study.seeds=1", "train.epochs=6"]
    command("sweep", *study, "workers=1")
    command("inspect", *study, "model=CNN-N", "out=page.html")
    runs = pd.read_csv(folder / "results/digits_cnn/runs.csv", index_col="variant")
    assert runs["parameters"]["CNN-N"] - runs["parameters"]["CNN"] == 4 * 2 * 16
    assert len(runs) == 8 and runs["final"]["CNN-NR"] > 0.9


CUT_BY_HAND = """
import ablate, torch, transformers
model = ablate.load_model("minilm.yaml", *{overrides!r}, variant="top removed").bert
plain = transformers.AutoModel.from_pretrained({name!r})
del plain.encoder.layer[3:]
tokens = torch.tensor([[101, 1996, 2143, 2001, 2986, 102]])
torch.testing.assert_close(model(tokens).pooler_output, plain(tokens).pooler_output)
"""


@pytest.mark.slow
@example("minilm")
def test_the_minilm_study_edits_a_pretrained_encoder_and_stores_little(files, folder, minilm):
    def megabytes(results):
        files = (each for kind in ("runs", "mlartifacts") for each in results.glob(f"{kind}/**/*"))
        return sum(each.stat().st_size for each in files if each.is_file()) / 1e6

    write_files(files, folder)
    command("sweep", "study=minilm.yaml", "study.seeds=1", "workers=1")
    runs = pd.read_csv(folder / "results/minilm/runs.csv", index_col="variant")
    trainable = runs["trainable_parameters"]
    assert trainable["frozen"] == 384 * 385 + 2 * 385 and trainable["top reset"] == trainable.max()
    assert runs["final"]["MiniLM"] > 0.8 and megabytes(folder / "results") < 1

    frozen = ("edits.words.freeze=bert", "train.keep=last", "train.epochs=1", "results_dir=frozen")
    command(
        "sweep",
        "study=minilm.yaml",
        "only.variants=[top removed]",
        "only.seeds=[0,1,2,3]",
        *frozen,
        "workers=1",
    )
    assert len(list(folder.glob("frozen/runs/*/checkpoint.pt"))) == 4
    assert megabytes(folder / "frozen") < 10
    script = CUT_BY_HAND.format(overrides=frozen, name=minilm)
    subprocess.run([sys.executable, "-c", script], cwd=folder, check=True)


@pytest.mark.parametrize("study", ["digits/digits_cnn.yaml", "minilm/minilm.yaml"])
def test_a_study_on_a_data_set_takes_at_most_25_lines(study):
    assert len((EXAMPLES / study).read_text().splitlines()) <= 25
