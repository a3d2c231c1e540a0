"""Train a character-level Transformer. It has no options, and knows nothing of ablate.

The text is the start of Shakespeare's Coriolanus, which is in the public domain, as it stands in
data/tinyshakespeare of github.com/karpathy/char-rnn.
"""

from pathlib import Path

import torch
from model import CONTEXT, Transformer
from torch.nn import functional

STEPS = 150
BATCH = 16
RATE = 3e-3

torch.manual_seed(1337)

text = Path("coriolanus.txt").read_text(encoding="utf-8")
alphabet = {character: code for code, character in enumerate(sorted(set(text)))}
codes = torch.tensor([alphabet[character] for character in text])
training, validation = codes.tensor_split([len(codes) * 9 // 10])
training = training.unfold(0, CONTEXT + 1, 1)  # every window
validation = validation.unfold(0, CONTEXT + 1, CONTEXT)  # each character once
batches = torch.randint(len(training), (STEPS, BATCH))

model = Transformer(len(alphabet))
optimizer = torch.optim.AdamW(model.parameters(), lr=RATE)


def loss_on(windows: torch.Tensor) -> torch.Tensor:
    return functional.cross_entropy(model(windows[:, :-1]).mT, windows[:, 1:])


for step, batch in enumerate(batches, start=1):
    optimizer.zero_grad()
    loss_on(training[batch]).backward()
    optimizer.step()
    if step % (STEPS // 5) == 0:
        with torch.no_grad():
            print(f"step {step}: val_loss={loss_on(validation):.4f}")
