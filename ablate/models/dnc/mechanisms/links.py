"""Switch S: do the temporal links stay sharp, and do reads use them?"""

import math
from collections.abc import Iterator

import torch
from torch import Tensor

from ablate.interfaces import Measurement, TrainedRun
from ablate.models.dnc.equations import EPSILON
from ablate.models.tracing import measurements, pooled, traces

MODES = ("backward", "content", "forward")  # in the order of `read_modes`


def link_entropy(subject: TrainedRun, batches: int = 3) -> Iterator[Measurement]:
    """The mean entropy, in bits, of the link distributions that reads see during answers."""
    names = {"forward": "forward_weights", "backward": "backward_weights"}
    if passes := traces(subject, *names.values(), batches=batches):
        yield from measurements(
            {way: entropy_in_bits(pooled(passes, name)).mean() for way, name in names.items()}
        )


def read_modes(subject: TrainedRun, batches: int = 3) -> Iterator[Measurement]:
    """The mean share of each way to address a read during answers."""
    if passes := traces(subject, "read_modes", batches=batches):
        shares = pooled(passes, "read_modes").mean((0, 1))
        yield from measurements(dict(zip(MODES, shares, strict=True)))


def entropy_in_bits(weights: Tensor) -> Tensor:
    """[..., cells] -> [...]. Link weights may sum to less than 1, so they are normalised as switch
    S does it. Weights that point nowhere therefore count as uniform."""
    shifted = weights.double().clamp(min=0) + EPSILON
    nats: Tensor = torch.special.entr(shifted / shifted.sum(-1, keepdim=True)).sum(-1)
    return nats / math.log(2)
