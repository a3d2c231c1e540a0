"""Making a run's optimiser, and taking one step with it: forward, backward, clip and update."""

import inspect
from collections.abc import Callable, Mapping
from fnmatch import fnmatchcase
from typing import Any, cast

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from ablate.errors import InputError, suggest
from ablate.interfaces import Batch
from ablate.training.devices import Precision, device_of, fork_rng
from ablate.training.fused import FusedOptimizer, Group, takes
from ablate.training.weighing import Rule

_MUON = getattr(torch.optim, "Muon", None)  # from torch 2.9 on


class Stepper:
    """Takes optimisation steps on a `network` that maps a `Batch` to outputs, on its device.

    `rule` says how much a batch counts among those that one step accumulates.
    """

    def __init__(
        self,
        network: nn.Module,
        loss: Callable[[Tensor, Batch], Tensor],
        optimizer: Callable[..., Optimizer],
        options: Mapping[str, Any],
        clip_norm: float | None,
        *,
        decay_everything: bool = False,
        own_settings: Mapping[int, Mapping[str, Any]] = {},
        rule: Rule | None = None,
        precision: Precision | None = None,
    ) -> None:
        self.network = network
        self.loss = loss
        self.clip_norm = clip_norm
        self._parameters = list(network.parameters())
        self.rule = rule or Rule(lambda batch: len(batch.inputs))
        self.precision = precision or Precision()
        self.optimizer = make_optimizer(
            optimizer,
            network,
            options,
            decay_everything=decay_everything,
            own_settings=own_settings,
            may_fuse=self.precision.scaler is None,
        )
        self.needs_closure = _needs_closure(self.optimizer)
        if self.precision.scaler and self.needs_closure:
            raise InputError("float16 cannot serve an optimiser with a closure. Use bfloat16.")

    def step(self, batches: Batch | list[Batch], rate_factor: float = 1.0) -> float:
        """Take one step at `rate_factor` times each group's learning rate. Return the mean loss."""
        batches = batches if isinstance(batches, list) else [batches]
        if rate_factor == 1:
            return self._step(batches)
        rates = self.rates()
        scaled = [None if rate is None else rate * rate_factor for rate in rates]
        self.set_rates(scaled)
        loss = self._step(batches)
        # An optimiser that has changed a rate by itself keeps the change.
        self.set_rates(
            [
                rate if now is given or not rate_factor else now / rate_factor
                for rate, given, now in zip(rates, scaled, self.rates(), strict=True)
            ]
        )
        return loss

    def rates(self) -> list[Any]:
        """Return each group's learning rate, or None where its optimiser chooses its own."""
        return [group.get("lr") for group in self.optimizer.param_groups]

    def set_rates(self, rates: list[Any]) -> None:
        for group, rate in zip(self.optimizer.param_groups, rates, strict=True):
            if rate is not None:
                group["lr"] = rate

    def require_same_parameters(self) -> None:
        """Refuse a network that has gained trainable parameters since the optimiser was made."""
        known = set(map(id, self._parameters))
        for name, parameter in self.network.named_parameters():
            if parameter.requires_grad and id(parameter) not in known:
                raise InputError(
                    f"{name} was made after the model was built, so no optimiser trains it. "
                    "Make it in __init__, or use one of torch's lazy layers."
                )

    def _step(self, batches: list[Batch]) -> float:
        if self.needs_closure:
            return self._step_with_closure(batches)
        loss = self._backward(batches)
        if isinstance(self.optimizer, FusedOptimizer):
            self.optimizer.clip_and_step(self.clip_norm)
        elif (scaler := self.precision.scaler) and self._is_trainable():
            optimizer = cast(Optimizer, self.optimizer)
            scaler.unscale_(optimizer)
            self._clip()
            scaler.step(optimizer)  # unless a gradient has overflowed
            scaler.update()
        else:
            self._clip()
            self.optimizer.step()
        return loss.item()

    def _step_with_closure(self, batches: list[Batch]) -> float:
        losses = []

        def closure() -> Tensor:
            # A line search needs the same dropout.
            with fork_rng(device_of(self.network)):
                losses.append(self._backward(batches))
            self._clip()
            return losses[-1]

        self.optimizer.step(closure)  # type: ignore[union-attr, call-arg, arg-type]
        return losses[0].item()

    def _backward(self, batches: list[Batch]) -> Tensor:
        """Set the gradients to those of the loss over all of `batches`, and return that loss."""
        for parameter in self._parameters:
            parameter.grad = None
        if len(batches) == 1:
            return self._add_gradient(batches[0], 1)
        weights = [1 if self.rule.is_summed else self.rule.weight(batch) for batch in batches]
        total = 1 if self.rule.is_summed else sum(weights)
        if not total:
            return self._add_gradient(batches[0], 1)
        shares = [(b, weight / total) for b, weight in zip(batches, weights, strict=True) if weight]
        return torch.stack([self._add_gradient(*each) for each in shares]).sum()

    def _add_gradient(self, batch: Batch, share: float) -> Tensor:
        with self.precision.casting():
            loss = self.loss(self.network(batch), batch)
        if share != 1:
            loss = loss * share
        # A baseline may have nothing to train. Otherwise a loss without a gradient is a fault.
        if loss.requires_grad or self._is_trainable():
            (self.precision.scaler.scale(loss) if self.precision.scaler else loss).backward()
        return loss.detach()

    def _is_trainable(self) -> bool:
        return any(each.requires_grad for each in self._parameters)

    def _clip(self) -> None:
        if self.clip_norm is None:
            return
        grads = [each.grad for each in self._parameters if each.grad is not None]
        # `clip_grad_norm_` does the same, but not for the sparse gradients of embeddings.
        norm = nn.utils.get_total_norm(g.coalesce().values() if g.is_sparse else g for g in grads)
        nn.utils.clip_grads_with_norm_(self._parameters, self.clip_norm, norm)


