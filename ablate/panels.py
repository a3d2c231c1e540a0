"""The building blocks of an inspection page, from which a model makes its own sections.

An image has one pixel per value, and the browser stretches it.
"""

import math
from base64 import b64encode
from collections.abc import Collection, Iterable, Sequence
from io import BytesIO
from typing import NamedTuple

import numpy as np
import torch
from matplotlib.colors import to_rgb
from matplotlib.image import imsave
from torch import Tensor

__all__ = [
    "Heatmap",
    "Panel",
    "Section",
    "heatmap",
    "paint",
    "shade",
    "shade_signed",
    "tint",
    "values_panel",
]

INK = "#1f2933"
BLUE = "#0b5cad"
GREEN = "#0a7454"
PURPLE = "#6b3fa0"
RED = "#d7263d"
ORANGE = "#d9730d"
PALE_ORANGE = "#fde3c4"
MAX_ROWS = 512
_NOT_FINITE = "#ff00ff"
_LABELLED_ROW_PIXELS = 15


class Heatmap(NamedTuple):
    """An image that the page stretches to the width of its panel. `heatmap` makes one.

    Args:
        source: The image, as a data URI.
        height: Its height in CSS pixels.
        labels: One for each row, or a single one for all rows.
        timed: Whether its columns are the example's steps.

    Example:
        >>> import torch
        >>> from ablate.panels import heatmap
        >>> heatmap(torch.ones(5, 2, 3), "write", "read").height
        30
    """

    source: str
    height: int
    labels: Sequence[str]
    timed: bool


class Panel(NamedTuple):
    """One run's pictures under one title. Two runs' panels share a row if their titles are equal.

    Args:
        title: The name of the row.
        caption: What to look for in the pictures.
        heatmaps: The pictures, from top to bottom.
        note: What was measured on this example, shown under the pictures.

    Example:
        >>> from ablate.panels import Panel
        >>> Panel("Gates", "Dark is open.", note="3 of 8 are open.").note
        '3 of 8 are open.'
    """

    title: str
    caption: str
    heatmaps: Sequence[Heatmap] = ()
    note: str = ""


class Section(NamedTuple):
    """One run's panels under one heading. Two runs share a section if its titles are equal.

    Args:
        title: The heading.
        about: A sentence beside the heading.
        panels: The rows of the section.
        covers: The traced values that it shows, which the page then does not draw again.

    Example:
        >>> from ablate.panels import Panel, Section
        >>> panel = Panel("Gates", "Dark is open.")
        >>> Section("Gating", "What gets through.", [panel], covers=["gates"]).covers
        ['gates']
    """

    title: str
    about: str
    panels: Iterable[Panel]
    covers: Collection[str] = ()


def shade(values: Tensor, colour: str) -> Tensor:
    """Return RGB pixels [..., 3] that go from white at 0 to `colour` at 1.

    Args:
        values: Numbers from 0 to 1, of any shape. One that is not finite becomes magenta.
        colour: Any of Matplotlib's colours, such as this module's `INK`.

    Example:
        >>> import torch
        >>> from ablate.panels import shade
        >>> shade(torch.tensor([0.0, 1.0]), "red").tolist()
        [[1.0, 1.0, 1.0], [1.0, 0.0, 0.0]]
    """
    return _colours(values, ["white", colour])


def shade_signed(values: Tensor) -> Tensor:
    """Return RGB pixels [..., 3] that are orange below zero, white at zero and blue above.

    Args:
        values: Numbers of any shape. The largest magnitude gets the full colour.

    Example:
        >>> import torch
        >>> from ablate.panels import shade_signed
        >>> shade_signed(torch.tensor([-7.0, 0.0, 7.0]))[1].round(decimals=1).tolist()
        [1.0, 1.0, 1.0]
    """
    largest = values.nan_to_num(0, 0, 0).abs().max().clamp(min=1e-30)
    return _colours(0.5 + 0.5 * values / largest, [ORANGE, "white", BLUE])


