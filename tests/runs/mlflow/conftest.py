from uuid import uuid4

import pytest

from tests.support.servers import free_port, server


@pytest.fixture(autouse=True)
def no_choices(monkeypatch):
    for name in ("ABLATE_MLFLOW_OWNER", "ABLATE_MLFLOW_PREFIX"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture
def port():
    return free_port()


@pytest.fixture(scope="session")
def server_port(tmp_path_factory):
    with server(tmp_path_factory.mktemp("server"), port := free_port()):
        yield port


@pytest.fixture
def experiment(server_port, monkeypatch):
    """Point ablate at a server. Return the name of an experiment that only this test uses."""
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://127.0.0.1:{server_port}")
    monkeypatch.setenv("ABLATE_MLFLOW_PREFIX", prefix := f"{uuid4().hex}-")
    return f"{prefix}toy"
