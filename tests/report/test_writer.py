import re

import pytest

from ablate.analysis.results.sources import read_sources
from ablate.config.plan import Claim
from ablate.report import write_report
from tests.support.simulation import BY_FINAL, factorial_plan, results_from, simulate

pytestmark = pytest.mark.usefixtures("blank_figures")


def contents(folder):
    return {p.relative_to(folder): p.read_bytes() for p in folder.rglob("*") if p.is_file()}


def test_two_seeds_get_no_verdict_and_no_number_of_seeds(tmp_path):
    claim = Claim(text="M helps.", task="copy", switch="M", expect="faster")
    write_report(simulate(factorial_plan("MS", 2, claims=[claim]), {"M": 0.2}, 0.05), tmp_path)
    text = (tmp_path / "report.md").read_text("utf-8")
    assert "A verdict takes at least 3 seeds." in text and "| inconclusive |" in text
    assert not re.search(r"\\\*|helps[, ]|hurts|\bp [=<]|Holm|filled dot|bout \d+ seeds", text)


def test_a_report_is_rebuilt_from_its_own_data_byte_for_byte(tmp_path):
    write_report(simulate(factorial_plan("M", 7), {"M": 0.5}), tmp_path / "first")
    write_report(read_sources([tmp_path / "first"], None), tmp_path / "second")
    assert "**helps, 0." in (tmp_path / "first" / "report.md").read_text("utf-8")
    assert contents(tmp_path / "second") == contents(tmp_path / "first")


def test_a_new_report_removes_its_own_old_files_and_no_others(tmp_path):
    write_report(simulate(factorial_plan("", 1), {}), tmp_path)
    (tmp_path / "figures" / "mine.png").touch()
    write_report(results_from(factorial_plan("", 1, BY_FINAL), lambda *_: [1] * 4), tmp_path)
    figures = {path.stem for path in tmp_path.glob("figures/*.png")}
    assert figures == {"curves", "curves_copy", "final", "mine"}


def test_the_method_is_listed_among_the_generated_files_and_a_users_text_stays(
    tmp_path, blank_figures
):
    results = simulate(factorial_plan("", 1), {})
    write_report(results, tmp_path)
    listed = (tmp_path / ".generated").read_text().split()
    assert {"tables/method.txt", "tables/method.tex"} <= {*listed}
    (tmp_path / ".generated").write_text("tables/old.txt\n../outside.txt\n")
    for name in ("old.txt", "mine.txt", "method.txt"):
        (tmp_path / "tables" / name).write_text("by hand")
    write_report(results, tmp_path)
    texts = {path.name: path.read_text()[:7] for path in tmp_path.glob("tables/*.txt")}
    assert texts == {"mine.txt": "by hand", "method.txt": "We comp"}


def test_a_failure_while_writing_leaves_the_old_report_whole(tmp_path, monkeypatch):
    write_report(simulate(factorial_plan("", 1), {}), tmp_path)
    before = contents(tmp_path)

    def fail(table):
        raise OSError("No space left on device")

    monkeypatch.setattr("ablate.report.formats.latex.table", fail)
    with pytest.raises(OSError, match="No space"):
        write_report(simulate(factorial_plan("", 2), {}), tmp_path)
    assert contents(tmp_path) == before


def test_a_study_with_no_finished_run_shows_its_curves_so_far(tmp_path):
    write_report(results_from(factorial_plan("M", 2), lambda *_: [0.4, 0.3]), tmp_path)
    text = (tmp_path / "report.md").read_text("utf-8")
    assert "0 of 4 runs finished" in text and "Grey dashes are unfinished runs" in text
    assert [path.name for path in tmp_path.glob("figures/*.png")] == ["curves_copy.png"]
