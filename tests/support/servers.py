"""Real servers on loopback: MLflow's, PostgreSQL, and a gate in front of MLflow."""

import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import threading
from contextlib import closing, contextmanager, suppress
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from tempfile import TemporaryDirectory
from urllib.error import URLError
from urllib.request import ProxyHandler, build_opener

import pytest

from ablate.runs.mlflow.location import NO_TELEMETRY
from tests.support.lab import wait_until
from tests.support.tracking import MlflowClient, start_database


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def fetch(port, path):
    with suppress(URLError, ConnectionError):
        return build_opener(ProxyHandler({})).open(f"http://127.0.0.1:{port}/{path}").read()


@contextmanager
def server(folder, port):
    start_database(folder / "db")
    command = [sys.executable, "-m", "mlflow", "server", "--backend-store-uri", "sqlite:///db"]
    command += ["--host", "127.0.0.1", "--port", str(port), "--workers", "1"]
    # MLflow calls Docker's socket at start-up if it finds `docker` on the PATH.
    path = os.pathsep.join(p for p in os.get_exec_path() if not Path(p, "docker").exists())
    settings = NO_TELEMETRY | {"PATH": path, "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
    process = subprocess.Popen(command, cwd=folder, env=os.environ | settings, process_group=0)
    try:
        wait_until(lambda: fetch(port, "health"))
        yield MlflowClient(f"http://127.0.0.1:{port}")
    finally:
        os.killpg(process.pid, signal.SIGKILL)
        process.wait()


@contextmanager
def gate(port, refuse):
    """Yield the port of a proxy to `port`, as hosted MLflows have in front of them.

    `refuse(request, body)` gives the status, code and message of a refusal, or None. For a page
    of its own, it gives 200 and the content.
    """

    class Handler(BaseHTTPRequestHandler):
        def answer(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            if refusal := refuse(self, body):
                status, *said = refusal
                error = dict(zip(("error_code", "message"), said, strict=False))
                content = json.dumps(said[0] if status == 200 else error).encode()
            else:
                with closing(HTTPConnection("127.0.0.1", port)) as connection:
                    connection.request(self.command, self.path, body, dict(self.headers))
                    response = connection.getresponse()
                    status, content = response.status, response.read()
            self.send_response(status)
            self.send_header("Content-Length", str(len(content)))
            self.end_headers()
            self.wfile.write(content)

        do_GET = do_POST = do_PUT = answer

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as proxy:
        threading.Thread(target=proxy.serve_forever, daemon=True).start()
        try:
            yield proxy.server_port
        finally:
            proxy.shutdown()


@contextmanager
def postgres(password):
    """Yield the port of a new PostgreSQL, whose user `ann` has a database called `postgres`."""
    pytest.importorskip("psycopg2")
    places = [*os.get_exec_path(), *map(str, Path("/usr/lib/postgresql").glob("*/bin"))]
    if not (initdb := shutil.which("initdb", path=os.pathsep.join(places))):
        pytest.skip("PostgreSQL is not installed.")
    user, port = "nobody" if os.geteuid() == 0 else None, free_port()  # It refuses to run as root.
    with TemporaryDirectory() as folder:
        Path(folder, "password").write_text(password)
        if user:
            shutil.chown(folder, user)

        def run(program, *arguments):
            command = [Path(initdb).resolve().with_name(program), "-D", "data", *arguments]
            subprocess.run(command, cwd=folder, user=user, check=True)

        run(
            "initdb", "-U", "ann", "--pwfile", "password", "-A", "scram-sha-256", "-E", "UTF8", "-N"
        )
        run("pg_ctl", "start", "-l", "log", "-o", f"-h 127.0.0.1 -p {port} -k '' -F")
        try:
            yield port
        finally:
            run("pg_ctl", "stop", "-m", "immediate")
