"""The operations that compile, one to a line. `a` and `b` are [batch, 3, 5].

Each is held to torch in values and gradients. The table that it stands in says on what data.
"""

import math

import torch
from torch.nn import functional as F

_generator = torch.Generator().manual_seed(0)


def _weights(*shape):
    return torch.randn(shape, generator=_generator).requires_grad_()


W, V, TABLE, SLOPES = _weights(4, 5), _weights(5), _weights(7, 2), _weights(3)
KERNEL, PLANES, CUBE = _weights(6, 3, 2), _weights(2, 1, 2, 3), _weights(2, 5, 5)
WEIGHTS = [W, V, TABLE, SLOPES, KERNEL, PLANES, CUBE]


def whole(x):
    """From -9 to 9."""
    return (x.clamp(-3, 3) * 3).long()


def places(x, size):
    return whole(x) % size


def rows(x):
    return torch.arange(len(x), device=x.device)


def written(x, index, values):
    x = x * 1
    x[index] = values
    return x


# On ordinary numbers, on ties and zeros, and on infinities, NaN and numbers of extreme size.
ON_ANY_NUMBERS = {
    "add": lambda a, b: (a + b, torch.add(a, b[:, :1], alpha=3), a + 2),
    "sub": lambda a, b: (a - b, torch.sub(a, b[..., :1], alpha=2), 3 - a, -a),
    "mul": lambda a, b: (a * b, a * 0),
    "div": lambda a, b: a / b,
    "reciprocal": lambda a, b: 2 / a,
    "rounded div": lambda a, b: torch.div(a, b, rounding_mode="trunc"),
    "floor_divide": lambda a, b: (a.detach() // b.detach(), a.div(b, rounding_mode="floor")),
    "remainder": lambda a, b: (a % b.detach(), a.fmod(b.detach()), a % -1.5),
    "abs": lambda a, b: (a.abs(), b.sign()),
    "rounding": lambda a, b: (a.floor(), a.ceil(), a.trunc(), a.round(), a.frac()),
    "sqrt": lambda a, b: (a.sqrt(), b.rsqrt()),
    "exp": lambda a, b: (a.exp(), b.exp2()),
    "expm1": lambda a, b: (a.expm1(), b.log1p()),
    "log": lambda a, b: (a.log(), b.log2(), b.log10()),
    "logaddexp": lambda a, b: torch.logaddexp(a, b),
    "xlogy": lambda a, b: torch.xlogy(a, b),
    "logit": lambda a, b: (a.logit(), b.logit(0.125)),
    "square": lambda a, b: (a**2, b**3, a**0, a**1),
    "root": lambda a, b: (a**0.5, b**-0.5),
    "pow of a number": lambda a, b: (a**1.7, b**-2),
    "pow of a tensor": lambda a, b: a**b,
    "pow as exponent": lambda a, b: (2**a, b**5),
    "erf": lambda a, b: (a.erf(), b.erfc()),
    "sin": lambda a, b: (a.sin(), a.cos(), b.tan()),
    "asin": lambda a, b: (a.asin(), b.acos()),
    "atan": lambda a, b: (a.atan(), b.asinh()),
    "atan2": lambda a, b: torch.atan2(a, b),
    "sinh": lambda a, b: (a.sinh(), b.cosh()),
    "acosh": lambda a, b: (a.acosh(), b.atanh()),
    "maximum": lambda a, b: (a.maximum(b), a.minimum(b), torch.max(a, b), torch.min(a, b)),
    "clamp": lambda a, b: (a.clamp(-1, 0.5), b.clamp_min(0), b.clamp_max(1), a.clamp(max=b)),
    "comparisons": lambda a, b: (a < b, a <= b, a > 0, a >= b, a == b, a != 1),
    "logic": lambda a, b: (a.logical_and(b), a.logical_or(b), a.logical_xor(b), a.logical_not()),
    "masks": lambda a, b: ((a > 0) & (b > 0), (a > 0) | (b > 0), (a > 0) ^ (b > 0), ~(a > 0)),
    "isnan": lambda a, b: (a.isnan(), a.isinf(), a.isfinite(), a.isneginf(), a.isposinf()),
    "nan_to_num": lambda a, b: (a.nan_to_num(), b.nan_to_num(1, 2, 3)),
    "where": lambda a, b: (torch.where(a > b, a, b), torch.where(a[:, :1] > 0, b, 2.0)),
    "masked_fill": lambda a, b: (a.masked_fill(b > 0, -2), written(a, b > 0, 0)),
    "addcmul": lambda a, b: (a.addcmul(a, b, value=2), a.addcdiv(a, b, value=0.5)),
    "lerp": lambda a, b: (a.lerp(b, 0.25), a.lerp(b, a.flip(2))),
    "to bool and back": lambda a, b: (a.bool(), (b > 0).float(), (a > 0) + (b > 0)),
    "sigmoid": lambda a, b: (a.sigmoid(), b.tanh()),
    "relu": lambda a, b: (a.relu(), F.relu6(b), F.threshold(a, 0.5, 2)),
    "leaky_relu": lambda a, b: (F.leaky_relu(a, 0.2), F.leaky_relu(b * 1, inplace=True)),
    "elu": lambda a, b: (F.elu(a), F.selu(a), F.celu(b, 2), F.elu(b * 1, inplace=True)),
    "silu": lambda a, b: (F.silu(a), F.mish(b)),
    "softplus": lambda a, b: (F.softplus(a), F.softplus(b, 2, 3), F.softsign(a)),
    "logsigmoid": lambda a, b: (F.logsigmoid(a), F.tanhshrink(b)),
    "hardtanh": lambda a, b: (F.hardtanh(a), F.hardsigmoid(b), F.hardswish(a)),
    "shrink": lambda a, b: (F.softshrink(a), F.hardshrink(b)),
    "glu": lambda a, b: F.glu(a[..., 1:]),
    "softmax": lambda a, b: (a.softmax(1), b.softmax(-1), F.softmin(a, 2)),
    "log_softmax": lambda a, b: (a.log_softmax(1), b.logsumexp((1, 2))),
    "sum": lambda a, b: (a.sum(1), a.sum((1, 2), keepdim=True), b.mean(-1), (a > 0).sum(2)),
    "amax": lambda a, b: (a.amax(1), b.amin((1, 2))),
    "max": lambda a, b: (*a.max(1), *b.min(2, keepdim=True), a.argmax(2), b.argmin(1)),
    "any": lambda a, b: (a.any(1), b.all(2), (a > 1).any((1, 2)), (a > 0).any(())),
    "cumsum": lambda a, b: (a.cumsum(1), b.cumsum(-1), a[:, :1].cumsum(1)),
    "cummax": lambda a, b: (*a.cummax(2), *b.cummin(1)),
    "sort": lambda a, b: (*a.sort(), *b.sort(dim=1, descending=True, stable=True), a.argsort(1)),
    "sort of one": lambda a, b: tuple(a[:, :1].sort(1)),
    "long sort": lambda a, b: (*a.repeat(1, 1, 5).sort(), b.repeat(1, 9, 1).argsort(1, True)),
    "topk": lambda a, b: (*a.topk(2), *b.topk(2, 1, largest=False), *a.topk(3, sorted=False)),
    "cat": lambda a, b: (torch.cat([a, b[:, 1:], a[:, :0]], 1), torch.stack([a, b], -1)),
    "split": lambda a, b: (*a.split([2, 3], 2), *b.chunk(2, 1), *a.unbind(1)),
    "slices": lambda a, b: (a[:, 1], a[..., -1], b[:, -2:, 1::2], a[:, None, ..., -9:9]),
    "reshape": lambda a, b: (a.mT.flatten(1), b.permute(2, 0, 1).flatten(1).T.reshape(-1, 5, 3)),
    "expand": lambda a, b: (a[:, :1].expand(-1, 4, -1), b.repeat_interleave(2, 1)),
    "repeat": lambda a, b: (a.repeat(1, 2, 3), b.repeat(2, 1, 1, 1).sum(0)),
    "flip": lambda a, b: (a.flip(1, 2), b.roll((1, -7), (1, 2)), a.roll(0, 1)),
    "pad": lambda a, b: (F.pad(a, (1, 2, -1, 1), value=3), F.pad(b, (2, 1), "circular")),
    "pad at edges": lambda a, b: (F.pad(a, (2, 1), "reflect"), F.pad(b, (1, 2, 1, 0), "replicate")),
    "triangles": lambda a, b: (a.tril(), b.triu(1)),
    "diagonal": lambda a, b: (a.diagonal(1, 1, 2), a.diagonal(-1, 2, 1), b.diag_embed(-1, 3, 1)),
    "unfold": lambda a, b: (a.unfold(2, 3, 1), b.unfold(2, 2, 2)),
    "write a slice": lambda a, b: written(a, (..., slice(1, None, 2)), b[..., :2]),
    "write a number": lambda a, b: (written(a, (..., 1), 2), (b * 1)[:, 0].zero_()),
    "write in place": lambda a, b: (a + 1).mul_(2).add_(b)[:, 1:].clamp_(min=0),
    "write to zeros": lambda a, b: written(a.new_zeros(len(a), 3, 7), (..., slice(1, 6)), a),
    "fixed indices": lambda a, b: (a[:, [2, 0, -1]], b[:, [0, 1], [4, 4]]),
    "detach": lambda a, b: (a.detach() + b, a.data + b),
    "avg_pool": lambda a, b: (F.avg_pool1d(a, 2), F.avg_pool2d(b[:, None], 3, (1, 2), 1)),
    "empty": lambda a, b: (a[:, :0] * 2, a[:, :0].sum(1) + b[:, 0], b[..., :0].softmax(2)),
}  # fmt: skip

# Also on ties and zeros. On infinities the order of the arithmetic decides between them and NaN.
ON_FINITE_NUMBERS = {
    "gelu": lambda a, b: (F.gelu(a), F.gelu(b, approximate="tanh")),
    "max_pool": lambda a, b: (F.max_pool1d(a, 2), F.max_pool2d(b[:, None], 3, (1, 2), 1)),
    "prelu": lambda a, b: F.prelu(a, SLOPES),
    "prod": lambda a, b: (a.prod(1), b.prod(-1, keepdim=True)),
    "cumprod": lambda a, b: (a.cumprod(2), b.cumprod(1)),
    "logcumsumexp": lambda a, b: a.logcumsumexp(2),
    "var": lambda a, b: (a.var(2), b.std((1, 2), correction=0)),
    "var_mean": lambda a, b: (*torch.var_mean(a, 1), *torch.std_mean(b, 2, keepdim=True)),
    "norm": lambda a, b: (a.norm(dim=2), a.norm(1, 1), b.norm(3, (1, 2)), b.norm(math.inf, 2)),
    "rare norms": lambda a, b: (a.detach().norm(0, 1), b.norm(-math.inf, 2)),
    "normalize": lambda a, b: (F.normalize(a, dim=2), F.cosine_similarity(a, b[:, :1], dim=2)),
    "layer_norm": lambda a, b: (F.layer_norm(a, [5], V, W[0]), F.layer_norm(b, [3, 5])),
    "layer_norm that overflows": lambda a, b: F.layer_norm((a.detach() + 9) * 1e30, [5]),
    "rms_norm": lambda a, b: F.rms_norm(a, [5], V),
    "group_norm": lambda a, b: (F.group_norm(a, 1, SLOPES, V[:3]), F.instance_norm(b)),
    "batch_norm": lambda a, b: F.batch_norm(a, V[:3].detach(), V[2:].detach() ** 2, SLOPES),
    "mse_loss": lambda a, b: F.mse_loss(a, b, reduction="none"),
    "linear": lambda a, b: (F.linear(a, W), F.linear(b[:, 0], W, V[1:]), a.mT @ W[:3]),
    "addmm": lambda a, b: torch.addmm(b[:, 0, :4], a[:, 0], W.T, beta=2, alpha=3),
    "matmul": lambda a, b: (a @ b.mT, W @ a.mT, a @ V, b[:, 0] @ V),
    "baddbmm": lambda a, b: torch.baddbmm(a[..., :3], a, b.mT, beta=0.5, alpha=2),
    "einsum": lambda a, b: torch.einsum("bij,bkj,lj->bikl", a, b, W),
    "einsum with heads": lambda a, b: torch.einsum("bhi,hij->bhj", a[:, :2], CUBE),
    "outer product": lambda a, b: torch.einsum("bi,bj->bij", a[:, 0], b[..., 0]),
    "bilinear": lambda a, b: F.bilinear(a, b, CUBE, V[:2]),
    "attention": lambda a, b: F.scaled_dot_product_attention(a, b, b, is_causal=True),
    "conv1d": lambda a, b: F.conv1d(a, KERNEL, padding=1, stride=2),
    "dilated conv1d": lambda a, b: F.conv1d(a, KERNEL, dilation=2),
    "conv3d": lambda a, b: F.conv3d(a[:, None, None], PLANES[:, None]),
    "grouped conv1d": lambda a, b: F.conv1d(a, KERNEL[:, :1], W.flatten()[:6], groups=3),
    "conv1d per sample": lambda a, b: F.conv1d(a[None, :, 0], b[:, :1, :3], groups=len(a))[0],
    "conv2d": lambda a, b: F.conv2d(a[:, None], PLANES, V[:2], padding=(1, 0)),
    "same conv2d": lambda a, b: F.conv2d(a[:, None], PLANES[:, :, :1], padding="same"),
    "whole numbers": lambda a, b: (whole(a) * whole(b) - 3, whole(a) // 2, whole(b) % -4),
    "exact powers": lambda a, b: ((2.0 ** whole(a)).log2().floor(), (whole(b) ** 5.0).long()),
    "signs of zero": lambda a, b: (1 / (a.round() + 0), 1 / (-b).long().float()),
    "var of tiny numbers": lambda a, b: (a.detach() * 1e-25).std(2) * 1e25,
    "whole powers": lambda a, b: (whole(a) ** 5, 3 ** places(b, 9), whole(a).cumsum(1)),
    "gather": lambda a, b: (a.gather(2, places(b, 5)), a.gather(1, places(b[:, :2, :4], 3))),
    "scatter": lambda a, b: (a.scatter(2, b.argsort(2), b), a.scatter(1, places(b, 3), 2)),
    "scatter_add": lambda a, b: a.scatter_add(2, places(b, 5), b),
    "index": lambda a, b: (a[rows(a), places(b[:, 0, 0], 6) - 3], TABLE[places(b, 7)]),
    "index_put": lambda a, b: written(a, (rows(a), places(b[:, 0, 0], 3)), b[:, 1]),
    "index_select": lambda a, b: a.index_select(2, rows(W)),
    "rows of a table": lambda a, b: W.index_select(0, places(b[:, 0, 0], 4)),
    "index_add": lambda a, b: a.index_add(2, whole(a).new_tensor([4, 0, 4]), b[..., :3], alpha=2),
    "index_copy": lambda a, b: a.index_copy(2, rows(SLOPES), b[..., 2:]),
    "index_fill": lambda a, b: a.index_fill(2, whole(a).new_tensor([-1, 1]), 2),
    "embedding": lambda a, b: F.embedding(places(a, 7), TABLE, padding_idx=2),
    "one_hot": lambda a, b: F.one_hot(a.argmax(2), 6),
    "weights alone": lambda a, b: a @ torch.linalg.inv(CUBE[0] + 9 * torch.eye(5).to(a)) * V.std(),
}  # fmt: skip

OPERATIONS = ON_ANY_NUMBERS | ON_FINITE_NUMBERS
