"""Matrix products. `linear`, `matmul` and `einsum` all reach the compiler as these."""

from ablate.models.compiler.declined import mixes_samples
from ablate.models.compiler.rules.table import rule
from ablate.models.compiler.totals import Total, product
from ablate.models.compiler.values import Value


@rule("bmm")
def batched_product(left: Value, right: Value) -> Value | Total:
    """[groups, n, k], [groups, k, m] -> [groups, n, m]"""
    if left.has_batch_in([2]) or right.has_batch_in([1]):
        return product(left.permute([2, 0, 1]), right.permute([1, 0, 2]))
    terms = left.unsqueeze(3) * right.unsqueeze(1)
    return terms.sum(2).reshape([*left.shape[:2], right.shape[2]])


@rule("mm")
def matrix_product(left: Value, right: Value) -> Value | Total:
    return batched_product(left.unsqueeze(0), right.unsqueeze(0))


@rule("mv")
def matrix_times_vector(matrix: Value, vector: Value) -> Value | Total:
    return matrix_product(matrix, vector.unsqueeze(1))


@rule("dot")
def dot(left: Value, right: Value) -> Value | Total:
    return matrix_times_vector(left.unsqueeze(0), right)


@rule("baddbmm")
def add_batched_product(
    bias: Value, left: Value, right: Value, beta: float = 1, alpha: float = 1
) -> Value:
    result = batched_product(left, right)
    if isinstance(result, Total):
        raise mixes_samples()
    return alpha * result + (beta * bias if beta else 0)


@rule("addmm")
def add_product(bias: Value, left: Value, right: Value, beta: float = 1, alpha: float = 1) -> Value:
    return add_batched_product(bias, left.unsqueeze(0), right.unsqueeze(0), beta, alpha)