def _needs_closure(optimizer: object) -> bool:
    step = getattr(optimizer, "step", None)
    closure = inspect.signature(step).parameters.get("closure") if step else None
    return closure is not None and closure.default is closure.empty


class MuonAndAdamW:
    """One optimiser made of two: Muon for the matrices, and AdamW for the other parameters."""

    def __init__(self, muon: Optimizer, adamw: Optimizer) -> None:
        self._parts = {"muon": muon, "adamw": adamw}

    @property
    def param_groups(self) -> list[dict[str, Any]]:
        return [group for part in self._parts.values() for group in part.param_groups]

    def step(self) -> None:
        for part in self._parts.values():
            part.step()

    def state_dict(self) -> dict[str, Any]:
        return {name: part.state_dict() for name, part in self._parts.items()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for name, part in self._parts.items():
            part.load_state_dict(state[name])


AnyOptimizer = FusedOptimizer | MuonAndAdamW | Optimizer


def make_optimizer(
    make: Callable[..., Optimizer],
    network: nn.Module,
    options: Mapping[str, Any],
    *,
    decay_everything: bool = False,
    own_settings: Mapping[int, Mapping[str, Any]] = {},
    may_fuse: bool = True,
) -> AnyOptimizer:
    """Build the optimiser `make`, or ablate's faster fused version of it, for a network.

    Vectors and embeddings get no weight decay unless `decay_everything`. `own_settings` holds
    options for single parameters, by their `id`.
    """
    parameters = list(network.parameters())
    weights, others = _weights_and_others(network)
    spared = {} if decay_everything else {"weight_decay": 0.0}
    groups: list[dict[str, Any]] = [{"params": weights}, {"params": others, **spared}]
    if own_settings:
        if _is_kind_of(make, torch.optim.LBFGS) or _is_kind_of(make, _MUON):
            raise InputError(f"{make.__name__} cannot take optimizer.groups. Remove them.")
        groups = [part for group in groups for part in _split(group, own_settings)]
    every = [options, *({**options, **own} for own in own_settings.values())]
    is_plain = all(p.is_cpu and p.dtype == torch.float32 and p.is_contiguous() for p in parameters)
    if may_fuse and is_plain and all(takes(make, each) for each in every):
        return FusedOptimizer(make, groups, options)
    if _is_kind_of(make, torch.optim.LBFGS):  # It takes one group, and has no weight decay.
        return make(parameters, **options)
    if _is_kind_of(make, _MUON) and any(each.ndim != 2 for each in weights + others):
        matrices = [each for each in weights if each.ndim == 2]
        muon = make([{"params": matrices}], **options)
        groups[0]["params"] = [each for each in weights if each.ndim != 2]
        shared = {name: muon.defaults[name] for name in ("lr", "weight_decay")}
        return MuonAndAdamW(muon, torch.optim.AdamW(groups, **shared))
    return make(groups, **options)


def _split(group: Group, own_settings: Mapping[int, Mapping[str, Any]]) -> list[Group]:
    parts: dict[str, Group] = {}
    for parameter in group["params"]:
        own = dict(own_settings.get(id(parameter), {}))
        part = parts.setdefault(repr(sorted(own.items())), group | own | {"params": []})
        part["params"].append(parameter)
    return list(parts.values())


def describe(optimizer: AnyOptimizer) -> str:
    """Return the name of the optimiser that takes the steps, for the run's result.json."""
    if isinstance(optimizer, FusedOptimizer):
        return f"{optimizer.name}, in ablate's fused form"
    if isinstance(optimizer, MuonAndAdamW):
        return "Muon for matrices, and AdamW for the rest"
    return type(optimizer).__name__


def _is_kind_of(make: object, kind: type | None) -> bool:
    return kind is not None and isinstance(make, type) and issubclass(make, kind)


def _weights_and_others(network: nn.Module) -> tuple[list[Tensor], list[Tensor]]:
    """Split the parameters into weights, and those that do not decay: vectors and embeddings."""
    embeddings = {id(m.weight) for m in network.modules() if isinstance(m, nn.Embedding)}
    weights: list[Tensor] = []
    others: list[Tensor] = []
    for parameter in network.parameters():
        is_weight = parameter.ndim > 1 and id(parameter) not in embeddings
        (weights if is_weight else others).append(parameter)
    return weights, others


def group_settings(
    model: nn.Module, groups: Mapping[str, Mapping[str, Any]]
) -> dict[int, dict[str, Any]]:
    """Return the options that `optimizer.groups` gives each parameter, by the parameter's `id`.

    Where one pattern lies within another, the narrower wins.
    """
    parameters = dict(model.named_parameters(remove_duplicate=False))
    matched: dict[str, set[int]] = {}
    for pattern in map(str, groups):
        names = [n for n in parameters if fnmatchcase(n, pattern) or fnmatchcase(n, f"{pattern}.*")]
        if not names:
            tops = dict.fromkeys(f"{n.split('.')[0]}.*" if "." in n else n for n in parameters)
            raise InputError(
                f"optimizer.groups: no parameter matches {pattern}. {suggest(pattern, tops)}"
            )
        matched[pattern] = {id(parameters[name]) for name in names}

    given = {str(pattern): options for pattern, options in groups.items()}
    for pattern, options in given.items():  # torch checks only an optimiser's defaults.
        if negative := [k for k, v in options.items() if isinstance(v, int | float) and v < 0]:
            raise InputError(f"optimizer.groups: {pattern} has a negative {negative[0]}.")
    widest_first = sorted(matched, key=lambda pattern: (-len(matched[pattern]), pattern))
    settings: dict[int, dict[str, Any]] = {}
    for place, pattern in enumerate(widest_first):
        for wider in widest_first[:place]:
            disputed = [k for k, v in given[pattern].items() if given[wider].get(k, v) != v]
            overlaps = matched[pattern] & matched[wider] and not matched[pattern] < matched[wider]
            if disputed and overlaps:
                raise InputError(
                    f"optimizer.groups: {wider} and {pattern} give some parameters two values of "
                    f"{disputed[0]}, and neither lies within the other. Narrow one."
                )
        for parameter in matched[pattern]:
            settings.setdefault(parameter, {}).update(given[pattern])
    return settings
