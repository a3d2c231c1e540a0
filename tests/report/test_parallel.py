"""Figures that are drawn in forked processes."""

import os
import signal
import sys

import psutil
import pytest

from ablate.report import write_report, writer
from ablate.report.document import Rendering
from ablate.report.figures.facets import Facets
from tests.support.simulation import factorial_plan, simulate

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="Only Linux forks to draw.")


@pytest.fixture
def pdfs(tmp_path, monkeypatch):
    """Write a report as if on some cores, and return its PDFs. No process may be left."""
    monkeypatch.setattr(writer, "LEAST_PANELS", 1)

    def write(cores):
        monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(cores))
        write_report(simulate(factorial_plan("M", 2), {}), tmp_path)
        return {path.name: path.read_bytes() for path in tmp_path.glob("figures/*.pdf")}

    before = psutil.Process().children()
    yield write
    assert set(psutil.Process().children()) <= set(before)


def signed(_):
    return Rendering("", b"%d" % os.getpid(), b"")


def test_the_files_do_not_depend_on_the_number_of_cores(pdfs, tmp_path):
    alone, page = pdfs(1), (tmp_path / "report.html").read_bytes()
    assert pdfs(3) == alone and (tmp_path / "report.html").read_bytes() == page


def test_each_core_draws_a_share(pdfs, monkeypatch):
    monkeypatch.setattr(Facets, "render", signed)
    assert len(set(pdfs(3).values())) == 3


def test_the_share_of_a_process_that_dies_is_drawn_again(pdfs, monkeypatch):
    parent = os.getpid()

    def render(figure):
        if os.getpid() != parent:
            os.kill(os.getpid(), signal.SIGKILL)
        return signed(figure)

    monkeypatch.setattr(Facets, "render", render)
    assert list(pdfs(3).values()) == [b"%d" % parent] * 4


def test_an_error_in_drawing_reaches_the_caller(pdfs, monkeypatch):
    monkeypatch.setattr(Facets, "render", lambda _: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        pdfs(3)
