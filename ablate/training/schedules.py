"""Learning-rate schedules. Each returns the factor on the optimiser's rate at a step."""

import math
from typing import Annotated

from pydantic import Field, NonNegativeInt, PositiveInt

Fraction = Annotated[float, Field(ge=0, le=1)]


def constant(step: int, *, warmup: NonNegativeInt) -> float:
    """Return the factor on the learning rate: a linear warm-up, and then 1.

    Args:
        step: The training step, counted from 1.
        warmup: The number of steps over which the factor rises to 1.

    Example:
        >>> from ablate.training.schedules import constant
        >>> [constant(step, warmup=4) for step in (1, 4, 100)]
        [0.25, 1.0, 1.0]
    """
    return min(1.0, step / warmup) if warmup else 1.0


def linear(step: int, *, warmup: NonNegativeInt, horizon: PositiveInt, floor: Fraction) -> float:
    """Return the factor on the learning rate: a linear warm-up, and then a linear decay.

    Args:
        step: The training step, counted from 1.
        warmup: The number of steps over which the factor rises to 1.
        horizon: The step at which it reaches `floor`.
        floor: The factor from `horizon` on.

    Example:
        >>> from ablate.training.schedules import linear
        >>> [linear(step, warmup=0, horizon=100, floor=0.0) for step in (25, 50, 200)]
        [0.75, 0.5, 0.0]
    """
    remaining = 1 - _progress(step, warmup, horizon)
    return constant(step, warmup=warmup) * (floor + (1 - floor) * remaining)


def cosine(step: int, *, warmup: NonNegativeInt, horizon: PositiveInt, floor: Fraction) -> float:
    """Return the factor on the learning rate: a linear warm-up, and then a cosine decay.

    Args:
        step: The training step, counted from 1.
        warmup: The number of steps over which the factor rises to 1.
        horizon: The step at which it reaches `floor`.
        floor: The factor from `horizon` on.

    Example:
        >>> from ablate.training.schedules import cosine
        >>> [round(cosine(step, warmup=0, horizon=100, floor=0.1), 2) for step in (25, 50, 200)]
        [0.87, 0.55, 0.1]
    """
    remaining = (1 + math.cos(math.pi * _progress(step, warmup, horizon))) / 2
    return constant(step, warmup=warmup) * (floor + (1 - floor) * remaining)


def stairs(step: int, *, warmup: NonNegativeInt, every: PositiveInt, factor: Fraction) -> float:
    """Return the factor on the learning rate: a linear warm-up, and a drop at fixed intervals.

    Args:
        step: The training step, counted from 1.
        warmup: The number of steps over which the factor rises from 0.
        every: The number of steps between drops.
        factor: What each drop multiplies the rate by.

    Example:
        >>> from ablate.training.schedules import stairs
        >>> [stairs(step, warmup=0, every=10, factor=0.5) for step in (10, 11, 21)]
        [1.0, 0.5, 0.25]
    """
    return constant(step, warmup=warmup) * factor ** ((step - 1) // every)


def _progress(step: int, warmup: int, horizon: int) -> float:
    """Return how far the decay has gone: 0 at the end of the warm-up, and 1 at the horizon."""
    return min(1.0, max(0, step - warmup) / max(1, horizon - warmup))
