"""How the code of Franke, Niehues and Waibel (2018) differs from ours, as a model, a task and an
optimiser. See docs/research/dnc.md."""

from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import one_hot
from torch.optim.optimizer import ParamsT

from ablate import Batch
from ablate.models.dnc import DNC, Fields, State, equations
from ablate.tasks.babi import Babi


class TheirDNC(DNC):
    """The controller sees its last output again after dropout, the first state is above zero, and
    gradients flow from usage into the write weights."""

    first_weights: Tensor  # [1 + read_heads, cells]

    def __init__(
        self, input_size: int, output_size: int, hidden_size: int = 64, **options: Any
    ) -> None:
        super().__init__(input_size + hidden_size, output_size, hidden_size=hidden_size, **options)
        self.input_size = input_size
        weights = torch.rand(1 + self.read_heads, self.cells)
        self.register_buffer("first_weights", weights / weights.sum(-1, keepdim=True))

    def initial_state(self, inputs: Tensor) -> State:
        zero = super().initial_state(inputs)
        return zero._replace(
            memory=zero.memory + 1 / (self.cells * self.word_size),
            write_weights=zero.write_weights + self.first_weights[0],
            read_weights=zero.read_weights + self.first_weights[1:],
        ).with_extra(bypass=torch.zeros_like(zero.hidden))

    def control(self, state: State, x: Tensor) -> State:
        state = super().control(state, torch.cat([x, state.extra["bypass"]], -1))
        bypass = self.bypass_dropout(state.hidden) if self.bypass_dropout else state.hidden
        return state.with_extra(bypass=bypass)

    def allocate(self, state: State, fields: Fields) -> State:
        retention = equations.retention(fields["free_gates"], state.read_weights)
        usage = (state.usage + state.write_weights * (1 - state.usage)) * retention
        allocation = equations.allocation(usage)
        return state._replace(retention=retention, usage=usage, allocation=allocation)

    def emit(self, state: State) -> Tensor:
        logits: Tensor = self.output(torch.cat([state.extra["bypass"], state.reads.flatten(1)], -1))
        return logits


class TheirBabi(Babi):
    def loss(self, outputs: Tensor, batch: Batch) -> Tensor:
        """The mean over answers, with a term for each wrong word too."""
        chances = outputs[batch.mask].softmax(-1)  # [answers, words]
        is_right = one_hot(batch.targets[batch.mask], chances.shape[-1]).bool()
        return -torch.where(is_right, chances, 1 - chances).clamp_min(1e-12).log().sum(-1).mean()


class TheirRMSprop(torch.optim.Optimizer):
    """TensorFlow's, whose mean square starts at one. Each element of a gradient is clipped."""

    def __init__(self, params: ParamsT, lr: float = 1e-4) -> None:
        super().__init__(params, {"lr": lr})

    def step(self, closure: Any = None) -> Any:
        for group in self.param_groups:
            for weight in (each for each in group["params"] if each.grad is not None):
                own, gradient = self.state[weight], weight.grad.clamp(-10, 10)
                if not own:
                    own.update(square=torch.ones_like(weight), move=torch.zeros_like(weight))
                own["square"].lerp_(gradient * gradient, 0.1)
                own["move"].mul_(0.9).add_(group["lr"] * gradient / (own["square"] + 1e-10).sqrt())
                weight.detach().sub_(own["move"])
