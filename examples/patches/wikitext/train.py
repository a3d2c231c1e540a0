"""Train the Transformer of model.py on the text from prepare.py, and log the tokens it has seen."""

import argparse

import numpy as np
import torch
from model import CONTEXT, Transformer
from torch.nn import functional

STEPS = 400
BATCH = 16
RATE = 3e-3
EVALUATE_EVERY = 40
TEST_WINDOWS = 512

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--text", required=True)
parser.add_argument("--seed", type=int, required=True)
options = parser.parse_args()
torch.manual_seed(options.seed)

text = np.load(options.text)
training, test = (
    torch.from_numpy(text[split]).long().unfold(0, CONTEXT + 1, 1) for split in ("training", "test")
)
test = test[:: len(test) // TEST_WINDOWS][:TEST_WINDOWS]  # spread over the whole file
# Drawn before the weights, so that a seed's runs see the same text at every width.
batches = torch.randint(len(training), (STEPS, BATCH))

model = Transformer(int(text["characters"]))
optimizer = torch.optim.AdamW(model.parameters(), lr=RATE)


def loss_on(windows: torch.Tensor) -> torch.Tensor:
    return functional.cross_entropy(model(windows[:, :-1]).flatten(0, 1), windows[:, 1:].flatten())


for step, batch in enumerate(batches, start=1):
    optimizer.zero_grad()
    loss_on(training[batch]).backward()
    optimizer.step()
    if step % EVALUATE_EVERY == 0:
        with torch.no_grad():
            print(f"step {step}: tokens={step * BATCH * CONTEXT} test_loss={loss_on(test):.5f}")
