"""How a script's run ends: finished, failed, stopped, or without its metric."""

import math
import os
import signal
import sys

import pytest

from ablate.launch import launcher
from ablate.study.collect import collect
from ablate.training.scripts import process
from ablate.training.scripts import process as output
from ablate.training.scripts.pipes import Pipes
from tests.support.bench import REPORT
from tests.support.lab import finish, is_gone, train, wait_until

pytestmark = pytest.mark.slow

COUNTED = "open(f'{OUTSIDE}/starts', 'a').write('x')\n"
CHECKPOINTING = """
    first = int(open(args.resume).read()) + 1 if args.resume else 1
    for epoch in range(first, 5):
        print(f"epoch {epoch}: accuracy={score * epoch}")
        open("saved", "w").write(str(epoch))
        open(f"{OUTSIDE}/starts", "a").write("x")
        if epoch == 2 and os.path.exists(f"{OUTSIDE}/hang"):
            time.sleep(600)
"""
CURVE = [{"step": epoch, "accuracy": epoch / 2} for epoch in range(1, 5)]


def starts(bench):
    path = bench.outside / "starts"
    return path.stat().st_size if path.exists() else 0


def test_a_misspelt_argument_fails_once_and_holds_back_only_its_own_seeds(bench, pool, capsys):
    bench.write(switches={"W": {"args.wdie": True}}, seeds=3)
    first, *others = bench.train_on(pool).values()
    assert first == "it exited with code 2: train.py: error: unrecognized arguments: --wdie"
    assert others == [launcher.HELD_BACK.summary] * 2
    assert bench.states() == ["finished", "failed", *["finished", "waiting"] * 2]
    assert "| usage: train.py" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (f"{REPORT}1 / 0", "it exited with code 1: ZeroDivisionError: division by zero"),
        (f"{REPORT}sys.exit('no data')", "it exited with code 1: no data"),
        ("input()", "it exited with code 1: EOFError: EOF when reading a line"),
        ("os.kill(os.getpid(), 9)", "it was killed by SIGKILL, perhaps for lack of memory"),
        ("os.kill(os.getpid(), 15)", "it was killed by SIGTERM"),
    ],
)
def test_a_crash_gives_its_cause_and_no_score(bench, pool, body, cause):
    bench.script(body)
    assert list(train(pool, bench.frozen()[:1]).values()) == [cause]
    results = collect(bench.grid())
    assert results.runs.loc[0, ["outcome", "error"]].tolist() == ["missing", cause]
    assert results.curves.empty


def test_collected_curves_need_no_sorted_copy(bench, pool):
    bench.script(REPORT)
    bench.train_on(pool)
    results = collect(bench.grid())
    assert results.curves[["variant", "seed"]].nunique().min() > 1
    assert results.curves.equals(results.canonical().curves)


def test_a_metric_that_never_turns_up_stops_the_sweep_and_its_fix_trains_nothing_twice(bench, pool):
    bench.script(COUNTED + REPORT)
    first, *others = bench.train_on(pool, "task.metric=val_loss").values()
    assert "val_loss" in first
    assert "accuracy" in first
    assert (others, starts(bench)) == ([launcher.HELD_BACK.summary] * 3, 1)
    assert bench.train_on(pool) == {}
    assert (bench.finals()[0], starts(bench)) == (0.5, 4)


def test_read_settles_which_log_has_the_score_and_trains_nothing_again(bench, pool):
    bench.write(seeds=1, switches={})
    bench.script(f"""
        {COUNTED}
        print("epoch 1: accuracy=0.1 loss=7")
        print("round 9 got 0.3 right")
        open("a.csv", "w").write("epoch,accuracy\\n1,0.2\\n")
    """)
    pattern = r"read.pattern='round (?P<step>\d+) got (?P<accuracy>\S+)'"
    for override, final in [("read.take=a.csv", 0.2), (pattern, 0.3), ("read.file=a.csv", 0.2)]:
        assert bench.states(override) != ["finished"]
        assert bench.train_on(pool, override) == {}
        assert bench.finals(override) == [final]
    assert bench.train_on(pool, "task.metric=loss") == {}
    assert bench.finals("task.metric=loss") + bench.finals("read.file=a.csv") == [7, 0.2]
    assert "Did you mean a.csv" in bench.train_on(pool, "read.file=aa.csv").popitem()[1]
    assert starts(bench) == 1


@pytest.mark.parametrize(
    ("lines", "state", "final"),
    [
        (["loss=nan accuracy=0.1", "loss=1 accuracy=0.7"], "finished", 0.7),
        (["loss=1 accuracy=0.7", "loss=nan accuracy=0.1"], "diverged", math.nan),
        (["loss=1", "loss=inf"], "diverged", math.nan),
    ],
)
def test_a_run_has_diverged_if_it_ends_without_a_finite_loss(bench, pool, lines, state, final):
    bench.script(f"for at, line in enumerate({lines}): print(f'epoch {{at}}: {{line}}')")
    assert train(pool, bench.frozen()[:1]) == {}
    assert (bench.states()[0], bench.finals()[0]) == (state, pytest.approx(final, nan_ok=True))


