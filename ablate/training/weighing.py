"""Finding out whether a loss is a sum or a mean, and of what, so that its batches add up rightly.

A batch is cut in two. The right rule turns the losses of the parts into that of the whole.
"""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ablate.interfaces import Batch

Count = Callable[[Batch], float]
# The loss of a part of a batch, given that part and a function that cuts any value as it was cut.
PartLoss = Callable[[Batch, Callable[[Any], Any]], float]
_MOST_TRIALS = 4  # batches that are cut, in one evaluation
_ROUNDING, _FITS, _FITS_IF_RANDOM = 1e-5, 1e-3, 0.1
_PADDING = (-100, -1, 0, 1)  # beside the value in which most sequences end


class Rule(NamedTuple):
    """How the losses of several batches make one."""

    weight: Count  # what a batch's loss is the mean of, or the examples that it is the sum of
    is_summed: bool = False

    def total(self, loss: float, count: float) -> float:
        return 0 if not count else loss if self.is_summed else loss * count


class MeanLoss:
    """Accumulates a split's loss, as a mean over its examples or over its tokens.

    `usual` counts a batch unless another rule fits the loss better, and `size` gives its examples.
    """

    def __init__(self, usual: Count, size: Count) -> None:
        self.usual, self._size = Rule(usual), size
        self.cuts_sequences = True  # whether to try a batch's first and last positions too
        self.is_explained = True  # False if no rule fits, as for a contrastive loss
        self._rules: list[Rule] = []  # that still fit, the likeliest first
        self._counts: dict[Rule, list[float]] = {self.usual: []}  # by batch
        self._losses: list[float] = []
        self._trials = 0

    @property
    def is_empty(self) -> bool:
        return not self._losses

    @property
    def rule(self) -> Rule:
        return self._rules[0] if self._rules else self.usual

    def add(self, batch: Batch, loss: float, of_part: PartLoss | None = None) -> None:
        """Add a batch's loss. Without `of_part`, the usual rule is taken to hold."""
        if of_part and self.is_empty:
            self._rules = self._candidates(batch, loss, of_part)
            self._counts |= {rule: [] for rule in self._rules}
        if of_part and len(self._rules) > 1 and self._trials < _MOST_TRIALS:
            with suppress(Exception):  # A loss may work only on a whole batch.
                self._narrow(batch, loss, of_part)
        self._losses.append(loss)
        for rule in {self.usual, *self._rules}:
            self._counts[rule].append(rule.weight(batch))

    def result(self, *, in_first_batches: bool = False) -> float:
        """Return the mean. With `in_first_batches`, batches of one size weigh exactly 1."""
        rule = self.usual if self.is_usual() else self.rule
        counts = self._counts[rule]
        if in_first_batches and not rule.is_summed:
            unit = next(filter(None, counts), 1)
            counts = [count / unit for count in counts]
        total = weight = 0.0
        for loss, count in zip(self._losses, counts, strict=True):
            total, weight = total + rule.total(loss, count), weight + count
        return total / weight if weight else math.nan

    def is_usual(self, batches: Sequence[Batch] | None = None) -> bool:
        """Return whether the usual rule weighs the added batches, or else `batches`, rightly."""
        found, usual = (
            self._counts[rule] if batches is None else list(map(rule.weight, batches))
            for rule in (self.rule, self.usual)
        )
        return not self.rule.is_summed and _are_proportional(found, usual)

    def _candidates(self, batch: Batch, loss: float, of_part: PartLoss) -> list[Rule]:
        """Return the rules to try. Tokens come first if the loss is a mean along a sequence."""
        tokens: list[Rule] = []
        along: list[Rule] = []
        with suppress(Exception):
            tokens += map(Rule, _token_counts(batch))
            length = batch.targets.shape[1] if self.cuts_sequences and batch.targets.ndim > 1 else 0
            for at in {length // 2, length - 1} if length > 1 else ():
                parts = _parts(batch, (len(batch.targets), length), at, of_part)
                along += [rule for rule in tokens if _error(rule, loss, parts) <= _ROUNDING]
        others = [self.usual, *tokens, Rule(self._size), Rule(self._size, is_summed=True)]
        return list(dict.fromkeys([*(rule for rule in tokens if rule in along), *others]))

    def _narrow(self, batch: Batch, loss: float, of_part: PartLoss) -> None:
        """Keep the rules that fit `batch` best, if it can tell them apart."""
        size = int(self._size(batch))
        if size < 2 or not math.isfinite(loss) or not loss:
            return
        at = max(1, size // 3)
        halves = [_cut_batch(batch, (size,), each) for each in (slice(at), slice(at, None))]
        counts = [[rule.weight(half) for half in halves] for rule in self._rules]
        if not self._rules[-1].is_summed and all(_are_proportional(c, counts[0]) for c in counts):
            return
        self._trials += 1
        parts = _parts(batch, (size,), at, of_part)
        errors = {rule: _error(rule, loss, parts, may_be_empty=True) for rule in self._rules}
        most = max(_ROUNDING, 10 * min(errors.values()))
        if min(errors.values()) > _FITS:
            is_random = of_part(batch, lambda whole: whole) != loss
            most = _FITS_IF_RANDOM * is_random
        self._rules = [rule for rule, error in errors.items() if error <= most]
        self.is_explained = bool(self._rules)


def _are_proportional(first: Sequence[float], second: Sequence[float]) -> bool:
    sums = sum(first), sum(second)
    return all(math.isclose(a * sums[1], b * sums[0]) for a, b in zip(first, second, strict=True))


def _error(
    rule: Rule, loss: float, parts: list[tuple[Batch, float]], *, may_be_empty: bool = False
) -> float:
    """Return by what share a rule misses a batch's `loss`, given the losses of its parts."""
    counts = [rule.weight(part) for part, _ in parts]
    if not (any if may_be_empty else all)(counts):
        return math.inf
    total = sum(rule.total(each, count) for (_, each), count in zip(parts, counts, strict=True))
    error = abs(total / (1 if rule.is_summed else sum(counts)) / loss - 1)
    return math.inf if math.isnan(error) else error


def _parts(
    batch: Batch, shape: tuple[int, ...], at: int, of_part: PartLoss
) -> list[tuple[Batch, float]]:
    """Cut a batch in two along the last axis of `shape`, and return each part with its loss."""
    parts = [(_cut_batch(batch, shape, each), each) for each in (slice(at), slice(at, None))]
    return [(part, of_part(part, partial(_cut, shape=shape, kept=kept))) for part, kept in parts]


def _cut_batch(batch: Batch, shape: tuple[int, ...], kept: slice) -> Batch:
    part = type(batch)(*(_cut(field, shape, kept) for field in batch))
    if len(shape) == 1 or batch.lengths is None:
        return part
    return part._replace(
        lengths=(batch.lengths - (kept.start or 0)).clamp(0, part.targets.shape[1])
    )


def _cut(value: Any, shape: tuple[int, ...], kept: slice) -> Any:
    """Slice each tensor in `value` that begins with the axes `shape`, along the last of those."""
    if isinstance(value, Tensor):
        fits = value.shape[: len(shape)] == shape
        return value[(*[slice(None)] * (len(shape) - 1), kept)] if fits else value
    if isinstance(value, Mapping):
        return {key: _cut(item, shape, kept) for key, item in value.items()}
    if type(value) in (tuple, list):
        return type(value)(_cut(item, shape, kept) for item in value)
    return value


def _token_counts(batch: Batch) -> Iterator[Count]:
    """Yield the ways in which a loss might count the tokens of batches like this one."""
    targets = batch.targets
    if not isinstance(targets, Tensor) or not targets.numel():
        return
    if targets.ndim > 1:
        yield lambda each: each.targets.numel()
    if batch.mask is not None:
        yield lambda each: float(each.mask.sum())  # type: ignore[union-attr]
    if batch.lengths is not None:
        yield lambda each: float(each.lengths.sum())  # type: ignore[union-attr]
    inputs: Any = batch.inputs
    for key, mask in inputs.items() if isinstance(inputs, dict) else ():
        if "mask" in key and isinstance(mask, Tensor):
            yield partial(_count_input, key)
    if targets.is_floating_point():
        yield lambda each: float(each.targets.isfinite().sum())
    elif targets.ndim == 1:
        yield from (partial(_count_targets, padding, 0) for padding in _PADDING if padding < 0)
    else:
        ends = int(torch.mode(targets[:, -1].flatten().long().cpu()).values)
        for first in (0, 1):  # A language model's loss leaves out the first.
            yield from (partial(_count_targets, each, first) for each in (*_PADDING, ends))


def _count_input(key: str, batch: Any) -> float:
    return float(batch.inputs[key].sum())


def _count_targets(padding: int, first: int, batch: Batch) -> float:
    targets = batch.targets[:, first:] if first else batch.targets
    return float((targets != padding).sum())
