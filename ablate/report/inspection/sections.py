"""Which sections a run has on the page: those that every model gets, and its model's own."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from ablate.errors import InputError
from ablate.panels import Panel, Section, values_panel
from ablate.report.inspection.example import Observation


def own_sections(run: Observation) -> list[Section]:
    """Return what the model's `page_sections` draws, or else that of a model which it wraps."""
    for module in run.model.modules():
        if hasattr(module, "page_sections"):
            if module is run.model:
                return _drawn_by(module, run)
            with suppress(KeyError):  # the wrapper does not pass this module's trace on
                return _drawn_by(module, run)
    return []


def other_panels(run: Observation, own: list[Section]) -> Iterator[Panel]:
    """Show each traced value that none of the model's own sections covers."""
    covered = {name for section in own for name in section.covers}
    for name, values in run.traced.trace.items():
        timed = values.shape[1:2] == run.traced.batch.inputs.shape[1:2]
        if name not in covered and values.numel():
            yield values_panel(name, values[0], timed=timed)


def _drawn_by(model: Any, run: Observation) -> list[Section]:
    def listed(things: Any, kind: type) -> list[Any]:
        found = list(things) if hasattr(things, "__iter__") else [things]
        if not all(isinstance(each, kind) for each in found):
            raise InputError(
                f"{type(model).__name__}.page_sections must yield ablate.panels.Section, each "
                "with a list of Panel. docs/inspection.md has an example."
            )
        return found

    sections = listed(model.page_sections(run.traced), Section)
    return [section._replace(panels=listed(section.panels, Panel)) for section in sections]
