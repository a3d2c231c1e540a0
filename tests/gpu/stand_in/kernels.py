"""The operations that torch has only on a GPU, or that give something else there."""

import torch
from torch.nn import functional as F


def dropout(x, p, train):
    """As in torch's Dropout.cu, which element gets which number depends on the strides of x."""
    order = sorted(range(x.ndim), key=lambda axis: -x.stride(axis))
    numbers, mask = torch.rand(x.numel(), device=x.device), torch.empty_like(x, dtype=torch.bool)
    if x.permute(order).is_contiguous():
        mask.permute(order).view(-1).copy_(numbers >= p)
    else:
        mask.copy_(numbers.flip(0).view(x.shape) >= p)
    return torch.empty_like(x).copy_(x * mask / (1 - p)), mask


def log_sigmoid(x):
    return -F.softplus(-x, threshold=50), x.new_empty(0)


def lstm(from_input, from_hidden, cell, input_bias=None, hidden_bias=None):
    sums = from_input + from_hidden + (0 if input_bias is None else input_bias + hidden_bias)
    i, f, g, o = sums.chunk(4, 1)
    i, f, g, o = gates = i.sigmoid(), f.sigmoid(), g.tanh(), o.sigmoid()
    cell = f * cell + i * g
    return o * cell.tanh(), cell, torch.cat(gates, 1)


def lstm_backward(d_hidden, d_cell, old, new, gates, has_bias):
    i, f, g, o = gates.chunk(4, 1)
    d_hidden, d_cell = (0 if each is None else each for each in (d_hidden, d_cell))
    d_cell = d_cell + d_hidden * o / new.cosh() ** 2
    d_gates = d_cell * g, d_cell * old, d_cell * i, d_hidden * new.tanh()
    d_sums = torch.cat(d_gates, 1) * torch.cat([i - i * i, f - f * f, 1 - g * g, o - o * o], 1)
    return d_sums, d_cell * f, d_sums.sum(0) if has_bias else None


def gru(from_input, from_hidden, hidden, input_bias=None, hidden_bias=None):
    if input_bias is not None:
        from_input, from_hidden = from_input + input_bias, from_hidden + hidden_bias
    r, z, _ = (from_input + from_hidden).sigmoid().chunk(3, 1)
    recalled = from_hidden.chunk(3, 1)[2]
    n = (from_input.chunk(3, 1)[2] + r * recalled).tanh()
    return (1 - z) * n + z * hidden, torch.cat([r, z, n, hidden, recalled], 1)


def gru_backward(grad, saved, has_bias):
    r, z, n, hidden, recalled = saved.chunk(5, 1)
    d_n = grad * (1 - z) * (1 - n * n)
    shared = d_n * recalled * (r - r * r), grad * (hidden - n) * (z - z * z)
    both = torch.cat([*shared, d_n], 1), torch.cat([*shared, d_n * r], 1)
    return *both, grad * z, *(each.sum(0) if has_bias else None for each in both)


def rms_norm(x, shape, weight, eps):
    eps = torch.finfo(x.dtype).eps if eps is None else eps
    scale = (x.square().mean(tuple(range(-len(shape), 0)), keepdim=True) + eps).rsqrt()
    return x * scale * (1 if weight is None else weight), scale


def rms_norm_backward(grad, x, shape, scale, weight, wanted):
    weighted = grad * (1 if weight is None else weight)
    along = (weighted * x).mean(tuple(range(-len(shape), 0)), keepdim=True)
    d_weight = (grad * x * scale).sum_to_size(shape) if wanted[1] else None
    return weighted * scale - x * along * scale**3, d_weight


KERNELS = {
    "native_dropout": dropout,
    "log_sigmoid_forward": log_sigmoid,
    "log_sigmoid_backward": lambda grad, x, _: grad * (-x).sigmoid(),
    "_thnn_fused_lstm_cell": lstm,
    "_thnn_fused_lstm_cell_backward_impl": lstm_backward,
    "_thnn_fused_gru_cell": gru,
    "_thnn_fused_gru_cell_backward": gru_backward,
    "_fused_rms_norm": rms_norm,
    "_fused_rms_norm_backward": rms_norm_backward,
}
