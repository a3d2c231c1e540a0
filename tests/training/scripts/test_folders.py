"""What a run sees of its user's folder, and what it may do to it."""

import os

import pytest

from ablate import InputError
from tests.support.bench import REPORT

ONE = ("only.seeds=[0]", "only.variants=[Toy]")
LARGE = b"old" * 2**21


def test_runs_find_their_neighbours_and_data_and_keep_their_output_apart(bench, pool):
    bench.put("nets/small.py", "BONUS = 2")
    bench.put("data/offset.txt", "16")
    bench.put("data/heap.bin", LARGE)
    bench.put("../common/factor.txt", "64")
    bench.put("out/log.csv", "epoch,accuracy\n1,0\n2,0\n")
    bench.put("out/plots/old.png", "")
    bench.write({"outputs": ["out"], "inputs": ["../common"]})
    bench.script("""
        from nets.small import BONUS
        assert os.listdir("out") == ["plots"] and not os.listdir("out/plots")
        offset = int((Path(__file__).resolve().parent / "data/offset.txt").read_text())
        score += BONUS + offset + int(open("../common/factor.txt").read())
        open("out/log.csv", "a").write(f"epoch,accuracy\\n1,{score}\\n")
        open("../common/factor.txt", "w").write("0")
    """)
    before = bench.contents()
    assert bench.train_on(pool) == {}
    assert bench.finals() == [82.5, 82.75, 82.5 + 1 / 64, 82.75 + 1 / 64]
    assert bench.contents() == before
    work = bench.jobs()[0].folder / "work"
    assert [path.relative_to(work).as_posix() for path in work.rglob("*")] == ["out", "out/log.csv"]


@pytest.mark.parametrize(
    ("action", "left"),
    [
        ("open('model.bin', 'wb').write(b'new')", {"model.bin": b"new"}),
        ("open('store/a/w.bin', 'ab').write(b'new')", {"store/a/w.bin": LARGE + b"new"}),
        ("Path('store/a/cache').write_bytes(b'new')", {"store/a/cache": b"new"}),
        ("os.makedirs('store/b/c'); open('store/b/c/d', 'wb')", {"store/b/c/d": b""}),
        ("os.remove('store/a/w.bin'); assert not os.listdir('store/a')", {}),
        ("import shutil; shutil.rmtree('store'); assert not os.path.exists('store')", {}),
        (
            "open('t', 'wb').write(b'new'); os.replace('t', 'store/a/w.bin')",
            {"store/a/w.bin": b"new"},
        ),
        ("os.chdir('store/a'); open('w.bin', 'wb').write(b'new')", {"store/a/w.bin": b"new"}),
        ("os.truncate('model.bin', 3)", {"model.bin": b"old"}),
        ("open('small.txt', 'w').write('new')", {"small.txt": b"new"}),
    ],
    ids=lambda value: value[:24] if isinstance(value, str) else "",
)
def test_a_write_to_what_is_linked_stays_in_the_run(bench, pool, action, left):
    bench.put("model.bin", LARGE)
    bench.put("store/a/w.bin", LARGE)
    bench.put("small.txt", "old")
    bench.script(f"{action}\n{REPORT}")
    before = bench.contents()
    assert bench.train_on(pool, *ONE) == {}
    assert bench.contents() == before
    work = bench.jobs()[0].folder / "work"
    files = (path for path in work.rglob("*") if path.is_file())
    assert {path.relative_to(work).as_posix(): path.read_bytes() for path in files} == left


@pytest.mark.slow
def test_compiled_writers_do_not_reach_the_users_files_either(bench, pool):
    bench.put("model.pt", LARGE)
    bench.put("store/table.parquet", LARGE)
    bench.script(f"""
        import pyarrow, pyarrow.parquet, torch
        torch.save(torch.ones(2), "model.pt")
        pyarrow.parquet.write_table(pyarrow.table({{"a": [1]}}), "store/table.parquet")
        assert torch.load("model.pt").sum() == 2
        torch.optim.SGD(torch.nn.Linear(3, 5).parameters())
        {REPORT}""")
    before = bench.contents()
    assert bench.train_on(pool, *ONE) == {}
    assert bench.contents() == before
    assert bench.jobs()[0].folder.read_result().trainable_parameters == 3 * 5 + 5


def test_overwriting_by_an_absolute_path_fails_the_run(bench, pool):
    notes = bench.put("notes.txt", "mine")
    bench.script(f"open({str(notes)!r}, 'w')")
    [failure] = bench.train_on(pool, *ONE).values()
    assert "relative path" in failure
    assert notes.read_text() == "mine"


def test_a_file_that_is_written_again_just_as_it_was_is_output(bench, pool):
    bench.put("curve.csv", "epoch,accuracy\n1,0.5\n")
    bench.script('open("curve.csv", "w").write(f"epoch,accuracy\\n1,{score}\\n")')
    assert bench.train_on(pool, *ONE) == {}
    assert bench.finals()[0] == 0.5


def test_a_runs_absolute_link_to_its_own_output_holds_afterwards(bench):
    bench.write({"inputs": ["../common"]})
    bench.put("../common/factor.txt", "64")
    bench.script(f"""
        Path("epoch2.pt").write_text("weights")
        os.symlink(os.path.abspath("epoch2.pt"), "latest.pt")
        {REPORT}
    """)
    bench.train_here(*ONE)
    assert (bench.jobs()[0].folder / "work" / "latest.pt").read_text() == "weights"


def test_results_among_the_code_are_refused(bench):
    with pytest.raises(InputError, match="folder of its own"):
        bench.frozen(f"results_dir={bench.folder}")


def test_a_shell_script_in_another_folder_runs_with_its_variables(bench, pool):
    bench.put("src/run.sh", '#!/bin/sh\necho "epoch 1: accuracy=$SCORE"; echo "$1" > said\n')
    os.chmod(bench.folder / "src/run.sh", 0o755)  # noqa: PTH101
    words = "$(touch x); `ls` *"
    base = {"script": "./run.sh", "folder": "src", "env": {"SCORE": 0.25}, "args": {"a": words}}
    bench.write(base)
    assert bench.train_on(pool, *ONE) == {}
    assert bench.finals()[0] == 0.25
    assert (bench.jobs()[0].folder / "work" / "said").read_text() == f"--a={words}\n"
    bench.put("src/run.sh", "#!/bin/sh\n")
    assert bench.stale() == ["run.sh"]
