"""The DNC kernel's temporal links: recording the order of writes, and reading along it.

The link matrix is the largest thing a step touches. So each strip of four rows is updated and
then used by every head while it is still in the nearest cache.
"""

from ablate.models.dnc.equations import EPSILON
from ablate.models.dnc.kernel.layout import Direction, Frame, Gradients, Sizes
from ablate.models.simd.compiler import inline, jit
from ablate.models.simd.native import primitive
from ablate.models.simd.tiles import (
    Tile,
    at_least,
    exp,
    log,
    max_across,
    sum_across,
    sum_down,
    where,
    zeros,
)
from ablate.models.simd.views import (
    Rows,
    Strips,
    Vector,
    add,
    copy,
    fill,
    from_row,
    lanes,
    off_diagonal,
    position,
    register_around,
    row_of,
    rows,
)


@jit
def update_precedence(sizes: Sizes, batch: int, before: Frame, now: Frame) -> None:
    for b in range(batch):
        written = zeros()
        for n in lanes(sizes.cells):
            written += now.write_weights[b, n]
        unwritten = 1 - sum_across(written)
        for n in lanes(sizes.cells):
            now.precedence[b, n] = unwritten * before.precedence[b, n] + now.write_weights[b, n]


@jit
def update_precedence_backward(
    sizes: Sizes, batch: int, before: Frame, now: Frame, grad: Gradients
) -> None:
    """Backpropagate the precedence update into `grad.precedence` and `grad.write_weights`."""
    for b in range(batch):
        written, d_unwritten = zeros(), zeros()
        for n in lanes(sizes.cells):
            written += now.write_weights[b, n]
            d_unwritten += grad.precedence[b, n] * before.precedence[b, n]
        unwritten, d_written = 1 - sum_across(written), -sum_across(d_unwritten)
        for n in lanes(sizes.cells):
            grad.write_weights[b, n] = grad.precedence[b, n] + d_written
            grad.precedence[b, n] *= unwritten


@inline
def _zero_diagonal(links: Strips, i: Rows) -> None:
    links[i, register_around(i)] *= off_diagonal(i)


@inline
def _update_strip(
    cells: int, i: Rows, weights: Vector, precedence: Vector, old: Strips, new: Strips
) -> None:
    weight_i = weights[i]
    for j in lanes(cells):
        new[i, j] = (1 - weights[j] - weight_i) * old[i, j] + weight_i * precedence[j]
    _zero_diagonal(new, i)


@inline
def _both_products(
    cells: int, i: Rows, links: Strips, right: Vector, left: Vector, total: Vector
) -> Tile:
    """Return rows `i` of `links @ right`, and add their share of `left @ links` to `total`."""
    left_i, product = left[i], zeros()
    for j in lanes(cells):
        strip = links[i, j]
        product += strip * right[j]
        total[j] += sum_down(strip * left_i)
    return sum_across(product)


@jit
def link(sizes: Sizes, batch: int, before: Frame, now: Frame, old: Strips, new: Strips) -> None:
    """Compute the `new` link matrices from the `old`, to replay a step for the backward pass."""
    cells = sizes.cells
    for b in range(batch):
        previous, links = from_row(old, b * cells), from_row(new, b * cells)
        weights, precedence = row_of(now.write_weights, b), row_of(before.precedence, b)
        for i in rows(cells):
            _update_strip(cells, i, weights, precedence, previous, links)


@jit
def link_and_follow(
    sizes: Sizes, batch: int, before: Frame, now: Frame, old: Strips, new: Strips
) -> None:
    """Update the temporal links from `old` to `new`, and move the last read weights along them.

    Forward is `links @ weights` and backward `links.T @ weights`. `new` may alias `old`.
    """
    cells, heads = sizes.cells, sizes.heads
    reads, forwards, backwards = before.read_weights, now.forward.raw, now.backward.raw
    fill(backwards, batch * heads, cells, 0.0)
    for b in range(batch):
        previous, links = from_row(old, b * cells), from_row(new, b * cells)
        weights, precedence = row_of(now.write_weights, b), row_of(before.precedence, b)
        for i in rows(cells):
            _update_strip(cells, i, weights, precedence, previous, links)
            for head in range(b * heads, (b + 1) * heads):
                read, backward = row_of(reads, head), row_of(backwards, head)
                forwards[head, i] = _both_products(cells, i, links, read, read, backward)


@jit
def link_and_follow_backward(
    sizes: Sizes,
    batch: int,
    before: Frame,
    now: Frame,
    old: Strips,
    new: Strips,
    grad: Gradients,
    d_all_links: Strips,
) -> None:
    """Backpropagate through the link update and the read heads' moves along the links.

    `d_all_links` goes from the gradient of the `new` links to that of the `old`. It overwrites
    `grad.read_weights`, and adds to `grad.write_weights` and `grad.precedence`.
    """
    cells, heads = sizes.cells, sizes.heads
    reads, d_forwards, d_backwards = before.read_weights, grad.forward.raw, grad.backward.raw
    d_reads, d_reads_by_row = grad.read_weights, grad.read_weights_by_row
    fill(d_reads, batch * heads, cells, 0.0)
    for b in range(batch):
        previous, links = from_row(old, b * cells), from_row(new, b * cells)
        d_links = from_row(d_all_links, b * cells)
        weights, d_weights = row_of(now.write_weights, b), row_of(grad.write_weights, b)
        precedence, d_precedence = row_of(before.precedence, b), row_of(grad.precedence, b)
        for i in rows(cells):
            for head in range(b * heads, (b + 1) * heads):
                read, d_read = row_of(reads, head), row_of(d_reads, head)
                d_forward, d_backward = row_of(d_forwards, head), row_of(d_backwards, head)
                read_i, d_forward_i = read[i], d_forward[i]
                for j in lanes(cells):
                    d_links[i, j] = d_links[i, j] + d_forward_i * read[j] + read_i * d_backward[j]
                d_reads_by_row[head, i] = _both_products(
                    cells, i, links, d_backward, d_forward, d_read
                )

            _zero_diagonal(d_links, i)
            weight_i, d_weight_i = weights[i], zeros()
            for j in lanes(cells):
                strip, d_strip = previous[i, j], d_links[i, j]
                d_weight_i += d_strip * (precedence[j] - strip)
                d_links[i, j] = d_strip * (1 - weights[j] - weight_i)
                d_weights[j] -= sum_down(d_strip * strip)
                d_precedence[j] += sum_down(d_strip * weight_i)
            grad.write_weights_by_row[b, i] = sum_across(d_weight_i)

    add(grad.write_weights, grad.write_weights_by_row, batch, cells)
    add(d_reads, d_reads_by_row, batch * heads, cells)


@primitive
def _shifted(raw: Tile) -> Tile:
    return at_least(raw, 0) + EPSILON  # rounding can leave a link just below zero


@jit
def sharpen(sizes: Sizes, batch: int, direction: Direction) -> None:
    """Sharpen link weights: `direction.weights` = softmax(sharpness * log(raw + epsilon)).

    If the model's `sharpness` option is off, `direction.raw` is copied unchanged.
    """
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
    """Backpropagate `sharpen`: from `grad.weights`, fill `grad.raw` and `grad.sharpness`."""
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
