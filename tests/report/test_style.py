import math

import pytest

from ablate.report.document import file_name
from ablate.report.figures.axes import AxisScale, looks, value_axis
from ablate.report.figures.text import fitted, wrapped
from tests.support.simulation import factorial_plan


def test_ten_variants_differ_in_both_colour_and_marker():
    found = looks(factorial_plan(baselines=["RNN", "LSTM"])).values()
    assert len({look.colour for look in found}) == len({look.marker for look in found}) == 10


def test_a_log_scale_gives_zero_and_infinity_lines_of_their_own():
    values = [0, 1e-4, 1, math.inf]
    scale = AxisScale(values, log=True)
    zero, small, one, infinite = scale.place(values)
    assert zero < small == pytest.approx(-4) and infinite > one == 0
    assert (scale.ticks[zero], scale.ticks[infinite]) == ("0", "∞")


def test_values_under_a_floor_lie_on_it():
    scale = AxisScale([0, 1e-9, 0.5], log=True, floor=0.001)
    assert scale.place([0, 1e-9, 0.1]).tolist() == [-3, -3, -1]
    assert scale.ticks[-3] == "≤0.001"


@pytest.mark.parametrize("gap", [0, 1e-15, 1e-13, 1e-12])
def test_values_that_differ_only_by_rounding_get_the_axis_of_one_value(gap):
    assert list(value_axis(2, 2 + gap).ticks.values()) == ["1.9", "1.95", "2", "2.05", "2.1"]


def test_ticks_have_the_digits_to_tell_close_values_apart():
    ticks = value_axis(1, 1 + 1e-9).ticks
    assert [ticks[min(ticks)], ticks[max(ticks)]] == ["1", "1.000000001"]


def test_a_long_label_keeps_both_ends():
    short = fitted("start " + "x" * 80 + " end", 88, 8)
    assert short.startswith("start") and short.endswith("end") and len(short) <= 20


def test_a_long_title_takes_more_lines_before_it_is_shortened():
    assert wrapped(["", "Two-way key-value lookup"], 90, 9) == ["Two-way key-value", "lookup"]
    assert wrapped(["associative_recall"], 70, 9) == ["associative_", "recall"]
    assert "".join(wrapped(["x" * 80 + " end"], 90, 9)).replace(" ", "") == "x" * 80 + "end"
    *whole, last = wrapped(["x" * 800 + " end"], 90, 9)
    assert "…" not in "".join(whole) and "…" in last and last.endswith("end")


def test_names_that_a_file_system_would_confuse_get_different_files():
    names = ["copy", "Copy", "co/py", "co:py", "../copy", "コピー"]
    files = {file_name("curves", name) for name in names}
    assert len({file.lower() for file in files}) == len(names) and "curves_copy" in files
    assert all(file.isascii() and not set(file) & set("/.:") for file in files)
