"""Which edits reach a script's runs, and which make them stale."""

import os

import pytest

from ablate import InputError
from ablate.runs.folder import curve_digest
from ablate.study.sweep import settle_stale
from ablate.training.status import status
from tests.support.bench import REPORT
from tests.support.lab import train


@pytest.fixture
def trained(bench, pool):
    for name in ("helper.py", "plot.py", "plugins/chosen.py", "../elsewhere/far.py"):
        bench.put(name, "X = 1")
    bench.put("conf/net.yaml", "depth: 2")
    bench.put("data/big.bin", b"x" * 2**23)
    bench.put("data/unread.bin", b"")
    bench.script(f"""
        sys.path += ["plugins", {str(bench.folder.parent / "elsewhere")!r}]
        import helper, far
        __import__("chosen")
        open("conf/net.yaml").read(), open("data/big.bin", "rb").read(1)
        {REPORT}""")
    assert train(pool, bench.frozen()[:1]) == {}
    return bench


@pytest.mark.parametrize(
    "name",
    ["helper.py", "plugins/chosen.py", "../elsewhere/far.py", "conf/net.yaml", "data/big.bin"],
)
def test_a_change_to_anything_that_the_run_read_is_named(trained, name):
    assert trained.stale() == []
    trained.put(name, "X = 2")
    assert trained.stale() == [name.replace("..", str(trained.folder.parent))]
    with pytest.raises(InputError, match="stale=rerun"):
        settle_stale(map(status, trained.jobs()))


def test_comments_and_files_that_the_run_never_read_change_nothing(trained):
    trained.put("helper.py", "X = 1  # as before")
    trained.put("plot.py", "X = 2")
    trained.put("data/unread.bin", b"new")
    os.remove(trained.folder / "data/big.bin")  # noqa: PTH107 - as on a laptop, with the results only
    trained.write(seeds=3)
    assert trained.stale() == []


def test_stale_runs_are_kept_or_set_aside_as_asked(trained, pool):
    trained.edit("0.5 +", "1.5 +")
    settle_stale(map(status, trained.jobs("stale=keep")))
    assert not status(trained.jobs()[0]).is_outdated
    assert trained.finals()[0] == 0.5
    assert trained.train_on(pool, "stale=rerun") == {}
    assert trained.finals()[:2] == [1.5, 1.75]
    assert len(list(trained.results.glob("set-aside/*/metrics.jsonl"))) == 1


def test_an_edit_after_the_start_reaches_no_run_even_through_pythonpath(bench, pool):
    bench.put("src/pkg/__init__.py", "BONUS = 1")
    bench.write({"env": {"PYTHONPATH": str(bench.folder / "src")}})
    bench.script(f"from pkg import BONUS\nscore += BONUS\n{REPORT}")
    jobs = bench.frozen()
    bench.put("src/pkg/__init__.py", "BONUS = 2")
    bench.edit("0.5 +", "0.0 +")
    assert train(pool, jobs[:2]) == {}
    assert bench.finals()[:2] == [1.5, 1.75]
    assert not status(jobs[0]).is_stale
    assert bench.stale() == ["src/pkg/__init__.py", "train.py"]


def test_a_queued_run_keeps_to_the_folder_that_a_link_led_to(bench, pool):
    for name, score in (("one", 0.25), ("two", 0.75)):
        bench.put(f"{name}/train.py", "print('epoch 1: accuracy=' + open('.score').read())")
        bench.put(f"{name}/.score", str(score))
    (link := bench.folder / "current").symlink_to("one")
    bench.write({"folder": "current"}, switches={}, seeds=1)
    [spec] = bench.frozen()
    link.unlink()
    link.symlink_to("two")
    assert train(pool, [spec]) == {}
    assert status(spec).judgement.final == 0.25


def test_a_score_that_an_earlier_release_misread_is_put_right_without_training(bench):
    bench.script("open(f'{OUTSIDE}/starts', 'a').write('x')\n" + REPORT)
    bench.write(switches={}, seeds=1)
    assert "accuracy is read from output.log:1: epoch 1: accuracy=0.5" in bench.sweep_here()
    folder, rows = bench.jobs()[0].folder, [{"step": 1, "accuracy": 0.75}]
    folder.write_rows(rows)
    folder.write_result(folder.read_result().changed(quote="", curve_digest=curve_digest(rows)))
    assert bench.finals() == [0.75]
    printed = bench.sweep_here()
    assert "seed 0: 0.5, not 0.75" in printed and "Nothing to train" in printed
    assert (bench.finals(), (bench.outside / "starts").read_text()) == ([0.5], "x")
