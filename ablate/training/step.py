"""One optimisation step: forward, loss, backward, clip, update."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any

from torch import Tensor, nn
from torch.optim import Optimizer

from ablate.errors import InputError
from ablate.interfaces import Batch
from ablate.training.devices import device_of, rewinding_generators
from ablate.training.fused import FusedOptimizer
from ablate.training.optimizers import make_optimizer


class Stepper:
    """Trains `network`, which maps a `Batch` to outputs and is already on its device."""

    def __init__(
        self,
        network: nn.Module,
        loss: Callable[[Tensor, Batch], Tensor],
        optimizer: Callable[..., Optimizer],
        options: Mapping[str, Any],
        clip_norm: float | None,
        *,
        decay_everything: bool = False,
    ) -> None:
        self.network = network
        self.loss = loss
        self.clip_norm = clip_norm
        self._parameters = list(network.parameters())
        self.optimizer = make_optimizer(
            optimizer, network, options, decay_everything=decay_everything
        )
        self.needs_closure = _needs_closure(self.optimizer)

    def step(self, batch: Batch, rate_factor: float = 1.0) -> float:
        """Take one step at `rate_factor` times each group's rate, and return the batch's loss."""
        if rate_factor == 1:
            return self._step(batch)
        rates = self.rates()
        scaled = [None if rate is None else rate * rate_factor for rate in rates]
        self.set_rates(scaled)
        loss = self._step(batch)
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
        known = set(map(id, self._parameters))
        for name, parameter in self.network.named_parameters():
            if parameter.requires_grad and id(parameter) not in known:
                raise InputError(
                    f"{name} was made after the model was built, so no optimiser trains it. "
                    "Make it in __init__, or use one of torch's lazy layers."
                )

    def state_dict(self) -> dict[str, Any]:
        """The optimiser's state. The network's weights are saved separately."""
        return self.optimizer.state_dict()

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.optimizer.load_state_dict(state)

    def _step(self, batch: Batch) -> float:
        if self.needs_closure:
            return self._step_with_closure(batch)
        loss = self._backward(batch)
        if isinstance(self.optimizer, FusedOptimizer):
            self.optimizer.clip_and_step(self.clip_norm)
        else:
            self._clip()
            self.optimizer.step()
        return loss.item()

    def _step_with_closure(self, batch: Batch) -> float:
        losses = []

        def closure() -> Tensor:
            # A line search needs the same dropout.
            with rewinding_generators(device_of(self.network)):
                losses.append(self._backward(batch))
            self._clip()
            return losses[-1]

        self.optimizer.step(closure)  # type: ignore[union-attr, call-arg, arg-type]
        return losses[0].item()

    def _backward(self, batch: Batch) -> Tensor:
        for parameter in self._parameters:
            parameter.grad = None
        loss = self.loss(self.network(batch), batch)
        # A baseline may have nothing to train. Otherwise a loss without a gradient is a fault.
        if loss.requires_grad or any(each.requires_grad for each in self._parameters):
            loss.backward()
        return loss.detach()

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
