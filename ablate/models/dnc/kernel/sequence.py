"""The forward and the backward pass over whole sequences: the stages, in order."""

from ablate.models.dnc import equations
from ablate.models.dnc.kernel.controller import (
    activate,
    activate_backward,
    control,
    control_backward,
)
from ablate.models.dnc.kernel.layout import (
    FieldColumns,
    Frame,
    Gradients,
    Matrices,
    Schedule,
    Sizes,
    WeightMaps,
    Weights,
)
from ablate.models.dnc.kernel.links import (
    link,
    link_and_follow,
    link_and_follow_backward,
    sharpen,
    sharpen_backward,
    update_precedence,
    update_precedence_backward,
)
from ablate.models.dnc.kernel.read import look_up, look_up_backward, read, read_backward
from ablate.models.dnc.kernel.write import (
    address,
    address_backward,
    allocate,
    allocate_backward,
    update_usage,
    update_usage_backward,
    write,
    write_backward,
)
from ablate.models.simd.compiler import LANES, ONE, entry_point, jit
from ablate.models.simd.layers import accumulate_gradient, add_product, apply, pack, unpack_gradient
from ablate.models.simd.native import flush_denormals, restore
from ablate.models.simd.records import at
from ablate.models.simd.views import (
    Matrix,
    add,
    clear,
    copy,
    fill,
    load_some,
    register_at,
    row_of,
    store_some,
)

Addresses = tuple[int, ...]  # weight and bias of the controller, the interface and the read-out


@entry_point(equations)
def forward(
    sizes: Sizes,
    columns: FieldColumns,
    schedule: Schedule,
    weights: Weights,
    tape: Frame,
    stores: Matrices,
    inputs: Matrix,
    outputs: Matrix,
) -> None:
    """Run the DNC over a batch, filling the tape and `outputs` [batch * time, real_outputs]."""
    callers_mode = flush_denormals()
    _clear_state(sizes, schedule.batches[0], tape, stores)
    for segment in range(len(schedule.checkpoints) - 1):
        first, stop, height = _bounds(schedule, segment)
        frames = at(tape, schedule.slots[first + 1])
        _gather(frames.inputs, inputs, sizes.real_inputs, schedule, first, stop)
        apply(weights.incoming, frames.gates, frames.inputs, height, sizes.inputs, sizes.gates)

        old, new = (
            at(stores, schedule.checkpoints[segment]),
            at(stores, schedule.checkpoints[segment + 1]),
        )
        for t in range(first, stop):
            batch = schedule.batches[t]
            before, now = at(tape, schedule.slots[t]), at(tape, schedule.slots[t + 1])

            add_product(
                now.gates,
                before.features,
                weights.recurrent.transposed,
                batch,
                sizes.features,
                sizes.gates,
            )
            control(sizes, batch, before, now)
            apply(weights.interface, now.logits, now.features, batch, sizes.hidden, sizes.logits)
            activate(sizes, columns, batch, now)
            update_usage(sizes, batch, before, now)
            allocate(sizes, batch, now)
            look_up(sizes, batch, ONE, old.memory, now.write_lookup)
            address(sizes, batch, now)
            write(sizes, batch, now, old.memory, new.memory)
            look_up(sizes, batch, sizes.heads, new.memory, now.read_lookup)
            link_and_follow(sizes, batch, before, now, old.links, new.links)
            update_precedence(sizes, batch, before, now)
            sharpen(sizes, batch, now.forward)
            sharpen(sizes, batch, now.backward)
            read(sizes, batch, now, new.memory)
            old = new

        apply(
            weights.readout, frames.outputs, frames.features, height, sizes.features, sizes.outputs
        )
        _scatter(outputs, frames.outputs, sizes.real_outputs, schedule, first, stop)
    restore(callers_mode)


