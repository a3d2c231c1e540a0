"""The LSTM controller. The products that give its gates are done by the caller."""

from ablate.models.dnc.kernel.layout import Frame, Gradients, Sizes
from ablate.models.simd.compiler import jit
from ablate.models.simd.functions import sigmoid, tanh
from ablate.models.simd.loops import lanes
from ablate.models.simd.views import Matrix


@jit
def control(sizes: Sizes, batch: int, before: Frame, now: Frame) -> None:
    """Activate `now.gates` in place, and from them compute the cell and the output."""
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
    """Fill `d_gates`, taken before their activations, and carry `grad.cell` one step back."""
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
