"""Unpacking a release's results folder, and comparing it with what today's code makes of it."""

import json
import shutil
import tarfile
from pathlib import Path

import pandas as pd
import pytest

from ablate import load_results

HERE = Path(__file__).parent
TABLES = ("runs", "curves", "measurements")


def unpack(studies, archive, folder):
    shutil.copytree(HERE / studies, folder, dirs_exist_ok=True)
    with tarfile.open(HERE / archive) as packed:
        packed.extractall(folder, filter="data")


def curves_in(results):
    """Return the bytes of each run's curve, by its id."""
    return {p.parent.name: p.read_bytes() for p in Path(results).glob("runs/*/metrics.jsonl")}


def rows(curve):
    return [json.loads(line.replace(b"null", b"NaN")) for line in curve.splitlines()]


def close_to(curve):
    """Return what equals the rows of `curve`, as another processor may round them."""
    return [pytest.approx(row, rel=1e-4, nan_ok=True) for row in rows(curve)]


def assert_same_table(now, path, ignored=(), **tolerance):
    """Compare the columns in which the stored file has values. Later releases may add others."""
    stored = pd.read_csv(path).dropna(axis=1, how="all")
    stored = stored.drop(columns=list(ignored), errors="ignore")
    now = now[stored.columns].replace("", None)
    if "outcome" in now:  # Earlier releases had no words of their own for these.
        now = now.replace({"outcome": {"finished": "unsolved", "failed": "missing"}})
    pd.testing.assert_frame_equal(
        now, stored, check_dtype=False, check_index_type=False, **tolerance
    )


def assert_tables_come_back(study, source, ignored=()):
    results = load_results(f"study={study}.yaml", f"source={source}").canonical()
    for name in TABLES:
        assert_same_table(getattr(results, name), f"results/{study}/{name}.csv", ignored)
