"""Rules for activations and normalisations, each beside the rule for its gradient."""

import math
from collections.abc import Sequence

import torch

from ablate.models.compiler.host import BatchSum, summed
from ablate.models.compiler.notices import Declined
from ablate.models.compiler.rules.elementwise import (
    clamp,
    erf,
    exp,
    expm1,
    log,
    log1p,
    polynomial,
    rsqrt,
)
from ablate.models.compiler.values import Operand, Value, rule, where

_GELU_SCALE, _GELU_CUBE = math.sqrt(2 / math.pi), 0.044715


@rule("sigmoid")
def sigmoid(x: Value) -> Value:
    return 1 / (1 + exp(-x))


@rule("sigmoid_backward")
def sigmoid_backward(grad: Value, y: Value) -> Value:
    return grad * (1 - y) * y


@rule("tanh")
def tanh(x: Value) -> Value:
    """Compute tanh, by its series near zero, where the closed form would lose every digit."""
    series = x * polynomial(x * x, [1, -1 / 3, 2 / 15, -17 / 315, 62 / 2835])
    return where(abs(x) < 0.3, series, 1 - 2 / (exp(2 * x) + 1))


@rule("tanh_backward")
def tanh_backward(grad: Value, y: Value) -> Value:
    return grad * (1 - y * y)


@rule("relu")
def relu(x: Value) -> Value:
    return clamp(x, 0)


@rule("threshold")
def threshold(x: Value, limit: float, value: float) -> Value:
    return where(x <= limit, value, x)


@rule("threshold_backward")
def threshold_backward(grad: Value, x: Value, limit: float) -> Value:
    return where(x <= limit, 0, grad)


@rule("leaky_relu", "_prelu_kernel")
def leaky_relu(x: Value, slope: Operand = 0.01) -> Value:
    return where(x > 0, x, x * slope)


@rule("leaky_relu_backward")
def leaky_relu_backward(grad: Value, x: Value, slope: Operand, is_result: bool) -> Value:
    return where(x > 0, grad, grad * slope)


@rule("_prelu_kernel_backward")
def prelu_backward(grad: Value, x: Value, slope: Value) -> tuple[Value, Value]:
    return where(x > 0, grad, grad * slope), where(x > 0, 0, grad * x)


@rule("elu")
def elu(x: Value, alpha: float = 1, scale: float = 1, input_scale: float = 1) -> Value:
    return where(x > 0, x * scale, expm1(x * input_scale) * (alpha * scale))


@rule("celu")
def celu(x: Value, alpha: float = 1) -> Value:
    return elu(x, alpha, 1, 1 / alpha)


@rule("elu_backward")
def elu_backward(
    grad: Value, alpha: float, scale: float, input_scale: float, is_result: bool, x: Value
) -> Value:
    negative = x + alpha * scale if is_result else alpha * scale * exp(x * input_scale)
    return where(x <= 0, grad * input_scale * negative, grad * scale)


@rule("gelu")
def gelu(x: Value, approximate: str = "none") -> Value:
    if approximate == "tanh":
        return 0.5 * x * (1 + tanh(_GELU_SCALE * (x + _GELU_CUBE * x * x * x)))
    return 0.5 * x * (1 + erf(x * math.sqrt(0.5)))


@rule("gelu_backward")
def gelu_backward(grad: Value, x: Value, approximate: str = "none") -> Value:
    if approximate == "tanh":
        t = tanh(_GELU_SCALE * (x + _GELU_CUBE * x * x * x))
        slope = _GELU_SCALE * (1 + 3 * _GELU_CUBE * x * x)
        return grad * (0.5 * (1 + t) + 0.5 * x * (1 - t * t) * slope)
    density = exp(-0.5 * x * x) / math.sqrt(2 * math.pi)
    return grad * (0.5 * (1 + erf(x * math.sqrt(0.5))) + x * density)


@rule("silu")
def silu(x: Value) -> Value:
    return x * sigmoid(x)


@rule("silu_backward")
def silu_backward(grad: Value, x: Value) -> Value:
    return grad * sigmoid(x) * (1 + x * (1 - sigmoid(x)))


@rule("softplus")
def softplus(x: Value, beta: float = 1, limit: float = 20) -> Value:
    return where(x * beta > limit, x, log1p(exp(x * beta)) / beta)


@rule("softplus_backward")
def softplus_backward(grad: Value, x: Value, beta: float, limit: float) -> Value:
    return where(x * beta > limit, grad, grad * sigmoid(x * beta))


@rule("mish")
def mish(x: Value) -> Value:
    return x * tanh(softplus(x))


