"""Text and tables as LaTeX. The tables need the booktabs package and nothing else."""

from ablate.report.formats.latex.floats import table
from ablate.report.formats.latex.text import escape

__all__ = ["escape", "table"]
