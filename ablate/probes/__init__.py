"""Measurements on trained runs, named by `_target_`. See docs/reference/inspection.md."""

from ablate.models.dnc.mechanisms.probes import (
    freed_cell_lookups,
    freed_cell_match,
    freed_cell_size,
    link_entropy,
    mask_shift,
    read_modes,
)
from ablate.models.tracing import Traced, traces
from ablate.probes.gradients import gradient_by_lag
from ablate.probes.lengths import generalisation
from ablate.probes.untrained import UntrainedRun

__all__ = [
    "Traced",
    "UntrainedRun",
    "freed_cell_lookups",
    "freed_cell_match",
    "freed_cell_size",
    "generalisation",
    "gradient_by_lag",
    "link_entropy",
    "mask_shift",
    "read_modes",
    "traces",
]
