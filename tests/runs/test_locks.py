"""Real processes, some of whose `flock` the kernel refuses, contend for one lock."""

import os
import re
import signal
import subprocess
import sys
import time
from contextlib import suppress
from ctypes.util import find_library
from pathlib import Path

import psutil
import pytest
from filelock import Timeout

from ablate.runs.locks import file_lock
from tests.support.lab import Lab, finish, wait_until

pytestmark = pytest.mark.skipif(not find_library("seccomp"), reason="There is no libseccomp.")

# Its own name and process ids: nothing outside can ask whether its processes live.
OTHER_HOST = ["unshare", "--uts", "--pid", "--fork", "--mount-proc", "--kill-child", "sh", "-c"]
OTHER_HOST += ['echo node7 > /proc/sys/kernel/hostname; "$@"; exit $?', "sh"]
START = """
import os, signal, sys, threading, time
from pathlib import Path
from filelock import Timeout
from ablate.runs.locks import Lease, file_lock
assert threading.active_count() == 1
lock = file_lock(Path("locks/run"))
def hold():
    print("held", flush=True)
    sys.stdin.read()
"""
HOLD = "with lock: hold()"
GLANCE = """
try:
    lock.acquire(timeout=0)
except Timeout:
    pass
print("free" if lock.is_locked else "taken")
lock.release()
"""
BRIEF_LEASE = "lease = Lease(Path('locks/run.lease'), life=3)\n"


def without_flock(error):
    return [sys.executable, str(Path(__file__).parents[1] / "support" / "no_flock.py"), error]


class Disk:
    def __init__(self, folder):
        self.folder = folder
        self.processes = []
        self.said = ""

    def start(self, code, error="ENOSYS", prefix=()):
        if prefix and subprocess.run([*prefix, "true"], capture_output=True).returncode:
            pytest.skip("Making another host out of namespaces needs root.")
        command = [*prefix, *(without_flock(error) if error else []), sys.executable, "-c"]
        pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
        self.processes.append(
            subprocess.Popen(
                [*command, START + code], cwd=self.folder, text=True, process_group=0, **pipes
            )
        )
        return self.processes[-1]

    def hold(self, code=HOLD, **how):
        process = self.start(code, **how)
        assert process.stdout.readline() == "held\n", process.communicate()
        return process

    def finish(self, process):
        answer, said = process.communicate(timeout=300)
        assert process.returncode == 0, said
        self.said += said
        return answer.strip()

    def glance(self, **how):
        return self.finish(self.start(GLANCE, **how))

    def record(self):
        [path] = self.folder.glob("locks/run.lease/*")
        return path

    def age(self, seconds):
        os.utime(self.record(), (time.time() - seconds,) * 2)


@pytest.fixture
def disk(tmp_path):
    disk = Disk(tmp_path)
    yield disk
    for process in disk.processes:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def kill(process):
    """Kill it and all below it, and leave it a zombie, as a busy parent would."""
    below = psutil.Process(process.pid).children(recursive=True)
    os.killpg(process.pid, signal.SIGKILL)
    os.waitid(os.P_PID, process.pid, os.WEXITED | os.WNOWAIT)
    psutil.wait_procs(below, timeout=1)


@pytest.mark.parametrize("error", ["ENOSYS", "ENOLCK", "EOPNOTSUPP", None])
def test_a_lock_is_taken_until_its_holder_lets_go_or_dies(disk, error):
    holder = disk.hold(error=error)
    assert disk.glance(error=error) == "taken"
    disk.finish(holder)
    kill(disk.hold(error=error))
    assert disk.glance(error=error) == "free"
    assert disk.said.count("has no flock") == len(disk.said.splitlines()) == (1 if error else 0)
    assert {path.name for path in disk.folder.glob("locks/*")} <= {"run", ".no-flock"}


@pytest.mark.parametrize("error", ["ENOLCK", None])
def test_a_forked_child_neither_frees_a_lock_nor_keeps_it(disk, error):
    code = """
lock.acquire()
if not os.fork():
    sys.exit()
os.wait()
if not os.fork():
    hold()
time.sleep(600)
"""
    holder = disk.hold(code, error=error)
    [child] = psutil.Process(holder.pid).children()
    assert disk.glance(error=error) == "taken"
    os.kill(holder.pid, signal.SIGKILL)
    os.waitpid(holder.pid, 0)
    assert disk.glance(error=error) == "free"
    assert child.status() != psutil.STATUS_ZOMBIE


def test_a_holder_that_died_on_another_host_is_known_by_its_silence(disk):
    kill(disk.hold(prefix=OTHER_HOST))
    assert '"format_version":1,"machine":"node7 ' in disk.record().read_text()
    disk.age(120)
    assert disk.glance() == "taken"
    disk.age(181)
    assert disk.glance() == "free"


def test_a_damaged_lease_expires_too(disk):
    kill(disk.hold())
    disk.record().write_bytes(b"\0\xff")
    assert disk.glance() == "taken"
    disk.age(181)
    assert disk.glance() == "free"


