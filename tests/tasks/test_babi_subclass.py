"""A subclass of a built-in task does not inherit what its config declares."""

import shutil

from ablate.training.status import status
from tests.support.lab import train


def test_data_that_no_id_covers_make_a_run_stale(lab, pool, babi_folder):
    data = shutil.copytree(babi_folder, lab.folder / "stories")
    source = "from ablate.tasks.babi import Babi\n\nclass Stories(Babi): ...\n"
    (lab.folder / "mine.py").write_text(source)
    task = {"_target_": "mine.Stories", "path": str(data), "tasks": [1]}
    short = {"steps": 1, "eval_every": 1, "batch_size": 2}
    lab.write(base={"model": "lstm", "task": task, "train": short}, switches={}, seeds=1)
    assert train(pool, lab.jobs()) == {} and not status(lab.jobs()[0]).is_stale
    for path in data.rglob("qa1_*_train.txt"):
        path.write_text(2 * path.read_text())
    assert status(lab.jobs()[0]).is_stale
