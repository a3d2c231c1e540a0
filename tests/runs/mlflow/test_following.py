"""The mirror never keeps a stopping sweep alive."""

import os
import signal
import socket
import threading

import pytest

from tests.support.lab import carry
from tests.support.tracking import assert_mirrors, client_for, mirror_of, start_database


def test_an_interrupted_block_is_not_caught_up(lab):
    with pytest.raises(KeyboardInterrupt), mirror_of(lab).following():
        raise KeyboardInterrupt
    assert not (lab.results / "mlflow.db").exists()


@pytest.mark.slow
def test_a_failed_block_is_caught_up(lab):
    start_database(lab.results / "mlflow.db")
    with pytest.raises(ZeroDivisionError), mirror_of(lab).following():
        carry(lab.jobs()[0])
        raise ZeroDivisionError
    assert_mirrors(client_for(lab.results), lab.curves())


@pytest.fixture
def ctrl_c():
    """A shell starts its background jobs with SIGINT ignored, and Python leaves it so."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


@pytest.mark.slow
@pytest.mark.usefixtures("ctrl_c")
@pytest.mark.parametrize("moment", ["block", "join", "catch-up"])
def test_ctrl_c_does_not_wait_for_a_server_that_hangs(lab, moment, monkeypatch, capsys):
    callers = []

    def answer_nothing(then_interrupt):
        callers.append(listener.accept()[0])
        callers[0].recv(1)
        if then_interrupt:
            os.kill(os.getpid(), signal.SIGINT)

    threads = set(threading.enumerate())
    with socket.create_server(("127.0.0.1", 0)) as listener:
        monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://127.0.0.1:{listener.getsockname()[1]}")
        with pytest.raises(KeyboardInterrupt), mirror_of(lab).following():
            if moment == "catch-up":
                threading.Thread(target=answer_nothing, args=[True]).start()
            else:
                answer_nothing(moment == "block")
            if moment == "join":
                threading.Timer(0.5, os.kill, [os.getpid(), signal.SIGINT]).start()
        # To have waited for the request would be to have seen it fail.
        assert "cannot be written" not in capsys.readouterr().err
        callers[0].close()
    for thread in set(threading.enumerate()) - threads:
        thread.join()
