"""The published reports follow from the published data, and that from the built-in studies."""

from pathlib import Path

import pandas as pd
import pytest

from ablate import make_report

PUBLISHED = Path(__file__).parents[1] / "results" / "published"


@pytest.mark.slow
@pytest.mark.parametrize("study", ["long_lag", "paper"])
def test_the_tables_are_rebuilt_from_the_data(study, tmp_path):
    published, rebuilt = PUBLISHED / study, tmp_path / "rebuilt"
    make_report(f"study={study}", f"source='{published}'", f"out='{rebuilt}'")

    def tables(folder):
        return {path.relative_to(folder) for path in folder.glob("tables/*.csv")}

    assert tables(published)
    assert tables(rebuilt) == tables(published)
    for table in ["effects.csv", "runs.csv", *tables(published)]:
        pd.testing.assert_frame_equal(pd.read_csv(rebuilt / table), pd.read_csv(published / table))
    assert (rebuilt / "report.md").read_text() == (published / "report.md").read_text()


def test_the_published_files_stay_small():
    assert 0 < sum(path.stat().st_size for path in PUBLISHED.rglob("*") if path.is_file()) < 15e6
