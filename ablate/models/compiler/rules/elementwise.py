"""Rules for arithmetic, comparisons and elementary functions."""

import math
import operator
from collections.abc import Sequence
from functools import partial

from ablate.models.compiler.notices import mixes_samples
from ablate.models.compiler.values import (
    RULES,
    Operand,
    Value,
    apply,
    as_value,
    rule,
    where,
    without_minus_zero,
)

for _name in ("neg", "abs", "sqrt", "exp", "log", "floor", "ceil", "trunc", "maximum", "minimum"):
    RULES[_name] = partial(apply, _name)
for _name in ("lt", "le", "gt", "ge", "eq", "ne", "mul"):
    RULES[_name] = getattr(operator, _name)
_TRIGONOMETRY = "sin cos tan asin acos atan atan2 sinh cosh asinh acosh atanh"
for _name in (*_TRIGONOMETRY.split(), "fmod", "erfc", "exp2", "log2", "log10"):
    RULES[_name] = partial(apply, "library", attribute=f"{_name}f")

rule("round.default")(partial(apply, "round"))
rule("where")(where)
rule("logical_and", "bitwise_and")(operator.and_)
rule("logical_or", "bitwise_or")(operator.or_)
rule("logical_not", "bitwise_not")(operator.invert)


def exp(x: Operand) -> Value:
    return apply("exp", x)


def log(x: Operand) -> Value:
    return apply("log", x)


def sqrt(x: Operand) -> Value:
    return apply("sqrt", x)


