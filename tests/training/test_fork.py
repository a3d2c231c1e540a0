"""`train.fork_at`, and the stages of our own loop."""

import pytest
import torch

from ablate.errors import InputError
from ablate.training.checkpoint import load_checkpoint
from ablate.training.status import status
from tests.support.lab import STUDY, Lab, carry
from tests.support.staged import sweep

FORK = "train.fork_at=15"  # between two evaluations


def saved(spec):
    return load_checkpoint(spec.folder / "checkpoint.pt")


def curve(spec):
    return (spec.folder / "metrics.jsonl").read_bytes()


def as_bytes(value):
    if isinstance(value, dict):
        return {key: as_bytes(item) for key, item in value.items()}
    return value.numpy().tobytes() if isinstance(value, torch.Tensor) else value


@pytest.mark.parametrize(
    "settings",
    [
        (),
        ("task.validated=true", "task.select=val_loss", "schedule=cosine", "optimizer.lr=0.5"),
        ("task.threshold=100", "train.eval_every=2"),  # solved before the fork
    ],
)
def test_the_forked_base_equals_an_unforked_run_byte_for_byte(lab, settings):
    lab.write(switches={}, seeds=1)
    lab.train(*settings)
    [whole], steps = lab.jobs(*settings), lab.steps_taken()
    [forked] = lab.jobs(FORK, *settings)
    carry(forked.before, until=4)
    carry(forked.before)
    carry(forked, until=22)
    carry(forked)
    assert forked.run_id != whole.run_id
    assert curve(forked) == curve(whole)
    assert as_bytes(saved(forked)) == as_bytes(saved(whole))
    assert lab.steps_taken() == 2 * steps


def test_variants_share_the_start_and_keep_their_own_settings(lab):
    variants = {
        "still": {"optimizer.lr": 0.0},
        "own": {"optimizer.foreach": False, "optimizer.lr": 0.0},
        "grouped": {"optimizer.groups": {"layers.2.*": {"lr": 0.0}}},
        "frozen": {"edits.top": {"freeze": "layers.2"}},
        "regrouped": {"optimizer.groups": {"layers.0.*": {"lr": 0.02}}},
        "plain": {"optimizer": "sgd"},
    }
    lab.write(switches={}, variants=variants, seeds=1)
    assert sweep(lab, FORK) == {}
    runs = {spec.variant: spec for spec in lab.jobs(FORK)}
    assert len(lab.curves()) == 8
    assert len({curve(spec).splitlines()[0] for spec in runs.values()}) == 1
    start = saved(runs["Toy"].before)["network"]
    moved = {
        name: {key[13] for key, now in saved(spec)["network"].items() if not now.equal(start[key])}
        for name, spec in runs.items()
    }
    both, first = {"0", "2"}, {"0"}
    assert list(moved.values()) == [both, set(), set(), first, first, both, both]
    for name in ("still", "own", "grouped"):
        assert {int(s["step"]) for s in saved(runs[name])["optimizer"]["state"].values()} == {40}
    assert curve(runs["regrouped"]) == curve(runs["Toy"]), "Each weight got its own moments."
    assert "started afresh" in status(runs["plain"]).result.warnings[0]


def test_weights_that_do_not_fit_are_refused_by_name_before_any_training(lab):
    message = (
        r"Toy-W on \w+: its weights do not fit the fork: model.layers.0.weight is 8x3, and 4x3"
    )
    with pytest.raises(InputError, match=message):
        sweep(lab, FORK)
    assert lab.curves() == {}
    lab.write(switches={"W": {"model.width": 8, "train.fork_at": None}})
    lab.study.write_text(lab.study.read_text().replace("steps: 40", "steps: 40\n    fork_at: 15"))
    assert [len(spec.chain) for spec in lab.jobs()] == [2, 1, 2, 1]
    with pytest.raises(InputError, match=r"runs end at step 10\. Fork earlier"):
        lab.jobs("train.steps=10")


def test_a_fork_of_a_diverged_start_has_its_curve(lab):
    lab.write(switches={}, seeds=1)
    lab.misbehave(width_4="nan")
    lab.train()
    assert sweep(lab, "train.fork_at=20") == {}
    [forked], [whole] = lab.jobs("train.fork_at=20"), lab.jobs()
    assert (status(forked).state, curve(forked)) == ("diverged", curve(whole))


def test_a_script_evaluates_our_loop_and_prepares_for_it(tmp_path):
    with Lab(tmp_path) as lab:
        lab.edit("bias: bool = False):", "bias: bool = False, size: str = ''):")
        lab.edit("self.width = width", "self.width = width = int(Path(size).read_text())")
        (tmp_path / "prepare.py").write_text("open('width', 'w').write('6')")
        (tmp_path / "measure.py").write_text(
            "import os, sys; print('megabytes:', os.path.getsize(sys.argv[1]) / 1e6)"
        )
        stages = {
            "before.script": "python prepare.py",
            "model.size": "${before_dir}/width",
            "after.script": "python measure.py ${run_dir}/checkpoint.pt",
            "task.metric": "megabytes",
            "task.direction": "min",
        }
        lab.write(base=STUDY["base"] | stages, switches={}, seeds=1)
        assert sweep(lab) == {}
        [run] = lab.jobs()
        assert saved(run.training)["network"]["model.layers.0.weight"].shape == (6, 3)
        size = (run.training.folder / "checkpoint.pt").stat().st_size
        assert status(run).judgement[1:4] == (40, None, size / 1e6)
        lab.results = lab.results.rename(tmp_path / "moved")
        assert status(lab.jobs()[0]).changes == []

        lab.edit("self.steps = 0", "self.steps, self.size = 0, size")
        lab.edit("self.steps += 1", "self.steps += 1; self.steps == 30 and open(self.size, 'w')")
        [failure] = sweep(lab, "stale=rerun").values()
        assert "PermissionError: ablate keeps runs from writing to" in failure
        assert (lab.jobs()[0].chain[0].output / "width").read_text() == "6"
