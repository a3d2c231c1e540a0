"""Estimate a step's time from its sizes, to choose how to group samples and whether to compile.

Nothing here is timed when it runs, so the same call always takes the same way, whatever the load.
"""

import math
from collections.abc import Iterable
from typing import NamedTuple

from ablate.models.compiler.emit.groups import Group
from ablate.models.compiler.lower import Graph
from ablate.models.compiler.plan import StepPlan, Tuning
from ablate.models.compiler.recorder import Call, Region
from ablate.models.compiler.statements import COSTS, Kernel
from ablate.models.simd.compiler import LANES

GROUPS = [Group(LANES, True), *(Group(samples, False) for samples in (1, 2, 4, 8))]

_CACHED = 200_000  # floats that a core's own cache holds beside all else
_LEAST_HOISTED = 16_384  # weights
_LEAST_REPEATED = 4_096  # floats, of all the samples in a group
_COSTS = COSTS | {"library": 50 * LANES, "gather": 6 * LANES, "precedes": 6}

# Nanoseconds on one core, fitted to LSTMs, GRUs, NTMs, fast weights and DNCs on a Zen 5. The last
# table of `benchmarks/cells.py` shows how well they choose.
_MULTIPLY_ADD = 0.13  # of one register
_ADDITION = 0.09
_KERNEL = 4.5
_NEAR_WEIGHT, _FAR_WEIGHT = 0.015, 0.03  # to fetch one
_NEAR_SAVED, _FAR_SAVED = 2.0, 3.2  # for each register on the tape
_CALL_OF_TORCH = 3_000.0
_ELEMENT_IN_TORCH = 0.17
_MULTIPLY_ADD_IN_TORCH = 0.017
_COMPARISON_IN_TORCH = 4.0  # in a sort

_PRODUCTS = ("mm", "addmm", "bmm", "baddbmm")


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
        return min(GROUPS, key=lambda group: self.nanoseconds(group, batch))

    def tuning(self, group: Group) -> Tuning:
        least_repeated = _LEAST_REPEATED / group.samples
        if group.is_interleaved:  # Each weight that is fetched already serves a whole register.
            return Tuning(least_repeated=least_repeated)
        return Tuning(LANES, _LEAST_HOISTED if self.weights > _CACHED else math.inf, least_repeated)

    def nanoseconds(self, group: Group, batch: int) -> float:
        """Estimate one step of a batch in machine code."""
        groups = math.ceil(batch / group.samples)
        fetch = _FAR_WEIGHT if self.weights > _CACHED else _NEAR_WEIGHT * (not group.is_interleaved)
        layers = groups * self.products * (group.samples / LANES * _MULTIPLY_ADD + fetch)
        saving = _FAR_SAVED if 4 * self.saved * group.samples > _CACHED else _NEAR_SAVED
        streamed = self.gradients * _MULTIPLY_ADD + self.saved * saving
        calls = self.kernels * _KERNEL
        if group.is_interleaved:
            return layers + groups * (streamed + self.work * _ADDITION + calls)
        return layers + batch * (streamed / LANES + self.instructions * _ADDITION + calls)


def looped(calls: Iterable[Call]) -> float:
    """Estimate the nanoseconds that torch takes for a step's calls, on the batch as traced."""
    return sum(map(_in_torch, calls))


def _in_torch(call: Call) -> float:
    arguments = [each for each in call.arguments[0] if isinstance(each, Region)]
    sizes = [math.prod(each.shape) for each in (*call.results, *arguments) if each]
    time = _CALL_OF_TORCH + sum(sizes) * _ELEMENT_IN_TORCH
    if call.name in _PRODUCTS:
        time += sizes[0] * arguments[-1].shape[-2] * _MULTIPLY_ADD_IN_TORCH
    elif call.name == "sort" and arguments[0].shape:
        time += sizes[0] * math.log2(max(*arguments[0].shape, 1)) * _COMPARISON_IN_TORCH
    return time


def _cost(kernel: Kernel) -> int:
    """Return the additions that one iteration of a kernel is worth."""
    scalars = {each for statement in kernel for each in statement.scalars()}
    return len(kernel) + sum(_COSTS.get(each.op, 1) for each in scalars if each.arguments)


def _instructions(kernel: Kernel) -> int:
    """Return a kernel's cost with lanes along its best loop, or one element after another."""
    first, size = kernel[0], math.prod(kernel[0].domain)
    places = [each.place for each in kernel] + [p for s in kernel for _, p in s.loads() if p]
    is_running = first.kind.startswith("running")
    registers = [
        size // count * -(-count // LANES)
        for loop, count in enumerate(first.domain)
        if all(place.steps[loop] in (0, 1) for place in places)
        if not first.address and not (is_running and loop == first.along)
    ]
    return min(registers, default=2 * size) * _cost(kernel)
