"""The data that the docs leave to their reader."""

import torch


def digits(split, augment=False):
    """Return 20 images of noise in ten classes."""
    generator = torch.Generator().manual_seed(len(split))
    images = torch.randn(20, 1, 2, 2, generator=generator)
    return images.flip(-1) if augment else images, torch.arange(20) % 10


def rows(size):
    inputs = torch.linspace(0, size, 2 * size).view(size, 2)
    return [{"x": row, "sum": row.sum(0, keepdim=True)} for row in inputs]
