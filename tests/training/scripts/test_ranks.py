"""Runs with several ranks. These ranks are plain processes, which a few lines start by hand."""

import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest

from ablate.errors import InputError
from ablate.training.scripts import ports, ranks
from ablate.training.scripts.streams import other_logs
from tests.support.lab import is_gone, wait_until

LAUNCH = """\
for rank in 0 1; do RANK=$rank WORLD_SIZE=2 python train.py "$@" & done {}
wait
"""
# Each rank waits in the middle of its line until the other has begun its own.
IN_TURNS = """
    rank = int(os.environ["RANK"])
    for epoch in (1, 2):
        print(f"epoch {{epoch}}: accuracy=", end="")
        Path(OUTSIDE, f"{{epoch}} {{rank}}").touch()
        while not Path(OUTSIDE, f"{{epoch}} {{1 - rank}}").exists():
            time.sleep(0.002)
        print({})
"""


@pytest.fixture
def two_ranks(bench):
    bench.write({"script": "bash launch.sh"}, switches={}, seeds=1)
    bench.put("launch.sh", LAUNCH.format(""))
    return bench


def failure_of(bench, *overrides):
    [summary] = bench.train_here(*overrides).values()
    return summary


def test_ranks_that_print_at_once_give_one_score_and_keep_their_own_lines(two_ranks):
    two_ranks.script(IN_TURNS.format("epoch / 4"))
    assert two_ranks.train_here() == {}
    [run] = two_ranks.jobs()
    assert [(row["step"], row["accuracy"]) for row in run.folder.read().rows] == [
        (1, 0.25),
        (2, 0.5),
    ]
    for name in ("output.log", "output1.log"):
        assert (run.folder / name).read_text() == "epoch 1: accuracy=0.25\nepoch 2: accuracy=0.5\n"


@pytest.mark.parametrize(
    ("answer", "score"),
    [("task.folds=mean", 0.5625), ("read.take=output.log", 0.5), ("read.take=output1.log", 0.625)],
)
def test_ranks_that_differ_give_a_question_whose_answer_trains_nothing(two_ranks, answer, score):
    two_ranks.script(IN_TURNS.format("epoch / 4 + rank / 8"))
    assert answer in failure_of(two_ranks)
    [run] = two_ranks.jobs()
    printed_at = (run.folder / "output1.log").stat().st_mtime_ns
    assert two_ranks.train_here(answer) == {}
    assert two_ranks.finals(answer) == [score]
    assert (run.folder / "output1.log").stat().st_mtime_ns == printed_at


@pytest.mark.parametrize("redirection", ["| tee log.txt", "> log.txt 2>&1"])
def test_ranks_that_share_a_file_still_write_to_it_and_are_told_apart(two_ranks, redirection):
    two_ranks.put("launch.sh", LAUNCH.format(redirection))
    two_ranks.script(IN_TURNS.format("epoch / 4"))
    assert two_ranks.train_here() == {}
    assert two_ranks.finals() == [0.5]
    [run] = two_ranks.jobs()
    lines = (run.output / "log.txt").read_text().splitlines()
    assert sorted(lines) == ["epoch 1: accuracy=0.25"] * 2 + ["epoch 2: accuracy=0.5"] * 2

    two_ranks.script("print('accuracy =', 0.5 + int(os.environ['RANK']) / 8)")
    assert "accuracy could be any of these" in failure_of(two_ranks, "stale=rerun")


def test_a_rank_that_outlives_its_launcher_is_heard(two_ranks):
    two_ranks.put("launch.sh", LAUNCH.format("").replace("wait", "wait %1"))
    body = """
        rank = int(os.environ["RANK"])
        Path(OUTSIDE, str(rank)).touch()
        while len(os.listdir(OUTSIDE)) < 2:
            time.sleep(0.002)
        time.sleep(0.2 * rank)
        print("accuracy =", 0.5 + rank / 8)
    """
    two_ranks.script(body)
    assert "accuracy could be any of these" in failure_of(two_ranks)


def test_a_ranks_log_has_no_secret_and_its_helpers_can_be_captured(two_ranks):
    two_ranks.write(
        {"script": "bash launch.sh", "env": {"HF_TOKEN": "hf_abcdefgh12345678"}},
        switches={},
        seeds=1,
    )
    body = """
        import subprocess
        told = subprocess.check_output([sys.executable, "-c", "print(0.75)"], text=True)
        print(os.environ["HF_TOKEN"], f"\\naccuracy={told}")
    """
    two_ranks.script(body)
    assert two_ranks.train_here() == {}
    [log] = other_logs(two_ranks.jobs()[0].folder.path)
    assert log.read_text().split() == ["***", "accuracy=0.75"]


