"""Rules for sums, extremes, norms, cumulative operations and matrix products.

`linear`, `matmul` and `einsum` all reach the compiler as the products here.
"""

import math
from collections.abc import Sequence
from functools import partial
from typing import TypeAlias

from ablate.models.compiler.host import BatchSum, product, summed
from ablate.models.compiler.notices import mixes_samples
from ablate.models.compiler.rules.elementwise import exp, log, power, sqrt
from ablate.models.compiler.rules.indexing import below
from ablate.models.compiler.values import Value, position, replaced, rule, where

Dims: TypeAlias = int | Sequence[int] | None


@rule("bmm")
def batched_product(left: Value, right: Value) -> Value | BatchSum:
    """Multiply [groups, n, k] by [groups, k, m], giving [groups, n, m]."""
    if left.has_batch_in([2]) or right.has_batch_in([1]):
        return product(left.permute([2, 0, 1]), right.permute([1, 0, 2]))
    terms = left.unsqueeze(3) * right.unsqueeze(1)
    return terms.sum(2).reshape([*left.shape[:2], right.shape[2]])


@rule("mm")
def matrix_product(left: Value, right: Value) -> Value | BatchSum:
    return batched_product(left.unsqueeze(0), right.unsqueeze(0))


@rule("mv")
def matrix_times_vector(matrix: Value, vector: Value) -> Value | BatchSum:
    return matrix_product(matrix, vector.unsqueeze(1))


@rule("dot")
def dot(left: Value, right: Value) -> Value | BatchSum:
    return matrix_times_vector(left.unsqueeze(0), right)


@rule("baddbmm")
def add_batched_product(
    bias: Value, left: Value, right: Value, beta: float = 1, alpha: float = 1
) -> Value:
    result = batched_product(left, right)
    if isinstance(result, BatchSum):
        raise mixes_samples()
    return alpha * result + (beta * bias if beta else 0)


@rule("addmm")
def add_product(bias: Value, left: Value, right: Value, beta: float = 1, alpha: float = 1) -> Value:
    return add_batched_product(bias, left.unsqueeze(0), right.unsqueeze(0), beta, alpha)


@rule("sum")
def total(x: Value, dims: Sequence[int] | None = None, keepdim: bool = False) -> Value | BatchSum:
    return summed(x, dims)


@rule("mean")
def mean(x: Value, dims: Dims = None, keepdim: bool = False) -> Value:
    return x.mean(dims)


def _reduce(kind: str, x: Value, dims: Dims = None, keepdim: bool = False) -> Value:
    return x.reduce(kind, dims)


rule("prod")(partial(_reduce, "prod"))
rule("amax", "max.default")(partial(_reduce, "max"))
rule("amin", "min.default")(partial(_reduce, "min"))


@rule("any")
def any_of(x: Value, dims: Dims = None, keepdim: bool = False) -> Value:
    return x != 0 if dims == [] else (x != 0).reduce("max", dims)  # unlike a sum over no axes


@rule("all")
def all_of(x: Value, dims: Dims = None, keepdim: bool = False) -> Value:
    return ~any_of(x == 0, dims)


def _extreme(kind: str, x: Value, dim: int, keepdim: bool = False) -> tuple[Value, Value]:
    """Return the max or min along `dim`, and its index. The first of equals wins; NaN beats all."""
    best, size = x.reduce(kind, dim), x.count(dim)
    candidates = where((x == best) | (x != x), position(x.shape, x.axis(dim)), size - 1)
    return best, below(candidates.reduce("min", dim), size)


def _place_of(kind: str, x: Value, dim: int | None = None, keepdim: bool = False) -> Value:
    return _extreme(kind, x.reshape([x.count(None)]) if dim is None else x, dim or 0)[1]


rule("max.dim")(partial(_extreme, "max"))
rule("min.dim")(partial(_extreme, "min"))
rule("argmax")(partial(_place_of, "max"))
rule("argmin")(partial(_place_of, "min"))


@rule("logsumexp")
def log_sum_exp(x: Value, dims: Dims, keepdim: bool = False) -> Value:
    largest = x.reduce("max", dims)
    shift = where(abs(largest) == math.inf, 0, largest)
    return log(exp(x - shift).sum(dims)) + shift


@rule("linalg_vector_norm")
def norm(x: Value, order: float = 2, dims: Dims = None, keepdim: bool = False) -> Value:
    if order == 2:
        return sqrt((x * x).sum(dims))
    if math.isinf(order):
        return abs(x).reduce("max" if order > 0 else "min", dims)
    return (x != 0).sum(dims) if order == 0 else power(power(abs(x), order).sum(dims), 1 / order)


def _scaled_variance(x: Value, dims: Dims, correction: float | None) -> tuple[Value, Value]:
    """Return the variance of x * scale, and a scale at which no square overflows or vanishes.

    Torch has that range by summing in float64.
    """
    size = abs(x).reduce("max", dims)
    scale = where(size > 2.0**40, 2.0**-80, where(size < 2.0**-40, 2.0**80, 1))
    freedom = max(x.count(dims) - (1 if correction is None else correction), 0)
    centred = x * scale - (x * scale).mean(dims)
    return (centred * centred).sum(dims) / freedom, scale


@rule("var.correction")
def variance(
    x: Value, dims: Dims = None, correction: float | None = None, keepdim: bool = False
) -> Value:
    scaled, scale = _scaled_variance(x, dims, correction)
    return scaled / scale / scale


@rule("std.correction")
def deviation(
    x: Value, dims: Dims = None, correction: float | None = None, keepdim: bool = False
) -> Value:
    scaled, scale = _scaled_variance(x, dims, correction)
    return sqrt(scaled) / scale


@rule("var_mean.correction")
def variance_and_mean(
    x: Value, dims: Dims = None, correction: float | None = None, keepdim: bool = False
) -> tuple[Value, Value]:
    return variance(x, dims, correction), x.mean(dims)


@rule("std_mean.correction")
def deviation_and_mean(
    x: Value, dims: Dims = None, correction: float | None = None, keepdim: bool = False
) -> tuple[Value, Value]:
    return deviation(x, dims, correction), x.mean(dims)


@rule("cumsum")
def cumulative_sum(x: Value, dim: int) -> Value:
    return x.running("sum", dim)


@rule("cumprod")
def cumulative_product(x: Value, dim: int) -> Value:
    return x.running("prod", dim)


def _prefixes(x: Value, axis: int, fill: float) -> Value:
    """Return x's prefixes along `axis`, on a new axis: y[i, j] = x[j] if j <= i else `fill`."""
    rows = x.unsqueeze(axis)
    pairs = replaced(rows.shape, axis, x.shape[axis])
    return where(position(pairs, axis + 1) <= position(pairs, axis), rows, fill)


@rule("logcumsumexp")
def cumulative_log_sum_exp(x: Value, dim: int) -> Value:
    return log_sum_exp(_prefixes(x, x.axis(dim), -math.inf), x.axis(dim) + 1)


def _running_extreme(kind: str, x: Value, dim: int) -> tuple[Value, Value]:
    """Return the cumulative max or min, and its indices. The last of equal values wins."""
    axis = x.axis(dim)
    best = _prefixes(x, axis, -math.inf if kind == "max" else math.inf).reduce(kind, axis + 1)
    is_record = (x == best.reshape(x.shape)) | (x != x)
    records = _prefixes(where(is_record, position(x.shape, axis), 0), axis, 0)
    return best, below(records.reduce("max", axis + 1), x.shape[axis])


rule("cummax")(partial(_running_extreme, "max"))
rule("cummin")(partial(_running_extreme, "min"))
