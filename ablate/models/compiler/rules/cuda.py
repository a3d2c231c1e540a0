"""Rules for the operations that torch uses only on a GPU, where it fuses several into one.

A fused cell saves a workspace for its gradient. Only the rule for that gradient reads it.
"""

from collections.abc import Sequence

import torch

from ablate.models.compiler.host import BatchSum, summed
from ablate.models.compiler.rules.activations import sigmoid, sigmoid_backward, tanh, tanh_backward
from ablate.models.compiler.rules.elementwise import rsqrt
from ablate.models.compiler.rules.indexing import concatenate
from ablate.models.compiler.values import Value, full, rule

Gradients = tuple[Value | BatchSum, ...]


@rule("native_dropout_backward")
def masked(x: Value, mask: Value, scale: float) -> Value:
    return x * mask * scale


def _blocks(x: Value, count: int, bias: Value | None = None) -> list[Value]:
    x, size = x if bias is None else x + bias, x.shape[1] // count
    return [x.narrow(1, block * size, size) for block in range(count)]


@rule("_thnn_fused_lstm_cell")
def lstm_cell(
    from_input: Value,
    from_hidden: Value,
    cell: Value,
    input_bias: Value | None = None,
    hidden_bias: Value | None = None,
) -> tuple[Value, Value, Value]:
    pairs = zip(
        _blocks(from_input, 4, input_bias), _blocks(from_hidden, 4, hidden_bias), strict=True
    )
    admit, keep, candidate, show = (a + b for a, b in pairs)
    admit, keep, candidate, show = sigmoid(admit), sigmoid(keep), tanh(candidate), sigmoid(show)
    cell = keep * cell + admit * candidate
    return show * tanh(cell), cell, concatenate([admit, keep, candidate, show], 1)


@rule("_thnn_fused_lstm_cell_backward_impl")
def lstm_cell_backward(
    d_hidden: Value | None, d_cell: Value | None, old: Value, new: Value, gates: Value, _: bool
) -> Gradients:
    admit, keep, candidate, show = _blocks(gates, 4)
    d_hidden, d_cell = (full(old.shape, 0) if d is None else d for d in (d_hidden, d_cell))
    d_cell += tanh_backward(d_hidden * show, tanh(new))
    d_blocks = [
        sigmoid_backward(d_cell * candidate, admit),
        sigmoid_backward(d_cell * old, keep),
        tanh_backward(d_cell * admit, candidate),
        sigmoid_backward(d_hidden * tanh(new), show),
    ]
    d_sums = concatenate(d_blocks, 1)
    return d_sums, d_cell * keep, summed(d_sums, [0])


@rule("_thnn_fused_gru_cell")
def gru_cell(
    from_input: Value,
    from_hidden: Value,
    hidden: Value,
    input_bias: Value | None = None,
    hidden_bias: Value | None = None,
) -> tuple[Value, Value]:
    x_reset, x_keep, x_new = _blocks(from_input, 3, input_bias)
    h_reset, h_keep, h_new = _blocks(from_hidden, 3, hidden_bias)
    reset, keep = sigmoid(x_reset + h_reset), sigmoid(x_keep + h_keep)
    new = tanh(x_new + reset * h_new)
    return new + keep * (hidden - new), concatenate([reset, keep, new, hidden, h_new], 1)


@rule("_thnn_fused_gru_cell_backward")
def gru_cell_backward(grad: Value, workspace: Value, _: bool) -> Gradients:
    reset, keep, new, hidden, h_new = _blocks(workspace, 5)
    d_new = tanh_backward(grad * (1 - keep), new)
    d_gates = sigmoid_backward(d_new * h_new, reset), sigmoid_backward(grad * (hidden - new), keep)
    d_input, d_hidden = (concatenate([*d_gates, last], 1) for last in (d_new, d_new * reset))
    return d_input, d_hidden, grad * keep, summed(d_input, [0]), summed(d_hidden, [0])


@rule("_fused_rms_norm")
def rms_norm(
    x: Value, shape: Sequence[int], weight: Value | None, eps: float | None
) -> tuple[Value, Value]:
    eps = torch.finfo(torch.float32).eps if eps is None else eps
    scale = rsqrt((x * x).mean(range(x.rank - len(shape), x.rank)) + eps)
    return x * scale * (1 if weight is None else weight), scale


@rule("_fused_rms_norm_backward")
def rms_norm_backward(
    grad: Value, x: Value, shape: Sequence[int], scale: Value, weight: Value | None, _: object
) -> Gradients:
    rows, axes = range(x.rank - len(shape)), range(x.rank - len(shape), x.rank)
    scale = scale.reshape([*x.shape[: len(rows)], *[1] * len(shape)])
    normal, d_normal = x * scale, grad * (1 if weight is None else weight)
    return (d_normal - normal * (d_normal * normal).mean(axes)) * scale, summed(grad * normal, rows)
