"""A worker process's entry point. Arguments: a file descriptor, then the launcher's `sys.path`."""

import signal
import sys
from multiprocessing.connection import Connection

if __name__ == "__main__":
    # Slurm signals every process of a job. The launcher hears it too, and says when to stop.
    for number in (signal.SIGTERM, signal.SIGUSR2):
        signal.signal(number, lambda *_: None)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, {signal.SIGTERM, signal.SIGUSR2})

    from ablate.launch.worker import serve

    sys.path[:] = sys.argv[2:]  # after our own imports, which a user's files must not shadow
    connection = Connection(int(sys.argv[1]))
    del sys.argv[1:]
    serve(connection)
