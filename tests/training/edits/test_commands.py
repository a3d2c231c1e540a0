import pytest

from ablate import InputError, load_run
from ablate.config.options import SWEEP_OPTIONS
from ablate.runs.mlflow.entry import entry_of
from ablate.study.adhoc import adhoc_of
from ablate.study.request import read_request
from ablate.training.runners import parse_settings
from ablate.training.trained import StoredRun
from tests.support.lab import STUDY, carry
from tests.training.edits.parts import changed

TANH = {"replace": "layers.1", "with": {"_target_": "torch.nn.Tanh"}}


def test_an_edited_run_resumes_exactly_and_loads_with_its_edits(lab):
    edits = {"a": TANH, "b": {"reset": "layers.0"}, "c": {"freeze": "layers.0"}}
    lab.write(base=STUDY["base"] | {"edits": edits}, switches={}, seeds=1)
    [whole], [broken] = lab.jobs(), lab.jobs(f"results_dir={lab.folder / 'other'}")
    carry(whole)
    assert [carry(broken, until=15), carry(broken)] == ["interrupted", "finished"]
    assert broken.folder.read().rows == whole.folder.read().rows

    params = entry_of(whole.folder, lab.grid().members()[0], parse_settings).params
    assert params["edits.freeze"] == "['layers.0']"
    assert params["edits.replace.layers.1._target_"] == "torch.nn.Tanh"

    run = StoredRun(whole.folder, whole.folder.read_config(parse_settings))
    model = run.network().model
    assert type(model.layers[1]).__name__ == "Tanh"
    assert changed(model, run.network(trained=False).model) == {"layers.2.weight", "layers.2.bias"}


@pytest.mark.slow
def test_a_dry_run_lists_matches_and_a_broken_shape_stops_the_sweep(lab):
    lab.write(switches={"D": {"edits.drop": {"remove": "*:Dropout"}}, "W": {"model.width": 8}})
    listing = lab.sweep_here("dry_run=true")
    assert listing.count("edits.drop (remove *:Dropout) matches layers.1.") == 1

    refusal = lab.sweep_here("edits.first={remove:layers.0}", code=2)
    assert "edits.first (remove layers.0) breaks the model in layers.2" in refusal
    assert "Traceback" not in refusal
    assert not lab.curves()


@pytest.mark.slow
def test_ablate_train_takes_edits_and_tells_their_runs_apart(lab):
    short = ["model=lstm", "task=copy", "train.steps=2", "train.eval_every=2"]
    lab.run("train", "-m", *short, "edits.a.freeze=null,output")
    new = "{_target_:torch.nn.Linear,in_features:old.in_features,out_features:old.out_features}"
    lab.run("train", *short, f"edits.b={{replace:output,with:{new}}}")

    grid = adhoc_of(read_request(["study=adhoc", f"results_dir={lab.results}"], SWEEP_OPTIONS))
    folders = {spec.variant.split("=")[1][:14]: spec.folder.path for spec in grid.runs}
    assert set(folders) == {"none", "freeze(output)", "replace(output"}
    assert grid.plan.reference.endswith("edits=none")
    assert not load_run(folders["freeze(output)"]).network().model.output.weight.requires_grad
    with pytest.raises(InputError, match="cannot make ablate import code"):
        load_run(folders["replace(output"])
