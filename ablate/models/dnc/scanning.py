"""The DNC's own `step` as a cell for `ablate.scan`."""

from typing import Any, Literal

import torch
from torch import Tensor

from ablate.models.compiler.scan import backend_for, outputs_if_compiled, scan
from ablate.models.dnc.controllers import LSTMController
from ablate.models.dnc.state import State


class Step:
    def __init__(self, model: Any) -> None:
        self.model = model
        self.__qualname__ = type(model).__name__  # for messages

    def __call__(self, x: Tensor, state: State) -> tuple[Tensor, State]:
        state, _ = self.model.step(x, self.turned(state))
        return self.model.emit(state), self.turned(state)

    def turned(self, state: State) -> State:
        """`scan` has the batch first, and the LSTM controller has its layers first."""
        if not isinstance(self.model.controller, LSTMController):
            return state
        return state._replace(controller=tuple(each.transpose(0, 1) for each in state.controller))


def run(
    model: Any, inputs: Tensor, state: State, lengths: Tensor | None, backend: str
) -> tuple[Tensor, State]:
    step = Step(model)
    outputs, state = scan(step, inputs, step.turned(state), lengths, backend)
    return outputs, step.turned(state)


def compiled_outputs(
    model: Any, inputs: Tensor, lengths: Tensor | None, backend: str
) -> Tensor | None:
    if backend == "reference" or (backend == "auto" and not inputs.is_cpu):
        return None
    step = Step(model)
    state = step.turned(model.initial_state(inputs))
    outputs: Tensor | None = outputs_if_compiled(step, inputs, state, lengths, backend)
    return outputs


def backend_of(model: Any, backend: str) -> Literal["compiled", "reference"]:
    if backend == "reference":
        return "reference"
    step, inputs = Step(model), next(model.parameters()).new_zeros(2, 1, model.input_size)
    with torch.random.fork_rng([]):  # a subclass may draw its first state
        state = step.turned(model.initial_state(inputs))
    return backend_for(step, inputs, state, backend)
