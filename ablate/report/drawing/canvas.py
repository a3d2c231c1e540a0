"""Lines, dots and text, handed straight to Matplotlib's renderers. Lengths are in points.

Axes, ticks and text layout took nine tenths of a report's time. Letters are outlines, so a PDF
needs no font, and no publisher's check of fonts can refuse it.
"""

import math
import zlib
from collections import defaultdict
from collections.abc import Iterator
from contextlib import closing
from functools import cache
from io import BytesIO
from typing import Any, NamedTuple

import numpy as np
from matplotlib.backend_bases import RendererBase
from matplotlib.backends.backend_agg import RendererAgg
from matplotlib.backends.backend_pdf import PdfFile, RendererPdf
from matplotlib.colors import to_rgba
from matplotlib.markers import MarkerStyle
from matplotlib.path import Path
from matplotlib.textpath import TextToPath
from matplotlib.transforms import Affine2D, Bbox, Transform
from PIL import Image

from ablate.analysis.results.tables import Floats
from ablate.report.document import one_line
from ablate.report.drawing.fonts import font_for
from ablate.report.figures.chart import PAPER

DPI = 170
MIDDLE = 0.35  # of a digit above its baseline, as a share of the type's size
_OUTLINES: dict[str, Any] = {}  # by glyph, at TextToPath's scale


class _Ink(NamedTuple):
    path: Path
    stroke: str | None
    fill: str | None
    width: float = 0.0
    dashes: tuple[float, ...] = ()
    opacity: float = 1.0
    places: Floats | None = None  # to stamp the path at


class _Stamp(Path):
    def get_extents(self, transform: Transform | None = None, **_: Any) -> Bbox:
        """A PDF needs only some box around it, and the tightest takes a millisecond to find."""
        return Path(self.vertices).get_extents(transform)


class Canvas:
    """Its top edge is at a height of 0."""

    def __init__(self, width: float) -> None:
        self.width, self.height = width, 0.0
        self._inks: list[_Ink] = []
        # Each letter is stored once in a PDF, and stamped wherever it stands.
        self._letters: dict[tuple[str, float, str, bool], list[Floats]] = defaultdict(list)

    def line(
        self,
        points: Floats,
        colour: str,
        width: float,
        dashes: tuple[float, ...] = (),
        opacity: float = 1.0,
    ) -> None:
        self._inks.append(_Ink(Path(points), colour, None, width, dashes, opacity))

    def rules(self, ends: Floats, colour: str, width: float) -> None:
        """Each row has both ends of a straight line."""
        path = Path(ends.reshape(-1, 2), np.tile([Path.MOVETO, Path.LINETO], len(ends)))
        self._inks.append(_Ink(path, colour, None, width))

    def area(self, points: Floats, colour: str, opacity: float = 1.0) -> None:
        self._inks.append(_Ink(Path(points), None, colour, opacity=opacity))

    def dots(
        self,
        points: Floats,
        colour: str,
        marker: str,
        size: float,
        is_hollow: bool = False,
        opacity: float = 1.0,
    ) -> None:
        stroke = colour if is_hollow or not is_solid(marker) else None
        fill = None if not is_solid(marker) else PAPER if is_hollow else colour
        self._inks.append(_Ink(marker_path(marker, size), stroke, fill, 1.1, (), opacity, points))

    def text(
        self,
        x: float,
        y: float,
        text: str,
        size: float,
        colour: str,
        anchor: float = 0.0,
        *,
        is_upright: bool = False,
        is_backed: bool = False,
    ) -> None:
        """`y` is the middle of the line, and `anchor` the share of it that lies before `x`."""
        glyphs, offsets, width = _typeset(text)
        offsets = size * (offsets - [anchor * width, MIDDLE])
        if is_upright:
            offsets = offsets[:, ::-1] * [-1, 1]
        if is_backed:
            corners = np.array([[0, -0.6], [width, -0.6], [width, 0.6], [0, 0.6]])
            self.area(np.add([x, y], size * (corners - [anchor * width, 0])), PAPER)
        for glyph, place in zip(glyphs, np.add([x, y], offsets), strict=True):
            self._letters[glyph, size, colour, is_upright].append(place)

    def pdf(self) -> bytes:
        with closing(PdfFile(file := BytesIO(), {"CreationDate": None})) as pdf:
            width, height = self.width / 72, self.height / 72
            pdf.newPage(width, height)
            self._draw(renderer := RendererPdf(pdf, 72, height, width))
            renderer.finalize()
            pdf.finalize()
        return file.getvalue()

    def png(self) -> bytes:
        size = math.ceil(self.width / 72 * DPI), math.ceil(self.height / 72 * DPI)
        renderer = RendererAgg(*size, DPI)
        self._draw(renderer)
        image = Image.frombytes("RGB", size, renderer.buffer_rgba(), "raw", "RGBX")
        image.save(file := BytesIO(), "png", compress_type=zlib.Z_RLE, dpi=(DPI, DPI))
        return file.getvalue()

    def _draw(self, renderer: RendererBase) -> None:
        scale = float(np.asarray(renderer.points_to_pixels(1.0)))
        zoom = Affine2D().scale(scale)
        to_sheet = Affine2D().translate(0, self.height).scale(scale)
        sheet = np.array([[-1, 1], [1, 1], [1, -1], [-1, -1]]) * [self.width + 1, self.height + 1]
        for ink in (_Ink(Path(sheet), None, PAPER), *self._inks, *self._lettering()):
            pen = renderer.new_gc()
            pen.set_foreground(ink.stroke or PAPER)
            pen.set_alpha(ink.opacity)
            pen.set_linewidth(ink.width if ink.stroke else 0)
            pen.set_joinstyle("round")
            pen.set_dashes(0, [ink.width * length for length in ink.dashes] or None)
            fill = to_rgba(ink.fill, ink.opacity) if ink.fill else None
            if ink.places is None:
                renderer.draw_path(pen, ink.path, to_sheet, fill)
            elif scale == 1:
                renderer.draw_markers(pen, ink.path, zoom, Path(ink.places), to_sheet, fill)
            else:  # A bitmap's stamps would move to whole pixels, which spaces letters unevenly.
                pen.set_snap(False)
                renderer.draw_path(pen, _repeated(ink.path, ink.places), to_sheet, fill)

    def _lettering(self) -> Iterator[_Ink]:
        for (glyph, size, colour, is_upright), places in self._letters.items():
            if len(path := _letter(glyph, size, is_upright)):
                yield _Ink(path, None, colour, places=np.array(places))


