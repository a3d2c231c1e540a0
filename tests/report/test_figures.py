"""What the figures show, and that their files show it."""

import io
import shutil
import subprocess
from itertools import product

import numpy as np
import pandas as pd
import pytest
from matplotlib.colors import to_rgb
from PIL import Image

from ablate.analysis.study import Analysis
from ablate.config.plan import ProbeDisplay
from ablate.report.contents import compose
from ablate.report.document import Picture
from ablate.report.drawing.axes import value_axis
from ablate.report.drawing.sheet import lay_out
from ablate.report.drawing.style import featured, looks
from ablate.report.figures.chart import Axis, Chart, Dots, Line, Panel
from ablate.report.figures.curve_figures import median_pictures
from ablate.report.figures.measurement_figures import curve_picture
from ablate.report.figures.seed_figures import seed_pictures
from tests.report.stretched import script_study, wide_study
from tests.support.simulation import BY_FINAL, factorial_plan, named_plan, results_from, solving_at


def marks(panel, kind):
    return [mark for mark in panel.marks if isinstance(mark, kind)]


def test_no_line_goes_on_after_its_runs_have_stopped():
    analysis = Analysis(solving_at(named_plan(["A"], 3), lambda v, t, seed: 1000 * (seed + 1)))
    ((seeds,), (medians,)) = seed_pictures(analysis), median_pictures(analysis)
    ends = {line.run: line.x[-1] for line in marks(seeds.chart.panels[0], Line) if line.run}
    assert ends == {("A", "copy", seed): 1000 * (seed + 1) + 200 for seed in range(3)}
    (median,) = (line for line in marks(medians.chart.panels[0], Line) if line.name == "A")
    assert median.x[-1] == 2200


def test_the_selected_epoch_of_each_run_is_ringed_at_its_score():
    results = script_study()
    (picture,) = seed_pictures(Analysis(results))
    (rings,) = marks(picture.chart.panels[0], Dots)
    assert rings.is_hollow and rings.runs == tuple(("Net", "digits", seed) for seed in range(5))
    assert list(rings.x) == [3, 4, 3, 4, 3]
    assert list(rings.y) == results.runs["final"][:5].tolist()


def test_a_published_curve_stands_beside_ours_under_the_display_names():
    (picture,) = median_pictures(Analysis(script_study()))
    (panel,) = picture.chart.panels
    lines = {line.name: line for line in marks(panel, Line)}
    ours, theirs = lines["Plain CNN"], lines["Plain CNN, published: Them (2020)"]
    assert (list(theirs.x), list(theirs.y)) == ([1, 2, 4], [0.72, 0.78, 0.81])
    assert theirs.colour == ours.colour and theirs.dashes != ours.dashes
    assert (panel.title, panel.y.label, panel.x.label) == (["Digits"], "test accuracy (%)", "epoch")
    assert list(panel.x.ticks.values()) == ["1", "2", "3", "4"]
    assert panel.y.ticks[0.8] == "80"
    assert "Them (2020)" in picture.note


def test_figures_say_nothing_of_solving_where_there_is_none():
    for picture in compose(Analysis(script_study())).blocks(Picture):
        assert "solv" not in repr(picture).lower() and "threshold is" not in picture.note


def six_switches():
    random = np.random.default_rng(0)
    return results_from(factorial_plan("ABCDEF", 3, BY_FINAL), lambda *_: random.random(4))


@pytest.mark.parametrize("study", [six_switches, wide_study])
def test_every_figure_fits_a_page(study):
    pictures = compose(Analysis(study())).blocks(Picture)
    assert {"effects", "curves", "final"} < {picture.name for picture in pictures}
    for picture in pictures:
        if len(picture.chart.panels) > 11 or study is six_switches:
            canvas = lay_out(picture.chart)
            assert canvas.height < 1.45 * canvas.width and len(picture.chart.legend) <= 12


def test_a_crowded_figure_keeps_the_reference_its_neighbours_and_the_full_model():
    plan = factorial_plan("ABCDEFGHIJ", 1)
    kept = featured(plan, plan.variants_of("copy"), 12)
    assert set(kept) == {"Net", "Net-ABCDEFGHIJ", *(f"Net-{switch}" for switch in "ABCDEFGHIJ")}
    look = looks(plan)
    assert len({look[variant].colour for variant in kept}) == 12


def test_ticks_differ_however_close_the_values():
    labels = list(value_axis(0.99999991, 0.99999999).ticks.values())
    assert len(set(labels)) == len(labels) > 2


def pdf_as_png(pdf):
    if not shutil.which("pdftoppm"):
        pytest.skip("pdftoppm is not installed.")
    return subprocess.run(["pdftoppm", "-png", "-"], input=pdf, capture_output=True).stdout


@pytest.mark.parametrize("render", [lambda c: c.png(), lambda c: pdf_as_png(c.pdf())])
def test_a_file_has_each_mark_where_the_axes_put_it(render):
    colours = {"#ff0000": (0, 10), "#00ff00": (4, 20), "#0000ff": (1, 17.5)}
    dots = [Dots([x], [y], colour, "s", 8) for colour, (x, y) in colours.items()]
    chart = Chart([Panel(["Title"], Axis(0, 4, {}), Axis(10, 20, {}), dots)], 1, 3.0)
    pixels = np.asarray(Image.open(io.BytesIO(render(lay_out(chart)))).convert("RGB")) / 255
    low, high, inside = (np.argwhere((pixels == to_rgb(c)).all(axis=2)).mean(0) for c in colours)
    assert (inside - low) / (high - low) == pytest.approx([0.75, 0.25], abs=0.005)
    assert high[0] < low[0] and high[1] > low[1]
    assert (pixels[: int(high[0])].max(axis=2) < 0.4).sum() > 100  # the title's ink


@pytest.mark.parametrize("values", [[1e-30, 1, 1e30], [1e-30, 0.1, 10, 1e30]])
def test_seeds_that_are_not_drawn_do_not_stretch_a_probes_scale(values):
    variants = list("ABCDE")
    analysis = Analysis(solving_at(named_plan(variants, len(values)), lambda v, t, seed: 1000))
    rows = pd.DataFrame(
        {"variant": variant, "task": "copy", "name": "norm", "x": x, "value": value}
        for variant, x, value in product(variants, (0, 1), values)
    )
    (panel,) = curve_picture(analysis, "norm", ProbeDisplay(log_y=True), rows).chart.panels
    assert {y for line in marks(panel, Line) for y in line.y} == {0}
    assert set(panel.y.ticks) <= {-1, 0, 1}