@entry_point(equations)
def backward(
    sizes: Sizes,
    columns: FieldColumns,
    schedule: Schedule,
    weights: Weights,
    tape: Frame,
    stores: Matrices,
    d_outputs: Matrix,
    d_inputs: Matrix,
    wants_inputs: bool,
    d_weights: Weights,
    grad: Gradients,
    d_store: Matrices,
    replayed: Matrices,
) -> None:
    """Run the DNC's backward pass over a batch, filling `d_weights`, and `d_inputs` if wanted.

    Time is cut into segments. Each segment's memory and links are recomputed from a checkpoint in
    `stores` into `replayed`. `grad` and `d_store` are scratch space for the steps' gradients.
    """
    callers_mode = flush_denormals()
    samples = schedule.batches[0]
    _clear_state(sizes, samples, grad, d_store)
    fill(grad.previous_features, samples, sizes.features, 0.0)
    fill(grad.logits, samples * schedule.segment, sizes.logits, 0.0)
    for segment in range(len(schedule.checkpoints) - 2, -1, -1):
        first, stop, height = _bounds(schedule, segment)
        frames = at(tape, schedule.slots[first + 1])
        _gather(grad.outputs, d_outputs, sizes.real_outputs, schedule, first, stop)
        fill(grad.features, height, sizes.features, 0.0)
        add_product(
            grad.features,
            grad.outputs,
            weights.readout.weight,
            height,
            sizes.outputs,
            sizes.features,
        )

        checkpoint = at(stores, schedule.checkpoints[segment])
        old = checkpoint
        for t in range(first, stop - 1):
            before, now = at(tape, schedule.slots[t]), at(tape, schedule.slots[t + 1])
            new = at(replayed, (t - first) * samples)
            write(sizes, schedule.batches[t], now, old.memory, new.memory)
            link(sizes, schedule.batches[t], before, now, old.links, new.links)
            old = new

        new = at(stores, schedule.checkpoints[segment + 1])
        for t in range(stop - 1, first - 1, -1):
            batch = schedule.batches[t]
            before, now = at(tape, schedule.slots[t]), at(tape, schedule.slots[t + 1])
            old = at(replayed, (t - first - 1) * samples) if t > first else checkpoint
            d_now = at(grad, schedule.slots[t + 1] - schedule.slots[first + 1])

            add(d_now.features, grad.previous_features, batch, sizes.features)
            read_backward(sizes, batch, now, new.memory, grad, d_now.features, d_store.memory)
            look_up_backward(
                sizes,
                batch,
                sizes.heads,
                new.memory,
                now.read_lookup,
                d_store.memory,
                grad.read_lookup,
            )
            sharpen_backward(sizes, batch, now.backward, grad.backward)
            sharpen_backward(sizes, batch, now.forward, grad.forward)
            update_precedence_backward(sizes, batch, before, now, grad)
            link_and_follow_backward(
                sizes, batch, before, now, old.links, new.links, grad, d_store.links
            )
            write_backward(sizes, batch, now, old.memory, grad, d_store.memory)
            address_backward(sizes, batch, now, grad)
            look_up_backward(
                sizes, batch, ONE, old.memory, now.write_lookup, d_store.memory, grad.write_lookup
            )
            allocate_backward(sizes, batch, now, grad)
            update_usage_backward(sizes, batch, before, now, grad)
            activate_backward(sizes, columns, batch, now, grad, d_now.logits)
            add_product(
                d_now.features,
                d_now.logits,
                weights.interface.weight,
                batch,
                sizes.logits,
                sizes.hidden,
            )
            control_backward(sizes, batch, before, now, grad, d_now.features, d_now.gates)
            fill(grad.previous_features, batch, sizes.features, 0.0)
            add_product(
                grad.previous_features,
                d_now.gates,
                weights.recurrent.weight,
                batch,
                sizes.gates,
                sizes.features,
            )
            copy(d_now.features_seen, before.features, batch, sizes.features)
            new = old

        starts = stop == len(schedule.batches)
        for d_layer, d_out, given, columns_in, columns_out in (
            (d_weights.readout, grad.outputs, frames.features, sizes.features, sizes.outputs),
            (d_weights.interface, grad.logits, frames.features, sizes.hidden, sizes.logits),
            (d_weights.recurrent, grad.gates, grad.features_seen, sizes.features, sizes.gates),
            (d_weights.incoming, grad.gates, frames.inputs, sizes.inputs, sizes.gates),
        ):
            accumulate_gradient(d_layer, d_out, given, height, columns_in, columns_out, starts)
        if wants_inputs:
            fill(grad.inputs, height, sizes.inputs, 0.0)
            add_product(
                grad.inputs, grad.gates, weights.incoming.weight, height, sizes.gates, sizes.inputs
            )
            _scatter(d_inputs, grad.inputs, sizes.real_inputs, schedule, first, stop)
    restore(callers_mode)


