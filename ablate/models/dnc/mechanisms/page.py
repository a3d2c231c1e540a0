"""The DNC's sections of the inspection page, one function for each.

Each takes one example, so the batch axis has length 1.
"""

from collections.abc import Iterator, Mapping

import torch
from torch import Tensor

from ablate.models.dnc.mechanisms.contents import (
    freeing_moments,
    fullness,
    read_sources,
    share_kept,
)
from ablate.models.dnc.mechanisms.freeing import freed_cells, lookups_on_freed, sizes_beside_epsilon
from ablate.models.dnc.mechanisms.links import MODES, entropy_in_bits
from ablate.models.dnc.mechanisms.masks import emphasis, mask_distances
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