@pytest.mark.parametrize("is_waiting", [True, False])
@pytest.mark.parametrize(
    ("death", "cause"),
    [
        ("os.kill(os.getpid(), 9)", "rank 1 was killed"),
        ("1 / 0", "ZeroDivisionError: division by zero (rank 1)"),
        ("os._exit(3)", "exit(3) (rank 1)"),
    ],
)
def test_a_rank_that_dies_fails_the_run_and_ends_the_others(
    two_ranks, monkeypatch, death, cause, is_waiting
):
    monkeypatch.setattr(ranks, "GRACE_SECONDS", 0.1 if is_waiting else 10)
    body = f"""
        print("accuracy=0.5")
        if os.environ["RANK"] == "1":
            while not os.listdir(OUTSIDE):
                time.sleep(0.002)
            {death}
        Path(OUTSIDE, str(os.getpid())).touch()
        time.sleep({600 * is_waiting})
    """
    two_ranks.script(body)
    assert cause in failure_of(two_ranks)
    [survivor] = two_ranks.outside.iterdir()
    wait_until(lambda: is_gone(int(survivor.name)))


def test_a_rank_that_is_started_again_has_not_failed_the_run(two_ranks):
    two_ranks.put("launch.sh", "export RANK=1 WORLD_SIZE=2\npython train.py || python train.py")
    body = """
        import os, pathlib
        if not os.listdir(OUTSIDE):
            pathlib.Path(OUTSIDE, "tried").touch()
            os.kill(os.getpid(), 15)
        print("accuracy=0.5")
    """
    two_ranks.script(body, header="")
    assert two_ranks.train_here() == {}
    assert two_ranks.finals() == [0.5]


def test_a_rank_that_its_launcher_ends_on_purpose_has_not_failed_the_run(bench):
    bench.write(switches={}, seeds=1)
    body = """
        import subprocess
        serve = f"import time; open({OUTSIDE!r} + '/up', 'w'); time.sleep(600)"
        env = os.environ | {"RANK": "1", "WORLD_SIZE": "2"}
        server = subprocess.Popen([sys.executable, "-c", serve], env=env)
        while not os.listdir(OUTSIDE):
            time.sleep(0.002)
        server.terminate()
        server.wait()
        print("accuracy=0.5")
    """
    bench.script(body)
    assert bench.train_here() == {}


@pytest.mark.parametrize(
    ("members", "is_split"),
    [
        ([(0, 0, 2), (1, 1, 2)], False),
        ([(0, 0, 1)], True),
        ([(0, 0, 2), (0, 1, 2)], True),
        ([(0, 0, 2), (2, 1, 2)], True),
    ],
)
def test_nodes_that_form_groups_of_their_own_fail_the_run(members, is_split):
    known = ranks.Ranks(nodes=2)
    for key, (rank, node, size) in enumerate(members):
        known.tell("began", key, rank, node, 100 + key, "train.py")
        known.tell("joined", key, size)
    assert known.has_failed() is is_split


def test_a_variable_called_rank_makes_no_rank(bench):
    bench.write({"env": {"RANK": 8}}, switches={}, seeds=1)
    assert bench.train_here() == {}
    assert other_logs(bench.jobs()[0].folder.path) == []


@pytest.mark.parametrize("style", ["argparse", "hydra", "function"])
def test_a_port_is_free_and_changes_no_id_and_makes_no_run_stale(bench, monkeypatch, style):
    body = """
        import os, socket, sys
        def main(port):
            assert f"{port!r}" == os.environ["MASTER_PORT"] == os.environ["PET_MASTER_PORT"]
            assert os.environ["URL"] == f"tcp://localhost:{port}"
            socket.socket().bind(("127.0.0.1", port))
            print("accuracy=0.5")
        if __name__ == "__main__":
            main(int(sys.argv[1].partition("=")[2]))
    """
    bench.script(body, header="")
    how = (
        {"script": None, "function": "train.main"} if style == "function" else {"args_style": style}
    )
    given = {"args": {"port": "${port}"}, "env": {"URL": "tcp://localhost:${port}"}}
    bench.write(how | given, switches={}, seeds=1)
    monkeypatch.setenv("MASTER_PORT", "1")
    assert bench.train_here() == {}
    monkeypatch.setenv("MASTER_PORT", "2")
    assert bench.states() == ["finished"]


def test_runs_that_pick_at_once_get_different_ports_and_none_that_is_in_use(monkeypatch):
    with ExitStack() as stack:
        firsts = [stack.enter_context(ports.reserved_port()) for _ in range(5)]
    monkeypatch.setattr(ports, "FIRSTS", firsts)
    with ExitStack() as stack, ThreadPoolExecutor(4) as pool:
        stack.enter_context(socket.create_server(("127.0.0.1", firsts[0] + 1)))
        picked = pool.map(stack.enter_context, [ports.reserved_port() for _ in range(4)])
        assert sorted(picked) == sorted(firsts[1:])
        with pytest.raises(InputError, match="No port"):
            stack.enter_context(ports.reserved_port())
