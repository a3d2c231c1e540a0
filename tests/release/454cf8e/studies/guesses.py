"""A function that logs a curve: how far a running mean of uniform draws is from a half."""

import random


def estimate(run, mirrored=False):
    total = 0.0
    for step in range(1, 5):
        draw = random.random()
        total += (draw + 1 - 0.9 * draw) / 2 if mirrored else draw
        run.log(step, error=abs(total / step - 0.5))