@jit
def _bounds(schedule: Schedule, segment: int) -> tuple[int, int, int]:
    """Return time segment `segment`'s start, its stop, and how many (sample, step) pairs it has."""
    first = segment * schedule.segment
    stop = min(first + schedule.segment, len(schedule.batches))
    return (
        first,
        stop,
        schedule.slots[stop] + schedule.batches[stop - 1] - schedule.slots[first + 1],
    )


@jit
def _clear_state(sizes: Sizes, batch: int, frame: Frame, store: Matrices) -> None:
    fill(frame.cell, batch, sizes.hidden, 0.0)
    fill(frame.features, batch, sizes.features, 0.0)
    fill(frame.usage, batch, sizes.cells, 0.0)
    fill(frame.write_weights, batch, sizes.cells, 0.0)
    fill(frame.precedence, batch, sizes.cells, 0.0)
    fill(frame.read_weights, batch * sizes.heads, sizes.cells, 0.0)
    clear(store.memory, batch * sizes.word, sizes.cells)
    clear(store.links, batch * sizes.cells, sizes.cells)


@jit
def _gather(
    slots: Matrix, source: Matrix, width: int, schedule: Schedule, first: int, stop: int
) -> None:
    """Copy time steps `first:stop` of `source` [batch * time, width] into the rows of `slots`.

    Rows go by step, then by sample, omit finished sequences, and are padded to the SIMD width.
    """
    slot = 0
    for t in range(first, stop):
        for b in range(schedule.batches[t]):
            values = row_of(source, schedule.first_rows[b] + t)
            for i in range(0, width, LANES):
                slots[slot, register_at(i)] = load_some(values, i, width - i)
            slot += 1


@jit
def _scatter(
    target: Matrix, slots: Matrix, width: int, schedule: Schedule, first: int, stop: int
) -> None:
    slot = 0
    for t in range(first, stop):
        for b in range(schedule.batches[t]):
            values = row_of(target, schedule.first_rows[b] + t)
            for i in range(0, width, LANES):
                store_some(values, i, width - i, slots[slot, register_at(i)])
            slot += 1


@entry_point(equations)
def pack_weights(weights: Weights, sources: WeightMaps, parameters: Addresses) -> None:
    """Copy the model's parameters, given by address, into the kernel's padded layout `weights`."""
    pack(weights.incoming, sources.incoming, parameters[0:2])
    pack(weights.recurrent, sources.recurrent, parameters[0:2])
    pack(weights.interface, sources.interface, parameters[2:4])
    pack(weights.readout, sources.readout, parameters[4:6])


@entry_point(equations)
def unpack_gradients(
    shares: Weights, count: int, sources: WeightMaps, gradients: Addresses
) -> None:
    unpack_gradient(shares.incoming, count, sources.incoming, gradients[0:2])
    unpack_gradient(shares.recurrent, count, sources.recurrent, gradients[0:2])
    unpack_gradient(shares.interface, count, sources.interface, gradients[2:4])
    unpack_gradient(shares.readout, count, sources.readout, gradients[4:6])
