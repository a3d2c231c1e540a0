"""Measurements on trained runs, which a study names by `_target_`. See docs/inspection.md."""

from ablate.models.dnc.mechanisms.freeing import freed_cell_lookups, freed_cell_size
from ablate.models.dnc.mechanisms.hiding import freed_cell_match
from ablate.models.dnc.mechanisms.links import link_entropy, read_modes
from ablate.models.dnc.mechanisms.masks import mask_shift
from ablate.models.tracing import Traced, traces
from ablate.probes.gradients import gradient_by_lag
from ablate.probes.lengths import generalisation

__all__ = [
    "Traced",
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
