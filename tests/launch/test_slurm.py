import re
import sys

import pytest

from ablate.cli import main
from tests.support.cluster import AS_NOBODY, cluster_in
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
    cluster.clear()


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
        local.train()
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


@pytest.mark.slow
def test_a_job_preempted_with_a_grace_time_is_requeued_alone_and_resumes(cluster, lab, tmp_path):
    lab.write(seeds=1)
    options = ("launcher.partition=spare", "launcher.cells_per_job=1", "launcher.array_width=1")
    lab.misbehave(pause=0.2)
    sweep = lab.start_sweep("launcher=slurm", *options, "launcher.setup=['set -e']")
    wait_until(lambda: lab.steps_taken() > 43, sweep)
    [job] = cluster.jobs("RUNNING")  # the array's last task, which has the array's own id
    cluster.preempt()
    lab.misbehave()
    assert cluster.outcome(job) == ("PENDING", 1)
    assert lab.steps_taken() < 2 * 40
    cluster.release(job)
    finish(sweep)

    assert cluster.outcome(job) == ("COMPLETED", 1)
    assert cluster.outcome(job.replace("_1", "_0")) == ("COMPLETED", 0)
    assert lab.steps_taken() == 2 * 40, "The job saved when it was told to go."
    with Lab(tmp_path / "local") as local:
        local.write(seeds=1)
        local.train()
    assert lab.curves() == local.curves()


@pytest.mark.slow
def test_a_job_preempted_while_its_python_starts_is_requeued(cluster, lab):
    lab.write(seeds=1)
    (lab.folder / "sitecustomize.py").write_text(
        "import os, time\n"
        "if 'SLURM_STEP_ID' in os.environ:\n"
        "    open('starting', 'w')\n"
        "    time.sleep(600)\n"
    )
    setup = "launcher.setup=['export PYTHONPATH=.:$PYTHONPATH']"
    lab.sweep(*SLURM, "launcher.partition=spare", "launcher.wait=false", setup)
    wait_until((lab.folder / "starting").exists)
    [job] = cluster.jobs()
    cluster.preempt()
    assert cluster.outcome(job) == ("PENDING", 1)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("arguments", "state"), [((), "CANCELLED"), (("--signal=TERM",), "FAILED")]
)
def test_a_job_that_its_user_stops_saves_and_stays_stopped(cluster, lab, arguments, state):
    lab.write(seeds=1)
    lab.misbehave(pause=0.5)
    lab.sweep(*SLURM, "launcher.partition=spare", "launcher.wait=false")
    wait_until(lambda: lab.steps_taken() > 3)
    [job] = cluster.jobs()
    cluster.run("scancel", *arguments, job)
    assert cluster.outcome(job) == (state, 0)
    assert lab.jobs()[0].folder.read_result().steps == lab.steps_taken()


@pytest.mark.slow
def test_a_job_cancelled_during_its_grace_time_stays_cancelled(cluster, tmp_path):
    # The script ignores scancel's SIGTERM, and so reaches its last line.
    script = (
        "trap '' TERM; touch began; until [ -e cancelled ]; do sleep 0.1; done; "
        f"{sys.executable} -P -m ablate.launch.requeue 143; echo $? > ended"
    )
    job = cluster.run("sbatch", "--parsable", "-pspare", f"-D{tmp_path}", f"--wrap={script}")
    wait_until((tmp_path / "began").exists)
    cluster.preempt()
    wait_until(lambda: cluster.details(job)["PreemptTime"] != "None")
    cluster.run("scancel", job)
    (tmp_path / "cancelled").touch()
    assert cluster.outcome(job) == ("CANCELLED", 0)
    assert (tmp_path / "ended").read_text() == "143\n"
    cluster.clear()


@pytest.mark.slow
def test_a_sweep_works_from_inside_an_allocation(cluster, lab):
    lab.write(seeds=1)
    outer = ["salloc", "--mem-per-cpu=100", "--time=20", "srun", "--cpus-per-task=1", "env"]
    shell = ["SBATCH_PARTITION=spare", "SBATCH_ACCOUNT=theirs", "SBATCH_TIMELIMIT=7"]
    shell += ["SBATCH_EXPORT=NONE", "SRUN_CPUS_PER_TASK=64", "SLURM_ARRAY_JOB_ID=999"]
    lab.prefix = [*cluster.prefix, *outer, *shell]
    output = lab.sweep(*SLURM, "launcher.account=ours")
    assert list(lab.states().values()) == ["stopped", "stopped"]
    details = cluster.details(re.search(r"Submitted 1 job as (\d+)", output)[1])
    assert details["Partition"] == "spare", "A default from the shell stands ..."
    assert (details["Account"], details["TimeLimit"]) == ("ours", "04:00:00"), (
        "... until we differ."
    )