@rule("mish_backward")
def mish_backward(grad: Value, x: Value) -> Value:
    t = tanh(softplus(x))
    return grad * (t + x * sigmoid(x) * (1 - t * t))


@rule("log_sigmoid_forward")
def log_sigmoid(x: Value) -> tuple[Value, Value]:
    small = exp(-abs(x))
    return clamp(x, None, 0) - log1p(small), small


@rule("log_sigmoid_backward")
def log_sigmoid_backward(grad: Value, x: Value, saved: Value) -> Value:
    small = exp(-abs(x))  # A GPU saves nothing.
    return grad * where(x < 0, 1, small) / (1 + small)


@rule("hardtanh")
def hardtanh(x: Value, low: float = -1, high: float = 1) -> Value:
    return clamp(x, low, high)


@rule("hardtanh_backward")
def hardtanh_backward(grad: Value, x: Value, low: float, high: float) -> Value:
    return where((x <= low) | (x >= high), 0, grad)


@rule("hardsigmoid")
def hardsigmoid(x: Value) -> Value:
    return clamp(x + 3, 0, 6) / 6


@rule("hardsigmoid_backward")
def hardsigmoid_backward(grad: Value, x: Value) -> Value:
    return where((x > -3) & (x < 3), grad / 6, 0)


@rule("hardswish")
def hardswish(x: Value) -> Value:
    return x * hardsigmoid(x)


@rule("hardswish_backward")
def hardswish_backward(grad: Value, x: Value) -> Value:
    corners = torch.tensor([-3.0, 3.0], dtype=torch.float32, device="cpu")
    if torch.ops.aten.hardswish_backward(torch.ones_like(corners), corners).tolist() != [0, 1]:
        raise Declined("uses hardswish, whose slope at 3 this torch leaves open. Upgrade torch")
    return where(x <= -3, 0, where(x < 3, grad * (x / 3 + 0.5), grad))


@rule("hardshrink")
def hardshrink(x: Value, limit: float = 0.5) -> Value:
    return where(abs(x) <= limit, 0, x)


@rule("softshrink")
def softshrink(x: Value, limit: float = 0.5) -> Value:
    return x - clamp(x, -limit, limit)


@rule("hardshrink_backward", "softshrink_backward")
def shrink_backward(grad: Value, x: Value, limit: float) -> Value:
    return where(abs(x) <= limit, 0, grad)


@rule("_softmax")
def softmax(x: Value, dim: int, half_to_float: bool = False) -> Value:
    powers = exp(x - x.reduce("max", dim))
    return powers * (1 / powers.sum(dim))


@rule("_safe_softmax")
def safe_softmax(x: Value, dim: int, dtype: object = None) -> Value:
    return where(x.reduce("max", dim) == -math.inf, 0, softmax(x, dim))


@rule("_softmax_backward_data")
def softmax_backward(grad: Value, y: Value, dim: int, dtype: object) -> Value:
    return y * (grad - (grad * y).sum(dim))


@rule("_log_softmax")
def log_softmax(x: Value, dim: int, half_to_float: bool = False) -> Value:
    shifted = x - x.reduce("max", dim)
    return shifted - log(exp(shifted).sum(dim))


@rule("_log_softmax_backward_data")
def log_softmax_backward(grad: Value, y: Value, dim: int, dtype: object) -> Value:
    return grad - exp(y) * grad.sum(dim)


@rule("native_layer_norm")
def layer_norm(
    x: Value, shape: Sequence[int], weight: Value | None, bias: Value | None, eps: float
) -> tuple[Value, Value, Value]:
    axes = range(x.rank - len(shape), x.rank)
    mean = x.mean(axes)
    variance = ((x - mean) * (x - mean)).mean(axes)
    scale = where(variance == math.inf, math.nan, rsqrt(variance + eps))  # Zeros would hide that.
    y = (x - mean) * scale * (1 if weight is None else weight)
    return y + (0 if bias is None else bias), mean, scale


@rule("native_layer_norm_backward")
def layer_norm_backward(
    grad: Value,
    x: Value,
    shape: Sequence[int],
    mean: Value,
    scale: Value,
    weight: Value | None,
    bias: Value | None,
    wanted: Sequence[bool],
) -> tuple[Value | BatchSum, ...]:
    rows, axes = range(x.rank - len(shape)), range(x.rank - len(shape), x.rank)
    normal, d_normal = (x - mean) * scale, grad * (1 if weight is None else weight)
    d_x = (d_normal - d_normal.mean(axes) - normal * (d_normal * normal).mean(axes)) * scale
    return d_x, summed(grad * normal, rows), summed(grad, rows)
