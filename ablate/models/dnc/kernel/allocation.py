"""Retention, usage and allocation: which cells are free, and in what order they are offered.

Nothing is sorted. A cell's allocation is (1 - used) times the product of `used` over the cells
that come before it, and comparing every pair is cheaper on a vector unit.
"""

from ablate.models.dnc.equations import EPSILON
from ablate.models.dnc.kernel.layout import Frame, Gradients, Sizes
from ablate.models.simd.compiler import LANES, ZERO, inline, jit
from ablate.models.simd.functions import next_down, next_up
from ablate.models.simd.loops import lanes, position, register_at, rows, rows_between
from ablate.models.simd.tiles import Tile, ones, product_down, sum_across, sum_down, where, zeros
from ablate.models.simd.views import Vector, row_of


@jit
def update_usage(sizes: Sizes, batch: int, before: Frame, now: Frame) -> None:
    for b in range(batch):
        for n in lanes(sizes.cells):
            retention = ones()
            for r in range(sizes.heads):
                head = b * sizes.heads + r
                retention *= 1 - now.free_gates[head] * before.read_weights[head, n]
            previous = before.usage[b, n]
            usage = (previous + before.write_weights[b, n] * (1 - previous)) * retention
            now.retention[b, n] = retention
            now.usage[b, n] = usage
            # A padded cell counts as full: it is never offered, and its factor is one.
            now.used[b, n] = where(
                position(n) < sizes.real_cells, usage * (1 - EPSILON) + EPSILON, 1
            )


@jit
def update_usage_backward(
    sizes: Sizes, batch: int, before: Frame, now: Frame, grad: Gradients
) -> None:
    """Carry `grad.usage` one step back, and add to the previous step's `grad.read_weights`."""
    heads = sizes.heads
    for b in range(batch):
        for n in lanes(sizes.cells):
            previous, written = before.usage[b, n], before.write_weights[b, n]
            d_usage = grad.usage[b, n] + grad.used[b, n] * (1 - EPSILON)
            grad.retention[b, n] += d_usage * (previous + written * (1 - previous))
            grad.usage[b, n] = d_usage * now.retention[b, n] * (1 - written)

        for r in range(heads):
            head, d_free_gate = b * heads + r, zeros()
            for n in lanes(sizes.cells):
                d_factor = grad.retention[b, n]
                for q in range(heads):  # a factor may be zero, so it cannot be divided out
                    if q != r:
                        other = b * heads + q
                        d_factor *= 1 - now.free_gates[other] * before.read_weights[other, n]
                d_free_gate -= d_factor * before.read_weights[head, n]
                grad.read_weights[head, n] -= d_factor * now.free_gates[head]
            grad.free_gates[head] = sum_across(d_free_gate)


@inline
def _product_below(used: Vector, start: int, stop: int, bound: Tile) -> Tile:
    product = ones()
    for j in rows_between(start, stop):
        product *= where(used[j] < bound, used[j], 1)
    return product


@inline
def _sum_above(values: Vector, used: Vector, start: int, stop: int, bound: Tile) -> Tile:
    total = zeros()
    for j in rows_between(start, stop):
        total += where(used[j] > bound, values[j], 0)
    return total


@jit
def allocate(sizes: Sizes, batch: int, now: Frame) -> None:
    """A tie goes to the lower index. For those cells, below next_up(own) means at most own."""
    for b in range(batch):
        used = row_of(now.used, b)
        for first in range(0, sizes.cells, LANES):
            n = register_at(first)
            own = used[n]
            product = _product_below(used, ZERO, first, next_up(own))
            for k in rows(LANES):
                bound = where(position(k) < position(register_at(0)), next_up(own), own)
                product *= where(used[k + first] < bound, used[k + first], 1)
            product *= _product_below(used, first + LANES, sizes.cells, own)
            all_earlier_used = product_down(product)
            now.all_earlier_used[b, n] = all_earlier_used
            now.allocation[b, n] = (1 - own) * all_earlier_used


@jit
def allocate_backward(sizes: Sizes, batch: int, now: Frame, grad: Gradients) -> None:
    """`grad.allocation` -> `grad.used`. The order of the cells is constant almost everywhere."""
    for b in range(batch):
        for n in lanes(sizes.cells):
            grad.log_allocation[b, n] = grad.allocation[b, n] * now.allocation[b, n]

    for b in range(batch):
        used, d_log = row_of(now.used, b), row_of(grad.log_allocation, b)
        for first in range(0, sizes.cells, LANES):
            n = register_at(first)
            own = used[n]
            later = _sum_above(d_log, used, ZERO, first, own)
            for k in rows(LANES):
                bound = where(position(k) > position(register_at(0)), next_down(own), own)
                later += where(used[k + first] > bound, d_log[k + first], 0)
            later += _sum_above(d_log, used, first + LANES, sizes.cells, next_down(own))
            direct = grad.allocation[b, n] * now.all_earlier_used[b, n]
            grad.used[b, n] = sum_down(later) / own - direct
