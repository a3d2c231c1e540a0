"""Write and read a report folder's data: the plan, and CSVs of runs, curves and measurements."""

from collections.abc import Sequence
from pathlib import Path

import pandas as pd
import yaml
from pydantic import ValidationError

from ablate.analysis.results.states import with_plain_outcomes, with_stored_outcomes
from ablate.analysis.results.tables import (
    CURVE_COLUMNS,
    MEASUREMENT_COLUMNS,
    OPTIONAL_RUN_COLUMNS,
    REAL_COLUMNS,
    RUN_COLUMNS,
    RUN_KEY,
    WHOLE_COLUMNS,
    Results,
    with_types,
)
from ablate.config.plan import Plan, check_claims
from ablate.config.schema import check_yaml
from ablate.errors import InputError, naming
from ablate.logs.delimited import read_csv, read_plain_csv, unguarded, write_csv, write_plain_csv

# A folder is whole only while it holds this file: writers remove it first and add it last.
PLAN_FILE = "study.yaml"
CURVE_TYPES = dict(zip(CURVE_COLUMNS, (str, str, int, int, str, float), strict=True))


def write_folder(results: Results, folder: Path) -> None:
    """Write the plan, runs.csv, curves.csv and measurements.csv into a report folder."""
    counts = dict.fromkeys(["solved_step", "parameters", "trainable_parameters"], "Int64")
    runs = with_stored_outcomes(results.plan, with_types(results.runs, RUN_COLUMNS))
    unused = [
        name for name in OPTIONAL_RUN_COLUMNS if (runs[name].isna() | runs[name].eq("")).all()
    ]
    write_csv(runs.astype(counts).drop(columns=unused), folder / "runs.csv")
    write_plain_csv(results.curves[CURVE_COLUMNS], folder / "curves.csv")
    write_csv(results.measurements, folder / "measurements.csv")
    plan = results.plan.model_dump(mode="json", exclude_defaults=True)
    text = yaml.safe_dump(
        {"format_version": results.plan.format_version} | plan,
        sort_keys=False,
        allow_unicode=True,
        default_flow_style=None,
        width=100,
    )
    (folder / PLAN_FILE).write_text(text, encoding="utf-8")


def read_folder(folder: Path) -> Results:
    """Load a report folder's plan and tables, without recomputing any run's outcome or score."""
    plan = _read_plan(folder)
    runs = read_frame(folder / "runs.csv", RUN_COLUMNS, optional=OPTIONAL_RUN_COLUMNS)
    runs["stale"] = runs["stale"].str.strip().str.lower().isin(["true", "1"])
    if (repeats := runs.duplicated(RUN_KEY)).any():
        raise InputError(f"{folder / 'runs.csv'}: row {repeats.idxmax()} repeats a run. Remove it.")
    measurements = read_frame(folder / "measurements.csv", MEASUREMENT_COLUMNS)
    return Results(
        plan,
        with_plain_outcomes(with_types(runs, RUN_COLUMNS)),
        read_curves(curves_file(folder)),
        with_types(measurements, MEASUREMENT_COLUMNS),
    )


def curves_file(folder: Path) -> Path:
    """Return the path of a report folder's curves, which whoever published it may have gzipped."""
    plain, packed = folder / "curves.csv", folder / "curves.csv.gz"
    return packed if packed.exists() and not plain.exists() else plain


def read_curves(path: Path) -> pd.DataFrame:
    """Read a curves file. Rows with an empty value are dropped; a written NaN is kept."""
    if (curves := read_plain_csv(path, CURVE_TYPES)) is not None:
        return curves
    curves = read_frame(path, CURVE_COLUMNS)
    return curves.loc[curves["has_value"], CURVE_COLUMNS]


def read_frame(path: Path, columns: Sequence[str], optional: Sequence[str] = ()) -> pd.DataFrame:
    """Read a tidy table's columns, each with its usual type, indexed by row number.

    An empty number is NaN, and so is `nan`. For `value`, the column `has_value` tells them apart.
    """
    table = read_csv(path, columns, optional=optional)
    with naming(path):
        numeric = [name for name in table.columns if name in WHOLE_COLUMNS | REAL_COLUMNS]
        numbers = table.parse(numeric, WHOLE_COLUMNS)
    frame = pd.DataFrame(index=pd.Index(table.rows, dtype=int, name="row"))
    for name, cells in table.columns.items():
        if name in numbers:
            frame[name] = numbers[name].values.astype(int if name in WHOLE_COLUMNS else float)
        else:
            texts = {cell: unguarded(cell) for cell in set(cells)}
            frame[name] = pd.Series([texts[cell] for cell in cells], frame.index, str)
    return frame.assign(has_value=numbers["value"].is_given) if "value" in numbers else frame


def _read_plan(folder: Path) -> Plan:
    path = folder / PLAN_FILE
    if not path.is_file():
        raise InputError(
            f"{folder} has no {PLAN_FILE}, so it is not a report folder, or writing it was cut "
            "short. Name a folder that `ablate report` wrote, a curves file, or logs by a "
            f"pattern such as {folder}/{{variant}}/seed{{seed}}."
        )
    try:
        text = path.read_bytes()
        check_yaml(text)
        content = yaml.safe_load(text)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    except (yaml.YAMLError, ValueError) as error:
        raise InputError(f"{path} is not valid YAML: {' '.join(str(error).split())}") from None
    version = content.get("format_version") if isinstance(content, dict) else None
    if version != Plan.model_fields["format_version"].default:
        fix = "Upgrade ablate" if isinstance(version, int) else "Name a report folder"
        raise InputError(f"{path} has format_version {version}, which is unknown here. {fix}.")
    try:
        plan = Plan.model_validate(content)
    except ValidationError as error:
        first = error.errors()[0]
        raise InputError(f"{path}: {'.'.join(map(str, first['loc']))}: {first['msg']}.") from None
    check_claims(plan)
    return plan