def test_a_hang_is_ended_with_all_that_it_started(bench, pool, capsys):
    bench.script("""
        import subprocess
        child = subprocess.Popen(["sleep", "600"], start_new_session=True)
        open(f"{OUTSIDE}/pids", "w").write(f"{os.getpid()} {child.pid}")
        print("waiting for the data server")
        time.sleep(600)
    """)
    failures = train(pool, bench.frozen("timeout=2")[::2])
    assert list(failures.values()) == ["it ran past the timeout of 2 s", launcher.HELD_BACK.summary]
    assert "| waiting for the data server" in capsys.readouterr().err
    assert all(is_gone(int(pid)) for pid in (bench.outside / "pids").read_text().split())


@pytest.mark.parametrize(
    ("body", "warnings"), [("time.sleep(2)", 1), ("while time.process_time() < 2: pass", 0)]
)
def test_a_script_that_does_nothing_is_said_to_hang(tmp_path, monkeypatch, caplog, body, warnings):

    monkeypatch.setattr(process, "IDLE_SECONDS", 1.3)
    words = [sys.executable, "-c", f"import time\n{body}"]
    options = {"label": "It", "hear": len, "should_stop": bool}
    with Pipes() as pipes:
        assert process.run(words, tmp_path, dict(os.environ), pipes, **options) == 0
    assert caplog.text.count("It seems to hang") == warnings


def test_a_child_that_keeps_the_pipes_open_does_not_keep_the_run(bench, pool):
    bench.script(f"import subprocess\nsubprocess.Popen(['sleep', '600'])\n{REPORT}")
    assert train(pool, bench.frozen()[:1]) == {}
    assert bench.finals()[0] == 0.5


def test_a_script_that_leaves_politely_when_stopped_has_not_finished(bench, pool):
    bench.script(
        f"import signal\nsignal.signal(15, lambda *_: sys.exit(0))\n{REPORT}time.sleep(600)"
    )
    assert len(train(pool, bench.frozen("timeout=2")[:1])) == 1
    assert math.isnan(bench.finals()[0])


@pytest.mark.parametrize(
    ("resume_args", "epochs", "set_aside"),
    [(None, 6, 1), ({"resume": "saved"}, 4, 0), ({"resume": "no such file"}, 6, 1)],
)
def test_a_broken_off_run_starts_again_unless_it_can_resume(
    bench, pool, resume_args, epochs, set_aside
):
    bench.write({"resume_args": resume_args}, seeds=1, switches={})
    bench.script(CHECKPOINTING)
    (bench.outside / "hang").touch()
    assert len(bench.train_on(pool, "timeout=2")) == 1
    (bench.outside / "hang").unlink()
    assert bench.train_on(pool) == {}
    assert bench.jobs()[0].folder.read().rows == CURVE
    assert starts(bench) == epochs
    assert len(list(bench.results.glob("set-aside/*/work/saved"))) == set_aside


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_a_sweep_that_is_stopped_or_killed_resumes_its_script(bench, number):
    bench.write({"resume_args": {"resume": "saved"}}, seeds=1, switches={})
    bench.script(CHECKPOINTING)
    (bench.outside / "hang").touch()
    sweep = bench.start_sweep()
    wait_until(lambda: starts(bench) == 2, sweep)
    assert "epoch 2: accuracy=1.0" in bench.run_here("status", "study=toy.yaml")
    sweep.send_signal(number)
    finish(sweep, 128 + number if number == signal.SIGTERM else -number)
    wait_until(lambda: not bench.jobs()[0].folder.is_claimed())
    (bench.outside / "hang").unlink()
    bench.sweep_here()
    assert (bench.jobs()[0].folder.read().rows, starts(bench)) == (CURVE, 4)


def test_output_is_capped_on_disk_and_still_read_in_full(bench, pool):
    bench.script("""
        for epoch in range(30):
            print(f"epoch {epoch}: accuracy={epoch}")
            sys.stdout.write(("chatter " * 100 + "\\n") * 1000)
            print("x" * 30_000_000 * (epoch == 28))
    """)
    [job] = bench.frozen()[:1]
    assert train(pool, [job]) == {}
    assert [row["accuracy"] for row in job.folder.read().rows] == list(range(30))
    log = (job.folder / "output.log").read_text()
    assert len(log) <= output.MAX_BYTES
    assert log.startswith("epoch 0:")
    assert "epoch 29:" in log
