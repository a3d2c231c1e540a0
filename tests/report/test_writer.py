import re
from pathlib import Path

import pytest

from ablate import InputError
from ablate.analysis.results.sources import read_sources
from ablate.config.plan import Claim
from ablate.report import write_report
from ablate.runs.owned import own_files, require_room, write_own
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
    with (tmp_path / ".generated").open("a") as manifest:
        manifest.write("tables/old.txt\n../outside.txt\n")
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
    assert "0 of 4 runs finished" in text and "Grey dashes are runs that still run" in text
    assert [path.name for path in tmp_path.glob("figures/*.png")] == ["curves_copy.png"]


def test_every_file_of_a_report_is_spared_if_it_is_the_users_and_is_named_beforehand(tmp_path):
    results = simulate(factorial_plan("MS", 4), {"M": 0.5})
    write_report(results, tmp_path / "ours")
    names = sorted(own_files(tmp_path / "ours"))
    assert {"report.md", "runs.csv", "tables/results.tex", "figures/curves.png"} <= set(names)
    for number, name in enumerate(names):
        path = tmp_path / str(number) / name
        path.parent.mkdir(parents=True)
        path.write_text("mine")
        with pytest.raises(InputError, match=re.escape(f"overwrite {path}, which")):
            require_room(tmp_path / str(number))
    with pytest.raises(InputError, match=re.escape(str(path))):
        write_report(results, folder := tmp_path / str(number))
    assert [content for content in contents(folder).values() if content] == [b"mine"]


def test_a_report_joins_the_users_other_files_and_hidden_folders(tmp_path):
    mine = [tmp_path / name for name in ("notes.md", "tables/mine.tex", ".draft/a", ".lock")]
    for path in mine:
        path.parent.mkdir(exist_ok=True)
        path.write_text("mine")
    require_room(tmp_path)
    write_own(tmp_path / "extra.patch", "ours")
    write_report(simulate(factorial_plan("", 1), {}), tmp_path)
    (tmp_path / "figures" / "curves_before.png").write_text("a copy")
    require_room(tmp_path)
    write_own(tmp_path / "extra.patch", "ours again")
    with pytest.raises(InputError, match=r"notes\.md"):
        write_own(mine[0], "ours")
    assert [path.read_text() for path in mine] == ["mine"] * 4


def test_a_folder_with_the_manifest_of_an_earlier_release_is_rewritten(tmp_path):
    write_report(results := simulate(factorial_plan("", 1), {}), tmp_path)
    before = contents(tmp_path)
    listed = sorted(name for name in own_files(tmp_path) if "/" in name)
    (tmp_path / ".generated").write_text("".join(f"{name}\n" for name in listed))
    (tmp_path / "report.md").write_text("older")
    require_room(tmp_path)
    write_report(results, tmp_path)
    assert (tmp_path / "report.md").read_bytes() == before[Path("report.md")]
