"""The script and the function that the docs leave to their reader. They only make up a score."""

import argparse
import random
from pathlib import Path


def main(depth):
    return {"accuracy": 1 - 1 / depth}


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--lr", type=float, default=0.01)
    parser.add_argument("--width", type=int, default=64)
    parser.add_argument("--dropout", type=float, default=0.0)
    parser.add_argument("--norm", action="store_true")
    args = parser.parse_args()

    noise = random.Random(str(args)).random() / 1000
    score = 0.5 + args.norm / 5 + args.dropout / 5 - abs(args.lr - 0.01) + noise
    print(f"epoch 1: val_accuracy={score} test_accuracy={score - 0.01}")
    print(f"epoch 1 ended with top1 {100 * score}")
    Path("out/run").mkdir(parents=True)
    Path("out/run/eval.csv").write_text(f"epoch,f1\n1,{score}\n")
