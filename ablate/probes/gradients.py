"""Vanishing and exploding gradients: how strongly the last answer depends on earlier inputs."""

from collections.abc import Iterator

import torch
from torch import Tensor
from torch.linalg import vector_norm

from ablate.interfaces import Batch, Measurement, NetworkLike, TrainedRun
from ablate.models.tracing import evenly_spaced, without_padding

STAGES = {"before training": False, "after training": True}
EXACT_OUTPUTS = 16  # a wider output is measured along this many random directions


def gradient_by_lag(subject: TrainedRun) -> Iterator[Measurement]:
    """Measure the last answer's gradient norm with respect to the input at each earlier step.

    It is the median over the middle test batch, with the initial and with the final weights.

    Args:
        subject: the run to measure.

    Example:
        >>> from ablate import RNN, probes
        >>> from ablate.tasks.delayed_cue import DelayedCue
        >>> run = probes.UntrainedRun(RNN, DelayedCue)
        >>> next(probes.gradient_by_lag(run))
        Measurement(name='before training', value=0.84..., x=0)
    """
    (batch,) = evenly_spaced(subject.batches(subject.task()), 1)
    for stage, trained in STAGES.items():
        norms = gradient_norms(subject.network(trained=trained), without_padding(batch))
        if norms is not None:
            for lag, norm in enumerate(reversed(norms.quantile(0.5, dim=0).tolist())):
                yield Measurement(stage, norm, lag)


@torch.enable_grad()
def gradient_norms(network: NetworkLike, batch: Batch) -> Tensor | None:
    """Return [batch, t + 1]: how strongly the last answer, at step t, depends on each input.

    That is the Frobenius norm of the Jacobian by the encoded input. It is None unless inputs and
    outputs are sequences of vectors.
    """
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
    """Return vectors [directions, outputs] whose vector-Jacobian products give a Jacobian's norm.

    They are the identity for few outputs, which is exact, and random signs for many, an estimate.
    """
    if outputs <= EXACT_OUTPUTS:
        return torch.eye(outputs)
    signs = torch.randint(2, (EXACT_OUTPUTS, outputs), generator=torch.Generator().manual_seed(0))
    scale: float = EXACT_OUTPUTS**-0.5
    return (2 * signs - 1) * scale