def tint(pixels: Tensor, where: Tensor, colour: str) -> Tensor:
    """Return the pixels with some highlighted: white takes the colour, and dark stays dark.

    Args:
        pixels: RGB values [..., 3].
        where: A mask [...] of the pixels to highlight.
        colour: Any of Matplotlib's colours.

    Example:
        >>> import torch
        >>> from ablate.panels import tint
        >>> tint(torch.full((2, 3), 0.5), torch.tensor([True, False]), "red").tolist()
        [[0.5, 0.0, 0.0], [0.5, 0.5, 0.5]]
    """
    return torch.where(where[..., None], pixels * torch.tensor(to_rgb(colour)), pixels)


def paint(pixels: Tensor, where: Tensor, colour: str) -> Tensor:
    """Return the pixels with some replaced by a colour.

    Args:
        pixels: RGB values [..., 3].
        where: A mask [...] of the pixels to replace.
        colour: Any of Matplotlib's colours.

    Example:
        >>> import torch
        >>> from ablate.panels import paint
        >>> paint(torch.zeros(2, 3), torch.tensor([True, False]), "red").tolist()
        [[1.0, 0.0, 0.0], [0.0, 0.0, 0.0]]
    """
    return torch.where(where[..., None], torch.tensor(to_rgb(colour)), pixels)


def heatmap(pixels: Tensor, *labels: str, timed: bool = True, tall: bool = False) -> Heatmap:
    """Turn pixels into a picture for a `Panel`.

    Args:
        pixels: RGB values [columns, rows, 3], such as `shade` returns.
        *labels: One for each row, or a single one for all rows.
        timed: Whether the columns are the example's steps.
        tall: Whether it may be 300 pixels high, rather than 128.

    Example:
        >>> import torch
        >>> from ablate.panels import INK, heatmap, shade
        >>> heatmap(shade(torch.rand(20, 8), INK), "channel").source
        'data:image/png;base64,...'
    """
    rows = pixels.shape[1]
    file = BytesIO()
    imsave(file, pixels.transpose(0, 1).numpy(), origin="upper", format="png")
    source = f"data:image/png;base64,{b64encode(file.getvalue()).decode()}"
    # Whole pixels per row, and never less than one, so that no row is dropped.
    fitting = min(8, max(1, (300 if tall else 128) // rows))
    row_pixels = _LABELLED_ROW_PIXELS if len(labels) == rows else fitting
    return Heatmap(source, max(rows * row_pixels, _LABELLED_ROW_PIXELS), labels, timed)


def values_panel(title: str, values: Tensor, *, timed: bool) -> Panel:
    """Return a panel that shows any tensor, in colours that suit its values.

    Args:
        title: The name of the row.
        values: The tensor, without a batch axis.
        timed: Whether its first axis is time.

    Example:
        >>> import torch
        >>> from ablate.panels import values_panel
        >>> values_panel("State", torch.tensor([[-2.0], [0.5]]), timed=True).note
        'From -2 to 0.5.'
    """
    table, rows = as_table(values, timed).float(), "channel" if timed else ""
    if is_binary(table) or is_binary((table + 1) / 2):
        return Panel(title, "Dark is on.", [heatmap(shade(table, INK), rows, timed=timed)])
    picture = heatmap(shade_signed(table), rows, timed=timed)
    extremes = f"From {values.min():.3g} to {values.max():.3g}."
    return Panel(title, "Blue is positive and orange negative.", [picture], note=extremes)


def is_binary(values: Tensor) -> bool:
    """Return whether every value is 0 or 1."""
    return bool(((values == 0) | (values == 1)).all())


def as_table(values: Tensor, timed: bool) -> Tensor:
    """Reshape a tensor to a heatmap's [columns, rows <= MAX_ROWS]. If `timed`, axis 0 is time."""
    if timed:
        return values.reshape(len(values), -1)[:, :MAX_ROWS]
    return values.reshape(-1, math.prod(values.shape[-1:])).T[:, :MAX_ROWS]


def _colours(values: Tensor, stops: list[str]) -> Tensor:
    from seaborn import blend_palette  # It takes a second, which a run's probes should not pay.

    scale = blend_palette(stops, as_cmap=True).resampled(255).with_extremes(bad=_NOT_FINITE)
    return torch.from_numpy(scale(np.ma.masked_invalid(values.double().numpy()))[..., :3])
