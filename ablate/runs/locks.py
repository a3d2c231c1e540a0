"""Locks between processes: `flock` where the disk has it, and renewed leases where it does not.

A lease is a folder with one file in it, named at random by its holder. A rename onto a folder fails
unless that is empty, so one contender wins. A dead holder's file is deleted by its name, so a slow
contender cannot delete the next holder's.

filelock's `SoftFileLease` lets a paused holder run on after its lease is taken, expires only while
one contender watches, and recovers by a swap of names that NFS and Lustre lack.
"""

import ctypes
import errno
import logging
import os
import secrets
import shutil
import signal
import sys
import threading
import time
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Literal

import psutil
from filelock import BaseFileLock, FileLock, UnixFileLock
from pydantic import BaseModel, ValidationError

_LIFE_SECONDS = 120.0  # A holder that goes so long without renewing is killed ...
_EXPIRY = 1.5  # ... and its lease is free after this many lives, which allows for unequal clocks.
_RENEWALS = 12  # in one life
_GONE = (errno.ENOENT, errno.ESTALE)
log = logging.getLogger(__name__)

_NO_FLOCK = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP)
# With these options of Lustre, NFS, SMB, GFS2 and OCFS2, flock succeeds but binds only one machine.
_LOCAL_FLOCK = {
    "localflock",
    "localflocks",
    "nolock",
    "nobrl",
    "local_lock=flock",
    "local_lock=all",
}
# One disk may give flock to some machines and not to others. A lock file has this size while it is
# held with flock, for those that cannot ask. A size can be set on a full disk.
_FLOCKED_SIZE = 1


class Holder(BaseModel):
    format_version: Literal[1] = 1
    machine: str
    pid: int

    def has_exited(self) -> bool:
        """Whether the process holding the lease is known to have ended. False if it is remote."""
        if self.machine != _this_machine():
            return False
        try:
            os.kill(self.pid, 0)
            return psutil.Process(self.pid).status() == psutil.STATUS_ZOMBIE
        except (OSError, psutil.Error) as error:
            return isinstance(error, ProcessLookupError)


class Lease:
    """A lock for a disk without `flock`, which its holder must keep renewing.

    Every contender for `folder` must give the same `life`, in seconds.
    """

    def __init__(self, folder: Path, life: float = _LIFE_SECONDS) -> None:
        self.folder = folder
        self.life = life
        self._file = folder / f"{secrets.token_hex(16)}.json"
        self._is_over = threading.Event()
        self._renewer: threading.Thread | None = None

    def take(self) -> bool:
        """Try once to take the lease, without waiting. Return whether this process holds it."""
        began = _now()
        if not self._publish():
            return False
        timer = _KillTimer()
        timer.set(began + self.life)
        self._renewer = threading.Thread(target=self._renew, args=(timer,), daemon=True)
        self._renewer.start()
        return True

    def release(self) -> None:
        self._is_over.set()
        if self._renewer:
            self._renewer.join()
        self._file.unlink(missing_ok=True)
        with suppress(OSError):  # The next holder may have moved in.
            self.folder.rmdir()

    def _publish(self) -> bool:
        draft = self.folder.with_name(f".{self._file.stem}.tmp")
        record = draft / self._file.name
        draft.mkdir()
        try:
            record.write_text(Holder(machine=_this_machine(), pid=os.getpid()).model_dump_json())
            os.utime(record)  # Ages are read from the disk's clock, which all machines share.
            self._evict_dead(now=record.stat().st_mtime)
            draft.rename(self.folder)
        except OSError as error:
            if error.errno not in (errno.ENOTEMPTY, errno.EEXIST, *_GONE):
                raise
        finally:
            shutil.rmtree(draft, ignore_errors=True)
        return self._file.exists()  # NFS may report the failure of a rename that it made.

    def _evict_dead(self, now: float) -> None:
        try:
            for path in self.folder.glob("*.json"):
                with path.open("rb") as file:  # Opening it makes NFS drop the time that it cached.
                    age, text = now - os.fstat(file.fileno()).st_mtime, file.read()
                if age > _EXPIRY * self.life or _has_exited(text):
                    path.unlink()
        except OSError as error:
            if error.errno not in _GONE:
                raise

    def _renew(self, timer: "_KillTimer") -> None:
        while not self._is_over.wait(self.life / _RENEWALS):
            began = _now()
            with suppress(OSError):  # The disk may be back before the time is up.
                os.utime(self._file)
                timer.set(began + self.life)
        timer.delete()