def is_solid(marker: str) -> bool:
    return marker not in "x|"


@cache
def marker_path(marker: str, size: float) -> Path:
    style = MarkerStyle(marker)
    path = style.get_path().transformed(style.get_transform() + Affine2D().scale(size))
    return _Stamp(path.vertices, path.codes)


def text_width(text: str, size: float) -> float:
    return size * _typeset(text)[2]


def fitted(text: str, width: float, size: float) -> str:
    """Shorten text in its middle to fit, since names tend to differ at their ends."""
    whole = short = one_line(text)
    while len(short) > 4 and (excess := text_width(short, size) / width) > 1:
        room = max(4, int(len(short) / excess))
        short = f"{whole[: room // 2]}…{whole[1 - (room + 1) // 2 :]}"
    return short


@cache
def _typeset(text: str) -> tuple[list[str], Floats, float]:
    """Return the glyphs, where each stands, and the width, for type of size 1."""
    font, scale = font_for(text), TextToPath.FONT_SCALE
    font.set_size(scale, TextToPath.DPI)
    placed, _, _ = TextToPath().get_glyphs_with_font(font, text, _OUTLINES)
    glyphs = [glyph for glyph, *_ in placed]
    offsets = np.array([(x, y) for _, x, y, _ in placed], dtype=float).reshape(-1, 2) / scale
    last = np.reshape(_OUTLINES[glyphs[-1]][0], (-1, 2)) if glyphs else np.empty((0, 2))
    return glyphs, offsets, float(offsets[-1:, 0].sum() + last[:, 0].max(initial=0) / scale)


@cache
def _letter(glyph: str, size: float, is_upright: bool) -> Path:
    vertices, codes = _OUTLINES[glyph]
    points = np.reshape(vertices, (-1, 2)) * size / TextToPath.FONT_SCALE
    return _Stamp(points[:, ::-1] * [-1, 1] if is_upright else points, codes)


def _repeated(path: Path, places: Floats) -> Path:
    codes = path.codes if path.codes is not None else [Path.MOVETO, Path.LINETO]
    vertices = places[:, np.newaxis] + np.asarray(path.vertices)
    return Path(vertices.reshape(-1, 2), np.tile(codes, len(places)))
