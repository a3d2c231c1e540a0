"""Panels for a DNC's trace, one function per section of the page.

Each takes one example, so the batch axis has length 1.
"""

from collections.abc import Iterator, Mapping

import torch
from torch import Tensor
from torch.linalg import vector_norm

from ablate.inspection.behaviour import MAX_ROWS, values_panel
from ablate.inspection.pictures import (
    BLUE,
    GREEN,
    INK,
    PALE_ORANGE,
    PURPLE,
    Heatmap,
    Panel,
    heatmap,
    shade,
    tint,
)
from ablate.probes.freeing import freed_cells, lookups_on_freed, sizes_beside_epsilon
from ablate.probes.links import MODES, entropy_in_bits
from ablate.probes.masks import emphasis, has_phases, mask_distances
from ablate.probes.tracing import Traced

_DNC_NAMES = {
    *("write_weights", "read_weights", "read_content", "forward_weights", "backward_weights"),
    *("usage", "memory", "read_keys", "read_modes", "write_gate", "allocation_gate", "free_gates"),
    "write_vector",
}
_TINY = 1e-20
_DECADES = 2  # of a cell's norm that the shading spans


def is_dnc(traced: Traced) -> bool:
    return traced.trace.keys() >= _DNC_NAMES


def access_panels(traced: Traced) -> Iterator[Panel]:
    trace, cells = _one_example(traced), _cell_order(traced)
    yield Panel(
        "Write weights",
        "The cell that is written at each step. A staircase is one fresh cell after another.",
        [heatmap(shade(trace["write_weights"][:, cells], GREEN), "cell")],
    )
    yield Panel(
        "Read weights",
        "The cell that is read. Where a shape from above comes back, the model is fetching what it "
        "stored there.",
        _per_head(shade(trace["read_weights"][..., cells], BLUE), "cell"),
    )
    if len(trace["write_weights"]) <= MAX_ROWS:
        yield Panel(
            "What each read fetches",
            "The step at which the content now read was written, with step 0 at the top. A short "
            "diagonal replays an earlier stretch in order; a lone dot recalls one earlier step.",
            [heatmap(shade(read_sources(trace), BLUE), "written at", tall=True)],
        )


def read_sources(trace: Mapping[str, Tensor]) -> Tensor:
    """Return [time, time]: the share of what the heads read that each step's write supplied.

    A write counts by its norm, and fades as the content of its cell is erased or de-allocated.
    """
    memory = trace["memory"]  # [time, cells, word]
    added = trace["write_weights"][..., None] * trace["write_vector"][:, None]
    before = vector_norm(memory.roll(1, 0), dim=-1).clamp(min=_TINY)
    kept = (vector_norm(memory - added, dim=-1) / before).clamp(max=1)  # [time, cells]
    held = torch.zeros_like(kept)  # [step of the write, cells]
    sources = []
    for step, weights in enumerate(trace["read_weights"].sum(1)):
        held *= kept[step]
        held[step] = vector_norm(added[step], dim=-1)
        sources.append(held @ weights)
    stacked = torch.stack(sources)
    return stacked / stacked.sum(1, keepdim=True).clamp(min=_TINY)


def freeing_panels(traced: Traced) -> Iterator[Panel]:
    trace, cells = _one_example(traced), _cell_order(traced)
    freed = freed_cells(traced.trace)[0][:, cells]
    gates = torch.cat([trace["write_gate"], trace["allocation_gate"], trace["free_gates"]], -1)
    heads = trace["free_gates"].shape[-1]
    free_labels = [f"free {head + 1}" if heads > 1 else "free" for head in range(heads)]
    yield Panel(
        "Gates",
        "Whether to write; whether to an unused cell; whether to free the cell just read.",
        [heatmap(shade(gates, INK), "write", "allocate", *free_labels)],
    )
    yield Panel(
        "Usage",
        "A bar starts when a cell is written and ends when it is freed. Orange marks freed cells.",
        [heatmap(tint(shade(trace["usage"][:, cells], INK), freed, PALE_ORANGE), "cell")],
        note="" if freed.any() else "No cell is freed in this example.",
    )

    norms = vector_norm(trace["memory"][:, cells], dim=-1).clamp(min=_TINY)
    size = 1 + (norms / norms.max()).log10() / _DECADES
    sizes, lookups = sizes_beside_epsilon([traced]), lookups_on_freed([traced])
    shrunk = 10 ** (sizes["freed cells"] - sizes["cells in use"])
    yield Panel(
        "Content left",
        f"How much each cell holds, on a log scale: blank is 1/{10**_DECADES} of the fullest, or "
        "less. With D, a bar fades where its cell is freed. Without D, it stays until overwritten.",
        [heatmap(tint(shade(size, INK), freed, PALE_ORANGE), "cell")],
        note=f"A freed cell is typically {shrunk:.2g} times the size of one in use, and "
        f"{10 ** sizes['freed cells']:.1e} times the size at which a lookup would overlook it."
        if freed.any()
        else "",
    )
    matches = tint(shade(trace["read_content"][..., cells], BLUE), freed[:, None], PALE_ORANGE)
    yield Panel(
        "Content lookup",
        "The cells that match the read key. A dark spot on orange is a match with stale content.",
        _per_head(matches, "cell"),
        note=f"{lookups['on freed cells']:.0%} of the weight lands on freed cells; a blind lookup "
        f"would put {lookups['if blind']:.0%} there."
        if freed.any()
        else "",
    )


