"""The DNC's memory, one function per equation. This is the specification of the fused kernel.

Shapes use B for the batch, N for cells, W for the word size and R for heads.
"""

import torch
from torch import Tensor
from torch.linalg import vector_norm
from torch.nn.functional import softplus

EPSILON = 1e-6
INTERFACE_LIMIT = 20.0  # interface values are clamped to plus or minus this before activation


def oneplus(x: Tensor) -> Tensor:
    return 1 + softplus(x)


def lookup(memory: Tensor, keys: Tensor, strengths: Tensor, masks: Tensor) -> Tensor:
    """Weigh the cells by their masked cosine similarity to each key.

    memory [B, N, W], keys [B, R, W], strengths [B, R], masks broadcast to [B, R, N, W]
    -> [B, R, N]
    """
    return (strengths[..., None] * similarity(memory, keys, masks)).softmax(-1)


def lookup_by_usage(
    memory: Tensor, keys: Tensor, strengths: Tensor, masks: Tensor, usage: Tensor
) -> Tensor:
    """Like `lookup`, but weigh each cell by its `usage` [B, N], so that free cells are ignored."""
    usage = usage.clamp(min=0)[:, None]  # rounding can leave a freed cell just below zero
    # Usage scales the score too, or a strong key would outweigh the small usage of a freed cell.
    scores = strengths[..., None] * usage * similarity(memory, keys, masks)
    weights = usage * scores.softmax(-1)
    return weights / (weights.sum(-1, keepdim=True) + EPSILON)


def similarity(memory: Tensor, keys: Tensor, masks: Tensor) -> Tensor:
    """Return the cosine of each masked key with each masked cell. Shapes as in `lookup`."""
    keys = keys[:, :, None] * masks
    words = memory[:, None] * masks
    # Epsilon is added to the product, so a cell that de-allocation has emptied matches nothing.
    norms = vector_norm(keys, dim=-1) * vector_norm(words, dim=-1) + EPSILON
    cosines: Tensor = (keys * words).sum(-1) / norms
    return cosines


def retention(free_gates: Tensor, read_weights: Tensor) -> Tensor:
    """Return the share of each cell that no head frees. [B, R], [B, R, N] -> [B, N]"""
    return (1 - free_gates[..., None] * read_weights).prod(1)


def usage(previous: Tensor, write_weights: Tensor, retention: Tensor) -> Tensor:
    """Return each cell's usage, raised by the last write and lowered by freeing. All are [B, N]."""
    return usage_after_write(previous, write_weights) * retention


def usage_after_write(usage: Tensor, write_weights: Tensor) -> Tensor:
    """Return the usage raised by a write, through which no gradient flows. All are [B, N]."""
    return usage + write_weights.detach() * (1 - usage)


def allocation(usage: Tensor) -> Tensor:
    """Return write weights that favour the least used cells, ties by index. [B, N] -> [B, N]"""
    used, order = (usage * (1 - EPSILON) + EPSILON).sort(dim=-1, stable=True)
    all_earlier_used = torch.cat([torch.ones_like(used[:, :1]), used[:, :-1]], -1).cumprod(-1)
    return torch.zeros_like(usage).scatter(-1, order, (1 - used) * all_earlier_used)


def write_weights(
    allocation: Tensor, content: Tensor, allocation_gate: Tensor, write_gate: Tensor
) -> Tensor:
    """Return where to write: a gated blend of free and matching cells. [B, N], gates [B, 1]"""
    return write_gate * (allocation_gate * allocation + (1 - allocation_gate) * content)


def deallocate(memory: Tensor, retention: Tensor) -> Tensor:
    """Scale each cell by its retention, wiping freed cells. [B, N, W], [B, N] -> [B, N, W]"""
    return memory * retention[..., None]


def write(memory: Tensor, weights: Tensor, erase: Tensor, vector: Tensor) -> Tensor:
    """Return the memory after erasing, then adding. [B, N, W], [B, N], [B, W], [B, W]"""
    weights = weights[..., None]
    return memory * (1 - weights * erase[:, None]) + weights * vector[:, None]


def store_mask(masks: Tensor, weights: Tensor, mask: Tensor) -> Tensor:
    """Blend `mask` [B, W] into the stored `masks` [B, N, W] by the write `weights` [B, N]."""
    return write(masks, weights, torch.ones_like(mask), mask)


def links(previous: Tensor, precedence: Tensor, write_weights: Tensor) -> Tensor:
    """Update the links, whose [i, j] is how far cell i was written just after cell j.

    [B, N, N], [B, N], [B, N] -> [B, N, N]
    """
    written_i, written_j = write_weights[:, :, None], write_weights[:, None]
    updated = (1 - written_i - written_j) * previous + written_i * precedence[:, None]
    diagonal = torch.eye(previous.shape[-1], dtype=torch.bool, device=previous.device)
    return updated.masked_fill(diagonal, 0)


def precedence(previous: Tensor, write_weights: Tensor) -> Tensor:
    """Update the precedence: the degree to which each cell was the last written. All are [B, N]."""
    return (1 - write_weights.sum(-1, keepdim=True)) * previous + write_weights


def follow(links: Tensor, read_weights: Tensor) -> tuple[Tensor, Tensor]:
    """Return weights on the cells written just after, and just before, those last read.

    [B, N, N], [B, R, N] -> [B, R, N] each
    """
    return read_weights @ links.mT, read_weights @ links


def sharpen(weights: Tensor, sharpness: Tensor) -> Tensor:
    """Raise weights to the power `sharpness` and renormalise. [B, R, N], [B, R] -> [B, R, N]"""
    shifted = weights + EPSILON
    powers = (shifted / shifted.amax(-1, keepdim=True)) ** sharpness[..., None]
    return powers / powers.sum(-1, keepdim=True)


def read_weights(modes: Tensor, backward: Tensor, content: Tensor, forward: Tensor) -> Tensor:
    """Return where to read: a blend by `modes` [B, R, 3] of three weightings, each [B, R, N]."""
    return modes[..., 0:1] * backward + modes[..., 1:2] * content + modes[..., 2:3] * forward


def read(memory: Tensor, read_weights: Tensor) -> Tensor:
    """Return each head's weighted sum of the cells. [B, N, W], [B, R, N] -> [B, R, W]"""
    return read_weights @ memory
