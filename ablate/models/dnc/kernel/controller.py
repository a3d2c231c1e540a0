"""The kernel's LSTM step, and the activations that turn its logits into memory commands.

The caller does the matrix products. Each kind of interface field has a helper, which takes the
logits from the field's first column on, and `count`, the number of heads with such a field.
"""

from ablate.models.dnc.equations import INTERFACE_LIMIT
from ablate.models.dnc.kernel.layout import FieldColumns, Frame, Gradients, Sizes
from ablate.models.simd.compiler import ONE, jit
from ablate.models.simd.native import primitive
from ablate.models.simd.tiles import Tile, at_least, at_most, exp, oneplus, sigmoid, tanh, where
from ablate.models.simd.views import Matrix, Vector, fill, from_column, groups, lanes


@jit
def control(sizes: Sizes, batch: int, before: Frame, now: Frame) -> None:
    """Take the LSTM's step: activate `now.gates` in place, then compute its cell and output."""
    gates, hidden = now.gates, sizes.hidden
    for b in range(batch):
        for h in lanes(hidden):
            i, f, g, o = h, h + hidden, h + 2 * hidden, h + 3 * hidden
            gates[b, i] = sigmoid(gates[b, i])
            gates[b, f] = sigmoid(gates[b, f])
            gates[b, g] = tanh(gates[b, g])
            gates[b, o] = sigmoid(gates[b, o])
            cell = gates[b, f] * before.cell[b, h] + gates[b, i] * gates[b, g]
            squashed = tanh(cell)
            now.cell[b, h] = cell
            now.squashed_cell[b, h] = squashed
            now.features[b, h] = gates[b, o] * squashed


@jit
def control_backward(
    sizes: Sizes,
    batch: int,
    before: Frame,
    now: Frame,
    grad: Gradients,
    d_features: Matrix,
    d_gates: Matrix,
) -> None:
    """Backpropagate one LSTM step, from the gradient of its output in `d_features`.

    Fills `d_gates`, for the gates' pre-activations, and carries `grad.cell` one step back.
    """
    gates, hidden = now.gates, sizes.hidden
    for b in range(batch):
        for h in lanes(hidden):
            i, f, g, o = h, h + hidden, h + 2 * hidden, h + 3 * hidden
            input_gate, forget_gate = gates[b, i], gates[b, f]
            candidate, output_gate = gates[b, g], gates[b, o]
            squashed, d_hidden = now.squashed_cell[b, h], d_features[b, h]
            d_cell = grad.cell[b, h] + d_hidden * output_gate * (1 - squashed * squashed)
            d_gates[b, i] = d_cell * candidate * input_gate * (1 - input_gate)
            d_gates[b, f] = d_cell * before.cell[b, h] * forget_gate * (1 - forget_gate)
            d_gates[b, g] = d_cell * input_gate * (1 - candidate * candidate)
            d_gates[b, o] = d_hidden * squashed * output_gate * (1 - output_gate)
            grad.cell[b, h] = d_cell * forget_gate


@primitive
def _clamp(logit: Tile) -> Tile:
    return at_most(at_least(logit, -INTERFACE_LIMIT), INTERFACE_LIMIT)


@jit
def _words(out: Matrix, logits: Matrix, batch: int, count: int, word: int) -> None:
    for r in range(count):
        for b in range(batch):
            for w in lanes(word):
                out[b * count + r, w] = _clamp(logits[b, w + r * word])


@jit
def _words_backward(d_logits: Matrix, d_out: Matrix, batch: int, count: int, word: int) -> None:
    for r in range(count):
        for b in range(batch):
            for w in lanes(word):
                d_logits[b, w + r * word] = d_out[b * count + r, w]


@jit
def _masks(out: Matrix, logits: Matrix, batch: int, count: int, word: int, floor: float) -> None:
    for r in range(count):
        for b in range(batch):
            for w in lanes(word):
                out[b * count + r, w] = floor + (1 - floor) * sigmoid(
                    _clamp(logits[b, w + r * word])
                )


@jit
def _masks_backward(
    d_logits: Matrix, out: Matrix, d_out: Matrix, batch: int, count: int, word: int, floor: float
) -> None:
    for r in range(count):
        for b in range(batch):
            head = b * count + r
            for w in lanes(word):
                slope = (out[head, w] - floor) * (1 - out[head, w]) * (1 / (1 - floor))
                d_logits[b, w + r * word] = d_out[head, w] * slope


@jit
def _gates(out: Vector, logits: Matrix, batch: int, count: int) -> None:
    for r in range(count):
        for b in groups(batch):
            out[b * count + r] = sigmoid(_clamp(logits[b, r]))


@jit
def _gates_backward(d_logits: Matrix, out: Vector, d_out: Vector, batch: int, count: int) -> None:
    for r in range(count):
        for b in groups(batch):
            head = b * count + r
            d_logits[b, r] = d_out[head] * out[head] * (1 - out[head])


@jit
def _strengths(out: Vector, logits: Matrix, batch: int, count: int) -> None:
    for r in range(count):
        for b in groups(batch):
            out[b * count + r] = oneplus(_clamp(logits[b, r]))


@jit
def _strengths_backward(
    d_logits: Matrix, logits: Matrix, d_out: Vector, batch: int, count: int
) -> None:
    for r in range(count):
        for b in groups(batch):
            d_logits[b, r] = d_out[b * count + r] * sigmoid(logits[b, r])


