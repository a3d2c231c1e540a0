"""Real sshds and Dask clusters on 127.0.0.1, with their keys and homes in a scratch folder.

Where mount namespaces are allowed, the folder `here` is empty for every process of a host.
"""

import getpass
import json
import os
import shlex
import socket
import subprocess
import sys
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from pathlib import Path
from shutil import which

import psutil
import pytest

from tests.support.lab import wait_until

SSHD = which("sshd", path=f"{os.environ['PATH']}:/usr/sbin")
SERVER = """\
ListenAddress 127.0.0.1:{port}
HostKey {folder}/host_key
AuthorizedKeysFile {folder}/user_key.pub
PidFile none
StrictModes no
PasswordAuthentication no
KbdInteractiveAuthentication no
PermitUserRC no
SetEnv HOME={home} XDG_CACHE_HOME={cache} TMPDIR={home}/tmp
"""
CLIENT = """\
Host {name}
    HostName 127.0.0.1
    Port {port}
"""
EVERY_HOST = """\
Host *
    HostName 127.0.0.1
    User {user}
    IdentityFile {folder}/user_key
    IdentitiesOnly yes
    IdentityAgent none
    UserKnownHostsFile {folder}/known_hosts
    GlobalKnownHostsFile /dev/null
    StrictHostKeyChecking no
"""


@cache
def can_hide():
    command = ["unshare", "--mount", "mount", "-t", "tmpfs", "none", "/run"]
    return bool(which("unshare")) and not subprocess.run(command, capture_output=True).returncode


def hiding(folder):
    """Return the start of a command for which `folder` is empty, if that can be had."""
    script = 'mount -t tmpfs none "$0" && mount -t tmpfs none /run && mkdir /run/sshd && exec "$@"'
    return ["unshare", "--mount", "sh", "-c", script, str(folder)] if can_hide() else []


def free_port():
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        return held.getsockname()[1]


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextmanager
def running(command, log, **options):
    """Run a command during the block, and then end it and all that it has started."""
    with log.open("ab") as output:
        process = subprocess.Popen(command, stdout=output, stderr=output, **options)
    process.output = log.read_text
    try:
        yield process
    finally:
        family = []
        with suppress(psutil.Error):
            family = psutil.Process(process.pid).children(recursive=True)
        process.kill()
        process.wait()
        for each in family:
            with suppress(psutil.Error):
                each.kill()


class Machines:
    """Hosts with a home each. `options` are the arguments that have a sweep use them."""

    def __init__(self, folder, names):
        self.folder, self.here = folder, folder / "here"
        self.homes = {name: folder / name for name in names}
        for each in (self.here, *(home / "tmp" for home in self.homes.values())):
            each.mkdir(parents=True)
        self.options, self.servers, self.environment = [], {}, {}

    def processes(self):
        """The living processes that have a host's home."""
        homes, found = set(map(str, self.homes.values())), []
        for each in psutil.process_iter():
            with suppress(psutil.Error):
                found += [each] * (each.environ().get("HOME") in homes)
        return found

    def files(self, pattern="*"):
        """The files on the hosts' disks."""
        paths = (path for home in self.homes.values() for path in home.rglob(pattern))
        return [path for path in paths if path.is_file() and not path.is_symlink()]


@contextmanager
def ssh_hosts(folder, names=("box1", "box2")):
    """Give hosts that ssh reaches. Beside them, `stranger` has an unknown key, and `off` is off."""
    has_room = can_hide() or os.getuid() or Path("/run/sshd").exists()
    if not (SSHD and which("ssh") and has_room):
        pytest.skip("It needs OpenSSH's client and server.")
    machines, ports = Machines(folder, names), {name: free_port() for name in (*names, "off")}
    for key in ("host_key", "user_key"):
        subprocess.run(["ssh-keygen", "-qt", "ed25519", "-N", "", "-f", folder / key], check=True)
    public = (folder / "host_key.pub").read_text()
    (folder / "known_hosts").write_text("".join(f"[127.0.0.1]:{ports[n]} {public}" for n in names))
    config = "".join(CLIENT.format(name=name, port=port) for name, port in ports.items())
    config += CLIENT.format(name="stranger", port=ports[names[0]]) + "    HostKeyAlias stranger\n"
    config += (
        EVERY_HOST.format(user=getpass.getuser(), folder=folder) + f"    Port {ports['off']}\n"
    )
    (folder / "ssh_config").write_text(config)
    machines.options = [
        *("launcher=dask", f"launcher.hosts=[{','.join(names)}]"),
        f"launcher.ssh_config={folder}/ssh_config",
    ]
    cache = os.environ.get("XDG_CACHE_HOME", folder / "cache")
    with ExitStack() as stack:
        for name, home in machines.homes.items():
            settings = SERVER.format(port=ports[name], folder=folder, home=home, cache=cache)
            (path := folder / f"{name}.conf").write_text(settings)
            command = [*hiding(machines.here), SSHD, "-De", "-f", path]
            server = stack.enter_context(running(command, folder / f"{name}.log"))
            wait_until(lambda port=ports[name]: is_listening(port), server)
            machines.servers[name] = server
        yield machines


@contextmanager
def dask_cluster(folder, threads=1):
    """Give a scheduler and a worker as Dask's own commands start them, with TLS."""
    from distributed import Security

    machines, made = Machines(folder, ["node"]), Security.temporary()
    (folder / "cert.pem").write_text(made.tls_ca_file)
    (folder / "key.pem").write_text(made.tls_client_key)
    names = {"CA_FILE": "cert"} | {
        f"{role}__{kind.upper()}": kind
        for role in ("CLIENT", "SCHEDULER", "WORKER")
        for kind in ("cert", "key")
    }
    machines.environment = {
        f"DASK_DISTRIBUTED__COMM__TLS__{name}": f"{folder}/{kind}.pem"
        for name, kind in names.items()
    }
    env = os.environ | machines.environment | {"HOME": str(machines.homes["node"])}
    env |= {f"DASK_DISTRIBUTED__{each}__HTTP__ROUTES": "[]" for each in ("SCHEDULER", "WORKER")}
    port, dask = free_port(), [*hiding(machines.here), sys.executable, "-m", "dask"]
    local = shlex.split("--host 127.0.0.1 --no-dashboard --dashboard-address 127.0.0.1:0")
    commands = {
        "scheduler": [*local, "--protocol=tls", f"--port={port}"],
        "worker": [*local, f"tls://127.0.0.1:{port}", "--no-nanny", f"--nthreads={threads}"],
    }
    machines.options = ["launcher=dask", f"launcher.address=tls://127.0.0.1:{port}"]
    with ExitStack() as stack:
        for name, words in commands.items():
            started = running([*dask, name, *words], folder / f"{name}.log", env=env, cwd=folder)
            machines.servers[name] = stack.enter_context(started)
        wait_until(lambda: is_listening(port), machines.servers["scheduler"])
        yield machines


def hosts_of(lab):
    """The host that each run's result names, by the run's id."""
    paths = lab.results.glob("runs/*/result.json")
    return {path.parent.name: json.loads(path.read_text())["host"] for path in paths}
