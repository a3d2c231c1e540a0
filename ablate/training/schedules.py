"""Learning-rate schedules: the factor on the optimiser's rate at a step, counted from 1."""

import math
from typing import Annotated

from pydantic import Field, NonNegativeInt, PositiveInt

Fraction = Annotated[float, Field(ge=0, le=1)]


def constant(step: int, *, warmup: NonNegativeInt) -> float:
    return min(1.0, step / warmup) if warmup else 1.0


def linear(step: int, *, warmup: NonNegativeInt, horizon: PositiveInt, floor: Fraction) -> float:
    remaining = 1 - _progress(step, warmup, horizon)
    return constant(step, warmup=warmup) * (floor + (1 - floor) * remaining)


def cosine(step: int, *, warmup: NonNegativeInt, horizon: PositiveInt, floor: Fraction) -> float:
    remaining = (1 + math.cos(math.pi * _progress(step, warmup, horizon))) / 2
    return constant(step, warmup=warmup) * (floor + (1 - floor) * remaining)


def stairs(step: int, *, warmup: NonNegativeInt, every: PositiveInt, factor: Fraction) -> float:
    return constant(step, warmup=warmup) * factor ** ((step - 1) // every)


def _progress(step: int, warmup: int, horizon: int) -> float:
    """From 0 at the end of the warm-up to 1 at the horizon."""
    return min(1.0, max(0, step - warmup) / max(1, horizon - warmup))
