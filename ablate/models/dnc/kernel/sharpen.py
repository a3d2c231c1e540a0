"""Switch S, as softmax(sharpness * log(raw + epsilon)). Without it, weights are the raw values."""

from ablate.models.dnc.equations import EPSILON
from ablate.models.dnc.kernel.layout import Direction, Sizes
from ablate.models.simd.compiler import jit
from ablate.models.simd.functions import exp, log
from ablate.models.simd.loops import lanes, position
from ablate.models.simd.native import primitive
from ablate.models.simd.tiles import Tile, at_least, max_across, sum_across, where, zeros
from ablate.models.simd.views import copy


@primitive
def _shifted(raw: Tile) -> Tile:
    return at_least(raw, 0) + EPSILON  # rounding can leave a link just below zero


@jit
def sharpen(sizes: Sizes, batch: int, direction: Direction) -> None:
    cells, raw, weights = sizes.cells, direction.raw, direction.weights
    if not sizes.sharpness:
        copy(weights, raw, batch * sizes.heads, cells)
        return
    for h in range(batch * sizes.heads):
        largest = zeros()
        for n in lanes(cells):
            largest = at_least(largest, raw[h, n])
        scale = 1 / _shifted(max_across(largest))
        for n in lanes(cells):
            direction.logs[h, n] = log(_shifted(raw[h, n]) * scale)

    for h in range(batch * sizes.heads):
        sharpness, total = direction.sharpness[h], zeros()
        for n in lanes(cells):
            power = where(position(n) < sizes.real_cells, exp(sharpness * direction.logs[h, n]), 0)
            weights[h, n] = power
            total += power
        scale = 1 / sum_across(total)
        for n in lanes(cells):
            weights[h, n] *= scale


@jit
def sharpen_backward(sizes: Sizes, batch: int, direction: Direction, grad: Direction) -> None:
    """`grad.weights` -> the raw values and the sharpness."""
    cells, weights = sizes.cells, direction.weights
    if not sizes.sharpness:
        copy(grad.raw, grad.weights, batch * sizes.heads, cells)
        return
    for h in range(batch * sizes.heads):
        total = zeros()
        for n in lanes(cells):
            total += weights[h, n] * grad.weights[h, n]
        mean, sharpness, d_sharpness = sum_across(total), direction.sharpness[h], zeros()
        for n in lanes(cells):
            d_score = weights[h, n] * (grad.weights[h, n] - mean)
            d_sharpness += d_score * direction.logs[h, n]
            grad.raw[h, n] = d_score * sharpness / _shifted(direction.raw[h, n])
        grad.sharpness[h] = sum_across(d_sharpness)
