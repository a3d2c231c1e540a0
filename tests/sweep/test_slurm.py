import re

import pytest

from ablate.cli import main
from tests.support.cluster import cluster_in
from tests.support.lab import Lab, finish, wait_until
from tests.support.tracking import assert_mirrors, client_for

SLURM = ("launcher=slurm", "launcher.cells_per_job=2", "launcher.memory_gb=2")


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with cluster_in(tmp_path_factory.mktemp("slurm")) as cluster:
        yield cluster


@pytest.fixture
def lab(cluster, tmp_path):
    with Lab(tmp_path / "mes études") as lab:
        lab.prefix = cluster.prefix
        yield lab


@pytest.mark.slow
def test_a_requeued_job_resumes_and_gives_the_curves_of_a_local_sweep(cluster, lab, tmp_path):
    lab.misbehave(pause=0.3)
    sweep = lab.start_sweep(*SLURM, "launcher.array_width=1", "launcher.partition=main")
    wait_until(lambda: lab.steps_taken() > 12, sweep)
    [job] = cluster.jobs("RUNNING")
    assert len(cluster.jobs()) == 2
    cluster.run("scontrol", "requeue", job)
    lab.misbehave()
    cluster.release(job)
    finish(sweep)

    assert "Restarts=1" in cluster.run("scontrol", "show", "job", job)
    assert lab.steps_taken() == 4 * 40, "The job saved when it was told to go."
    with Lab(tmp_path / "local") as local:
        local.sweep()
    assert lab.curves() == local.curves()
    assert_mirrors(client_for(lab.results), local.curves())


@pytest.mark.slow
def test_jobs_left_alone_outlast_their_time_limit_and_never_open_sqlite(cluster, lab):
    lab.write(seeds=1)
    lab.misbehave(pause=0.5)
    assert "Submitted 1 job" in lab.sweep(*SLURM, "launcher.wait=false")
    assert "Already in Slurm's queue: 2 runs" in lab.sweep(*SLURM, "launcher.wait=false")
    wait_until(lambda: lab.steps_taken() > 3)
    assert re.search(r"Toy +>.*\nToy-W +q", lab.run("status", "study=toy.yaml"))

    # Slurm now sends the warning that it would send near any time limit.
    [job] = cluster.jobs("RUNNING")
    cluster.run("scancel", "--signal=USR2", job)
    lab.misbehave()
    cluster.release(job)
    wait_until(lambda: not cluster.jobs())
    assert list(lab.states().values()) == ["stopped", "stopped"]
    assert lab.steps_taken() == 2 * 40
    assert not list(lab.results.glob("*mlflow*"))

    assert "Nothing to train" in lab.sweep(*SLURM)
    assert_mirrors(client_for(lab.results), lab.curves())


@pytest.mark.slow
def test_a_failed_cell_and_a_refused_job_are_named(lab):
    lab.write(seeds=1)
    assert "Slurm refused the jobs" in lab.sweep(*SLURM, "launcher.partition=absent", code=2)
    lab.misbehave(width_4="raise")
    assert "Toy on Sum, seed 0: ZeroDivisionError: the toy broke" in lab.sweep(*SLURM, code=1)
    lab.misbehave()
    assert "1 done. Training 1 on Slurm" in lab.sweep(*SLURM)


def test_without_slurm_the_launcher_says_so(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("PATH", str(tmp_path))
    assert main(["sweep", "study=smoke", "launcher=slurm", f"results_dir={tmp_path}"]) == 2
    assert "sbatch is not on the PATH" in capsys.readouterr().err
