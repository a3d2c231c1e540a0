"""The DNC as an `nn.Module`: its options, and one step as a sequence of overridable stages."""

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, Literal

import torch
from torch import Tensor, nn

from ablate.errors import InputError, suggest
from ablate.models.building import (
    Streams,
    check_inputs,
    check_memory,
    check_sizes,
    check_weights,
    linear,
    zero_padding,
)
from ablate.models.compiler.loop import checked_lengths
from ablate.models.dnc import backends, equations
from ablate.models.dnc.controllers import FeedForwardController, LSTMController
from ablate.models.dnc.interface import Field, Fields, Interface, dnc_fields
from ablate.models.dnc.kernel import coverage
from ablate.models.dnc.state import State
from ablate.models.tracing import Traced

if TYPE_CHECKING:
    from ablate.panels import Section

_CONTROLLERS: dict[str, type[LSTMController | FeedForwardController]] = {
    "lstm": LSTMController,
    "feedforward": FeedForwardController,
}


class DNC(nn.Module):
    """A differentiable neural computer with the three switches of Csordás and Schmidhuber (2019).

    Args:
        input_size: features of each step's input.
        output_size: logits of each step's output.
        hidden_size: units in each layer of the controller.
        cells: rows of the memory. No weight depends on it.
        word_size: numbers in each cell.
        read_heads: heads that read the memory at each step. There is always one write head.
        controller: "lstm", or "feedforward" for ReLU layers with no state.
        layers: layers of the controller.
        masking: switch M, a learned mask on both sides of every content lookup.
        sharpness: switch S, a learned exponent on the link distributions.
        deallocation: switch D, freed cells lose their content.
        mask_floor: the smallest value of a mask under M.
        interface_norm: switch N, layer norm over the whole interface vector.
        controller_norm: switch L, layer norm in each layer of the controller.
        content_only: switch O, no links, so that reads go by content alone.
        bypass_dropout: switch B, the share of the controller's direct path to the output to drop.
        stored_masks: switch C, each cell keeps a mask from its writer, which weights its lookups.
        usage_lookup: switch U, lookups count a cell only as far as it is in use.
        plain_xavier: switch X, whole Xavier matrices and no forget bias, as the initial weights.
        backend: what runs it: "auto", "fused", "compiled" or "reference". See `use_backend`.

    Example:
        >>> import torch, ablate
        >>> model = ablate.DNC(3, 2, masking=True, backend="reference")
        >>> model(torch.zeros(4, 10, 3)).shape
        torch.Size([4, 10, 2])
    """

    def __init__(
        self,
        input_size: int,
        output_size: int,
        *,
        hidden_size: int = 32,
        cells: int = 16,
        word_size: int = 16,
        read_heads: int = 1,
        controller: Literal["lstm", "feedforward"] = "lstm",
        layers: int = 1,
        masking: bool = False,
        sharpness: bool = False,
        deallocation: bool = False,
        mask_floor: float = 0.0,
        interface_norm: bool = False,
        controller_norm: bool = False,
        content_only: bool = False,
        bypass_dropout: float | None = None,
        stored_masks: bool = False,
        usage_lookup: bool = False,
        plain_xavier: bool = False,
        backend: Literal["auto", "fused", "compiled", "reference"] = "auto",
    ) -> None:
        super().__init__()
        sizes = {"input_size": input_size, "output_size": output_size, "hidden_size": hidden_size}
        sizes |= {"word_size": word_size, "read_heads": read_heads, "layers": layers}
        check_sizes(cells=cells, **sizes)
        if controller not in _CONTROLLERS:
            raise InputError(f"No controller {controller!r}. {suggest(controller, _CONTROLLERS)}")
        for name, share in {"mask_floor": mask_floor, "bypass_dropout": bypass_dropout}.items():
            if share is not None and not 0 <= share < 1:
                raise InputError(f"{name} must be at least 0 and below 1, not {share}.")
        if content_only and sharpness:
            raise InputError("sharpness acts on links, and content_only has none. Turn one off.")
        self.input_size, self.output_size, self.hidden_size = input_size, output_size, hidden_size
        self.cells, self.word_size, self.read_heads = cells, word_size, read_heads
        self.masking, self.sharpness, self.deallocation = masking, sharpness, deallocation
        self.mask_floor = mask_floor
        self.content_only = content_only
        self.stored_masks, self.usage_lookup = stored_masks, usage_lookup

        read_size = read_heads * word_size
        kind = _CONTROLLERS[controller]
        weights, width = kind.measure(input_size + read_size, hidden_size, layers)
        plain_width = sum(field.size for field in dnc_fields(word_size, read_heads).values())
        check_weights(weights + width * plain_width + output_size * (width + read_size), **sizes)

        streams = Streams()
        self.controller = kind(
            input_size + read_size, hidden_size, layers, streams, controller_norm
        )
        fields = self.interface_fields()
        self.interface = Interface(fields, width, plain_width, streams, interface_norm)
        from_hidden = streams.xavier("output.hidden", output_size, width)
        from_reads = streams.xavier("output.reads", output_size, read_size)
        self.output = linear(torch.cat([from_hidden, from_reads], 1))
        if plain_xavier:
            streams.redraw("controller", self.controller)
            streams.redraw("output", self.output)
        self.bypass_dropout = nn.Dropout(bypass_dropout) if bypass_dropout else None

        self._compiled_step: Callable[[DNC, Tensor, State], tuple[State, Fields]] | None = None
        self._backend = backends.checked(backend)
        if backend == "fused":
            self.use_backend(backend)

    @classmethod
    def preload(cls, backend: str) -> None:
        """Load the kernel now, so that processes forked from this one need not.

        It draws no random numbers and starts no threads of its own. Numba imports SciPy, whose
        BLAS has a pool that it stops at a fork. For "reference" this does nothing.
        """
        if backends.checked(backend) != "reference":
            from ablate.models.dnc.kernel.autograd import preload

            preload()

    def use_backend(self, requested: str) -> Literal["fused", "compiled", "reference"]:
        """Choose the implementation, and return the one that will run on the current device.

        "fused" is the hand-written CPU kernel, and "compiled" is `step` through `ablate.scan`.
        Each is an error for a model that it does not cover. "reference" is the plain PyTorch
        below. "auto" is the first of the three that applies.
        """
        requested = backends.checked(requested)
        fused = backends.runs_fused(self, _IMPLEMENTED, requested)
        chosen = "fused" if fused else backends.scan_backend(self, self._for_scan(requested))
        self._backend = requested
        return chosen

    def compile(self, *args: Any, **kwargs: Any) -> None:
        """Apply `torch.compile` to one step; the whole loop would be compiled once per length."""
        self._compiled_step = torch.compile(type(self).step, *args, **kwargs)

    def forward(self, inputs: Tensor, lengths: Tensor | None = None) -> Tensor:
        """Map inputs [batch, time, input_size] to logits [batch, time, output_size].

        `lengths` [batch] counts the steps before each sequence's padding, where outputs are zero.
        """
        self._check(inputs, lengths)
        if backends.runs_fused(self, _IMPLEMENTED, self._backend):
            from ablate.models.dnc.kernel.autograd import run  # imports Numba, which takes a while

            return run(coverage.Architecture.of(self), coverage.parameters(self), inputs, lengths)
        outputs = backends.compiled_outputs(self, inputs, lengths, self._for_scan(self._backend))
        if outputs is None:
            self._check_room(inputs)
            outputs = self._run_reference(inputs, lengths)
        return outputs

    def run(
        self, inputs: Tensor, lengths: Tensor | None = None, state: State | None = None
    ) -> tuple[Tensor, State]:
        """Like `forward`, but start from `state`, and also return the state after each sequence.

        Pass that to the next call to carry the memory on. `state.detach()` cuts the gradient.
        """
        self._check(inputs, lengths)
        state = self.initial_state(inputs) if state is None else state
        if len(state.memory) != len(inputs):
            raise InputError(
                f"The state is of {len(state.memory)} sequences, and the inputs have "
                f"{len(inputs)}. Pass state=None to start afresh."
            )
        backend = "auto" if self._backend == "fused" else self._backend  # the kernel keeps no state
        return backends.run_with_state(self, inputs, state, lengths, backend)

    def trace(self, inputs: Tensor) -> tuple[Tensor, dict[str, Tensor]]:
        """Run the plain PyTorch model, and return its outputs and its internal values by name.

        The values are the controller's interface fields and parts of `State`, as [batch, time,
        ...].
        """
        self._check(inputs, None)
        self._check_room(inputs)
        outputs, steps = [], []
        for state, fields in self._unroll(inputs):
            outputs.append(self.emit(state))
            steps.append({**fields, **state.traced()})
        trace = {name: torch.stack([step[name] for step in steps], 1) for name in steps[0]}
        return torch.stack(outputs, 1), trace

    def page_sections(self, traced: Traced) -> Iterator["Section"]:
        """Draw the memory's sections of the inspection page, from the trace of one example."""
        from ablate.models.dnc.mechanisms.page import sections  # imports matplotlib

        return sections(traced)

    def interface_fields(self) -> dict[str, Field]:
        """Return the fields that the controller emits, by name. The constructor calls it once."""
        fields = dnc_fields(
            self.word_size, self.read_heads, self.masking, self.sharpness, self.mask_floor
        )
        if self.content_only:
            del fields["read_modes"]
        if self.stored_masks:
            fields["stored_mask"] = Field((self.word_size,), torch.sigmoid)
        return fields

    def initial_state(self, inputs: Tensor) -> State:
        """Return the state before the first step of `inputs`: zeros, and masks of ones."""

        def zeros(*shape: int) -> Tensor:
            return inputs.new_zeros(len(inputs), *shape)

        cells, heads = self.cells, self.read_heads
        linked = 0 if self.content_only else cells
        per_cell = "retention usage allocation write_content write_weights"
        followed = "forward_raw backward_raw forward_weights backward_weights"
        return State(
            controller=self.controller.initial_state(inputs),
            hidden=zeros(self.controller.output_size),
            memory=zeros(cells, self.word_size),
            links=zeros(linked, linked),
            precedence=zeros(linked),
            read_content=zeros(heads, cells),
            read_weights=zeros(heads, cells),
            reads=zeros(heads, self.word_size),
            extra={"stored_masks": 1 + zeros(cells, self.word_size)} if self.stored_masks else {},
            **{name: zeros(cells) for name in per_cell.split()},
            **{name: zeros(heads, linked) for name in followed.split()},
        )

    def step(self, x: Tensor, state: State) -> tuple[State, Fields]:
        """Take one step on x [batch, input_size], and return the new state and the interface."""
        state = self.control(state, x)
        fields = self.interface(state.hidden)
        for stage in (self.allocate, self.address, self.write, self.link, self.follow, self.read):
            state = stage(state, fields)
        return state, fields

    def control(self, state: State, x: Tensor) -> State:
        """Run the controller on the input and the last reads."""
        seen = torch.cat([x, state.reads.flatten(1)], -1)
        hidden, controller = self.controller(seen, state.controller)
        return state._replace(hidden=hidden, controller=controller)

    def allocate(self, state: State, fields: Fields) -> State:
        """Update the usage, freeing what was read, and find the least used cells."""
        retention = equations.retention(fields["free_gates"], state.read_weights)
        usage = equations.usage(state.usage, state.write_weights, retention)
        allocation = equations.allocation(usage)
        return state._replace(retention=retention, usage=usage, allocation=allocation)

    def address(self, state: State, fields: Fields) -> State:
        """Compute the write weights, from the allocation and a content lookup."""
        key = fields["write_key"][:, None]
        mask = fields["write_mask"][:, None, None] if self.masking else key.new_ones(())
        content = self.lookup(state, key, fields["write_strength"], mask)[:, 0]
        weights = equations.write_weights(
            state.allocation, content, fields["allocation_gate"], fields["write_gate"]
        )
        return state._replace(write_content=content, write_weights=weights)

    def write(self, state: State, fields: Fields) -> State:
        """Write to the memory: erase, then add. With `deallocation`, first wipe freed cells."""
        if self.stored_masks:
            masks, mask = state.extra["stored_masks"], fields["stored_mask"]
            masks = equations.store_mask(masks, state.write_weights, mask)
            state = state.with_extra(stored_masks=masks)
        memory = state.memory
        if self.deallocation:
            memory = equations.deallocate(memory, state.retention)
        erase, vector = fields["erase_vector"], fields["write_vector"]
        return state._replace(memory=equations.write(memory, state.write_weights, erase, vector))

    def link(self, state: State, fields: Fields) -> State:
        """Update the temporal links, which record the order of writes."""
        if self.content_only:
            return state
        return state._replace(
            links=equations.links(state.links, state.precedence, state.write_weights),
            precedence=equations.precedence(state.precedence, state.write_weights),
        )

    def follow(self, state: State, fields: Fields) -> State:
        """Move each head's last read weights one write forwards, and one backwards."""
        if self.content_only:
            return state
        forward, backward = equations.follow(state.links, state.read_weights)
        state = state._replace(forward_raw=forward, backward_raw=backward)
        if self.sharpness:
            forward = equations.sharpen(forward, fields["forward_sharpness"])
            backward = equations.sharpen(backward, fields["backward_sharpness"])
        return state._replace(forward_weights=forward, backward_weights=backward)

    def read(self, state: State, fields: Fields) -> State:
        """Compute the read weights, from the links and a content lookup, and read the memory."""
        keys = fields["read_keys"]
        masks = fields["read_masks"][:, :, None] if self.masking else keys.new_ones(())
        seen = state
        if self.usage_lookup:  # `usage` lacks this step's write, which must be readable at once
            usage = equations.usage_after_write(state.usage, state.write_weights)
            seen = state._replace(usage=usage)
        content = self.lookup(seen, keys, fields["read_strengths"], masks)
        if self.content_only:
            weights = content
        else:
            weights = equations.read_weights(
                fields["read_modes"], state.backward_weights, content, state.forward_weights
            )
        reads = equations.read(state.memory, weights)
        return state._replace(read_content=content, read_weights=weights, reads=reads)

    def lookup(self, state: State, keys: Tensor, strengths: Tensor, masks: Tensor) -> Tensor:
        """Return weights on the cells that match `keys`. Shapes as in `equations.lookup`."""
        if self.stored_masks:
            masks = masks * state.extra["stored_masks"][:, None]
        if self.usage_lookup:
            return equations.lookup_by_usage(state.memory, keys, strengths, masks, state.usage)
        return equations.lookup(state.memory, keys, strengths, masks)

    def emit(self, state: State) -> Tensor:
        """Return the step's logits [batch, output_size]."""
        hidden = self.bypass_dropout(state.hidden) if self.bypass_dropout else state.hidden
        logits: Tensor = self.output(torch.cat([hidden, state.reads.flatten(1)], -1))
        return logits

    def _for_scan(self, backend: str) -> str:
        """Return the backend for `ablate.scan`: `backend`, unless the model must loop itself.

        After `compile()`, or if a subclass overrides the time loop, it is "reference".
        """
        kind = type(self)
        has_own_loop = (kind._unroll, kind._run_reference) != (DNC._unroll, DNC._run_reference)
        if not has_own_loop and self._compiled_step is None:
            return backend
        if backend == "compiled":
            raise InputError(
                f"{kind.__name__} has a loop of its own or compile(). Use backend=auto."
            )
        return "reference"

    def _run_reference(self, inputs: Tensor, lengths: Tensor | None) -> Tensor:
        outputs = torch.stack([self.emit(state) for state, _ in self._unroll(inputs)], 1)
        return zero_padding(outputs, lengths)

    def _unroll(self, inputs: Tensor) -> Iterator[tuple[State, Fields]]:
        compiled = self._compiled_step
        state = self.initial_state(inputs)
        for x in inputs.unbind(1):
            state, fields = self.step(x, state) if compiled is None else compiled(self, x, state)
            yield state, fields

    def _check_room(self, inputs: Tensor) -> None:
        """Refuse a batch whose reference pass would not fit in the CPU's memory."""
        if not inputs.is_cpu or torch.compiler.is_compiling():
            return
        batch, time, _ = inputs.shape
        cells, word = self.cells, self.word_size
        linked = 0 if self.content_only else cells
        # A lower bound: what one step works on, and what autograd keeps of each step after it.
        numbers = cells * (3 * linked + self.read_heads * word)
        if torch.is_grad_enabled() and any(each.requires_grad for each in self.parameters()):
            numbers += (time - 1) * 2 * cells * (linked + word)
        check_memory(
            batch * numbers * inputs.element_size(),
            f"{batch} sequences of {time} steps with {cells} cells of {word} numbers",
            "Use a smaller batch, shorter sequences or fewer cells.",
        )

    def _check(self, inputs: Tensor, lengths: Tensor | None) -> None:
        check_inputs("DNC", inputs, self.input_size)
        checked_lengths(lengths, *inputs.shape[:2])


_IMPLEMENTED = backends.Coverage(DNC, coverage.MODEL)