@pytest.mark.slow
def test_a_live_holder_keeps_its_lease_and_a_suspended_one_is_dead_before_it_loses_it(disk):
    (disk.folder / "locks").mkdir()
    holder = disk.hold(BRIEF_LEASE + "assert lease.take(); hold()")
    record, taken_at = disk.record(), time.time()
    rival = disk.start(
        BRIEF_LEASE
        + "while not lease.take(): time.sleep(0.05)\n"
        + f"import psutil; print(psutil.Process({holder.pid}).status())",
    )
    wait_until(lambda: record.stat().st_mtime > taken_at + 6)
    assert (holder.poll(), rival.poll()) == (None, None)
    record.write_text("")  # From here on, the rival knows as little as another host would.
    holder.send_signal(signal.SIGSTOP)
    assert disk.finish(rival) == psutil.STATUS_ZOMBIE
    assert holder.wait() == -signal.SIGKILL


@pytest.mark.slow
def test_a_process_that_gave_its_lease_back_is_not_killed(disk):
    (disk.folder / "locks").mkdir()
    code = BRIEF_LEASE + "assert lease.take(); lease.release(); time.sleep(4); print('alive')"
    assert disk.finish(disk.start(code)) == "alive"


def test_machines_with_and_without_flock_keep_each_other_out(disk):
    holder = disk.hold()
    assert disk.glance(error=None) == "taken"
    disk.finish(holder)

    holder = disk.hold(error=None)
    assert disk.glance(error=None) == disk.glance() == "taken"
    assert "locks/run was locked with flock, which does not work from here" in disk.said
    kill(holder)
    assert disk.glance(error=None) == disk.glance() == "free"


@pytest.mark.slow
def test_no_two_hold_a_lock_at_once_while_holders_keep_dying(disk):
    code = """
for _ in range(60):
    if not os.fork():
        with file_lock(Path("locks/run")).acquire(poll_interval=0.001):
            count = Path("count")
            before = int(count.read_text())
            time.sleep(0.002)
            count.write_text(str(before + 1))
            if before % 2:
                os.kill(os.getpid(), signal.SIGKILL)
        os._exit(0)
    os.wait()
"""
    (disk.folder / "count").write_text("0")
    for process in [disk.start(code, error) for error in ("ENOSYS", "ENOLCK") * 2]:
        disk.finish(process)
    assert (disk.folder / "count").read_text() == "240"


@pytest.mark.slow
def test_a_sweep_without_flock_says_so_once_and_resumes_a_killed_run(tmp_path):
    with Lab(tmp_path / "unbroken") as unbroken:
        unbroken.train()
    with Lab(tmp_path / "lab") as lab:
        lab.prefix = without_flock("ENOLCK")
        lab.misbehave(pause=0.5)
        first = lab.start_sweep("workers=2")
        wait_until(lambda: list(lab.states().values()) == ["running"] * 2, first)
        assert len(re.findall(r"Toy\S* +>", lab.run("status", "study=toy.yaml"))) == 2
        wait_until(lambda: "has no flock" in first.output(), first)
        for process in [first, *psutil.Process(first.pid).children(recursive=True)]:
            with suppress(ProcessLookupError):
                os.kill(process.pid, signal.SIGKILL)
        finish(first, -signal.SIGKILL)
        lab.misbehave()
        output = first.output() + lab.sweep("workers=2")
    assert output.count("has no flock") == 1
    assert lab.curves() == unbroken.curves()


@pytest.mark.parametrize(
    ("kind", "options", "is_leased"),
    [
        ("lustre", "rw,localflock,lazystatfs", True),
        ("lustre", "rw,flock,lazystatfs", False),
        ("nfs", "rw,vers=3,nolock,local_lock=all", True),
        ("nfs4", "rw,vers=4.2,local_lock=flock", True),
        ("nfs4", "rw,vers=4.2,local_lock=none", False),
    ],
)
def test_a_mount_whose_flock_binds_one_machine_gets_leases(
    tmp_path, monkeypatch, kind, options, is_leased
):
    disk = tmp_path.resolve() / "shared disk"
    mounts = [
        f"server:/all {tmp_path.resolve()} nfs rw,nolock",
        f"auto.home {disk.parent}/shared\\040disk autofs rw",
        f"server:/home {disk.parent}/shared\\040disk {kind} {options}",
        f"server:/other {disk.parent}/shared nfs rw,nolock",
    ]
    (tmp_path / "self").mkdir()
    (tmp_path / "self" / "mounts").write_text("".join(f"{line} 0 0\n" for line in mounts))
    monkeypatch.setattr(psutil, "PROCFS_PATH", str(tmp_path))
    with file_lock(disk / "locks" / "run"):
        monkeypatch.undo()
        assert (disk / "locks" / "run.lease").exists() == is_leased
        with pytest.raises(Timeout):
            file_lock(disk / "locks" / "run").acquire(timeout=0)
    with file_lock(disk / "locks" / "run").acquire(timeout=0):
        pass
