"""An ordinary training script, which knows nothing of ablate: a small CNN on 8x8 digits."""

import argparse

import torch
from sklearn.datasets import load_digits
from torch import nn

parser = argparse.ArgumentParser()
parser.add_argument("--epochs", type=int, default=6)
parser.add_argument("--lr", type=float, default=1e-3)
parser.add_argument("--seed", type=int, default=0)
parser.add_argument("--norm", action="store_true", help="batch normalisation")
parser.add_argument("--dropout", type=float, default=0.0)
args = parser.parse_args()
torch.manual_seed(args.seed)

digits = load_digits()
images = torch.tensor(digits.images, dtype=torch.float32)[:, None] / 16  # [1797, 1, 8, 8]
labels = torch.tensor(digits.target)
TRAINING = 1200  # examples; the rest validate

model = nn.Sequential(
    nn.Conv2d(1, 16, 3, padding=1),
    nn.BatchNorm2d(16) if args.norm else nn.Identity(),
    nn.ReLU(),
    nn.Flatten(),
    nn.Dropout(args.dropout),
    nn.Linear(16 * 8 * 8, 10),
)
optimizer = torch.optim.Adam(model.parameters(), lr=args.lr)

for epoch in range(1, args.epochs + 1):
    model.train()
    for batch in torch.randperm(TRAINING).split(32):
        loss = nn.functional.cross_entropy(model(images[batch]), labels[batch])
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    model.eval()
    with torch.no_grad():
        is_right = model(images[TRAINING:]).argmax(dim=1) == labels[TRAINING:]
    print(f"epoch {epoch}: loss={loss:.4f} val_accuracy={is_right.float().mean():.4f}")
