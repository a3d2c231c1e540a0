import argparse

import numpy as np
from rings import accuracy

parser = argparse.ArgumentParser()
parser.add_argument("--checkpoint", required=True)
parser.add_argument("--noise", type=float, default=0.4)
args = parser.parse_args()

model = np.load(args.checkpoint)
score = accuracy([model["first"], model["second"]], 3, model["norm"], args.noise)
print(f"benchmark_accuracy={score:.4f}")
