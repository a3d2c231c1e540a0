"""The script that the guide's examples speak of: a small network that tells two rings apart."""

import argparse
from pathlib import Path

import numpy as np
from rings import accuracy, draw

WIDTH = 4
MOMENTUM = 0.0

parser = argparse.ArgumentParser()
parser.add_argument("--seed", type=int, default=0)
parser.add_argument("--lr", type=float, default=0.1)
parser.add_argument("--epochs", type=int, default=10)
parser.add_argument("--batch", type=int, default=32)
parser.add_argument("--norm", action="store_true")
parser.add_argument("--dropout", type=float, default=0.0)
args = parser.parse_args()

rng = np.random.default_rng(args.seed)
weights = [rng.normal(size=(3, WIDTH)), rng.normal(size=WIDTH) / WIDTH]
speeds = [0, 0]
for epoch in range(1, args.epochs + 1):
    for _ in range(20):
        points, labels = draw(rng, args.batch, args.norm)
        kept = rng.random((args.batch, WIDTH)) >= args.dropout
        hidden = np.maximum(points @ weights[0], 0) * kept
        error = (1 / (1 + np.exp(-hidden @ weights[1])) - labels) / args.batch
        slopes = [points.T @ (np.outer(error, weights[1]) * (hidden > 0)), hidden.T @ error]
        speeds = [MOMENTUM * speed + slope for speed, slope in zip(speeds, slopes, strict=True)]
        weights = [each - args.lr * speed for each, speed in zip(weights, speeds, strict=True)]
    val, test = (accuracy(weights, split, args.norm) for split in (1, 2))
    seen = epoch * 20 * args.batch
    print(f"epoch {epoch}: examples={seen} val_accuracy={val:.4f} test_accuracy={test:.4f}")
Path("out").mkdir(exist_ok=True)
np.savez("out/model.npz", first=weights[0], second=weights[1], norm=args.norm)
