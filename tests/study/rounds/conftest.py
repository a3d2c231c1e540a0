import pytest

from tests.support.bench import Bench

# Its accuracy is what each switch gains, less the distance from the best rate, plus noise.
FUNCTION = """
import math, random

def main(seed, big=False, small=False, idle=False, moves=False, lr=0.01, fail=None):
    with open(OUTSIDE + "/runs", "a") as log:
        print(seed, big, small, idle, moves, lr, file=log)
    if seed == fail and small:
        raise RuntimeError("no luck")
    if lr > 5:
        return {"accuracy": math.nan, "val_accuracy": math.nan}
    noise = random.Random(repr([seed, big, small, idle, moves, lr]))
    mean = 0.7 + 0.2 * big + 0.012 * small - 0.1 * abs(math.log10(lr) + 2 - moves)
    # The test split favours the lowest rate, so a choice by it would show.
    return {
        "accuracy": mean + noise.gauss(0, 0.005) + (lr < 1e-3),
        "val_accuracy": mean + noise.gauss(0, 0.005),
    }
"""
BASE = {"script": None, "function": "train.main", "args": {"seed": "${seed}"}}


class Workshop(Bench):
    def plan(self, *switches, **keys):
        self.script(FUNCTION, header="")
        named = {name: {f"args.{name}": True} for name in switches}
        self.write(BASE, **{"switches": named, "design": "add_one"} | keys)

    def calls(self):
        log = self.outside / "runs"
        return log.read_text().splitlines() if log.exists() else []


@pytest.fixture
def shop(tmp_path):
    with Workshop(tmp_path) as shop:
        yield shop
