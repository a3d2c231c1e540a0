"""Vanishing and exploding gradients: how strongly the last answer depends on earlier inputs."""

from collections.abc import Iterator

import torch
from torch import Tensor
from torch.linalg import vector_norm

from ablate.interfaces import Batch, Measurement, Network, TrainedRun
from ablate.models.tracing import evenly_spaced, without_padding

STAGES = {"before training": False, "after training": True}
EXACT_OUTPUTS = 16  # a wider output is measured along this many random directions


def gradient_by_lag(subject: TrainedRun) -> Iterator[Measurement]:
    """The norm of the last answer's gradient with respect to the input x steps back: the median
    over the middle test batch, with the initial and with the final weights."""
    (batch,) = evenly_spaced(subject.batches(subject.task()), 1)
    for stage, trained in STAGES.items():
        norms = gradient_norms(subject.network(trained=trained), without_padding(batch))
        if norms is not None:
            for lag, norm in enumerate(reversed(norms.quantile(0.5, dim=0).tolist())):
                yield Measurement(stage, norm, lag)


@torch.enable_grad()
def gradient_norms(network: Network, batch: Batch) -> Tensor | None:
    """Return [batch, t + 1]: the Frobenius norm of the Jacobian of the outputs at the last answer
    step t by the encoded input of each step up to t. None if these are not sequences of vectors."""
    with torch.no_grad():
        features, outputs = network.encoder(batch.inputs), network(batch)
    if not (features.is_floating_point() and features.ndim == outputs.ndim == 3):
        return None
    if features.shape[1] != outputs.shape[1]:
        return None
    last = features.shape[1] - 1 if batch.mask is None else int(batch.mask.nonzero()[:, 1].max())

    # One copy of the batch per direction gives the whole Jacobian in one backward pass.
    directions = _directions(outputs.shape[2])
    copies = features.repeat(len(directions), 1, 1).requires_grad_()
    answers = network.model(copies)[:, last].unflatten(0, (len(directions), -1))
    (gradient,) = torch.autograd.grad((answers * directions[:, None]).sum(), copies)
    rows = gradient[:, : last + 1].unflatten(0, (len(directions), -1))
    norms: Tensor = vector_norm(rows.double(), dim=(0, 3))  # float32 squares would underflow
    return norms


def _directions(outputs: int) -> Tensor:
    """[directions, outputs], along which the squared derivatives add up to the squared norm:
    exactly for a narrow output, and on average for a wide one."""
    if outputs <= EXACT_OUTPUTS:
        return torch.eye(outputs)
    signs = torch.randint(2, (EXACT_OUTPUTS, outputs), generator=torch.Generator().manual_seed(0))
    scale: float = EXACT_OUTPUTS**-0.5
    return (2 * signs - 1) * scale
