"""A subclass of a built-in task does not inherit what its config declares."""

import pytest

from ablate.study.sweep import preflight


@pytest.mark.parametrize(("declared", "warns"), [({}, True), ({"_files_": ["path"]}, False)])
def test_data_that_no_id_covers_is_warned_of(lab, pool, babi_folder, capsys, declared, warns):
    source = "from ablate.tasks.babi import Babi\n\nclass Stories(Babi): ...\n"
    (lab.folder / "mine.py").write_text(source)
    task = {"_target_": "mine.Stories", "path": str(babi_folder), "tasks": [1]} | declared
    lab.write(base={"model": "lstm", "task": task, "train.batch_size": 2}, switches={}, seeds=1)
    assert list(preflight(pool, {"LSTM": lab.jobs()[0]}, "time")) == ["LSTM"]
    assert ("`_files_: [path]`" in " ".join(capsys.readouterr().err.split())) == warns
