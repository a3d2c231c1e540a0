"""The DNC's sections of the HTML inspection page: heatmaps of its memory on one example.

Tensors in a `traced` argument are [1, time, ...], and those in a `trace` are [time, ...].
"""

from collections.abc import Iterator, Mapping

import torch
from torch import Tensor
from torch.linalg import vector_norm

from ablate.models.dnc.mechanisms.probes import (
    MODES,
    USED,
    emphasis,
    entropy_in_bits,
    freed_cells,
    lookups_on_freed,
    mask_distances,
    sizes_beside_epsilon,
    usage_as_read,
)
from ablate.models.tracing import Traced, has_phases
from ablate.panels import (
    BLUE,
    GREEN,
    INK,
    MAX_ROWS,
    ORANGE,
    PALE_ORANGE,
    PURPLE,
    Heatmap,
    Panel,
    Section,
    heatmap,
    paint,
    shade,
    tint,
)

_NEEDED = {
    *("write_weights", "read_weights", "read_content", "write_vector", "retention"),
    *("usage", "memory", "read_keys", "write_gate", "allocation_gate", "free_gates"),
}
_LINKED = {"read_modes", "forward_weights", "backward_weights"}  # a content-only memory has none
_TINY = 1e-20


def sections(traced: Traced) -> Iterator[Section]:
    if not traced.trace.keys() >= _NEEDED:  # a subclass or a wrapper has a trace of its own
        return
    yield Section(
        "Writing and reading",
        "Each row is a memory cell, in the order of first use. White is 0 and full colour is 1.",
        access_panels(traced),
        covers=_NEEDED,
    )
    yield Section(
        "Masks",
        "Switch M lets a lookup compare only part of each cell, and choose the part at every step.",
        mask_panels(traced),
        covers={"read_masks", "write_mask"},
    )
    if traced.trace.keys() >= _LINKED:
        yield Section(
            "Following the order of writes",
            "Links lead from each cell to the one written next. "
            "Switch S sharpens where they point.",
            order_panels(traced),
            covers=_LINKED,
        )
    yield Section(
        "Freeing cells",
        "A freed cell may be written again. It keeps its old content unless switch D wipes it.",
        freeing_panels(traced),
    )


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
    freeings = freeing_moments(trace)[:, cells]

    def marked(values: Tensor) -> list[Heatmap]:
        pixels = tint(shade(values[:, cells], INK), freed, PALE_ORANGE)
        return [heatmap(paint(pixels, freeings, ORANGE), "cell")]

    yield Panel(
        "Usage",
        "A bar starts when a cell is written. An orange mark is the step at which it is freed, "
        "and pale orange lasts while it then stays empty.",
        marked(trace["usage"]),
        note=f"Cells freed in this example: {freeings.sum()}.",
    )

    sizes, lookups = sizes_beside_epsilon([traced]), lookups_on_freed([traced])
    notes = []
    if freeings.any():
        kept = share_kept(trace)[:, cells][freeings].median()
        notes.append(f"As it is freed, a cell typically keeps {kept:.1%} of its content.")
    if freed.any():
        notes.append(
            f"While empty, it is {10 ** sizes['freed cells']:.1e} times the size below which a "
            "lookup would overlook it."
        )
    yield Panel(
        "Content left",
        "How much each cell holds, beside a typical one in use. With D, a bar ends at its "
        "orange mark. Without D, it runs on until the cell is overwritten.",
        marked(fullness(trace)),
        note=" ".join(notes),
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


def _one_example(traced: Traced) -> Mapping[str, Tensor]:
    return {name: values[0] for name, values in traced.trace.items()}


def _cell_order(traced: Traced) -> Tensor:
    """Return the memory cells' indices, sorted by the time of their first strong write."""
    writes = traced.trace["write_weights"][0]  # [time, cells]
    is_real = (writes >= 0.5 * writes.amax(-1, keepdim=True)) & (writes >= 0.2 * writes.max())
    steps_before = (is_real.cumsum(0) == 0).sum(0)
    return steps_before.argsort(stable=True)


def _per_head(pixels: Tensor, rows: str) -> list[Heatmap]:
    """Draw `pixels` [time, heads, rows, rgb] as a heatmap per head. `rows` labels a lone head's."""
    heads = pixels.unbind(1)
    if len(heads) == 1:
        return [heatmap(heads[0], rows)]
    return [heatmap(head, f"head {number}") for number, head in enumerate(heads, 1)]


def fullness(trace: Mapping[str, Tensor]) -> Tensor:
    """Return [time, cells]: each memory cell's norm relative to the median used cell's, up to 1."""
    norms: Tensor = vector_norm(trace["memory"], dim=-1)
    in_use = norms[trace["usage"] >= USED]
    typical = in_use.median() if len(in_use) else norms.max()
    return (norms / typical.clamp(min=_TINY)).clamp(max=1)


def share_kept(trace: Mapping[str, Tensor]) -> Tensor:
    """Return [time, cells]: how much of its norm a cell's old content keeps at each step."""
    memory = trace["memory"]  # [time, cells, word]
    before = vector_norm(memory.roll(1, 0), dim=-1).clamp(min=_TINY)
    kept: Tensor = vector_norm(memory - _added(trace), dim=-1) / before
    return kept.clamp(max=1)


def freeing_moments(trace: Mapping[str, Tensor]) -> Tensor:
    """Return [time, cells]: true where the free gates take most of the usage of a cell in use."""
    was_in_use = (usage_as_read(trace) >= USED).roll(1, 0)
    was_in_use[0] = False
    return was_in_use & (trace["retention"] < 0.5)


def read_sources(trace: Mapping[str, Tensor]) -> Tensor:
    """Return [time, time]: the share of what the heads read that each step's write supplied.

    A write counts by its norm, and fades as the content of its cell is erased or de-allocated.
    """
    kept, added = share_kept(trace), vector_norm(_added(trace), dim=-1)
    held = torch.zeros_like(kept)  # [step of the write, cells]
    sources = []
    for step, weights in enumerate(trace["read_weights"].sum(1)):
        held *= kept[step]
        held[step] = added[step]
        sources.append(held @ weights)
    stacked = torch.stack(sources)
    return stacked / stacked.sum(1, keepdim=True).clamp(min=_TINY)


def _added(trace: Mapping[str, Tensor]) -> Tensor:
    return trace["write_weights"][..., None] * trace["write_vector"][:, None]