def order_panels(traced: Traced) -> Iterator[Panel]:
    trace, cells = _one_example(traced), _cell_order(traced)
    shares = traced.at_answers("read_modes").mean((0, 1))
    listed = ", ".join(f"{mode} {share:.0%}" for mode, share in zip(MODES, shares, strict=True))
    yield Panel(
        "Read modes",
        "How a head finds its cell: the one written before the last read, the best match to its "
        "key, or the one written after the last read.",
        [heatmap(head, *MODES) for head in shade(trace["read_modes"], INK).unbind(1)],
        note=f"During answers: {listed}.",
    )
    uniform = entropy_in_bits(torch.ones(len(cells)))
    for way, side in (("forward", "after"), ("backward", "before")):
        entropy = entropy_in_bits(traced.at_answers(f"{way}_weights")).mean()
        yield Panel(
            f"{way.capitalize()} links",
            f"The cell written just {side} the one last read. One dark cell is a sharp link; "
            "a faint or smeared column is a blurred one.",
            _per_head(shade(trace[f"{way}_weights"][..., cells], PURPLE), "cell"),
            note=f"Entropy during answers: {entropy:.2f} bits, of at most {uniform:.3g}.",
        )


def mask_panels(traced: Traced) -> Iterator[Panel]:
    trace = _one_example(traced)
    if "read_masks" not in trace:
        return
    masks = trace["read_masks"]  # [time, heads, word]
    positions, note = torch.arange(masks.shape[-1]), ""
    if has_phases(traced.batch):
        assert traced.batch.groups is not None
        first, second = (emphasis(masks[traced.batch.groups[0] == p]).mean((0, 1)) for p in (1, 2))
        positions = (second - first).argsort(stable=True)
        distances = mask_distances([traced])
        note = (
            "Rows that phase 1 favours are sorted to the top, and phase 2's to the bottom. "
            f"The mask moves by {distances['between phases']:.2f} between the phases and by "
            f"{distances['within a phase']:.2f} within one (0 is not at all, 1 is completely)."
        )
    yield Panel(
        "Read mask",
        "The parts of a cell that the read key is compared with. Pale parts are ignored, and so "
        "can be what the lookup fetches.",
        _per_head(shade(masks[..., positions], BLUE), "position"),
        note=note,
    )
    if "write_mask" in trace:
        yield Panel(
            "Write mask",
            "The same for the write key. It matters only where the allocate gate is shut.",
            [heatmap(shade(trace["write_mask"][:, positions], GREEN), "position")],
        )


def other_panels(traced: Traced) -> Iterator[Panel]:
    """Show whatever else was traced, such as a subclass's state or another model's own values."""
    drawn = _DNC_NAMES | {"read_masks", "write_mask"} if is_dnc(traced) else set()
    for name, values in _one_example(traced).items():
        timed = values.shape[:1] == traced.batch.inputs.shape[1:2]
        if name not in drawn and values.numel():
            yield values_panel(name, values, timed=timed)


def _one_example(traced: Traced) -> Mapping[str, Tensor]:
    return {name: values[0] for name, values in traced.trace.items()}


def _cell_order(traced: Traced) -> Tensor:
    """Cells in the order of their first real write. Their own numbers mean nothing."""
    writes = traced.trace["write_weights"][0]  # [time, cells]
    is_real = (writes >= 0.5 * writes.amax(-1, keepdim=True)) & (writes >= 0.2 * writes.max())
    steps_before = (is_real.cumsum(0) == 0).sum(0)
    return steps_before.argsort(stable=True)


def _per_head(pixels: Tensor, rows: str) -> list[Heatmap]:
    """Draw [time, heads, rows, rgb] as one heatmap per head."""
    heads = pixels.unbind(1)
    if len(heads) == 1:
        return [heatmap(heads[0], rows)]
    return [heatmap(head, f"head {number}") for number, head in enumerate(heads, 1)]
