"""The download, from a server on loopback."""

import hashlib
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread
from types import SimpleNamespace

import pytest

from ablate.errors import InputError
from ablate.tasks import babi_download
from ablate.tasks.babi import Babi
from ablate.tasks.babi_download import Download, official_archive


@pytest.fixture
def mirror(pack, tmp_path, monkeypatch):
    archive, requests = pack(), []
    checksum = hashlib.sha256(archive.read_bytes()).hexdigest()

    class Handler(SimpleHTTPRequestHandler):
        def log_request(self, *_):
            requests.append(self.path)

    for variable in ("HOME", "XDG_CACHE_HOME"):
        monkeypatch.setenv(variable, str(tmp_path / "home"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=tmp_path)) as server:

        def offer(*names, sha256=checksum):
            urls = [f"http://127.0.0.1:{server.server_port}/{name}" for name in names]
            monkeypatch.setattr(babi_download, "SOURCES", [Download(url, sha256) for url in urls])

        offer(archive.name)
        Thread(target=server.serve_forever, args=[0.01]).start()
        yield SimpleNamespace(archive=archive, requests=requests, offer=offer)
        server.shutdown()


def test_workers_that_start_together_download_once(mirror, capsys):
    with ThreadPoolExecutor(4) as workers:
        tasks = list(workers.map(lambda _: Babi(tasks=[1]), range(4)))
    assert all("shed" in task.vocabulary for task in tasks)
    assert mirror.requests == ["/babi.tar.gz"]
    assert "100%" in capsys.readouterr().err


def test_the_second_source_stands_in_and_is_remembered(mirror):
    mirror.offer("gone.tar.gz", "babi.tar.gz")
    assert official_archive() == official_archive()
    assert mirror.requests == ["/gone.tar.gz", "/babi.tar.gz"]


def test_a_damaged_copy_is_downloaded_again(mirror):
    official_archive().write_bytes(b"cut off")
    assert official_archive().read_bytes() == mirror.archive.read_bytes()


def test_a_wrong_checksum_keeps_nothing(mirror, tmp_path):
    mirror.offer("babi.tar.gz", sha256="0" * 64)
    with pytest.raises(InputError, match="wrong checksum"):
        official_archive()
    assert not list((tmp_path / "home").rglob("*.gz"))


def test_the_advice_after_a_failed_download_works(mirror):
    mirror.offer("gone.tar.gz")
    with pytest.raises(InputError, match=r"Fetch http://127.*/gone\.tar\.gz") as refusal:
        official_archive()
    place = str(refusal.value).partition("save it as ")[2].partition(" or set task.path")[0]
    mirror.archive.rename(place)
    assert str(official_archive()) == place
