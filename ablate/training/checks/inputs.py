"""Refusing a model that sees the targets of a data set, or does not get one of its inputs."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from ablate.errors import InputError
from ablate.training.doubts import Doubts
from ablate.training.streams import seed_globals
from ablate.training.supervised.batches import Examples, ModelCaller, read_outputs, tensors_of
from ablate.training.supervised.scoring import IGNORED
from ablate.training.supervised.task import Supervised
from ablate.training.trainer import Trainer

# Keys that data sets and tokenizers add for their own ends.
BOOKKEEPING = {
    *("id", "idx", "index", "uid", "guid", "example_id", "image_id", "sample_id", "split"),
    *("__index_level_0__", "special_tokens_mask", "offset_mapping", "overflow_to_sample_mapping"),
}
_LOOKED_AT = 64  # examples
_FEWEST_DIFFERING = 8  # targets that differ from the commonest, before a match is no chance
_ROUNDING = 1e-5


@torch.no_grad()
def check_inputs(trainer: Trainer, task: Supervised, doubts: Doubts) -> set[str]:
    """Check what the model is given. Return the keys of an example that are no input of it."""
    caller, batch = trainer.network.call, Examples.of(trainer.batch(1))
    assert isinstance(caller, ModelCaller)
    try:
        many = task.train_batch(_LOOKED_AT, torch.Generator().manual_seed(0))
    except InputError:  # Examples of several shapes may come one to a batch.
        many = batch
    with _without_zeros(trainer.network):
        unused = _unused(trainer, caller, batch)
        _refuse_unused(unused, many, doubts)
        if isinstance(batch.targets, Tensor) and batch.has_targets:
            _refuse_copied_targets(many, unused, doubts)
            _refuse_seen_targets(trainer, batch, doubts)
            _refuse_unshifted(trainer, task, batch, doubts)
    trainer.network.train()
    # A collate function may have made the inputs of a text that it also hands on.
    others = [] if task.has_collate else caller.left_out(batch)
    return {*unused, *others, *BOOKKEEPING.difference(caller.names)}


@contextmanager
def _without_zeros(network: nn.Module) -> Iterator[None]:
    """Fill the parameters that start at zero with noise, since they hide what passes them."""
    seed_globals("check")
    floats = (each for each in network.parameters() if each.is_floating_point())
    zeros = [each for each in floats if not each.any()]
    for parameter in zeros:
        parameter.normal_(std=0.02)
    try:
        yield
    finally:
        for parameter in zeros:
            parameter.zero_()


def _outputs(trainer: Trainer, batch: Examples, *, is_training: bool = False) -> Any:
    seed_globals("check")
    return trainer.network.train(is_training)(batch.mapped(Tensor.clone))


def _predictions(trainer: Trainer, batch: Examples) -> Any:
    return read_outputs(_outputs(trainer, batch)).predictions


def _differ(first: Tensor, other: Tensor, again: Tensor) -> bool:
    """Return whether `other` is further from `first` than rounding, and a mere repeat, explain."""
    if first.shape != other.shape or first.equal(other):
        return first.shape != other.shape
    first, other, again = (each.float().nan_to_num(0, 0, 0) for each in (first, other, again))
    noise = _ROUNDING * first.abs().median() + 10 * (first - again).abs().max()
    return bool((first - other).abs().max() > noise)


def _unused(trainer: Trainer, caller: ModelCaller, batch: Examples) -> list[str]:
    """Return the keys of the tensors that `forward` does not take, or drops from its `**kwargs`."""
    inputs: Any = batch.inputs

    def matters(key: str, is_training: bool) -> bool:
        rest: Any = {name: value for name, value in inputs.items() if name != key}
        without = batch._replace(inputs=rest)
        try:
            first, other, again = (
                list(tensors_of(read_outputs(_outputs(trainer, each, is_training=is_training))))
                for each in (batch, without, batch)
            )
        except Exception:
            return True
        return len(first) != len(other) or any(map(_differ, first, other, again))

    unnamed = (key for key in caller.unnamed(batch) if _is_telling(key, inputs[key]))
    dropped = [key for key in unnamed if not (matters(key, False) or matters(key, True))]
    return [*(key for key in caller.left_out(batch) if isinstance(inputs[key], Tensor)), *dropped]


def _is_telling(key: str, values: Tensor) -> bool:
    """Return whether an input could tell a model anything, which a mask without padding cannot."""
    return key not in BOOKKEEPING and len(values.to_dense().unique()) > 1


def _refuse_unused(unused: list[str], many: Examples, doubts: Doubts) -> None:
    inputs: Any = many.inputs
    for key in unused:
        if not _is_telling(key, inputs[key]):
            continue
        cause = f"The examples have `{key}`, which never reaches the model."
        if inputs[key].ndim > 1:
            fix = "Give it the name of a parameter of forward, or take it out of the examples."
            doubts.refuse("unused_inputs", cause, fix)
        else:  # One number for each example is mostly a note on it, such as its group.
            doubts.warn(cause)


def _refuse_copied_targets(many: Examples, unused: list[str], doubts: Doubts) -> None:
    """Refuse an input, or a column of a table, that is each example's one target."""
    targets, inputs = many.targets.squeeze(), many.inputs
    if targets.shape != (many.size,):
        return
    if many.size - targets.unique(return_counts=True)[1].max() < _FEWEST_DIFFERING:
        return
    named: dict[Any, Any] = (
        inputs if isinstance(inputs, dict) else dict(enumerate(tensors_of(inputs)))
    )
    for key, tensor in named.items():
        if key in unused or not isinstance(tensor, Tensor) or tensor.shape[:1] != targets.shape:
            continue
        # A task may well ask for one of a sequence's tokens, or for its only input.
        is_table = tensor.ndim == 2 and tensor.is_floating_point() and tensor.shape[1] > 1
        if not tensor.is_sparse and (is_table or (tensor.ndim == 1 and len(named) > 1)):
            same = (tensor.reshape(len(targets), -1) == targets[:, None]).all(0).nonzero()
            if len(same):
                name = f"The input `{key}`" if isinstance(key, str) else f"Input {key + 1}"
                column = f", in its column {int(same[0])}" if is_table else ""
                cause = f"{name} holds a copy of the targets{column}."
                doubts.refuse("seen_targets", cause, "Take it out of the examples.")


