"""The cells of `cells.py` in JAX, equation for equation. Weights go by their names in PyTorch."""

import os
from collections.abc import Callable, Mapping
from typing import Any

# XLA reads these once, as it starts.
os.environ.setdefault("JAX_PLATFORMS", "cpu")
os.environ.setdefault("XLA_FLAGS", "--xla_cpu_multi_thread_eigen=false")

import jax
import jax.numpy as jnp
from jax import Array
from jax.nn import sigmoid, softmax, softplus

jax.config.update("jax_cpu_enable_async_dispatch", False)  # no hand-over to another thread

Weights = Mapping[str, Array]
Step = Callable[[Weights, Any, Array], tuple[Any, Array]]  # (weights, state, x) -> (state, y)


def linear(weights: Weights, name: str, x: Array) -> Array:
    return x @ weights[f"{name}.weight"].T + weights[f"{name}.bias"]


def layer_norm(weights: Weights, name: str, x: Array) -> Array:
    centred = x - x.mean(-1, keepdims=True)
    scaled = centred * jax.lax.rsqrt((centred**2).mean(-1, keepdims=True) + 1e-5)
    return scaled * weights[f"{name}.weight"] + weights[f"{name}.bias"]


def lstm(weights: Weights, state: Any, x: Array) -> tuple[Any, Array]:
    hidden, cell = state
    i, f, g, o = jnp.split(linear(weights, "linear", jnp.concatenate([x, hidden], -1)), 4, -1)
    admit = sigmoid(i + weights["peepholes.input"] * cell)
    cell = sigmoid(f + weights["peepholes.forget"] * cell) * cell + admit * jnp.tanh(g)
    hidden = sigmoid(o + weights["peepholes.output"] * cell) * jnp.tanh(cell)
    return (hidden, cell), hidden


def gru(weights: Weights, hidden: Array, x: Array) -> tuple[Array, Array]:
    from_input = layer_norm(weights, "input_norm", linear(weights, "from_input", x))
    from_hidden = layer_norm(weights, "hidden_norm", linear(weights, "from_hidden", hidden))
    x_reset, x_update, x_new = jnp.split(from_input, 3, -1)
    h_reset, h_update, h_new = jnp.split(from_hidden, 3, -1)
    update = sigmoid(x_update + h_update)
    hidden = update * hidden + (1 - update) * jnp.tanh(x_new + sigmoid(x_reset + h_reset) * h_new)
    return hidden, hidden


def head(values: Array, memory: Array, previous: Array) -> Array:
    word = memory.shape[-1]
    cuts = [word, word + 1, word + 2, word + 5]
    key, strength, gate, shifts, sharpness = jnp.split(values, cuts, -1)
    norms = [jnp.maximum(jnp.linalg.norm(x, axis=-1), 1e-8) for x in (memory, key[:, None])]
    similarity = (memory * key[:, None]).sum(-1) / (norms[0] * norms[1])
    blended = previous + sigmoid(gate) * (softmax(softplus(strength) * similarity) - previous)
    rolled = jnp.stack([jnp.roll(blended, by, -1) for by in (-1, 0, 1)], 1)
    shifted = (softmax(shifts)[..., None] * rolled).sum(1)
    powers = (shifted + 1e-6) ** (1 + softplus(sharpness))
    return powers / powers.sum(-1, keepdims=True)


def ntm(weights: Weights, state: Any, x: Array) -> tuple[Any, Array]:
    hidden, cell, memory, write_weights, read_weights, read = state
    sums = jnp.concatenate([x, read], -1) @ weights["controller.weight_ih"].T
    sums += hidden @ weights["controller.weight_hh"].T
    sums += weights["controller.bias_ih"] + weights["controller.bias_hh"]
    i, f, g, o = jnp.split(sums, 4, -1)
    cell = sigmoid(f) * cell + sigmoid(i) * jnp.tanh(g)
    hidden = sigmoid(o) * jnp.tanh(cell)

    write_weights = head(linear(weights, "write_head.linear", hidden), memory, write_weights)
    erase, add = jnp.split(linear(weights, "erase_and_add", hidden)[:, None], 2, -1)
    written = write_weights[..., None]
    memory = memory * (1 - written * sigmoid(erase)) + written * jnp.tanh(add)

    read_weights = head(linear(weights, "read_head.linear", hidden), memory, read_weights)
    read = (read_weights[..., None] * memory).sum(1)
    state = type(state)(hidden, cell, memory, write_weights, read_weights, read)
    return state, jnp.concatenate([hidden, read], -1)


def both_passes(
    step: Step, weights: Any, inputs: Any, state: Any, upstream: Any, unroll: int
) -> Callable[[], tuple[Array, Weights]]:
    """Take torch's tensors. Return a call that gives the outputs, time first, and the gradients.

    Converting the tensors and putting time first happen here, and so are not timed.
    """

    @jax.jit
    def run(weights: Weights, inputs: Array, state: Any, upstream: Array) -> tuple[Array, Weights]:
        def outputs(weights: Weights) -> Array:
            return jax.lax.scan(lambda s, x: step(weights, s, x), state, inputs, unroll=unroll)[1]

        values, pull_back = jax.vjp(outputs, weights)
        return values, pull_back(upstream)[0]

    given = weights, inputs.transpose(0, 1), state, upstream.transpose(0, 1)
    arrays = jax.tree.map(lambda tensor: jnp.array(tensor.detach().numpy()), given)
    return lambda: jax.block_until_ready(run(*arrays))
