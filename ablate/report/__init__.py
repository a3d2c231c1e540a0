"""A study's results as a page, tables and figures."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ablate.report.formats.terminal import print_summary
    from ablate.report.prose.answer import brief
    from ablate.report.writer import write_report

__all__ = ["brief", "print_summary", "write_report"]

# Imported on first use, so that wording a verdict never waits for Matplotlib.
_HOMES = {"brief": "prose.answer", "print_summary": "formats.terminal", "write_report": "writer"}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'ablate.report' has no attribute {name!r}")
    return getattr(import_module(f"ablate.report.{_HOMES[name]}"), name)