def _changed(values: Tensor, where: Tensor) -> Tensor:
    """Return `values`, with each that `where` marks replaced by another that the model can take."""
    known = values[values != IGNORED].unique()
    if len(known) < 2:
        return torch.where(where, (values == 0).to(values.dtype), values)
    places = torch.searchsorted(known.double(), values.double().contiguous())
    return torch.where(where, known[(places + len(known) // 2) % len(known)], values)


def _from(position: int, targets: Tensor) -> Tensor:
    """Return the mask of the targets, other than padding, from a position of a sequence on."""
    where = targets != IGNORED
    where[:, :position] = False
    return where


def _positions(targets: Tensor) -> list[int]:
    """Return the first and the middle position at which a batch of sequences has a target."""
    used = (targets != IGNORED).transpose(0, 1).flatten(1).any(1).nonzero().flatten().tolist()
    return used and [used[0], used[len(used) // 2]]


def _refuse_seen_targets(trainer: Trainer, batch: Examples, doubts: Doubts) -> None:
    """Refuse a model whose prediction of a target depends on that target, or on a later one.

    A decoder may read the targets before it, so no prediction needs an example's last.
    """
    targets, outputs = batch.targets, read_outputs(_outputs(trainer, batch))
    first, again = outputs.predictions, _predictions(trainer, batch)
    if not isinstance(first, Tensor):
        return
    last = torch.zeros(targets.shape, dtype=torch.bool, device=targets.device)
    last.view(len(targets), -1)[:, -1] = True
    # What to change in the targets, and which predictions must stay as they are.
    trials: list[tuple[Tensor, Any]] = [(last, ...)]
    are_sequences = targets.ndim > 1 and first.ndim > 1 and len(first) == len(targets)
    # The first target may be only a prompt, for which nothing is predicted.
    if are_sequences and (late := targets.shape[1] - first.shape[1]) in (0, 1):
        for at in _positions(targets):
            trials.append((_from(at, targets), (slice(None), slice(at + 1 - late))))

    def depends(where: Tensor, part: Any) -> bool:
        try:
            other = _predictions(trainer, batch._replace(targets=_changed(targets, where)))
        except Exception:  # Its loss may take only targets of some form.
            return False
        return other.shape == first.shape and _differ(first[part], other[part], again[part])

    if not any(depends(*trial) for trial in trials):
        return
    cause = "The model's predictions depend on the targets that they are scored against."
    is_loss = outputs.loss is not None and "loss" in trainer.goal.metric
    if is_loss and any(each.shape == first.shape for each in tensors_of(batch.inputs)):
        doubts.warn(cause)  # It may rebuild its input given a class, as a conditional VAE does.
    else:
        fix = "Have forward use them only for its loss, or only while `self.training`"
        doubts.refuse("seen_targets", cause, f"{fix}, and let no decoder look ahead.")


def _refuse_unshifted(trainer: Trainer, task: Supervised, batch: Examples, doubts: Doubts) -> None:
    """Refuse a causal model that is asked at each position for the token that it has just read."""
    targets = batch.targets
    if targets.ndim != 2 or targets.is_floating_point() or not (positions := _positions(targets)):
        return
    alike = (each for each in tensors_of(batch.inputs) if each.shape == targets.shape)
    tokens = next((each for each in alike if ((each == targets) | (targets < 0)).all()), None)
    if tokens is None or not (middle := positions[1]):
        return
    outputs = _outputs(trainer, batch)
    first = read_outputs(outputs).predictions
    if not isinstance(first, Tensor) or first.ndim != 3 or first.shape[:2] != targets.shape:
        return
    counted = torch.where(targets < 0, IGNORED, targets).long()
    unshifted = nn.functional.cross_entropy(first.flatten(0, 1).float(), counted.flatten())
    if not (task.has_known_loss or task.loss(outputs, batch).float().isclose(unshifted)):
        return
    changed = _changed(tokens, _from(middle, targets))
    edited = batch.mapped(lambda each: changed if each is tokens else each)
    other, again = (_predictions(trainer, each)[:, :middle] for each in (edited, batch))
    if not _differ(first[:, :middle], other, again):  # An autoencoder would have read on.
        doubts.refuse(
            "seen_targets",
            "The targets repeat an input, so each position is asked for the token that it reads.",
            "Shift them by one, or set task.loss=model if the model does that itself.",
        )
