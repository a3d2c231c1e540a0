"""Locks for a Linux disk without `flock`, which a holder must renew in order to live.

A lease is a folder with one file in it, named at random by its holder. A rename onto a folder fails
unless that is empty, so one contender wins. A dead holder's file is deleted by its name, so a slow
contender cannot delete the next holder's.

filelock's `SoftFileLease` lets a paused holder run on after its lease is taken, expires only while
one contender watches, and recovers by a swap of names that NFS and Lustre lack.
"""

import ctypes
import errno
import os
import secrets
import shutil
import signal
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import Literal

import psutil
from pydantic import BaseModel, ValidationError

_LIFE_SECONDS = 120.0  # A holder that goes so long without renewing is killed ...
_EXPIRY = 1.5  # ... and its lease is free after this many lives, which allows for unequal clocks.
_RENEWALS = 12  # in one life
_GONE = (errno.ENOENT, errno.ESTALE)


class Holder(BaseModel):
    format_version: Literal[1] = 1
    machine: str
    pid: int

    def has_exited(self) -> bool:
        """False for a process of another machine, which cannot be asked."""
        if self.machine != _this_machine():
            return False
        try:
            os.kill(self.pid, 0)
            return psutil.Process(self.pid).status() == psutil.STATUS_ZOMBIE
        except (OSError, psutil.Error) as error:
            return isinstance(error, ProcessLookupError)


class Lease:
    """One attempt to hold `folder`. Every contender must give the same `life`, in seconds."""

    def __init__(self, folder: Path, life: float = _LIFE_SECONDS) -> None:
        self.folder = folder
        self.life = life
        self._file = folder / f"{secrets.token_hex(16)}.json"
        self._is_over = threading.Event()
        self._renewer: threading.Thread | None = None

    def take(self) -> bool:
        """Return whether this process now holds the lease. Never waits."""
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
    """Has the kernel kill this process, even while it is suspended. Forks do not inherit it."""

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
    """Name the space in which process ids mean something. Containers may share a host's name."""
    boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    return f"{os.uname().nodename} {boot} {Path('/proc/self/ns/pid').stat().st_ino}"


def _now() -> float:
    return time.clock_gettime(time.CLOCK_BOOTTIME)  # It runs on while the machine sleeps.
