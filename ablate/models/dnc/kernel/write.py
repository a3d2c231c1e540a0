"""Where to write, and the write itself."""

from ablate.models.dnc.kernel.layout import Frame, Gradients, Sizes
from ablate.models.simd.compiler import jit
from ablate.models.simd.loops import lanes, rows
from ablate.models.simd.tiles import ones, sum_across, sum_down, zeros
from ablate.models.simd.views import Strips, from_row, row_of


@jit
def address(sizes: Sizes, batch: int, now: Frame) -> None:
    for b in range(batch):
        gate, allocating = now.write_gate[b], now.allocation_gate[b]
        for n in lanes(sizes.cells):
            allocation, content = now.allocation[b, n], now.write_lookup.weights[b, n]
            now.write_weights[b, n] = gate * (allocating * allocation + (1 - allocating) * content)


@jit
def address_backward(sizes: Sizes, batch: int, now: Frame, grad: Gradients) -> None:
    """`grad.write_weights` -> the two gates, the allocation and the lookup's weights."""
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
    """De-allocate under D, erase, and add. `new` may be `old`."""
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
    """Carry `d_memories` back through the write. Adds to `grad.write_weights`."""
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
