"""A real Slurm, in a network namespace of its own, with its files in a scratch folder."""

import os
import signal
import stat
import subprocess
from contextlib import contextmanager, suppress
from pathlib import Path
from shutil import which

import pytest

from tests.support.lab import wait_until

PROGRAMS = ("munged", "slurmctld", "slurmd", "sbatch", "unshare", "nsenter", "setpriv", "ip")
CONFIG = """\
ClusterName=test
SlurmctldHost={host}(127.0.0.1)
AuthInfo=socket={folder}/munge.socket
SlurmUser=root
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool-%n
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd-%n.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
ReturnToService=2
PreemptType=preempt/partition_prio
PreemptMode=REQUEUE
GresTypes=gpu
NodeName=DEFAULT CPUs=2 RealMemory=8000
{nodes}
PartitionName=main Nodes=ALL Default=YES State=UP
PartitionName=spare Nodes=ALL State=UP GraceTime=600
PartitionName=urgent Nodes=ALL State=UP PriorityTier=2
PartitionName=hidden Nodes=ALL State=UP Hidden=YES
"""
NODE = "NodeName=n{0} NodeHostname={1} NodeAddr=127.0.0.1 Port=700{0} Gres=gpu:{2}"
# Slurm cannot resolve 127.0.0.1 unless the machine has a second address.
START = """\
ip link set lo up
ip address add 127.0.0.2/8 dev lo
munged --foreground --force --socket=munge.socket --key-file=munge.key \\
    --pid-file=munge.pid --seed-file=munge.seed &
until [ -S munge.socket ]; do sleep 0.1; done
slurmctld -D &
for node in "$@"; do slurmd -D -N "$node" &
done
wait
"""
# Root sees hidden partitions. This user does not, but can still reach root's files.
AS_NOBODY = ["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"]
AS_NOBODY += ["--inh-caps=+dac_override", "--ambient-caps=+dac_override"]


class Cluster:
    def __init__(self, pid, config):
        self.prefix = ["nsenter", f"--net=/proc/{pid}/ns/net", "env", f"SLURM_CONF={config}"]

    def run(self, *command, check=True):
        answer = subprocess.run([*self.prefix, *command], capture_output=True, text=True)
        assert not (check and answer.returncode), answer.stderr
        return answer.stdout.strip()

    def jobs(self, states="PENDING,RUNNING,SIGNALING,COMPLETING"):
        return self.run("squeue", "--noheader", "--array", "-o%i", f"--states={states}").split()

    def details(self, job):
        words = self.run("scontrol", "show", "job", job).split()
        return dict(word.split("=", 1) for word in words if "=" in word)

    def outcome(self, job):
        """Wait until `job` has left the node. Return its state, and how often it was requeued."""
        wait_until(lambda: job not in self.jobs("RUNNING,SIGNALING,COMPLETING"))
        details = self.details(job)
        return details["JobState"], int(details["Restarts"])

    def preempt(self):
        """Submit a short job that needs the whole node, and outranks those on it."""
        self.run("sbatch", "--partition=urgent", "-c2", "--output=/dev/null", "--wrap=true")

    def clear(self):
        if jobs := self.jobs():
            self.run("scancel", *jobs)
        wait_until(lambda: not self.jobs())

    def release(self, job):
        """Spare the two minutes for which Slurm holds a requeued job."""
        wait_until(lambda: job in self.jobs("PENDING"))
        # In the second of its requeue, the job's credential still counts as revoked.
        self.run("scontrol", "update", f"JobId={job}", "StartTime=now+3")


@contextmanager
def cluster_in(folder, nodes=1, gpus=0):
    """Start `nodes` slurmd on this machine. Each has `gpus` null devices for its GPUs."""
    if missing := [program for program in PROGRAMS if not which(program)]:
        pytest.skip(f"Slurm is not installed: there is no {missing[0]}.")
    if subprocess.run(["unshare", "--net", "true"], capture_output=True).returncode:
        pytest.skip("Starting Slurm's daemons in a network namespace needs root.")
    config = folder / "slurm.conf"
    host = os.uname().nodename.partition(".")[0]
    lines = "\n".join(NODE.format(node, host, gpus) for node in range(nodes))
    config.write_text(CONFIG.format(folder=folder, host=host, nodes=lines))
    for gpu in range(gpus):
        os.mknod(folder / f"gpu{gpu}", 0o600 | stat.S_IFCHR, Path(os.devnull).stat().st_rdev)
    (folder / "gres.conf").write_text(f"Name=gpu File={folder}/gpu[0-{gpus - 1}]\n" * bool(gpus))
    (folder / "munge.key").write_bytes(os.urandom(128))
    (folder / "munge.key").chmod(0o600)
    with (folder / "daemons.log").open("w") as log:
        daemons = subprocess.Popen(
            ["unshare", "--net", "sh", "-ec", START, "sh", *(f"n{n}" for n in range(nodes))],
            cwd=folder,
            env=os.environ | {"SLURM_CONF": str(config)},
            stdout=log,
            stderr=log,
            process_group=0,
        )
    daemons.output = (folder / "daemons.log").read_text
    cluster = Cluster(daemons.pid, config)
    try:
        wait_until((folder / "munge.socket").exists, daemons)  # by now, in its own namespace
        wait_until(lambda: cluster.run("sinfo", "-h", "-o%t", check=False) == "idle", daemons, 90)
        yield cluster
        cluster.run("scancel", "--signal=KILL", "--user=root")
    finally:
        with suppress(ProcessLookupError):
            os.killpg(daemons.pid, signal.SIGKILL)
        daemons.wait()
