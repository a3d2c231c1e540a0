"""Content lookup, for every head, and reading from the memory.

A lookup is a softmax over the cells of their masked cosine similarity to a key. The reads are
stored in `features`, after the controller's output.
"""

from ablate.models.dnc.equations import EPSILON
from ablate.models.dnc.kernel.layout import Frame, Gradients, Lookup, Sizes
from ablate.models.simd.compiler import jit
from ablate.models.simd.tiles import exp, sqrt, sum_across, sum_down, where, zeros
from ablate.models.simd.views import (
    Matrix,
    Strips,
    from_column,
    from_row,
    groups,
    lanes,
    position,
    row_of,
    rows,
)


@jit
def look_up(sizes: Sizes, batch: int, heads: int, memories: Strips, lookup: Lookup) -> None:
    """Weigh the cells by their similarity to each head's key, filling the rest of `lookup`."""
    cells, word = sizes.cells, sizes.word
    for h in groups(batch * heads):
        squares = zeros()
        for v in lanes(word):
            mask = lookup.mask[h, v]
            masked = lookup.key[h, v] * mask
            lookup.dot_weights[h, v] = masked * mask
            lookup.norm_weights[h, v] = mask * mask
            squares += masked * masked
        lookup.key_norm[h] = sqrt(sum_across(squares))

    for b in range(batch):
        memory = from_row(memories, b * word)
        for head in range(b * heads, (b + 1) * heads):
            for n in lanes(cells):
                dot, squares = zeros(), zeros()
                for w in rows(word):
                    stored = memory[w, n]
                    dot += stored * lookup.dot_weights[head, w]
                    squares += stored * stored * lookup.norm_weights[head, w]
                word_norm = sqrt(sum_down(squares))
                lookup.word_norms[head, n] = word_norm
                lookup.similarity[head, n] = sum_down(dot) / (
                    lookup.key_norm[head] * word_norm + EPSILON
                )

    # The interface's clamp keeps every score within 21 of zero, so none needs shifting.
    for h in groups(batch * heads):
        strength, total = lookup.strength[h], zeros()
        for n in lanes(cells):
            score = where(
                position(n) < sizes.real_cells, exp(strength * lookup.similarity[h, n]), 0
            )
            lookup.weights[h, n] = score
            total += score
        scale = 1 / sum_across(total)
        for n in lanes(cells):
            lookup.weights[h, n] *= scale


@jit
def look_up_backward(
    sizes: Sizes,
    batch: int,
    heads: int,
    memories: Strips,
    lookup: Lookup,
    d_memories: Strips,
    grad: Lookup,
) -> None:
    """Backpropagate a content lookup, from `grad.weights` to the key, mask, strength and memory.

    It adds to `d_memories`. As scratch, `grad.similarity` holds the gradient of the dot products,
    and each norm's gradient is kept divided by the norm (zero for a zero vector).
    """
    cells, word = sizes.cells, sizes.word
    for h in groups(batch * heads):
        total = zeros()
        for n in lanes(cells):
            total += lookup.weights[h, n] * grad.weights[h, n]
        mean, strength, key_norm = sum_across(total), lookup.strength[h], lookup.key_norm[h]
        d_strength, d_key_norm = zeros(), zeros()
        for n in lanes(cells):
            similarity, word_norm = lookup.similarity[h, n], lookup.word_norms[h, n]
            d_score = lookup.weights[h, n] * (grad.weights[h, n] - mean)
            d_dot = d_score * strength / (key_norm * word_norm + EPSILON)
            d_norms = -d_dot * similarity
            d_strength += d_score * similarity
            d_key_norm += d_norms * word_norm
            grad.similarity[h, n] = d_dot
            grad.word_norms[h, n] = where(word_norm == 0, 0, d_norms * key_norm / word_norm)
        grad.strength[h] = sum_across(d_strength)
        grad.key_norm[h] = where(key_norm == 0, 0, sum_across(d_key_norm) / key_norm)

    for b in range(batch):
        memory, d_memory = from_row(memories, b * word), from_row(d_memories, b * word)
        for head in range(b * heads, (b + 1) * heads):
            d_dots, d_word_norms = row_of(grad.similarity, head), row_of(grad.word_norms, head)
            for w in rows(word):
                per_dot, per_norm = lookup.dot_weights[head, w], lookup.norm_weights[head, w]
                through_dots, through_norms = zeros(), zeros()
                for n in lanes(cells):
                    stored, d_dot = memory[w, n], d_dots[n]
                    scaled = d_word_norms[n] * stored
                    through_dots += d_dot * stored
                    through_norms += scaled * stored
                    d_memory[w, n] = d_memory[w, n] + d_dot * per_dot + scaled * per_norm
                grad.dot_weights[head, w] = sum_across(through_dots)
                grad.norm_weights[head, w] = sum_across(through_norms)

    for h in groups(batch * heads):
        for v in lanes(word):
            key, mask, d_dot_weight = lookup.key[h, v], lookup.mask[h, v], grad.dot_weights[h, v]
            d_key = d_dot_weight + grad.key_norm[h] * key  # but for a factor of mask^2
            grad.key[h, v] = d_key * mask * mask
            grad.mask[h, v] = ((d_key + d_dot_weight) * key + grad.norm_weights[h, v]) * mask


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
    """Backpropagate the memory read, from the read vectors' gradient in `d_features`.

    Fills `grad` for the read modes and the content and link weights, and adds to `d_memories`.
    """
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