def polynomial(x: Value, coefficients: Sequence[float]) -> Value:
    """Evaluate a polynomial in x, given its coefficients from the constant term up."""
    total = as_value(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        total = total * x + coefficient
    return total


@rule("clone", "_to_copy")
def same(x: Value) -> Value:
    return x


@rule("copy", "fill")
def copy(target: Value, source: Operand, non_blocking: bool = False) -> Value:
    return as_value(source).expand(target.shape)


@rule("zero")
def zero(x: Value) -> Value:
    return copy(x, 0)


@rule("add")
def add(x: Value, y: Operand, alpha: float = 1) -> Value:
    is_zero = not isinstance(y, Value) and y == 0  # The graph drops `+ 0`, which turns -0 into 0.
    return without_minus_zero(x) if is_zero else x + alpha * y


@rule("sub")
def subtract(x: Value, y: Operand, alpha: float = 1) -> Value:
    return x - alpha * y


@rule("rsub")
def subtract_from(x: Value, y: Operand, alpha: float = 1) -> Value:
    return y - alpha * x


@rule("div")
def divide(x: Value, y: Operand, rounding_mode: str | None = None) -> Value:
    if rounding_mode == "floor":
        return floor_divide(x, y)
    return apply("trunc", x / y) if rounding_mode else x / y


def _truncated_rest(x: Operand, y: Operand) -> tuple[Value, Value]:
    """Return fmod(x, y), and a mask of where floored division differs from truncated division."""
    rest = RULES["fmod"](x, y)
    return rest, (rest != 0) & ((rest < 0) != (as_value(y) < 0))


@rule("remainder")
def remainder(x: Operand, y: Operand) -> Value:
    rest, goes_further = _truncated_rest(x, y)
    return where(goes_further, rest + y, rest)


@rule("floor_divide")
def floor_divide(x: Value, y: Operand) -> Value:
    rest, goes_further = _truncated_rest(x, y)
    return where(as_value(y) == 0, x / y, apply("round", (x - rest) / y) - goes_further)


@rule("reciprocal")
def reciprocal(x: Value) -> Value:
    return 1 / x


@rule("rsqrt")
def rsqrt(x: Value) -> Value:
    return 1 / sqrt(x)


@rule("addcmul")
def add_product(x: Value, a: Value, b: Value, value: float = 1) -> Value:
    return x + value * a * b


@rule("addcdiv")
def add_quotient(x: Value, a: Value, b: Value, value: float = 1) -> Value:
    return x + value * a / b


@rule("lerp")
def lerp(start: Value, end: Value, weight: Operand) -> Value:
    weight, span = as_value(weight), end - start
    return where(abs(weight) < 0.5, start + weight * span, end - span * (1 - weight))


@rule("sign", "sgn")
def sign(x: Value) -> Value:
    return (x > 0) - (x < 0)


@rule("frac")
def fraction(x: Value) -> Value:
    return x - apply("trunc", x)


@rule("logical_xor", "bitwise_xor")
def exclusive_or(x: Value, y: Operand) -> Value:
    return (x != 0) != (as_value(y) != 0)


@rule("isnan")
def is_nan(x: Value) -> Value:
    return x != x


@rule("isinf")
def is_infinite(x: Value) -> Value:
    return abs(x) == math.inf


@rule("isneginf")
def is_minus_infinity(x: Value) -> Value:
    return x == -math.inf


@rule("isposinf")
def is_plus_infinity(x: Value) -> Value:
    return x == math.inf


@rule("nan_to_num")
def nan_to_num(
    x: Value, nan: float | None = None, posinf: float | None = None, neginf: float | None = None
) -> Value:
    largest = (2 - 2**-23) * 2.0**127
    high, low = largest if posinf is None else posinf, -largest if neginf is None else neginf
    return where(x != x, nan or 0, where(x == math.inf, high, where(x == -math.inf, low, x)))


@rule("masked_fill")
def masked_fill(x: Value, mask: Value, value: Operand) -> Value:
    return where(mask, value, x)


@rule("clamp", "clamp_min")
def clamp(x: Value, low: "Operand | None" = None, high: "Operand | None" = None) -> Value:
    x = x if low is None else apply("maximum", x, low)
    return x if high is None else apply("minimum", x, high)


@rule("clamp_max")
def clamp_max(x: Value, high: Operand) -> Value:
    return clamp(x, None, high)


@rule("pow")
def power(base: Operand, exponent: Operand) -> Value:
    """Compute a power, exactly where it is a small whole number, since `floor` may follow."""
    if not isinstance(base, Value):
        return apply("library", base, exponent, attribute="powf")
    if not isinstance(exponent, Value):
        if exponent == 0:
            return copy(base, 1)
        if exponent in (-0.5, -1, -2, -3):
            return 1 / power(base, -exponent)
        if exponent in (1, 2, 3, 4):
            return base if exponent == 1 else base * power(base, exponent - 1)
        if exponent == 0.5:
            return sqrt(base)
    exponent = as_value(exponent)
    size = where(abs(base) == 1, 1, exp(exponent * log(abs(base))))
    is_whole = apply("floor", exponent) == exponent
    is_exact = is_whole & (exponent > 0) & (apply("floor", base) == base)
    size = where(is_exact, apply("round", size), size)
    is_odd = is_whole & (apply("floor", exponent * 0.5) != exponent * 0.5)
    signed = where(is_odd, -size, where(is_whole | (base == -math.inf), size, math.nan))
    return where(exponent == 0, 1, where(base < 0, signed, size))


@rule("pow of whole numbers")
def whole_power(base: Operand, exponent: Operand) -> Value:
    """Compute `base ** exponent` for integers exactly, by repeated squaring."""
    base, exponent = as_value(base), as_value(exponent)
    result, square, rest = as_value(1), base, abs(exponent)
    for _ in range(5):
        half = apply("floor", rest * 0.5)
        result, square, rest = (
            where(rest > 2 * half, result * square, result),
            square * square,
            half,
        )
    result = where(rest > 0, result * square, result)
    return where((exponent < 0) & (abs(base) != 1), 0, result)


@rule("log1p")
def log1p(x: Value) -> Value:
    """Compute log(1 + x), with a factor that undoes the rounding of 1 + x."""
    rounded = 1 + x
    return where((rounded == 1) | (x == math.inf), x, log(rounded) * (x / (rounded - 1)))


@rule("expm1")
def expm1(x: Value) -> Value:
    series = x * polynomial(x, [1 / math.factorial(n) for n in range(1, 8)])
    return where(abs(x) < 0.35, series, exp(x) - 1)


@rule("logaddexp")
def log_add_exp(x: Value, y: Value) -> Value:
    gap = where(x == y, 0, -abs(x - y))  # both may be infinite
    return apply("maximum", x, y) + log1p(exp(gap))


@rule("xlogy")
def x_log_y(x: Operand, y: Operand) -> Value:
    x, y = as_value(x), as_value(y)
    return where((x == 0) & (y == y), 0, x * log(y))


@rule("logit")
def logit(x: Value, margin: float | None = None) -> Value:
    x = x if margin is None else clamp(x, margin, 1 - margin)
    return log(x / (1 - x))


@rule("logit_backward")
def logit_backward(grad: Value, x: Value, margin: float | None = None) -> Value:
    is_outside = (x < (margin or 0)) | (x > 1 - (margin or 0))
    return where(is_outside, math.nan if margin is None else 0, grad / (x * (1 - x)))


@rule("mse_loss")
def squared_error(x: Value, target: Value, reduction: int = 1) -> Value:
    if reduction:
        raise mixes_samples()
    return power(x - target, 2)


@rule("mse_loss_backward")
def squared_error_backward(grad: Value, x: Value, target: Value, reduction: int) -> Value:
    return 2 * (x - target) * grad


@rule("erf")
def erf(x: Value) -> Value:
    """Compute erf: by its Taylor series near zero, else by Abramowitz and Stegun's 7.1.26."""
    terms = [(-1) ** n / math.factorial(n) / (2 * n + 1) * 2 / math.sqrt(math.pi) for n in range(6)]
    t = 1 / (1 + 0.3275911 * abs(x))
    tail = polynomial(t, [0.254829592, -0.284496736, 1.421413741, -1.453152027, 1.061405429])
    far = 1 - t * tail * exp(-x * x)
    return where(abs(x) < 0.5, x * polynomial(x * x, terms), where(x < 0, -far, far))
