"""Writing to the memory: usage, allocation, the write weights, and the write itself."""

from ablate.models.dnc.equations import EPSILON
from ablate.models.dnc.kernel.layout import Frame, Gradients, Sizes
from ablate.models.simd.compiler import LANES, ZERO, inline, jit
from ablate.models.simd.tiles import (
    Tile,
    next_down,
    next_up,
    ones,
    product_down,
    sum_across,
    sum_down,
    where,
    zeros,
)
from ablate.models.simd.views import (
    Strips,
    Vector,
    from_row,
    lanes,
    position,
    register_at,
    row_of,
    rows,
    rows_between,
)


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
    """Backpropagate the cells' usage update, to the free gates and last usage and read weights."""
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
    """Fill `now.allocation`: a cell's (1 - usage) times the product of all smaller usages.

    Comparing every pair is cheaper with SIMD than sorting. A tie goes to the lower index, for which
    `x < next_up(own)` tests `x <= own`.
    """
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
    """Backpropagate the allocation weights to the usage (`grad.used`), holding its order fixed."""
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


@jit
def address(sizes: Sizes, batch: int, now: Frame) -> None:
    for b in range(batch):
        gate, allocating = now.write_gate[b], now.allocation_gate[b]
        for n in lanes(sizes.cells):
            allocation, content = now.allocation[b, n], now.write_lookup.weights[b, n]
            now.write_weights[b, n] = gate * (allocating * allocation + (1 - allocating) * content)


@jit
def address_backward(sizes: Sizes, batch: int, now: Frame, grad: Gradients) -> None:
    """Backpropagate the write weights to the gates, the allocation and the content lookup."""
    for b in range(batch):
        gate, allocating = now.write_gate[b], now.allocation_gate[b]
        d_gate, d_allocating = zeros(), zeros()
        for n in lanes(sizes.cells):
            allocation, content = now.allocation[b, n], now.write_lookup.weights[b, n]
            d_weights = grad.write_weights[b, n]
            d_gate += d_weights * (allocating * allocation + (1 - allocating) * content)
            d_allocating += d_weights * (allocation - content)
            grad.allocation[b, n] = d_weights * (gate * allocating)
            grad.write_lookup.weights[b, n] = d_weights * (gate * (1 - allocating))
        grad.write_gate[b] = sum_across(d_gate)
        grad.allocation_gate[b] = sum_across(d_allocating) * gate


@jit
def write(sizes: Sizes, batch: int, now: Frame, old: Strips, new: Strips) -> None:
    """Compute the `new` memory from `old`: de-allocate if enabled, erase, add. They may alias."""
    for b in range(batch):
        previous, memory = from_row(old, b * sizes.word), from_row(new, b * sizes.word)
        erase, vector = row_of(now.erase_vector, b), row_of(now.write_vector, b)
        weights, retention = row_of(now.write_weights, b), row_of(now.retention, b)
        for w in rows(sizes.word):
            erase_w, vector_w = erase[w], vector[w]
            for n in lanes(sizes.cells):
                kept = previous[w, n] * (retention[n] if sizes.deallocation else ones())
                memory[w, n] = kept * (1 - weights[n] * erase_w) + weights[n] * vector_w


@jit
def write_backward(
    sizes: Sizes, batch: int, now: Frame, old: Strips, grad: Gradients, d_memories: Strips
) -> None:
    """Backpropagate the memory write, turning `d_memories` into the `old` memory's gradient.

    It also adds to `grad.write_weights`.
    """
    for b in range(batch):
        previous, d_memory = from_row(old, b * sizes.word), from_row(d_memories, b * sizes.word)
        erase, d_erase = row_of(now.erase_vector, b), row_of(grad.erase_vector, b)
        vector, d_vector = row_of(now.write_vector, b), row_of(grad.write_vector, b)
        weights, d_weights = row_of(now.write_weights, b), row_of(grad.write_weights, b)
        retention, d_retention = row_of(now.retention, b), row_of(grad.retention, b)
        for n in lanes(sizes.cells):
            d_retention[n] = 0
        for w in rows(sizes.word):
            erase_w, vector_w = erase[w], vector[w]
            added, erased = zeros(), zeros()
            for n in lanes(sizes.cells):
                retained = retention[n] if sizes.deallocation else ones()
                stored, d_new, weight = previous[w, n], d_memory[w, n], weights[n]
                kept, d_written = stored * retained, d_new * weight
                d_kept = d_new - d_written * erase_w
                added += d_written
                erased -= d_written * kept
                d_memory[w, n] = d_kept * retained
                d_weights[n] += sum_down(d_new * (vector_w - kept * erase_w))
                if sizes.deallocation:
                    d_retention[n] += sum_down(d_kept * stored)
            d_vector[w] = sum_across(added)
            d_erase[w] = sum_across(erased)
