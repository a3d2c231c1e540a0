"""Content lookup: a softmax over the cells of their masked cosine similarity to a key."""

from ablate.models.dnc.equations import EPSILON
from ablate.models.dnc.kernel.compiler import jit
from ablate.models.dnc.kernel.functions import exp
from ablate.models.dnc.kernel.layout import Lookup, Sizes
from ablate.models.dnc.kernel.loops import groups, lanes, position, rows
from ablate.models.dnc.kernel.tiles import sqrt, sum_across, sum_down, where, zeros
from ablate.models.dnc.kernel.views import Matrix, from_row, row_of


@jit
def look_up(sizes: Sizes, batch: int, heads: int, memories: Matrix, lookup: Lookup) -> None:
    """From the key, mask and strength of `heads` heads per sample, fill the rest of `lookup`."""
    cells, word = sizes.cells, sizes.word
    for h in groups(batch * heads):
        squares = zeros()
        for v in lanes(word):
            masked = lookup.key[h, v] * lookup.mask[h, v]
            lookup.masked_key[h, v] = masked
            squares += masked * masked
        lookup.key_norm[h] = sqrt(sum_across(squares))

    for b in range(batch):
        memory = from_row(memories, b * word)
        for head in range(b * heads, (b + 1) * heads):
            key, mask = row_of(lookup.masked_key, head), row_of(lookup.mask, head)
            for n in lanes(cells):
                dot, squares = zeros(), zeros()
                for w in rows(word):
                    masked = memory[w, n] * mask[w]
                    dot += masked * key[w]
                    squares += masked * masked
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
    memories: Matrix,
    lookup: Lookup,
    d_memories: Matrix,
    grad: Lookup,
) -> None:
    """`grad.weights` -> the key, the mask and the strength. Adds to `d_memories`.

    On the way, `grad.similarity` holds the gradient of the dot products. Each norm's gradient is
    kept divided by the norm, and is zero for a zero vector.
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
            key, mask = row_of(lookup.masked_key, head), row_of(lookup.mask, head)
            d_dots, d_word_norms = row_of(grad.similarity, head), row_of(grad.word_norms, head)
            d_key, d_mask = row_of(grad.masked_key, head), row_of(grad.mask, head)
            for w in rows(word):
                key_w, mask_w = key[w], mask[w]
                through_dots, through_words = zeros(), zeros()
                for n in lanes(cells):
                    stored, d_dot = memory[w, n], d_dots[n]
                    masked = stored * mask_w
                    d_masked = d_dot * key_w + d_word_norms[n] * masked
                    through_dots += d_dot * masked
                    through_words += d_masked * stored
                    d_memory[w, n] += d_masked * mask_w
                d_key[w] = sum_across(through_dots)
                d_mask[w] = sum_across(through_words)

    for h in groups(batch * heads):
        for v in lanes(word):
            d_masked = grad.masked_key[h, v] + grad.key_norm[h] * lookup.masked_key[h, v]
            grad.key[h, v] = d_masked * lookup.mask[h, v]
            grad.mask[h, v] += d_masked * lookup.key[h, v]
