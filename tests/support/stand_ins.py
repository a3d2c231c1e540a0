"""A cluster without Dask, whose agents are this machine's processes and have a home each."""

import os
import socket
import subprocess
import sys

from ablate.config.options import SWEEP_OPTIONS
from ablate.launch.dask.agent import Socket
from ablate.launch.dask.host import Seat
from ablate.launch.dask.launcher import DaskLauncher
from ablate.runs.signals import StopRequest
from ablate.study.request import read_request
from tests.support.machines import hiding


class Agents:
    def __init__(self, homes, hidden=None):
        self.homes, self.processes, self._prefix = homes, {}, hiding(hidden) if hidden else []

    def seats(self):
        return [Seat(name, name, 1) for name in self.homes]

    def stream_to(self, seat):
        ours, theirs = socket.socketpair()
        home = self.homes[seat.name]
        (home / "bin").mkdir(parents=True, exist_ok=True)
        own = {"HOME": str(home), "PATH": f"{home}/bin:{os.environ['PATH']}"}
        own |= {name: os.environ[name] for name in ("XDG_CACHE_HOME",)}
        with theirs:
            command = [*self._prefix, sys.executable, "-P", "-m", "ablate.launch.dask.agent"]
            self.processes[seat.name] = subprocess.Popen(
                command, stdin=theirs, env=own | {"CUDA_VISIBLE_DEVICES": "0"}
            )
        return Socket(ours)

    def close(self):
        for process in self.processes.values():
            process.wait(60)


def launcher_on(agents, lab, *overrides):
    arguments = lab.arguments("launcher=dask", "launcher.address=tcp://127.0.0.1:1", *overrides)
    options = read_request(arguments, SWEEP_OPTIONS).options
    launcher = DaskLauncher(options, lab.jobs(*overrides), StopRequest())
    launcher.connect = lambda: agents
    return launcher