@pytest.mark.slow
def test_queued_jobs_are_seen_in_a_hidden_partition_whatever_the_shell_sets(cluster, lab):
    lab.write(seeds=1)
    lab.prefix = [*cluster.prefix, *AS_NOBODY]
    held = (*SLURM, "launcher.partition=hidden", "launcher.sbatch.hold=true", "launcher.wait=false")
    assert "Submitted 1 job" in lab.sweep(*held)
    [job] = cluster.jobs()
    assert cluster.run(*AS_NOBODY, "squeue", "--noheader") == ""

    lab.environment = {"SQUEUE_PARTITION": "main", "SQUEUE_NAMES": "other", "LOGNAME": "root"}
    assert "Already in Slurm's queue: 2 runs" in lab.sweep(*held)
    assert cluster.jobs() == [job]
    assert re.search(r"Toy +q.*\nToy-W +q", lab.run("status", "study=toy.yaml"))

    cluster.clear()
    lab.environment = {"SQUEUE_STATES": "all"}
    assert "Submitted 1 job" in lab.sweep(*held), "A job that has ended is not queued."


@pytest.mark.slow
def test_a_job_that_may_not_be_requeued_says_what_to_do_at_its_time_limit(cluster, lab):
    lab.write(seeds=1)
    lab.misbehave(pause=0.5)
    flags = ["requeue=false", "exclusive=false", "contiguous=true", "kill_on_invalid_dep=true"]
    options = (*SLURM, *(f"launcher.sbatch.{flag}" for flag in flags))
    sweep = lab.start_sweep(*options)
    wait_until(lambda: lab.steps_taken() > 3, sweep)
    [job] = cluster.jobs()
    expected = {"Requeue": "0", "OverSubscribe": "OK", "Contiguous": "1"}
    assert cluster.details(job).items() >= (expected | {"KillOInInvalidDependent": "Yes"}).items()

    cluster.run("scancel", "--signal=USR2", job)
    output = finish(sweep, code=1)
    assert (
        "Toy on Sum, seed 0: its Slurm job reached its time limit and may not be requeued. "
        "Run the same sweep to resume, or raise launcher.minutes"
    ) in output
    assert "Traceback" not in (lab.results / "slurm" / f"{job}_0_log.err").read_text()
    lab.misbehave()
    lab.sweep(*options)
    assert lab.steps_taken() == 2 * 40


@pytest.mark.slow
@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("device=cuda", "device=cuda needs a GPU, and the jobs ask Slurm for none."),
        ("launcher.sbatch.comment=true", "launcher.sbatch.comment takes a value, not true."),
        ("launcher.sbatch.parsable=true", "launcher.sbatch.parsable hides the job's id"),
    ],
)
def test_options_that_cannot_work_are_refused_before_anything_starts(lab, override, message):
    assert lab.sweep(*SLURM, override, code=2).startswith(f"error: {message}")
    assert lab.steps_taken() == 0
    assert not (lab.results / "slurm").exists()


@pytest.mark.slow
def test_gpus_asked_for_through_sbatch_reach_slurm(lab):
    output = lab.sweep(*SLURM, "device=cuda", "launcher.sbatch.gres=gpu:1", code=2)
    assert re.search(r"Slurm refused the jobs: .*node configuration", output), "It has no GPU."


def test_without_slurm_the_launcher_says_so(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("PATH", str(tmp_path))
    assert main(["sweep", "study=smoke", "launcher=slurm", f"results_dir={tmp_path}"]) == 2
    assert "sbatch is not on the PATH" in capsys.readouterr().err


@pytest.mark.slow
def test_trials_and_looks_follow_one_another_to_the_rulings_of_a_local_sweep(
    cluster, lab, tmp_path
):
    tune = {"optimizer.lr": [0.001, 0.02], "by": "train_loss", "seeds": 1}
    lab.write(seeds={"max": 4}, tune=tune)
    options = (*SLURM, "launcher.cells_per_job=6")
    assert "submits what comes next" in lab.sweep(*options, "launcher.wait=false")
    wait_until(lambda: not cluster.jobs())
    assert lab.sweep(*options).count("Submitted") == 2
    with Lab(tmp_path / "local") as local:
        local.write(seeds={"max": 4}, tune=tune)
        local.sweep_here()
    assert lab.curves() == local.curves()
    ours, theirs = ((each.results / "toy" / "effects.csv").read_text() for each in (lab, local))
    assert ours == theirs
