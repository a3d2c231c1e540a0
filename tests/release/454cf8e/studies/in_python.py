"""A study without a file, whose function is defined in the main script."""

import random
import sys

import ablate

DRAWS = 8


def largest(doubled=False):
    return max(random.random() for _ in range(DRAWS * (1 + doubled)))


if __name__ == "__main__":
    base = {"function": largest, "task": {"metric": "score", "direction": "max"}}
    study = ablate.Study("largest", base=base, switches={"D": {"args.doubled": True}}, seeds=2)
    study.run(*sys.argv[1:])
