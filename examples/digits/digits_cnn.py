"""A small residual CNN, and scikit-learn's 8 x 8 digits. Nothing here imports ablate."""

import torch
from sklearn.datasets import load_digits
from torch import Tensor, nn
from torch.utils.data import Dataset

SPLITS = {"train": slice(0, 600), "validation": slice(600, 900), "test": slice(900, None)}


class Digits(Dataset[tuple[Tensor, int]]):
    def __init__(self, split: str, shift: bool = False) -> None:
        digits = load_digits()
        images = torch.tensor(digits.images[SPLITS[split]] / 16, dtype=torch.float32)
        self.images = nn.functional.pad(images[:, None], (1, 1, 1, 1))  # [examples, 1, 10, 10]
        self.labels = digits.target[SPLITS[split]].tolist()
        self.shift = shift

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, index: int) -> tuple[Tensor, int]:
        top, left = torch.randint(3, (2,)).tolist() if self.shift else (1, 1)
        return self.images[index, :, top : top + 8, left : left + 8], self.labels[index]


class Block(nn.Module):
    def __init__(self, width: int, residual: bool) -> None:
        super().__init__()
        self.conv = nn.Conv2d(width, width, 3, padding=1)
        self.norm = nn.BatchNorm2d(width)
        self.residual = residual

    def forward(self, images: Tensor) -> Tensor:
        change = torch.relu(self.norm(self.conv(images)))
        return images + change if self.residual else change


def cnn(width: int = 16, depth: int = 4, residual: bool = False) -> nn.Module:
    blocks = (Block(width, residual) for _ in range(depth))
    return nn.Sequential(
        nn.Conv2d(1, width, 3, padding=1), *blocks, nn.Flatten(), nn.Linear(64 * width, 10)
    )
