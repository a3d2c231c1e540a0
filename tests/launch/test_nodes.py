"""One run on two nodes of a real Slurm, both of which are this machine."""

import pytest

from tests.support.bench import Bench
from tests.support.cluster import cluster_in
from tests.support.distributed import TORCHRUN, by_hand
from tests.support.lab import finish, is_gone, wait_until

pytestmark = pytest.mark.slow
NODES = ("launcher=slurm", "launcher.nodes=2", "launcher.memory_gb=2")


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with cluster_in(tmp_path_factory.mktemp("slurm"), nodes=2, gpus=2) as cluster:
        yield cluster


@pytest.fixture
def bench(cluster, tmp_path):
    with Bench(tmp_path) as bench:
        bench.prefix = cluster.prefix
        yield bench
    cluster.clear()


def test_torchrun_spans_two_nodes_with_its_gpus_on_each(bench):
    base = {"script": "torchrun train.py", "gpus_per_run": 2, "task": {"metric": "val_loss"}}
    bench.write(base, switches={}, seeds=1)
    where = 'print("on", os.environ["SLURMD_NODENAME"], "with", os.environ["CUDA_VISIBLE_DEVICES"])'
    bench.script(f"{TORCHRUN}{where}", header="")
    bench.sweep(*NODES)
    assert bench.finals(*NODES) == pytest.approx([by_hand(seed=0, ranks=2)], abs=1e-5)
    [run] = bench.jobs(*NODES)
    assert "on n0 with 0\n" in (run.folder / "output.log").read_text()
    assert "on n1 with 0\n" in (run.folder / "output1.log").read_text()
    assert "launcher=slurm launcher.nodes=2" in (bench.results / "toy/report.md").read_text()


def test_a_node_that_fails_ends_the_other_and_what_it_read_counts(bench):
    bench.write(seeds=1)
    bench.put("second.txt", "0.75")
    body = """
        if os.environ["NODE_RANK"] == "1":
            while args.wide and not os.listdir(OUTSIDE):
                time.sleep(0.01)
            assert not args.wide, "too wide"
            print("accuracy =", open("second" + os.extsep + "txt").read())
        elif args.wide:
            Path(OUTSIDE, str(os.getpid())).touch()
            time.sleep(600)
    """
    bench.script(body)
    output = bench.sweep(*NODES, code=1)
    assert "on node 1 it exited with code 1: AssertionError: too wide" in output
    assert [is_gone(int(path.name)) for path in bench.outside.iterdir()] == [True]
    assert bench.finals(*NODES)[0] == 0.75
    assert "second.txt" in [each.name for each in bench.jobs(*NODES)[0].folder.read().result.inputs]


def test_a_run_that_is_requeued_saves_on_both_nodes_and_resumes(cluster, bench):
    bench.write({"resume_args": {"resume": "yes"}}, switches={}, seeds=1)
    body = """
        import signal
        saved = Path("saved" + os.environ["NODE_RANK"])
        if not args.resume:
            signal.signal(signal.SIGTERM, lambda *_: saved.write_text("0.25") and sys.exit())
            Path(OUTSIDE, saved).touch()
            time.sleep(600)
        print("accuracy =", float(Path("saved0").read_text()) + float(Path("saved1").read_text()))
    """
    bench.script(body)
    sweep = bench.start_sweep(*NODES)
    wait_until(lambda: len(list(bench.outside.iterdir())) == 2, sweep)
    [job] = cluster.jobs("RUNNING")
    cluster.run("scancel", "--signal=USR2", job)
    cluster.release(job)
    finish(sweep)
    assert bench.finals(*NODES) == [0.5]
