"""Estimate a step's time from its sizes, to choose how to group samples and whether to compile.

Nothing here is timed when it runs, so the same call always takes the same way, whatever the load.
"""

import math
from typing import NamedTuple

from ablate.models.compiler.emit.groups import Group
from ablate.models.compiler.lower import Graph
from ablate.models.compiler.plan import StepPlan, Tuning
from ablate.models.compiler.statements import COSTS, Kernel
from ablate.models.simd.compiler import LANES

GROUPS = [Group(LANES, True), *(Group(samples, False) for samples in (8, 4, 2, 1))]

_CACHED = 200_000  # floats that a core's own cache holds beside all else
_LEAST_HOISTED = 16_384  # weights
_LEAST_REPEATED = 4_096  # floats, of all the samples that are in the cache together

# Nanoseconds. The last table of `benchmarks/cells.py` shows how well they choose.
_MULTIPLY_ADD = 0.14  # of one register
_INSTRUCTION = 0.12
_KERNEL = 6.0
_NEAR_WEIGHT, _FAR_WEIGHT = 0.02, 0.04
_FAR_REGISTER = 1.5
_OPERATION = 4_000.0
_ELEMENT_IN_TORCH = 0.1
_MULTIPLY_ADD_IN_TORCH = 0.02
_WEIGHT_IN_TORCH = 0.2


class Costs(NamedTuple):
    """What one sample's step consists of, in both passes."""

    weights: int  # of all linear layers, counted once
    products: int  # multiply-adds of those layers
    gradients: int  # multiply-adds for the weights' gradients
    work: int  # of all else, in additions
    instructions: int  # for that work, if the lanes lie along its own loops
    kernels: int
    saved: int  # floats on the tape

    @classmethod
    def of(cls, plan: StepPlan, graph: Graph) -> "Costs":
        kernels = [kernel for own in plan.passes for kernel in own.kernels]
        others = [kernel for kernel in kernels if not any(each.weights for each in kernel)]
        factors = [total.operands for total in graph.totals.values() if total.is_product]
        return cls(
            sum(each.weights for kernel in plan.forward.kernels for each in kernel),
            sum(each.weights for kernel in kernels for each in kernel),
            sum(left.size * right.shape[-1] for left, right in factors),
            sum(_cost(kernel) * math.prod(kernel[0].domain) for kernel in others),
            sum(map(_instructions, others)),
            len(kernels),
            plan.frame,
        )

    def best_group(self, batch: int) -> Group:
        return min(GROUPS, key=lambda group: self.compiled(group, batch))

    def tuning(self, group: Group) -> Tuning:
        if group.is_interleaved:
            return Tuning(least_repeated=_LEAST_REPEATED / LANES)
        least_hoisted = _LEAST_HOISTED if self.weights > _CACHED else math.inf
        return Tuning(LANES, least_hoisted, _LEAST_REPEATED / group.samples)

    def compiled(self, group: Group, batch: int) -> float:
        """Return the nanoseconds of one step of a batch in machine code."""
        groups, registers = math.ceil(batch / group.samples), group.samples / LANES
        fetch = _FAR_WEIGHT if self.weights > _CACHED else _NEAR_WEIGHT
        less, more = sorted((registers * _MULTIPLY_ADD, fetch))
        layers = groups * self.products * (more + 0.3 * less)  # the two overlap, but not fully
        if group.is_interleaved:
            rest = self.gradients * _MULTIPLY_ADD + self.work * _INSTRUCTION
            rest += self.kernels * _KERNEL + self.saved * _FAR_REGISTER
            return layers + groups * rest
        rest = self.gradients / LANES * _MULTIPLY_ADD + self.instructions * _INSTRUCTION
        return layers + batch * (rest + self.kernels * _KERNEL + self.saved / LANES * _FAR_REGISTER)

    def looped(self, operations: int, batch: int) -> float:
        """Return the same for a Python loop of `operations` calls of torch."""
        layers = (self.products + self.gradients) * batch * _MULTIPLY_ADD_IN_TORCH
        layers += (self.products + self.gradients) * _WEIGHT_IN_TORCH
        return operations * _OPERATION + layers + batch * self.work * _ELEMENT_IN_TORCH


def _cost(kernel: Kernel) -> int:
    """Return the additions that one iteration of a kernel is worth."""
    scalars = {each for statement in kernel for each in statement.scalars()}
    return len(kernel) + sum(COSTS.get(each.op, 1) for each in scalars if each.arguments)


def _instructions(kernel: Kernel) -> int:
    first, size = kernel[0], math.prod(kernel[0].domain)
    if first.address or (first.kind.startswith("running") and len(first.domain) == 1):
        return 4 * size * _cost(kernel)  # one element after another
    return min((size // n * -(-n // LANES) for n in first.domain), default=1) * _cost(kernel)
