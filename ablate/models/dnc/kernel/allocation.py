"""Retention, usage and allocation: which cells are free, and in what order they are offered.

Nothing is sorted. A cell's allocation is (1 - used) times the product of `used` over the cells
that come before it, and comparing every pair is cheaper on a vector unit.
"""

from ablate.models.dnc.equations import EPSILON
from ablate.models.dnc.kernel.compiler import jit
from ablate.models.dnc.kernel.functions import next_down, next_up
from ablate.models.dnc.kernel.layout import Frame, Gradients, Sizes
from ablate.models.dnc.kernel.loops import groups, lanes, position, rows
from ablate.models.dnc.kernel.tiles import ones, product_down, sum_across, sum_down, where, zeros
from ablate.models.dnc.kernel.views import row_of


@jit
def update_usage(sizes: Sizes, batch: int, before: Frame, now: Frame) -> None:
    for b in groups(batch):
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
    for b in groups(batch):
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


@jit
def allocate(sizes: Sizes, batch: int, now: Frame) -> None:
    for b in range(batch):
        used = row_of(now.used, b)
        for n in lanes(sizes.cells):
            own, product = used[n], ones()
            for j in rows(sizes.cells):
                # A tie goes to the lower index: below next_up(own) means at most own.
                is_earlier = used[j] < where(position(j) < position(n), next_up(own), own)
                product = where(is_earlier, product * used[j], product)
            all_earlier_used = product_down(product)
            now.all_earlier_used[b, n] = all_earlier_used
            now.allocation[b, n] = (1 - own) * all_earlier_used


@jit
def allocate_backward(sizes: Sizes, batch: int, now: Frame, grad: Gradients) -> None:
    """`grad.allocation` -> `grad.used`. The order of the cells is constant almost everywhere."""
    for b in groups(batch):
        for n in lanes(sizes.cells):
            grad.log_allocation[b, n] = grad.allocation[b, n] * now.allocation[b, n]

    for sample in range(batch):
        used, d_log = row_of(now.used, sample), row_of(grad.log_allocation, sample)
        for n in lanes(sizes.cells):
            own, later = used[n], zeros()
            for j in rows(sizes.cells):
                is_later = used[j] > where(position(j) > position(n), next_down(own), own)
                later = where(is_later, later + d_log[j], later)
            direct = grad.allocation[sample, n] * now.all_earlier_used[sample, n]
            grad.used[sample, n] = sum_down(later) / own - direct
