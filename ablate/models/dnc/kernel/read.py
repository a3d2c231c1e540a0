"""Where to read, and the read itself. The reads are the features after the controller's output."""

from ablate.models.dnc.kernel.layout import Frame, Gradients, Sizes
from ablate.models.simd.compiler import jit
from ablate.models.simd.loops import lanes, rows
from ablate.models.simd.tiles import sum_across, sum_down, zeros
from ablate.models.simd.views import Matrix, Strips, from_column, from_row, row_of


@jit
def read(sizes: Sizes, batch: int, now: Frame, memories: Strips) -> None:
    cells, word, heads = sizes.cells, sizes.word, sizes.heads
    for h in range(batch * heads):
        for n in lanes(cells):
            now.read_weights[h, n] = (
                now.backward.mode[h] * now.backward.weights[h, n]
                + now.content_mode[h] * now.read_lookup.weights[h, n]
                + now.forward.mode[h] * now.forward.weights[h, n]
            )

    for b in range(batch):
        memory = from_row(memories, b * word)
        reads = row_of(from_column(now.features, sizes.hidden), b)
        for w in rows(word):
            for r in range(heads):
                total = zeros()
                for n in lanes(cells):
                    total += memory[w, n] * now.read_weights[b * heads + r, n]
                reads[w + r * word] = sum_across(total)


@jit
def read_backward(
    sizes: Sizes,
    batch: int,
    now: Frame,
    memories: Strips,
    grad: Gradients,
    d_features: Matrix,
    d_memories: Strips,
) -> None:
    """The reads' and `grad.read_weights` -> the modes and what they blend. Adds to `d_memories`."""
    cells, word, heads = sizes.cells, sizes.word, sizes.heads
    for b in range(batch):
        memory, d_memory = from_row(memories, b * word), from_row(d_memories, b * word)
        d_reads = row_of(from_column(d_features, sizes.hidden), b)
        for w in rows(word):
            for r in range(heads):
                head, d_read = b * heads + r, d_reads[w + r * word]
                for n in lanes(cells):
                    grad.read_weights[head, n] += sum_down(d_read * memory[w, n])
                    d_memory[w, n] += d_read * now.read_weights[head, n]

    for h in range(batch * heads):
        d_backward, d_content, d_forward = zeros(), zeros(), zeros()
        for n in lanes(cells):
            d_weights = grad.read_weights[h, n]
            d_backward += d_weights * now.backward.weights[h, n]
            d_content += d_weights * now.read_lookup.weights[h, n]
            d_forward += d_weights * now.forward.weights[h, n]
            grad.backward.weights[h, n] = d_weights * now.backward.mode[h]
            grad.read_lookup.weights[h, n] = d_weights * now.content_mode[h]
            grad.forward.weights[h, n] = d_weights * now.forward.mode[h]
        grad.backward.mode[h] = sum_across(d_backward)
        grad.content_mode[h] = sum_across(d_content)
        grad.forward.mode[h] = sum_across(d_forward)
