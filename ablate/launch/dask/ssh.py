"""Starting a scheduler here, and a worker on each host through the system's `ssh`.

All of them listen on 127.0.0.1 alone, and reach each other through ssh's tunnels. So a host needs
no open port but its sshd's, and everything ends when the sweep's end of ssh does.
"""

import json
import os
import re
import shlex
import shutil
import socket
import subprocess
import sys
import threading
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from tempfile import mkdtemp
from typing import Any

from distributed import Security

from ablate.config.options import Dask
from ablate.errors import InputError
from ablate.launch.dask.node import ANSWER, LOOPBACK, security_of

_NODE = "-P -m ablate.launch.dask.node"
_START_SECONDS = 120.0
_PARTING_SECONDS = 5.0
# On the command line, these win over the user's own settings.
_OPTIONS = {
    "StrictHostKeyChecking": "yes",
    "NoHostAuthenticationForLocalhost": "no",
    "BatchMode": "yes",
    "ControlMaster": "yes",
    "ControlPersist": "no",
    "ClearAllForwardings": "yes",
    "RemoteCommand": "none",
    "RequestTTY": "no",
    "ConnectTimeout": "20",
    "ServerAliveInterval": "15",
    "ServerAliveCountMax": "4",
}
_ADVICE = {
    "IDENTIFICATION HAS CHANGED": "Its key is not the one that you have accepted. Find out why.",
    "Host key verification failed": "Run `ssh {host}` once, and check the key that it shows.",
    "Permission denied": "Let `ssh {host}` log in without a password, by a key or an agent.",
    r"No module named|Unknown option: -P|python[\w.]*: (not found|No such)": (
        "Install ablate[dask] there, and give its Python as launcher.python."
    ),
    r"bash: line \d": "Correct launcher.setup.",
    "forward": "Its sshd must allow TCP forwarding.",
}


class _Node:
    """A process that runs `node.py`, here or through ssh. It ends when its input is closed."""

    def __init__(self, command: Sequence[str]) -> None:
        pipes: Any = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        # In a session of its own it does not get Ctrl-C, which the sweep passes on in good order.
        self.process = subprocess.Popen(
            command, **pipes, text=True, errors="replace", start_new_session=True
        )
        assert self.process.stderr
        self._errors: deque[str] = deque(maxlen=30)
        self._reader = threading.Thread(
            target=self._errors.extend, args=[self.process.stderr], daemon=True
        )
        self._reader.start()

    def ask(self, orders: dict[str, str] | None = None) -> dict[str, int]:
        """Give the process its orders, if any, and return its next answer."""
        assert self.process.stdin and self.process.stdout
        (timer := threading.Timer(_START_SECONDS, self.process.kill)).daemon = True
        timer.start()
        with suppress(OSError, ValueError):
            if orders:
                print(json.dumps(orders), file=self.process.stdin, flush=True)
            for line in self.process.stdout:
                if ANSWER in line:
                    timer.cancel()
                    return dict(json.loads(line.partition(ANSWER)[2]))
        timer.cancel()
        self._reader.join(_PARTING_SECONDS)
        raise ConnectionError("".join(self._errors).strip() or "it does not answer")

    def hang_up(self) -> None:
        assert self.process.stdin
        with suppress(OSError):
            self.process.stdin.close()

    def end(self) -> None:
        self.hang_up()
        with suppress(subprocess.TimeoutExpired):
            self.process.wait(_PARTING_SECONDS)
        self.process.kill()
        self.process.wait()


class Tunnels:
    """A scheduler with a key of its own, and the workers that have been started for it."""

    def __init__(self, options: Dask) -> None:
        self._options, self._is_closed = options, False
        made = Security.temporary()
        self._keys = {"certificate": made.tls_ca_file, "key": made.tls_client_key}
        self.security = security_of(**self._keys)
        self._sockets = mkdtemp(prefix="ablate-ssh-", dir="/tmp")  # Their paths must be short.
        self._scheduler = _Node([sys.executable, *_NODE.split()])
        self._workers: dict[str, _Node] = {}
        self._lock, self._port = threading.Lock(), 0

    @property
    def port(self) -> int:
        """The scheduler's. It waits until that has started."""
        with self._lock:
            if not self._port:
                self._scheduler.ask({**self._keys, "sockets": self._sockets})
                self._port = self._scheduler.ask()["port"]
        return self._port

    def is_up(self, host: str) -> bool:
        return host in self._workers and self._workers[host].process.poll() is None

    def start(self, host: str) -> None:
        """Start a worker on a host. Raise `InputError` with the cause if that fails."""
        config = self._options.ssh_config
        control = ["-S", f"{self._sockets}/{os.urandom(4).hex()}"]
        options = [f"-o{name}={value}" for name, value in _OPTIONS.items()]
        options += ["-F", str(Path(config).expanduser())] if config else []

        def forward(*words: str) -> str:
            command = ["ssh", "-F", os.devnull, *control, "-O", "forward", *words, "--", host]
            done = subprocess.run(command, capture_output=True, text=True, stdin=subprocess.DEVNULL)
            if done.returncode:
                raise ConnectionError(done.stderr.strip())
            return done.stdout.strip()

        if earlier := self._workers.get(host):
            earlier.end()
        node = self._workers[host] = _Node(["ssh", *control, *options, "--", host, self._command()])
        try:
            if self._is_closed:
                raise ConnectionError("the sweep has ended")
            node.ask()
            scheduler = forward("-R", f"{LOOPBACK}:0:{LOOPBACK}:{self.port}")
            with socket.socket() as held:
                held.bind((LOOPBACK, 0))
                entrance = f"{LOOPBACK}:{held.getsockname()[1]}"
                places = {
                    "scheduler": f"tls://{LOOPBACK}:{scheduler}",
                    "address": f"tls://{entrance}",
                }
                port = node.ask({**self._keys, **places, "name": host})["port"]
            forward("-L", f"{entrance}:{LOOPBACK}:{port}")
        except ConnectionError as error:
            node.end()
            raise InputError(_explained(str(error), host)) from None

    def close(self) -> None:
        self._is_closed, nodes = True, [*self._workers.values(), self._scheduler]
        for node in nodes:
            node.hang_up()
        for node in nodes:
            node.end()
        shutil.rmtree(self._sockets, ignore_errors=True)

    def _command(self) -> str:
        """Return the command that a host's login shell gets."""
        ours, lines = shlex.quote(sys.executable), self._options.setup
        if python := self._options.python:
            is_at_home = python.startswith("~/")
            python = "~/" * is_at_home + shlex.quote(python[2 * is_at_home :])
        elif lines:  # They may have activated an environment.
            python = "python3"
        else:
            python = f'"$(test -x {ours} && echo {ours} || echo python3)"'
        # The set-up must not read the line with the key.
        script = "".join(f"{{ {line}\n}} </dev/null || exit\n" for line in lines)
        return shlex.join(["bash" if lines else "sh", "-c", f"{script}exec {python} {_NODE}"])


def _explained(errors: str, host: str) -> str:
    """Return the last line of what ssh or a host has printed, with what to do about it."""
    advice = (text for pattern, text in _ADVICE.items() if re.search(pattern, errors))
    fix = next(advice, "Check that `ssh {host}` works.").format(host=host)
    return f"{errors.splitlines()[-1].strip().removesuffix('.')}. {fix}"