@jit
def _modes(now: Frame, logits: Matrix, batch: int, count: int) -> None:
    for r in range(count):
        for b in groups(batch):
            backward = exp(_clamp(logits[b, 3 * r]))
            content = exp(_clamp(logits[b, 3 * r + 1]))
            forward = exp(_clamp(logits[b, 3 * r + 2]))
            head, total = b * count + r, backward + content + forward
            now.backward.mode[head] = backward / total
            now.content_mode[head] = content / total
            now.forward.mode[head] = forward / total


@jit
def _modes_backward(d_logits: Matrix, now: Frame, grad: Gradients, batch: int, count: int) -> None:
    for r in range(count):
        for b in groups(batch):
            head = b * count + r
            backward, d_backward = now.backward.mode[head], grad.backward.mode[head]
            content, d_content = now.content_mode[head], grad.content_mode[head]
            forward, d_forward = now.forward.mode[head], grad.forward.mode[head]
            mean = backward * d_backward + content * d_content + forward * d_forward
            d_logits[b, 3 * r] = backward * (d_backward - mean)
            d_logits[b, 3 * r + 1] = content * (d_content - mean)
            d_logits[b, 3 * r + 2] = forward * (d_forward - mean)


@jit
def activate(sizes: Sizes, columns: FieldColumns, batch: int, now: Frame) -> None:
    heads, word, floor = sizes.heads, sizes.word, sizes.mask_floor
    writing, reading = now.write_lookup, now.read_lookup

    def logits(column: int) -> Matrix:
        return from_column(now.logits, column)

    _words(writing.key, logits(columns.write_key), batch, ONE, word)
    _words(now.write_vector, logits(columns.write_vector), batch, ONE, word)
    _words(reading.key, logits(columns.read_keys), batch, heads, word)
    _masks(now.erase_vector, logits(columns.erase_vector), batch, ONE, word, 0.0)
    _gates(now.free_gates, logits(columns.free_gates), batch, heads)
    _gates(now.allocation_gate, logits(columns.allocation_gate), batch, ONE)
    _gates(now.write_gate, logits(columns.write_gate), batch, ONE)
    _strengths(writing.strength, logits(columns.write_strength), batch, ONE)
    _strengths(reading.strength, logits(columns.read_strengths), batch, heads)
    _modes(now, logits(columns.read_modes), batch, heads)
    if sizes.masking:
        _masks(writing.mask, logits(columns.write_mask), batch, ONE, word, floor)
        _masks(reading.mask, logits(columns.read_masks), batch, heads, word, floor)
    else:
        fill(writing.mask, batch, word, 1.0)
        fill(reading.mask, batch * heads, word, 1.0)
    if sizes.sharpness:
        _strengths(now.forward.sharpness, logits(columns.forward_sharpness), batch, heads)
        _strengths(now.backward.sharpness, logits(columns.backward_sharpness), batch, heads)


@jit
def activate_backward(
    sizes: Sizes, columns: FieldColumns, batch: int, now: Frame, grad: Gradients, d_logits: Matrix
) -> None:
    """Backpropagate through the activations of the DNC's interface fields (keys, gates ...).

    Reads `grad` and fills `d_logits`, whose padding columns must be zero already.
    """
    heads, word, floor = sizes.heads, sizes.word, sizes.mask_floor
    d_writing, d_reading = grad.write_lookup, grad.read_lookup

    def words(column: int, d_out: Matrix, count: int) -> None:
        _words_backward(from_column(d_logits, column), d_out, batch, count, word)

    def masks(column: int, out: Matrix, d_out: Matrix, count: int, lowest: float) -> None:
        _masks_backward(from_column(d_logits, column), out, d_out, batch, count, word, lowest)

    def gates(column: int, out: Vector, d_out: Vector, count: int) -> None:
        _gates_backward(from_column(d_logits, column), out, d_out, batch, count)

    def strengths(column: int, d_out: Vector, count: int) -> None:
        logits = from_column(now.logits, column)
        _strengths_backward(from_column(d_logits, column), logits, d_out, batch, count)

    words(columns.write_key, d_writing.key, ONE)
    words(columns.write_vector, grad.write_vector, ONE)
    words(columns.read_keys, d_reading.key, heads)
    masks(columns.erase_vector, now.erase_vector, grad.erase_vector, ONE, 0.0)
    gates(columns.free_gates, now.free_gates, grad.free_gates, heads)
    gates(columns.allocation_gate, now.allocation_gate, grad.allocation_gate, ONE)
    gates(columns.write_gate, now.write_gate, grad.write_gate, ONE)
    strengths(columns.write_strength, d_writing.strength, ONE)
    strengths(columns.read_strengths, d_reading.strength, heads)
    _modes_backward(from_column(d_logits, columns.read_modes), now, grad, batch, heads)
    if sizes.masking:
        masks(columns.write_mask, now.write_lookup.mask, d_writing.mask, ONE, floor)
        masks(columns.read_masks, now.read_lookup.mask, d_reading.mask, heads, floor)
    if sizes.sharpness:
        strengths(columns.forward_sharpness, grad.forward.sharpness, heads)
        strengths(columns.backward_sharpness, grad.backward.sharpness, heads)

    for b in range(batch):
        for i in lanes(sizes.logits):
            logit = now.logits[b, i]
            d_logits[b, i] *= where(_clamp(logit) == logit, 1, 0)