class _KillTimer:
    """A kernel timer that kills this process, even if suspended, so it cannot outlive its lease."""

    def __init__(self) -> None:
        self._library = ctypes.CDLL("librt.so.1", use_errno=True)
        self._id = ctypes.c_void_p()
        event = (ctypes.c_int * 16)()  # A struct sigevent, whose signal follows one pointer.
        event[ctypes.sizeof(ctypes.c_void_p) // ctypes.sizeof(ctypes.c_int)] = signal.SIGKILL
        self._call("timer_create", time.CLOCK_BOOTTIME, event, ctypes.byref(self._id))

    def set(self, moment: float) -> None:
        is_absolute = 1
        times = (ctypes.c_long * 4)(0, 0, *divmod(round(moment * 1e9), 10**9))  # struct itimerspec
        self._call("timer_settime", self._id, is_absolute, times, None)

    def delete(self) -> None:
        self._call("timer_delete", self._id)

    def _call(self, function: str, *arguments: object) -> None:
        if getattr(self._library, function)(*arguments):
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


def _has_exited(record: bytes) -> bool:
    try:
        return Holder.model_validate_json(record).has_exited()
    except ValidationError:  # Damaged, or from a newer ablate. Its age will tell.
        return False


def _this_machine() -> str:
    """Return an id of this host, boot and PID namespace, within which process ids are unique."""
    boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    return f"{os.uname().nodename} {boot} {Path('/proc/self/ns/pid').stat().st_ino}"


def _now() -> float:
    return time.clock_gettime(time.CLOCK_BOOTTIME)  # It runs on while the machine sleeps.


def file_lock(path: Path) -> BaseFileLock:
    """Return a lock that uses `flock`, or a lease where the disk has none."""
    return _Lock(path, fallback_to_soft=False) if sys.platform == "linux" else FileLock(path)


class _Lock(UnixFileLock):
    """A filelock that falls back on a lease. filelock does the waiting and the nesting."""

    _lease: Lease | None = None
    _has_flock = True
    _knows_of_no_flock = False  # for the whole process

    def _acquire(self) -> None:
        path = Path(self.lock_file)
        self._has_flock = not _flock_is_local(path.parent)
        try:
            if self._has_flock:
                super()._acquire()
        except OSError as error:
            if error.errno not in _NO_FLOCK:
                raise
            self._has_flock = False
        if not self._has_flock:
            path.parent.mkdir(parents=True, exist_ok=True)
            self._say_no_flock(path.parent)
            self._context.lock_file_fd = os.open(path, os.O_RDWR | os.O_CREAT, 0o666)
        if (descriptor := self._context.lock_file_fd) is None:
            return
        is_ours = False
        try:
            is_ours = self._is_alone(path, descriptor)
        finally:
            if not is_ours:
                self._release()

    def _release(self) -> None:
        descriptor, lease, self._lease = self._context.lock_file_fd, self._lease, None
        assert descriptor is not None
        try:
            if lease:
                lease.release()
        finally:
            if self._has_flock:
                with suppress(OSError):  # The next holder clears it.
                    os.ftruncate(descriptor, 0)
                super()._release()
            else:
                self._context.lock_file_fd = None
                os.close(descriptor)

    def _is_alone(self, path: Path, descriptor: int) -> bool:
        """Return whether no other process holds the lock by the other method, `flock` or lease.

        Each process marks its own claim before checking the other's, so two cannot both succeed.
        """
        lease = Lease(path.with_name(f"{path.name}.lease"))
        if self._has_flock:
            os.ftruncate(descriptor, _FLOCKED_SIZE)
            if not lease.folder.exists():
                return True
        self._lease = lease
        return lease.take() and (self._has_flock or not _is_flocked(path))

    @classmethod
    def _say_no_flock(cls, folder: Path) -> None:
        """Warn that the disk has no `flock`, in the first of a sweep's processes only."""
        if not cls._knows_of_no_flock:
            cls._knows_of_no_flock = True
            with suppress(FileExistsError):
                (folder / ".no-flock").touch(exist_ok=False)
                log.warning(
                    f"The disk of {folder} has no flock that all machines see, so leases stand in "
                    "for it. A run that dies on another machine is free after 3 minutes, and one "
                    "that is suspended for 2 minutes is killed."
                )


@cache
def _flock_is_local(folder: Path) -> bool:
    """Whether `folder` lies on a network disk whose mount options keep locks to one machine."""
    real = folder.resolve()
    try:
        mounts = [
            each
            for each in psutil.disk_partitions(all=True)
            if real.is_relative_to(each.mountpoint)
        ]
    except OSError:
        return False
    # Of several mounts at one place, the last hides the others.
    mount = max(reversed(mounts), key=lambda each: len(each.mountpoint), default=None)
    return bool(mount and _LOCAL_FLOCK.intersection(mount.opts.split(",")))


def _is_flocked(path: Path) -> bool:
    with path.open("rb") as file:  # Opening it makes NFS drop the size that it cached.
        is_flocked = os.fstat(file.fileno()).st_size == _FLOCKED_SIZE
    if is_flocked:
        _say_flocked(path)
    return is_flocked


@cache
def _say_flocked(path: Path) -> None:
    log.warning(
        f"{path} was locked with flock, which does not work from here. "
        "If its holder has ended, delete that file."
    )
