"""Choosing a DNC's backend: the fused CPU kernel if it supports the model, else `ablate.scan`."""

import ast
import inspect
from collections.abc import Collection, Iterator
from functools import partial
from typing import Any, Literal, TypeGuard

import torch
from torch import Tensor, nn

from ablate.errors import InputError, suggest
from ablate.models.compiler.scan import backend_for, outputs_if_compiled, scan
from ablate.models.dnc import equations
from ablate.models.dnc.controllers import LSTMController
from ablate.models.dnc.kernel import coverage
from ablate.models.dnc.state import State

_BACKENDS = ("auto", "fused", "compiled", "reference")

# Taken on import, so that a function which is patched later is noticed.
_EQUATIONS = {name: value for name, value in vars(equations).items() if not name.startswith("_")}


class Coverage:
    """Checks whether a model uses only features that the fused kernel implements.

    `names` lists the methods and attributes of the reference class `plain` that the kernel
    implements. A model must not override those methods, and any other attribute that they read,
    such as a newly added option, must be False or None.
    """

    def __init__(self, plain: type[nn.Module], names: Collection[str]) -> None:
        self._methods = {name: vars(plain)[name] for name in names if name in vars(plain)}
        module = ast.parse(inspect.getsource(inspect.getmodule(plain) or plain))
        (source,) = (n for n in module.body if getattr(n, "name", "") == plain.__name__)
        methods = [n for n in ast.iter_child_nodes(source) if getattr(n, "name", "") in names]
        self._unknown = sorted({name for method in methods for name in _unknown(method, names)})
        options = inspect.signature(plain).parameters
        # The kernel matches the default, so it cannot turn off what is on by default.
        self._on_by_default = {name for name in options if not _is_off(options[name].default)}

    def obstacle(self, module: nn.Module) -> str | None:
        """Return the name of the first thing in `module` that the kernel would ignore, or None."""
        kind, own = type(module), vars(module)
        for name, method in self._methods.items():
            if name in own or getattr(kind, name) is not method:
                return f"{kind.__name__}'s own {name}()"
        for name in self._unknown:
            if name in self._on_by_default or not _is_off(getattr(module, name, None)):
                return f"{kind.__name__}'s {name}"
        return None


def _is_off(value: object) -> bool:
    return value is False or value is None


def _unknown(node: ast.AST, known: Collection[str]) -> Iterator[str]:
    """Yield the `self.<name>` attributes in a model method's AST that the fused kernel lacks.

    `known` are those it implements. The body of `if self.<unknown>:` is skipped, since the kernel
    runs only when that option is off.
    """
    children = list(ast.iter_child_nodes(node))
    if _is_unknown(node, known):
        yield node.attr
    elif isinstance(node, ast.If) and _is_unknown(node.test, known):
        children = [node.test, *node.orelse]
    elif isinstance(node, ast.IfExp) and _is_unknown(node.test, known):
        children = [node.test, node.orelse]
    for child in children:
        yield from _unknown(child, known)


def _is_unknown(node: ast.AST, known: Collection[str]) -> TypeGuard[ast.Attribute]:
    if not isinstance(node, ast.Attribute) or node.attr in known:
        return False
    return isinstance(node.value, ast.Name) and node.value.id == "self"


_PARTS = {kind: Coverage(kind, names) for kind, names in coverage.PARTS.items()}


def checked(backend: str) -> str:
    if backend not in _BACKENDS:
        raise InputError(f"There is no backend {backend!r}. {suggest(backend, _BACKENDS)}")
    return backend


def runs_fused(model: nn.Module, implemented: Coverage, backend: str) -> bool:
    """Whether to run `model` on the fused kernel. Raise if `backend` demands it but it cannot."""
    if backend in ("compiled", "reference"):
        return False
    obstacle = implemented.obstacle(model) or _other_module(model) or _other_equation(model)
    if obstacle is None:
        return True
    if backend == "fused":
        raise InputError(f"The fused kernel does not cover {obstacle}. Use backend=auto.")
    return False


def _other_module(model: nn.Module) -> str | None:
    modules = dict(model.named_modules())
    if "controller.layers.1" in modules or type(modules.get("controller")) is not LSTMController:
        return "a controller other than a single LSTM layer"
    for name, expected in coverage.MODULES.items():
        module = modules.get(name)
        if module is None or type(module) is not expected or _is_hooked(module):
            return f"a replaced or hooked {name} module"
        if expected in _PARTS and (obstacle := _PARTS[expected].obstacle(module)):
            return obstacle
        for parameter in module._parameters.values():
            if parameter is None:
                return f"{name} without a bias"
            if not parameter.is_cpu or parameter.dtype != torch.float32:
                return f"{parameter.dtype} on {parameter.device.type}"
    return None


def _other_equation(model: Any) -> str | None:
    now = vars(equations)
    for name, original in _EQUATIONS.items():
        if now[name] is not original:
            return f"a replaced equations.{name}"
    known = coverage.activations(model.mask_floor)
    for name, field in model.interface.fields.items():
        if name not in known or not _is_same(field.activation, known[name]):
            return f"a new or changed interface field, {name}"
    return None


def _is_same(first: object, second: object) -> bool:
    if isinstance(first, partial) and isinstance(second, partial):
        return all(getattr(first, at) == getattr(second, at) for at in ("func", "args", "keywords"))
    return first is second


def _is_hooked(module: nn.Module) -> bool:
    forward_hooks = module._forward_hooks or module._forward_pre_hooks
    backward_hooks = module._backward_hooks or module._backward_pre_hooks
    return bool(forward_hooks or backward_hooks) or "forward" in vars(module)


class _StepCell:
    """A DNC's own `step`, as a cell for `scan`."""

    def __init__(self, model: Any) -> None:
        self.model = model
        self.__qualname__ = type(model).__name__  # for messages

    def __call__(self, x: Tensor, state: State) -> tuple[Tensor, State]:
        state, _ = self.model.step(x, self.swap_axes(state))
        return self.model.emit(state), self.swap_axes(state)

    def swap_axes(self, state: State) -> State:
        """Swap the LSTM state's first two axes: `scan` has the batch first, the LSTM its layers."""
        if not isinstance(self.model.controller, LSTMController):
            return state
        return state._replace(controller=tuple(each.transpose(0, 1) for each in state.controller))


def run_with_state(
    model: Any, inputs: Tensor, state: State, lengths: Tensor | None, backend: str
) -> tuple[Tensor, State]:
    step = _StepCell(model)
    outputs, state = scan(step, inputs, step.swap_axes(state), lengths, backend)
    return outputs, step.swap_axes(state)


def compiled_outputs(
    model: Any, inputs: Tensor, lengths: Tensor | None, backend: str
) -> Tensor | None:
    if backend == "reference":
        return None
    step = _StepCell(model)
    state = step.swap_axes(model.initial_state(inputs))
    outputs: Tensor | None = outputs_if_compiled(step, inputs, state, lengths, backend)
    return outputs


def scan_backend(model: Any, backend: str) -> Literal["compiled", "reference"]:
    if backend == "reference":
        return "reference"
    step, inputs = _StepCell(model), next(model.parameters()).new_zeros(2, 1, model.input_size)
    with torch.random.fork_rng([]):  # a subclass may draw its first state
        state = step.swap_axes(model.initial_state(inputs))
    return backend_for(step, inputs, state, backend)
