"""A password in MLFLOW_TRACKING_URI is used, and is never printed or stored."""

import signal
import traceback
from base64 import b64encode
from urllib.parse import quote

import psutil
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sqlalchemy import make_url

from ablate import InputError, load_results
from ablate.runs.mlflow.location import Address
from tests.support.lab import carry, finish, wait_until
from tests.support.servers import fetch, gate, postgres
from tests.support.tracking import all_runs, assert_mirrors, mirror, mirror_of, runs_in

MARK = "hunter"  # Every piece of a password holds it.
PASSWORD = "hunter/hunter#hunter?é=hunter @hunter:[hunter"


def assert_not_stored(lab):
    files = [path for path in lab.folder.rglob("*") if path.is_file()]
    assert list(lab.results.glob("mlflow.receipts/*/*.json"))
    assert [path for path in files if MARK.encode() in path.read_bytes()] == []


@pytest.mark.parametrize(
    ("uri", "shown"),
    [
        (f"https://ann:{PASSWORD}@host:5/a", "https://host:5/a"),
        ("https://hunter@host", "https://host"),
        ("https://host/?token=hunter#hunter", "https://host/"),
        ("postgresql://host:5/db?user=a@b&password=hunter@hunter", "postgresql://host:5/db"),
        ("postgresql://ann:hunter@[::1]:5/db?user=a@b", "postgresql://[::1]:5/db"),
        ("mssql+pyodbc:///?odbc_connect=UID%3Da%3BPWD%3Dhunter", "mssql+pyodbc:///"),
        ("ann:hunter@host:5", "host:5"),
        ("http://ann:12/hunter@host", "the given address"),
        ("http://ann:hunter@hunter/hunter@host", "the given address"),
        ("https://hub/user/a@b.c/mlflow", "https://hub/user/a@b.c/mlflow"),
        ("sqlite:////a@b/c:d@e%3F.db", "sqlite:////a@b/c:d@e%3F.db"),
    ],
)
def test_an_address_is_shown_without_its_secrets(uri, shown):
    address = Address.parse(uri)
    assert str(address) == shown
    assert MARK not in address.hide(f"{uri} {address.uri} {uri!r}")
    assert address.uri == uri or PASSWORD in uri or address.is_ambiguous


@given(st.text("ab1:/?#@=&[] \\'é", min_size=1), st.booleans())
def test_any_password_arrives_whole_or_is_refused(password, is_encoded):
    typed = quote(password, safe="") if is_encoded else password
    address = Address.parse(f"postgresql://ann:{typed}@host:5/db")
    if address.is_ambiguous:
        assert not is_encoded
    else:
        url = make_url(address.uri)
        assert (url.username, url.password, url.host) == ("ann", password, "host")


@pytest.mark.parametrize(
    "uri",
    [
        f"http://ann:{PASSWORD}@127.0.0.1:PORT",
        f"http://ann:{'hunter' * 200}@127.0.0.1:PORT",
        "http://127.0.0.1:PORT?token=hunter",
        "htp://ann:hunter@127.0.0.1:PORT",
        "postgresql+nodriver://ann:hunter@127.0.0.1:PORT/db",
        "postgresql+psycopg2://127.0.0.1:PORT/db?password=hunter",
    ],
    ids=range(6),
)
def test_no_failure_shows_it(lab, port, uri, monkeypatch, capfd):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", uri.replace("PORT", str(port)))
    assert not mirror_of(lab).try_sync()
    said = "".join(capfd.readouterr())
    assert f"127.0.0.1:{port}" in said
    for attempt in (mirror_of(lab).sync, lambda: load_results(*lab.arguments("source=mlflow"))):
        with pytest.raises(InputError) as failure:
            attempt()
        said += "".join(traceback.format_exception(failure.value))
    assert MARK not in said + repr(mirror_of(lab).location)


@pytest.mark.slow
def test_a_server_gets_it_and_a_wrong_one_is_named(
    lab, server_port, experiment, monkeypatch, capfd
):
    def refuse(request, body):
        if (
            request.headers["Authorization"]
            != f"Basic {b64encode(b'ann:hunter/#@ hunter').decode()}"
        ):
            return 401, "UNAUTHENTICATED", "Who are you?"
        return None

    carry(lab.jobs()[0])
    with gate(server_port, refuse) as port:
        monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://ann:hunter@127.0.0.1:{port}")
        assert not mirror_of(lab).try_sync()
        monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://ann:hunter/#@ hunter@127.0.0.1:{port}")
        client = mirror(lab)
        assert_mirrors(client, lab.curves(), experiment)
        assert MARK not in repr(all_runs(client, experiment))
    said = "".join(capfd.readouterr())
    assert "will not pass by itself. Correct the user, password or token" in said
    assert MARK not in said
    assert_not_stored(lab)


@pytest.mark.slow
def test_the_ui_serves_postgresql_and_no_process_or_log_shows_it(lab, port, monkeypatch):
    carry(lab.jobs()[0])
    with postgres(PASSWORD) as database:
        uri = f"postgresql+psycopg2://ann:{PASSWORD}@127.0.0.1:{database}/postgres"
        lab.environment = {"MLFLOW_TRACKING_URI": uri.replace("#", "")}
        monkeypatch.setenv("MLFLOW_TRACKING_URI", uri)
        [run] = runs_in(mirror(lab)).values()
        assert "Correct the user, password" in lab.run("ui", f"port={port}", code=2)

        lab.environment = {"MLFLOW_LOGGING_LEVEL": "DEBUG"}
        ui = lab.start("ui", f"port={port}")
        wait_until(lambda: f"http://127.0.0.1:{port}" in ui.output(), ui)
        family = psutil.Process(ui.pid).children(recursive=True)
        arguments = " ".join(word for process in family for word in process.cmdline())
        path = f"get-artifact?path=metrics.jsonl&run_uuid={run.info.run_id}"
        curve = fetch(port, path)
    fetch(port, path)  # The server now has a failure of the database to log.
    ui.send_signal(signal.SIGINT)
    finish(ui)
    assert [curve] == list(lab.curves().values())
    assert "mlflow" in arguments
    assert MARK not in arguments
    assert "OperationalError" in (lab.results / "mlflow-ui.log").read_text()
    assert_not_stored(lab)
