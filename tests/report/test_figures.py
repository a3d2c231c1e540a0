"""What the figures show, and that their files show it."""

import io
import re
import shutil
import subprocess
from html import unescape
from itertools import product

import matplotlib
import numpy as np
import pandas as pd
import pytest
from matplotlib.colors import to_hex, to_rgb
from PIL import Image

from ablate.analysis.study import Analysis
from ablate.config.plan import ProbeDisplay
from ablate.report.contents import compose
from ablate.report.document import Picture
from ablate.report.figures.axes import PAPER, Appearance, Axis, links, looks, tooltip, value_axis
from ablate.report.figures.curves import median_pictures
from ablate.report.figures.facets import Facet, Facets
from ablate.report.figures.results import curve_picture, forest_pictures, strip_picture
from ablate.report.figures.seeds import seed_pictures
from ablate.report.wording.names import featured
from tests.report.stretched import script_study, wide_study
from tests.support.figures import named_lines
from tests.support.simulation import BY_FINAL, factorial_plan, named_plan, results_from, solving_at


def test_no_line_goes_on_after_its_runs_have_stopped():
    analysis = Analysis(solving_at(named_plan(["A"], 3), lambda v, t, seed: 1000 * (seed + 1)))
    ((seeds,), (medians,)) = seed_pictures(analysis), median_pictures(analysis)
    lines = seeds.figure.draw().axes[0].collections[0]
    assert lines.get_urls() == links(("A", "copy", seed) for seed in range(3))
    assert [points[-1, 0] for points in lines.get_segments()] == [1200, 2200, 3200]
    assert named_lines(medians.figure.draw().axes[0])["A"].get_xdata()[-1] == 2200


def test_the_selected_epoch_of_each_run_is_ringed_at_its_score():
    results = script_study()
    (picture,) = seed_pictures(Analysis(results))
    _, rings = picture.figure.draw().axes[0].collections
    assert to_hex(rings.get_facecolor()) == PAPER != to_hex(rings.get_edgecolor())
    assert rings.get_urls() == links(("Net", "digits", seed) for seed in range(5))
    assert rings.get_offsets().T.tolist() == [[3, 4, 3, 4, 3], results.runs["final"][:5].tolist()]


def test_the_bar_is_at_the_mean_of_the_seeds_that_have_a_value():
    values = {"variant": "A", "task": "copy", "name": "m", "seed": range(3)}
    rows = pd.DataFrame(values | {"value": [1.0, np.nan, 4.0]})
    picture = strip_picture(named_plan(["A"], 3), "m", ProbeDisplay(), rows)
    assert picture.figure.draw().axes[0].lines[-1].get_xydata().tolist() == [[2.5, 0]]


def test_a_published_curve_stands_beside_ours_under_the_display_names():
    (picture,) = median_pictures(Analysis(script_study()))
    (panel,), lines = picture.figure.panels, named_lines(picture.figure.draw().axes[0])
    ours, theirs = lines["Plain CNN"], lines["Plain CNN, published: Them (2020)"]
    assert theirs.get_xydata().T.tolist() == [[1, 2, 4], [0.72, 0.78, 0.81]]
    assert theirs.get_color() == ours.get_color() and theirs.is_dashed() != ours.is_dashed()
    assert (panel.title, panel.y.label, panel.x.label) == (["Digits"], "test accuracy (%)", "epoch")
    assert list(panel.x.ticks.values()) == ["1", "2", "3", "4"]
    assert panel.y.ticks[0.8] == "80"
    assert "Them (2020)" in picture.note


def test_figures_say_nothing_of_solving_where_there_is_none():
    for picture in compose(Analysis(script_study())).blocks(Picture):
        words = picture.title + picture.note + picture.figure.render().svg
        assert "solv" not in words.lower() and "threshold is" not in picture.note


def six_switches():
    random = np.random.default_rng(0)
    return results_from(factorial_plan("ABCDEF", 3, BY_FINAL), lambda *_: random.random(4))


@pytest.mark.parametrize("study", [six_switches, wide_study])
def test_every_figure_fits_a_page(study):
    pictures = compose(Analysis(study())).blocks(Picture)
    assert {"effects", "curves", "final"} < {picture.name for picture in pictures}
    for picture in pictures:
        if len(picture.figure) > 11 or study is six_switches:
            width, height = picture.figure.draw().get_size_inches()
            assert height < 1.45 * width and len(picture.figure.legend) <= 12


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


