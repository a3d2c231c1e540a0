"""Fits a noisy line, in plain Python so that every processor gives the same digits."""

import argparse
import json
import random
import signal
import sys
from pathlib import Path

from steps import taking

parser = argparse.ArgumentParser()
parser.add_argument("--seed", type=int)
parser.add_argument("--lr", type=float, default=0.1)
parser.add_argument("--epochs", type=int, default=4)
parser.add_argument("--bias", action="store_true")
parser.add_argument("--resume", action="store_true")
args = parser.parse_args()


def points(seed):
    rng = random.Random(seed)
    return [(x := rng.random(), 2 * x + 0.5 + rng.random() / 4) for _ in range(20)]


def error(seed):
    total = 0.0
    for x, y in points(seed):
        total += abs(slope * x + bias - y)
    return total / 20


saved, signals = Path("state.json"), []
signal.signal(signal.SIGTERM, lambda number, _: signals.append(number))
done, slope, bias = json.loads(saved.read_text()) if args.resume else (0, 0.0, 0.0)
for epoch in range(done + 1, args.epochs + 1):
    taking(epoch)
    for x, y in points(100 * args.seed + epoch):
        miss = slope * x + bias - y
        slope, bias = slope - args.lr * miss * x, bias - args.lr * miss * args.bias
    print(f"epoch {epoch}: val_error={error(-1):.6f} test_error={error(-2):.6f}")
    saved.write_text(json.dumps([epoch, slope, bias]))
    if signals:
        sys.exit(128 + signal.SIGTERM)
