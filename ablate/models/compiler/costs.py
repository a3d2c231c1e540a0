"""Which is faster, the compiled step or the loop. It is estimated and never timed, so that the same
run always takes the same one.

The loop pays for each operation that Python starts. The compiled step pays for idle lanes, and its
products are slower than torch's once the weights outgrow the cache.
"""

import math

from ablate.models.compiler.plan import Plan
from ablate.models.compiler.statements import COSTS, Statement
from ablate.models.simd.compiler import LANES

# Nanoseconds, fitted to GRUs and NTMs of 64 to 1,024 units on a Zen 3. The last table of
# `benchmarks/cells.py` shows how well they choose.
_OPERATION = 10_000.0
_ELEMENT_IN_TORCH = 0.2
_MULTIPLY_ADD_IN_TORCH = 0.047
_WEIGHT_IN_TORCH = 0.47
_INSTRUCTION = 0.68
_WEIGHT_IN_CACHE = 0.5
_WEIGHT_BEYOND_CACHE = 1.0
_CACHED_WEIGHTS = 2_000_000


def is_worth_compiling(plan: Plan, operations: int, batch: int) -> bool:
    statements = [each for own in plan.passes for kernel in own.kernels for each in kernel]
    weights = sum(math.prod(each.domain) for each in statements if _is_linear_layer(each))
    others = sum(_work(each) for each in statements if not _is_linear_layer(each))
    is_cached = weights <= _CACHED_WEIGHTS * len(plan.passes)
    of_weights = weights * (_WEIGHT_IN_CACHE if is_cached else _WEIGHT_BEYOND_CACHE)
    compiled = math.ceil(batch / LANES) * (of_weights + others * _INSTRUCTION)
    looped = operations * _OPERATION + batch * others * _ELEMENT_IN_TORCH
    looped += weights * (_WEIGHT_IN_TORCH + batch * _MULTIPLY_ADD_IN_TORCH)
    return compiled < looped


def _is_linear_layer(statement: Statement) -> bool:
    return statement.kind == "sum" and any(
        buffer.op == "shared" and place is not None and all(place.steps)
        for buffer, place in statement.loads()
    )


def _work(statement: Statement) -> int:
    cost = sum(COSTS.get(each.op, 1) for each in statement.scalars() if each.arguments)
    return math.prod(statement.domain) * (cost + 1)
