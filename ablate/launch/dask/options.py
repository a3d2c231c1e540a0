"""Refusing options that name no machines, or would reach them unsafely."""

import ipaddress
import re
import shutil
from collections import Counter
from contextlib import suppress
from importlib.util import find_spec
from urllib.parse import urlsplit

from ablate.config.options import Dask
from ablate.config.secrets import values_in
from ablate.errors import PACKAGES, InputError, install_command

_HOST = re.compile(r"(?!-)[\w.@:%\[\]/-]+")


def require_usable(options: Dask) -> None:
    """Raise `InputError` for such options. It contacts nothing."""
    if bool(options.hosts) == bool(options.address):
        raise InputError(
            "launcher=dask takes either 'launcher.hosts=[box1,box2]' or "
            "launcher.address=tls://scheduler:8786. Give one of them."
        )
    if any(find_spec(name) is None for name in PACKAGES["dask"]):
        raise InputError(f"launcher=dask needs Dask. Run `{install_command('dask')}`.")
    for host, times in Counter(options.hosts).items():
        if not _HOST.fullmatch(host) or re.fullmatch(r"[^:]*:\d+", host):
            raise InputError(
                f"{host!r} is no host for ssh. Write it as box1, me@box1 or ssh://box1:2222."
            )
        if times > 1:
            raise InputError(
                f"launcher.hosts has {host} twice. For more runs at once, set workers=."
            )
    if options.hosts and not shutil.which("ssh"):
        raise InputError("launcher.hosts needs the program ssh. Install OpenSSH's client.")
    if values_in(options.setup):
        raise InputError(
            "launcher.setup holds a secret, which every user of a host could read. Export it in "
            "your shell here instead: the runs inherit it."
        )
    if options.address:
        for name in (name for name in ("python", "setup", "ssh_config") if getattr(options, name)):
            raise InputError(f"launcher.{name} is for launcher.hosts. Remove it.")
        _require_safe(options.address)


def _require_safe(address: str) -> None:
    scheme = host = port = None
    with suppress(ValueError):
        scheme, host, port = (url := urlsplit(address)).scheme, url.hostname, url.port
    if scheme not in ("tls", "tcp") or not (host and port):
        raise InputError(f"launcher.address cannot be {address}. Write it as tls://scheduler:8786.")
    with suppress(ValueError):
        host = "localhost" if ipaddress.ip_address(host).is_loopback else host
    if scheme == "tcp" and host != "localhost":
        raise InputError(
            f"{address} has no encryption and asks for no key, so anyone could read your secrets "
            "and run code there. Use tls://, or a tunnel to tcp://127.0.0.1."
        )
