"""Reserving free ports for a run, so that no other run on the machine can pick them too."""

import errno
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from random import SystemRandom

from ablate.errors import InputError
from ablate.training.watch.stores import LOOPBACK, PORTS

# The system hands out none of these by itself, and torch's defaults lie above them.
FIRSTS = range(20_000, 29_000, PORTS)


@contextmanager
def reserved_port() -> Iterator[int]:
    """Yield the first of `PORTS` free TCP ports, which are this run's until the block ends.

    The UDP port of the same number is the lock. It leaves the TCP port to the script, holds across
    sweeps and users, and is let go when its process dies.
    """
    start = SystemRandom().randrange(len(FIRSTS))
    for first in (*FIRSTS[start:], *FIRSTS[:start]):
        with socket.socket(type=socket.SOCK_DGRAM) as lock:
            try:
                lock.bind((LOOPBACK, first))
                for port in range(first, first + PORTS):
                    with socket.socket() as trial:
                        trial.bind((LOOPBACK, port))
            except OSError as error:
                if error.errno == errno.EADDRINUSE:  # Without a network, no run needs a port.
                    continue
            yield first
            return
    raise InputError(f"No port from {FIRSTS[0]} to {FIRSTS[-1]} is free. Use fewer workers.")
