"""One optimisation step: forward, loss, backward, clip, update."""

from collections.abc import Callable, Mapping
from typing import Any

from torch import Tensor, nn
from torch.optim import Optimizer

from ablate.interfaces import Batch
from ablate.training.fused import FusedOptimizer, covers


class Stepper:
    """Trains `network`, which maps a `Batch` to outputs and is already on its device."""

    def __init__(
        self,
        network: nn.Module,
        loss: Callable[[Tensor, Batch], Tensor],
        optimizer: Callable[..., Optimizer],
        options: Mapping[str, Any],
        clip_norm: float | None,
    ) -> None:
        self.network = network
        self.loss = loss
        self.clip_norm = clip_norm
        self._parameters = list(network.parameters())
        self.optimizer: FusedOptimizer | Optimizer
        if covers(optimizer, options, self._parameters):
            self.optimizer = FusedOptimizer(optimizer, _decay_groups(network), options)
        else:
            self.optimizer = optimizer(_decay_groups(network), **options)
        self.learning_rate = self.optimizer.defaults["lr"]

    def step(self, batch: Batch, rate_factor: float = 1.0) -> float:
        """Take one step at `rate_factor` times the learning rate, and return the batch's loss."""
        for parameter in self._parameters:
            parameter.grad = None
        loss = self.loss(self.network(batch), batch)
        loss.backward()
        for group in self.optimizer.param_groups:
            group["lr"] = self.learning_rate * rate_factor
        if isinstance(self.optimizer, FusedOptimizer):
            self.optimizer.clip_and_step(self.clip_norm)
        else:
            if self.clip_norm is not None:
                nn.utils.clip_grad_norm_(self._parameters, self.clip_norm)
            self.optimizer.step()
        return loss.item()

    def state_dict(self) -> dict[str, Any]:
        """The optimiser's state. The network's weights are saved separately."""
        return self.optimizer.state_dict()

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.optimizer.load_state_dict(state)


def _decay_groups(network: nn.Module) -> list[dict[str, Any]]:
    """Weight decay spares biases, other vectors and embeddings."""
    embeddings = {id(m.weight) for m in network.modules() if isinstance(m, nn.Embedding)}
    decayed: list[Tensor] = []
    spared: list[Tensor] = []
    for parameter in network.parameters():
        is_weight = parameter.ndim > 1 and id(parameter) not in embeddings
        (decayed if is_weight else spared).append(parameter)
    return [{"params": decayed}, {"params": spared, "weight_decay": 0.0}]
