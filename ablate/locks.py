"""Locks between processes, which a holder's death releases."""

import errno
import logging
import os
import sys
from contextlib import suppress
from functools import cache
from pathlib import Path

from filelock import BaseFileLock, FileLock, UnixFileLock

from ablate.leases import Lease

log = logging.getLogger(__name__)

_NO_FLOCK = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP)
# One disk may give flock to some machines and not to others. A lock file has this size while it is
# held with flock, for those that cannot ask. A size can be set on a full disk.
_FLOCKED_SIZE = 1


def file_lock(path: Path) -> BaseFileLock:
    """Return a lock that uses `flock`, or a lease where the disk has none."""
    return _Lock(path, fallback_to_soft=False) if sys.platform == "linux" else FileLock(path)


class _Lock(UnixFileLock):
    """Fills in filelock's two hooks. Waiting, nesting and closing in forked children are its."""

    _lease: Lease | None = None
    _has_flock = True
    _knows_of_no_flock = False  # for the whole process

    def _acquire(self) -> None:
        path = Path(self.lock_file)
        try:
            super()._acquire()
            self._has_flock = True
        except OSError as error:
            if error.errno not in _NO_FLOCK:
                raise
            self._has_flock = False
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
        """Show this claim first, then look for one of the other kind, so that two never pass."""
        lease = Lease(path.with_name(f"{path.name}.lease"))
        if self._has_flock:
            os.ftruncate(descriptor, _FLOCKED_SIZE)
            if not lease.folder.exists():
                return True
        self._lease = lease
        return lease.take() and (self._has_flock or not _is_flocked(path))

    @classmethod
    def _say_no_flock(cls, folder: Path) -> None:
        """Leave it to whichever of a sweep's processes comes first."""
        if not cls._knows_of_no_flock:
            cls._knows_of_no_flock = True
            with suppress(FileExistsError):
                (folder / ".no-flock").touch(exist_ok=False)
                log.warning(
                    f"The disk of {folder} has no flock, so leases stand in for it. A run that "
                    "dies on another machine is free after 3 minutes, and one that is suspended "
                    "for 2 minutes is killed."
                )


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
