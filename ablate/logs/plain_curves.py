"""The quick way through a curves file that a program wrote, which may have millions of rows."""

from pathlib import Path

import pandas as pd
import pyarrow as pa
from pyarrow import csv

from ablate.analysis.results.tables import CURVE_COLUMNS, REAL_COLUMNS, WHOLE_COLUMNS
from ablate.logs.delimited import guarded, unguarded

ROWS_PER_CHUNK = 100_000
_NUMBERS = [name for name in CURVE_COLUMNS if name in WHOLE_COLUMNS | REAL_COLUMNS]
_NAMES = [name for name in CURVE_COLUMNS if name not in _NUMBERS]


def read_plain_curves(path: Path) -> pd.DataFrame | None:
    """Return the rows that have a value by row number, with their names as categories.

    Return None for anything out of the ordinary, which `read_csv` forgives or explains.
    """
    types = dict.fromkeys(_NAMES, pa.dictionary(pa.int32(), pa.string()))
    try:
        table = csv.read_csv(
            path,
            csv.ReadOptions(use_threads=False),
            csv.ParseOptions(newlines_in_values=True, ignore_empty_lines=False),
            csv.ConvertOptions(
                column_types=types | dict.fromkeys(_NUMBERS, pa.float64()), null_values=[""]
            ),
        )
        if sorted(table.column_names) != sorted(CURVE_COLUMNS):
            return None
    except (pa.ArrowException, OSError, UnicodeError):
        return None
    has_value = table["value"].is_valid().to_numpy()
    columns = {}
    for name in CURVE_COLUMNS:
        column, table = table[name].to_pandas(), table.drop_columns(name)
        if name in _NAMES:
            names = column.cat.categories
            if any(each != each.strip() or '"' in each for each in names):
                return None
            column = column.map(dict(zip(names, map(unguarded, names), strict=True)))
        elif name in WHOLE_COLUMNS:
            if not ((column % 1 == 0) & column.between(0, 2**53)).all():
                return None
            column = column.astype("int64")
        columns[name] = column
        pa.default_memory_pool().release_unused()
    curves = pd.DataFrame(columns, copy=False)
    curves.index = pd.RangeIndex(2, len(curves) + 2, name="row")
    return curves if has_value.all() else curves[has_value]


def write_plain_curves(curves: pd.DataFrame, path: Path) -> None:
    """Write what `write_csv` would, with NaN spelled out."""
    with path.open("w", encoding="utf-8", newline="") as file:
        print(*CURVE_COLUMNS, sep=",", file=file)
        for start in range(0, len(curves), ROWS_PER_CHUNK):
            chunk = curves.iloc[start : start + ROWS_PER_CHUNK]
            cells = [_as_text(chunk[name]) for name in CURVE_COLUMNS[:-1]]
            rows = zip(*cells, map(repr, chunk["value"].tolist()), strict=True)
            print("\n".join(map(",".join, rows)), file=file)


def _as_text(column: "pd.Series[str] | pd.Series[int]") -> list[str]:
    codes, distinct = pd.factorize(column)
    texts = [_quoted(str(guarded(each))) for each in distinct.tolist()]
    return list(map(texts.__getitem__, codes.tolist()))


def _quoted(text: str) -> str:
    return '"{}"'.format(text.replace('"', '""')) if set(text) & set(',"\n') else text
