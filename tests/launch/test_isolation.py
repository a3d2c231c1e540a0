"""A run's curve depends on its settings, its seed and its code, and on nothing else."""

import json
import random
import shutil
from pathlib import Path

import pytest

from ablate.launch.local import LocalLauncher
from ablate.runs.signals import StopRequest
from ablate.study.sweep import preflight
from ablate.training.status import status
from tests.support import meddling
from tests.support.lab import STUDY, Lab, train

pytestmark = pytest.mark.slow

AT_IMPORT = 'import meddling\nmeddling.MEDDLERS["{}"]()\nNet = meddling.Net\n'


def prepare(lab, chance):
    """Write a study that meddles in every way before its last cell. Return that cell's settings."""
    shutil.copy(meddling.__file__, lab.folder)
    kinds = chance.sample(sorted(meddling.MEDDLERS), len(meddling.MEDDLERS))
    (lab.folder / "at_import.py").write_text(AT_IMPORT.format(kinds[0]))
    width, seed = chance.randint(2, 9), chance.randrange(1000)
    optimizer = chance.choice(["adam", "rmsprop", "sgd"])
    variants = {kind: {"model.meddles": kind} for kind in kinds}
    variants |= {"at import": {"model": {"_target_": "at_import.Net"}}}
    lab.write(
        base={
            "model": {"_target_": "meddling.Net", "width": 1},
            "task": {"_target_": "meddling.Table"},
            "optimizer": optimizer,
            "train": {"steps": 12, "eval_every": 4, "allow": ["overlap"]},  # It tests on its table.
        },
        switches={},
        variants=variants | {"Last": {"model.width": width}},
        seeds=[seed],
        probes={"again": {"_target_": "meddling.loss_again"}},
    )
    return width, seed, optimizer


@pytest.mark.parametrize("trial", range(3))
def test_a_run_is_the_same_alone_and_after_others_have_meddled(lab, pool, trial):
    prepare(lab, random.Random(trial))
    jobs = lab.jobs()
    preflight(pool, {job.label: job for job in jobs}, "here")
    assert train(pool, jobs) == {}
    *_, alone = lab.jobs(f"results_dir={lab.folder / 'alone'}")
    with LocalLauncher(1, 1, StopRequest()) as another:
        assert train(another, [alone]) == {}

    curves = lab.curves()
    assert curves[alone.folder.run_id] == (alone.folder / "metrics.jsonl").read_bytes()
    assert len(set(curves.values())) == len(jobs), "Every meddler changes its own curve."
    run = jobs[-1].folder.read()
    assert status(jobs[-1]).readings["again"].values == [("loss", None, run.rows[-1]["loss"])]


def test_runs_share_no_open_file_that_a_module_holds(lab, pool, capsys):
    (lab.folder / "gains.txt").write_text("1234")
    lab.edit("FAULT_STEP = 15", 'FAULT_STEP = 15\nGAINS = (HERE / "gains.txt").open("rb", 0)')
    lab.edit("self.steps = 0", "self.steps = 0\n        assert GAINS.read(1) == b'1'")
    assert train(pool, lab.jobs()) == {}
    assert capsys.readouterr().err.count("leaves open files behind") == 1


@pytest.mark.parametrize("trial", range(2))
def test_every_command_gives_a_cell_the_same_bytes(tmp_path, trial):
    def last_curve(way, *arguments):
        with Lab(tmp_path / way) as lab:
            width, seed, optimizer = prepare(lab, random.Random(100 + trial))
            run_id = lab.jobs()[-1].folder.run_id
            for group, config in {
                "model": {"_target_": "meddling.Net", "width": width},
                "task": {"_target_": "meddling.Table"},
            }.items():
                (folder := lab.folder / "conf" / group).mkdir(parents=True)
                Path(folder, "mine.yaml").write_text(json.dumps(config))
            if arguments[0] == "train":
                arguments += (
                    "train.allow=[overlap]",
                    "task=mine",
                    f"optimizer={optimizer}",
                    f"seed={seed}",
                )
                arguments += ("train.steps=12", "train.eval_every=4", "--config-dir", "conf")
            for number, kind in enumerate(meddling.MEDDLERS):
                config = {"_target_": "meddling.Net", "meddles": kind}
                (lab.folder / "conf" / "model" / f"m{number}.yaml").write_text(json.dumps(config))
            lab.run(*arguments)
            return lab.curves()[run_id]

    sweep = ("sweep", "study=toy.yaml")
    alone = last_curve("alone", "train", "model=mine")
    assert last_curve("only", *sweep, "only.variants=[Last]") == alone
    assert last_curve("last", *sweep, "workers=1") == alone
    assert last_curve("beside", *sweep, "workers=2") == alone
    assert last_curve("multirun", "train", "-m", "model=m0,m1,m2,m3,m4,m5,mine") == alone


AT_THE_TOP = {
    "a start method": (
        "import multiprocessing as mp; mp.set_start_method('spawn')",
        "assert mp.get_start_method() == 'spawn'",
    ),
    "a busy process pool": (
        "import multiprocessing as mp\nwith mp.Pool(1) as p: p.map_async(time.sleep, [600]); "
        "time.sleep(0.3)",
        "",
    ),
    "native threads": (
        "import numba, numpy; total = numba.njit(lambda x: (x + x).sum(), parallel=True)\n"
        "total(numpy.ones(9))",
        "assert total(numpy.ones(9)) == 18",
    ),
    "random draws": (
        "import numpy, random; draw = lambda: {torch.rand(()).item(), numpy.random.rand(), "
        "random.random()}; FIRST = draw()",
        "assert not draw() & FIRST",
    ),
    "loader workers": (
        "from torch.utils.data import DataLoader",
        "assert len(list(DataLoader(range(4), num_workers=2))) == 4",
    ),
}


@pytest.mark.parametrize("kind", AT_THE_TOP)
def test_what_modules_do_as_they_are_imported_works_in_the_run(lab, pool, kind):
    at_import, in_task = AT_THE_TOP[kind]
    lab.edit("FAULT_STEP = 15", f"FAULT_STEP = 15\n{at_import}")
    lab.edit("self.validated = validated", f"self.validated = validated\n        {in_task}")
    assert train(pool, lab.jobs("timeout=120")[:1]) == {}
    assert lab.steps_taken() == 40


def test_a_module_that_read_the_data_is_imported_again_when_that_changes(lab, pool):
    lab.edit("FAULT_STEP = 15", 'FAULT_STEP = 15\nGAIN = float((HERE / "gain.txt").read_text())')
    lab.edit("validated: bool = False", "validated: bool = False, path=None")
    lab.edit('return {"miss@1"', 'return {"gain": (GAIN, 1), "miss@1"')
    task = STUDY["base"]["task"] | {"path": "gain.txt", "_files_": ["path"]}
    lab.write(base=STUDY["base"] | {"task": task})
    for gain in (1, 2):
        (lab.folder / "gain.txt").write_text(str(gain))
        assert train(pool, [job := lab.jobs()[0]]) == {}
        assert job.folder.read().rows[0]["gain"] == gain