@pytest.mark.parametrize("as_png", [lambda files: files.png, lambda files: pdf_as_png(files.pdf)])
def test_a_file_has_each_mark_where_the_axes_put_it(as_png):
    colours = {"#3f90da": (0, 10), "#ffa90e": (4, 20), "#bd1f01": (1, 17.5)}

    def draw(ax):
        for colour, (x, y) in colours.items():
            ax.plot(x, y, "s", color=colour, markersize=8)

    files = Facets([Facet(["A title"], Axis(0, 4, {}), Axis(10, 20, {}), draw)], 1, 216).render()
    pixels = np.asarray(Image.open(io.BytesIO(as_png(files))).convert("RGB")) / 255
    low, high, inside = (np.argwhere((pixels == to_rgb(c)).all(axis=2)).mean(0) for c in colours)
    assert (inside - low) / (high - low) == pytest.approx([0.75, 0.25], abs=0.005)
    assert high[0] < low[0] and high[1] > low[1]
    assert (pixels[: int(high[0])].max(axis=2) < 0.4).sum() > 100  # the title's ink


def labelled(text):
    """Return a figure that has `text` wherever a user's words can stand."""
    axis = Axis(0, 1, {0.5: text}, text)
    panel = Facet([text], axis, axis, lambda ax: ax.plot([0, 1], color=PAPER, gid=tooltip(text)))
    return Facets([panel], 1, 300, [(text, Appearance(PAPER, "o"))])


@pytest.mark.parametrize("text", [r"$\frac{$", "_x", '<g id="a">', ' style="#1c2330" 1.2345'])
def test_words_are_neither_mathematics_nor_markup(text):
    svg = labelled(text).render().svg
    assert {unescape(each) for each in re.findall("<text[^>]*>(.*?)</text>", svg)} >= {text}
    assert {unescape(each) for each in re.findall('data-name="(.*?)"', svg)} == {text}


def test_a_users_matplotlib_settings_neither_change_a_figure_nor_are_changed():
    plain = labelled("name").render()
    with matplotlib.rc_context({"text.usetex": True, "font.size": 30, "savefig.bbox": "tight"}):
        assert labelled("name").render() == plain
        assert matplotlib.rcParams["font.size"] == 30


@pytest.mark.skipif(not shutil.which("pdftotext"), reason="pdftotext is not installed")
def test_a_pdfs_text_can_be_selected_and_its_font_is_embedded():
    pdf = labelled("Größe Δ").render().pdf
    text = subprocess.run(["pdftotext", "-", "-"], input=pdf, capture_output=True).stdout
    assert "Größe Δ" in text.decode()
    assert b"/FontFile2" in pdf and b"/Type3" not in pdf


def test_long_names_wrap_whole_and_keep_apart_in_both_layouts():
    names = ["CNN", "CNN +norm +dropout +residual +warm-up", "CNN +norm +dropout", "b"]
    results = results_from(
        named_plan(names, 3, BY_FINAL), lambda v, t, seed, _: [seed ** len(v)] * 4
    )
    (picture,) = forest_pictures(Analysis(results))
    for svg in picture.figure.render().svg.split("</svg>")[:2]:
        rows = re.findall(r'<text[^>]*text-anchor: end[^>]* y="([\d.]+)"[^>]*>(.*?)<', svg)
        assert " ".join(text for _, text in rows) == " ".join(
            f"{name} vs CNN" for name in names[1:]
        )
        assert np.diff([float(y) for y, _ in rows]).min() > 9 and len(rows) > 3


@pytest.mark.parametrize("values", [[1e-30, 1, 1e30], [1e-30, 0.1, 10, 1e30]])
def test_seeds_that_are_not_drawn_do_not_stretch_a_probes_scale(values):
    variants = list("ABCDE")
    rows = pd.DataFrame(
        {"variant": variant, "task": "copy", "name": "norm", "x": x, "value": value}
        for variant, x, value in product(variants, (0, 1), values)
    )
    plan = named_plan(variants, len(values))
    figure = curve_picture(plan, "norm", ProbeDisplay(log_y=True), rows).figure
    (panel,), lines = figure.panels, named_lines(figure.draw().axes[0]).values()
    assert {y for line in lines for y in line.get_ydata()} == {0}
    assert set(panel.y.ticks) <= {-1, 0, 1}
