"""The quick reader and writer of curves agree with the careful ones."""

import math

import pandas as pd
import pytest

from ablate.analysis.results.folder import CURVE_TYPES, read_frame
from ablate.analysis.results.tables import CURVE_COLUMNS
from ablate.logs.delimited import csv_text, read_plain_csv, write_plain_csv
from tests.support.simulation import AWKWARD_NAMES

HEADER = "variant,task,seed,step,metric,value\n"


def test_writing_gives_the_text_of_pandas(tmp_path):
    names = [*AWKWARD_NAMES, 'a "b"', "two\nlines", "'"]
    values = [0.1, 1.0, 1e-7, 1e22, math.inf, -0.0, 1 / 3, 5e-324, -math.inf]
    rows = [(name, name, 1, 2, name, value) for name, value in zip(names, values, strict=True)]
    curves = pd.DataFrame(rows, columns=CURVE_COLUMNS)
    write_plain_csv(curves, tmp_path / "curves.csv")
    assert (tmp_path / "curves.csv").read_bytes().decode() == csv_text(curves)


def test_reading_gives_the_careful_readers_rows(tmp_path):
    rows = ['"a, b",NA,0,1,m,0.1', "'=1,,1,2.0,m,", "a,null,1,1e2,m,nan", "1,é,2,3,m,-inf"]
    (path := tmp_path / "curves.csv").write_text("\ufeff" + HEADER + "\r\n".join(rows), "utf-8")
    careful = read_frame(path, CURVE_COLUMNS)
    quick = read_plain_csv(path, CURVE_TYPES).astype(
        dict.fromkeys(["variant", "task", "metric"], str)
    )
    pd.testing.assert_frame_equal(quick, careful.loc[careful["has_value"], CURVE_COLUMNS])


@pytest.mark.parametrize(
    "row",
    [
        *("a,t,0,1,m", "a,t,0,1,m,1,2", "\na,t,0,1,m,1", ' "a",t,0,1,m,1', "a,t,,1,m,1"),
        *("a,t,-1,1,m,1", "a,t,0,1.5,m,1", "a,t,0,0x10,m,1", 'a,t,0,1,m,"1,500"', "a,t,0,1,m,#N/A"),
    ],
)
def test_anything_unusual_is_left_to_the_careful_reader(tmp_path, row):
    (path := tmp_path / "curves.csv").write_text(f"{HEADER}{row}\n")
    assert read_plain_csv(path, CURVE_TYPES) is None
