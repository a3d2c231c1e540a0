"""`ablate ui`, which serves MLflow's UI on a results folder and keeps it up to date."""

import os
import re
import signal
import socket
import subprocess
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import IO

from ablate.cli.report import add_findings
from ablate.console import listing, say
from ablate.errors import InputError
from ablate.runs.files import Damaged
from ablate.runs.folder import RunFolder
from ablate.runs.manifest import ADHOC, RUN_ID, latest_members, read_manifests
from ablate.runs.mlflow.location import NO_TELEMETRY, Location, runs_page
from ablate.runs.mlflow.mirror import Mirror, Studies
from ablate.runs.signals import StopRequest, stop_on
from ablate.study.adhoc import adhoc_member
from ablate.study.request import read_request
from ablate.training.runners import parse_settings

_HOST = "127.0.0.1"
_POLL_SECONDS = 10.0


def serve_ui(*overrides: str) -> None:
    """Bring MLflow up to date with the run folders, and serve its UI until interrupted.

    With a tracking server in MLFLOW_TRACKING_URI, it updates that, prints its address and returns.

    Args:
        *overrides: The options of `ablate ui`: `results_dir=FOLDER` and `port=NUMBER`.

    Example:
        It serves a folder that has runs, and refuses one that has none:

        >>> import ablate
        >>> try:
        ...     ablate.serve_ui("results_dir=empty", "port=5001")
        ... except ablate.InputError as error:
        ...     print(error)
        /...empty holds no runs. Sweep first, or check results_dir=.
    """
    options = read_request(overrides, ["results_dir", "port"], takes_settings=False).options
    location = Location.of(options.results)
    if location.is_off_limits:
        raise InputError("A Slurm job never opens MLflow's database. Run this outside the job.")
    mirror = Mirror(options.results, _all_studies(options.results), parse_settings)
    if not mirror.studies:
        raise InputError(f"{options.results} holds no runs. Sweep first, or check results_dir=.")
    if not location.is_server and _is_listening(options.port):
        raise InputError(f"Port {options.port} is in use. Give another: port={options.port + 1}.")
    say("Bringing MLflow up to date with the run folders ...")
    if not _sync(mirror):
        raise InputError(f"MLflow at {location} is not up to date. Put the above right first.")
    if location.is_server:
        address = _addresses(mirror, str(location)) if location.uri.startswith("http") else location
        say(f"MLflow is up to date at {address}")
        return

    with stop_on(signal.SIGINT, signal.SIGTERM, signal.SIGHUP) as stop:
        server = _start_server(location, options.port)
        logger = threading.Thread(target=_write_log, args=(server.stdout, location), daemon=True)
        logger.start()
        try:
            _keep_up(server, mirror, options.port, stop)
        finally:
            with suppress(ProcessLookupError):
                os.killpg(server.pid, signal.SIGTERM)
            server.wait()
            logger.join(_POLL_SECONDS)


main = serve_ui


def _all_studies(results_dir: Path) -> Studies:
    """Return the runs of every study. A run that no study lists counts as `adhoc`."""
    studies = latest_members(read_manifests(results_dir))
    listed = {member.run_id for members in studies.values() for member in members}
    for path in sorted(results_dir.glob("runs/*/config.yaml")):
        if (run_id := path.parent.name) not in listed and re.fullmatch(RUN_ID, run_id):
            with suppress(Damaged):
                config = RunFolder(results_dir, run_id).read_config(parse_settings)
                studies.setdefault(ADHOC, []).append(adhoc_member(run_id, config))
    return studies


def _sync(mirror: Mirror) -> bool:
    for study in mirror.studies:
        add_findings(mirror.location.results_dir / study)
    return mirror.try_sync()


def _addresses(mirror: Mirror, root: str) -> str:
    """Return the MLflow UI links to print, one per study, with the latest study first."""
    manifests = read_manifests(mirror.location.results_dir)
    by_age = dict.fromkeys([*(each.study for each in reversed(manifests)), *mirror.experiments])
    pages = {
        study: f"{root.rstrip('/')}/{runs_page(mirror.experiments[study])}"
        for study in by_age
        if study in mirror.experiments
    }
    if len(pages) < 2:
        return next(iter(pages.values()), root)
    (latest, page), *others = pages.items()
    return f"{page}  ({latest})\n" + listing(f"{page}  ({study})" for study, page in others)


def _start_server(location: Location, port: int) -> "subprocess.Popen[str]":
    command = [sys.executable, "-P", "-m", "mlflow", "ui"]
    command += ["--host", _HOST, "--port", str(port), "--workers", "1", "--no-serve-artifacts"]
    command += ["--default-artifact-root", location.artifacts.as_uri()]
    # MLflow calls Docker's socket at start-up if it finds `docker` on the PATH.
    path = [each for each in os.get_exec_path() if not Path(each, "docker").exists()]
    environment = {"PATH": os.pathsep.join(path), "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
    # Not as an argument, where every user of the machine could read its password.
    environment["MLFLOW_BACKEND_STORE_URI"] = location.uri
    if location.given_uri:
        environment["MLFLOW_TRACKING_URI"] = location.uri
    return subprocess.Popen(
        command,
        cwd=location.results_dir,
        env=os.environ | NO_TELEMETRY | environment,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        errors="replace",
        start_new_session=True,
    )


def _write_log(output: IO[str], location: Location) -> None:
    path = location.results_dir / "mlflow-ui.log"
    with output:
        with suppress(OSError), path.open("w", encoding="utf-8", buffering=1) as log:
            log.writelines(location.address.hide(line) for line in output)
        for _ in output:  # If the disk is full, the server must not block on its pipe.
            pass


def _keep_up(server: "subprocess.Popen[str]", mirror: Mirror, port: int, stop: StopRequest) -> None:
    """Print the server's address, and mirror the run folders until the user stops it."""
    results_dir = mirror.location.results_dir
    synced_at, is_announced = time.monotonic(), False
    while not stop:
        if server.poll() is not None:
            raise InputError(f"MLflow's UI stopped. See {results_dir / 'mlflow-ui.log'} for why.")
        if not is_announced and _is_listening(port):
            is_announced = True
            say(f"MLflow is at {_addresses(mirror, f'http://{_HOST}:{port}')}\nCtrl-C stops it.")
        if time.monotonic() - synced_at > _POLL_SECONDS:
            mirror.studies = _all_studies(results_dir)
            _sync(mirror)
            synced_at = time.monotonic()
        time.sleep(0.25)


def _is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((_HOST, port)) == 0
