"""`ablate stop` on runs that a real Slurm has started, and on those in its queue."""

import pytest

from tests.support.bench import REPORT, Bench
from tests.support.cluster import cluster_in
from tests.support.lab import finish, wait_until

SLURM = ("launcher=slurm", "launcher.memory_gb=2", "launcher.array_width=1")
HANGS = 'print("begun", flush=True)\ntime.sleep(600 * args.wide)\n' + REPORT


@pytest.mark.slow
@pytest.mark.parametrize(("runs_per_job", "waits"), [(1, True), (2, False)])
def test_stop_reaches_running_and_queued_jobs(tmp_path, runs_per_job, waits):
    (tmp_path / "slurm").mkdir()
    with cluster_in(tmp_path / "slurm") as cluster, Bench(tmp_path) as bench:
        bench.prefix = cluster.prefix
        bench.script(HANGS)
        options = f"launcher.cells_per_job={runs_per_job}", f"launcher.wait={waits}"
        sweep = bench.start_sweep(*SLURM, *options)
        wait_until((bench.jobs()[1].folder / "output.log").exists)

        assert "Stopped 2 runs" in bench.run("stop", "only.variants=Toy-W")
        finish(sweep)
        wait_until(lambda: not cluster.jobs())
        assert bench.states() == ["finished", "stopped", "finished", "stopped"]
        assert not bench.jobs()[3].folder.path.exists()
        assert len(list(bench.results.glob("slurm/*_log.out"))) == (3 if waits else 2)
