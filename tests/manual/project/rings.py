import numpy as np


def draw(rng, count, norm, noise=0.25):
    labels = rng.integers(2, size=count)
    angles = rng.uniform(0, 2 * np.pi, count)
    radii = (1 + labels + noise * rng.normal(size=count)) * (1 if norm else 0.2)
    return np.stack([radii * np.cos(angles), radii * np.sin(angles), np.ones(count)], 1), labels


def accuracy(weights, split, norm, noise=0.25):
    points, labels = draw(np.random.default_rng(1000 + split), 2000, norm, noise)
    return np.mean((np.maximum(points @ weights[0], 0) @ weights[1] > 0) == labels)
